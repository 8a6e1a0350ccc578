"""A sample that the driver holds as staged rows: in memory if it fits there, and else on scratch disk."""

import operator
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from daskkm.backends.dense.scans.panels import Panels
from daskkm.backends.dense.scans.staging import staged_rows, staged_width
from daskkm.backends.dense.search.hartigan import SampleBlock
from daskkm.backends.dense.search.shortlists import LENGTH, shortlists
from daskkm.backends.exact.distance import Points
from daskkm.engine.batches import Sampler, coalesced
from daskkm.engine.executors import run_on_threads
from daskkm.engine.rows import ShardedRows
from daskkm.engine.scratch import Scratch
from daskkm.engine.shards import Shard
from daskkm.engine.tasks import thread_count
from daskkm.io.chunks import ArrayChunk, Block, Chunk

_BLOCK_BYTES = 2**22
_WORK_PER_THREAD = 2**26  # products that repay one more thread


class StagedSample:
    def __init__(self, rows: ShardedRows, sampler: Sampler, size: int, panels: Panels) -> None:
        """Draw about `size` rows, and stage them in the frame of `panels`."""
        self._chunks: list[Chunk] = []
        self._block_rows = max(1, _BLOCK_BYTES // (4 * staged_width(panels)))
        n_parcels = rows.executor.parcels(min(size, rows.executor.n_rows) * 4 * staged_width(panels))
        scratch = Scratch() if n_parcels > 1 else None
        for low, high in pairwise(rows.executor.n_rows * i // n_parcels for i in range(n_parcels + 1)):
            step = partial(_draw, sampler, panels, range(low, high))
            self._chunks += [
                scratch.write(block) if scratch else ArrayChunk(block.rows, block.rows.dtype, block.weights)
                for block in rows.reduce("sample", step, operator.add)
            ]
        self._firsts = [0, *accumulate(chunk.n_rows for chunk in self._chunks)]
        self.n_rows = self._firsts[-1]

    def shortlists(self, chosen: np.ndarray, panels: Panels) -> np.ndarray:
        """For the rows at these ascending positions."""
        lists = np.empty((len(chosen), LENGTH), np.uint32)

        def fill(span: slice) -> None:
            for block in self.block(chosen[span], lists[span]):
                block.lists[:] = shortlists(block.staged, block.chosen, panels)

        n_threads = min(thread_count(), 1 + len(chosen) * panels.values.size // _WORK_PER_THREAD)
        cuts = pairwise(len(chosen) * i // n_threads for i in range(n_threads + 1))
        run_on_threads("shortlist", [partial(fill, slice(*cut)) for cut in cuts])
        return lists

    def block(self, chosen: np.ndarray, lists: np.ndarray) -> Iterator[SampleBlock]:
        """The chosen rows in order, a block at a time, with views of their lists."""
        for chunk, first in zip(self._chunks, self._firsts, strict=False):
            for start in range(0, chunk.n_rows, self._block_rows):
                stop = min(start + self._block_rows, chunk.n_rows)
                low, high = chosen.searchsorted([first + start, first + stop])
                if low < high:
                    block = next(chunk.blocks(start, stop, self._block_rows))
                    staged, weights, _ = Points.of(block.rows, block.weights)
                    yield SampleBlock(staged, weights, chosen[low:high] - (first + start), lists[low:high])


def _draw(sampler: Sampler, panels: Panels, numbers: range, shard: Shard) -> list[Block]:
    wanted = (batch.among(numbers) for batch in shard.batches())
    drawn = coalesced((sampler.thin(batch, shard.space) for batch in wanted), shard.plan.block_rows // 8)
    return [
        Block(staged_rows(batch.points, panels), batch.points.weights if batch.points.weights.size else None)
        for batch in drawn
    ]
