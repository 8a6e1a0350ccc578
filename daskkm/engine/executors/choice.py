"""Picks the executor for a call: the current client's workers, or else threads."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

import dask

from daskkm.engine.executors.interface import Executor
from daskkm.engine.executors.threads import Threads
from daskkm.engine.memory import MemoryLimit
from daskkm.io.chunks import Chunk

if TYPE_CHECKING:
    from distributed import Client, Worker

_inherited: list[Client] = []  # by a forked child, in which no thread serves them


@contextmanager
def open_executor(memory_limit: MemoryLimit = None, on_threads: bool = False) -> Iterator[Executor]:
    executor: Executor = Threads(memory_limit)
    if not on_threads and (client := current_client()) is not None:
        from daskkm.engine.executors.workers import Workers  # It imports `distributed`.

        executor = Workers(client)
    with closing(executor):
        yield executor


def current_client() -> Client | None:
    """The client that Dask would compute on, unless this code is itself running in a task."""
    if (distributed := sys.modules.get("distributed")) is None or current_worker():
        return None
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if isinstance(client, distributed.Client) and client not in _inherited else None


def lent(chunk: Chunk) -> Chunk:
    """What a task returns in place of a chunk that stays in its process, for later tasks to read."""
    if (worker := current_worker()) is None:
        return chunk
    from daskkm.engine.executors.worker_store import lend

    return lend(chunk, worker)


def current_worker() -> Worker | None:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.get_worker()
    return None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _inherited.extend(filter(None, [current_client()])))
