"""The metadata of column chunks, which pyarrow answers with an abort if they are encrypted or damaged."""

from __future__ import annotations

import io
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import pyarrow.parquet as pq


class ColumnChunks:
    """A reader meets the same faults as errors. So one is started first, and stopped before it reads."""

    def __init__(self, metadata: pq.FileMetaData) -> None:
        self._metadata = metadata
        self._reader = pq.ParquetFile(_Unread(), metadata=metadata, pre_buffer=False, buffer_size=64).reader

    def of(self, group: int, leaves: Collection[int]) -> dict[int, pq.ColumnChunkMetaData]:
        with suppress(_Stopped):
            next(self._reader.iter_batches(1, [group], list(leaves), use_threads=False), None)
        row_group, schema = self._metadata.row_group(group), self._metadata.schema
        chunks = {leaf: row_group.column(leaf) for leaf in leaves}
        if any(chunk.physical_type != schema.column(leaf).physical_type for leaf, chunk in chunks.items()):
            raise OSError("its footer is damaged")
        return chunks

    def are_readable(self, leaf: int) -> bool:
        try:
            self.of(0, [leaf])
        except OSError:
            return False
        return True


class _Stopped(Exception):
    pass


class _Unread(io.RawIOBase):
    """Stands for a file of any length."""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        raise _Stopped

    def seek(self, *position: Any) -> int:
        return 2**62
