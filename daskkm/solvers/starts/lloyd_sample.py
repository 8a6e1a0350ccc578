"""A sample on which centres settle by Lloyd's steps. They are exact, suit any metric and run in shards."""

import math
from functools import partial

import numpy as np

from daskkm.backends.search import Clustering
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import Sampler
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.lloyd import Solution, lloyd
from daskkm.solvers.starts.effort import Effort

_GROWING, _LOOSENING, _SETTLING, _POLISHING = 2, 3, 20, 100  # iterations, at most
_CONVERGED = 0.002
_FAR_OUT = 9.0  # times its cluster's mean squared distance: such a row may be part of a group of its own
_LEAN = 0.05  # of the way from a cluster's mean to one of its rows


class LloydSample:
    def __init__(self, rows: ShardedRows, effort: Effort, seed: int, checkpoint: Checkpoint) -> None:
        self._rows, self._effort, self._checkpoint = rows, effort, checkpoint
        self.space, self.n_rows, self.seed = rows.space, rows.statistics.n_weighty, seed

    def loosen(self, centers: np.ndarray, before: Clustering) -> Clustering:
        return self._iterate("loosen", centers, _LOOSENING, 3 * self._effort.tol)

    def settle(self, centers: np.ndarray, before: Clustering | None, number: int) -> Clustering:
        return self._iterate("settle", centers, _SETTLING, min(3 * self._effort.tol, 0.05))

    def widen(self, clusters: Clustering, count: int, number: int) -> np.ndarray:
        """The new centres lie near rows that are drawn by their share of the inertia."""
        space, seed, means = self.space, self.seed + number % 2**32, self.space.as_centers(clusters.means)
        if clusters.inertia == 0:
            return means
        packed = space.backend.pack(clusters.centers)
        drawn = self._rows.draw(Sampler(seed, per_cost=(1.25 * count + 12) / clusters.inertia, packed=packed))
        labels, squares = space.backend.nearest(drawn, packed)
        # Each drawn row stands for the same cost, unless it alone costs more.
        bids = squares * drawn.weights * np.random.default_rng(seed).uniform(0.5, 1, len(labels))
        chosen = np.argsort(-bids, kind="stable")[:count]
        labels, squares, rows = labels[chosen], squares[chosen], space.as_centers(drawn.rows[chosen])
        # A centre on a typical row would win few others, so it only leans that way and splits the cluster.
        is_far = squares > _FAR_OUT * clusters.mean_costs[labels]
        added = np.where(is_far[:, None], rows, means[labels] * (1 - _LEAN) + rows * _LEAN)
        return np.vstack([means, space.as_centers(added)])

    def conclude(self, clusters: Clustering) -> Clustering:
        if not self._effort.is_thorough:  # No polish follows, and steps within a loose `tol` can add up.
            clusters = self._iterate("converge", self.space.as_centers(clusters.means), _SETTLING, _CONVERGED)
        return clusters._replace(centers=self.space.as_centers(clusters.means))

    def polish(self, centers: np.ndarray) -> Clustering:
        """Where the inertia falls slowly, many small steps add up, and they are cheap on a sample."""
        return self.conclude(self._iterate("polish", centers, _POLISHING, self._effort.tol / 30))

    def grow(self, centers: np.ndarray, k: int) -> np.ndarray:
        """Split clusters in rounds, at most doubling their number in each, until there are k."""
        n_rounds = math.ceil(math.log2(k / len(centers)))
        for number, size in enumerate(np.geomspace(len(centers), k, n_rounds + 1).round().astype(int)[1:], 1):
            clusters = self._iterate(f"grow {number}", centers, _GROWING, 3 * self._effort.tol)
            centers = self.widen(
                clusters, size - len(centers), -number
            )  # Breaths draw with numbers from 1 up.
            centers = centers[np.arange(size) % len(centers)]  # Too few rows may be distinct.
        return centers

    def _iterate(self, name: str, centers: np.ndarray, max_iter: int, tol: float) -> Clustering:
        run = partial(lloyd, self._rows, centers, tol, max_iter, self._checkpoint)
        return _clusters(self._checkpoint.once(name, Solution, run))


def measured(rows: ShardedRows, centers: np.ndarray) -> Clustering:
    """The clusters of these centres, after one assignment."""
    return _clusters(lloyd(rows, centers, 0, 0, Checkpoint()))


def _clusters(solution: Solution) -> Clustering:
    return Clustering(solution.centers, solution.means, solution.sizes, solution.weights, solution.inertias)
