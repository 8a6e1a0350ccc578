"""Ward's merges: again and again, join the two clusters whose union adds the least inertia."""

import numpy as np
from numba import int64

from daskkm.backends.dense.scans.panels import pack
from daskkm.backends.dense.scans.staging import staged_rows
from daskkm.backends.dense.search.shortlists import shortlists
from daskkm.backends.exact.distance import Points, padded, squared_distance
from daskkm.simd.jit import kernel, routine

_MOST_FOR_ALL_PAIRS = 128


def ward_merges(means: np.ndarray, weights: np.ndarray, scales: np.ndarray, k: int) -> np.ndarray:
    """The k means that are left. Among many clusters, each looks for partners on its shortlist only."""
    homes, n_features = np.arange(len(means), dtype=np.uint32), len(scales)
    if len(means) <= _MOST_FOR_ALL_PAIRS:
        neighbours = np.tile(homes, (len(means), 1))
    else:
        panels = pack(means, scales)
        neighbours = shortlists(staged_rows(Points.of(means), panels), np.arange(len(means)), panels)
    means, lightness = padded(means), 1 / weights
    state = homes, np.full(len(means), -1), np.zeros(len(means))
    _merge(Points.of(means), means, padded(scales), lightness, neighbours, len(means) - k, *state)
    return means[lightness > 0, :n_features]


@routine
def _find_partner(
    j: int,
    points: Points,
    means: np.ndarray,
    scales: np.ndarray,
    lightness: np.ndarray,
    others: np.ndarray,
    homes: np.ndarray,
) -> tuple[int, float]:
    partner, least = j, np.inf
    for listed in others:
        other = int64(homes[listed])
        cost = squared_distance(points, j, means, other, scales) / (lightness[j] + lightness[other])
        if other != j and (cost < least or partner == j):
            partner, least = other, cost
    return partner, least


@kernel
def _merge(
    points: Points,
    means: np.ndarray,
    scales: np.ndarray,
    lightness: np.ndarray,
    neighbours: np.ndarray,
    n_merges: int,
    homes: np.ndarray,
    partners: np.ndarray,
    costs: np.ndarray,
) -> None:
    """`points` is a view of `means`. `lightness` is 1 / weight, and 0 for an absorbed cluster."""
    # Merging never brings a cluster's cheapest partner closer, so a stale cost is a lower bound, and a
    # partner need be looked for only when its cluster comes up as the cheapest.
    while n_merges > 0:
        j, least = -1, np.inf
        for other in range(len(costs)):
            if costs[other] < least:
                j, least = other, costs[other]
        partner = partners[j]
        if partner < 0:
            partner, costs[j] = _find_partner(j, points, means, scales, lightness, neighbours[j], homes)
            if partner == j:  # It has absorbed its whole list.
                partner, costs[j] = _find_partner(j, points, means, scales, lightness, homes, homes)
            partners[j] = partner
            continue
        share = lightness[j] / (lightness[j] + lightness[partner])
        for f in range(means.shape[1]):
            means[j, f] += (means[partner, f] - means[j, f]) * share
        lightness[j], lightness[partner], costs[partner] = lightness[partner] * share, 0.0, np.inf
        for other in range(len(costs)):
            homes[other] = j if homes[other] == partner else homes[other]
            partners[other] = -1 if partners[other] == j or partners[other] == partner else partners[other]
        n_merges -= 1
