"""The distance from a sparse row to a sparse centre, in three ways that grow slower and surer.

1. |x|² − 2x·c + |c|² takes the row's values only, but loses what the row and the centre have in common.
2. `squared_distance` takes true differences in the row's columns, and the rest of |c|² in pairs of floats.
3. `defined_distance` walks the centre too, and has the very bits of the dense definition.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from daskkm.backends.exact.distance import Points, entry_or_one, read_only
from daskkm.backends.exact.means import two_sum
from daskkm.backends.exact.sampling import scramble
from daskkm.backends.sparse.table import Table, add_squares, center_value, scale_of
from daskkm.simd.access import load, store
from daskkm.simd.jit import kernel, routine
from daskkm.simd.records import record
from daskkm.simd.vectors import EXACT_LANES, splat, total
from daskkm.sparse_rows import Csr, SparseRows

_MOST_CANCELLATION = 2.0**40  # Of the 106 bits of a pair of floats, that leaves a float's worth and more.


@record
class SparsePoints(NamedTuple):
    """`Points` as the sparse kernels take them."""

    rows: Csr
    weights: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, points: Points) -> "SparsePoints":
        return cls(points.rows.csr, read_only(points.weights), read_only(points.factors))


@routine
def squared_distance(
    points: SparsePoints, keys: np.ndarray, i: int, table: Table, j: int, lanes: np.ndarray
) -> float:
    starts, columns, values = points.rows
    factor, shared, rest, lost = (
        entry_or_one(points.factors, i),
        0.0,
        table.squares[0, j],
        table.squares[1, j],
    )
    for at in range(starts[i], starts[i + 1]):
        value, scale = center_value(table, j, keys[at]), scale_of(table.scales, columns[at])
        difference, length = (values[at] * factor - value) * scale, value * scale
        shared += difference * difference
        rest, lost = two_sum(rest, lost, -(length * length))
    square = shared + (rest + lost)
    if square * _MOST_CANCELLATION >= table.squares[0, j]:
        return square
    return defined_distance(points, i, table.centers, j, table.scales, lanes)


@routine
def defined_distance(
    points: SparsePoints, i: int, centers: Csr, j: int, scales: np.ndarray, lanes: np.ndarray
) -> float:
    """Each column's square goes to the lane that it has in a dense row. `lanes` is room for those."""
    rows, factor, none = points.rows, entry_or_one(points.factors, i), uint64(2**32)
    a, a_stop, b, b_stop = rows.starts[i], rows.starts[i + 1], centers.starts[j], centers.starts[j + 1]
    store(lanes, 0, splat(0.0, EXACT_LANES))
    while a < a_stop or b < b_stop:
        of_row = uint64(rows.columns[a]) if a < a_stop else none
        of_center = uint64(centers.columns[b]) if b < b_stop else none
        column = min(of_row, of_center)
        value = rows.values[a] * factor if of_row == column else 0.0
        difference = (value - (centers.values[b] if of_center == column else 0.0)) * scale_of(scales, column)
        lanes[column % uint64(EXACT_LANES)] += difference * difference
        a, b = a + uint64(of_row == column), b + uint64(of_center == column)
    return total(load(lanes, 0, EXACT_LANES))


def paired_distances(
    points: Points, centers: SparseRows, scales: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """The `defined_distance` for each pair of a row and a centre."""
    out, pairs = np.empty(len(pairs)), np.ascontiguousarray(pairs, np.int64)
    _paired_distances(SparsePoints.of(points), centers.csr, scales, pairs, np.empty(EXACT_LANES), out)
    return out


@kernel
def _paired_distances(
    points: SparsePoints,
    centers: Csr,
    scales: np.ndarray,
    pairs: np.ndarray,
    lanes: np.ndarray,
    out: np.ndarray,
) -> None:
    for at in range(len(out)):
        out[at] = defined_distance(points, pairs[at, 0], centers, pairs[at, 1], scales, lanes)


def sparse_inverse_lengths(rows: SparseRows) -> np.ndarray:
    """With the bits that dense rows give."""
    out = np.empty(len(rows))
    _inverse_lengths(rows.csr, np.empty(EXACT_LANES), out)
    return out


@kernel
def _inverse_lengths(rows: Csr, lanes: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        store(lanes, 0, splat(0.0, EXACT_LANES))
        for at in range(rows.starts[i], rows.starts[i + 1]):
            lanes[uint64(rows.columns[at]) % uint64(EXACT_LANES)] += rows.values[at] * rows.values[at]
        out[i] = 1 / np.sqrt(total(load(lanes, 0, EXACT_LANES)))


def own_squares(centers: SparseRows, scales: np.ndarray) -> np.ndarray:
    """Their squared lengths, rounded once."""
    squares = np.empty((2, len(centers)))
    add_squares(centers.csr, scales, squares)
    return squares[0]


def squared_lengths(points: Points, affine: np.ndarray) -> np.ndarray:
    """Of the stored values, each less its column's origin and times its scale."""
    out = np.empty(len(points.rows))
    _squared_lengths(SparsePoints.of(points), affine, out)
    return out


@kernel
def _squared_lengths(points: SparsePoints, affine: np.ndarray, out: np.ndarray) -> None:
    starts, columns, values = points.rows
    for i in range(len(out)):
        factor, square = entry_or_one(points.factors, i), 0.0
        for at in range(starts[i], starts[i + 1]):
            square += ((values[at] * factor - affine[columns[at], 0]) * affine[columns[at], 1]) ** 2
        out[i] = square


@kernel
def sparse_checksum(points: SparsePoints, numbers: np.ndarray) -> np.uint64:
    """A sum over values and their places, so that any split of the same rows adds up to the same."""
    result, (starts, columns, values) = uint64(0), points.rows
    for i in range(len(numbers)):
        weight = np.float64(entry_or_one(points.weights, int64(i))).view(np.uint64)
        salt = scramble(uint64(numbers[i]) ^ scramble(weight))
        result += salt
        for at in range(starts[i], starts[i + 1]):
            result += scramble(np.float64(values[at]).view(np.uint64) ^ scramble(salt + uint64(columns[at])))
    return result
