"""Row groups of a Parquet file as blocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daskkm.io.chunks import KEPT_BYTES, BadRow, Block, Chunk
from daskkm.io.columns import sizes
from daskkm.io.columns.layout import Layout
from daskkm.io.parquet.scanning import SCAN_ROWS, ColumnBatch, FileReader, RowGroup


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
        layout, rows, filled, kept_bytes, sparse_bytes = self.layout, None, 0, 0, 0
        parts: list[tuple[Block, range | np.ndarray]] = []
        room = 0
        for (columns, positions), n_bytes in self._sized_batches(
            start, stop, min(block_rows, layout.batch_rows)
        ):
            is_full = kept_bytes + n_bytes > KEPT_BYTES or sparse_bytes > block_rows * layout.row_bytes
            if filled + len(positions) > room or is_full:
                if parts:
                    yield _joined(rows, parts)
                room = len(positions) * max(1, KEPT_BYTES // n_bytes) if n_bytes else block_rows
                room = min(block_rows, room, stop - start)
                rows = (
                    np.empty((room, layout.n_features), layout.dtype) if layout.row_values is None else None
                )
                parts, filled, kept_bytes, sparse_bytes = [], 0, 0, 0
            try:
                block = layout.block(
                    columns, None if rows is None else rows[filled : filled + len(positions)]
                )
            except BadRow as bad:
                raise bad.explain(self, start) from None
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise ValueError(f"Cannot convert the rows of {self.reader.file.name}: {error}") from None
            parts.append((block, positions))
            start, filled, kept_bytes = start + len(positions), filled + len(positions), kept_bytes + n_bytes
            sparse_bytes += block.rows.nbytes if rows is None else 0
        if parts:
            self.check()  # The file may have been rewritten in place while it was open.
            yield _joined(rows, parts)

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

    def _sized_batches(self, start: int, stop: int, n_rows: int) -> Iterator[tuple[ColumnBatch, int]]:
        """Batches whose kept columns fit a block, each with the bytes that those take."""
        layout = self.layout
        for batch in self._batches(start, stop, layout.needed, n_rows):
            row_sizes = (sizes.row_bytes(batch.columns[name]) for name in layout.unsized_kept)
            for span, n_bytes in layout.spans(len(batch.positions), row_sizes):
                yield batch.slice(span), n_bytes

    def _batches(self, start: int, stop: int, names: Sequence[str], n_rows: int) -> Iterator[ColumnBatch]:
        if start >= stop:
            return
        # A row group cannot be entered in the middle, but whole ones can be skipped.
        skipped = row = 0
        while row + self.counts[skipped] <= start:
            row += self.counts[skipped]
            skipped += 1
        layout = self.layout
        for batch in self.reader.scan(
            self.groups[skipped:], names, n_rows, layout.measured, layout.categorical
        ):
            size = len(batch.positions)
            if row + size > start:
                yield batch.slice(slice(max(start - row, 0), stop - row))
            row += size
            if row >= stop:
                return


def _joined(rows: np.ndarray | None, parts: list[tuple[Block, Any]]) -> Block:
    """Dense parts lie in `rows` already."""
    blocks, positions = zip(*parts, strict=True)
    own, weights, kept, _ = zip(*blocks, strict=True)
    is_range = isinstance(positions[0], range)
    return Block(
        np.concatenate(own) if rows is None else rows[: sum(map(len, own))],
        None if weights[0] is None else np.concatenate(weights),
        None if kept[0] is None else pa.concat_tables(kept),
        range(positions[0][0], positions[-1].stop) if is_range else np.concatenate(positions),
    )
