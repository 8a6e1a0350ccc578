"""Where shards run: on Dask's threaded scheduler, or on the workers of the current client."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import dask
import dask.threaded
from dask.utils import parse_bytes

from daskkm.data.dataset import Dataset
from daskkm.data.pieces import ArrayPiece, Piece
from daskkm.data.tasks import block_rows, thread_count
from daskkm.engine.memory import Samples, Shape, available_memory, plan_memory
from daskkm.engine.preflight import check_workers
from daskkm.engine.recipes import Recipe, split
from daskkm.engine.scratch import Scratch
from daskkm.engine.shards import Job, Partial, merge, run_step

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


def check_cluster(dataset: Dataset) -> None:
    """If there is a cluster, fail early unless its workers have daskkm and can reach the data."""
    if (client := current_client()) is not None:
        worker_threads(client)
        check_workers(client, dataset.pieces()[0].check if dataset.files else None)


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


def open_executor(dataset: Dataset, k: int, memory_limit: int | str | None, samples: Samples) -> Executor:
    itemsize = dataset.dtype.itemsize
    shape = Shape(dataset.n_rows or 2**40, dataset.n_features, itemsize, k, dataset.reader_bytes, samples)
    if (client := current_client()) is not None:
        from daskkm.engine.workers import Workers

        check_cluster(dataset)
        return Workers(client, dataset, shape)

    if memory_limit is not None:
        limit, where = _bytes(memory_limit), "memory_limit"
    else:
        limit, where = available_memory() // 2, "half of the available memory"
    if dataset.lazy:
        unstashed = shape._replace(
            samples=Samples(samples.plain)
        )  # The stash's size waits for the row count.
        room = plan_memory(limit // 2, thread_count(), unstashed, with_driver=True, where=where).room
        pieces, held = _evaluate_once(dataset, room * thread_count())
        return Threads(pieces, shape, limit - held, where)
    return Threads(dataset.pieces(), shape, limit, where, remote=dataset.remote)


def _bytes(memory_limit: int | str) -> int:
    try:
        return parse_bytes(memory_limit)
    except (ValueError, AttributeError, OverflowError):
        raise ValueError(f'memory_limit must be a size such as "2GB"; got {memory_limit!r}.') from None


class Threads:
    def __init__(
        self, pieces: Sequence[Piece], shape: Shape, limit: int = 2**60, where: str = "", remote: bool = False
    ) -> None:
        lengths = [piece.n_rows for piece in pieces]
        self.n_rows = sum(lengths)
        work = self.n_rows * (8 + shape.n_features + shape.k * (shape.n_features + 4) // 100)
        threads = max(1, min(thread_count(), work // _WORK_PER_THREAD + len(pieces) // 16))
        self._plan = plan_memory(
            limit, threads, shape._replace(n_rows=self.n_rows), with_driver=True, where=where
        )
        self._cancelled = threading.Event()
        self._recipes = [
            Recipe([span._replace(piece=pieces[span.piece]) for span in spans], remote, True, self._cancelled)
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


def _evaluate_once(dataset: Dataset, room: int) -> tuple[list[Piece], int]:
    """Compute a Dask collection into memory as far as `room` goes, and the rest onto scratch disk."""
    lock, held, scratch = threading.Lock(), 0, Scratch()

    def keep(piece: Piece) -> list[Piece]:
        nonlocal held
        kept: list[Piece] = []
        for block in piece.blocks(0, piece.n_rows, 4 * block_rows(dataset.n_features)):
            size = block.rows.nbytes + 8 * len(block.rows) * dataset.weighted
            with lock:
                fits = held + size <= room
                held += size * fits
            kept.append(
                ArrayPiece(block.rows, dataset.dtype, block.weights) if fits else scratch.write(block)
            )
        return kept

    tasks = [dask.delayed(keep, name="read", pure=False)(piece) for piece in dataset.delayed_pieces()]
    return [piece for kept in dask.compute(*tasks, scheduler="threads") for piece in kept], held
