"""What one round adds to the totals."""

import threading
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.distance import ABSENT, Points
from daskkm.backends.exact.sums import Grid, Moves, add_rows, by_cluster, move_rows

_STRIPES = 8  # ranges of clusters, each with its own lock


class MovedRows(NamedTuple):
    """A row takes about a tenth of the bytes of the two clusters' totals that it changes."""

    points: Points
    moves: Moves


class Ledger:
    """One thread's own. It takes all rows or, with `since`, those moved since the ledger of that name."""

    name = ""

    def __init__(self, totals: np.ndarray, grid: Grid, since: str | None = None) -> None:
        self.totals, self.grid, self.since = totals, grid, since

    def add_rows(self, points: Points, labels: np.ndarray, anchors: np.ndarray, scales: np.ndarray) -> None:
        add_rows(self.totals, points, labels, ABSENT, anchors, scales, self.grid)

    def move_rows(self, points: Points, moves: Moves, anchors: np.ndarray, scales: np.ndarray) -> None:
        move_rows(self.totals, points, moves, anchors, scales, self.grid)


class SharedLedger(Ledger):
    """For all threads of a process. Integer sums allow any order, so threads need only take turns."""

    def __init__(self, totals: np.ndarray, grid: Grid, since: str | None, name: str, room: int) -> None:
        """Moved rows are only listed, for as long as `room` bytes hold them."""
        super().__init__(totals, grid, since)
        self.name, self._room = name, room
        self.moved: list[MovedRows] = []
        self.lent: object = None  # what must last as long as this ledger does
        self._lock, self._stripes = threading.Lock(), [threading.Lock() for _ in range(_STRIPES)]

    @property
    def is_only_listed(self) -> bool:
        """Whether the totals are untouched."""
        return self.since is not None and self._room >= 0

    def add_rows(self, points: Points, labels: np.ndarray, anchors: np.ndarray, scales: np.ndarray) -> None:
        order, k = by_cluster(labels[: len(points.rows)], len(self.totals)), len(self.totals)
        cuts = labels.take(order).searchsorted(np.arange(_STRIPES + 1) * k // _STRIPES)
        for lock, (start, stop) in zip(self._stripes, pairwise(cuts), strict=True):
            if start < stop:
                with lock:
                    add_rows(
                        self.totals, points, labels, ABSENT, anchors, scales, self.grid, order[start:stop]
                    )

    def move_rows(self, points: Points, moves: Moves, anchors: np.ndarray, scales: np.ndarray) -> None:
        """One lock serves, as moves take little time beside the scans that find them."""
        with self._lock:
            self._room -= len(moves.rows) * (points.nbytes // len(points.rows) + 12)
            if self._room < 0:
                return super().move_rows(points, moves, anchors, scales)
        listed = Moves(
            np.arange(len(moves.rows), dtype=np.uint32), moves.origins.copy(), moves.targets.copy()
        )
        self.moved.append(MovedRows(points.take(moves.rows), listed))
