"""Rows regrouped into cells, each of which one thread can work on alone."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from daskkm.engine.executors.interface import MOST_ATTEMPTS, ChunkLost, Job
from daskkm.engine.executors.threads import Threads
from daskkm.engine.memory import MemoryPlan
from daskkm.engine.row_store import RowStore
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import EVERY_ROW, Sampler
from daskkm.engine.shuffle import CellOf, Share, in_source_order, shuffle
from daskkm.model.space import Space

T = TypeVar("T")


class Cells:
    def __init__(
        self, rows: ShardedRows, cell_of: CellOf, n_cells: int, sampler: Sampler = EVERY_ROW
    ) -> None:
        """One pass copies the sampled rows, sorted by cell, to memory or else to scratch disk."""
        self._rows, self._step = rows, partial(shuffle, sampler, cell_of, n_cells)
        self._shuffled = rows.map("shuffle", self._step)
        self.sizes: np.ndarray = np.diff(sum(shard.starts for shard in self._shuffled))

    def map(self, phase: str, functions: Mapping[int, Callable[[ShardedRows], T]]) -> dict[int, T]:
        """Each of these cells' function of its rows, which come in the source's order. None may be empty."""
        for _ in range(MOST_ATTEMPTS - 1):
            try:
                return self._map(phase, functions)
            except ChunkLost:
                self._shuffled = self._rows.map("shuffle", self._step)
        return self._map(phase, functions)

    def _map(self, phase: str, functions: Mapping[int, Callable[[ShardedRows], T]]) -> dict[int, T]:
        space = replace(self._rows.space, weight_exponent=None)  # The weights have been rescaled.
        room = min(shard.free_room for shard in self._shuffled)
        jobs = [
            Job(partial(_on_cell, function, self._shares(cell), space, room), int(self.sizes[cell]))
            for cell, function in functions.items()
        ]
        return dict(zip(functions, self._rows.executor.spread(phase, jobs), strict=True))

    def _shares(self, cell: int) -> list[Share]:
        return [
            Share(chunk, int(starts[cell]), int(starts[cell + 1]), first_number)
            for chunk, starts, first_number, _ in self._shuffled
            if starts[cell] < starts[cell + 1]
        ]


def _on_cell(
    function: Callable[[ShardedRows], T], shares: list[Share], space: Space, room: int, plan: MemoryPlan
) -> T:
    """The rows may take half of the room, and a sample or bounds the other."""
    half = max(1, (room + plan.sample_room // plan.threads) // 2)
    chunk = RowStore(half).add(in_source_order(shares, plan.block_rows))
    with Threads.alone(chunk, plan._replace(threads=1, room=half, sample_room=half)) as executor:
        return function(ShardedRows(executor, space))
