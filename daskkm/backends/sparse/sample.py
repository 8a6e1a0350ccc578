"""A sample of sparse rows, laid out for Hartigan's moves.

A row's product with every cluster's sum is all that a move needs. For a common column, the sums are a line of
a dense table. For a rare one there are no sums: the few rows that have it are looked up with their labels. A
column that one row has alone adds only to that row's product with its own cluster.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from daskkm.backends.exact.distance import Points, entry_or_one
from daskkm.backends.sparse.distance import SparsePoints
from daskkm.backends.sparse.table import commonest
from daskkm.simd.access import prefetch
from daskkm.simd.jit import kernel
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.sparse_rows import Csr

_LOOK_UP_COST = 48  # Looking up a row takes about as long as this many entries of a line.
_MOST_CELLS_PER_VALUE = 2
_FREE_CELLS = 2**20
_ALONE = -1


@record
class Sample(NamedTuple):
    """Scaled rows in the order of their visits."""

    common: Csr  # its columns are the table's lines
    rare: Csr  # its columns are the rows of `lists`
    lists: Csr  # for each rare column, the rows that have it and their weighted values
    weights: np.ndarray
    squares: np.ndarray  # each row's squared length
    alone: np.ndarray  # and the part of that in columns of its own
    n_lines: int
    on_sphere: bool
    noise: float  # the share of a squared length that may be rounding

    @classmethod
    def of(
        cls,
        points: Points,
        chosen: np.ndarray,
        weights: np.ndarray,
        affine: np.ndarray,
        k: int,
        on_sphere: bool,
        dtype: type,
    ) -> "Sample":
        """The chosen rows of the points. `affine` has each column's origin and scale."""
        rows, counts = SparsePoints.of(points), np.zeros(points.rows.shape[1], np.int64)
        _count(rows.rows, chosen, counts)
        most_lines = max(_FREE_CELLS, _MOST_CELLS_PER_VALUE * int(counts.sum())) // k
        dense, places = (
            commonest(counts, 2 + k // _LOOK_UP_COST, most_lines),
            np.full(len(counts), _ALONE, np.int32),
        )
        n_common, counts[dense], places[dense] = counts[dense].sum(), 0, np.arange(len(dense))
        rare = np.flatnonzero(counts > 1)
        places[rare], ends = _ALONE - 1 - np.arange(len(rare)), np.r_[0, counts[rare].cumsum()]
        sizes = (len(chosen), n_common), (len(chosen), ends[-1]), (len(rare), ends[-1])
        common, own, lists = (
            Csr(np.zeros(n_rows + 1, np.uint64), np.zeros(size + 1, np.uint32), np.empty(size + 1, dtype))
            for n_rows, size in sizes
        )
        lists.starts[1:] = ends[:-1]
        squares, alone = np.empty((2, len(chosen)))
        noise = 64 * float(np.finfo(dtype).eps)
        sample = cls(common, own, lists, weights, squares, alone, len(dense), on_sphere, noise)
        _encode(rows, chosen, affine, places, sample)
        return sample


@kernel
def _count(rows: Csr, chosen: np.ndarray, counts: np.ndarray) -> None:
    for position in range(len(chosen)):
        prefetch(rows.starts, chosen[min(position + 16, len(chosen) - 1)])
        prefetch(rows.columns, rows.starts[chosen[min(position + 8, len(chosen) - 1)]])
        for at in strides(rows.starts[chosen[position]], rows.starts[chosen[position] + 1], 1):
            counts[rows.columns[uint64(at)]] += 1


@kernel
def _encode(
    points: SparsePoints, chosen: np.ndarray, affine: np.ndarray, places: np.ndarray, out: Sample
) -> None:
    """A column's place is its line, or counts down from `_ALONE` to its list.

    On entry, the start of each list stands one place late, and filling the list moves it to its end.
    """
    (starts, columns, values), common, rare, lists = points.rows, out.common, out.rare, out.lists
    n_common = n_rare = uint64(0)
    for position in range(len(chosen)):
        i, coming = chosen[position], starts[chosen[min(position + 8, len(chosen) - 1)]]
        prefetch(starts, chosen[min(position + 16, len(chosen) - 1)])
        prefetch(columns, coming)
        prefetch(values, coming)
        factor, square, alone = entry_or_one(points.factors, i), 0.0, 0.0
        for at in strides(starts[i], starts[i + 1], 1):  # Both entries are written, so there is no branch.
            column = columns[uint64(at)]
            value, place = (
                (values[uint64(at)] * factor - affine[column, 0]) * affine[column, 1],
                places[column],
            )
            square, alone = square + value * value, alone + value * value * (place == _ALONE)
            common.columns[n_common], common.values[n_common] = place, value
            rare.columns[n_rare], rare.values[n_rare] = _ALONE - 1 - place, value
            n_common, n_rare = n_common + uint64(place >= 0), n_rare + uint64(place < _ALONE)
        common.starts[position + 1], rare.starts[position + 1] = n_common, n_rare
        out.squares[position], out.alone[position] = square, alone
        for own in range(rare.starts[position], n_rare):
            after = rare.columns[own] + uint64(1)
            end = lists.starts[after]
            lists.columns[end], lists.values[end] = position, rare.values[own] * out.weights[position]
            lists.starts[after] = end + uint64(1)
