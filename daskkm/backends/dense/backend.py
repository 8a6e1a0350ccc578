"""The dense kernels behind the back ends' interface."""

from collections.abc import Iterator

import numpy as np

from daskkm.backends.dense.ranking.ranker import DenseRanker
from daskkm.backends.dense.scans.cheapest import cheapest
from daskkm.backends.dense.scans.coarse import with_coarse
from daskkm.backends.dense.scans.nearest import nearest
from daskkm.backends.dense.scans.panels import Panels, Quantizer, arrange, count_groups, pack
from daskkm.backends.dense.search.kernels import DenseSearch
from daskkm.backends.dense.tracker import Tracker, track, tracked_totals
from daskkm.backends.exact.distance import Points, as_padded, distances_to_all, distances_to_own, padded
from daskkm.backends.exact.ledger import Ledger
from daskkm.backends.exact.sums import totals_bytes
from daskkm.backends.interface import Assignment, Backend, CachedRows
from daskkm.backends.prices.offers import Offers, Wanted

_LARGEST_OWN_TOTALS = 2**21  # bytes


class DenseBackend(Backend):
    @property
    def search(self) -> DenseSearch:
        return DenseSearch(self.scales)

    def pack(self, centers: np.ndarray, ranks: np.ndarray | None = None) -> Panels:
        return with_coarse(pack(centers, self.scales, None, ranks))

    def pack_moving(self, centers: np.ndarray, ranks: np.ndarray, earlier: Panels | None) -> Panels:
        # Bounds are kept for groups of centres, so the groups stay as they were.
        order = arrange(centers, self.scales) if earlier is None else earlier.labels[: len(centers)]
        quantizer = Quantizer.around(centers, self.scales, None if earlier is None else earlier.quantizer())
        return with_coarse(pack(centers, self.scales, order, ranks, quantizer))

    def labels(self, points: Points, packed: Panels) -> np.ndarray:
        return nearest(points, packed)

    def nearest(self, points: Points, packed: Panels) -> tuple[np.ndarray, np.ndarray]:
        labels = nearest(points, packed)
        return labels, self.squares_to(points, labels, packed)

    def cheapest(self, points: Points, packed: Panels, wanted: Wanted) -> Offers:
        return cheapest(points, packed, wanted)

    def squares_to(self, points: Points, labels: np.ndarray, packed: Panels) -> np.ndarray:
        return _own_squares(points, labels, packed.centers, packed.scales)

    def ranker(self, centers: np.ndarray, n: int) -> DenseRanker:
        return DenseRanker(centers, self.scales, n)

    def squared_distances(self, points: Points, centers: np.ndarray) -> np.ndarray:
        return distances_to_all(points, centers, self.scales)

    def squared_moves(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        labels = np.arange(len(new), dtype=np.uint32)
        return _own_squares(Points.of(new), labels, as_padded(old), padded(self.scales))

    def totals(self, assignment: Assignment, rows: CachedRows) -> np.ndarray:
        return tracked_totals(assignment, rows)

    def shares_totals(self, k: int) -> bool:
        return totals_bytes(k, len(self.scales), 4) > _LARGEST_OWN_TOTALS

    def track(self, assignment: Assignment, rows: CachedRows, ledger: Ledger) -> bool:
        return track(assignment, rows, ledger)

    def labels_of_all(self, packed: Panels, rows: CachedRows) -> Iterator[np.ndarray] | None:
        return rows.derived.labels_at(packed) if isinstance(rows.derived, Tracker) else None

    def state_bytes(self, k: int) -> int:
        """A label, an upper bound, and a lower bound for each group of centres."""
        return 8 + 4 * count_groups(k, len(self.scales))


def _own_squares(points: Points, labels: np.ndarray, centers: np.ndarray, scales: np.ndarray) -> np.ndarray:
    squares = np.empty(len(points.rows))
    distances_to_own(points, labels, centers, scales, squares)
    return squares
