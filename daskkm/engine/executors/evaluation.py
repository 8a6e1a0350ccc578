"""Gets rows that workers cannot read for themselves into their row stores, and again if they are lost."""

import math
from collections.abc import Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from dask.task_spec import Task, TaskRef
from distributed import Client, Future

from daskkm.engine.executors import connection
from daskkm.engine.executors.worker_store import WorkerChunk, holdings_of, store_chunk
from daskkm.engine.fusion import fused
from daskkm.engine.graphs import Slot, Tasks
from daskkm.engine.row_store import RowStore
from daskkm.engine.shards import Slice, chunk_sizes, split, whole_slices
from daskkm.io.chunks import ChunkGraph, unique_name

_STORE_SHARE = 0.6  # of a worker's room; the rest is for bounds and samples
_MESSAGE_BYTES = 2**24
_MOST_ATTEMPTS = 5


class Evaluation:
    """Of a Dask graph, or of chunks that only the driver can read."""

    def __init__(self, client: Client, source: ChunkGraph, row_bytes: int, slots: Sequence[Slot]) -> None:
        self._client, self._source, self._row_bytes, self._name = (
            client,
            source,
            row_bytes,
            unique_name("rows"),
        )
        self._receipts: dict[int, Future] = {}
        self._lengths: dict[int, int] = {}
        self._room = int(_STORE_SHARE * min(slot.plan.room * slot.plan.threads for slot in slots))
        self._parts: Sequence[Any] = source.chunks
        if not source.graph:
            lengths = source.lengths or []
            longest = max(1, min(_MESSAGE_BYTES // row_bytes, -(-sum(lengths) // len(slots))))
            groups = split(whole_slices(source.chunks, lengths), chunk_sizes(lengths, 0, longest))
            self._parts = [part for (part,) in groups]
        self._per_worker = len(self._parts) / len({slot.worker for slot in slots})
        try:
            self.holdings()
        except BaseException:
            self.close()
            raise

    @property
    def lengths(self) -> list[int]:
        return [self._lengths[number] for number in range(len(self._parts))]

    def holdings(self) -> tuple[dict[str, list[Slice]], dict[str, int]]:
        """Each worker's rows, and the memory that they take there. What no worker has is evaluated first."""
        for _ in range(_MOST_ATTEMPTS):
            self._await_receipts()
            answers = self._client.run(holdings_of, self._name, on_error="ignore")
            holders = {key: worker for worker, (keys, _) in answers.items() for key in keys}
            keys = {
                number: receipt.key for number, receipt in self._receipts.items() if number in self._lengths
            }
            if lost := [number for number in range(len(self._parts)) if keys.get(number) not in holders]:
                connection.release(
                    [self._receipts.pop(number) for number in lost if number in self._receipts]
                )
                (self._evaluate if self._source.graph else self._send)(lost)
                continue
            chunks = [WorkerChunk(keys[i], length, holders[keys[i]]) for i, length in enumerate(self.lengths)]
            held: dict[str, list[Slice]] = {}
            for part in whole_slices(chunks, self.lengths):
                held.setdefault(part.chunk.holder, []).append(part)
            return held, {worker: n_bytes for worker, (_, n_bytes) in answers.items()}
        raise OSError(connection.LOST_DATA)

    def close(self) -> None:
        connection.release(list(self._receipts.values()))
        self._receipts = {}

    def _evaluate(self, numbers: list[int]) -> None:
        name = unique_name("read")
        graph = {(name, i): self._storing((name, i), self._parts[i]) for i in numbers}
        receipts = connection.submit(
            self._client, Tasks(fused(self._source.graph | graph, list(graph)), list(graph))
        )
        self._receipts |= zip(numbers, receipts, strict=True)

    def _send(self, numbers: list[int]) -> None:
        """A message at a time, so that neither the driver nor the scheduler holds a second copy."""
        name = unique_name("read")
        for turn, number in enumerate(numbers):
            chunk, start, stop, *_ = self._parts[number]
            rows = RowStore(room=math.inf).add(chunk.blocks(start, stop, stop - start))
            workers = sorted(connection.worker_threads(self._client))
            worker, key = workers[turn * len(workers) // len(numbers)], (name, number)
            sent = connection.scatter(self._client, rows, worker)
            tasks = Tasks({key: self._storing(key, TaskRef(sent.key))}, [key], {key: worker})
            (self._receipts[number],) = connection.submit(self._client, tasks)
            sent.release()

    def _storing(self, key: Any, chunk: TaskRef) -> Task:
        return Task(
            key, partial(store_chunk, self._name, key, self._room, self._per_worker, self._row_bytes), chunk
        )

    def _await_receipts(self) -> None:
        """Dask computes a lost receipt again by itself, unless it came from scattered data."""
        while receipts := {n: receipt for n, receipt in self._receipts.items() if not receipt.cancelled()}:
            try:
                lengths = connection.gather(self._client, list(receipts.values()))
            except CancelledError:
                if not any(receipt.cancelled() for receipt in receipts.values()):
                    raise OSError(connection.LOST_DATA) from None
                continue
            for number, length in zip(receipts, lengths, strict=True):
                if self._lengths.setdefault(number, length) != length:
                    raise ValueError(
                        f"Chunk {number} was lost with its worker, and came back with {length:,} rows "
                        f"in place of {self._lengths[number]:,}. Make the collection repeatable, or store it."
                    )
            return
