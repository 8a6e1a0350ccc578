"""The columns of label files."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from daskkm.apply.labeler import Labelled
from daskkm.apply.origins import source_columns
from daskkm.apply.ranking import Ranked
from daskkm.engine.shards import Slice
from daskkm.io.chunks import Block
from daskkm.io.columns import arrow
from daskkm.io.columns.sparse_vectors import SPARK_VECTOR, vector_column
from daskkm.io.source import Source
from daskkm.model.fitted import Model
from daskkm.model.settings import check_count

# Text that repeats is far cheaper to write as a dictionary.
REPEATED_TEXT = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class LabelOptions:
    """See `daskkm.KMeans.write_labels` for what each one means."""

    prefix: str = ""
    keeps_all: bool = False
    n_nearest: int | None = None
    partition_by_cluster: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.prefix, str):
            raise ValueError(f'prefix must be text, such as "km_"; got {self.prefix!r}.')
        if self.partition_by_cluster and not re.fullmatch(r"([A-Za-z]\w*)?", self.prefix, re.ASCII):
            raise ValueError(
                f"prefix={self.prefix!r} cannot be combined with partition_by_cluster, as it goes into the "
                "folders' names. Begin with a letter, and use only letters, digits and underscores."
            )
        if self.n_nearest is not None:
            check_count("n_nearest", self.n_nearest)


PLAIN_LABELS = LabelOptions()


def label_schema(
    source: Source, options: LabelOptions = PLAIN_LABELS, flag_outliers: bool = False, named: bool = False
) -> pa.Schema:
    """The kept columns, and then daskkm's own."""
    own = {"cluster": pa.int32()}
    if _keeps_features(source, options):
        vectors = pa.list_(pa.from_numpy_dtype(source.dtype), source.n_features)
        own = {"features": SPARK_VECTOR if source.sparse else vectors} | own
    if named:
        own["cluster_name"] = pa.string()
    own["distance"] = pa.float64()
    if options.n_nearest:
        own |= {"nearest_clusters": pa.list_(pa.int32()), "nearest_distances": pa.list_(pa.float64())}
    if flag_outliers:
        own["outlier"] = pa.bool_()
    if source.files:
        own["source_file"] = REPEATED_TEXT
    elif source.n_rows is None:
        own["source_partition"] = pa.int64()
    own["source_row"] = pa.int64()
    # A column that cannot be null is cheaper to write.
    fields = [pa.field(options.prefix + name, own[name], not name.startswith("source_")) for name in own]
    kept, taken = source.kept_schema or pa.schema([]), {field.name for field in fields}
    if options.partition_by_cluster:  # DuckDB ignores case, and would put the folder's value in its place.
        taken |= {name for name in kept.names if name.lower() == f"{options.prefix}cluster".lower()}
        kept = arrow.without_views(kept)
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

    @property
    def cluster(self) -> str:
        return f"{self.options.prefix}cluster"

    @cached_property
    def in_files(self) -> pa.Schema:
        """A partition's cluster is in the name of its folder."""
        place = self.schema.get_field_index(self.cluster)
        return self.schema.remove(place) if self.options.partition_by_cluster else self.schema

    def table(self, place: Slice, block: Block, labelled: Labelled, ranked: Ranked | None) -> pa.Table:
        clusters, distances, outliers = labelled
        valid = None if clusters.min() >= 0 else clusters >= 0
        columns = [] if block.kept is None else block.kept.columns
        if self._keeps_features:
            columns.append(vector_column(block.rows))
        columns.append(arrow.from_numpy(clusters, valid))
        if self._names:
            columns.append(self._names_of(clusters))
        columns.append(arrow.from_numpy(distances, valid))
        columns += [_lists(matrix, valid) for matrix in ranked or ()]
        if outliers is not None:
            columns.append(arrow.from_numpy(outliers))
        return pa.Table.from_arrays([*columns, *source_columns(place, block).values()], schema=self.schema)

    def _names_of(self, clusters: np.ndarray) -> pa.Array:
        places, names = self._dictionary
        indices = places[clusters]
        return names.take(arrow.from_numpy(indices, indices >= 0))

    @cached_property
    def _dictionary(self) -> tuple[np.ndarray, pa.Array]:
        """Each cluster's place among the names, and the names. The last place serves the label −1."""
        places = np.full(self._k + 1, -1, np.int32)
        places[list(self._names)] = np.arange(len(self._names))
        return places, pa.array(list(self._names.values()), pa.string())


def _keeps_features(source: Source, options: LabelOptions) -> bool:
    """An array has no columns to keep, so its rows come back as vectors."""
    return options.keeps_all and not source.kept_schema


def _lists(matrix: np.ndarray, valid: np.ndarray | None) -> pa.Array:
    """Of any length, since not every reader of Parquet takes a null list of a fixed one."""
    lengths = np.full(len(matrix), matrix.shape[1]) * (True if valid is None else valid)
    offsets = arrow.from_numpy(np.append(0, lengths.cumsum()).astype(np.int32))
    values = arrow.from_numpy((matrix if valid is None else matrix[valid]).ravel())
    return pa.ListArray.from_arrays(offsets, values, mask=None if valid is None else arrow.from_numpy(~valid))
