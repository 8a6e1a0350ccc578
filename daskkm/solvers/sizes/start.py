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
    parts = (
        _divided(sample, *group, space, bool(bounds.unit))
        for group in zip(members, means, seats, strict=True)
    )
    return space.as_centers(np.array([center for part in parts for center in part]))


def _apportion(loads: np.ndarray, is_kept: np.ndarray, k: int) -> np.ndarray:
    """Each group that is kept gets a centre, and the rest go one by one to the most crowded."""
    seats = is_kept.astype(int)
    claims = sorted(zip((-loads / (seats + _SPILL)).tolist(), range(len(loads)), strict=True))
    for _ in range(k - seats.sum()):
        seats[group := claims[0][1]] += 1
        heapq.heapreplace(claims, (-loads[group] / (seats[group] + _SPILL), group))
    return seats


def _divided(
    sample: Points, members: np.ndarray, mean: np.ndarray, n_parts: int, space: Space, by_weight: bool
) -> list[np.ndarray]:
    """The means of equal parts of these rows, from one cut after another across their widest direction."""
    if n_parts <= 1 or len(members) <= 1:
        return [mean] * n_parts
    rows, weights = sample.rows[members], sample.weights[members] if by_weight else np.ones(len(members))
    order, n_first = along_main_axis(space.coordinates(rows)).argsort(kind="stable"), n_parts // 2
    reached = weights[order].cumsum()
    cut = np.clip(
        (reached - weights[order] / 2).searchsorted(reached[-1] * n_first / n_parts), 1, len(order) - 1
    )
    parts = []
    for half, count in zip(np.split(order, [cut]), (n_first, n_parts - n_first), strict=True):
        own_mean = np.average(space.as_centers(rows[half]), axis=0, weights=weights[half])
        parts += _divided(sample, members[half], own_mean, count, space, by_weight)
    return parts


def along_main_axis(points: np.ndarray) -> np.ndarray:
    offsets = points - points.mean(axis=0)
    offsets /= np.abs(offsets).max() or 1.0
    axis = offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()]
    for _ in range(3):
        axis = np.einsum("i,ij->j", np.sign(positions := np.einsum("ij,j->i", offsets, axis)), offsets)
    return np.asarray(positions)
