"""Streaming rows out of one Parquet file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskkm.io.chunks import BadRow, Block, Chunk
from daskkm.io.columns import arrow
from daskkm.io.columns.layout import Layout
from daskkm.io.files.storage import File
from daskkm.io.parquet.filters import Filter

SCAN_ROWS = 2**16
_LARGE_FOOTER_BYTES = 2**14

# The last large footer that this process parsed, since the chunks of a file tend to be read in a row.
_last_footer: dict[File, pq.FileMetaData] = {}


class RowGroup(NamedTuple):
    number: int
    first_row: int
    n_rows: int


class ColumnBatch(NamedTuple):
    columns: dict[str, pa.Array]
    positions: range | np.ndarray  # each row's number in its file


def buffer_bytes(file: File, n_columns: int) -> int:
    """The size of each column's reads. Requests to a store are slow, so they are larger."""
    return max(2**18, 2**23 // max(n_columns, 1)) if file.storage.remote else 2**14


@dataclass(frozen=True, eq=False)
class FileReader:
    """A file, with the columns that it implies without storing them, and the filter for its rows."""

    file: File
    keys: dict[str, tuple[object, pa.DataType]]  # hive keys
    ranges: dict[str, tuple[int, int]]  # a pandas RangeIndex: its start and step
    filter: Filter

    def scan(self, groups: Sequence[RowGroup], names: Sequence[str], n_rows: int) -> Iterator[ColumnBatch]:
        """Decode consecutive row groups, `n_rows` at a time, and leave out rows that fail the filter."""
        wanted = dict.fromkeys([*names, *self.filter.columns])
        stored = [name for name in wanted if name not in self.keys and name not in self.ranges]
        implied = [name for name in wanted if name in self.keys or name in self.ranges]
        row, order = groups[0].first_row, None
        for batch in self._decode(groups, stored, n_rows):
            order = order or batch.schema.names
            positions = range(row, row + batch.num_rows)
            row = positions.stop
            columns = dict(zip(order, batch.columns, strict=True))
            columns |= {name: self._implied(name, positions) for name in implied}
            if self.filter.passes_all:
                yield ColumnBatch(columns, positions)
            elif len(passing := self.filter.passing(columns)):
                indices = arrow.from_numpy(passing)
                yield ColumnBatch(
                    {name: _take(columns[name], indices) for name in names}, passing + positions.start
                )
        if row != groups[-1].first_row + groups[-1].n_rows:
            raise OSError(f"{self.file.name} is damaged: it holds other rows than its footer says.")

    @contextmanager
    def open(self, n_columns: int = 1) -> Iterator[pq.ParquetFile]:
        self.file.check()
        try:
            with self.file.storage.errors(f"Cannot read {self.file.name}"), self.file.open() as stream:
                parquet = pq.ParquetFile(
                    stream,
                    metadata=_last_footer.get(self.file),
                    pre_buffer=False,
                    buffer_size=buffer_bytes(self.file, n_columns),
                    page_checksum_verification=True,
                )
                if parquet.metadata.serialized_size > _LARGE_FOOTER_BYTES:
                    _last_footer.clear()
                    _last_footer[self.file] = parquet.metadata
                yield parquet
        except OSError:
            self.file.check()  # If the file was replaced, that is the cause.
            raise

    def _decode(self, groups: Sequence[RowGroup], names: list[str], n_rows: int) -> Iterator[pa.RecordBatch]:
        with self.open(len(names)) as parquet:
            yield from parquet.iter_batches(n_rows, [g.number for g in groups], names, use_threads=False)

    def _implied(self, name: str, positions: range) -> pa.Array:
        if name in self.keys:
            return pa.repeat(pa.scalar(*self.keys[name]), len(positions))
        start, step = self.ranges[name]
        return arrow.from_numpy(start + step * np.arange(positions.start, positions.stop))


@dataclass(frozen=True, eq=False)
class ParquetChunk(Chunk):
    """Consecutive row groups of one file."""

    reader: FileReader
    groups: tuple[RowGroup, ...]
    counts: tuple[int, ...]  # the rows of each group that pass the filter
    layout: Layout

    @property
    def n_rows(self) -> int:
        return sum(self.counts)

    @property
    def file_name(self) -> str:
        return self.reader.file.name

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        # Decoding goes fastest in batches that fit the cache, and all later work in large blocks, so each
        # block is filled from several batches.
        layout, rows, filled = self.layout, np.empty(0), 0
        parts: list[tuple[Block, range | np.ndarray]] = []
        for columns, positions in self._batches(
            start, stop, layout.needed, min(block_rows, layout.batch_rows)
        ):
            if filled + len(positions) > len(rows):
                if parts:
                    yield _joined(rows[:filled], parts)
                rows = np.empty((min(block_rows, stop - start), layout.n_features), layout.dtype)
                parts, filled = [], 0
            try:
                parts.append((layout.block(columns, rows[filled : filled + len(positions)]), positions))
            except BadRow as bad:
                raise bad.explain(self, start) from None
            except pa.ArrowInvalid as error:
                raise ValueError(f"Cannot convert the rows of {self.reader.file.name}: {error}") from None
            start, filled = start + len(positions), filled + len(positions)
        if parts:
            self.check()  # The file may have been rewritten in place while it was open.
            yield _joined(rows[:filled], parts)

    def locate(self, row: int) -> str:
        if self.reader.filter.passes_all:
            position = self.groups[0].first_row + row
        else:
            position = next(self._batches(row, row + 1, [], SCAN_ROWS)).positions[0]
        return f"row {position} of {self.reader.file.name}"

    def is_costly(self, start: int, n_rows: int) -> bool:
        # A row group cannot be entered in the middle, so the rows before `start` are decoded too.
        return self.reader.file.storage.remote or 2 * start > n_rows

    def check(self) -> None:
        self.reader.file.check()

    def _batches(self, start: int, stop: int, names: Sequence[str], n_rows: int) -> Iterator[ColumnBatch]:
        if start >= stop:
            return
        # A row group cannot be entered in the middle, but whole ones can be skipped.
        skipped = row = 0
        while row + self.counts[skipped] <= start:
            row += self.counts[skipped]
            skipped += 1
        for batch in self.reader.scan(self.groups[skipped:], names, n_rows):
            size = len(batch.positions)
            if start <= row and row + size <= stop:
                yield batch
            elif row + size > start:
                span = slice(max(start - row, 0), stop - row)
                yield ColumnBatch({name: batch.columns[name][span] for name in names}, batch.positions[span])
            row += size
            if row >= stop:
                return


def _joined(rows: np.ndarray, parts: list[tuple[Block, Any]]) -> Block:
    blocks, positions = zip(*parts, strict=True)
    _, weights, kept, _ = zip(*blocks, strict=True)
    is_range = isinstance(positions[0], range)
    return Block(
        rows,
        None if weights[0] is None else np.concatenate(weights),
        None if kept[0] is None else pa.concat_tables(kept),
        range(positions[0][0], positions[-1].stop) if is_range else np.concatenate(positions),
    )


def _take(array: pa.Array, indices: pa.Array) -> pa.Array:
    if len(indices) == len(array):
        return array
    if pa.types.is_string_view(array.type):  # Arrow cannot select from these.
        array = array.cast(pa.large_string())
    return array.take(indices)
