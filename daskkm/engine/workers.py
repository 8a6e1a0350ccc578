"""Runs shards on a cluster: one task for each worker thread in each iteration, reduced in a tree."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any

import dask
import numpy as np
from distributed import Client, Future, Worker, wait

from daskkm.engine.executors import Combine, worker_threads
from daskkm.engine.memory import MemoryPlan, Shape, available_memory, plan_memory
from daskkm.engine.preflight import check_workers
from daskkm.engine.recipes import Recipe, Span, split
from daskkm.engine.shards import Job, Partial, merge, run_step
from daskkm.engine.tasks import block_rows, unique_name
from daskkm.io.chunks import ArrayChunk, Chunk
from daskkm.io.source import Source

_FAN_IN = 8
_SECONDS_BETWEEN_LOOKS = 5
_SPILL_SHARE = 0.68  # of a worker's limit: Dask starts to spill at 70%, and pauses the worker at 80%
_IMPORT_BYTES = 260_000_000  # Dask, Arrow, Numba and the compiled kernels
_LARGEST_KEY = 2**27  # of rows that Dask holds, so that it can spill them one key at a time


class Workers:
    def __init__(self, client: Client, source: Source, shape: Shape) -> None:
        self._client, self._remote = client, any(x.storage.remote for x in source.listings)
        self._threads: dict[str, int] = {}
        self._slots: list[tuple[str, MemoryPlan, Future]] = []
        self._recipes: dict[Any, Future] = {}
        self._lengths: list[int] = []  # of recipes that hold their rows
        self._chunks: Sequence[Chunk] = []  # unless the recipes hold the rows

        if source.lazy or source.in_memory:
            self._hand_over(source, shape)
        else:
            self._chunks = source.chunks().chunks
            self.n_rows = sum(chunk.n_rows for chunk in self._chunks)
        self._shape = shape._replace(n_rows=self.n_rows)

    def run(self, phase: str, job: Job, combine: Combine) -> Partial:
        if (threads := worker_threads(self._client)) != self._threads:
            self._place(threads)
        # Past a few tasks, the workers pass the centres to each other, and the driver sends them once.
        shipped = job if len(self._slots) <= _FAN_IN else self._submit("centers", _constant(job))
        futures = [
            self._submit(phase, run_step, shipped, recipe, plan, True, worker=worker)
            for worker, plan, recipe in self._slots
        ]
        while len(futures) > _FAN_IN:
            starts = range(0, len(futures), _FAN_IN)
            futures = [self._submit("reduce", merge, combine, *futures[at : at + _FAN_IN]) for at in starts]
        try:
            return merge(combine, *self._gather(futures))
        finally:
            for future in futures:  # An error's traceback would keep them, and their shards, alive.
                future.release()

    def parcels(self, n_bytes: int) -> int:
        if not self._slots:
            self._place(worker_threads(self._client))
        on_driver, on_worker = (
            available_memory() // 4,
            min(plan.room * plan.threads for _, plan, _ in self._slots) // 4,
        )
        if n_bytes <= min(on_driver, on_worker * len(self._threads)):
            return 1
        return -(-n_bytes // min(on_driver, on_worker))

    def close(self) -> None:
        for recipe in self._recipes.values():
            recipe.release()
        self._recipes, self._slots = {}, []

    def _gather(self, futures: list[Future]) -> list[Any]:
        """Unlike `Client.gather`, this gives up if every worker is gone for good."""
        while True:
            try:
                wait(futures, timeout=_SECONDS_BETWEEN_LOOKS)
                return self._client.gather(futures)
            except TimeoutError:
                if all(future.done() for future in futures):
                    return self._client.gather(futures)
                worker_threads(self._client)

    def _submit(
        self, name: str, function: Callable[..., Any], *args: Any, worker: str | None = None
    ) -> Future:
        """Pinned loosely, so that a task outlives its worker."""
        pinning = {"workers": [worker], "allow_other_workers": True} if worker else {}
        return self._client.submit(function, *args, key=unique_name(name), **pinning)

    def _place(self, threads: dict[str, int]) -> None:
        """Share the rows among the present workers. A shard that stays as it was keeps its cache."""
        if self._threads and threads.keys() - self._threads.keys():  # Newcomers have not been checked.
            check_workers(self._client, self._chunks[0].check if self._chunks else None)
        limits = self._client.run(_usable_memory, on_error="ignore")
        plans = {
            worker: plan_memory(
                limits.get(worker, min(limits.values(), default=2**30)),
                threads[worker],
                self._shape,
                with_driver=False,
                where=f"the memory that worker {worker} has left for data",
            )
            for worker in threads
        }
        places = [worker for worker in sorted(plans) for _ in range(plans[worker].threads)]
        if self._chunks:
            old, self._recipes = self._recipes, {}
            for worker, spans in zip(
                places, split([p.n_rows for p in self._chunks], len(places)), strict=False
            ):
                key = (worker, spans[0], spans[-1])
                recipe = Recipe(
                    [span._replace(chunk=self._chunks[span.chunk]) for span in spans], self._remote
                )
                self._recipes[key] = old.get(key) or self._submit("shard", _constant(recipe), worker=worker)
        elif len(self._recipes) < min(len(places), self.n_rows):
            self._regroup(list(self._recipes.values()), self._lengths, places, self._shape)
        per_thread = -(-len(self._recipes) // len(places))
        self._slots = []
        for i, future in enumerate(self._recipes.values()):
            worker = places[i % len(places)]
            plan = plans[worker]
            plan = plan._replace(room=plan.room // per_thread, threads=plan.threads * per_thread)
            self._slots.append((worker, plan, future))
        self._threads = threads

    def _hand_over(self, source: Source, shape: Shape) -> None:
        """Compute the input once, and merge its chunks into a few keys that Dask can recompute and spill."""
        if source.lazy:
            delayed = import_module("daskkm.io.dask_collections").delayed_chunks(source.chunks())
        else:
            delayed = [dask.delayed(_constant(part), name=unique_name("rows"))() for part in _copies(source)]
        chunks = self._client.compute(delayed)
        lengths = self._client.gather(
            self._client.map(attrgetter("n_rows"), chunks, key=unique_name("count"))
        )
        self.n_rows = sum(lengths)
        places = [w for w, count in sorted(worker_threads(self._client).items()) for _ in range(count)]
        if self.n_rows:
            self._regroup(chunks, lengths, places, shape)

    def _regroup(self, parts: list[Future], lengths: list[int], places: list[str], shape: Shape) -> None:
        per_thread = -(-self.n_rows * shape.n_features * shape.itemsize // (_LARGEST_KEY * len(places)))
        self._recipes, self._lengths = {}, []
        for i, spans in enumerate(split(lengths, per_thread * len(places))):
            gather = partial(_gather_rows, spans, shape.n_features)
            needed = [parts[span.chunk] for span in spans]
            self._recipes[i] = self._submit("read", gather, *needed, worker=places[i % len(places)])
            self._lengths.append(sum(span.stop - span.start for span in spans))


def _constant(value: Any) -> Callable[[], Any]:
    """A task that gives `value`, opaque to Dask. Unlike scattered data, it survives its worker."""
    return partial(_identity, value)


def _identity(value: Any) -> Any:
    return value


def _copies(source: Source) -> list[Chunk]:
    return [
        ArrayChunk(block.rows, source.dtype, block.weights)
        for chunk in source.chunks().chunks
        for block in chunk.blocks(0, chunk.n_rows, 4 * block_rows(source.n_features))
    ]


def _gather_rows(spans: list[Span], n_features: int, *parts: Chunk | Recipe) -> Recipe:
    chunks = [part.spans[0].chunk if isinstance(part, Recipe) else part for part in parts]
    blocks = [
        block
        for span, chunk in zip(spans, chunks, strict=True)
        for block in chunk.blocks(span.start, span.stop, block_rows(n_features))
    ]
    rows = np.concatenate([block.rows for block in blocks])
    weights = None if blocks[0].weights is None else np.concatenate([block.weights for block in blocks])
    span = Span(ArrayChunk(rows, rows.dtype, weights), 0, len(rows), spans[0].first + spans[0].start)
    return Recipe([span], nbytes=rows.nbytes + 8 * len(rows) * (weights is not None))


def _usable_memory(dask_worker: Worker) -> int:
    limit = dask_worker.memory_manager.memory_limit
    return int(limit * _SPILL_SHARE) - _IMPORT_BYTES if limit else available_memory() // 4
