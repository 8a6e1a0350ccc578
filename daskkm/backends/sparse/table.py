"""Centres laid out by column, so that a row meets all of them in one walk over its own values.

A column that many centres use is a line of a dense table. Each other column has a list of its centres.
"""

import math
import threading
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from daskkm.backends.exact.distance import aligned_zeros, read_only
from daskkm.backends.exact.means import two_sum
from daskkm.simd.access import load, prefetch, store
from daskkm.simd.jit import helper, kernel
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.simd.vectors import LANES, either, multiply_add, splat
from daskkm.sparse_rows import MOST_DIRECT_COLUMNS, Csr, SparseRows

_LIST_COST = 64  # An entry of a list takes about as long as this many entries of a line.
_FREE_CELLS = 2**22  # A larger table has at most half as many cells as the centres have values.


@record
class Table(NamedTuple):
    """A column's key is its number or, among very many columns, its place among those in use."""

    centers: Csr
    scales: np.ndarray  # per column; empty for all ones
    ranks: np.ndarray
    squares: np.ndarray  # (2, k): each centre's squared length, and what rounding it lost
    longest: int  # the most values of a centre
    used: np.ndarray  # the columns that have keys; empty if each is its own
    line_of: np.ndarray  # by key
    exact: np.ndarray  # (k, lines): the centres' values
    list_starts: np.ndarray  # by key
    list_centers: np.ndarray
    list_values: np.ndarray
    # For products: scaled, multiplied by `unit` so that they fit, and perhaps rounded to float32.
    unit: float
    lines: np.ndarray  # (lines, padded k); the first is all zeros
    lane_squares: np.ndarray

    @classmethod
    def of(cls, centers: SparseRows, scales: np.ndarray, ranks: np.ndarray, dtype: type) -> "Table":
        k, width = centers.shape
        used, keyed, n_lanes = np.empty(0, np.int64), centers, k + -k % LANES
        if width > MOST_DIRECT_COLUMNS:
            used, keyed = centers.compacted()
            used, width = np.append(used, width), len(used) + 1  # The last key is for all other columns.
        counts, squares = np.zeros(width + 1, np.int64), np.empty((2, k))
        _count(keyed.csr.columns, counts)
        add_squares(centers.csr, scales, squares)
        most_lines = max(_FREE_CELLS, len(centers.values) // 2) // n_lanes
        dense, line_of = commonest(counts, 1 + n_lanes // _LIST_COST, most_lines), np.zeros(width, np.uint32)
        line_of[dense], counts[dense] = np.arange(1, len(dense) + 1), 0
        ends = counts.cumsum(out=counts).view(np.uint64)
        typical = max(np.median(squares[0]), squares[0].max() * 2.0**-100) or 1.0
        unit = 2.0 ** -(math.frexp(max(typical, 1e-290))[1] // 2) if dtype is np.float32 else 1.0
        lane_squares = aligned_zeros((n_lanes,), dtype)
        lane_squares[:k], lane_squares[k:] = squares[0] * unit * unit, np.inf
        table = cls(
            centers.csr,
            scales,
            ranks.astype(np.int64),
            squares,
            int(centers.lengths.max()),
            used,
            line_of,
            np.zeros((k, len(dense) + 1)),
            ends,
            np.empty(ends[-1], np.uint32),
            np.empty(ends[-1]),
            unit,
            aligned_zeros((len(dense) + 1, n_lanes), dtype),
            lane_squares,
        )
        _fill(table, keyed.csr.columns)
        return table

    def keys(self, rows: SparseRows) -> np.ndarray:
        if not self.used.size:
            return rows.csr.columns
        places = self.used.searchsorted(rows.columns)
        places[self.used[places] != rows.columns] = len(self.used) - 1
        return read_only(places.astype(np.uint32))


class Centers:
    """Packed centres. They travel bare, and each process lays out its table when a row first needs it."""

    def __init__(self, rows: SparseRows, scales: np.ndarray, ranks: np.ndarray | None) -> None:
        self.rows, self.scales = rows, read_only(scales)
        self.ranks = np.arange(len(rows)) if ranks is None else ranks
        self._tables: dict[type, Table] = {}
        self._lock = threading.Lock()

    def table(self, dtype: type = np.float32) -> Table:
        with self._lock:
            if dtype not in self._tables:
                self._tables[dtype] = Table.of(self.rows, self.scales, self.ranks, dtype)
            return self._tables[dtype]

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


@helper
def scale_of(scales: np.ndarray, column: int) -> float:
    return scales[column] if scales.size else 1.0


@kernel
def _count(keys: np.ndarray, counts: np.ndarray) -> None:
    for at in range(uint64(len(keys))):
        counts[keys[at]] += 1


@kernel
def add_squares(centers: Csr, scales: np.ndarray, squares: np.ndarray) -> None:
    """Fill in each centre's squared length, as a pair of floats."""
    for j in range(len(centers.starts) - 1):
        square = lost = 0.0
        for at in range(centers.starts[j], centers.starts[j + 1]):
            length = centers.values[at] * scale_of(scales, centers.columns[at])
            square, lost = two_sum(square, lost, length * length)
        squares[0, j], squares[1, j] = two_sum(square, 0.0, lost)


@kernel
def _fill(table: Table, keys: np.ndarray) -> None:
    """On entry `list_starts` has the lists' ends. Filling them backwards leaves their centres ascending."""
    starts, columns, values = table.centers
    for j in range(len(starts) - 2, -1, -1):
        for at in range(starts[j], starts[j + 1]):
            key, line = keys[at], table.line_of[keys[at]]
            if line:
                table.exact[uint64(j), line] = values[at]
                table.lines[line, uint64(j)] = values[at] * scale_of(table.scales, columns[at]) * table.unit
            else:
                table.list_starts[key] = place = table.list_starts[key] - uint64(1)
                table.list_centers[place], table.list_values[place] = j, values[at]


@helper
def center_value(table: Table, j: int, key: int) -> float:
    if table.line_of[key]:
        return table.exact[uint64(j), table.line_of[key]]
    value = np.float64(0)
    for place in strides(table.list_starts[key], table.list_starts[key + uint64(1)], 1):
        value = either(table.list_centers[uint64(place)] == j, table.list_values[uint64(place)], value)
    return value


@helper
def fetch_line(lines: np.ndarray, line: int) -> None:
    """Start loading it. The hardware follows on from the first two cache lines."""
    prefetch(lines, int64(line) * lines.shape[1])
    prefetch(lines, int64(line) * lines.shape[1] + min(LANES, lines.shape[1] - 1))


@helper
def sum_lines(
    lines: np.ndarray, numbers: np.ndarray, factors: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    """Set `out` to the sum of factors[at] × lines[numbers[at]], for `at` from start to stop."""
    width, zero = lines.shape[1], factors.dtype.type(0)
    if width <= 2 * LANES:  # The sums stay in registers.
        low = high = splat(zero, LANES)
        for at in strides(start, stop, 1):
            line, by = int64(numbers[uint64(at)]) * width, factors[uint64(at)]
            low = multiply_add(load(lines, line, LANES), by, low)
            high = multiply_add(load(lines, line + width - LANES, LANES), by, high)
        store(out, 0, low)
        store(out, width - LANES, high)
        return
    for first in strides(0, width, LANES):
        store(out, first, splat(zero, LANES))
    for a in strides(start, stop, 4):  # Four at a time spare loads and stores. The last one fills the gaps.
        b, c, d = uint64(min(a + 1, stop - 1)), uint64(min(a + 2, stop - 1)), uint64(min(a + 3, stop - 1))
        by_a, by_b = factors[uint64(a)], either(a + 1 < stop, factors[b], zero)
        by_c, by_d = either(a + 2 < stop, factors[c], zero), either(a + 3 < stop, factors[d], zero)
        line_a, line_b = int64(numbers[uint64(a)]) * width, int64(numbers[b]) * width
        line_c, line_d = int64(numbers[c]) * width, int64(numbers[d]) * width
        for first in strides(0, width, LANES):
            sums = load(lines, line_a + first, LANES) * by_a
            sums = multiply_add(load(lines, line_b + first, LANES), by_b, sums)
            sums = multiply_add(load(lines, line_c + first, LANES), by_c, sums)
            sums = multiply_add(load(lines, line_d + first, LANES), by_d, sums)
            store(out, first, load(out, first, LANES) + sums)
