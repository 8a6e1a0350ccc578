"""One map and reduce over the shards of a source, for every call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from dask.task_spec import Task

from daskkm.engine.graphs import Combine, ProcessStep, ShardGraph, Slot, Step, Tasks, combined
from daskkm.engine.memory import MemoryPlan, Needs
from daskkm.io.chunks import ChunkGraph, unique_name

T = TypeVar("T")

NeedsOf = Callable[[int], Needs]  # given the number of rows

LARGEST_SHARD_BYTES = 2**27  # for one pass
NANOSECONDS_PER_TASK = 400_000  # of work that repay a task, or one more thread
MOST_ATTEMPTS = 10  # at a step, if workers are lost during it
LOST_AGAIN = "Workers were lost in every attempt at one step. Find out why they stop."

_MOST_TASKS = 256  # for work on each file
_TINY_CHUNK_BYTES = 2**22
_LARGE_RESULT_BYTES = 2**24
_RESULTS_IN_FLIGHT = 4  # for each thread: the one being made, and those that wait for what comes after
_NANOSECONDS_PER_CHUNK = 25_000


class ChunkLost(Exception):
    """The worker that held a chunk is gone, or has let go of it."""


class Job(NamedTuple):
    """Work for one thread, which needs no shard."""

    run: Callable[[MemoryPlan], Any]
    cost: float  # in any unit, for sharing jobs out


class Executor(ABC):
    """Give it a source's chunks with `stream` or `persist`, and then `map` steps over them."""

    n_rows: int  # set by `persist`
    n_processes = 1  # that hold its shards
    is_shared = False  # whether other jobs draw on the same memory
    _shards: ShardGraph
    _results_are_large = False  # Then those of a stream are combined in pairs, so that few wait in memory.

    @abstractmethod
    def slots(self, needs: Needs) -> list[Slot]:
        """As many threads as the memory can feed."""

    @abstractmethod
    def compute(self, tasks: Tasks) -> Sequence[Any]: ...

    @abstractmethod
    def persist(self, source: ChunkGraph, needs_of: NeedsOf, on_driver: bool = False) -> None:
        """For many passes: one shard for each thread. A Dask graph is evaluated now, into a row store."""

    @abstractmethod
    def map_processes(self, phase: str, step: ProcessStep) -> Sequence[Any]:
        """After `persist`: the step's result in each process, whose threads can share what it makes."""

    @abstractmethod
    def spread(self, phase: str, jobs: Sequence[Job]) -> Sequence[Any]:
        """After `persist`: each job's result, from the same threads. May raise `ChunkLost`."""

    @abstractmethod
    def n_parts(self, n_bytes: int) -> int:
        """In how many parts a sample of this size must come to the driver. If one, it may stay in memory."""

    def stream(self, source: ChunkGraph, needs_of: NeedsOf, holds_results: bool = False) -> ShardGraph:
        """For one pass: a few shards for each thread, each small enough to hold its results if it must."""
        needs = needs_with_chunks(source, needs_of)
        slots = self.slots(needs)
        plan = min((slot.plan for slot in slots), key=lambda plan: plan.room)
        self._results_are_large = needs.task_bytes > _LARGE_RESULT_BYTES
        fewest = max(1, NANOSECONDS_PER_TASK // needs.row_nanoseconds)
        share = max(-(-needs.n_rows // len(slots)), fewest)
        # The later part of a cut row group decodes the earlier again, so a little too long is not cut.
        longest = share if len(source.chunks) == 1 else share + share // 4
        # A task's inputs are all in memory at once, so only tiny Dask chunks are fused.
        fused_bytes = _TINY_CHUNK_BYTES * (not holds_results) if source.graph else LARGEST_SHARD_BYTES
        if holds_results:
            result_bytes = min(LARGEST_SHARD_BYTES, plan.room // _RESULTS_IN_FLIGHT)
            longest = min(longest, max(1, result_bytes // needs.state_bytes))
        self._shards = ShardGraph.along_chunks(
            source, plan, min(max(share // 2, fewest), fused_bytes // needs.row_bytes), longest
        )
        return self._shards

    def map(self, phase: str, step: Step, combine: Combine | None = None) -> Sequence[Any]:
        """The step's result for each shard. With `combine`, the results may have been partly reduced."""
        tasks = self._shards.map(unique_name(phase), step)
        return self.compute(tasks.reduced(combine, self._results_are_large) if combine else tasks)

    def map_reduce(self, phase: str, step: Step, combine: Combine) -> Any:
        """For results that do not grow as they are combined. None stands for no rows."""
        return combined(combine, *self.map(phase, step, combine))

    def map_each(self, phase: str, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """`function` of each item, in a bounded number of tasks."""
        if not items:
            return []
        return list(chain.from_iterable(self.compute(tasks_for_each(phase, function, items, {}))))

    def close(self) -> None:
        """Let go of all that was cached."""
        self._shards = ShardGraph({}, [], [])


def needs_with_chunks(source: ChunkGraph, needs_of: NeedsOf) -> Needs:
    """Opening a chunk takes time too. Rows that have not been counted are taken to be very many."""
    needs = needs_of(2**40 if source.lengths is None else sum(source.lengths))
    each = NANOSECONDS_PER_TASK if source.graph else _NANOSECONDS_PER_CHUNK  # A user's graph may be slow.
    opening = each * len(source.chunks) // max(needs.n_rows, 1)
    return needs._replace(row_nanoseconds=needs.row_nanoseconds + opening)


def tasks_for_each(phase: str, function: Any, items: Sequence[Any], graph: dict[Any, Any]) -> Tasks:
    """`function` may be a reference to a task of the graph."""
    name, size = unique_name(phase), -(-len(items) // _MOST_TASKS)
    groups = [items[first : first + size] for first in range(0, len(items), size)]
    tasks = {(name, i): Task((name, i), partial(_each, group), function) for i, group in enumerate(groups)}
    return Tasks(graph | tasks, list(tasks))


def _each(items: Sequence[Any], function: Callable[[Any], T]) -> list[T]:
    return list(map(function, items))
