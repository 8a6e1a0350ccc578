"""Rows that store only their values other than zero.

They travel wherever a dense block of rows does, so they answer to the same few calls as a NumPy array:
`len`, `shape`, slices, `take` and `np.concatenate`. Arithmetic is the sparse back end's.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daskkm.simd.sorting import is_canonical, sort_rows

Rows: TypeAlias = Any  # a 2-D NumPy array, or SparseRows

VALUE_BYTES = 12  # a value and its column
MOST_COLUMNS = 2**31 - 1
MOST_DIRECT_COLUMNS = 2**20  # Up to here, an array may have an entry for each column, whether in use or not.
WIDEST_DENSE = 32  # Rows with no more columns are read as dense ones, however they are stored.


class Csr(NamedTuple):
    """The arrays as kernels take them. Numba checks no unsigned index for being negative."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class SparseRows:
    """Compressed rows in one form: within a row the columns ascend, and no value is zero.

    So equal rows have equal bytes. The arrays may be the user's own, and nothing writes to them.
    """

    dtype, itemsize, ndim = np.dtype(np.float64), 8, 2

    def __init__(self, starts: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int) -> None:
        """Row i has `values[starts[i] : starts[i + 1]]`, and `starts` begins with 0."""
        self.starts = np.ascontiguousarray(starts, np.int64)
        self.columns = np.ascontiguousarray(columns, np.int32)
        self.values = np.ascontiguousarray(values, np.float64)
        self.shape = (len(starts) - 1, int(width))

    @classmethod
    def of(cls, rows: Rows) -> SparseRows:
        if isinstance(rows, SparseRows):
            return rows
        places, (n_rows, width) = np.flatnonzero(rows != 0), rows.shape
        starts = places.searchsorted(np.arange(n_rows + 1) * width)
        return cls(starts, places % width, rows.take(places), width)

    @classmethod
    def joined(cls, parts: Sequence[SparseRows]) -> SparseRows:
        starts = np.concatenate([[0], *(part.lengths for part in parts)]).cumsum()
        columns, values = (np.concatenate([getattr(p, name) for p in parts]) for name in Csr._fields[1:])
        return cls(starts, columns, values, parts[0].shape[1])

    @classmethod
    def from_record(cls, record: np.ndarray) -> SparseRows:
        return cls(record["starts"], record["columns"], record["values"], int(record["width"]))

    def as_record(self) -> np.ndarray:
        """One plain array, for files that hold no pickle."""
        parts = {name: getattr(self, name) for name in Csr._fields} | {"width": np.array(self.shape[1])}
        return np.array(tuple(parts.values()), [(name, a.dtype, a.shape) for name, a in parts.items()])

    @property
    def csr(self) -> Csr:
        # Numba compiles once for writable arrays and again for read-only ones, so all are made read-only.
        views = Csr(self.starts.view(np.uint64), self.columns.view(np.uint32), self.values.view())
        for view in views:
            view.flags.writeable = False
        return views

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def owners(self) -> np.ndarray:
        """The row of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + VALUE_BYTES * len(self.values)

    @property
    def is_view(self) -> bool:
        return not (self.values.flags.owndata or self.columns.flags.owndata)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: slice | np.ndarray | list[int]) -> SparseRows:
        if not isinstance(chosen, slice) or chosen.step not in (None, 1):
            return self.take(np.arange(len(self))[chosen])
        first, stop, _ = chosen.indices(len(self))
        starts = self.starts[first : max(first, stop) + 1]
        span = slice(starts[0], starts[-1])
        return SparseRows(starts - starts[0], self.columns[span], self.values[span], self.shape[1])

    def __setitem__(self, chosen: np.ndarray, rows: SparseRows) -> None:
        """This object takes new arrays, so others that shared the old ones stay as they were."""
        order = np.arange(len(self))
        order[chosen] = len(self) + np.arange(len(rows))
        vars(self).update(vars(self.joined([self, rows]).take(order)))

    def take(self, indices: np.ndarray, axis: int = 0) -> SparseRows:
        assert axis == 0
        if len(indices) and len(self.values):
            taken = self.to_scipy()[indices]
            return SparseRows(taken.indptr, taken.indices, taken.data, self.shape[1])
        return SparseRows(np.zeros(len(indices) + 1), np.empty(0), np.empty(0), self.shape[1])

    def any(self, axis: int) -> np.ndarray:
        assert axis == 1
        return self.lengths > 0

    def copy(self) -> SparseRows:
        return SparseRows(self.starts.copy(), self.columns.copy(), self.values.copy(), self.shape[1])

    def equals(self, other: SparseRows) -> bool:
        return self.values is other.values or all(map(np.array_equal, self.csr, other.csr))

    def tobytes(self) -> bytes:
        return b"".join(array.tobytes() for array in self.csr)

    def with_values(self, values: np.ndarray) -> SparseRows:
        """Other values in the same places, of which the zeros are left out."""
        if values.all():
            return SparseRows(self.starts, self.columns, values, self.shape[1])
        kept = np.flatnonzero(values)
        return SparseRows(kept.searchsorted(self.starts), self.columns[kept], values[kept], self.shape[1])

    def compacted(self) -> tuple[np.ndarray, SparseRows]:
        """The columns in use, and the rows with those alone."""
        used: np.ndarray
        columns: np.ndarray
        if self.shape[1] > 16 * len(self.values):
            used, columns = np.unique(self.columns, return_inverse=True)
        else:
            places = np.zeros(self.shape[1], np.int32)
            places[self.columns] = 1
            used = np.flatnonzero(places)
            places[used] = np.arange(len(used))
            columns = places[self.columns]
        return used, SparseRows(self.starts, columns, self.values, len(used))

    def expanded(self, used: np.ndarray, width: int) -> SparseRows:
        """The way back from `compacted`."""
        return SparseRows(self.starts, used[self.columns], self.values, width)

    def dense_columns(self, chosen: np.ndarray) -> np.ndarray:
        """Some columns, which must ascend, with their zeros."""
        found = np.flatnonzero(np.isin(self.columns, chosen))
        matrix = np.zeros((len(self), len(chosen)))
        owners = self.starts.searchsorted(found, "right") - 1
        matrix[owners, chosen.searchsorted(self.columns[found])] = self.values[found]
        return matrix

    def toarray(self) -> np.ndarray:
        return np.asarray(self.to_scipy().toarray())

    def to_scipy(self) -> Any:
        """A `csr_array` that shares the columns and the values."""
        from scipy.sparse import csr_array

        starts = self.starts.astype(np.int32) if self.starts[-1] <= MOST_COLUMNS else self.starts
        return csr_array((self.values, self.columns, starts), self.shape)

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        raise TypeError("Sparse rows turn dense only through toarray(), as they may be very wide.")

    def __array_function__(self, function: Callable[..., Any], _: Any, arguments: Any, __: Any) -> Any:
        return self.joined(arguments[0]) if function is np.concatenate else NotImplemented


def canonical(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int) -> SparseRows:
    """Rows with sorted columns, repeats added up as `toarray` adds them, and no stored zero."""
    rows = SparseRows(starts, columns, values, width)
    if is_canonical(*rows.csr):
        return rows
    if ordered := sort_rows(*rows.csr, width):
        rows = SparseRows(starts, *ordered, width)
    else:
        from scipy.sparse import csr_array

        matrix = csr_array((values, columns, starts), rows.shape, copy=True)
        matrix.sum_duplicates()
        rows = SparseRows(matrix.indptr, matrix.indices, matrix.data, width).copy()
    return rows.with_values(rows.values)


def sparse_row_bytes(n_values: float) -> int:
    return 8 + int(VALUE_BYTES * n_values)


def as_dense(rows: Rows) -> np.ndarray:
    return rows.toarray() if isinstance(rows, SparseRows) else np.asarray(rows)


def blend(p: np.ndarray, a: Rows, q: np.ndarray, b: Rows) -> Rows:
    """Row i is p[i] × a[i] + q[i] × b[i]."""
    if not isinstance(a, SparseRows):
        return p[:, None] * a + q[:, None] * b
    left, right = (
        rows.with_values(rows.values * by.repeat(rows.lengths)).to_scipy() for by, rows in ((p, a), (q, b))
    )
    both = left + right
    return canonical(both.indptr, both.indices, both.data, a.shape[1])


def stored_values(rows: Rows) -> np.ndarray:
    """A matrix of all that the rows store. Sparse rows give one column."""
    return rows.values[:, None] if isinstance(rows, SparseRows) else np.asarray(rows)


def place_of(rows: Rows, at: int) -> tuple[int, int]:
    """The row and the column of one of the `stored_values`."""
    if isinstance(rows, SparseRows):
        return int(rows.starts.searchsorted(at, "right")) - 1, int(rows.columns[at])
    return divmod(at, rows.shape[1])
