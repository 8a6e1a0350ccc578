"""Spark's sparse vectors as compressed rows, alone or beside other columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pyarrow as pa

from daskkm.io.columns import arrow
from daskkm.io.columns.schema import Schema
from daskkm.sparse_rows import WIDEST_DENSE, Rows, SparseRows, canonical

SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def vector_column(rows: Rows) -> pa.Array:
    """Dense rows as lists of one size, and sparse ones as Spark stores them."""
    if not isinstance(rows, SparseRows):
        return pa.FixedSizeListArray.from_arrays(arrow.from_numpy(rows.ravel()), rows.shape[1])
    (n_rows, width), starts = rows.shape, arrow.from_numpy(rows.starts).cast(pa.int32())
    fields = [arrow.from_numpy(np.zeros(n_rows, np.int8)), arrow.from_numpy(np.full(n_rows, width, np.int32))]
    fields += [
        pa.ListArray.from_arrays(starts, arrow.from_numpy(part)) for part in (rows.columns, rows.values)
    ]
    return pa.StructArray.from_arrays(fields, fields=list(SPARK_VECTOR))


def row_values(
    schema: Schema,
    types: Mapping[str, Iterable[pa.DataType]],
    batches_of: Callable[[str], Iterable[pa.Array]],
) -> float | None:
    """About how many values a row stores, or None if no wide vector is sparse."""
    stored = {
        feature.column: _stored_values(batches_of(feature.column))
        for feature in schema.features
        if feature.size > WIDEST_DENSE and any(map(arrow.is_spark_vector, types[feature.column]))
    }
    if not any(stored.values()):
        return None
    return sum(stored.get(feature.column) or feature.size for feature in schema.features)


def rows_in(vectors: pa.Array, name: str) -> Rows:
    """The way back from `vector_column`, as float64 in memory of its own."""
    if arrow.is_spark_vector(vectors.type):
        return compressed(vectors, name, int(arrow.vector_lengths(vectors).max())).copy()
    return np.array(arrow.numbers(vectors.flatten(), SparseRows.dtype)).reshape(len(vectors), -1)


def _stored_values(batches: Iterable[pa.Array]) -> float | None:
    """The first vector alone says whether they are sparse, so that it does not depend on the files."""
    for batch in map(arrow.plain, batches):
        if not (arrow.is_spark_vector(batch.type) or pa.types.is_null(batch.type)):
            return None
        if (present := arrow.vector_lengths(batch) > 0).any():
            counts = arrow.vector_lengths(batch.field("values"))[present]
            return 1 + float(counts.mean()) if arrow.is_sparse(batch)[present.argmax()] else None
    return None


def sparse_rows(schema: Schema, columns: Mapping[str, pa.Array]) -> SparseRows:
    """Of features that are all plain numbers and vectors."""
    first, *others = (compressed(arrow.plain(columns[f.column]), f.column, f.width) for f in schema.features)
    if not others:
        return first
    from scipy.sparse import hstack

    matrix = hstack([part.to_scipy() for part in (first, *others)], "csr")
    return canonical(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])


def compressed(array: pa.Array, name: str, width: int | None) -> SparseRows:
    """A column of numbers, or of vectors of this width. A null vector has NaN in its first place."""
    if width is None:
        return SparseRows.of(arrow.numbers(array, SparseRows.dtype)[:, None])
    if not (present := arrow.present_vectors(array, name, width)).any():
        return SparseRows(np.arange(len(array) + 1), np.zeros(len(array)), np.full(len(array), np.nan), width)
    if not arrow.is_spark_vector(array.type):
        return SparseRows.of(arrow.vectors(array, name, width, SparseRows.dtype))
    counts, places, values = arrow.spark_entries(array, name, width, SparseRows.dtype)
    if not present.all():
        gaps = (counts.cumsum() - counts)[~present]
        counts, places, values = (
            counts + ~present,
            np.insert(places, gaps, 0),
            np.insert(values, gaps, np.nan),
        )
    return canonical(np.r_[0, counts.cumsum()], places, values, width)
