"""From integer totals to means and inertia: worked in pairs of floats (106 bits), and rounded once."""

import math
from typing import Any, NamedTuple

import numpy as np

from daskkm.backends.exact.distance import padded
from daskkm.backends.exact.sums import COST_LIMB_BITS, COST_LIMBS, COSTS, COUNT, SUMS, Grid
from daskkm.simd.access import load, reinterpreted, store
from daskkm.simd.jit import helper, kernel
from daskkm.simd.loops import strides
from daskkm.simd.vectors import EXACT_LANES, fma, from_integers, splat, total, with_low_bits


class ClusterSums(NamedTuple):
    """What the rows of each cluster add up to, given its centre."""

    sizes: np.ndarray
    weights: np.ndarray
    means: np.ndarray  # an empty cluster's is its centre
    inertia: np.ndarray  # about the centre
    costs: np.ndarray  # about the anchor

    @classmethod
    def of(
        cls, totals: np.ndarray, grid: Grid, centers: np.ndarray, anchors: np.ndarray, scales: np.ndarray
    ) -> "ClusterSums":
        """`centers` and `anchors` are padded."""
        k, n_features = len(centers), len(scales)
        clusters = cls(totals[:, COUNT].copy(), np.zeros(k), centers.copy(), np.zeros(k), np.zeros(k))
        _finish(totals, grid, anchors, padded(scales), clusters)
        return clusters._replace(means=np.ascontiguousarray(clusters.means[:, :n_features]))


@kernel
def total_cost(limbs: np.ndarray) -> float:
    cost = 0.0
    for limb in range(COST_LIMBS):
        if limbs[COSTS + limb]:
            cost += math.ldexp(float(limbs[COSTS + limb]), limb * COST_LIMB_BITS - 1071)
    return cost


@helper
def two_sum(high: Any, low: Any, term: Any) -> tuple[Any, Any]:
    """Knuth's two-sum: what `high` cannot hold goes to `low`."""
    result = high + term
    taken = result - high
    return result, low + ((high - (result - taken)) + (term - taken))


@helper
def _sum_limbs(limbs: np.ndarray, vector: int, grid: Grid) -> tuple[Any, Any]:
    high = low = splat(0.0, EXACT_LANES)
    n_limbs, patterns, zeros = grid.rounders.shape[1], reinterpreted(limbs, np.float64), splat(0, EXACT_LANES)
    for at in strides(vector * n_limbs * EXACT_LANES, (vector + 1) * n_limbs * EXACT_LANES, EXACT_LANES):
        unit = load(grid.rounders, at, EXACT_LANES) / (1.5 * 2.0**52)
        for other_half in 2**32 - 1, -(2**32):  # A float holds half of an int64 exactly.
            half = with_low_bits(load(patterns, SUMS + at, EXACT_LANES), zeros + other_half, zeros)
            high, low = two_sum(high, low, from_integers(half) * unit)
    return two_sum(high, splat(0.0, EXACT_LANES), low)


@kernel
def _finish(
    totals: np.ndarray, grid: Grid, anchors: np.ndarray, scales: np.ndarray, out: ClusterSums
) -> None:
    """Fill `out`, whose means hold the centres on entry."""
    n_vectors = scales.size // EXACT_LANES
    for j in range(len(totals)):
        limbs, cost = totals[j], total_cost(totals[j])
        weight, weight_low = splat(float(limbs[COUNT]), EXACT_LANES), splat(0.0, EXACT_LANES)
        if len(grid.rounders) > n_vectors:
            weight, weight_low = _sum_limbs(limbs, n_vectors, grid)
        out.weights[j] = total(weight) / EXACT_LANES
        if not out.weights[j] > 0:
            continue

        # Σw|x − p|² = Σw|x − mean|² + W|mean − p|² holds for the anchor and for the centre. The difference is
        # taken as a product, so a column in which the two agree adds nothing, however large its values.
        gain = alone = splat(0.0, EXACT_LANES)
        for vector in strides(0, n_vectors, 1):
            high, low = _sum_limbs(limbs, vector, grid)
            guess = high / weight
            correction = (fma(0.0 - guess, weight, high) + low - guess * weight_low) / weight
            at = j * scales.size + vector * EXACT_LANES
            center, anchor = load(out.means, at, EXACT_LANES), load(anchors, at, EXACT_LANES)
            scale, mean = load(scales, vector * EXACT_LANES, EXACT_LANES), guess + correction
            to_both = ((guess - center + correction) + (guess - anchor + correction)) * scale
            gain = gain + (center - anchor) * scale * to_both
            alone = alone + (mean - center) * scale * ((mean - center) * scale)
            store(out.means, at, mean)
        inertia = cost - out.weights[j] * total(gain) if limbs[COUNT] > 1 else out.weights[j] * total(alone)
        out.inertia[j], out.costs[j] = max(inertia, 0.0), cost
