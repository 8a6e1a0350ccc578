"""Ward's merges: again and again, join the two clusters whose union adds the least inertia."""

import numpy as np
from numba import float32

from daskkm.kernels.distance import aligned_zeros
from daskkm.kernels.jit import kernel, routine
from daskkm.kernels.simd import LANES, STACK, load_stack, multiply_add, splat, stacked, store

_WIDTH = LANES * STACK


def ward_merges(offsets: np.ndarray, weights: np.ndarray, n_merges: int) -> np.ndarray:
    """For each cluster, the one that it ends up in. `offsets` are the means, centred and of about unit size.

    Float32 is enough, since the outcome is only a proposal that the caller judges by its inertia.
    """
    k, n_features = offsets.shape
    rows = np.pad(np.clip(offsets, -1e15, 1e15).astype(np.float32), [(0, -k % _WIDTH), (0, 0)])
    columns = aligned_zeros((len(rows) // _WIDTH, n_features, _WIDTH), np.float32)
    columns[:] = rows.reshape(-1, _WIDTH, n_features).transpose(0, 2, 1)
    homes, partners, costs = np.arange(k), np.full(k, -1), np.zeros(k)
    _merge(columns, 1 / weights, n_merges, homes, partners, costs, np.empty(len(rows), np.float32))
    return homes


@routine
def _find_partner(
    j: int, columns: np.ndarray, lightness: np.ndarray, squares: np.ndarray
) -> tuple[int, float]:
    n_features = columns.shape[1]
    for slab in range(len(columns)):
        sums = stacked(splat(float32(0), LANES))
        for f in range(n_features):
            difference = (
                load_stack(columns, (slab * n_features + f) * _WIDTH) - columns[j // _WIDTH, f, j % _WIDTH]
            )
            sums = multiply_add(difference, difference, sums)
        store(squares, slab * _WIDTH, sums)
    partner, least = j, np.inf
    for other in range(len(lightness)):
        if squares[other] < least * (lightness[j] + lightness[other]) and other != j and lightness[other] > 0:
            partner, least = other, squares[other] / (lightness[j] + lightness[other])
    return partner, least


@kernel
def _merge(
    columns: np.ndarray,
    lightness: np.ndarray,
    n_merges: int,
    homes: np.ndarray,
    partners: np.ndarray,
    costs: np.ndarray,
    squares: np.ndarray,
) -> None:
    """`lightness` is 1 / weight, and 0 for a cluster that has been absorbed."""
    # Merging never brings a cluster's cheapest partner closer, so a stale cost is a lower bound, and a
    # partner need be looked for only when its cluster comes up as the cheapest.
    while n_merges > 0:
        j = 0
        for other in range(len(costs)):
            if costs[other] < costs[j]:
                j = other
        partner = partners[j]
        if partner < 0:
            partners[j], costs[j] = _find_partner(j, columns, lightness, squares)
            continue
        share = lightness[j] / (lightness[j] + lightness[partner])
        for f in range(columns.shape[1]):
            own = columns[j // _WIDTH, f, j % _WIDTH]
            columns[j // _WIDTH, f, j % _WIDTH] += (
                columns[partner // _WIDTH, f, partner % _WIDTH] - own
            ) * share
        lightness[j], lightness[partner], costs[partner] = lightness[partner] * share, 0.0, np.inf
        for other in range(len(costs)):
            homes[other] = j if homes[other] == partner else homes[other]
            partners[other] = -1 if partners[other] == j or partners[other] == partner else partners[other]
        n_merges -= 1
