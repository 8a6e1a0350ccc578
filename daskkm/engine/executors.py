"""Where shards run: on Dask's threaded scheduler, or on the workers of the current client."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

import dask
import dask.threaded
from dask.utils import parse_bytes

from daskkm.engine.memory import Samples, Shape, available_memory, plan_memory
from daskkm.engine.preflight import check_workers
from daskkm.engine.recipes import Recipe, split
from daskkm.engine.scratch import Scratch
from daskkm.engine.shards import Job, Partial, merge, run_step
from daskkm.engine.tasks import block_rows, thread_count
from daskkm.io.chunks import ArrayChunk, Chunk
from daskkm.io.source import Source

if TYPE_CHECKING:
    from distributed import Client

Combine = Callable[[Any, Any], Any]

SECONDS_WITHOUT_WORKERS = 600
_WORK_PER_THREAD = 400_000  # nanoseconds of scanning that repay one more thread


class Executor(Protocol):
    n_rows: int

    def run(self, phase: str, job: Job, combine: Combine) -> Partial:
        """Run the job's step on every shard, and combine the results in order."""

    def parcels(self, n_bytes: int) -> int:
        """In how many parts a stash of this size must come to the driver. If one, it may stay in memory."""

    def close(self) -> None:
        """Let go of all that was cached."""


def current_client() -> Client | None:
    """The client that Dask would compute on, unless this code is itself running in a task."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    with suppress(ValueError):
        distributed.get_worker()
        return None
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if isinstance(client, distributed.Client) else None


def check_cluster(source: Source) -> None:
    """If there is a cluster, fail early unless its workers have daskkm and can reach the data."""
    if (client := current_client()) is not None:
        worker_threads(client)
        check_workers(client, source.chunks().chunks[0].check if source.files else None)


def worker_threads(client: Client) -> dict[str, int]:
    """Each worker's threads. If there is no worker, wait for one, but not for ever."""
    while not (threads := client.nthreads()):
        try:
            client.wait_for_workers(1, timeout=SECONDS_WITHOUT_WORKERS)
        except TimeoutError:
            raise TimeoutError(
                f"The cluster has had no workers for {SECONDS_WITHOUT_WORKERS} seconds."
            ) from None
    return threads


def open_executor(source: Source, k: int, memory_limit: int | str | None, samples: Samples) -> Executor:
    itemsize = source.dtype.itemsize
    shape = Shape(source.n_rows or 2**40, source.n_features, itemsize, k, source.reader_bytes, samples)
    if (client := current_client()) is not None:
        from daskkm.engine.workers import Workers

        check_cluster(source)
        return Workers(client, source, shape)

    if memory_limit is not None:
        limit, where = _bytes(memory_limit), "memory_limit"
    else:
        limit, where = available_memory() // 2, "half of the available memory"
    if source.lazy:
        unstashed = shape._replace(
            samples=Samples(samples.plain)
        )  # The stash's size waits for the row count.
        room = plan_memory(limit // 2, thread_count(), unstashed, with_driver=True, where=where).room
        chunks, held = _evaluate_once(source, room * thread_count())
        return Threads(chunks, shape, limit - held, where)
    return Threads(
        source.chunks().chunks, shape, limit, where, remote=any(x.storage.remote for x in source.listings)
    )


def _bytes(memory_limit: int | str) -> int:
    try:
        return parse_bytes(memory_limit)
    except (ValueError, AttributeError, OverflowError):
        raise ValueError(f'memory_limit must be a size such as "2GB"; got {memory_limit!r}.') from None


class Threads:
    def __init__(
        self, chunks: Sequence[Chunk], shape: Shape, limit: int = 2**60, where: str = "", remote: bool = False
    ) -> None:
        lengths = [chunk.n_rows for chunk in chunks]
        self.n_rows = sum(lengths)
        work = self.n_rows * (8 + shape.n_features + shape.k * (shape.n_features + 4) // 100)
        threads = max(1, min(thread_count(), work // _WORK_PER_THREAD + len(chunks) // 16))
        self._plan = plan_memory(
            limit, threads, shape._replace(n_rows=self.n_rows), with_driver=True, where=where
        )
        self._cancelled = threading.Event()
        self._recipes = [
            Recipe([span._replace(chunk=chunks[span.chunk]) for span in spans], remote, True, self._cancelled)
            for spans in (split(lengths, self._plan.threads) if self.n_rows else [])
        ]

    def run(self, phase: str, job: Job, combine: Combine) -> Partial:
        tasks = [partial(run_step, job, recipe, self._plan) for recipe in self._recipes]
        return merge(combine, *run_on_threads(phase, tasks))

    def parcels(self, n_bytes: int) -> int:
        return -(-n_bytes // self._plan.stash_room)

    def close(self) -> None:
        self._cancelled.set()
        self._recipes = []


def run_on_threads(name: str, tasks: Sequence[Callable[[], Any]]) -> Sequence[Any]:
    if len(tasks) <= 1:
        return [task() for task in tasks]
    graph = {(name, i): (task,) for i, task in enumerate(tasks)}
    return dask.threaded.get(graph, list(graph))


def _evaluate_once(source: Source, room: int) -> tuple[list[Chunk], int]:
    """Compute a Dask collection into memory as far as `room` goes, and the rest onto scratch disk."""
    lock, held, scratch = threading.Lock(), 0, Scratch()

    def keep(chunk: Chunk) -> list[Chunk]:
        nonlocal held
        kept: list[Chunk] = []
        for block in chunk.blocks(0, chunk.n_rows, 4 * block_rows(source.n_features)):
            size = block.rows.nbytes + 8 * len(block.rows) * source.weighted
            with lock:
                fits = held + size <= room
                held += size * fits
            kept.append(ArrayChunk(block.rows, source.dtype, block.weights) if fits else scratch.write(block))
        return kept

    tasks = [
        dask.delayed(keep, name="read", pure=False)(chunk)
        for chunk in import_module("daskkm.io.dask_collections").delayed_chunks(source.chunks())
    ]
    return [chunk for kept in dask.compute(*tasks, scheduler="threads") for chunk in kept], held
