"""Greedy k-means++ on sparse rows."""

import numpy as np

from daskkm.backends.exact.distance import ABSENT, Points
from daskkm.backends.sparse.nearest import distances_to_all
from daskkm.backends.sparse.table import Table


class SparseSearch:
    """The part of `SearchKernels` that plain starts use. The search for sparse rows has moves of its own."""

    def greedy_seeds(self, coordinates: Points, k: int, generator: np.random.Generator) -> np.ndarray:
        rows, weights, _ = coordinates
        points = Points.of(rows.compacted()[1]) if len(rows.values) else coordinates
        weights = weights if weights.size else np.ones(len(rows))
        seeds, costs = np.empty(k, np.int64), np.full(len(rows), np.inf)
        for j in range(k):
            chances = (costs if j and costs.any() else weights).cumsum()
            draws = generator.random(2 + int(np.log(k)) if j else 1) * chances[-1]
            trials = chances[:-1].searchsorted(draws, "right")
            squares = distances_to_all(
                points, Table.of(points.rows[trials], ABSENT, np.arange(len(trials)), np.float64)
            )
            left = np.minimum(squares.T * weights, costs)
            best = left.sum(axis=1).argmin()
            seeds[j], costs = trials[best], left[best]
        return seeds
