"""The sizes of a column's pages. Footers do not give them, so they come from the pages' own headers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

_HEADER_BYTES = (2**8, 2**14, 2**20)  # Most headers are short, but some hold whole values as statistics.
_DICTIONARY_PAGE = 2
_DETAILS = (5, 7, 8)  # the header's field for each kind of page
_TRUE, _FALSE, _I16, _I32, _I64, _BINARY, _STRUCT = 1, 2, 4, 5, 6, 8, 12


class Page(NamedTuple):
    is_dictionary: bool
    n_bytes: int
    n_compressed_bytes: int
    n_values: int


def pages_of(stream: pa.NativeFile, chunk: pq.ColumnChunkMetaData) -> Iterator[Page]:
    """The pages in order, as far as their headers make sense. Damage is for the reader to report."""
    position = chunk.dictionary_page_offset or chunk.data_page_offset
    end = min(position + chunk.total_compressed_size, stream.size())
    while 0 <= position < end and (header := _header(stream, position, end)):
        page, header_bytes = header
        if not (0 <= page.n_bytes <= chunk.total_uncompressed_size and page.n_compressed_bytes >= 0):
            return
        yield page
        position += header_bytes + page.n_compressed_bytes


def _header(stream: pa.NativeFile, position: int, end: int) -> tuple[Page, int] | None:
    for n_bytes in _HEADER_BYTES:
        with suppress(LookupError, TypeError, ValueError, RecursionError):
            thrift = _Thrift(stream.read_at(min(n_bytes, end - position), position))
            fields = thrift.struct()
            (details,) = (fields[number] for number in _DETAILS if number in fields)
            sizes = int(fields[2]), int(fields[3]), int(details[1])
            return Page(fields[1] == _DICTIONARY_PAGE, *sizes), thrift.position
    return None


class _Thrift:
    """As much of Thrift's compact protocol as page headers use. It raises LookupError for anything else."""

    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    def struct(self) -> dict[int, Any]:
        """The fields that are whole numbers or structs, by their ids."""
        fields: dict[int, Any] = {}
        field = 0
        while tag := self._byte():
            field, kind = field + (tag >> 4) if tag >> 4 else self._signed(), tag & 0xF
            if kind in (_I16, _I32, _I64):
                fields[field] = self._signed()
            elif kind == _BINARY:
                n_bytes = self._varint()
                self.position += n_bytes
            elif kind == _STRUCT:
                fields[field] = self.struct()
            elif kind not in (_TRUE, _FALSE):
                raise LookupError(kind)
        return fields

    def _signed(self) -> int:
        zigzag = self._varint()
        return (zigzag >> 1) ^ -(zigzag & 1)

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            value |= ((byte := self._byte()) & 0x7F) << shift
            if byte < 0x80:
                return value
        raise LookupError("too long a number")

    def _byte(self) -> int:
        self.position += 1
        return self.data[self.position - 1]
