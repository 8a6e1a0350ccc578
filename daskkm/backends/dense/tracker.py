"""One shard's per-cluster totals for given centres.

`tracked_totals` is a pure function of the rows and the assignment. The tracker that it leaves behind only
makes the next call faster: bounds let it skip most rows, and the totals change by the rows that moved.

A shard that is too large for memory keeps only the rows nearest a border between clusters. The others
cannot move until the centres have outrun a forecast, and only then is the source read again.
"""

from collections.abc import Iterator

import numpy as np

from daskkm.backends.dense.border import Border, BoundedRows, Forecast
from daskkm.backends.dense.scans.bounds import Drift
from daskkm.backends.dense.scans.nearest import assign, scan
from daskkm.backends.dense.scans.panels import Panels
from daskkm.backends.dense.scans.staging import stage_all, staged_width
from daskkm.backends.dense.scans.workspace import Workspace
from daskkm.backends.exact.distance import ABSENT
from daskkm.backends.exact.sums import Moves, add_rows, move_rows
from daskkm.backends.interface import Assignment, CachedRows

_MOVES_BEFORE_STAGING = 3  # A shorter fit would not repay the fresh memory.


class Tracker:
    def __init__(self, rows: CachedRows, assignment: Assignment, earlier_centers: np.ndarray | None) -> None:
        """Scan every row."""
        self.assignment = assignment
        self.totals = assignment.grid.zeros(len(assignment.anchors))
        self.parts: list[BoundedRows] = []
        self._forecast: Forecast | None = None
        self._span, self.nbytes = np.inf, 0
        self._work = Workspace.of(assignment.packed.n_features)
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

    def can_follow(self, assignment: Assignment) -> bool:
        old, new = self.assignment.packed, assignment.packed
        if old.unit != new.unit or not np.array_equal(old.labels, new.labels):
            return False
        if self._forecast is None or self._span == np.inf:
            return not self._is_staged or (new.paired and np.array_equal(old.affine, new.affine))
        return self._forecast.covers(new, self._span) and np.array_equal(
            self.assignment.anchors, assignment.anchors
        )

    def follow(self, assignment: Assignment) -> None:
        """Catch up with centres that have moved."""
        panels, anchors, grid = assignment
        drift = Drift.between(self.assignment.packed.centers, panels)
        reanchored = anchors is not self.assignment.anchors and not np.array_equal(
            anchors, self.assignment.anchors
        )
        self.assignment, self._n_moves = assignment, self._n_moves + 1
        if reanchored:
            self.totals[:] = 0
        moves = Moves.blank(max((part.n_rows for part in self.parts), default=0))
        for part in self.parts:
            points, bounds, staged = part
            n_moved = assign(points, panels, drift, bounds, self._work.keeping(staged), moves)
            if reanchored:
                self._add(part)
            elif n_moved:
                moved = Moves(*(array[:n_moved] for array in moves))
                move_rows(self.totals, points, moved, anchors, panels.scales, grid)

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

    @property
    def _is_staged(self) -> bool:
        return any(part.staged is not None for part in self.parts)

    def _add(self, part: BoundedRows) -> None:
        panels, anchors, grid = self.assignment
        add_rows(self.totals, part.points, part.bounds.labels, ABSENT, anchors, panels.scales, grid)


def tracked_totals(assignment: Assignment, rows: CachedRows) -> np.ndarray:
    earlier_centers = None
    if (
        isinstance(rows.derived, Tracker)
        and rows.derived.assignment.anchors.shape == assignment.anchors.shape
    ):
        rows.derived.stage_if_it_pays(rows)
        if rows.derived.can_follow(assignment):
            rows.derived.follow(assignment)
            return rows.derived.totals.copy()
        earlier_centers = rows.derived.assignment.packed.centers
    rows.derived = None  # Make room first.
    rows.derived = Tracker(rows, assignment, earlier_centers)
    return rows.derived.totals.copy()
