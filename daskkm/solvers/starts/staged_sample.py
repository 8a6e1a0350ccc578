"""A sample that the driver holds as staged rows: in memory if it fits there, and else on scratch disk."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from daskkm.backends.dense.scans.panels import Panels
from daskkm.backends.dense.scans.staging import staged_rows, staged_width
from daskkm.backends.dense.search.hartigan import SampleBlock
from daskkm.backends.dense.search.shortlists import LENGTH, shortlists
from daskkm.backends.exact.distance import Points
from daskkm.engine.batches import Batch, coalesced
from daskkm.engine.cache import CachedShard
from daskkm.engine.executors.threads import Threads, thread_count
from daskkm.engine.row_store import RowStore
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import Sampler
from daskkm.io.chunks import Block, Chunk

_BLOCK_BYTES = 2**22
_WORK_PER_THREAD = 2**26  # products that repay one more thread


class StagedSample:
    def __init__(self, rows: ShardedRows, sampler: Sampler, size: int, panels: Panels) -> None:
        """Draw about `size` rows, and stage them in the quantizer of `panels`."""
        self._chunks: list[Chunk] = []
        self._block_rows = max(1, _BLOCK_BYTES // (4 * staged_width(panels)))
        n_parts = rows.executor.n_parts(min(size, rows.executor.n_rows) * 4 * staged_width(panels))
        store = RowStore(room=np.inf if n_parts == 1 else 0)
        for low, high in pairwise(rows.executor.n_rows * i // n_parts for i in range(n_parts + 1)):
            for batch in rows.collect("sample", partial(_draw, sampler, panels, range(low, high))):
                staged, weights, _ = batch.points
                self._chunks += [store.add([Block(staged, weights if weights.size else None)])] * bool(
                    len(staged)
                )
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
        Threads().map_each("shortlist", fill, [slice(*cut) for cut in cuts])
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


def _draw(sampler: Sampler, panels: Panels, numbers: range, shard: CachedShard) -> list[Batch]:
    wanted = (batch.among(numbers) for batch in shard.batches())
    drawn = coalesced((sampler.thin(batch, shard.space) for batch in wanted), shard.plan.block_rows // 8)
    return [
        batch._replace(points=Points.of(staged_rows(batch.points, panels), batch.points.weights))
        for batch in drawn
    ]
