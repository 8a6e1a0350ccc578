"""One shard's per-cluster totals for given centres.

`cluster_totals` is a pure function of the rows and the request. The tracker that it leaves behind only
makes the next call faster: bounds let it skip most rows, and the totals change by the rows that moved.

A shard that is too large for memory keeps only the rows nearest a border between clusters. The others
cannot move until the centres have outrun a forecast, and only then is the source read again.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskkm.backends.dense.border import Border, BoundedRows, Forecast
from daskkm.backends.dense.scans.bounds import Drift, Moves
from daskkm.backends.dense.scans.nearest import assign, scan
from daskkm.backends.dense.scans.panels import Panels
from daskkm.backends.dense.scans.staging import stage_all, staged_width
from daskkm.backends.dense.scans.workspace import Workspace
from daskkm.backends.exact.distance import ABSENT
from daskkm.backends.exact.sums import Grid, add_rows, move_rows
from daskkm.engine.batches import Batch
from daskkm.engine.shards import Shard
from daskkm.model.space import own_squares

_MOVES_BEFORE_STAGING = 3  # A shorter fit would not repay the fresh memory.


class Assignment(NamedTuple):
    panels: Panels
    anchors: np.ndarray  # padded; costs are measured from here, so that they outlast a move of the centres
    grid: Grid


class Tracker:
    def __init__(self, shard: Shard, request: Assignment, earlier_centers: np.ndarray | None) -> None:
        """Scan every row."""
        self.request = request
        self.totals = request.grid.zeros(len(request.anchors))
        self.parts: list[BoundedRows] = []
        self._forecast: Forecast | None = None
        self._span, self.nbytes = np.inf, 0
        self._work = Workspace.of(len(shard.space.scales))
        self._n_moves, border = 0, None
        for batch in shard.batches():
            self.parts.append(part := BoundedRows(batch.points, scan(batch.points, request.panels)))
            self._add(part)
            self.nbytes += part.bounds.nbytes
            if shard.too_large:
                if border is None:
                    self._forecast = Forecast(request.panels, earlier_centers)
                    border = Border(self.parts[0], shard.plan.room, self._forecast)
                while self.parts:  # Rows that seemed to fit until now are let go one batch at a time.
                    border.offer(self.parts.pop())
        if border:
            self.parts, self._span, self.nbytes = [border.part()], border.span, border.nbytes

    def can_follow(self, request: Assignment) -> bool:
        old, new = self.request.panels, request.panels
        if old.unit != new.unit or not np.array_equal(old.labels, new.labels):
            return False
        if self._forecast is None or self._span == np.inf:
            return not self._is_staged or (new.paired and np.array_equal(old.affine, new.affine))
        return self._forecast.covers(new, self._span) and np.array_equal(
            self.request.anchors, request.anchors
        )

    def follow(self, request: Assignment) -> None:
        """Catch up with centres that have moved."""
        panels, anchors, grid = request
        drift = Drift.between(self.request.panels.centers, panels)
        reanchored = anchors is not self.request.anchors and not np.array_equal(anchors, self.request.anchors)
        self.request, self._n_moves = request, self._n_moves + 1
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

    def stage_if_it_pays(self, shard: Shard) -> None:
        """Rows in int16 are quicker to fetch than the originals, and need no rounding again."""
        panels, n_rows = self.request.panels, sum(part.n_rows for part in self.parts)
        if self._n_moves < _MOVES_BEFORE_STAGING or self._is_staged or not (panels.paired and shard.held):
            return
        size = n_rows * 4 * staged_width(panels)
        if shard.held_bytes + n_rows * shard.plan.state_bytes + size <= shard.plan.room:
            self.parts = [s._replace(staged=stage_all(s.points, panels)) for s in self.parts]
            self.nbytes += size

    @property
    def _is_staged(self) -> bool:
        return any(part.staged is not None for part in self.parts)

    def _add(self, part: BoundedRows) -> None:
        panels, anchors, grid = self.request
        add_rows(self.totals, part.points, part.bounds.labels, ABSENT, anchors, panels.scales, grid)


def cluster_totals(request: Assignment, shard: Shard) -> np.ndarray:
    if callable(shard.space.metric):  # Bounds rest on Euclid's geometry, so another metric sees every row.
        totals = request.grid.zeros(len(request.anchors))
        for batch in shard.batches():
            labels, squares = shard.space.nearest(batch.points, request.panels)
            squares.flags.writeable = False
            add_rows(
                totals, batch.points, labels, squares, request.anchors, request.panels.scales, request.grid
            )
        return totals
    earlier_centers = None
    if isinstance(shard.derived, Tracker) and shard.derived.request.anchors.shape == request.anchors.shape:
        shard.derived.stage_if_it_pays(shard)
        if shard.derived.can_follow(request):
            shard.derived.follow(request)
            return shard.derived.totals.copy()
        earlier_centers = shard.derived.request.panels.centers
    shard.derived = None  # Make room first.
    shard.derived = Tracker(shard, request, earlier_centers)
    return shard.derived.totals.copy()


def known_labels(panels: Panels, shard: Shard) -> list[np.ndarray] | None:
    """The labels of each held batch, if the tracker happens to stand at these centres."""
    if not (shard.held and isinstance(tracker := shard.derived, Tracker)):
        return None
    own = tracker.request.panels
    if not (np.array_equal(own.centers, panels.centers) and np.array_equal(own.ranks, panels.ranks)):
        return None
    return [part.bounds.labels[: part.n_rows] for part in tracker.parts]


def measured(panels: Panels, shard: Shard) -> Iterator[tuple[Batch, np.ndarray]]:
    """Each batch, with its rows' squared distances to their nearest centres."""
    known = known_labels(panels, shard)
    for i, batch in enumerate(shard.batches()):
        if known:
            yield batch, own_squares(batch.points, known[i], panels.centers, panels.scales)
        else:
            yield batch, shard.space.nearest(batch.points, panels)[1]
