"""The one shape that every job has in Dask: a task for each shard, and a tree that reduces their results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from dask.task_spec import Task, TaskRef

from daskkm.engine.fusion import fused
from daskkm.engine.memory import MemoryPlan
from daskkm.engine.shards import Shard, Slice, chunk_sizes, split, whole_slices
from daskkm.io.chunks import Chunk, ChunkGraph, unique_name

Step = Callable[[Shard, MemoryPlan], Any]  # It returns None for no rows.
# What a process does in one round. It is given a function that runs a Step on each of its shards.
ProcessStep = Callable[[Callable[[Step], Sequence[Any]]], Any]
Combine = Callable[[Any, Any], Any]  # It must not depend on the order of its arguments.

FAN_IN = 8


class Tasks(NamedTuple):
    graph: dict[Any, Any]
    keys: list[Any]  # of the results
    workers: dict[Any, str] = {}  # noqa: RUF012 (Never changed.) Where tasks should run, by key.

    def reduced(self, combine: Combine, are_large: bool = False) -> Tasks:
        """The same work with few results, for the driver to finish with `combined`.

        Large results are added in pairs down to one, so that no process holds or receives many.
        """
        fan_in, most = (2, 1) if are_large else (FAN_IN, FAN_IN)
        graph, keys = dict(self.graph), self.keys
        while len(keys) > most:
            name, groups = (
                unique_name("reduce"),
                [keys[at : at + fan_in] for at in range(0, len(keys), fan_in)],
            )
            keys = [(name, i) for i in range(len(groups))]
            for key, group in zip(keys, groups, strict=True):
                graph[key] = Task(key, partial(combined, combine), *map(TaskRef, group))
        return Tasks(graph, keys, self.workers)


def combined(combine: Combine, *results: Any) -> Any:
    present = [result for result in results if result is not None]
    return reduce(combine, present) if present else None


class Slot(NamedTuple):
    """One thread to run tasks on."""

    plan: MemoryPlan
    worker: str | None = None


class ShardGraph(NamedTuple):
    """The shards of a source, as tasks can take them."""

    graph: dict[Any, Any]  # what must be computed first
    shards: Sequence[Any]  # each a Shard, or a task or reference that gives one
    slots: Sequence[Slot]  # one for each shard
    lengths: Sequence[int] | None = None

    @classmethod
    def along_chunks(
        cls,
        source: ChunkGraph,
        plan: MemoryPlan,
        most_fused: int,
        longest: int,
    ) -> ShardGraph:
        """Shards for one pass, which any thread may take. See `chunk_sizes` for their sizes."""
        sizes = None
        if source.lengths is None:
            groups = [[Slice(chunk, 0, -1, number, None)] for number, chunk in enumerate(source.chunks)]
        else:
            sizes = chunk_sizes(source.lengths, most_fused, longest)
            groups = split(whole_slices(source.chunks, source.lengths), sizes)
        shards = [_pending(group) if source.graph else Shard(group) for group in groups]
        return cls(source.graph, shards, [Slot(plan)] * len(shards), sizes)

    def map(self, name: str, step: Step | TaskRef, suffix: tuple[int, ...] = ()) -> Tasks:
        """`step(shard, plan)` of every shard, under the keys (name, i, *suffix)."""
        graph, keys, workers = dict(self.graph), [], {}
        for i, (shard, slot) in enumerate(zip(self.shards, self.slots, strict=True)):
            keys.append(key := (name, i, *suffix))
            graph[key] = Task(key, _run, step, shard, slot.plan)
            if slot.worker:
                workers[key] = slot.worker
        return Tasks(fused(graph, keys) if self.graph and not workers else graph, keys, workers)


def _run(step: Step, shard: Shard, plan: MemoryPlan) -> Any:
    return step(shard, plan)


def _pending(slices: list[Slice]) -> Task:
    """A shard whose chunks Dask has yet to compute."""
    places = [part._replace(chunk=None) for part in slices]
    return Task(None, partial(_filled, places), *(part.chunk for part in slices))


def _filled(places: list[Slice], *chunks: Chunk) -> Shard:
    pairs = zip(places, chunks, strict=True)
    slices = [part._replace(chunk=c, stop=c.n_rows if part.first is None else part.stop) for part, c in pairs]
    return Shard(slices)
