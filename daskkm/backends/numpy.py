"""The back end for a user's metric. Bounds rest on Euclid's geometry, so it measures every pair each time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daskkm.backends.dense.search.kernels import DenseSearch
from daskkm.backends.exact.distance import Points, padded
from daskkm.backends.exact.means import ClusterSums
from daskkm.backends.exact.sums import add_rows
from daskkm.backends.interface import Assignment, Backend, CachedRows
from daskkm.backends.prices.offers import Offers, Wanted

Metric = Callable[[np.ndarray, np.ndarray], np.ndarray]

_LARGEST_MATRIX = 2**18  # distances asked of the metric at once


class _Ranked(NamedTuple):
    centers: np.ndarray
    by_rank: np.ndarray


class NumpyBackend(Backend):
    def __init__(
        self, scales: np.ndarray, metric: Metric, coordinates: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """The metric is given `coordinates(rows)` and `coordinates(centers)`."""
        super().__init__(scales)
        self._metric, self._coordinates = metric, coordinates

    @property
    def search(self) -> DenseSearch:
        """Centres stay means, so seeds and merges follow Euclid under any metric."""
        return DenseSearch(self.scales, euclidean=False)

    def pack(self, centers: np.ndarray, ranks: np.ndarray | None = None) -> _Ranked:
        return _Ranked(centers, np.arange(len(centers)) if ranks is None else ranks.argsort())

    def nearest(self, points: Points, packed: _Ranked) -> tuple[np.ndarray, np.ndarray]:
        centers, by_rank = packed
        labels, squares = np.empty(len(points.rows), np.uint32), np.empty(len(points.rows))
        step = max(1, _LARGEST_MATRIX // len(centers))
        for start in range(0, len(labels), step):
            span = slice(start, start + step)
            matrix = self._distances(points.rows[span], centers)
            labels[span], squares[span] = by_rank[matrix[:, by_rank].argmin(axis=1)], matrix.min(axis=1) ** 2
        return labels, squares

    def cheapest(self, points: Points, packed: _Ranked, wanted: Wanted) -> Offers:
        step = max(1, _LARGEST_MATRIX // len(packed.centers))
        parts = [
            Offers.among(self._distances(points.rows[start : start + step], packed.centers) ** 2, wanted)
            for start in range(0, len(points.rows), step)
        ]
        return Offers(*map(np.concatenate, zip(Offers.blank(0, wanted.length), *parts, strict=True)))

    def squared_distances(self, points: Points, centers: np.ndarray) -> np.ndarray:
        return self._distances(points.rows, centers) ** 2

    def squared_moves(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        pairs = zip(old[:, None], new[:, None], strict=True)
        return np.array([self._distances(a, b)[0, 0] ** 2 if (a != b).any() else 0.0 for a, b in pairs])

    def totals(self, assignment: Assignment, rows: CachedRows) -> np.ndarray:
        packed, anchors, grid = assignment
        totals = grid.zeros(len(anchors))
        for points in rows.points():
            labels, squares = self.nearest(points, packed)
            squares.flags.writeable = False
            add_rows(totals, points, labels, squares, anchors, padded(self.scales), grid)
        return totals

    def cluster_sums(self, totals: np.ndarray, centers: np.ndarray, assignment: Assignment) -> ClusterSums:
        sums = super().cluster_sums(totals, centers, assignment)
        return sums._replace(inertia=sums.costs)  # They were measured from the centres, not the anchors.

    def _distances(self, rows: np.ndarray, centers: np.ndarray) -> np.ndarray:
        matrix = np.asarray(self._metric(self._coordinates(rows), self._coordinates(centers)), np.float64)
        if matrix.shape != (len(rows), len(centers)):
            raise ValueError(
                f"metric(rows, centers) must return one distance for each pair, shape "
                f"{(len(rows), len(centers))}, but it returned shape {matrix.shape}."
            )
        if not np.isfinite(matrix).all():
            raise ValueError("metric(rows, centers) returned a NaN or infinite distance.")
        return matrix
