"""The driver's calls to a cluster. None of them waits for ever on workers that are gone."""

import asyncio
import concurrent.futures
import socket
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from distributed import Client, Future, Worker
from distributed.protocol.pickle import dumps

from daskkm.engine.cache import CACHE
from daskkm.engine.executors.worker_store import stored_bytes
from daskkm.engine.graphs import Tasks
from daskkm.engine.memory import available_memory
from daskkm.io.chunks import unique_name

SECONDS_WITHOUT_WORKERS = 600
LOST_DATA = (
    "Data was lost with a worker and cannot be computed again, as happens to chunks that were scattered. "
    "Make the collection anew, from files or from tasks, and find out why workers stop."
)

_SECONDS_BETWEEN_LOOKS = 5
_SPILL_SHARE, _PAUSE_SHARE = 0.68, 0.77  # of a worker's limit: Dask spills at 70%, and pauses at 80%
_IMPORT_BYTES = 260_000_000  # Dask, Arrow, Numba and the compiled kernels


def worker_threads(client: Client) -> dict[str, int]:
    """Each worker's threads. If there is no worker, wait for one."""
    while not (threads := client.nthreads()):
        demand = client.submit(int, key=unique_name("start"))  # An adaptive cluster grows only for tasks.
        try:
            client.wait_for_workers(1, timeout=SECONDS_WITHOUT_WORKERS)
        except TimeoutError:
            raise TimeoutError(
                f"The cluster has had no workers for {SECONDS_WITHOUT_WORKERS} seconds."
            ) from None
        finally:
            demand.release()
    return threads


def usable_memory(client: Client) -> dict[str, int]:
    """What each worker can give to rows. Those without a limit share half of what their host has free."""
    answers = client.run(_describe_memory, on_error="ignore")
    on_host = Counter(host for host, _, _ in answers.values())
    return {
        worker: available // 2 // on_host[host] if usable is None else usable
        for worker, (host, usable, available) in answers.items()
    }


def _describe_memory(dask_worker: Worker) -> tuple[str, int | None, int]:
    usable = None
    if limit := dask_worker.memory_manager.memory_limit:
        nominal = int(limit * _SPILL_SHARE) - _IMPORT_BYTES
        # Other libraries, and what their allocators have not handed back, can take more than is allowed for.
        accounted = dask_worker.state.nbytes + stored_bytes(dask_worker) + CACHE.nbytes
        unaccounted = psutil.Process().memory_info().rss - accounted
        usable = min(nominal, max(int(limit * _PAUSE_SHARE) - unaccounted, nominal // 2))
    return socket.gethostname(), usable, available_memory()


def submit(client: Client, tasks: Tasks) -> list[Future]:
    """In one message. Tasks are pinned loosely, so that they outlive their worker."""
    pinned = {key: tasks.graph[key] for key in tasks.workers}
    pins = {
        "workers": {key: [worker] for key, worker in tasks.workers.items()}.get,
        "allow_other_workers": True,
    }
    layers = {
        "pinned": MaterializedLayer(pinned, annotations=pins),
        "free": MaterializedLayer({key: task for key, task in tasks.graph.items() if key not in pinned}),
    }
    return client.get(HighLevelGraph(layers, {"pinned": set(), "free": {"pinned"}}), tasks.keys, sync=False)


def scatter(client: Client, value: Any, worker: str | None = None) -> Future:
    """Send a large value past the scheduler's memory. It is lost if its worker dies."""
    name = unique_name("rows" if worker else "centers")
    if worker:
        with suppress(KeyError, OSError):  # It has left or paused, and another will do.
            return client.scatter({name: value}, workers=[worker], timeout=_SECONDS_BETWEEN_LOOKS)[name]
    return client.scatter({name: value}, timeout=SECONDS_WITHOUT_WORKERS)[name]


def gather(client: Client, futures: Sequence[Future]) -> list[Any]:
    """Unlike `Client.gather`, this gives up if every worker is gone for good."""
    loop: Any = client.loop
    results = asyncio.run_coroutine_threadsafe(client.gather(futures, asynchronous=True), loop.asyncio_loop)
    try:
        while not concurrent.futures.wait([results], _SECONDS_BETWEEN_LOOKS).done:
            worker_threads(client)
        return results.result()
    finally:
        results.cancel()


def release(futures: Sequence[Future]) -> None:
    """At once: an error's traceback would keep them, and all that they hold, alive."""
    for future in futures:
        future.release()


def pickled_size(value: Any) -> int:
    buffers: list[Any] = []
    return len(dumps(value, buffer_callback=buffers.append)) + sum(memoryview(b).nbytes for b in buffers)
