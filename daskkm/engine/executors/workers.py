"""Runs tasks on a cluster. A fit has one shard for each worker thread, pinned while the worker lasts."""

from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef
from distributed import Client, Future

from daskkm.engine.executors import connection
from daskkm.engine.executors.evaluation import Evaluation
from daskkm.engine.executors.interface import Executor, NeedsOf
from daskkm.engine.executors.preflight import check_workers
from daskkm.engine.executors.worker_store import ChunkLost
from daskkm.engine.graphs import FAN_IN, Combine, ShardGraph, Slot, Step, Tasks
from daskkm.engine.memory import Needs, available_memory, plan_memory
from daskkm.engine.shards import Shard, Slice, equal_sizes, split, split_by_holder, whole_slices
from daskkm.io.chunks import ChunkGraph, unique_name

_LARGEST_INLINE_STEP = 2**22  # bytes; the scheduler would hold and copy a larger one for each task
_LARGE_TASK_BYTES = 2**24
_MOST_ATTEMPTS = 10  # at one step


class Workers(Executor):
    is_shared = True

    def __init__(self, client: Client) -> None:
        self._client = client
        self._source = ChunkGraph({}, [], None)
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
        are_large = self._needs is not None and self._needs.task_bytes > _LARGE_TASK_BYTES
        for _ in range(_MOST_ATTEMPTS):
            self._follow_the_workers()
            try:
                with self._shipped(step) as (shipped, graph):
                    tasks = self._shards._replace(graph=self._shards.graph | graph).map(
                        unique_name(phase), shipped
                    )
                    return self.compute(tasks.reduced(combine, are_large) if combine else tasks)
            except (ChunkLost, CancelledError):  # Rows or centres were lost with a worker.
                self._placed_on = {}
        raise OSError(connection.LOST_DATA)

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

    @contextmanager
    def _shipped(self, step: Step) -> Iterator[tuple[Step | TaskRef, dict[Any, Any]]]:
        """Where the step is large or the tasks are many, workers pass it to each other."""
        if connection.pickled_size(step) > _LARGEST_INLINE_STEP:
            future = connection.scatter(self._client, step)
            try:
                yield TaskRef(future.key), {}
            finally:
                future.release()
        elif len(self._shards.shards) > FAN_IN:
            key = unique_name("centers")
            yield TaskRef(key), {key: DataNode(key, step)}
        else:
            yield step, {}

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


def _identity(slot: Slot, slices: list[Slice]) -> tuple[Any, ...]:
    return slot.worker, *slices
