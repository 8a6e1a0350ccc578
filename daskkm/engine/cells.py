"""Rows regrouped into cells, each of which one thread can work on alone."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np

from daskkm.engine.executors.interface import LOST_AGAIN, MOST_ATTEMPTS, ChunkLost, Job
from daskkm.engine.executors.threads import Threads
from daskkm.engine.memory import MemoryPlan
from daskkm.engine.row_store import RowStore
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import EVERY_ROW, Sampler
from daskkm.engine.shuffle import CellOf, ReadAhead, Share, Shuffled, in_source_order, shuffle
from daskkm.model.space import Space

T = TypeVar("T")

_JOBS = 96  # A job of several cells has at most this part of all rows.


class Cells:
    def __init__(
        self,
        rows: ShardedRows,
        cell_of: CellOf,
        n_cells: int,
        sampler: Sampler = EVERY_ROW,
        *,
        with_labels: bool = False,
    ) -> None:
        """One pass copies the sampled rows, sorted by cell, to memory or else to scratch disk."""
        self._rows, self._step = rows, partial(shuffle, sampler, cell_of, n_cells, with_labels)
        self._shuffled = rows.map("shuffle", self._step)
        self.sizes: np.ndarray = np.diff(sum(shard.starts for shard in self._shuffled))

    def labels(self) -> np.ndarray:
        """Each row's cell, if `with_labels` was set and no row is left out."""
        labels = np.empty(self._rows.executor.n_rows, np.int32)
        for numbers, cells in chain(*(shard.labels for shard in self._shuffled)):
            labels[numbers] = cells
        return labels

    def map(self, phase: str, functions: Mapping[int, Callable[[ShardedRows], T]]) -> dict[int, T]:
        """Each of these cells' function of its rows, which come in the source's order. None may be empty."""
        runs = self._runs(sorted(functions))
        work = [(run, [functions[cell] for cell in run], float(self.sizes[run].sum())) for run in runs]
        found = dict(zip(chain(*runs), self._spread(phase, work), strict=True))
        return {cell: found[cell] for cell in functions}

    def repeat(
        self, phase: str, cell: int, functions: Sequence[Callable[[ShardedRows], T]], costs: Sequence[float]
    ) -> list[T]:
        """Many functions of one cell's rows, each on a thread of its own."""
        return self._spread(phase, [([cell], [f], cost) for f, cost in zip(functions, costs, strict=True)])

    def _spread(
        self, phase: str, work: list[tuple[list[int], list[Callable[[ShardedRows], T]], float]]
    ) -> list[T]:
        """Each job is a run of cells, a function for each, and their cost."""
        space = replace(self._rows.space, weight_exponent=None)  # The weights have been rescaled.
        for _ in range(MOST_ATTEMPTS):
            room = min(shard.free_room for shard in self._shuffled)
            jobs = [
                Job(partial(_on_cells, functions, self._shares(run), space, room), cost)
                for run, functions, cost in work
            ]
            with suppress(ChunkLost):
                return list(chain(*self._rows.executor.spread(phase, jobs)))
            self._shuffled = self._rows.map("shuffle", self._step)
        raise OSError(LOST_AGAIN)

    def _runs(self, cells: list[int]) -> list[list[int]]:
        """Small neighbours share a job, since each job asks every shard for rows."""
        runs: list[list[int]] = []
        most, n_rows = self.sizes.sum() / _JOBS, 0
        for cell in cells:
            n_rows += self.sizes[cell]
            if runs and runs[-1][-1] == cell - 1 and n_rows <= most:
                runs[-1].append(cell)
            else:
                runs.append([cell])
                n_rows = self.sizes[cell]
        return runs

    def _shares(self, run: list[int]) -> list[Shuffled]:
        """The shards, each with the starts of these cells alone."""
        spans = (shard._replace(starts=shard.starts[run[0] : run[-1] + 2]) for shard in self._shuffled)
        return [shard._replace(labels=[]) for shard in spans if shard.starts[0] < shard.starts[-1]]


def _on_cells(
    functions: list[Callable[[ShardedRows], T]],
    shards: list[Shuffled],
    space: Space,
    room: int,
    plan: MemoryPlan,
) -> list[T]:
    if len(functions) > 1:
        n_rows = max(1, 2 * plan.block_rows // max(len(shards), 2))
        shards = [shard._replace(chunk=ReadAhead(shard.chunk, shard.starts[-1], n_rows)) for shard in shards]
    results = []
    for i, function in enumerate(functions):
        shares = (
            Share(chunk, int(starts[i]), int(starts[i + 1]), first) for chunk, starts, first, *_ in shards
        )
        results.append(
            _on_cell(function, [share for share in shares if share.start < share.stop], space, room, plan)
        )
    return results


def _on_cell(
    function: Callable[[ShardedRows], T], shares: list[Share], space: Space, room: int, plan: MemoryPlan
) -> T:
    """The rows may take half of the room, and a sample or bounds the other."""
    block_bytes = plan.block_rows * len(space.feature_names) * 4  # which every plan has room for
    half = max(block_bytes, (room + plan.sample_room // plan.threads) // 2)
    chunk = RowStore(half).add(in_source_order(shares, plan.block_rows))
    with Threads.alone(chunk, plan._replace(threads=1, room=half, sample_room=half)) as executor:
        return function(ShardedRows(executor, space))
