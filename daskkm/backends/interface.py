"""What the layers above ask of a back end. They never see how it lays out centres or rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from daskkm.backends.exact.distance import Points, as_padded
from daskkm.backends.exact.ledger import Ledger
from daskkm.backends.exact.means import ClusterSums
from daskkm.backends.exact.sums import Grid
from daskkm.backends.prices.offers import Offers, Wanted
from daskkm.backends.ranking import MatrixRanker, Ranker
from daskkm.backends.search import SearchKernels

Packed = Any  # centres in a back end's own layout


class Assignment(NamedTuple):
    """One assignment step, as every shard is given it."""

    packed: Packed
    anchors: np.ndarray  # padded; costs are measured from here, so that they outlast a move of the centres
    grid: Grid


class CachedRows(Protocol):
    """One shard's rows, with a place for what a back end keeps between iterations."""

    derived: Any  # anything with `nbytes`; it may be lost at any time
    too_large: bool  # whether the rows must be read again for each scan; this can turn true during one

    @property
    def room(self) -> int:
        """The bytes that `derived` may take if the rows are too large."""

    @property
    def spare_room(self) -> int:
        """The bytes left beside the rows and their `state_bytes`; none unless the rows are in memory."""

    def points(self) -> Iterator[Points]:
        """All rows, in the same batches each time."""


class Backend(ABC):
    def __init__(self, scales: np.ndarray) -> None:
        self.scales = scales  # what a difference in each column is multiplied by

    @property
    @abstractmethod
    def search(self) -> SearchKernels:
        """What finding a start takes, beyond Lloyd's steps."""

    @abstractmethod
    def pack(self, centers: np.ndarray, ranks: np.ndarray | None = None) -> Packed:
        """Centres for one look at the rows. A tie goes to the lowest rank, by default the lowest index."""

    def pack_moving(self, centers: np.ndarray, ranks: np.ndarray, earlier: Packed | None) -> Packed:
        """Centres for one iteration of many, so that `totals` can build on the last."""
        return self.pack(centers, ranks)

    @abstractmethod
    def nearest(self, points: Points, packed: Packed) -> tuple[np.ndarray, np.ndarray]:
        """Each row's label as uint32, and the square of its distance to that centre."""

    def labels(self, points: Points, packed: Packed) -> np.ndarray:
        return self.nearest(points, packed)[0]

    def ranker(self, centers: np.ndarray, n: int) -> Ranker:
        """What finds each row's n nearest centres, in order."""
        return MatrixRanker(self.squared_distances, centers, len(centers), n)

    def cheapest(self, points: Points, packed: Packed, wanted: Wanted) -> Offers:
        """Each row's few centres of the least squared distance plus price. A tie goes to the lowest index."""
        raise NotImplementedError("Prices need dense rows.")

    @abstractmethod
    def squared_distances(self, points: Points, centers: np.ndarray) -> np.ndarray:
        """From each row to every centre."""

    @abstractmethod
    def squared_moves(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """The square of each centre's move."""

    @abstractmethod
    def totals(self, assignment: Assignment, rows: CachedRows) -> np.ndarray:
        """The rows' exact totals by nearest centre: a pure function of the rows and the assignment."""

    def shares_totals(self, k: int) -> bool:
        """Whether totals are so large that the engine should call `track`, with one ledger for a process."""
        return False

    def track(self, assignment: Assignment, rows: CachedRows, ledger: Ledger) -> bool:
        """Enter the rows in the ledger. False if it wants only those that moved, and that is not known."""
        raise NotImplementedError

    def cluster_sums(self, totals: np.ndarray, centers: np.ndarray, assignment: Assignment) -> ClusterSums:
        """From the totals of all shards to sizes, means and inertia."""
        return ClusterSums.of(totals, assignment.grid, as_padded(centers), assignment.anchors, self.scales)

    def labels_of_all(self, packed: Packed, rows: CachedRows) -> Iterator[np.ndarray] | None:
        """The labels of each batch, if `totals` has left them behind for these centres."""
        return None

    def squares_to(self, points: Points, labels: np.ndarray, packed: Packed) -> np.ndarray:
        """Like `nearest`, for rows whose labels are known."""
        return self.nearest(points, packed)[1]

    def state_bytes(self, k: int) -> int:
        """What `totals` keeps for each row."""
        return 0
