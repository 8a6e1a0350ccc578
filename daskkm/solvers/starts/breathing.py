"""Moves centres from where they are least needed to where error is high, which local steps cannot do.

One breath adds centres, lets them settle, and merges the cheapest pairs until k are left (after
Fritzke's breathing k-means). It is undone if it raises the inertia.
"""

from functools import partial
from typing import Protocol

import numpy as np

from daskkm.backends.search import Clustering
from daskkm.model.space import Space
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.starts.effort import Effort, Stage

_MOST_BREATHS = 100
_FEWEST_AT_FIRST, _FEWEST_ADDED = 8, 3  # centres that a breath adds, before any has failed and after
_ROUNDING = 1e-6  # of the inertia
_MOST_LETDOWNS = 2  # breaths in a row that promised a worthwhile gain, and did not bring it
_DARING = 4.0  # over √k: the spread of the logarithms by which weights are falsified


class Sample(Protocol):
    """Rows, and the local steps that let centres settle on them. `number` tells random draws apart."""

    @property
    def space(self) -> Space: ...

    @property
    def n_rows(self) -> int: ...

    @property
    def seed(self) -> int: ...

    def loosen(self, centers: np.ndarray, before: Clustering) -> Clustering:
        """A few steps, for centres that are about to be merged."""

    def settle(self, centers: np.ndarray, before: Clustering | None, number: int) -> Clustering:
        """Steps towards a local optimum."""

    def widen(self, clusters: Clustering, count: int, number: int) -> np.ndarray:
        """Centres for the clusters, and up to `count` more where the inertia is high."""

    def conclude(self, clusters: Clustering) -> Clustering:
        """With the centres that should serve best on other rows."""


def improve(
    sample: Sample,
    start: np.ndarray,
    before: Clustering | None,
    effort: Effort,
    stage: Stage,
    checkpoint: Checkpoint,
) -> Clustering:
    """Settle, take the planned breaths while they pay, and more while a worthwhile gain is in sight."""
    best = checkpoint.once("settled", Clustering, partial(sample.settle, start, before, 0))
    plan, worthwhile = effort.breaths(sample.n_rows, stage), effort.worthwhile_gain(sample.n_rows)
    k, n_failures, n_letdowns, gains = len(start), 0, 0, [0.0]
    for number in range(1, _MOST_BREATHS + 1):
        if not 1 < k < sample.n_rows or best.inertia == 0:
            break
        in_sight = _promise(best) if best.tried_splits else max(gains[-_MOST_LETDOWNS:])
        is_promising = in_sight > worthwhile and n_letdowns < _MOST_LETDOWNS
        if not (is_promising or (number <= plan.planned and n_failures < plan.patience)):
            break
        trial = checkpoint.once(
            f"breath {number}", Clustering, partial(_breath, sample, best, number, n_failures)
        )
        gains.append(gain := 1 - trial.inertia / best.inertia)
        n_failures += gain < min(3 * effort.tol, worthwhile)
        n_letdowns = n_letdowns + is_promising if gain < worthwhile / 2 else 0
        best = trial if gain > -_ROUNDING else best  # An equal trial brings fresh splits.
    return sample.conclude(best)


def _promise(clusters: Clustering) -> float:
    """The share of the inertia to gain by splitting some clusters and removing as many."""
    # The cheapest clusters to remove come in pairs, and only one of each can go.
    costs = np.sort(clusters.removal_costs)[::2]
    gains = np.sort(clusters.split_gains)[::-1][: len(costs)]
    # The fewer dimensions the rows span, the more a split gains, and the better neighbours fill a gap.
    unfilled = max(1 - clusters.split_gains.sum() / clusters.inertia, 0.01)
    return float(np.maximum(gains - costs * unfilled, 0).sum() / clusters.inertia)


def _breath(sample: Sample, best: Clustering, number: int, n_failures: int) -> Clustering:
    """Each failure halves the number of centres that are added."""
    k = len(best.means)
    count = max(k // 2 >> n_failures, _FEWEST_ADDED if n_failures else _FEWEST_AT_FIRST)
    wider = sample.loosen(sample.widen(best, min(count, sample.n_rows - k), number), best)
    weights = wider.weights
    if count == _FEWEST_ADDED and n_failures % 2:
        # The cheapest merges mostly lead back to the same optimum. With false weights, others are tried.
        generator = np.random.default_rng([sample.seed, number, n_failures])
        weights = weights * generator.lognormal(0, _DARING / k**0.5, len(weights))
    return sample.settle(merged(wider.means, weights, k, sample.space), best, number)


def merged(means: np.ndarray, weights: np.ndarray, k: int, space: Space) -> np.ndarray:
    """The k centres that are left after dropping empty clusters and merging the cheapest pairs."""
    filled = np.argsort(weights == 0, kind="stable")[: max(k, np.count_nonzero(weights))]
    if len(filled) == k:
        return space.as_centers(means[filled])
    return space.as_centers(space.backend.search.ward_merges(means[filled], weights[filled], k).means)
