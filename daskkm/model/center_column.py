"""Centres as the column of a model file. Sparse ones are stored as Spark stores its sparse vectors."""

import numpy as np
import pyarrow as pa

from daskkm.io.columns import arrow
from daskkm.io.columns.sparse_vectors import compressed
from daskkm.sparse_rows import Rows, SparseRows


def center_column(centers: Rows) -> pa.Array:
    k, width = centers.shape
    if not isinstance(centers, SparseRows):
        return pa.FixedSizeListArray.from_arrays(arrow.from_numpy(centers.ravel()), width)
    starts = arrow.from_numpy(centers.starts.astype(np.int32))
    fields = [arrow.from_numpy(np.zeros(k, np.int8)), arrow.from_numpy(np.full(k, width, np.int32))]
    fields += [
        pa.ListArray.from_arrays(starts, arrow.from_numpy(part)) for part in (centers.columns, centers.values)
    ]
    return pa.StructArray.from_arrays(fields, ["type", "size", "indices", "values"])


def centers_in(column: pa.Array) -> Rows:
    if arrow.is_spark_vector(column.type):
        return compressed(column, "center", int(arrow.vector_lengths(column).max())).copy()
    return np.array(arrow.numbers(column.flatten(), np.dtype(float))).reshape(len(column), -1)
