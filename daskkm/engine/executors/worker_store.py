"""The rows of a Dask graph, kept in the row store of whichever worker computed them.

Dask would hold them as keys and spill the least recently used, which is the worst order for a cyclic scan,
and a task would need all of its shard in memory at once. So Dask holds only a receipt for each chunk, and
the rows last as long as the receipt's key does on that worker.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from distributed import Worker, WorkerPlugin, get_worker
from distributed.core import rpc
from distributed.protocol.pickle import dumps
from distributed.utils import sync

from daskkm.engine.executors.interface import ChunkLost
from daskkm.engine.row_store import RowStore, StoredChunk
from daskkm.io.chunks import Block, Chunk, unique_name

_SECONDS_TO_CONNECT = 3  # A miss costs only a retry, and a dead worker never answers.


class _Holdings(WorkerPlugin):
    def __init__(self) -> None:
        self.stores: WeakValueDictionary[str, RowStore] = WeakValueDictionary()  # one for each fit
        self.chunks: dict[Any, tuple[RowStore, StoredChunk]] = {}

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if finish in ("released", "forgotten"):
            self.chunks.pop(key, None)


_HOLDINGS: WeakKeyDictionary[Worker, _Holdings] = WeakKeyDictionary()
_LENT: WeakValueDictionary[str, Chunk] = WeakValueDictionary()


def lend(chunk: Chunk, worker: Worker) -> WorkerChunk:
    """Other workers can fetch the chunk for as long as something here refers to it."""
    _LENT[key := unique_name("lent")] = chunk
    return WorkerChunk(key, chunk.n_rows, worker.address)


def store_chunk(fit: str, key: Any, room: int, n_chunks: float, row_bytes: int, chunk: Chunk) -> int:
    """The task, with this key, that keeps one of about `n_chunks` on its worker. Returns its length."""
    worker = get_worker()
    holdings = _HOLDINGS.setdefault(worker, _Holdings())
    # Not through the scheduler, which would hand the plugin to every later worker, with daskkm or without.
    worker.loop.add_callback(worker.plugins.setdefault, "daskkm", holdings)
    room -= stored_bytes(worker)
    store = holdings.stores.setdefault(
        fit, RowStore(room if n_chunks * chunk.n_rows * row_bytes <= room else 0)
    )
    holdings.chunks[key] = store, (stored := store.add_chunk(row_bytes, chunk))
    return stored.n_rows


def holdings_of(fit: str, dask_worker: Worker) -> tuple[list[Any], int]:
    """The keys of a fit's chunks on this worker, and the memory that the chunks of all fits take."""
    holdings = _HOLDINGS.get(dask_worker, _Holdings())
    keys = [key for key, (store, _) in list(holdings.chunks.items()) if store is holdings.stores.get(fit)]
    return keys, stored_bytes(dask_worker)


def stored_bytes(worker: Worker) -> int:
    return sum(store.nbytes for store in list(_HOLDINGS.get(worker, _Holdings()).stores.values()))


@dataclass(frozen=True)
class WorkerChunk(Chunk):
    """A chunk in one worker's store. Other workers fetch it from there, a block at a time."""

    key: Any
    length: int
    holder: str

    @property
    def n_rows(self) -> int:
        return self.length

    @property
    def holds_rows(self) -> bool:  # type: ignore[override]
        return bool(get_worker().address == self.holder)

    def is_costly(self, start: int, n_rows: int) -> bool:
        return not self.holds_rows and 8 * self.length > n_rows

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        worker = get_worker()
        while start < stop:
            wanted = self.key, start, stop, block_rows
            block = (
                _next_block(*wanted, worker)
                if self.holds_rows
                else sync(worker.loop, self._fetch, worker, wanted)
            )
            if block is None:
                raise ChunkLost
            start += len(block.rows)
            yield block

    async def _fetch(self, worker: Worker, wanted: tuple[Any, ...]) -> Block | None:
        try:
            async with rpc(
                self.holder, connection_args=worker.connection_args, timeout=_SECONDS_TO_CONNECT
            ) as peer:
                return (await peer.run(function=dumps(_next_block), args=dumps(wanted))).get("result")
        except OSError:
            return None


def _next_block(key: Any, start: int, stop: int, block_rows: int, dask_worker: Worker) -> Block | None:
    _, chunk = _HOLDINGS.get(dask_worker, _Holdings()).chunks.get(key) or (None, _LENT.get(key))
    return None if chunk is None else next(chunk.blocks(start, stop, block_rows))
