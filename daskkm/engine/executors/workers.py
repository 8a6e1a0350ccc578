"""Runs tasks on a cluster.

A fit has one shard for each worker thread, pinned while the worker lasts. A round is one task for each
worker, so the scheduler's work does not grow with the threads.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef
from distributed import Client, Future

from daskkm.engine.executors import connection
from daskkm.engine.executors.evaluation import Evaluation
from daskkm.engine.executors.interface import (
    MOST_ATTEMPTS,
    ChunkLost,
    Executor,
    Job,
    NeedsOf,
    T,
    tasks_for_each,
)
from daskkm.engine.executors.preflight import check_workers
from daskkm.engine.executors.worker_threads import run_jobs, run_on_shards
from daskkm.engine.graphs import FAN_IN, Combine, ProcessStep, ShardGraph, Slot, Step, Tasks, combined
from daskkm.engine.memory import MemoryPlan, Needs, available_memory, plan_memory
from daskkm.engine.shards import Shard, Slice, equal_sizes, split, split_by_holder, whole_slices
from daskkm.io.chunks import ChunkGraph, unique_name

_LARGEST_INLINE_STEP = 2**22  # bytes; the scheduler would hold and copy a larger one for each task
_LARGE_TASK_BYTES = 2**24


class Workers(Executor):
    is_shared = True

    def __init__(self, client: Client) -> None:
        self._client = client
        self._source = ChunkGraph({}, [], None)
        self._shards = ShardGraph({}, [], [])
        self._threads: dict[str, int] = {}  # of the workers that have been checked
        self._needs: Needs | None = None  # once the rows are persisted
        self._evaluation: Evaluation | None = None
        self._placed_on: dict[str, int] = {}
        self._futures: dict[Any, Future] = {}  # of the shards

    def slots(self, needs: Needs) -> list[Slot]:
        threads, limits = self._checked_threads(), connection.usable_memory(self._client)
        slots = []
        for worker in sorted(threads):
            limit = limits.get(worker, min(limits.values(), default=2**30))  # It may have just left.
            where = f"the memory that worker {worker} has left for data"
            plan = plan_memory(limit, threads[worker], needs.on_a_worker(), where)
            slots += [Slot(plan, worker)] * plan.threads
        return slots

    def compute(self, tasks: Tasks) -> Sequence[Any]:
        if not self._threads:
            self._checked_threads()
        futures = connection.submit(self._client, tasks)
        try:
            return connection.gather(self._client, futures)
        finally:
            connection.release(futures)

    def stream(self, source: ChunkGraph, needs_of: NeedsOf, holds_results: bool = False) -> ShardGraph:
        self._source, self._threads = source, {}
        return super().stream(source, needs_of, holds_results)

    def persist(self, source: ChunkGraph, needs_of: NeedsOf, on_driver: bool = False) -> None:
        self._source, self._threads = ChunkGraph({}, [], None) if on_driver else source, {}
        lengths = source.lengths
        if source.graph or on_driver:
            needs = needs_of(sum(lengths or [1]))
            self._evaluation = Evaluation(self._client, source, needs.row_bytes, self.slots(needs))
            lengths = self._evaluation.lengths
        assert lengths is not None
        self.n_rows = sum(lengths)
        self._needs = needs_of(self.n_rows)

    def map(self, phase: str, step: Step, combine: Combine | None = None) -> Sequence[Any]:
        if self._needs is None:
            return self._retried(step, partial(self._on_each_shard, phase, combine))
        on_workers = partial(self._on_each_worker, phase, combine)
        results = self._retried(partial(_on_shards, step, combine), on_workers)
        return results if combine else list(chain.from_iterable(results))

    def map_processes(self, phase: str, step: ProcessStep) -> Sequence[Any]:
        return self._retried(step, partial(self._on_each_worker, phase, None))

    def spread(self, phase: str, jobs: Sequence[Job]) -> Sequence[Any]:
        for _ in range(MOST_ATTEMPTS):
            self._follow_the_workers()
            plans, name = self._plans(), unique_name(phase)
            shares = _shared_out(jobs, plans)
            with ExitStack() as stack:
                graph = {}
                for i, (worker, numbers) in enumerate(shares.items()):
                    runs: Any = [jobs[number].run for number in numbers]
                    if connection.pickled_size(runs) * len(shares) > _LARGEST_INLINE_STEP:
                        runs = stack.enter_context(self._scattered(runs, worker))
                    graph[name, i] = Task((name, i), run_jobs, plans[worker], runs)
                with suppress(CancelledError):  # Jobs were lost with a worker.
                    results = self.compute(Tasks(graph, list(graph), dict(zip(graph, shares, strict=True))))
                    found = dict(zip(chain(*shares.values()), chain(*results), strict=True))
                    return [found[number] for number in range(len(jobs))]
        raise OSError(connection.LOST_DATA)

    def map_each(self, phase: str, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """A large function goes to each worker once."""
        if not items:
            return []
        results = self._retried(function, lambda shipped, graph: tasks_for_each(phase, shipped, items, graph))
        return list(chain.from_iterable(results))

    def n_parts(self, n_bytes: int) -> int:
        self._follow_the_workers()
        on_driver = available_memory() // 4
        on_worker = max(2**22, min(slot.plan.room * slot.plan.threads for slot in self._shards.slots) // 4)
        if n_bytes <= min(on_driver, on_worker * len(self._placed_on)):
            return 1
        return -(-n_bytes // min(on_driver, on_worker))

    def close(self) -> None:
        connection.release(list(self._futures.values()))
        self._futures = {}
        if self._evaluation:
            self._evaluation.close()
        super().close()

    def _checked_threads(self) -> dict[str, int]:
        """Each worker's threads. A newcomer must have daskkm, and be able to reach the data."""
        threads = connection.worker_threads(self._client)
        if threads.keys() - self._threads.keys():
            is_direct = self._source.chunks and not self._source.graph
            check_workers(self._client, self._source.chunks[0].check if is_direct else None)
        self._threads = threads
        return threads

    def _plans(self) -> dict[str, MemoryPlan]:
        return {str(slot.worker): slot.plan for slot in self._shards.slots}

    def _retried(self, step: Any, tasks_for: Callable[[Any, dict[Any, Any]], Tasks]) -> Sequence[Any]:
        for _ in range(MOST_ATTEMPTS):
            self._follow_the_workers()
            try:
                with self._shipped(step) as (shipped, graph):
                    return self.compute(tasks_for(shipped, graph))
            except (ChunkLost, CancelledError):  # Rows or centres were lost with a worker.
                self._placed_on = {}
        raise OSError(connection.LOST_DATA)

    def _on_each_shard(self, phase: str, combine: Combine | None, step: Any, graph: dict[Any, Any]) -> Tasks:
        tasks = self._shards._replace(graph=self._shards.graph | graph).map(unique_name(phase), step)
        return tasks.reduced(combine) if combine else tasks

    def _on_each_worker(self, phase: str, combine: Combine | None, step: Any, graph: dict[Any, Any]) -> Tasks:
        name, pins, (_, shards, slots, _) = unique_name(phase), {}, self._shards
        for i, (worker, plan) in enumerate(self._plans().items()):
            own = [shard for shard, slot in zip(shards, slots, strict=True) if slot.worker == worker]
            graph[name, i], pins[name, i] = Task((name, i), run_on_shards, plan, step, *own), worker
        tasks = Tasks(graph, list(pins), pins)
        are_large = self._needs is not None and self._needs.task_bytes > _LARGE_TASK_BYTES
        return tasks.reduced(combine, are_large) if combine else tasks

    @contextmanager
    def _shipped(self, step: Any) -> Iterator[tuple[Any, dict[Any, Any]]]:
        """Where the step is large or the tasks are many, workers pass it to each other."""
        n_tasks = len(self._shards.shards if self._needs is None else self._plans())
        if connection.pickled_size(step) > _LARGEST_INLINE_STEP:
            with self._scattered(step) as reference:
                yield reference, {}
        elif n_tasks > FAN_IN:
            key = unique_name("centers")
            yield TaskRef(key), {key: DataNode(key, step)}
        else:
            yield step, {}

    @contextmanager
    def _scattered(self, value: Any, worker: str | None = None) -> Iterator[TaskRef]:
        future = connection.scatter(self._client, value, worker)
        try:
            yield TaskRef(future.key)
        finally:
            future.release()

    def _follow_the_workers(self) -> None:
        """Share persisted rows among the present workers. A shard that stays as it was keeps its cache."""
        if self._needs is None or connection.worker_threads(self._client) == self._placed_on:
            return
        slots = self.slots(self._needs)
        self._placed_on = self._threads
        if self._evaluation:
            held, held_bytes = self._evaluation.holdings()
            groups = split_by_holder(held, [str(slot.worker) for slot in slots])
            slots = [
                slot._replace(plan=slot.plan.less(held_bytes.get(str(slot.worker), 0))) for slot in slots
            ]
        else:
            lengths = self._source.lengths or []
            groups = split(whole_slices(self._source.chunks, lengths), equal_sizes(lengths, len(slots)))
        placed = {
            _identity(slot, group): (slot, group) for slot, group in zip(slots, groups, strict=False) if group
        }
        new = {identity: unique_name("shard") for identity in placed if identity not in self._futures}
        graph = {key: Task(key, partial(Shard, placed[identity][1])) for identity, key in new.items()}
        pins = {key: identity[0] for identity, key in new.items()}
        futures = self._futures | dict(
            zip(new, connection.submit(self._client, Tasks(graph, list(graph), pins)), strict=True)
        )
        connection.release([future for identity, future in futures.items() if identity not in placed])
        self._futures = {identity: futures[identity] for identity in placed}
        shards = [TaskRef(future.key) for future in self._futures.values()]
        self._shards = ShardGraph({}, shards, [slot for slot, _ in placed.values()])
        self.n_processes = len(self._plans())


def _identity(slot: Slot, slices: list[Slice]) -> tuple[Any, ...]:
    return slot.worker, *slices


def _on_shards(step: Step, combine: Combine | None, each: Callable[[Step], Sequence[Any]]) -> Any:
    return combined(combine, *each(step)) if combine else each(step)


def _shared_out(jobs: Sequence[Job], plans: dict[str, MemoryPlan]) -> dict[str, list[int]]:
    """The costliest job first, each to the worker whose threads have the least to do."""
    loads = dict.fromkeys(plans, 0.0)
    shares: dict[str, list[int]] = {}
    for number in sorted(range(len(jobs)), key=lambda number: -jobs[number].cost):
        worker = min(loads, key=loads.__getitem__)
        loads[worker] += jobs[number].cost / plans[worker].threads
        shares.setdefault(worker, []).append(number)
    return shares
