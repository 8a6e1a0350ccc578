"""Queries and Arrow streams as a source. They are read once, into a file on scratch disk."""

from __future__ import annotations

import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daskkm.io.arrays import InMemorySource, row_weights
from daskkm.io.chunks import Block, Chunk
from daskkm.io.columns.layout import Layout
from daskkm.io.files.scratch import scratch_errors, scratch_folder
from daskkm.io.frames import Columnar, FrameChunk
from daskkm.io.source import ColumnSource, Request

_BATCH_ROWS = 2**13  # asked of a producer, which cannot be asked for bytes
_PART_BYTES = 2**21
_BYTES_PER_BATCH = 2**10  # besides its values

# A reader can be read only once, so later calls get the same copy while the user holds the reader.
# One that failed halfway has None.
_of_readers: weakref.WeakKeyDictionary[Any, Spool | None] = weakref.WeakKeyDictionary()


class Spool:
    """Record batches in a file without a name, so the system removes it however the process ends."""

    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        folder, self._lock = scratch_folder(), threading.Lock()
        with scratch_errors(folder):
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, _close, self._file)
        self.first_rows, self._offsets = [0], [0]
        for part in _even_parts(batches):
            with scratch_errors(folder):
                with pa.ipc.new_stream(self._file, part.schema) as writer:
                    writer.write_table(part)
                self._file.flush()
            self.first_rows.append(self.first_rows[-1] + len(part))
            self._offsets.append(self._file.tell())

    @property
    def largest_part_bytes(self) -> int:
        return int(np.diff(self._offsets).max())

    def part(self, number: int) -> pa.Table:
        with self._lock:
            self._file.seek(self._offsets[number])
            content = self._file.read(self._offsets[number + 1] - self._offsets[number])
        return pa.ipc.open_stream(content).read_all()


@dataclass(frozen=True, eq=False)
class _SpooledChunk(Chunk):
    spool: Spool
    layout: Layout
    weights: np.ndarray | None  # unless the layout gives them

    @property
    def n_rows(self) -> int:
        return self.spool.first_rows[-1]

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        while start < stop:
            number = bisect_right(self.spool.first_rows, start) - 1
            first, end = self.spool.first_rows[number : number + 2]
            weights = None if self.weights is None else self.weights[first:end]
            part = FrameChunk.of(self.spool.part(number), self.layout, weights, first)
            for block in part.blocks(start - first, min(stop, end) - first, block_rows):
                # A view would keep the part's other columns alive.
                yield block if block.rows.flags.owndata else block._replace(rows=block.rows.copy())
            start = end


class StreamSource(InMemorySource, ColumnSource):
    """Its features are chosen as a frame's are."""

    def __init__(self, data: Any, request: Request) -> None:
        spool = data if isinstance(data, Spool) else _spooled(data)
        super().__init__(spool, request)
        head = Columnar(spool.part(0))
        self.named, self.layout = head.named, head.layout(request)
        by_layout = isinstance(request.weight, str | float | None)
        weights = None if by_layout else row_weights(request.weight, spool.first_rows[-1])
        self._chunk = _SpooledChunk(spool, self.layout, weights)

    @property
    def all_columns(self) -> list[str]:
        return self.data.part(0).column_names

    @property
    def reader_bytes(self) -> int:
        return 2 * self.data.largest_part_bytes


def _spooled(stream: Any) -> Spool:
    is_kept = hasattr(type(stream), "read_next_batch") and hasattr(type(stream), "__weakref__")
    if not (is_kept or isinstance(stream, pa.RecordBatchReader)):
        spool: Spool | None = Spool(_batches(stream))
    elif stream in _of_readers:
        spool = _of_readers[stream]
    else:
        _of_readers[stream] = None
        spool = _of_readers[stream] = Spool(_batches(stream))
    if spool is None:
        raise ValueError("An earlier call stopped partway through this reader. Make a new one.")
    if not spool.first_rows[-1]:
        raise ValueError("The stream has no rows. If it has been read before, make a new one.")
    return spool


def _batches(stream: Any) -> Iterator[pa.RecordBatch]:
    library = type(stream).__module__.partition(".")[0].lstrip("_")
    if library == "polars":
        for frame in stream.collect_batches(chunk_size=_BATCH_ROWS, engine="streaming"):
            yield from frame.to_arrow().to_batches()
    elif library == "duckdb":
        yield from stream.to_arrow_reader(_BATCH_ROWS)
    elif library == "pyarrow" and hasattr(stream, "get_fragments"):
        from pyarrow.dataset import ParquetFragmentScanOptions

        # By default a data set reads far ahead, and whole row groups at a time.
        options = {"batch_size": _BATCH_ROWS, "batch_readahead": 1, "fragment_readahead": 1}
        if getattr(getattr(stream, "format", None), "default_extname", "") == "parquet":
            scan = ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True)
            options["fragment_scan_options"] = scan
        yield from stream.to_batches(use_threads=False, **options)
    elif library == "pyarrow" and hasattr(stream, "to_reader"):  # a scanner
        yield from stream.to_reader()
    else:
        yield from pa.RecordBatchReader.from_stream(stream)


def _even_parts(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Small batches are joined, and large ones cut."""
    pending, n_bytes = [], 0
    for batch in map(_spelt_out, _cut(batches, _BATCH_ROWS)):
        for piece in _cut([batch], max(1, len(batch) * _PART_BYTES // max(batch.nbytes, 1))):
            pending.append(piece)
            if (n_bytes := n_bytes + piece.nbytes + _BYTES_PER_BATCH) >= _PART_BYTES // 2:
                yield pa.Table.from_batches(pending).combine_chunks()
                pending, n_bytes = [], 0
    if pending:
        yield pa.Table.from_batches(pending).combine_chunks()


def _cut(batches: Iterable[pa.RecordBatch], n_rows: int) -> Iterator[pa.RecordBatch]:
    return (batch.slice(first, n_rows) for batch in batches for first in range(0, len(batch), n_rows))


def _spelt_out(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Each slice of a view or a dictionary would be written with all of the text behind it."""
    return pa.RecordBatch.from_arrays(list(map(_own_values, batch.columns)), batch.schema.names)


def _own_values(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.DictionaryArray):
        return _own_values(column.dictionary).take(column.indices)
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    return column.cast(pa.large_binary()) if pa.types.is_binary_view(column.type) else column


def _close(file: Any) -> None:
    with suppress(OSError):  # After a full disk, closing tries the failed write again.
        file.close()
