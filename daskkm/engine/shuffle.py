"""Sorts each shard's rows by cell, and puts a cell's rows from all shards back in the source's order."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.exact.sums import by_cluster
from daskkm.engine.batches import Batch, StoredBatch, coalesced, in_order
from daskkm.engine.cache import CachedShard
from daskkm.engine.executors.choice import current_worker, lent
from daskkm.engine.row_store import RowStore
from daskkm.engine.sampling import Sampler
from daskkm.io.chunks import Block, Chunk

CellOf = Callable[[Points], np.ndarray]  # the number of each row's cell

_NO_END = 2**62
_STORE_SHARE = 0.7  # of a shard's free room; the rest is for the cell that its thread works on


class Shuffled(NamedTuple):
    """What the driver learns of one shard."""

    chunk: Chunk  # its rows, cell after cell
    starts: np.ndarray  # of each cell in the chunk, and the end
    first_number: int  # of a row in the source
    free_room: int
    labels: list[tuple[np.ndarray, np.ndarray]]  # if asked for: each batch's row numbers, and their cells


class Share(NamedTuple):
    """The rows that one shard has of a cell."""

    chunk: Chunk
    start: int
    stop: int
    first_number: int


class _Reordered(NamedTuple):
    """A batch that is in memory anyway, so only the rows that are read need be copied."""

    batch: Batch
    order: np.ndarray

    def read(self, start: int, stop: int) -> Batch:
        return self.batch.take(self.order[start:stop])


def shuffle(
    sampler: Sampler, cell_of: CellOf, n_cells: int, with_labels: bool, shard: CachedShard
) -> Shuffled | None:
    shard.derived = None  # Make room first.
    store, first_number = RowStore(_STORE_SHARE * shard.free_room), 0
    counts: list[np.ndarray] = []
    # Rows that are drawn from a batch are a copy, which must be counted. Those of weight 0 are never drawn.
    stays = (
        sampler.per_row >= 1 and shard.held is not None and all(b.points.weights.all() for b in shard.held)
    )
    labels = []
    drawn = (sampler.thin(batch, shard.space) for batch in shard.batches())
    sorted_batches: list[StoredBatch | _Reordered] = []
    for batch in coalesced(drawn, 0 if stays else shard.plan.block_rows):
        cells, first_number = cell_of(batch.points), first_number if counts else batch.bounds[0]
        order = by_cluster(cells, n_cells).astype(np.uint32)
        sorted_batches.append(_Reordered(batch, order) if stays else StoredBatch.of(batch.take(order), store))
        counts.append(np.bincount(cells, minlength=n_cells))
        if with_labels:
            labels.append((batch.numbers, cells))
    if not counts:
        return None
    shard.lent = chunk = _ByCell(sorted_batches, np.array(counts), store.nbytes)
    starts = np.cumsum([0, *np.sum(counts, axis=0)])
    return Shuffled(lent(chunk), starts, first_number, shard.free_room - store.nbytes, labels)


class _ByCell(Chunk):
    """Batches that are each sorted by cell, read as if all were."""

    def __init__(self, batches: list[StoredBatch | _Reordered], counts: np.ndarray, nbytes: int) -> None:
        self._batches, self.nbytes = batches, nbytes
        self._travels = current_worker() is not None
        self._starts_in_batch = (counts.cumsum(axis=1) - counts).T.ravel()
        self._starts = np.cumsum([0, *counts.T.ravel()])

    @property
    def n_rows(self) -> int:
        return int(self._starts[-1])

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        for first in range(start, stop, block_rows):
            # Each block that travels is a message. Others are joined only if they are tiny.
            runs = self._runs(first, min(first + block_rows, stop))
            yield from map(
                Batch.as_block, coalesced(runs, 2 * block_rows if self._travels else block_rows // 32)
            )

    def _runs(self, start: int, stop: int) -> Iterator[Batch]:
        while start < stop:
            run = int(self._starts.searchsorted(start, "right")) - 1
            end, shift = min(stop, self._starts[run + 1]), self._starts_in_batch[run] - self._starts[run]
            yield self._batches[run % len(self._batches)].read(int(start + shift), int(end + shift))
            start = end


class ReadAhead(Chunk):
    """Serves short ascending reads of a chunk from fewer long ones, which end at `stop`."""

    def __init__(self, chunk: Chunk, stop: int, n_rows: int) -> None:
        self._chunk, self._stop, self._n_ahead = chunk, int(stop), n_rows
        self._held, self._block = range(0), Block(np.empty((0, 0)))

    @property
    def n_rows(self) -> int:
        return self._stop

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        while start < stop:
            if start not in self._held:
                self._block = next(self._chunk.blocks(start, self._stop, self._n_ahead))
                self._held = range(start, start + len(self._block.rows))
            end = min(stop, self._held.stop, start + block_rows)
            span = slice(start - self._held.start, end - self._held.start)
            yield Block._make(None if part is None else part[span] for part in self._block)
            start = end


def in_source_order(shares: Sequence[Share], block_rows: int) -> Iterator[Block]:
    """A merge, since the shards of a Dask graph lie where it was computed, and their rows can interleave."""
    streams = [share.chunk.blocks(share.start, share.stop, block_rows) for share in shares]
    floors = sorted((share.first_number, i) for i, share in enumerate(shares))  # of each one's next row
    waiting: list[Batch] = []
    while floors:
        _, i = heapq.heappop(floors)
        if (block := next(streams[i], None)) is not None:
            waiting.append(Batch.of_block(block))
            heapq.heappush(floors, (waiting[-1].bounds[1] + 1, i))
        floor, batches = floors[0][0] if floors else _NO_END, in_order(waiting)
        ready = (batch.among(range(floor)) for batch in batches)
        yield from (batch.as_block() for batch in ready if batch.n_rows)
        waiting = [batch.among(range(floor, _NO_END)) for batch in batches]
