"""The columns of label files."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from daskkm.apply.labeler import Labelled
from daskkm.apply.origins import source_columns
from daskkm.engine.shards import Slice
from daskkm.io.chunks import Block
from daskkm.io.columns import arrow
from daskkm.io.source import Source
from daskkm.model.fitted import Model

# Text that repeats is far cheaper to write as a dictionary.
REPEATED_TEXT = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class LabelOptions:
    """See `daskkm.KMeans.write_labels` for what each one means."""

    prefix: str = ""
    keeps_all: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.prefix, str):
            raise ValueError(f'prefix must be text, such as "km_"; got {self.prefix!r}.')


PLAIN_LABELS = LabelOptions()


def label_schema(
    source: Source, options: LabelOptions = PLAIN_LABELS, flag_outliers: bool = False, named: bool = False
) -> pa.Schema:
    """The kept columns, and then daskkm's own."""
    own = {"cluster": pa.int32()}
    if _keeps_features(source, options):
        own = {"features": pa.list_(pa.from_numpy_dtype(source.dtype), source.n_features)} | own
    if named:
        own["cluster_name"] = REPEATED_TEXT
    own["distance"] = pa.float64()
    if flag_outliers:
        own["outlier"] = pa.bool_()
    if source.files:
        own["source_file"] = REPEATED_TEXT
    elif source.n_rows is None:
        own["source_partition"] = pa.int64()
    own["source_row"] = pa.int64()
    # A column that cannot be null is cheaper to write.
    fields = [pa.field(options.prefix + name, own[name], not name.startswith("source_")) for name in own]
    kept, taken = list(source.kept_schema or []), {field.name for field in fields}
    for field in kept:
        if field.name in taken:
            raise ValueError(
                f"Cannot keep column {field.name!r}: the labels have a column of that name. "
                'Leave it out, or give daskkm\'s own columns a prefix: prefix="km_" (--prefix km_).'
            )
    return pa.schema([*kept, *fields])


class LabelColumns:
    """Makes a block's table, in the thread or worker that has read it."""

    def __init__(self, model: Model, source: Source, options: LabelOptions) -> None:
        self.options, self._names, self._k = options, model.names, len(model.centers)
        self.schema = label_schema(source, options, model.space.fence is not None, bool(model.names))
        self._keeps_features = _keeps_features(source, options)

    def table(self, place: Slice, block: Block, labelled: Labelled) -> pa.Table:
        clusters, distances, outliers = labelled
        valid = None if clusters.min() >= 0 else clusters >= 0
        columns = [] if block.kept is None else block.kept.columns
        if self._keeps_features:
            columns.append(_vectors(block.rows))
        columns.append(arrow.from_numpy(clusters, valid))
        if self._names:
            columns.append(self._names_of(clusters))
        columns.append(arrow.from_numpy(distances, valid))
        if outliers is not None:
            columns.append(arrow.from_numpy(outliers))
        return pa.Table.from_arrays([*columns, *source_columns(place, block).values()], schema=self.schema)

    def _names_of(self, clusters: np.ndarray) -> pa.Array:
        places, names = self._dictionary
        indices = places[clusters]
        return pa.DictionaryArray.from_arrays(arrow.from_numpy(indices, indices >= 0), names, safe=False)

    @cached_property
    def _dictionary(self) -> tuple[np.ndarray, pa.Array]:
        """Each cluster's place among the names, and the names. The last place serves the label −1."""
        places = np.full(self._k + 1, -1, np.int32)
        places[list(self._names)] = np.arange(len(self._names))
        return places, pa.array(list(self._names.values()), pa.string())


def _keeps_features(source: Source, options: LabelOptions) -> bool:
    """An array has no columns to keep, so its rows come back as vectors."""
    return options.keeps_all and not source.kept_schema


def _vectors(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(arrow.from_numpy(matrix.ravel()), matrix.shape[1])
