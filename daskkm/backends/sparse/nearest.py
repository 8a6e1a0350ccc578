"""Each sparse row against all centres. Products in float32 screen them, and float64 decides near ties."""

from typing import NamedTuple

import numpy as np
from numba import float32, int64, uint64

from daskkm.backends.exact.distance import Points, aligned_zeros, entry_or_one
from daskkm.backends.sparse.distance import SparsePoints, defined_distance, squared_distance
from daskkm.backends.sparse.table import Table, fetch_line, scale_of, sum_lines
from daskkm.simd.access import load, prefetch, store
from daskkm.simd.jit import helper, kernel, routine
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.simd.vectors import (
    EXACT_LANES,
    LANES,
    count_ones,
    greatest,
    minimum,
    not_above,
    splat,
    trailing_zeros,
)

_LOOK_AHEAD = 16  # values
_CACHED_KEYS = 2**16
_MOST_CANCELLATION = 2.0**8  # for a distance that comes from products in float64
_LONGEST_SCREENED = 2.0**110  # Of a row's squared length in the table's units: more could overflow float32.


class Nearest(NamedTuple):
    labels: np.ndarray
    lengths: np.ndarray  # the rows' own, squared
    n_ties: int  # the rows for which ranks may have decided


@record
class _Workspace(NamedTuple):
    """For one row."""

    products: np.ndarray  # with each centre
    lines: np.ndarray  # those of its columns that are lines of the table
    factors: np.ndarray  # and what they are multiplied by
    listed: np.ndarray  # where its other values are
    squares: np.ndarray
    lanes: np.ndarray

    @classmethod
    def of(cls, points: Points, table: Table) -> "_Workspace":
        dtype = table.lines.dtype.type
        size, width = int(points.rows.lengths.max(initial=0)) + 1, table.lines.shape[1]
        by_value = np.empty(size, np.uint32), np.empty(size, dtype), np.empty(size, np.uint64)
        return cls(aligned_zeros((width,), dtype), *by_value, np.empty(width), np.empty(EXACT_LANES))


def nearest(points: Points, table: Table) -> Nearest:
    """The table is in float32."""
    labels, lengths = np.empty(len(points.rows), np.uint32), np.empty(len(points.rows))
    work = _Workspace.of(points, table)
    n_ties = _nearest(SparsePoints.of(points), table.keys(points.rows), table, work, labels, lengths)
    return Nearest(labels, lengths, n_ties)


def distances_to_own(points: Points, labels: np.ndarray, table: Table) -> np.ndarray:
    out = np.empty(len(labels))
    _distances_to_own(
        SparsePoints.of(points), table.keys(points.rows), table, labels, np.empty(EXACT_LANES), out
    )
    return out


def distances_to_all(points: Points, table: Table) -> np.ndarray:
    """The table is in float64."""
    out, work = np.empty((len(points.rows), len(table.ranks))), _Workspace.of(points, table)
    _distances_to_all(SparsePoints.of(points), table.keys(points.rows), table, work, out)
    return out


@helper
def _fetch(table: Table, keys: np.ndarray, at: int) -> None:
    """Start the loads for values to come. Each leads to the next, so the first has the longest lead."""
    last, is_large = len(keys) - 1, len(table.line_of) > _CACHED_KEYS
    key = keys[uint64(min(at + _LOOK_AHEAD, last))]
    fetch_line(table.lines, table.line_of[key])
    if is_large:
        later = keys[uint64(min(at + 2 * _LOOK_AHEAD, last))]
        prefetch(table.line_of, later)
        prefetch(table.list_starts, later)
        prefetch(table.list_centers, table.list_starts[key])
        prefetch(table.list_values, table.list_starts[key])


@helper
def _multiply(points: SparsePoints, keys: np.ndarray, i: int, table: Table, work: _Workspace) -> float:
    """Fill in row i's products, in the table's units, and give its squared length."""
    (starts, columns, values), lines, unit = points.rows, table.lines, table.unit
    factor, square, n_lines, n_listed = entry_or_one(points.factors, i), 0.0, uint64(0), uint64(0)
    for at in strides(starts[i], starts[i + 1], 1):  # Both entries are written, so that there is no branch.
        _fetch(table, keys, at)
        line = table.line_of[keys[uint64(at)]]
        length = values[uint64(at)] * factor * scale_of(table.scales, columns[uint64(at)])
        square += length * length
        work.lines[n_lines], work.factors[n_lines], work.listed[n_listed] = line, length * unit, at
        n_lines, n_listed = n_lines + uint64(line > 0), n_listed + uint64(line == 0)
    sum_lines(lines, work.lines, work.factors, 0, int64(n_lines), work.products)
    for number in range(n_listed):
        own = work.listed[number]
        key, scale = uint64(keys[own]), scale_of(table.scales, columns[own])
        by = values[own] * factor * scale * unit * (scale * unit)
        for place in strides(table.list_starts[key], table.list_starts[key + uint64(1)], 1):
            work.products[table.list_centers[uint64(place)]] += by * table.list_values[uint64(place)]
    return square


@kernel
def _nearest(
    points: SparsePoints,
    keys: np.ndarray,
    table: Table,
    work: _Workspace,
    labels: np.ndarray,
    lengths: np.ndarray,
) -> int:
    starts, scores, n_ties = points.rows.starts, work.products, 0
    for i in range(len(labels)):
        lengths[i] = _multiply(points, keys, i, table, work)
        length = lengths[i] * table.unit * table.unit
        # As a share of |x|² + |c|², this covers the rounding of a score and that of the definition.
        error = (int64(starts[i + 1] - starts[i]) + (table.longest >> 24) + 12) * 2.0**-23
        ceilings = splat(float32(np.inf), LANES)
        for first in strides(0, len(scores), LANES):
            own, twice = load(table.lane_squares, first, LANES), load(scores, first, LANES) * 2
            ceilings = minimum(own * (1 + error) - twice, ceilings)
            store(scores, first, own * (1 - error) - twice)
        ceiling = float32(2 * error * length + 2.0**-90 - greatest(0.0 - ceilings))
        n_close = best = 0
        for first in strides(0, len(scores), LANES):
            close = not_above(load(scores, first, LANES), splat(ceiling, LANES))
            n_close += count_ones(close)
            best += (first + trailing_zeros(close)) * (close != 0)
        is_screened = length < _LONGEST_SCREENED and error < 0.25
        if n_close != 1 or not is_screened:
            best, is_tie = _decide(points, keys, i, table, ceiling if is_screened else float32(np.inf), work)
            n_ties += is_tie
        labels[i] = best
    return n_ties


@routine
def _decide(
    points: SparsePoints, keys: np.ndarray, i: int, table: Table, ceiling: float, work: _Workspace
) -> tuple[int, bool]:
    """The nearest of the centres whose scores are not above the ceiling, and whether another may tie."""
    k, least, n_close, best = len(table.ranks), np.inf, 0, 0
    for j in range(k):
        is_close = not work.products[j] > ceiling
        work.squares[j] = squared_distance(points, keys, i, table, j, work.lanes) if is_close else np.inf
        if work.squares[j] < least:
            least, best = work.squares[j], j
    error = (int64(points.rows.starts[i + 1] - points.rows.starts[i]) + table.longest + 16) * 2.0**-50
    highest, least = least * (1 + error) + 1e-300, np.inf
    for j in range(k):
        n_close += work.squares[j] <= highest
    for j in range(k * (n_close > 1)):
        if work.squares[j] <= highest:
            square = defined_distance(points, i, table.centers, j, table.scales, work.lanes)
            if square < least or (square == least and table.ranks[j] < table.ranks[best]):
                least, best = square, j
    return best, n_close > 1


@kernel
def _distances_to_own(
    points: SparsePoints,
    keys: np.ndarray,
    table: Table,
    labels: np.ndarray,
    lanes: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(out)):
        out[i] = squared_distance(points, keys, i, table, int64(labels[i]), lanes)


@kernel
def _distances_to_all(
    points: SparsePoints, keys: np.ndarray, table: Table, work: _Workspace, out: np.ndarray
) -> None:
    for i in range(len(out)):
        length = _multiply(points, keys, i, table, work)
        for j in range(out.shape[1]):
            both = length + table.squares[0, j]
            out[i, j] = both - 2 * work.products[j]
            if not out[i, j] * _MOST_CANCELLATION > both:
                out[i, j] = squared_distance(points, keys, i, table, j, work.lanes)
