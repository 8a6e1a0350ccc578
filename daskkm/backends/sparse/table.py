"""Centres laid out by column, so that a row meets all of them in one walk over its own values.

A column that many centres use is a line of a dense table. Each other column has a list of its centres.
"""

import threading
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from daskkm.backends.exact.distance import aligned_zeros, read_only
from daskkm.backends.exact.means import two_sum
from daskkm.simd.access import load, store
from daskkm.simd.jit import helper, kernel
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.simd.vectors import EXACT_LANES, either, multiply_add
from daskkm.sparse_rows import MOST_DIRECT_COLUMNS, Csr, SparseRows

FAR = 1e305  # the squared length of the centres that fill up the last vector

_LIST_COST = 24  # Walking a list takes about as long as this many entries of a line, for each of its own.
_FREE_CELLS = 2**22  # A larger table may have no more cells than the centres have values.


@record
class Table(NamedTuple):
    """A column's key is its number or, among very many columns, its place among those in use."""

    centers: Csr
    scales: np.ndarray  # per column; empty for all ones
    ranks: np.ndarray
    squares: np.ndarray  # (2, padded k): each centre's squared length, and what rounding it lost
    longest: int  # the most values of a centre
    used: np.ndarray  # the columns that have keys; empty if each is its own
    lines: np.ndarray  # the first is all zeros
    line_of: np.ndarray  # by key
    list_starts: np.ndarray  # by key
    list_centers: np.ndarray
    list_values: np.ndarray

    @classmethod
    def of(cls, centers: SparseRows, scales: np.ndarray, ranks: np.ndarray) -> "Table":
        k, width = centers.shape
        used, keyed, n_lanes = np.empty(0, np.int64), centers, k + -k % EXACT_LANES
        if width > MOST_DIRECT_COLUMNS:
            used, keyed = centers.compacted()
            used, width = np.append(used, width), len(used) + 1  # The last key is for all other columns.
        counts = np.zeros(width + 1, np.int64)
        count_columns(keyed.csr.columns, counts)
        n_lines = max(_FREE_CELLS, len(centers.values)) // n_lanes
        dense = commonest(counts, 1 + n_lanes // (2 * _LIST_COST), n_lines)
        line_of = np.zeros(width, np.uint32)
        line_of[dense], counts[dense] = np.arange(1, len(dense) + 1), 0
        ends = counts.cumsum(out=counts).view(np.uint64)
        table = cls(
            centers.csr,
            scales,
            ranks.astype(np.int64),
            aligned_zeros((2, n_lanes), np.float64),
            int(centers.lengths.max()),
            used,
            aligned_zeros((len(dense) + 1, n_lanes), np.float64),
            line_of,
            ends,
            np.empty(ends[-1], np.uint32),
            np.empty(ends[-1]),
        )
        table.squares[0, k:] = FAR
        _fill(table, keyed.csr.columns)
        return table

    def keys(self, rows: SparseRows) -> np.ndarray:
        if not self.used.size:
            return rows.csr.columns
        places = self.used.searchsorted(rows.columns)
        places[self.used[places] != rows.columns] = len(self.used) - 1
        return SparseRows(rows.starts, places, rows.values, len(self.used)).csr.columns


class Centers:
    """Packed centres. They travel bare, and each process lays out its table when a row first needs it."""

    def __init__(self, rows: SparseRows, scales: np.ndarray, ranks: np.ndarray | None) -> None:
        self.rows, self.scales = rows, read_only(scales)
        self.ranks = np.arange(len(rows)) if ranks is None else ranks
        self._table: Table | None = None
        self._lock = threading.Lock()

    @property
    def table(self) -> Table:
        with self._lock:
            self._table = self._table or Table.of(self.rows, self.scales, self.ranks)
            return self._table

    def without_table(self) -> "Centers":
        return Centers(self.rows, self.scales, self.ranks)

    def __reduce__(self) -> tuple[object, ...]:
        return Centers, (self.rows, self.scales, self.ranks)


def commonest(counts: np.ndarray, fewest: int, most: int) -> np.ndarray:
    """The columns with at least the `fewest` values, and of those at most the `most` fullest."""
    chosen = np.flatnonzero(counts >= fewest)
    if len(chosen) > most:
        chosen = np.sort(chosen[np.argsort(-counts[chosen], kind="stable")[:most]])
    return chosen


@kernel
def count_columns(columns: np.ndarray, counts: np.ndarray) -> None:
    for at in range(uint64(len(columns))):
        counts[columns[at]] += 1


@helper
def scale_of(scales: np.ndarray, column: int) -> float:
    return scales[column] if scales.size else 1.0


@kernel
def _fill(table: Table, keys: np.ndarray) -> None:
    """On entry `list_starts` has the lists' ends. Filling them backwards leaves their centres ascending."""
    starts, columns, values = table.centers
    for j in range(len(starts) - 2, -1, -1):
        square = lost = 0.0
        for at in range(starts[j], starts[j + 1]):
            key, length = keys[at], values[at] * scale_of(table.scales, columns[at])
            square, lost = two_sum(square, lost, length * length)
            if table.line_of[key]:
                table.lines[table.line_of[key], uint64(j)] = values[at]
            else:
                table.list_starts[key] = place = table.list_starts[key] - uint64(1)
                table.list_centers[place], table.list_values[place] = j, values[at]
        table.squares[0, j], table.squares[1, j] = two_sum(square, 0.0, lost)


@helper
def center_value(table: Table, j: int, key: int) -> float:
    if table.line_of[key]:
        return table.lines[table.line_of[key], uint64(j)]
    for place in range(table.list_starts[key], table.list_starts[key + uint64(1)]):
        if table.list_centers[place] == j:
            return table.list_values[place]
    return 0.0


@helper
def sum_lines(
    lines: np.ndarray, numbers: np.ndarray, factors: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    """Add factors[at] × lines[numbers[at]] to `out`, for `at` from start to stop."""
    width = lines.shape[1]
    for a in strides(start, stop, 4):  # Four at a time spare loads and stores. The last one fills the gaps.
        b, c, d = uint64(min(a + 1, stop - 1)), uint64(min(a + 2, stop - 1)), uint64(min(a + 3, stop - 1))
        by_a, by_b = factors[uint64(a)], either(a + 1 < stop, factors[b], 0.0)
        by_c, by_d = either(a + 2 < stop, factors[c], 0.0), either(a + 3 < stop, factors[d], 0.0)
        line_a, line_b = int64(numbers[uint64(a)]) * width, int64(numbers[b]) * width
        line_c, line_d = int64(numbers[c]) * width, int64(numbers[d]) * width
        for first in strides(0, width, EXACT_LANES):
            sums = load(lines, line_a + first, EXACT_LANES) * by_a
            sums = multiply_add(load(lines, line_b + first, EXACT_LANES), by_b, sums)
            sums = multiply_add(load(lines, line_c + first, EXACT_LANES), by_c, sums)
            sums = multiply_add(load(lines, line_d + first, EXACT_LANES), by_d, sums)
            store(out, first, load(out, first, EXACT_LANES) + sums)
