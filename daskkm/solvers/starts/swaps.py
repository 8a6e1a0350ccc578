"""Moves centres from where they are least needed to where error is high, which Lloyd's steps cannot do.

One breath adds centres, lets them settle, and merges the cheapest pairs until k are left (after
Fritzke's breathing k-means). It needs only totals and a few drawn rows, so it runs on any `Rows`.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from daskkm.backends.dense.search.merging import ward_merges
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import Sampler
from daskkm.model.space import Space
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.lloyd import Solution, lloyd

_SETTLING = 3  # iterations for centres that are about to be added to or merged
_CONVERGING = 20
_FAR_OUT = 9.0  # times its cluster's mean squared distance: such a row may be part of a group of its own
_LEAN = 0.05  # of the way from a cluster's mean to one of its rows


class Swaps(NamedTuple):
    """Improves centres on one sample."""

    rows: ShardedRows
    tol: float
    seed: int
    checkpoint: Checkpoint

    def settle(self, name: str, centers: np.ndarray, max_iter: int = _CONVERGING) -> Solution:
        return self.checkpoint.once(
            name, Solution, partial(lloyd, self.rows, centers, self.tol, max_iter, self.checkpoint)
        )

    def grow(self, centers: np.ndarray, k: int) -> np.ndarray:
        """Split clusters in rounds, at most doubling their number in each, until there are k."""
        number = 0
        while (now := len(centers)) < k:
            number -= 1  # Breaths draw with the numbers from 0 up.
            n_rounds = math.ceil(math.log2(k / now))
            count = math.ceil(now * (k / now) ** (1 / n_rounds) - 1e-6) - now
            centers = self._widened(self.settle(f"grow {-number}", centers, 2), count, number)
        return centers

    def breathe(self, start: np.ndarray, depth: int, most_breaths: int, patience: int) -> Solution:
        """Lloyd's solution from `start`, improved while breaths pay. Each failure halves their depth."""
        if not most_breaths:
            return self.settle("start", start)
        best, failures = self.settle("start", start, _SETTLING), 0
        spare_rows = self.rows.statistics.n_weighty - len(start)
        for breath in range(most_breaths):
            if failures == patience or best.inertia == 0 or len(start) == 1:
                break
            count = min(max(depth >> failures, 3), spare_rows)
            trial = self.checkpoint.once(
                f"breath {breath}", Solution, partial(self._breath, best, count, breath)
            )
            failures += trial.inertia > best.inertia * (1 - self.tol)
            best = min(best, trial, key=lambda solution: solution.inertia)
        return best

    def _breath(self, best: Solution, count: int, number: int) -> Solution:
        wider = self.settle("in", self._widened(best, count, number), _SETTLING)
        return self.settle("out", merged(wider.means, wider.weights, len(best.centers), self.rows.space))

    def _widened(self, solution: Solution, count: int, number: int) -> np.ndarray:
        """The means, and up to `count` new centres near rows drawn by their share of the inertia."""
        space, seed = self.rows.space, self.seed + number % 2**32
        if solution.inertia == 0:
            return solution.centers[np.arange(len(solution.centers) + count) % len(solution.centers)]
        packed = space.backend.pack(solution.centers, ranks=solution.ranks)
        drawn = self.rows.draw(Sampler(seed, per_cost=(1.25 * count + 12) / solution.inertia, packed=packed))
        drawn = drawn.take(np.random.default_rng(seed).permutation(len(drawn.rows))[:count])
        labels, squares = space.backend.nearest(drawn, packed)
        means = space.as_centers(solution.means)
        remoteness = squares * solution.weights[labels], solution.inertias[labels]
        return np.vstack(
            [means, space.as_centers(offshoots(means[labels], space.as_centers(drawn.rows), *remoteness))]
        )


def offshoots(means: np.ndarray, rows: np.ndarray, costs: np.ndarray, inertias: np.ndarray) -> np.ndarray:
    """A new centre for each row. `costs` are its cluster's inertia if all rows were as far out."""
    # A centre on a typical row would win few others, so it only leans that way and splits the cluster.
    return np.where((costs > _FAR_OUT * inertias)[:, None], rows, means * (1 - _LEAN) + rows * _LEAN)


def merged(means: np.ndarray, weights: np.ndarray, k: int, space: Space) -> np.ndarray:
    """The k centres that are left after dropping empty clusters and merging the cheapest pairs."""
    filled = np.argsort(weights == 0, kind="stable")[: max(k, np.count_nonzero(weights))]
    if len(filled) == k:
        return space.as_centers(means[filled])
    return space.as_centers(ward_merges(means[filled], weights[filled], space.scales, k))
