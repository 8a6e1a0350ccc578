"""One shard's per-cluster totals for given centres.

What `track` leaves in the totals is a pure function of the rows and the assignment. The tracker only
makes the next call faster: bounds let it skip most rows, and the totals change by the rows that moved.

A shard that is too large for memory keeps only the rows nearest a border between clusters. The others
cannot move until the centres have outrun a forecast, and only then is the source read again.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from daskkm.backends.dense.border import Border, BoundedRows, Forecast
from daskkm.backends.dense.scans.bounds import Drift
from daskkm.backends.dense.scans.nearest import assign, scan
from daskkm.backends.dense.scans.panels import Panels
from daskkm.backends.dense.scans.staging import stage_all, staged_width
from daskkm.backends.dense.scans.workspace import Workspace
from daskkm.backends.exact.ledger import Ledger
from daskkm.backends.exact.sums import Moves
from daskkm.backends.interface import Assignment, CachedRows

_MOVES_BEFORE_STAGING = 3  # A shorter fit would not repay the fresh memory.


class Tracker:
    def __init__(
        self, rows: CachedRows, assignment: Assignment, ledger: Ledger, earlier_centers: np.ndarray | None
    ) -> None:
        """Scan every row."""
        self.assignment, self.ledger = assignment, ledger
        self.parts: list[BoundedRows] = []
        self._forecast: Forecast | None = None
        self._span, self.nbytes = np.inf, 0
        self._n_moves, border = 0, None
        for points in rows.points():
            self.parts.append(part := BoundedRows(points, scan(points, assignment.packed)))
            self._add(part)
            self.nbytes += part.bounds.nbytes
            if rows.too_large:
                if border is None:
                    self._forecast = Forecast(assignment.packed, earlier_centers)
                    border = Border(self.parts[0], rows.room, self._forecast)
                while self.parts:  # Rows that seemed to fit until now are let go one batch at a time.
                    border.offer(self.parts.pop())
        if border:
            self.parts, self._span, self.nbytes = [border.part()], border.span, border.nbytes

    def can_follow(self, new: Panels, ledger: Ledger) -> bool:
        old = self.assignment.packed
        if old.unit != new.unit or not np.array_equal(old.labels, new.labels):
            return False
        if self._forecast is None or self._span == np.inf:
            return not self._is_staged or (new.paired and np.array_equal(old.affine, new.affine))
        return ledger.since is not None and self._forecast.covers(new, self._span)

    def follow(self, assignment: Assignment, ledger: Ledger) -> None:
        """Catch up with centres that have moved."""
        panels, anchors, _ = assignment
        if ledger.since is not None and self.labels_at(panels) is not None:
            self.ledger = ledger  # as when the search has just checked its start
            return
        drift = Drift.between(self.assignment.packed.centers, panels)
        self.assignment, self.ledger, self._n_moves = assignment, ledger, self._n_moves + 1
        moves = Moves.blank(max((part.n_rows for part in self.parts), default=0))
        for part in self.parts:
            points, bounds, staged = part
            n_moved = assign(points, panels, drift, bounds, self._work.keeping(staged), moves)
            if ledger.since is None:
                self._add(part)
            elif n_moved:
                ledger.move_rows(points, Moves(*(array[:n_moved] for array in moves)), anchors, panels.scales)

    def stage_if_it_pays(self, rows: CachedRows) -> None:
        """Rows in int16 are quicker to fetch than the originals, and need no rounding again."""
        panels = self.assignment.packed
        if self._n_moves < _MOVES_BEFORE_STAGING or self._is_staged or not panels.paired:
            return
        if (
            0
            < (size := sum(part.n_rows for part in self.parts) * 4 * staged_width(panels))
            <= rows.spare_room
        ):
            self.parts = [part._replace(staged=stage_all(part.points, panels)) for part in self.parts]
            self.nbytes += size

    def labels_at(self, panels: Panels) -> Iterator[np.ndarray] | None:
        """The labels of each batch, if the tracker has all rows and happens to stand at these centres."""
        own = self.assignment.packed
        if self._forecast or not (
            np.array_equal(own.centers, panels.centers) and np.array_equal(own.ranks, panels.ranks)
        ):
            return None
        return (part.bounds.labels[: part.n_rows] for part in self.parts)

    @cached_property
    def _work(self) -> Workspace:
        return Workspace.of(self.assignment.packed.n_features)

    @property
    def _is_staged(self) -> bool:
        return any(part.staged is not None for part in self.parts)

    def _add(self, part: BoundedRows) -> None:
        panels, anchors, _ = self.assignment
        self.ledger.add_rows(part.points, part.bounds.labels, anchors, panels.scales)


def track(assignment: Assignment, rows: CachedRows, ledger: Ledger) -> bool:
    """Enter the rows in the ledger. False if it wants only those that moved, and that is not known."""
    tracker, panels, earlier_centers = rows.derived, assignment.packed, None
    if isinstance(tracker, Tracker) and tracker.assignment.packed.centers.shape == panels.centers.shape:
        tracker.stage_if_it_pays(rows)
        if ledger.since is not None:
            assignment = assignment._replace(anchors=tracker.assignment.anchors)
        if ledger.since in (None, tracker.ledger.name) and tracker.can_follow(panels, ledger):
            tracker.follow(assignment, ledger)
            return True
        earlier_centers = tracker.assignment.packed.centers
    if ledger.since is not None:
        return False
    rows.derived = tracker = None  # Make room first.
    rows.derived = Tracker(rows, assignment, ledger, earlier_centers)
    return True


def tracked_totals(assignment: Assignment, rows: CachedRows) -> np.ndarray:
    """For a shard that keeps totals of its own."""
    _, anchors, grid = assignment
    if isinstance(rows.derived, Tracker) and np.array_equal(rows.derived.assignment.anchors, anchors):
        ledger = Ledger(rows.derived.ledger.totals, grid, since=Ledger.name)
        if track(assignment, rows, ledger):
            return ledger.totals.copy()
    track(assignment, rows, ledger := Ledger(grid.zeros(len(anchors)), grid))
    return ledger.totals.copy()
