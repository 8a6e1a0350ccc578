"""Runs tasks on Dask's threaded scheduler, within a memory limit."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import dask
import dask.threaded
from dask.system import CPU_COUNT
from dask.task_spec import Task

from daskkm.engine.executors.interface import NANOSECONDS_PER_TASK, Executor, Job, NeedsOf, needs_with_chunks
from daskkm.engine.fusion import fused
from daskkm.engine.graphs import Combine, ProcessStep, ShardGraph, Slot, Step, Tasks
from daskkm.engine.memory import MemoryLimit, MemoryPlan, Needs, available_memory, limit_in_bytes, plan_memory
from daskkm.engine.row_store import RowStore
from daskkm.engine.shards import Shard, equal_sizes, split, whole_slices
from daskkm.io.chunks import Chunk, ChunkGraph, unique_name

_SMALL_JOB_BYTES = 2**24  # Asking the system for its free memory would take a good part of such a job.
_STORE_SHARE = 0.5  # of the limit, for the rows of a Dask graph
_COPIES_OF_A_CHUNK = 2  # that computing it is taken to hold

_is_alone = ContextVar("is_alone", default=False)


def thread_count() -> int:
    if _is_alone.get() or dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded"):
        return 1
    return dask.config.get("num_workers", None) or CPU_COUNT


class Threads(Executor):
    def __init__(self, memory_limit: MemoryLimit = None) -> None:
        self._memory_limit = None if memory_limit is None else limit_in_bytes(memory_limit)
        self._threads = thread_count()
        self._cancelled = threading.Event()

    @classmethod
    @contextmanager
    def alone(cls, chunk: Chunk, plan: MemoryPlan) -> Iterator[Threads]:
        """For a fit within a job. The other threads have jobs of their own, so it keeps to this one."""
        token = _is_alone.set(True)
        try:
            with closing(cls()) as executor:
                shard = Shard(whole_slices([chunk], [chunk.n_rows]))
                executor.n_rows, executor._shards = chunk.n_rows, ShardGraph({}, [shard], [Slot(plan)])
                yield executor
        finally:
            _is_alone.reset(token)

    def slots(self, needs: Needs) -> list[Slot]:
        limit, where = self._limit(needs)
        worthwhile = needs.n_rows * needs.row_nanoseconds // NANOSECONDS_PER_TASK
        plan = plan_memory(limit, max(1, min(thread_count(), worthwhile)), needs, where)
        self._threads = plan.threads
        return [Slot(plan)] * plan.threads

    def compute(self, tasks: Tasks) -> Sequence[Any]:
        if len(tasks.graph) <= 1:
            return [tasks.graph[key]() for key in tasks.keys]
        return dask.threaded.get(tasks.graph, tasks.keys, num_workers=self._threads)

    def stream(self, source: ChunkGraph, needs_of: NeedsOf, holds_results: bool = False) -> ShardGraph:
        shards = super().stream(source, needs_of, holds_results)
        if source.graph and source.lengths:
            self._threads = min(self._threads, self._chunks_at_once(source.lengths, needs_of, 1.0))
        return shards

    def persist(self, source: ChunkGraph, needs_of: NeedsOf, on_driver: bool = False) -> None:
        store = RowStore(room=0)
        if source.graph:
            source, store = self._evaluate(source, needs_of)
        assert source.lengths is not None
        self.n_rows = sum(source.lengths)
        plan = self.slots(needs_with_chunks(source, needs_of))[0].plan
        if store.nbytes > plan.room * plan.threads:
            store.spill()
        sizes = equal_sizes(source.lengths, plan.threads) if self.n_rows else []
        groups = split(whole_slices(source.chunks, source.lengths), sizes)
        shards = [Shard(group, self._cancelled) for group in groups]
        self._shards = ShardGraph({}, shards, [Slot(plan.less(store.nbytes))] * len(shards))

    def map(self, phase: str, step: Step, combine: Combine | None = None) -> Sequence[Any]:
        graph, shards, slots, _ = self._shards
        if len(shards) == 1 and not graph:  # A small fit has hundreds of steps, and a graph for each adds up.
            return [step(shards[0], slots[0].plan)]
        return super().map(phase, step, combine)

    def map_processes(self, phase: str, step: ProcessStep) -> Sequence[Any]:
        return [step(partial(self.map, phase))]

    def spread(self, phase: str, jobs: Sequence[Job]) -> Sequence[Any]:
        """Threads draw from one queue, with the costliest jobs first."""
        queue, results = deque(sorted(enumerate(jobs), key=lambda pair: pair[1].cost)), {}

        def work(_: Shard, plan: MemoryPlan) -> None:
            while not self._cancelled.is_set():
                try:
                    number, job = queue.pop()
                except IndexError:
                    return
                results[number] = job.run(plan)

        self.map(phase, work)
        return [results[number] for number in range(len(jobs))]

    def n_parts(self, n_bytes: int) -> int:
        return -(-n_bytes // self._shards.slots[0].plan.sample_room)

    def close(self) -> None:
        self._cancelled.set()
        super().close()

    def _evaluate(self, source: ChunkGraph, needs_of: NeedsOf) -> tuple[ChunkGraph, RowStore]:
        needs = needs_with_chunks(source, needs_of)
        room = self._limit(needs)[0] * _STORE_SHARE
        if source.lengths:
            self.slots(needs)  # Refuse before the work, not after it.
            room *= needs.n_rows * needs.row_bytes <= room
            share = 1 - _STORE_SHARE * bool(room)
            self._threads = min(thread_count(), self._chunks_at_once(source.lengths, needs_of, share))
        store, name = RowStore(room), unique_name("read")
        add = partial(store.add_chunk, needs.row_bytes)
        graph = {(name, i): Task((name, i), add, chunk) for i, chunk in enumerate(source.chunks)}
        return ChunkGraph.of(
            self.compute(Tasks(fused(source.graph | graph, list(graph)), list(graph)))
        ), store

    def _chunks_at_once(self, lengths: Sequence[int], needs_of: NeedsOf, share: float) -> int:
        """How many of Dask's chunks a share of the limit lets it compute. One must always be."""
        needs = needs_of(sum(lengths))
        return max(
            1, int(self._limit(needs)[0] * share) // (_COPIES_OF_A_CHUNK * max(*lengths, 1) * needs.row_bytes)
        )

    def _limit(self, needs: Needs) -> tuple[int, str]:
        if self._memory_limit is not None:
            return self._memory_limit, "memory_limit"
        fixed = (
            needs.task_bytes
            + needs.reader_bytes
            + needs.driver_bytes
            + needs.process_bytes
            + needs.growth_bytes
        )
        if needs.n_rows * (needs.row_bytes + needs.state_bytes) + fixed <= _SMALL_JOB_BYTES:
            return 2**40, ""
        return available_memory() // 2, "half of the available memory"


def _forget_pools() -> None:
    """A forked child inherits Dask's pools without their threads, and would wait on them for ever."""
    dask.threaded.default_pool, dask.threaded.pools_lock = None, threading.Lock()
    dask.threaded.pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pools)
