"""The sparse kernels behind the back ends' interface."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from daskkm.backends.exact.distance import Points, read_only
from daskkm.backends.exact.means import ClusterSums, total_cost
from daskkm.backends.exact.sums import COUNT
from daskkm.backends.interface import Assignment, Backend, CachedRows
from daskkm.backends.ranking import MatrixRanker
from daskkm.backends.sparse.distance import own_squares, paired_distances
from daskkm.backends.sparse.nearest import distances_to_all, distances_to_own, nearest
from daskkm.backends.sparse.seeding import SparseSearch
from daskkm.backends.sparse.table import Centers
from daskkm.backends.sparse.tracker import Totals, Tracker, tracked_totals
from daskkm.sparse_rows import Rows, SparseRows

NEAR_TIE = 1e-9  # Distances that differ by less may be in another order by the definition.

_ROUNDING = 2.0**-46


class SparseBackend(Backend):
    def __init__(self, scales: np.ndarray) -> None:
        """A single scale stands for all ones."""
        super().__init__(scales)
        self._scales = read_only(scales if len(scales) > 1 else None)

    @property
    def search(self) -> SparseSearch:  # type: ignore[override]
        return SparseSearch()

    def pack(self, centers: Rows, ranks: np.ndarray | None = None) -> Centers:
        return Centers(SparseRows.of(centers), self._scales, ranks)

    def labels(self, points: Points, packed: Centers) -> np.ndarray:
        if len(packed.rows) == 1:
            return np.zeros(len(points.rows), np.uint32)
        return nearest(points, packed.table()).labels

    def nearest(self, points: Points, packed: Centers) -> tuple[np.ndarray, np.ndarray]:
        labels = self.labels(points, packed)
        return labels, self.squares_to(points, labels, packed)

    def squares_to(self, points: Points, labels: np.ndarray, packed: Centers) -> np.ndarray:
        return distances_to_own(points, labels, packed.table())

    def defined_squares(self, points: Points, packed: Centers) -> np.ndarray:
        """To the nearest centre, with the bits that dense rows give. Each takes a walk over that centre."""
        pairs = np.column_stack([np.arange(len(points.rows)), self.labels(points, packed)])
        return paired_distances(points, packed.rows, self._scales, pairs)

    def ranker(self, centers: Rows, n: int) -> MatrixRanker:
        return MatrixRanker(partial(_ranked_distances, n), self.pack(centers), len(centers), n)

    def squared_distances(self, points: Points, centers: Rows | Centers) -> np.ndarray:
        """The centres may be packed already."""
        packed = centers if isinstance(centers, Centers) else self.pack(centers)
        return distances_to_all(points, packed.table(np.float64))

    def squared_moves(self, old: Rows, new: Rows) -> np.ndarray:
        return paired_distances(
            Points.of(new), old, self._scales, np.arange(len(new)).repeat(2).reshape(-1, 2)
        )

    def totals(
        self, assignment: Assignment, rows: CachedRows, check: Callable[[int], None] | None = None
    ) -> Any:
        return tracked_totals(assignment, rows, check)

    def cluster_sums(self, totals: Totals, centers: Rows, assignment: Assignment) -> ClusterSums:  # type: ignore[override]
        """The anchor of every cluster is zero: Σw|x − c|² = Σw|x|² − W|mean|² + W|mean − c|²."""
        sizes = totals.costs[:, COUNT].copy()
        means, weights = totals.sums.means(assignment.grid, centers.shape[1], sizes)
        if (empty := np.flatnonzero(weights == 0)).size:
            means[empty] = centers[empty]
        about_zero = np.array(list(map(total_cost, totals.costs))) * (sizes > 1)
        spreads = about_zero - weights * own_squares(means, self._scales)
        spreads[spreads <= _ROUNDING * about_zero] = 0  # as for rows that are all the same
        inertia = spreads + weights * self.squared_moves(centers, means)
        return ClusterSums(sizes, weights, means, inertia, about_zero)  # type: ignore[arg-type]

    def labels_of_all(self, packed: Centers, rows: CachedRows) -> Iterator[np.ndarray] | None:
        is_known = isinstance(rows.derived, Tracker) and rows.derived.stands_at(packed)
        return iter(rows.derived.labels) if is_known else None

    def state_bytes(self, k: int) -> int:
        return 4


def _ranked_distances(n: int, points: Points, packed: Centers) -> np.ndarray:
    """To every centre. Where a row's n nearest are nearly tied, those have the bits of the definition."""
    squares = distances_to_all(points, packed.table(np.float64))
    least = np.sort(squares, axis=1)[:, : n + 1]
    is_unsure = (np.diff(least) <= NEAR_TIE * least[:, 1:]).any(axis=1, keepdims=True)
    pairs = np.argwhere(is_unsure & (squares <= least[:, n - 1 : n] * (1 + 2 * NEAR_TIE)))
    squares[tuple(pairs.T)] = paired_distances(points, packed.rows, packed.scales, pairs)
    return squares
