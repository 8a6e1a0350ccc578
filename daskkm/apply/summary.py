"""The clusters as they fall on some rows, with any columns of those rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from daskkm.apply.column_tallies import Categories, CategoryTally, Numbers, question_about
from daskkm.apply.survey import Question, Seen, Tally, survey
from daskkm.backends.exact.binned_sums import SUM_BYTES, BinnedSums
from daskkm.engine.memory import MemoryLimit
from daskkm.io.columns import arrow, categories, encoding
from daskkm.io.columns.schema import Feature
from daskkm.io.source import Source
from daskkm.model.fitted import Model
from daskkm.model.moments import legible

Columns = str | Sequence[str] | Mapping[str, str | None]

_KINDS = ("number", "category")


class Summary(NamedTuple):
    """Every row counts once, whatever its weight."""

    clusters: Model  # with these rows' totals in place of the fitted ones, and like those, without outliers
    sizes: np.ndarray  # by label, so with the outliers, as the columns are
    columns: list[Numbers | Categories]


def summarize(
    model: Model,
    source: Source,
    columns: Columns = (),
    limit: MemoryLimit = None,
    also: Sequence[Question] = (),
) -> tuple[Summary, list[Any]]:
    """The summary, and the tallies of any further questions, from the same pass."""
    k, n_rows, averaged = len(model.centers), source.n_rows or 2**62, _averaged(model)
    features = described_columns(model, source, columns)
    totals = Question(partial(_ClusterTally, k, averaged), (k + 1) * (len(averaged) + 2) * SUM_BYTES)
    questions = [totals, *(question_about(feature, k, n_rows) for feature in features), *also]
    clusters, *tallies = survey(model, source, questions, limit)
    tallies, further = tallies[: len(features)], tallies[len(features) :]

    # The counts of very many values are rough, so a second pass counts the common ones.
    rough = {
        i: question_about(tally.feature, k, n_rows, set(tally.counts.values))
        for i, tally in enumerate(tallies)
        if isinstance(tally, CategoryTally) and tally.counts.values and not tally.counts.is_exact
    }
    recounted = (
        dict(zip(rough, survey(model, source, [*rough.values()], limit), strict=True)) if rough else {}
    )
    results = [recounted.get(i, tally).result() for i, tally in enumerate(tallies)]
    return Summary(clusters.result(model), clusters.sizes, results), further


def described_columns(model: Model, source: Source, columns: Columns) -> list[Feature]:
    """Each as a number or a category. What their types rule out is refused here, before any work."""
    names = [columns] if isinstance(columns, str) else list(columns)
    kinds = columns if isinstance(columns, Mapping) else {}
    if names and not source.named:
        raise ValueError("columns picks columns by name, and X has no named columns. Pass a frame or a file.")
    fields = model.match(source, keep=dict.fromkeys(names)).kept_schema if names else None
    learned = {feature.column for feature in model.schema.features if feature.kind == "category"}
    return [_described(field, kinds.get(field.name), field.name in learned) for field in fields or []]


def _described(field: pa.Field, kind: str | None, is_learned: bool) -> Feature:
    if kind not in (None, *_KINDS):
        raise ValueError(f'Column {field.name!r} can be described as "number" or "category"; got {kind!r}.')
    type_, time = field.type, encoding.time_of(field.type)
    can_be = {
        "number": bool(time) or arrow.is_number(type_) or pa.types.is_null(type_),
        "category": categories.can_hold(type_) or pa.types.is_null(type_),
    }
    if not can_be[kind := kind or ("number" if can_be["number"] and not is_learned else "category")]:
        problem = f"described as a {kind}" if any(can_be.values()) else "described"
        raise ValueError(
            f"Column {field.name!r} is {type_}, which cannot be {problem}. Leave it out of columns."
        )
    if kind == "category":
        return Feature(field.name, kind)
    return Feature(field.name, kind, time=time, zone=getattr(type_, "tz", None))


def _averaged(model: Model) -> np.ndarray:
    """The numbers in a row whose means are taken anew. An embedding's take much room, and tell little."""
    if model.space.sparse:
        return np.empty(0, np.intp)
    chosen = legible(model)
    return np.flatnonzero(chosen & (chosen.all() or not model.space.cosine))


class _ClusterTally(Tally):
    """Outliers are summed as one more cluster, which is then ignored."""

    def __init__(self, k: int, averaged: np.ndarray) -> None:
        self._averaged = averaged
        self.n_rows, self.sizes = 0, np.zeros(k, np.int64)
        self._inside = np.zeros(k + 1, np.int64)
        self._costs, self._sums = BinnedSums.zeros(k + 1, 1), BinnedSums.zeros(k + 1, len(averaged))

    def add(self, seen: Seen) -> None:
        k = len(self.sizes)
        groups = np.where(seen.outliers, k, seen.clusters)
        self.n_rows += len(seen.block.rows)
        self.sizes += np.bincount(seen.clusters, minlength=k)
        self._inside += np.bincount(groups, minlength=k + 1)
        self._costs.add(groups, seen.costs[:, None])
        self._sums.add(groups, seen.values.take(self._averaged, axis=1))

    def absorb(self, other: Self) -> None:
        self.n_rows, self.sizes = self.n_rows + other.n_rows, self.sizes + other.sizes
        self._inside = self._inside + other._inside
        self._costs, self._sums = self._costs.merge(other._costs), self._sums.merge(other._sums)

    def result(self, model: Model) -> Model:
        """An empty cluster keeps its centre."""
        sizes, centers = self._inside[:-1], model.centers
        means, costs = (sums.means(self._inside)[:-1] for sums in (self._sums, self._costs))
        if len(self._averaged):
            centers = centers.copy()
            centers[np.ix_(sizes > 0, self._averaged)] = means[sizes > 0]
            centers = model.space.as_centers(centers)
        return replace(
            model,
            centers=centers,
            sizes=sizes,
            weights=sizes.astype(float),
            inertias=np.nan_to_num(costs[:, 0]) * sizes,
            n_missing=self.n_rows - int(self.sizes.sum()),
            n_outliers=int(self._inside[-1]),
            n_imputed=0,
        )
