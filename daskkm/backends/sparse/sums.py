"""Exact sums of sparse rows by cluster: integer limbs as for dense rows, but only for the columns in use.

One grid serves all columns. Its first lane is for values, and its last for weights.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from daskkm.backends.exact.distance import Points, entry_or_one
from daskkm.backends.exact.means import two_sum
from daskkm.backends.exact.sums import Grid
from daskkm.backends.sparse.distance import SparsePoints
from daskkm.simd.access import prefetch
from daskkm.simd.jit import helper, kernel
from daskkm.simd.loops import strides
from daskkm.simd.vectors import fma, splat, total, trailing_zeros
from daskkm.sparse_rows import MOST_DIRECT_COLUMNS, Rows, SparseRows

_CACHED_LIMBS = 2**17


class Cells(NamedTuple):
    """For each cluster, its ascending columns with their limbs."""

    starts: np.ndarray
    columns: np.ndarray
    limbs: np.ndarray

    @classmethod
    def blank(cls, k: int, size: int, n_limbs: int) -> Cells:
        return cls(np.zeros(k + 1, np.uint64), np.empty(size, np.uint32), np.empty((size, n_limbs), np.int64))

    def trimmed(self) -> Cells:
        """Pages that were never written to took no memory."""
        for array in self[1:]:
            array.resize((int(self.starts[-1]), *array.shape[1:]), refcheck=False)
        return self


@dataclass(frozen=True, eq=False)
class Sums:
    cells: Cells
    weights: np.ndarray  # (k, limbs)

    @classmethod
    def of(
        cls, points: Points, rows: np.ndarray, labels: np.ndarray, k: int, grid: Grid, n_joining: int
    ) -> Sums:
        """The first `n_joining` of these rows are added to their clusters, and the others are taken out."""
        used, n_limbs = None, grid.rounders.shape[1]
        if points.rows.shape[1] > MOST_DIRECT_COLUMNS:
            used, compact = points.rows.compacted()
            points = points._replace(rows=compact)
        width = points.rows.shape[1]
        size = min(int(points.rows.lengths[rows].sum()), k * width)
        sums = cls(Cells.blank(k, size, n_limbs), np.zeros((k, n_limbs), np.int64))
        order = labels.astype(np.min_scalar_type(k)).argsort(kind="stable")
        members = rows[order], np.where(order < n_joining, 1, -1), np.bincount(labels, minlength=k)
        scratch = np.zeros((width, n_limbs), np.int64), np.zeros(width // 64 + 1, np.uint64)
        _add_up(SparsePoints.of(points), members, _rounders(grid), scratch, sums.cells, sums.weights)
        sums.cells.trimmed()
        if used is not None:
            sums.cells.columns[:] = used[sums.cells.columns]
        return sums

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.cells) + self.weights.nbytes

    def __add__(self, other: Sums) -> Sums:
        size = len(self.cells.columns) + len(other.cells.columns)
        merged = Cells.blank(len(self.weights), size, self.weights.shape[1])
        _merge(self.cells, other.cells, merged)
        return Sums(merged.trimmed(), self.weights + other.weights)

    def means(self, grid: Grid, width: int, sizes: np.ndarray) -> tuple[SparseRows, np.ndarray]:
        """Each cluster's mean, rounded once, and its weight. An empty cluster has no values."""
        starts, columns, _ = self.cells
        values, weights = np.zeros(len(columns)), sizes.astype(np.float64)
        is_weighted = len(grid.rounders) > 1
        _divide(self.cells, self.weights, is_weighted, _rounders(grid) / (1.5 * 2.0**52), values, weights)
        return SparseRows(starts, columns.view(np.int32), values, width).with_values(values), weights


class RunningSums:
    """Merging copies both sides, so small parts are gathered before they join a large total."""

    def __init__(self, k: int, grid: Grid, start: Sums | None = None) -> None:
        self._k, self._grid, self._parts = k, grid, [start] if start else []

    @property
    def n_cells(self) -> int:
        """Of the largest part."""
        return max((len(part.cells.columns) for part in self._parts), default=0)

    def add(self, points: Points, labels: np.ndarray, earlier: np.ndarray | None = None) -> None:
        """Add the rows to their clusters or, given their earlier labels, move them there."""
        if earlier is None:
            rows, n_joining = np.arange(len(labels)), len(labels)
        elif n_joining := len(moved := np.flatnonzero(labels != earlier)):
            rows, labels = np.tile(moved, 2), np.r_[labels[moved], earlier[moved]]
        else:
            return
        parts = self._parts
        parts.append(Sums.of(points, rows, labels, self._k, self._grid, n_joining))
        while len(parts) > 1 and 3 * parts[-1].nbytes > parts[-2].nbytes:
            parts.append(parts.pop() + parts.pop())

    def total(self) -> Sums:
        parts, n_limbs = self._parts, self._grid.rounders.shape[1]
        while len(parts) > 1:
            parts.append(parts.pop() + parts.pop())
        return (
            parts[0]
            if parts
            else Sums(Cells.blank(self._k, 0, n_limbs), np.zeros((self._k, n_limbs), np.int64))
        )


def rough_means(points: Points, labels: np.ndarray, k: int) -> Rows:
    """The means of a sample's clusters, heaviest first. An empty cluster's is zero."""
    rows, weights, factors = points
    masses = np.bincount(labels, weights if weights.size else None, k)
    shares = (weights if weights.size else 1) / masses[labels] * (factors if factors.size else 1)
    sizes = np.abs(rows.values)
    top, low = (2.0, 2.0**-16) if factors.size else (2 * sizes.max(initial=0), sizes.min(initial=1))
    grid = Grid.spanning(np.frexp([top])[1], np.frexp([low])[1] - 30, len(rows))
    ranks = (-masses).argsort(kind="stable").argsort()
    sums = Sums.of(Points.of(rows, None, shares), np.arange(len(rows)), ranks[labels], k, grid, len(rows))
    return sums.means(grid, rows.shape[1], np.ones(k))[0]


def _rounders(grid: Grid) -> np.ndarray:
    return np.ascontiguousarray(grid.rounders[[0, -1], :, 0])


@helper
def _fused(a: float, b: float, c: float) -> float:
    return total(fma(splat(a, 1), b, c))


@helper
def _deposit(limbs: np.ndarray, at: int, value: float, sign: int, rounders: np.ndarray) -> None:
    for limb in strides(0, len(rounders), 1):
        rounder = rounders[uint64(limb)]
        rounded = value + rounder
        value -= rounded - rounder
        units = np.float64(rounded).view(np.int64) - np.float64(rounder).view(np.int64)
        limbs[uint64(at), uint64(limb)] += sign * units


@kernel
def _add_up(
    points: SparsePoints,
    members: tuple[np.ndarray, np.ndarray, np.ndarray],
    rounders: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray],
    out: Cells,
    weights: np.ndarray,
) -> None:
    """A cluster at a time, in one dense row of limbs with a bit for each column that it has touched."""
    (starts, columns, values), (rows, signs, sizes), (limbs, touched) = points.rows, members, scratch
    first, filled, of_values = 0, uint64(0), rounders[0]
    for j in range(len(sizes)):
        for member in range(first, first + sizes[j]):
            i, sign, last = rows[member], signs[member], len(rows) - 1
            prefetch(starts, rows[min(member + 8, last)])
            prefetch(columns, starts[rows[min(member + 4, last)]])
            prefetch(values, starts[rows[min(member + 4, last)]])
            coming = rows[min(member + 1, last)]
            for ahead in range(
                starts[coming], starts[coming + 1] if limbs.size > _CACHED_LIMBS else starts[coming]
            ):
                prefetch(limbs, int64(columns[ahead]) * limbs.shape[1])
            weight, factor = entry_or_one(points.weights, i), entry_or_one(points.factors, i)
            if points.weights.size:
                _deposit(weights, j, weight, sign, rounders[1])
            for at in range(starts[i], starts[i + 1] if weight > 0 else starts[i]):
                column, value = uint64(columns[at]), values[at] * factor
                touched[column >> uint64(6)] |= uint64(1) << (column & uint64(63))
                _deposit(limbs, column, value * weight, sign, of_values)
                if points.weights.size:  # what rounding lost
                    _deposit(limbs, column, _fused(value, weight, -(value * weight)), sign, of_values)
        for word in range(uint64(len(touched) if sizes[j] else 0)):
            flags, touched[word] = touched[word], 0
            while flags:
                column, flags = word * uint64(64) + trailing_zeros(flags), flags & (flags - uint64(1))
                out.columns[filled] = column
                for limb in strides(0, limbs.shape[1], 1):
                    out.limbs[filled, uint64(limb)], limbs[column, uint64(limb)] = (
                        limbs[column, uint64(limb)],
                        0,
                    )
                filled += uint64(1)
        first, out.starts[j + 1] = first + sizes[j], filled


@kernel
def _merge(a: Cells, b: Cells, out: Cells) -> None:
    """Cells that have cancelled out are dropped."""
    filled, one = uint64(0), uint64(1)
    for j in range(len(out.starts) - 1):
        in_a, a_stop, in_b, b_stop = a.starts[j], a.starts[j + 1], b.starts[j], b.starts[j + 1]
        while in_a < a_stop and in_b < b_stop:
            of_a, of_b, held = a.columns[in_a], b.columns[in_b], 0
            from_a, from_b, out.columns[filled] = int64(of_a <= of_b), int64(of_b <= of_a), min(of_a, of_b)
            for limb in strides(0, out.limbs.shape[1], 1):
                units = a.limbs[in_a, uint64(limb)] * from_a + b.limbs[in_b, uint64(limb)] * from_b
                out.limbs[filled, uint64(limb)], held = units, held | units
            in_a, in_b, filled = (
                in_a + uint64(from_a),
                in_b + uint64(from_b),
                filled + (one if held else uint64(0)),
            )
        out.starts[j + 1] = filled = _append(b, in_b, b_stop, out, _append(a, in_a, a_stop, out, filled))


@helper
def _append(cells: Cells, start: int, stop: int, out: Cells, filled: Any) -> Any:
    for at in range(start, stop):
        out.columns[filled] = cells.columns[at]
        for limb in strides(0, out.limbs.shape[1], 1):
            out.limbs[filled, uint64(limb)] = cells.limbs[at, uint64(limb)]
        filled += uint64(1)
    return filled


@helper
def _as_pair(limbs: np.ndarray, at: int, units: np.ndarray) -> tuple[float, float]:
    high = low = 0.0
    for limb in strides(0, len(units), 1):
        whole, unit = limbs[uint64(at), uint64(limb)], units[uint64(limb)]
        high, low = two_sum(high, low, (whole & int64(2**32 - 1)) * unit)  # A float holds half of an int64.
        high, low = two_sum(high, low, (whole & int64(-(2**32))) * unit)
    return two_sum(high, 0.0, low)


@kernel
def _divide(
    cells: Cells,
    weight_limbs: np.ndarray,
    is_weighted: bool,
    units: np.ndarray,
    means: np.ndarray,
    weights: np.ndarray,
) -> None:
    """On entry `weights` has the clusters' sizes."""
    for j in range(len(weights)):
        weight, weight_low = _as_pair(weight_limbs, j, units[1]) if is_weighted else (weights[j], 0.0)
        weights[j] = weight
        for at in range(cells.starts[j], cells.starts[j + 1] if weight > 0 else cells.starts[j]):
            high, low = _as_pair(cells.limbs, at, units[0])
            guess = high / weight
            means[at] = guess + (_fused(-guess, weight, high) + low - guess * weight_low) / weight
