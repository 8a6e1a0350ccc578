"""Each sparse row against all centres. Products screen them, and near ties go to the surer distances."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from daskkm.backends.exact.distance import Points, aligned_zeros, entry_or_one
from daskkm.backends.sparse.distance import SparsePoints, defined_distance, squared_distance
from daskkm.backends.sparse.table import Table, scale_of, sum_lines
from daskkm.simd.access import load, store
from daskkm.simd.jit import helper, kernel, routine
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.simd.vectors import EXACT_LANES, count_ones, greatest, minimum, not_above, splat, trailing_zeros

_MOST_CANCELLATION = 2.0**8  # for a distance that comes from products
_UNDERFLOW = 1e-300


@record
class _Workspace(NamedTuple):
    products: np.ndarray  # of one row with each centre
    squares: np.ndarray
    lanes: np.ndarray
    numbers: np.ndarray  # (2, values): the row's lines, and the keys of its lists
    factors: np.ndarray  # what those are multiplied by

    @classmethod
    def of(cls, points: Points, table: Table) -> "_Workspace":
        products, squares = aligned_zeros(table.squares.shape, np.float64)
        shape = (2, int(points.rows.lengths.max(initial=0)) + 1)
        return cls(products, squares, np.empty(EXACT_LANES), np.empty(shape, np.uint32), np.empty(shape))


class Nearest(NamedTuple):
    labels: np.ndarray
    squares: np.ndarray  # empty unless they were asked for
    n_ties: int  # the rows for which ranks may have decided


def nearest(points: Points, table: Table, measure: bool = True) -> Nearest:
    labels, squares = np.empty(len(points.rows), np.uint32), np.empty(len(points.rows) * measure)
    work = _Workspace.of(points, table)
    n_ties = _nearest(SparsePoints.of(points), table.keys(points.rows), table, work, labels, squares)
    return Nearest(labels, squares, n_ties)


def distances_to_all(points: Points, table: Table) -> np.ndarray:
    out, work = np.empty((len(points.rows), len(table.ranks))), _Workspace.of(points, table)
    _distances_to_all(SparsePoints.of(points), table.keys(points.rows), table, work, out)
    return out


@helper
def _multiply(points: SparsePoints, keys: np.ndarray, i: int, table: Table, work: _Workspace) -> float:
    """Fill in row i's products, and give its squared length."""
    (starts, columns, values), factor = points.rows, entry_or_one(points.factors, i)
    square, n_lines, n_lists = 0.0, uint64(0), uint64(0)
    for at in range(starts[i], starts[i + 1]):  # Both entries are written, so that there is no branch.
        key, scale = keys[at], scale_of(table.scales, columns[at])
        length, line = values[at] * factor * scale, table.line_of[key]
        square += length * length
        work.numbers[0, n_lines], work.factors[0, n_lines] = line, length * scale
        work.numbers[1, n_lists], work.factors[1, n_lists] = key, length * scale
        n_lines, n_lists = n_lines + uint64(line > 0), n_lists + uint64(line == 0)
    for first in strides(0, len(work.products), EXACT_LANES):
        store(work.products, first, splat(0.0, EXACT_LANES))
    sum_lines(table.lines, work.numbers[0], work.factors[0], 0, int64(n_lines), work.products)
    for at in range(n_lists):
        key, by = uint64(work.numbers[1, at]), work.factors[1, at]
        for place in strides(table.list_starts[key], table.list_starts[key + uint64(1)], 1):
            work.products[table.list_centers[uint64(place)]] += by * table.list_values[uint64(place)]
    return square


@helper
def _measure(
    points: SparsePoints, keys: np.ndarray, i: int, length: float, table: Table, j: int, work: _Workspace
) -> float:
    both = length + table.squares[0, uint64(j)]
    square = both - 2 * work.products[uint64(j)]
    if square * _MOST_CANCELLATION > both:
        return square
    return squared_distance(points, keys, i, table, j, work.lanes)


@kernel
def _nearest(
    points: SparsePoints,
    keys: np.ndarray,
    table: Table,
    work: _Workspace,
    labels: np.ndarray,
    squares: np.ndarray,
) -> int:
    starts, width, n_ties = points.rows.starts, len(work.products), 0
    for i in range(len(labels)):
        length = _multiply(points, keys, i, table, work)
        # As a share of |x|² + |c|², this covers the rounding of the products and that of the definition.
        error = (int64(starts[i + 1] - starts[i]) + table.longest // 4 + 16) * 2.0**-50
        ceilings = splat(np.inf, EXACT_LANES)
        for first in strides(0, width, EXACT_LANES):
            own, twice = load(table.squares, first, EXACT_LANES), load(work.products, first, EXACT_LANES) * 2
            ceilings = minimum(own * (1 + error) - twice, ceilings)
            store(work.squares, first, own * (1 - error) - twice)
        ceiling = 2 * error * length + _UNDERFLOW - greatest(0.0 - ceilings)
        n_close = best = 0
        for first in strides(0, width, EXACT_LANES):
            close = not_above(load(work.squares, first, EXACT_LANES), splat(ceiling, EXACT_LANES))
            n_close += count_ones(close)
            best += (first + trailing_zeros(close)) * (close != 0)
        if n_close > 1:
            best, n_ties = _break_tie(points, keys, i, table, ceiling, error, work), n_ties + 1
        labels[i] = best
        if squares.size:
            squares[i] = _measure(points, keys, i, length, table, best, work)
    return n_ties


@routine
def _break_tie(
    points: SparsePoints,
    keys: np.ndarray,
    i: int,
    table: Table,
    ceiling: float,
    error: float,
    work: _Workspace,
) -> int:
    """Among the centres whose `work.squares` are not above the ceiling."""
    k, least, n_close, best = len(table.ranks), np.inf, 0, 0
    for j in range(k):
        is_close = not work.squares[j] > ceiling
        work.squares[j] = squared_distance(points, keys, i, table, j, work.lanes) if is_close else np.inf
        if work.squares[j] < least:
            least, best = work.squares[j], j
    ceiling, least = least * (1 + 2 * error) + _UNDERFLOW, np.inf
    for j in range(k):
        n_close += work.squares[j] <= ceiling
    for j in range(k * (n_close > 1)):
        if work.squares[j] <= ceiling:
            square = defined_distance(points, i, table.centers, j, table.scales, work.lanes)
            if square < least or (square == least and table.ranks[j] < table.ranks[best]):
                least, best = square, j
    return best


@kernel
def _distances_to_all(
    points: SparsePoints, keys: np.ndarray, table: Table, work: _Workspace, out: np.ndarray
) -> None:
    for i in range(len(out)):
        length = _multiply(points, keys, i, table, work)
        for j in range(out.shape[1]):
            out[i, j] = _measure(points, keys, i, length, table, j, work)
