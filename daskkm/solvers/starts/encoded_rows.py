"""A sample on the driver, in the form that Hartigan's moves read.

It is kept in memory if it fits there, and else on scratch disk. Failing that, it is drawn again for each use.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.search import Hartigan, SampleBlock, Unsuited
from daskkm.engine.batches import Batch, coalesced
from daskkm.engine.cache import CachedShard
from daskkm.engine.row_store import RowStore, ScratchError
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import Sampler
from daskkm.io.chunks import ArrayChunk, Block, Chunk, unique_name

_BLOCK_BYTES = 2**22
_MOST_EXCESS = 2  # times the size that memory was planned for


class EncodedRows:
    def __init__(self, rows: ShardedRows, sampler: Sampler, size: int, hartigan: Hartigan) -> None:
        """`size` is about what the sampler draws. A far larger sample must stay in the shards."""
        n_offered, most = rows.executor.n_rows, _MOST_EXCESS * size + 64
        n_parts = rows.executor.n_parts(min(size, n_offered) * hartigan.row_bytes)
        cuts = pairwise(n_offered * i // n_parts for i in range(n_parts + 1))
        self._steps = [partial(_draw, sampler, hartigan, range(*cut), most) for cut in cuts]
        self.source, self._block_rows = rows, max(1, _BLOCK_BYTES // hartigan.row_bytes)
        self._stored: list[Chunk] | None = []
        self.n_rows, store = 0, RowStore(room=np.inf if n_parts == 1 else 0)
        self.name, numbers = unique_name("sample"), [np.empty(0, np.min_scalar_type(n_offered))]
        for block in self._drawn():
            self.n_rows += len(block.rows)
            numbers.append(np.asarray(block.positions, numbers[0].dtype))
            if self.n_rows > most:
                raise Unsuited
            try:
                if self._stored is not None:
                    self._stored.append(store.add([block]))
            except ScratchError:
                self._stored = None
        self.numbers = np.concatenate(numbers)  # of the rows in the source

    @property
    def is_stored(self) -> bool:
        return self._stored is not None

    def blocks(self, chosen: np.ndarray, lists: np.ndarray) -> Iterator[SampleBlock]:
        """The rows at these ascending positions, a block at a time, with views of their lists."""
        first = 0
        for chunk in self._stored or (ArrayChunk(b.rows, b.rows.dtype, b.weights) for b in self._drawn()):
            for start in range(0, chunk.n_rows, self._block_rows):
                stop = min(start + self._block_rows, chunk.n_rows)
                low, high = chosen.searchsorted([first + start, first + stop])
                if low < high:
                    block = next(chunk.blocks(start, stop, self._block_rows))
                    rows, weights, _ = Points.of(block.rows, block.weights)
                    yield SampleBlock(rows, weights, chosen[low:high] - (first + start), lists[low:high])
            first += chunk.n_rows

    def _drawn(self) -> Iterator[Block]:
        for step in self._steps:
            for batch in self.source.collect("sample", step):
                rows, weights, _ = batch.points
                if len(rows):
                    yield Block(rows, weights if weights.size else None, positions=batch.numbers)


def _draw(sampler: Sampler, hartigan: Hartigan, numbers: range, most: int, shard: CachedShard) -> list[Batch]:
    wanted, batches = (batch.among(numbers) for batch in shard.batches()), []
    for batch in coalesced(
        (sampler.thin(batch, shard.space) for batch in wanted), shard.plan.block_rows // 8
    ):
        batches.append(batch._replace(points=Points.of(hartigan.encode(batch.points), batch.points.weights)))
        if (most := most - batch.n_rows) < 0:
            break
    return batches
