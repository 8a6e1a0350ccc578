"""k-means for one node of a tree, on rows in memory and on one thread."""

from contextlib import suppress

import numpy as np

from daskkm.backends.exact.distance import Points, add_by_label
from daskkm.backends.search import Clustering, Hartigan, SampleBlock, Unsuited
from daskkm.backends.trees.bisection import HASTY, bisect
from daskkm.backends.trees.tree import Clustered, Tree
from daskkm.model.space import Space
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.lloyd import distinct
from daskkm.solvers.starts.breathing import improve
from daskkm.solvers.starts.effort import Effort, Stage
from daskkm.solvers.starts.hartigan_sample import near_mean
from daskkm.solvers.trees.effort import TreeEffort

_ROWS_PER_SEED, _FEWEST_FOR_SEEDS = 4, 512
_MOST_REPAIRS = 8


def divide(
    points: Points, n_children: int, space: Space, effort: TreeEffort, generator: np.random.Generator
) -> Clustered:
    """There are fewer children only if there are fewer distinct rows. Weights must be above zero."""
    if n_children > 2 and len(points.rows) > 2 * n_children:
        with suppress(Unsuited):
            return _filled(points, _hartigan(points, n_children, space, effort, generator), n_children, space)
    seeds = _seeds(points, n_children, space, effort, generator)
    return _filled(
        points, _lloyd(points, seeds, space, effort) if n_children > 1 else seeds, n_children, space
    )


def weights_of(points: Points) -> np.ndarray:
    return points.weights if points.weights.size else np.ones(len(points.rows))


def _seeds(
    points: Points, k: int, space: Space, effort: TreeEffort, generator: np.random.Generator
) -> np.ndarray:
    """The leaves of a hasty bisection, of a sample that favours far rows."""
    if k <= 2:
        return bisect(points, space.scales, k, generator, effort.splitting)[0].tree.leaves
    if len(points.rows) > (size := max(_ROWS_PER_SEED * k, _FEWEST_FOR_SEEDS)):
        weights = weights_of(points)
        costs = weights * bisect(points, space.scales, 1, generator, HASTY)[0].squares
        chances = np.minimum(size / 2 * (weights / weights.sum() + costs / (costs.sum() or 1)), 1)
        drawn = np.flatnonzero(generator.random(len(chances)) < chances)
        rows, _, factors = points.take(drawn)
        points = Points.of(rows, weights[drawn] / chances[drawn], factors)
    return bisect(points, space.scales, k, generator, HASTY)[0].tree.leaves


def _hartigan(
    points: Points, k: int, space: Space, effort: TreeEffort, generator: np.random.Generator
) -> np.ndarray:
    """Sweeps from random directions, and breaths if a worthwhile gain is in sight."""
    n_rows, n_features = points.rows.shape
    seeds = space.as_centers(points.rows[generator.choice(n_rows, k, replace=False)])
    hartigan = space.backend.search.hartigan(seeds, np.ptp(seeds, axis=0), space.cosine)
    sample = _SweptRows(points, space, hartigan, int(generator.integers(2**61)))
    found = sample.loosen(near_mean(seeds, space), None)
    for _ in range(min(effort.n_scans, effort.most_steps) - 2):
        found = sample.loosen(found.centers, found)
    search = Effort(k, n_features, n_rows, effort.search_tol)
    return improve(sample, found.centers, found, search, Stage.GROWING, Checkpoint()).centers


class _SweptRows:
    """The `Sample` that breaths work on."""

    def __init__(self, points: Points, space: Space, hartigan: Hartigan, seed: int) -> None:
        self.space, self.seed, self.n_rows, self._hartigan = space, seed, len(points.rows), hartigan
        encoded, lists = (
            Points.of(hartigan.encode(points)).rows,
            np.empty((self.n_rows, hartigan.list_length), np.uint32),
        )
        self._block = SampleBlock(encoded, points.weights, np.arange(self.n_rows), lists)

    def loosen(self, centers: np.ndarray, before: Clustering | None) -> Clustering:
        return self._sweep(centers, before, None)

    def settle(self, centers: np.ndarray, before: Clustering | None, number: int) -> Clustering:
        return self._sweep(centers, before, self.seed + number)

    def widen(self, clusters: Clustering, count: int, number: int) -> np.ndarray:
        chosen = np.argsort(-clusters.split_gains, kind="stable")[:count]
        return self.space.as_centers(self._hartigan.split(clusters, chosen[clusters.split_gains[chosen] > 0]))

    def conclude(self, clusters: Clustering) -> Clustering:
        return clusters._replace(centers=self.space.as_centers(clusters.means))

    def _sweep(self, centers: np.ndarray, before: Clustering | None, split_seed: int | None) -> Clustering:
        self._hartigan.shortlist(
            self._block, self._hartigan.pack(centers, before.mean_cost if before else 0.0)
        )
        return self.conclude(self._hartigan.settle(lambda: iter([self._block]), centers, 1.0, split_seed))


def _lloyd(points: Points, centers: np.ndarray, space: Space, effort: TreeEffort) -> np.ndarray:
    backend, weights, inertia = space.backend, weights_of(points), np.inf
    rows = points.rows * points.factors[:, None] if points.factors.size else points.rows
    offsets = np.empty(rows.shape)
    for _ in range(effort.most_steps):
        labels, squares = backend.nearest(points, backend.pack(centers))
        moves, totals = np.zeros(centers.shape), np.bincount(labels, weights, len(centers))
        np.subtract(rows, centers.take(labels, axis=0, out=offsets, mode="clip"), out=offsets)
        add_by_label(offsets, weights / totals[labels], labels, moves)
        centers = space.as_centers(centers + moves)
        before, inertia = inertia, (weights * squares).sum()
        if not before - inertia > effort.step_tol * inertia:
            break
    return centers


def _filled(points: Points, centers: np.ndarray, k: int, space: Space) -> Clustered:
    """Centres that are empty or missing go to the rows that the others fit worst."""
    backend = space.backend
    for repairs_left in range(_MOST_REPAIRS, -1, -1):
        labels, squares = backend.nearest(points, backend.pack(centers))
        is_filled = np.bincount(labels, minlength=len(centers)) > 0
        if is_filled.sum() == k or not repairs_left:
            break
        worst = np.argsort(-squares, kind="stable")[: np.count_nonzero(squares)]
        if not len(worst):
            break
        misfits = distinct(space.as_centers(points.rows[worst]))
        centers = np.vstack([centers[is_filled], misfits[: k - is_filled.sum()]])
    return Clustered(Tree.flat(centers[is_filled]), (is_filled.cumsum() - 1)[labels], squares)
