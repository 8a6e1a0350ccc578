"""What a fit must learn of a raw table before it can read a row: the categories, and what to impute."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daskkm.engine.needs import Samples, fit_needs, pass_needs
from daskkm.engine.one_pass import one_pass
from daskkm.engine.rows import FitNeeds, ShardedRows
from daskkm.engine.sampling import DRIVER_SAMPLE_VALUES
from daskkm.io.columns.features import listing
from daskkm.io.columns.schema import Feature, Schema
from daskkm.io.opening import open_source
from daskkm.io.source import Request, Source
from daskkm.model.settings import Settings
from daskkm.model.space import Space
from daskkm.solvers.categories import learn_categories
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.moments import moments_of
from daskkm.solvers.quantiles import Medians, count_gappy, learn_medians

_SAMPLE_BYTES = 2**24  # for medians, with the copies that joining and sorting it take


class _Categories(NamedTuple):
    as_json: str


def open_features(X: Any, settings: Settings, weight: Any = None, flat: bool = False) -> Source:
    """The source of a fit. What the settings and the columns' types rule out is refused before any work."""
    if settings.refreshes:
        source = settings.refreshes.match(X, weight=weight)
        return source.densified() if settings.needs_dense_rows else source
    wanted = [Feature(column, kind) for column, kind in settings.feature_kinds] or None
    source = open_source(X, weight=weight, features=wanted, flat=flat)
    source = source.densified() if settings.needs_dense_rows else source
    schema = source.schema
    if wanted and not source.named:
        raise ValueError(
            "features picks columns by name, and X has no named columns. Pass a frame, a table or a file."
        )
    if wanted and (omitted := [name for name in source.chosen_columns or [] if name not in schema.columns]):
        raise ValueError(
            "columns (--columns) and features (--feature) both pick the columns, and features lacks "
            f"{listing(omitted)}. Name every column in features, and leave columns out."
        )
    columns = schema.columns if source.named else schema.names
    if unknown := [name for name in settings.feature_weights or {} if name not in columns]:
        raise ValueError(
            f"feature_weights names {unknown[0]!r}, which is not a feature. Those are {listing(columns)}."
        )
    if settings.metric == "cosine" and (encoded := [f for f in schema.features if not f.is_plain]):
        raise ValueError(
            'metric="cosine" cannot be combined with features other than plain numbers, as a centre of unit '
            f"length cannot be decoded. Column {encoded[0].column!r} is encoded as {encoded[0].kind!r}."
        )
    return source


class Encoded:
    """A source with all that its encoding needs, each part learned in a pass or taken from the checkpoint."""

    def __init__(self, source: Source, settings: Settings, checkpoint: Checkpoint) -> None:
        self.source, self._settings, self._checkpoint = source, settings, checkpoint
        self.n_imputed = self._n_passes = 0
        self._medians: Medians | None = None
        if source.schema.unlearned:
            learned = json.loads(checkpoint.once("categories", _Categories, self._categories).as_json)
            self.source = source.select(Request(features=source.schema.with_categories(learned).features))
        schema, weights = self.source.schema, None
        if (given := settings.feature_weights) and source.named:
            weights = schema.spread([float(given.get(feature.column, 1)) for feature in schema.features])
        elif given:
            weights = np.array([float(given.get(name, 1)) for name in schema.names])
        self.space = Space(schema.names, settings.metric, settings.missing, feature_weights=weights)
        if settings.refreshes:  # The fence is drawn anew, as it tells which of these rows are wild.
            self.space = replace(settings.refreshes.space, missing=settings.missing, fence=None)
        self.space = replace(
            self.space, sparse=source.sparse or (self.space.sparse and not settings.needs_dense_rows)
        )
        self._numbers = schema.gappy

    def start(self, init: Any) -> Any:
        """A start that is a table of the raw columns is encoded as any other rows are."""
        schema, names = self.source.schema, getattr(init, "column_names", getattr(init, "columns", []))
        if schema.is_plain or not set(schema.columns) <= set(map(str, names)):
            return init
        (chunk,) = open_source(init, features=schema.features).chunks().chunks
        return np.concatenate([block.rows for block in chunk.blocks(0, chunk.n_rows, 2**10)])

    @contextmanager
    def rows(self, samples: Samples, needs: FitNeeds = fit_needs) -> Iterator[ShardedRows]:
        """The rows to fit, with their gaps filled if that is asked for."""
        source, settings, medians = self.source, self._settings, None
        once = partial(self._checkpoint.once, "medians", Medians)
        learns_medians = settings.missing == "impute" and self.space.medians is None
        if learns_medians or settings.scale == "robust":
            samples = samples._replace(plain=samples.plain + DRIVER_SAMPLE_VALUES // source.n_features)
        if learns_medians and (narrow := self._narrow()):
            medians = self._medians = once(partial(self._medians_of_numbers, narrow))
            source = source.select(Request(features=_hinted(source.schema, medians).features))
        with ShardedRows.open(
            source, self.space, settings.n_clusters, settings.memory_limit, samples, needs
        ) as rows:
            if learns_medians:
                medians = medians or once(partial(self._medians_of_rows, rows))
                self.n_imputed = medians.n_gappy
                rows = rows.within(replace(rows.space, medians=medians.values), None)
            elif settings.missing == "impute":
                self.n_imputed, self._n_passes = count_gappy(rows), self._n_passes + 1
            rows.meter.rows_read += self._n_passes * rows.executor.n_rows
            yield rows

    def moments(self, rows: ShardedRows, origin: np.ndarray) -> np.ndarray:
        """(2, d): the mean and the deviation of each column that is no category."""
        return moments_of(self._narrow(), self._numbers, self._settings.memory_limit, rows, origin)

    def _narrow(self) -> Source | None:
        """The rows without their categories, which make them wide. A Dask graph is not evaluated for that."""
        source, schema = self.source, self.source.schema
        if not (
            (source.in_memory or source.files)
            and source.n_rows
            and 0 < self._numbers.sum() < source.n_features
        ):
            return None
        features = (schema if self._medians is None else _hinted(schema, self._medians)).features
        return source.select(
            Request(features=[feature for feature in features if feature.kind != "category"])
        )

    def _categories(self) -> _Categories:
        categories, n_passes = learn_categories(self.source, self._settings.memory_limit)
        self._n_passes += n_passes
        return _Categories(json.dumps(categories))

    def _medians_of_rows(self, rows: ShardedRows) -> Medians:
        if not self._numbers.any():
            return Medians(np.zeros(len(self._numbers)), 0, False)
        self._n_passes += 1
        return learn_medians(rows.executor, rows.executor.n_rows, self.space.feature_names, self._numbers)

    def _medians_of_numbers(self, narrow: Source) -> Medians:
        needs_of = partial(pass_needs, narrow, 1, 16, _SAMPLE_BYTES)
        with one_pass(narrow, needs_of, self._settings.memory_limit) as executor:
            everything = np.ones(narrow.n_features, bool)
            found = learn_medians(executor, self.source.n_rows or 0, narrow.feature_names, everything)
        self._n_passes += 1
        values = np.zeros(len(self._numbers))
        values[self._numbers] = found.values
        return found._replace(values=values)


def _hinted(schema: Schema, medians: Medians) -> Schema:
    """For the same rows at less cost: nulls are filled as they are read, and perhaps in float32."""
    return Schema(
        tuple(
            replace(feature, fill=float(medians.values[place.start]), fits_float32=medians.fit_float32)
            for feature, place in schema.placed()
        )
    )
