"""The sparse kernels behind the back ends' interface."""

from collections.abc import Iterator

import numpy as np

from daskkm.backends.exact.distance import Points, read_only
from daskkm.backends.exact.means import ClusterSums, total_cost
from daskkm.backends.exact.sums import COUNT
from daskkm.backends.interface import Assignment, Backend, CachedRows
from daskkm.backends.ranking import MatrixRanker
from daskkm.backends.sparse.distance import paired_distances
from daskkm.backends.sparse.nearest import distances_to_all, nearest
from daskkm.backends.sparse.seeding import SparseSearch
from daskkm.backends.sparse.table import Centers
from daskkm.backends.sparse.tracker import Totals, Tracker, tracked_totals
from daskkm.sparse_rows import Rows, SparseRows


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
        return nearest(points, packed.table, measure=False).labels

    def nearest(self, points: Points, packed: Centers) -> tuple[np.ndarray, np.ndarray]:
        return nearest(points, packed.table)[:2]

    def ranker(self, centers: Rows, n: int) -> MatrixRanker:
        return MatrixRanker(self.squared_distances, self.pack(centers), len(centers), n)

    def squared_distances(self, points: Points, centers: Rows | Centers) -> np.ndarray:
        """The centres may be packed already."""
        return distances_to_all(
            points, (centers if isinstance(centers, Centers) else self.pack(centers)).table
        )

    def squared_moves(self, old: Rows, new: Rows) -> np.ndarray:
        return paired_distances(new, old, self._scales)

    def totals(self, assignment: Assignment, rows: CachedRows) -> Totals:  # type: ignore[override]
        return tracked_totals(assignment, rows)

    def cluster_sums(self, totals: Totals, centers: Rows, assignment: Assignment) -> ClusterSums:  # type: ignore[override]
        """Every row is measured from its centre in every iteration, so the anchors have no use."""
        sizes = totals.costs[:, COUNT].copy()
        means, weights = totals.sums.means(assignment.grid, centers.shape[1], sizes)
        if (empty := np.flatnonzero(weights == 0)).size:
            means[empty] = centers[empty]
        inertia = np.array(list(map(total_cost, totals.costs)))
        return ClusterSums(sizes, weights, means, inertia, inertia)  # type: ignore[arg-type]

    def labels_of_all(self, packed: Centers, rows: CachedRows) -> Iterator[np.ndarray] | None:
        is_known = isinstance(rows.derived, Tracker) and rows.derived.stands_at(packed)
        return iter(rows.derived.labels) if is_known else None

    def state_bytes(self, k: int) -> int:
        return 4
