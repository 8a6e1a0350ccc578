"""One shard's per-cluster totals for given centres.

`cluster_totals` is a pure function of the rows and the request. The tracker that it leaves behind only
makes the next call faster: bounds let it skip most rows, and the totals change by the rows that moved.

A shard that is too large for memory keeps only the rows nearest a border between clusters. The others
cannot move until the centres have outrun a forecast, and only then is the source read again.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskkm.engine.batches import Batch
from daskkm.engine.border import Border, Forecast, Segment
from daskkm.engine.shards import Shard
from daskkm.kernels.bounds import RUN, Drift, Moves, loosen
from daskkm.kernels.distance import ABSENT
from daskkm.kernels.nearest import assign, scan
from daskkm.kernels.panels import Panels
from daskkm.kernels.scan import Workspace
from daskkm.kernels.sums import Grid, add_rows, move_rows
from daskkm.space import own_squares


class Request(NamedTuple):
    panels: Panels
    anchors: np.ndarray  # padded; costs are measured from here, so that they outlast a move of the centres
    grid: Grid


class Tracker:
    def __init__(self, shard: Shard, request: Request, earlier_centers: np.ndarray | None) -> None:
        """Scan every row."""
        self.request = request
        self.totals = request.grid.zeros(len(request.anchors))
        self.segments: list[Segment] = []
        self._forecast, border = None, None
        for batch in shard.batches():
            self.segments.append(Segment(batch.points, scan(batch.points, request.panels)))
            self._add(self.segments[-1])
            if shard.too_large:
                # Rows that seemed to fit until now are let go one batch at a time.
                if border is None:
                    self._forecast = Forecast(request.panels, earlier_centers)
                    border = Border(self.segments[0], shard.plan.room, self._forecast)
                while self.segments:
                    border.offer(self.segments.pop())
        self._span = border.span if border else np.inf
        self.nbytes = border.nbytes if border else sum(segment.bounds.nbytes for segment in self.segments)
        if border:
            self.segments = [border.segment()]
        self._work = Workspace.of(len(shard.space.scales))

    def can_follow(self, request: Request) -> bool:
        old, new = self.request.panels, request.panels
        if old.unit != new.unit or not np.array_equal(old.labels, new.labels):
            return False
        if self._forecast is None or self._span == np.inf:
            return True
        return self._forecast.covers(new, self._span) and np.array_equal(
            self.request.anchors, request.anchors
        )

    def follow(self, request: Request) -> None:
        """Catch up with centres that have moved."""
        panels, anchors, grid = request
        drift = Drift.between(self.request.panels.centers, panels)
        reanchored = anchors is not self.request.anchors and not np.array_equal(anchors, self.request.anchors)
        self.request = request
        if reanchored:
            self.totals[:] = 0
        longest = max((len(segment.bounds.labels) for segment in self.segments), default=0)
        suspects, moves, scratch = (
            np.empty(longest, np.uint32),
            Moves.blank(longest),
            np.empty(RUN, np.float32),
        )
        for segment in self.segments:
            points, bounds = segment
            n_suspects = loosen(bounds, segment.n_rows, drift, scratch, suspects)
            n_moved = assign(points, suspects[:n_suspects], False, panels, bounds, self._work, moves)
            if reanchored:
                self._add(segment)
            elif n_moved:
                moved = Moves(moves.rows[:n_moved], moves.origins[:n_moved])
                move_rows(self.totals, points, bounds.labels, moved, anchors, panels.scales, grid)

    def _add(self, segment: Segment) -> None:
        panels, anchors, grid = self.request
        add_rows(self.totals, segment.points, segment.bounds.labels, ABSENT, anchors, panels.scales, grid)


def cluster_totals(request: Request, shard: Shard) -> np.ndarray:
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
    return [segment.bounds.labels[: segment.n_rows] for segment in tracker.segments]


def measured(panels: Panels, shard: Shard) -> Iterator[tuple[Batch, np.ndarray]]:
    """Each batch, with its rows' squared distances to their nearest centres."""
    known = known_labels(panels, shard)
    for i, batch in enumerate(shard.batches()):
        if known:
            yield batch, own_squares(batch.points, known[i], panels.centers, panels.scales)
        else:
            yield batch, shard.space.nearest(batch.points, panels)[1]
