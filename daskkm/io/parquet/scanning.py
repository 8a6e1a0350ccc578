"""Streaming rows out of one Parquet file."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskkm.io.columns import arrow, structs
from daskkm.io.files.storage import File
from daskkm.io.parquet.bulky import BulkyReader
from daskkm.io.parquet.dictionaries import coded_leaves
from daskkm.io.parquet.filters import Filter, TypedKeys

SCAN_ROWS = 2**16
_LARGE_FOOTER_BYTES = 2**14
_MOST_MICROSECONDS = 2**63 // 1000 - 1  # that still fit as nanoseconds

# The last large footer that this process parsed, since the chunks of a file tend to be read in a row.
_last_footer: dict[tuple[str, str, int, str], pq.FileMetaData] = {}


class RowGroup(NamedTuple):
    number: int
    first_row: int
    n_rows: int


class ColumnBatch(NamedTuple):
    columns: dict[str, pa.Array]
    positions: range | np.ndarray  # each row's number in its file

    def slice(self, span: slice) -> ColumnBatch:
        positions = self.positions[span]
        if len(positions) == len(self.positions):
            return self
        return ColumnBatch({name: array[span] for name, array in self.columns.items()}, positions)


def leaves_of(parquet: pq.ParquetFile, names: Iterable[str]) -> list[int]:
    """The numbers of the Parquet columns that make up these columns and fields."""
    return list(dict.fromkeys(parquet._get_column_indices(names)))


def buffer_bytes(file: File, n_columns: int) -> int:
    """The size of each column's reads. Requests to a store are slow, so they are larger."""
    return max(2**18, 2**23 // max(n_columns, 1)) if file.storage.remote else 2**14


@dataclass(frozen=True, eq=False)
class FileReader:
    """A file, with the columns that it implies without storing them, and the filter for its rows."""

    file: File
    keys: TypedKeys  # hive keys
    ranges: dict[str, tuple[int, int]]  # a pandas RangeIndex: its start and step
    filter: Filter
    bulky: frozenset[str]  # stored columns whose decoded rows can be of any size
    int96: tuple[str, ...]  # stored times that may have nanoseconds, or years that nanoseconds cannot reach

    def scan(
        self,
        groups: Sequence[RowGroup],
        names: Sequence[str],
        n_rows: int,
        features: Collection[str] = (),
        categorical: Collection[str] = (),
    ) -> Iterator[ColumnBatch]:
        """Decode consecutive row groups, and leave out rows that fail the filter.

        A batch has `n_rows` at most, and fewer where text or lists other than the `features` are large.
        The `categorical` columns come as dictionaries, where that is cheaper.
        """
        wanted = dict.fromkeys([*names, *self.filter.columns])
        stored = [name for name in wanted if name not in self.keys and name not in self.ranges]
        implied = [name for name in wanted if name in self.keys or name in self.ranges]
        bulky = [name for name in stored if name in self.bulky and name not in features]
        row, end = groups[0].first_row, groups[-1].first_row + groups[-1].n_rows
        unit = self.int96_unit(groups, stored)
        for size, columns in self._decode(groups, stored, bulky, n_rows, unit, categorical):
            positions = range(row, row + size)
            if (row := positions.stop) > end:
                break
            columns |= {name: self._implied(name, positions) for name in implied}
            if self.filter.passes_all:
                yield ColumnBatch(columns, positions)
            elif len(passing := self.filter.passing(columns)):
                indices = arrow.from_numpy(passing)
                yield ColumnBatch(
                    {name: _take(columns[name], indices) for name in names}, passing + positions.start
                )
        if row != end:
            raise OSError(f"{self.file.name} is damaged: it holds other rows than its footer says.")

    def int96_unit(self, groups: Sequence[RowGroup], names: Sequence[str]) -> str:
        """Nanoseconds if these columns' INT96 times fit them. Beyond the year 2262 they wrap around."""
        if not (times := [name for name in self.int96 if name in names]):
            return "us"
        for _, columns in self._decode(groups, times, [], SCAN_ROWS, "us"):
            for array in map(arrow.plain, columns.values()):
                if (np.abs(arrow.to_numpy(array)[arrow.is_valid(array)]) > _MOST_MICROSECONDS).any():
                    return "us"
        return "ns"

    @contextmanager
    def open(self, n_columns: int = 1, int96_unit: str = "us") -> Iterator[Callable[..., pq.ParquetFile]]:
        """Gives a function that opens the file with further options. Its readers share one stream."""
        self.file.check()
        key = self.file.storage.token, self.file.path, self.file.size, self.file.stamp
        metadata = _last_footer.get(key)

        def open_file(**options: Any) -> pq.ParquetFile:
            nonlocal metadata
            parquet = pq.ParquetFile(
                stream,
                metadata=metadata,
                pre_buffer=False,
                buffer_size=buffer_bytes(self.file, n_columns),
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=int96_unit,
                **options,
            )
            metadata = parquet.metadata
            if metadata.serialized_size > _LARGE_FOOTER_BYTES:
                _last_footer.clear()
                _last_footer[key] = metadata
            return parquet

        try:
            with self.file.storage.errors(f"Cannot read {self.file.name}"), self.file.open() as stream:
                yield open_file
        except OSError:
            self.file.check()  # If the file was replaced, that is the cause.
            raise

    def _decode(
        self,
        groups: Sequence[RowGroup],
        names: list[str],
        bulky: list[str],
        n_rows: int,
        int96_unit: str,
        categorical: Collection[str] = (),
    ) -> Iterator[tuple[int, dict[str, pa.Array]]]:
        numbers = [group.number for group in groups]
        with self.open(len(names), int96_unit) as open_file:
            parquet = open_file()
            texts = {name: leaves_of(parquet, [name])[0] for name in bulky if name in categorical}
            if texts and (coded := coded_leaves(parquet, numbers, texts)):
                parquet = open_file(read_dictionary=list(coded.values()))
                bulky = [name for name in bulky if name not in coded]
            others = [name for name in names if name not in bulky]
            batches = parquet.reader.iter_batches(
                n_rows, numbers, leaves_of(parquet, others), use_threads=False
            )
            if not bulky:
                yield from ((batch.num_rows, _named(batch, others)) for batch in batches)
                return
            with closing(BulkyReader(open_file, numbers, leaves_of(parquet, bulky))) as bulky_reader:
                for batch in batches:
                    start = 0
                    while start < batch.num_rows:
                        part = bulky_reader.read(batch.num_rows - start)
                        yield len(part), _named(batch.slice(start, len(part)), others) | _named(part, bulky)
                        start += len(part)

    def _implied(self, name: str, positions: range) -> pa.Array:
        if name in self.ranges:
            start, step = self.ranges[name]
            return arrow.from_numpy(start + step * np.arange(positions.start, positions.stop))
        value, kind = self.keys[name]
        if value is None:
            return pa.nulls(len(positions), kind)
        if kind == pa.int64():
            return arrow.from_numpy(np.full(len(positions), value, np.int64))
        if not isinstance(value, str):  # A Delta table's keys have any type.
            return pa.repeat(pa.scalar(value, kind), len(positions))
        zeros = arrow.from_numpy(np.zeros(len(positions), np.int32))
        return pa.DictionaryArray.from_arrays(zeros, arrow.from_text(value), safe=False)


def _named(batch: pa.RecordBatch, names: list[str]) -> dict[str, pa.Array]:
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    return {name: columns[name] if name in columns else structs.select(columns, name) for name in names}


def _take(array: pa.Array, indices: pa.Array) -> pa.Array:
    if len(indices) == len(array):
        return array
    if pa.types.is_string_view(array.type) or pa.types.is_binary_view(
        array.type
    ):  # Arrow cannot select these.
        array = array.cast(pa.large_string() if arrow.is_text(array.type) else pa.large_binary())
    return array.take(indices)
