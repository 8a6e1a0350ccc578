"""Totals that are too large for each thread to have its own.

The driver keeps them from round to round. Each process adds to one ledger, and after the first round that
holds only the rows that moved. If any shard has lost track, all rows are added afresh.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from daskkm.backends.exact.distance import Points, padded
from daskkm.backends.exact.ledger import MovedRows, SharedLedger
from daskkm.backends.exact.sums import move_rows
from daskkm.backends.interface import Assignment
from daskkm.engine.cache import CachedShard
from daskkm.engine.executors.choice import lent
from daskkm.engine.executors.interface import LOST_AGAIN, MOST_ATTEMPTS, ChunkLost, Executor, Job
from daskkm.engine.memory import MemoryPlan
from daskkm.io.chunks import ArrayChunk, Chunk, unique_name

Each = Callable[[Callable[[CachedShard], Any]], Sequence[Any]]  # runs a step on each shard of a process
MapProcesses = Callable[[str, Callable[[Each], Any]], Sequence[Any]]

_MOST_BYTES_TO_DRIVER = 2**26  # Beyond this, workers add up the totals, each a range of clusters.
_MESSAGE_BYTES = 2**24
_LISTED_SETS = 2  # All moved rows together may take the bytes of this many sets of totals.


class _Round(NamedTuple):
    name: str
    since: str | None
    k: int
    room_for_moves: int
    lends: bool


class _Additions(NamedTuple):
    """Of one process."""

    moved: list[MovedRows]
    totals: Chunk | None


class RunningTotals:
    def __init__(self, executor: Executor, scales: np.ndarray) -> None:
        self._executor, self._scales = executor, padded(scales)
        self._name: str | None = None  # of the last round
        self._anchors = self._totals = np.empty((0, 0))

    def update(self, assignment: Assignment, map_processes: MapProcesses) -> np.ndarray:
        """The totals by nearest centre. The next call overwrites them."""
        since = self._name if np.array_equal(assignment.anchors, self._anchors) else None
        for _ in range(MOST_ATTEMPTS):
            if since is None:
                self._totals = assignment.grid.zeros(len(assignment.anchors))
            self._name, self._anchors = unique_name("round"), assignment.anchors
            with suppress(ChunkLost):
                if self._add(assignment, map_processes, self._name, since):
                    return self._totals
            since = None
        raise OSError(LOST_AGAIN)

    def _add(self, assignment: Assignment, map_processes: MapProcesses, name: str, since: str | None) -> bool:
        executor, (_, anchors, grid), totals = self._executor, assignment, self._totals
        room = _LISTED_SETS * totals.nbytes // executor.n_processes * executor.is_shared
        lends = executor.n_processes * totals.nbytes > _MOST_BYTES_TO_DRIVER
        sent = assignment._replace(anchors=anchors[:0]) if since else assignment  # Shards have the anchors.
        step = partial(_in_process, sent, _Round(name, since, len(totals), room, lends))
        additions = map_processes("assign", step if executor.is_shared else partial(step, totals=totals))
        if not all(additions):
            return False
        for points, moves in (moved for part in additions for moved in part.moved):
            move_rows(totals, Points.of(*points), moves, anchors, self._scales, grid)
        if chunks := [part.totals for part in additions if part.totals is not None]:
            n_jobs = executor.n_processes if lends else 1
            ranges = [range(*cut) for cut in pairwise(len(totals) * i // n_jobs for i in range(n_jobs + 1))]
            jobs = [
                Job(partial(_sum, chunks, clusters, totals.shape[1]), len(clusters)) for clusters in ranges
            ]
            sums = executor.spread("reduce", jobs) if lends else [_sum(chunks, ranges[0], totals.shape[1])]
            for clusters, part in zip(ranges, sums, strict=True):
                totals[clusters.start : clusters.stop] += part
        return True


def _in_process(
    assignment: Assignment, this: _Round, each: Each, totals: np.ndarray | None = None
) -> _Additions | None:
    """Threads in the driver's own process are given its totals. Zeros that stay untouched take no memory."""
    own = assignment.grid.zeros(this.k) if totals is None else totals
    ledger = SharedLedger(own, assignment.grid, this.since, this.name, this.room_for_moves)
    if not all(each(lambda shard: shard.space.backend.track(assignment, shard, ledger))):
        return None
    moved, ledger.moved = ledger.moved, []
    if own is totals or ledger.is_only_listed:
        return _Additions(moved, None)
    ledger.lent = chunk = ArrayChunk(own, own.dtype)
    return _Additions(moved, lent(chunk) if this.lends else chunk)


def _sum(chunks: list[Chunk], clusters: range, width: int, _: MemoryPlan | None = None) -> np.ndarray:
    total = np.zeros((len(clusters), width), np.int64)
    for chunk in chunks:
        at = 0
        for block in chunk.blocks(clusters.start, clusters.stop, max(1, _MESSAGE_BYTES // (8 * width))):
            total[at : at + len(block.rows)] += block.rows
            at += len(block.rows)
    return total
