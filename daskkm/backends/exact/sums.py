"""Per-cluster totals as integers, so that neither order nor taking a row out again changes a bit.

Totals are one int64 row per cluster, and adding two such arrays merges them. A row holds the count,
the cost (the weighted squared distance to the cluster's anchor), and the weighted sum of each
feature and of the weights. A float is cut into limbs, each an integer multiple of a fixed power of two.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from daskkm.backends.exact.distance import (
    Points,
    aligned_zeros,
    entry_or_one,
    features,
    fetch,
    look_ahead,
    padded,
    squared_distance,
)
from daskkm.simd.access import load, store
from daskkm.simd.jit import helper, kernel
from daskkm.simd.loops import strides
from daskkm.simd.vectors import EXACT_LANES, bits, fma, splat

# A cost is one number per row, so its limbs can span all of float64. Three of them keep 49 bits.
COST_LIMB_BITS = 24
COST_LIMBS = 88
COUNT, COSTS = 0, 1
SUMS = 96  # where the vector limbs begin

_AS_THEY_COME = np.empty(0, np.intp)


def totals_bytes(k: int, n_features: int, itemsize: int) -> int:
    """For the number of limbs that ordinary values of this size take."""
    return k * (SUMS + (n_features + 16) * (1 + itemsize // 2)) * 8


class Moves(NamedTuple):
    rows: np.ndarray
    origins: np.ndarray  # the cluster that each row left
    targets: np.ndarray  # and the one that it joined

    @classmethod
    def blank(cls, n_rows: int) -> "Moves":
        return cls(*np.empty((3, n_rows), np.uint32))


class Grid(NamedTuple):
    """The powers of two that sums are counted in."""

    # (vectors, limbs, EXACT_LANES), largest limb first. Adding 1.5 × 2⁵² units to a float rounds it to
    # whole units, and leaves their number in the low bits.
    rounders: np.ndarray

    @classmethod
    def spanning(cls, top: np.ndarray, bottom: np.ndarray, n_rows: int) -> "Grid":
        """For columns whose values are below 2**top and whole multiples of 2**bottom."""
        limb_bits = min(50, 62 - n_rows.bit_length())  # so that no sum of n_rows limbs overflows
        n_limbs = max(1, -(-int((top - bottom).max()) // limb_bits))
        top = np.append(top, np.zeros(-len(top) % EXACT_LANES, top.dtype)).reshape(-1, 1, EXACT_LANES)
        exponents = top - limb_bits * np.arange(1, n_limbs + 1).reshape(-1, 1)
        return cls(padded(np.ldexp(1.5, np.maximum(exponents, -1074).astype(np.int32) + 52)))

    def zeros(self, k: int) -> np.ndarray:
        return aligned_zeros((k, SUMS + self.rounders.size), np.int64)


@helper
def _deposit(totals: np.ndarray, j: int, vector: int, values: Any, sign: int, grid: Grid) -> None:
    n_limbs = grid.rounders.shape[1]
    for at in strides(vector * n_limbs * EXACT_LANES, (vector + 1) * n_limbs * EXACT_LANES, EXACT_LANES):
        rounder = load(grid.rounders, at, EXACT_LANES)
        rounded = values + rounder
        values = values - (rounded - rounder)
        target = j * totals.shape[1] + SUMS + at
        held, units = load(totals, target, EXACT_LANES), bits(rounded) - bits(rounder)
        store(totals, target, held + units if sign > 0 else held - units)


@helper
def _deposit_cost(totals: np.ndarray, j: int, cost: float, sign: int) -> None:
    pattern = np.float64(cost).view(np.int64)
    exponent = pattern >> 52 & 2047
    mantissa, exponent = (
        (pattern & (2**52 - 1)) >> 4 | (exponent > 0) << 48,
        max(exponent, int64(1)),
    )  # or subnormal
    limb, shift = uint64(exponent) // uint64(COST_LIMB_BITS), int64(uint64(exponent) % uint64(COST_LIMB_BITS))
    limbs, mask, high = totals[uint64(j)], 2**COST_LIMB_BITS - 1, mantissa >> (COST_LIMB_BITS - shift)
    limbs[limb + uint64(COSTS)] += sign * (mantissa << shift & mask)
    limbs[limb + uint64(COSTS + 1)] += sign * (high & mask)
    limbs[limb + uint64(COSTS + 2)] += sign * (high >> COST_LIMB_BITS)


@helper
def _deposit_row(
    totals: np.ndarray, j: int, points: Points, i: int, cost: float, sign: int, grid: Grid
) -> None:
    weight = entry_or_one(points.weights, i)
    totals[uint64(j), COUNT] += sign
    _deposit_cost(totals, j, weight * cost, sign)
    n_vectors = (points.rows.shape[1] + EXACT_LANES - 1) >> 3
    if not points.weights.size:
        for vector in strides(0, n_vectors, 1):
            _deposit(totals, j, vector, features(points, i, vector * EXACT_LANES), sign, grid)
        return
    _deposit(totals, j, n_vectors, splat(weight, EXACT_LANES), sign, grid)
    for vector in strides(0, n_vectors, 1):
        values = features(points, i, vector * EXACT_LANES)
        product = values * weight
        _deposit(totals, j, vector, product, sign, grid)
        _deposit(totals, j, vector, fma(values, weight, 0.0 - product), sign, grid)  # what rounding lost


def by_cluster(labels: np.ndarray, k: int) -> np.ndarray:
    """An order of the rows. NumPy sorts 16 bits in linear time."""
    return labels.astype(np.uint16 if k <= 2**16 else np.uint32).argsort(kind="stable")


def add_rows(
    totals: np.ndarray,
    points: Points,
    labels: np.ndarray,
    costs: np.ndarray,
    anchors: np.ndarray,
    scales: np.ndarray,
    grid: Grid,
    order: np.ndarray = _AS_THEY_COME,
) -> None:
    """Add every row to its cluster, or those in `order`. Without `costs`, they are measured from anchors."""
    # Wide totals outgrow the cache, unless the rows of one cluster come together.
    if not order.size and len(scales) >= 64 and len(totals) * grid.rounders.nbytes > 2**19:
        order = by_cluster(labels[: len(points.rows)], len(totals))
    _add_rows(totals, points, order, labels, costs, anchors, scales, grid)


@kernel
def _add_rows(
    totals: np.ndarray,
    points: Points,
    order: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    anchors: np.ndarray,
    scales: np.ndarray,
    grid: Grid,
) -> None:
    n_rows = order.size or len(points.rows)
    for position in range(n_rows):
        i, coming = position, position + look_ahead(points)
        if order.size:
            i, coming = order[i], order[min(coming, n_rows - 1)]
        fetch(points, coming)
        j = int64(labels[uint64(i)])
        cost = costs[uint64(i)] if costs.size else squared_distance(points, i, anchors, j, scales)
        _deposit_row(totals, j, points, i, cost, 1, grid)


@kernel
def move_rows(
    totals: np.ndarray,
    points: Points,
    moves: Moves,
    anchors: np.ndarray,
    scales: np.ndarray,
    grid: Grid,
) -> None:
    """Take the moved rows out of their old clusters and add them to their new ones."""
    for move in range(len(moves.rows)):
        fetch(points, moves.rows[min(move + look_ahead(points), len(moves.rows) - 1)])
        i, old, new = int64(moves.rows[move]), int64(moves.origins[move]), int64(moves.targets[move])
        _deposit_row(totals, old, points, i, squared_distance(points, i, anchors, old, scales), -1, grid)
        _deposit_row(totals, new, points, i, squared_distance(points, i, anchors, new, scales), 1, grid)


@kernel
def add_costs(totals: np.ndarray, labels: np.ndarray, costs: np.ndarray, weights: np.ndarray) -> None:
    """Count each row and add its weighted cost, but not its features."""
    for i in range(len(costs)):
        totals[labels[i], COUNT] += 1
        _deposit_cost(totals, int64(labels[i]), costs[i] * entry_or_one(weights, i), 1)


@kernel
def add_moments(
    totals: np.ndarray, points: Points, origin: np.ndarray, scales: np.ndarray, grid: Grid
) -> None:
    """Add each row's scaled offset from the origin to cluster 0, and its squares to cluster 1."""
    n_vectors = scales.size // EXACT_LANES
    for i in range(len(points.rows)):
        weight = entry_or_one(points.weights, i)
        for vector in strides(0, n_vectors, 1):
            first = vector * EXACT_LANES
            offset = (features(points, i, first) - load(origin, first, EXACT_LANES)) * load(
                scales, first, EXACT_LANES
            )
            _deposit(totals, 0, vector, offset * weight, 1, grid)
            _deposit(totals, 1, vector, offset * weight * offset, 1, grid)
        for j in range(2):
            totals[j, COUNT] += 1
            if points.weights.size:
                _deposit(totals, j, n_vectors, splat(weight, EXACT_LANES), 1, grid)
