"""A start for bounded sizes: the centres of a plain start, shared out anew by where the rows are.

A dense region has few centres in a plain fit, and prices alone would only drive its rows to far clusters.
So light clusters merge, and heavy ones split into as many as they can fill.
"""

import heapq
from bisect import bisect_left

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.model.space import Space
from daskkm.solvers.sizes.bounds import SizeBounds

_LEAST_LEAN = 0.3
_SPILL = 0.3  # of a full cluster: a smaller surplus goes to neighbours, and earns no centre


def shared_out(
    centers: np.ndarray,
    sizes: np.ndarray,
    bounds: SizeBounds,
    sample: Points,
    space: Space,
) -> np.ndarray:
    k, backend, least, most = len(centers), space.backend, bounds.least.mean(), bounds.most.mean()

    def merged(n_groups: int) -> tuple[np.ndarray, np.ndarray]:
        """The groups' means and sizes."""
        means = backend.search.ward_merges(centers, sizes.astype(float), n_groups).means
        return means, np.bincount(backend.labels(Points.of(centers), backend.pack(means)), sizes, n_groups)

    def needs(loads: np.ndarray) -> np.ndarray:
        return np.where(loads < least / 2, 0, np.maximum(np.ceil(loads / most - _SPILL), 1))

    n_groups = max(1, bisect_left(range(1, k + 1), True, key=lambda n: needs(merged(n)[1]).sum() > k))
    means, loads = merged(n_groups)
    seats, labels = _apportion(loads, needs(loads) > 0, k), backend.labels(sample, backend.pack(means))
    members = np.split(labels.argsort(kind="stable"), np.bincount(labels, minlength=n_groups).cumsum()[:-1])
    weights = sample.weights if bounds.unit else np.ones(len(labels))
    parts = [
        _split(space.as_centers(sample.rows[own]), weights[own], mean, count, space)
        for own, mean, count in zip(members, space.as_centers(means), seats, strict=True)
    ]
    return space.as_centers(np.concatenate(parts))


def _apportion(loads: np.ndarray, is_kept: np.ndarray, k: int) -> np.ndarray:
    """Each group that is kept gets a centre, and the rest go one by one to the most crowded."""
    seats = is_kept.astype(int)
    claims = sorted(zip((-loads / (seats + _SPILL)).tolist(), range(len(loads)), strict=True))
    for _ in range(k - seats.sum()):
        seats[group := claims[0][1]] += 1
        heapq.heapreplace(claims, (-loads[group] / (seats[group] + _SPILL), group))
    return seats


def _split(rows: np.ndarray, weights: np.ndarray, mean: np.ndarray, n_parts: int, space: Space) -> np.ndarray:
    """Centres for one group. With many features and few rows, their offsets are mostly noise, and shrink."""
    if n_parts <= 1 or len(rows) <= 1:
        return np.tile(mean, (n_parts, 1))
    offsets = (rows - mean) * space.scales
    parts = np.array(_means_of_parts(offsets, weights, n_parts))
    total, between = (np.square(each).sum(axis=1).mean() for each in (offsets, parts))
    noise = max(total - between, 0) * n_parts / len(rows)
    return mean + parts / space.scales * max(1 - noise / between if between else 0, _LEAST_LEAN)


def _means_of_parts(points: np.ndarray, weights: np.ndarray, n_parts: int) -> list[np.ndarray]:
    """Equal parts, from one cut after another across a wide direction."""
    mean = (points * (weights / weights.sum())[:, None]).sum(axis=0)
    if n_parts == 1 or len(points) == 1:
        return [mean] * n_parts
    offsets = points - mean
    positions = np.einsum("ij,j->i", offsets, offsets[0])
    for _ in range(2):  # Power iteration on the signs, which a few far rows cannot sway
        positions = np.einsum("ij,j->i", offsets, np.einsum("i,ij->j", np.sign(positions), offsets))
    order, n_first = positions.argsort(kind="stable"), n_parts // 2
    middles = weights[order].cumsum() - weights[order] / 2
    cut = min(max(middles.searchsorted(weights.sum() * n_first / n_parts), 1), len(order) - 1)
    halves = (order[:cut], n_first), (order[cut:], n_parts - n_first)
    return [part for half, count in halves for part in _means_of_parts(points[half], weights[half], count)]
