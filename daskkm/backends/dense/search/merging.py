"""Ward's merges: again and again, join the two clusters whose union adds the least inertia."""

from typing import NamedTuple

import numpy as np
from numba import int64

from daskkm.backends.dense.scans.panels import Panels, pack
from daskkm.backends.dense.scans.staging import staged_rows
from daskkm.backends.dense.search.shortlists import shortlists
from daskkm.backends.exact.distance import Points, padded, squared_distance
from daskkm.backends.search import Merges
from daskkm.simd.jit import helper, kernel, routine
from daskkm.simd.records import record

_MOST_FOR_ALL_PAIRS = 128
_LIGHTEST = 1e-250  # keeps the inverses of weights, and their ratios, within float64


@record
class _Forest(NamedTuple):
    """The clusters as they merge. Each array has an entry for every one."""

    points: Points  # a view of `means`
    means: np.ndarray
    scales: np.ndarray
    lightness: np.ndarray  # 1 / weight, and 0 once it is absorbed
    parents: np.ndarray  # itself, or the cluster that absorbed it
    neighbours: np.ndarray  # where it looks for a partner
    is_bound: bool  # whether it looks no further once those are used up
    blur: np.ndarray  # a squared distance within which its neighbours could not be told apart
    partners: np.ndarray
    found_at: np.ndarray  # the number of merges made when its partner was found,
    changed_at: np.ndarray  # and when it last took part in one


def neighbours_among(means: np.ndarray, scales: np.ndarray, part: slice) -> np.ndarray:
    return _neighbours(means[part], pack(means, scales))


def _neighbours(means: np.ndarray, panels: Panels) -> np.ndarray:
    return shortlists(staged_rows(Points.of(means), panels), np.arange(len(means)), panels)


def ward_merges(
    means: np.ndarray, weights: np.ndarray, scales: np.ndarray, k: int, neighbours: np.ndarray | None = None
) -> Merges:
    """Among many clusters, each looks for partners on its shortlist first. Lists that are given bind it."""
    everyone, n_leaves = np.arange(len(means)), 2 ** (len(means) - 1).bit_length()
    is_bound, blur = neighbours is not None, np.zeros(len(means))
    if is_bound or len(means) > _MOST_FOR_ALL_PAIRS:
        panels = pack(means, scales)
        neighbours = _neighbours(means, panels) if neighbours is None else neighbours
        blur = panels.slack.astype(np.float64) / panels.unit / panels.unit
        del panels
    if neighbours is None:
        neighbours = np.empty((len(means), 0), np.uint32)
    lightness = 1 / np.maximum(weights, max(weights.max() * _LIGHTEST, _LIGHTEST))
    means, (partners, changed_at) = padded(means), np.zeros((2, len(means)), int)
    forest = _Forest(
        Points.of(means),
        means,
        padded(scales),
        lightness,
        everyone,
        neighbours,
        is_bound,
        blur,
        partners,
        partners - 1,
        changed_at,
    )
    rises = np.empty(len(means) - k)
    n_merges = _merge(forest, rises, np.zeros(len(means)), np.zeros(2 * n_leaves, int))
    labels = (np.cumsum(lightness > 0) - 1)[forest.parents]
    return Merges(means[lightness > 0, : len(scales)], rises[:n_merges], labels)


@helper
def _root(parents: np.ndarray, j: int) -> int:
    while parents[j] != j:
        parents[j] = parents[parents[j]]
        j = parents[j]
    return j


@routine
def _find_partner(forest: _Forest, j: int) -> float:
    """Note j's cheapest partner, and return the cost. If its list is used up or blurred, all are tried."""
    partner, least, n_listed = j, np.inf, forest.neighbours.shape[1]
    is_sure = False
    for at in range(n_listed + len(forest.parents)):
        if at == n_listed and (is_sure or (forest.is_bound and partner == j)):
            break
        other = _root(forest.parents, int64(forest.neighbours[j, at])) if at < n_listed else at - n_listed
        if other != j and forest.lightness[other]:
            square = squared_distance(forest.points, j, forest.means, other, forest.scales)
            cost = square / (forest.lightness[j] + forest.lightness[other])
            is_sure = is_sure or square > forest.blur[j]
            if cost < least or partner == j:
                partner, least = other, cost
    forest.partners[j] = partner
    return least


@helper
def _replay(winners: np.ndarray, costs: np.ndarray, j: int) -> None:
    """Update the tournament tree above cluster j. Node 1 holds the cheapest, and −1 stands for none."""
    node = (len(winners) // 2 + j) // 2
    while node:
        a, b = winners[2 * node], winners[2 * node + 1]
        winners[node] = a if b < 0 or (a >= 0 and costs[a] <= costs[b]) else b
        node //= 2


@kernel
def _merge(forest: _Forest, rises: np.ndarray, costs: np.ndarray, winners: np.ndarray) -> int:
    means, lightness, leaves, n_done = forest.means, forest.lightness, len(winners) // 2, 0
    winners[:] = -1
    for j in range(len(costs)):
        winners[leaves + j] = j
        _replay(winners, costs, j)
    # Merging never brings a cluster's cheapest partner closer, so a stale cost is a lower bound, and a
    # partner need be looked for only when its cluster comes up as the cheapest.
    while n_done < len(rises):
        j = winners[1]
        partner = forest.partners[j]
        if forest.found_at[j] < max(forest.changed_at[j], forest.changed_at[partner]):
            costs[j], forest.found_at[j] = _find_partner(forest, j), n_done
            _replay(winners, costs, j)
            continue
        if partner == j:
            break
        share = lightness[j] / (lightness[j] + lightness[partner])
        for f in range(means.shape[1]):
            means[j, f] += (means[partner, f] - means[j, f]) * share
        lightness[j], lightness[partner] = lightness[partner] * share, 0.0
        rises[n_done] = costs[j]
        n_done += 1
        forest.parents[partner], winners[leaves + partner] = j, -1
        forest.changed_at[j] = forest.changed_at[partner] = n_done
        _replay(winners, costs, partner)
    for j in range(len(costs)):
        forest.parents[j] = _root(forest.parents, j)
    return n_done
