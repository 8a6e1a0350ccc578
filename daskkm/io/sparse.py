"""SciPy's sparse matrices, and whatever turns into one, as a source."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from daskkm.io import arrays
from daskkm.io.chunks import BadRow, Block, Chunk
from daskkm.io.columns import numbers
from daskkm.io.columns.schema import Schema
from daskkm.io.source import Request, positional_schema
from daskkm.sparse_rows import MOST_COLUMNS, WIDEST_DENSE, SparseRows, canonical, sparse_row_bytes

if TYPE_CHECKING:
    import pyarrow as pa

_SLACK = 2  # A block may have this many times the values that its rows are expected to.


def as_csr(matrix: Any) -> Any:
    """Any sparse matrix as SciPy's compressed rows, without a copy if it is that. Nothing writes to it."""
    from scipy.sparse import csr_array, issparse

    if hasattr(matrix, "to_scipy_sparse"):  # from the library `sparse`
        matrix = matrix.to_scipy_sparse()
    rows = matrix.tocsr() if issparse(matrix) else csr_array(numbers.numeric_array(matrix, "X"))
    numbers.check_numeric(rows.dtype, "X")
    starts = rows.indptr  # Kernels trust them, and SciPy checks them only on request.
    is_whole = len(starts) == rows.shape[0] + 1 and starts[-1] <= min(len(rows.indices), len(rows.data))
    if not (is_whole and starts[0] == 0 and (starts[1:] >= starts[:-1]).all()):
        raise ValueError(
            "The sparse matrix is damaged: its indptr does not ascend from 0 through its values."
        )
    return rows


@dataclass(frozen=True, eq=False)
class SparseChunk(Chunk):
    """Compressed rows that are in memory. Blocks are views where they can be."""

    holds_rows = True

    matrix: Any
    weights: np.ndarray | None
    row_values: float | None  # that blocks are planned for; None for dense blocks
    dtype: np.dtype = SparseRows.dtype  # of dense blocks
    first_row: int | None = None
    kept: pa.Table | None = None

    @property
    def n_rows(self) -> int:
        return int(self.matrix.shape[0])

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        matrix, starts = self.matrix, self.matrix.indptr
        while start < stop:
            end = min(start + block_rows, stop)
            if self.row_values is not None:
                last = min(int(starts[start]) + int(_SLACK * block_rows * self.row_values), int(starts[end]))
                end = start + max(1, int(starts[start + 1 : end + 1].searchsorted(last, "right")))
            span, own = slice(starts[start], starts[end]), starts[start : end + 1] - starts[start]
            columns, width = matrix.indices[span], matrix.shape[1]
            if len(columns) and not 0 <= columns.min() <= columns.max() < width:
                at = int(((columns < 0) | (columns >= width)).argmax())
                problem = f"a value is stored for column {columns[at]}, but there are {width:,} columns"
                raise BadRow(int(own.searchsorted(at, "right")) - 1, problem).explain(
                    self, start, self.first_row
                )
            rows = canonical(own, columns, matrix.data[span], width)
            yield Block(
                rows.toarray().astype(self.dtype, copy=False) if self.row_values is None else rows,
                None if self.weights is None else np.ascontiguousarray(self.weights[start:end], np.float64),
                None if self.kept is None else self.kept[start:end],
            )
            start = end


def as_sparse_rows(matrix: Any) -> SparseRows:
    chunk = SparseChunk(rows := as_csr(matrix), None, rows.shape[1], first_row=0)
    return SparseRows.joined([block.rows for block in chunk.blocks(0, chunk.n_rows, chunk.n_rows)])


class SparseSource(arrays.InMemorySource):
    named = False
    dtype = SparseRows.dtype
    _chunk: SparseChunk

    def __init__(self, data: Any, request: Request) -> None:
        check_shape(data.shape)
        arrays.refuse_names(request)
        super().__init__(as_csr(data), request)
        self._hold(self.data, request.weight)

    def _hold(self, matrix: Any, weight: Any, kept: pa.Table | None = None) -> None:
        n_rows, width = matrix.shape
        self.sparse = stays_sparse(width, self.request)
        weights = None if weight is None else arrays.row_weights(weight, n_rows)
        row_values = int(matrix.indptr[-1]) / n_rows if self.sparse else None
        self._chunk = SparseChunk(matrix, weights, row_values, first_row=0, kept=kept)

    @cached_property
    def schema(self) -> Schema:
        return positional_schema(self._chunk.matrix.shape[1], self.sparse)

    @property
    def feature_names(self) -> Sequence[str]:
        return self.schema.names

    @property
    def row_bytes(self) -> int:
        row_values = self._chunk.row_values
        return super().row_bytes if row_values is None else sparse_row_bytes(row_values)


def stays_sparse(width: int, request: Request) -> bool:
    return width > WIDEST_DENSE and not request.dense


def check_shape(shape: tuple[float, ...]) -> None:
    arrays.check_shape(shape)
    if shape[1] > MOST_COLUMNS:
        raise ValueError(f"X has {shape[1]:,} columns; the most that daskkm takes is {MOST_COLUMNS:,}.")


def load_npz(path: str | os.PathLike[str]) -> Any:
    """What `scipy.sparse.save_npz` wrote. Its arrays are compressed whole, so they are read whole."""
    from zipfile import BadZipFile
    from zlib import error as BadCompression

    import scipy.sparse

    from daskkm.io.files.storage import Storage

    storage = Storage(path)
    name = storage.name(storage.path)
    with storage.errors(f"Cannot open {name}"):
        file = storage.fs.open(storage.path, "rb")
    try:
        with file:
            matrix = scipy.sparse.load_npz(file)
        if hasattr(matrix, "check_format"):
            matrix.check_format()  # Converting trusts the indices.
    except (ValueError, KeyError, EOFError, TypeError, BadZipFile, BadCompression):
        raise ValueError(
            f"{name} is not a whole sparse matrix from scipy.sparse.save_npz. Store a dense array as .npy."
        ) from None
    return matrix
