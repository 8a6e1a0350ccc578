"""A sample that the driver holds as staged rows: in memory if it fits there, and else on scratch disk."""

import operator
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from daskkm.data.pieces import ArrayPiece, Block, Piece
from daskkm.data.tasks import thread_count
from daskkm.engine.batches import Lottery, coalesced
from daskkm.engine.executors import run_on_threads
from daskkm.engine.rows import Rows
from daskkm.engine.scratch import Scratch
from daskkm.engine.shards import Shard
from daskkm.kernels.distance import Points
from daskkm.kernels.hartigan import Members
from daskkm.kernels.panels import Panels
from daskkm.kernels.shortlists import LENGTH, shortlists
from daskkm.kernels.staging import staged_rows, staged_width

_BLOCK_BYTES = 2**22
_WORK_PER_THREAD = 2**26  # products that repay one more thread


class Stash:
    def __init__(self, rows: Rows, lottery: Lottery, size: int, panels: Panels) -> None:
        """Draw about `size` rows, and stage them in the frame of `panels`."""
        self._pieces: list[Piece] = []
        self._block_rows = max(1, _BLOCK_BYTES // (4 * staged_width(panels)))
        n_parcels = rows.executor.parcels(min(size, rows.executor.n_rows) * 4 * staged_width(panels))
        scratch = Scratch() if n_parcels > 1 else None
        for low, high in pairwise(rows.executor.n_rows * i // n_parcels for i in range(n_parcels + 1)):
            step = partial(_draw, lottery, panels, range(low, high))
            self._pieces += [
                scratch.write(block) if scratch else ArrayPiece(block.rows, block.rows.dtype, block.weights)
                for block in rows.reduce("sample", step, operator.add)
            ]
        self._firsts = [0, *accumulate(piece.n_rows for piece in self._pieces)]
        self.n_rows = self._firsts[-1]

    def shortlists(self, chosen: np.ndarray, panels: Panels) -> np.ndarray:
        """For the rows at these ascending positions."""
        lists = np.empty((len(chosen), LENGTH), np.uint32)

        def fill(span: slice) -> None:
            for members in self.members(chosen[span], lists[span]):
                members.lists[:] = shortlists(members.staged, members.chosen, panels)

        n_threads = min(thread_count(), 1 + len(chosen) * panels.values.size // _WORK_PER_THREAD)
        cuts = pairwise(len(chosen) * i // n_threads for i in range(n_threads + 1))
        run_on_threads("shortlist", [partial(fill, slice(*cut)) for cut in cuts])
        return lists

    def members(self, chosen: np.ndarray, lists: np.ndarray) -> Iterator[Members]:
        """The chosen rows in order, a block at a time, with views of their lists."""
        for piece, first in zip(self._pieces, self._firsts, strict=False):
            for start in range(0, piece.n_rows, self._block_rows):
                stop = min(start + self._block_rows, piece.n_rows)
                low, high = chosen.searchsorted([first + start, first + stop])
                if low < high:
                    block = next(piece.blocks(start, stop, self._block_rows))
                    staged, weights, _ = Points.of(block.rows, block.weights)
                    yield Members(staged, weights, chosen[low:high] - (first + start), lists[low:high])


def _draw(lottery: Lottery, panels: Panels, numbers: range, shard: Shard) -> list[Block]:
    wanted = (batch.among(numbers) for batch in shard.batches())
    drawn = coalesced((lottery.thin(batch, shard.space) for batch in wanted), shard.plan.block_rows // 8)
    return [
        Block(staged_rows(batch.points, panels), batch.points.weights if batch.points.weights.size else None)
        for batch in drawn
    ]
