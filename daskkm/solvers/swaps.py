"""Lets a batch open new clusters, for streams whose first rows are unlike the rest.

Folding a cluster's new rows into its old ones is a merge, and adds what Ward's criterion says. Where other
merges add less, the new rows stay apart, and take the number that such a merge sets free.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.means import ClusterSums
from daskkm.model.fitted import Model
from daskkm.model.space import Space
from daskkm.sparse_rows import Rows, blend

_NOTABLE_GAIN = 0.25  # of the mean cluster's inertia. For less, the search for a cheap merge is spared.
_SPLIT_GAIN = 0.5  # of a cluster's inertia per feature. Halving a round normal cluster saves 2 / π of it.
_CHECKS_PER_DOUBLING = 2  # of the rows so far
_NEW = -1


class _Clusters(NamedTuple):
    centers: Rows
    sizes: np.ndarray
    weights: np.ndarray
    inertias: np.ndarray
    numbers: np.ndarray  # in the model, or _NEW
    promises: np.ndarray  # the inertia that keeping it apart is expected to save

    @classmethod
    def of(cls, model: Model) -> _Clusters:
        k = len(model.centers)
        return cls(model.centers, model.sizes, model.weights, model.inertias, np.arange(k), np.zeros(k))

    @classmethod
    def joined(cls, *parts: _Clusters) -> _Clusters:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, chosen: np.ndarray) -> _Clusters:
        return _Clusters(*(values[chosen] for values in self))


def pulls_of(space: Space, weights: np.ndarray, inertias: np.ndarray) -> np.ndarray:
    """What turns a centre into the sum of its rows. On the sphere, that is Σw cos = Σw − Σw (1 − cos)."""
    return np.maximum(weights - inertias, 0) if space.cosine else weights


def with_swaps(before: Model, batch: ClusterSums, after: Model, savings: np.ndarray) -> Model:
    """`after` has the batch folded in, and `savings` is the inertia that each centre's move has saved."""
    k, n_features = after.centers.shape
    gains, promises = savings / np.maximum(batch.weights, 5e-324) * before.weights, np.zeros(k)
    # Now and then, a cluster that holds much inertia splits on trust, to put a starving centre to use.
    if _stage(after.n_rows) > _stage(before.n_rows):
        promises = (batch.weights > 0) * before.inertias * (_SPLIT_GAIN / n_features)
    elif not gains.max() * k > _NOTABLE_GAIN * before.inertia:
        return after
    folded = _Clusters.of(after)
    if k < 2 or not (split := np.maximum(gains, promises) > _merge_costs(after, folded)[1].min()).any():
        return after
    newcomers = _newcomers(before, batch, promises).take(split)
    pool = _Clusters.joined(folded.take(~split), _Clusters.of(before).take(split), newcomers)
    while len(pool.sizes) > k:  # Half at a time, since a merge can open the way to a cheap one.
        pool = _after_merges(after, pool, (len(pool.sizes) - k + 1) // 2)
    pool.numbers[pool.numbers == _NEW] = np.setdiff1d(np.arange(k), pool.numbers)
    centers, sizes, weights, inertias, *_ = pool.take(pool.numbers.argsort())
    return replace(after, centers=centers, sizes=sizes, weights=weights, inertias=inertias)


def _stage(n_rows: int) -> int:
    return (n_rows**_CHECKS_PER_DOUBLING).bit_length()


def _newcomers(before: Model, batch: ClusterSums, promises: np.ndarray) -> _Clusters:
    """The batch's rows of each cluster, about their own centre."""
    space, squared_moves = before.space, before.space.backend.squared_moves
    centers = space.as_centers(batch.means)
    if space.cosine:  # Rows that cancel out have no direction.
        aimless = np.flatnonzero(~centers.any(axis=1))
        centers[aimless] = before.centers[aimless]
    # Σw|x − c|² = Σw|x − mean|² + W|mean − c|², for the old centre and for the new.
    change = squared_moves(centers, batch.means) - squared_moves(before.centers, batch.means)
    inertias = np.maximum(batch.inertia + batch.weights * change, 0) * space.cost_per_square
    return _Clusters(centers, batch.sizes, batch.weights, inertias, np.full(len(promises), _NEW), promises)


def _merge_costs(model: Model, pool: _Clusters) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's nearest other, and the inertia that merging the two would add."""
    space, own = model.space, np.arange(len(pool.sizes))
    labels, squares = space.backend.ranker(pool.centers, 2).nearest(space.admit(pool.centers).points)
    partners = np.where(labels[:, 0] == own, labels[:, 1], labels[:, 0]).astype(int)
    a, b, squares = pool.weights, pool.weights[partners], squares[:, 1]
    costs = squares * space.cost_per_square * a * (b / np.maximum(a + b, 5e-324))
    # A name must keep its meaning, and a given centre that has had no rows yet stays, unless it is a copy.
    is_pinned, is_old = (a == 0) & (squares > 0), pool.numbers != _NEW
    if model.names:
        is_pinned |= np.isin(pool.numbers, list(model.names))
    costs[(is_pinned | is_pinned[partners]) & is_old & is_old[partners]] = np.inf
    return partners, np.maximum(costs, np.maximum(pool.promises, pool.promises[partners]))


def _after_merges(model: Model, pool: _Clusters, most: int) -> _Clusters:
    """The cheapest pairs that share no cluster. Each goes by the number of its heavier old part."""
    partners, costs = _merge_costs(model, pool)
    claims, is_left = np.where(pool.numbers == _NEW, -1, pool.weights), np.ones(len(costs), bool)
    pairs: list[list[int]] = []
    for j in np.argsort(costs, kind="stable")[: min(2 * most, np.isfinite(costs).sum())].tolist():
        if is_left[j] and is_left[partners[j]] and len(pairs) < most:
            pairs.append(sorted((j, partners[j]), key=lambda i: (-claims[i], i)))
            is_left[pairs[-1]] = False
    return _Clusters.joined(pool.take(is_left), _merged(model.space, *map(pool.take, np.array(pairs).T)))


def _merged(space: Space, a: _Clusters, b: _Clusters) -> _Clusters:
    p, q = (pulls_of(space, part.weights, part.inertias) for part in (a, b))
    shares, squared_moves = q / np.maximum(p + q, 5e-324), space.backend.squared_moves
    centers = space.as_centers(moved_towards(a.centers, b.centers, shares))
    added = p * squared_moves(a.centers, centers) + q * squared_moves(b.centers, centers)
    inertias = a.inertias + b.inertias + added * space.cost_per_square
    return _Clusters(centers, a.sizes + b.sizes, a.weights + b.weights, inertias, a.numbers, np.zeros(len(p)))


def moved_towards(starts: Rows, goals: Rows, shares: np.ndarray) -> Rows:
    """By differences, so that a column in which the two agree stays exactly as it is."""
    if isinstance(starts, np.ndarray):
        return starts + shares[:, None] * (goals - starts)
    ones = np.ones(len(shares))
    return blend(ones, starts, shares, blend(ones, goals, -ones, starts))
