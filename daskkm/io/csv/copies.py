"""Each CSV file is parsed into a Parquet copy on scratch disk, which then stands in for it."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any
from weakref import WeakValueDictionary

import dask
import pyarrow as pa
import pyarrow.compute as pc
from dask.system import CPU_COUNT

from daskkm.io.columns import features
from daskkm.io.csv.cells import EMPTY, INTEGER, TEXT, CellType, number, sniffed_type
from daskkm.io.csv.dialect import Dialect, NotFloats, Options, OutOfRoom, Parser
from daskkm.io.csv.text import plain_text
from daskkm.io.files.scratch import ScratchFile
from daskkm.io.files.storage import File

_MOST_THREADS = 4  # Each holds its buffers, and files are opened before a memory limit is known.
_GROUP_BATCHES = 4  # in a row group of the copy

# The copies in this process, by the path of the first copy. Another process holds on to the last that it
# had to make, since the tasks of a file tend to come in a row.
_copies: WeakValueDictionary[str, ScratchFile] = WeakValueDictionary()
_last_made: list[ScratchFile] = []
_lock = threading.Lock()


@dataclass(eq=False)
class Copy:
    """A worker that cannot see the copy makes its own, with the same types."""

    original: File
    options: Options
    dialect: Dialect
    types: dict[str, CellType]
    n_rows: int
    path: str
    held: ScratchFile | None

    def open(self) -> pa.NativeFile:
        with suppress(FileNotFoundError, PermissionError):
            return pa.OSFile(self.path)
        with _lock:
            self.held = _copies.get(self.path) or self._made_again()
            _copies[self.path], _last_made[:] = self.held, [self.held]
        return pa.OSFile(self.held.path)

    def _made_again(self) -> ScratchFile:
        scratch, name = ScratchFile(), self.original.name
        with plain_text(self.original, self.options.encoding) as path:
            conversion = _Conversion(self.types, date_format=self.options.date_format)
            batches = conversion.batches(Parser().split(path, name, self.dialect))
            if scratch.write_rows(batches, _GROUP_BATCHES * self.dialect.batch_rows) != self.n_rows:
                raise OSError("it gives other rows here than on the driver")
        return scratch

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"held": None}


@dataclass(frozen=True)
class CsvFile(File):
    """It has the name, size and stamp of the CSV file, and opens as Parquet."""

    copy: Copy = field(kw_only=True, repr=False)

    def open(self) -> pa.NativeFile:
        return self.copy.open()

    def locate(self, row: int) -> str:
        with plain_text(self.copy.original, self.copy.options.encoding) as path:
            for line, cells in islice(self.copy.dialect.rows(path), row, None):
                return f"line {line} of {self.name}" + ("" if any(cells) else ", an empty row")
        return f"row {row} of {self.name}"


def parse_files(files: Sequence[File], options: Options) -> list[CsvFile]:
    """A column that is text in one file is text in all, so that ids keep their zeros."""
    n_threads = min(dask.config.get("num_workers", None) or CPU_COUNT, _MOST_THREADS)
    parser, for_each = Parser(), max(1, n_threads // len(files))
    with ThreadPoolExecutor(n_threads) as for_files, ThreadPoolExecutor(n_threads) as for_columns:
        map_columns: Any = for_columns.map if len(files) < n_threads else map

        def parse(file: File, texts: Collection[str] = ()) -> Copy:
            return _parse(parser, file, options, texts, for_each, map_columns)

        def agree(copy: Copy) -> Copy:
            differs = any(copy.types.get(name, TEXT) not in (TEXT, EMPTY) for name in texts)
            return parse(copy.original, texts) if differs else copy

        try:
            copies = list(for_files.map(parse, files))
            texts = _in_conflict(copies)
            copies = list(for_files.map(agree, copies))
        finally:
            parser.stop()  # After an error or Ctrl-C, the other files need not be finished.
    pa.default_memory_pool().release_unused()
    features.require(options.types, {name for copy in copies for name in copy.types}, ", which `types` names")
    return [CsvFile(**vars(copy.original), copy=copy) for copy in copies]


def _parse(
    parser: Parser, file: File, options: Options, texts: Collection[str], n_threads: int, map_columns: Any
) -> Copy:
    with plain_text(file, options.encoding) as path:
        dialect = parser.sniff(path, file.name, options)
        spellings = dialect.decimal, dialect.date_format, dialect.time_format
        types = {name: sniffed_type(kind, *spellings) for name, kind in dialect.types.items()}
        if options.date_format:  # Whether a column has it shows in its first cells.
            types |= {name: EMPTY for name, kind in dialect.types.items() if kind in ("DATE", "TIMESTAMP")}
        for name, kind in {**options.types, **dict.fromkeys(texts, "text")}.items():
            if name in types:
                types[name] = TEXT if kind == "text" else number(dialect.decimal)
        floats = frozenset(name for name, kind in types.items() if kind == number("."))
        dialect, scratch = replace(dialect, floats=floats), ScratchFile()
        while True:  # It ends, since each new start has a wider type, no floats or one thread.
            conversion = _Conversion(types, dialect.decimal, options.date_format, map_columns)
            batches, types = (
                conversion.batches(parser.split(path, file.name, dialect, n_threads)),
                conversion.types,
            )
            try:
                n_rows = scratch.write_rows(batches, _GROUP_BATCHES * dialect.batch_rows)
                break
            except NotFloats:
                dialect = replace(dialect, floats=frozenset())
            except OutOfRoom:
                if n_threads == 1:
                    raise
                n_threads = 1
            except _TypesChanged:
                continue
    file.check()
    return Copy(file, options, dialect, types, n_rows, scratch.path, scratch)


class _TypesChanged(Exception):
    """Rows were written in a type that later ones do not fit."""


class _Conversion:
    """One reading of a file. It widens `types` as the cells require."""

    def __init__(
        self,
        types: Mapping[str, CellType],
        decimal: str = ".",
        date_format: str | None = None,
        map_columns: Callable[..., Iterator[pa.Array]] = map,
    ) -> None:
        self.types = dict(types)
        self._decimal, self._date_format, self._map = decimal, date_format, map_columns
        # Dates that have read as well with their day and month swapped, so far.
        self._ambiguous = {n for n, kind in types.items() if kind.swapped and kind.spelling != date_format}

    def batches(self, texts: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        names, written = list(self.types), None
        for text in texts:
            arrays = list(self._map(self._column, names, text.columns))
            if self.types != (written := written or dict(self.types)):
                raise _TypesChanged
            yield pa.RecordBatch.from_arrays(arrays, names)
        if not written:
            yield pa.RecordBatch.from_arrays([pa.nulls(0)] * len(names), names)
        elif self._ambiguous:
            self.types |= dict.fromkeys(self._ambiguous, TEXT)
            raise _TypesChanged

    def _column(self, name: str, cells: pa.Array) -> pa.Array:
        try:
            values = self.types[name].convert(cells)
        except pa.ArrowInvalid:
            self.types[name] = self.types[name].wider(cells, self._decimal, self._date_format)
            values = self.types[name].convert(cells)
        if name in self._ambiguous and (
            self.types[name] == TEXT or (pc.max(pc.day(values)).as_py() or 0) > 12
        ):
            self._ambiguous.remove(name)
        return values


def _in_conflict(copies: Sequence[Copy]) -> list[str]:
    kinds = defaultdict(set)
    for copy in copies:
        for name, kind in copy.types.items():
            if kind != EMPTY:
                is_number = kind == INTEGER or pa.types.is_floating(kind.arrow_type)
                kinds[name].add("number" if is_number else str(kind.arrow_type).replace("[ns", "[us"))
    return [name for name, found in kinds.items() if len(found) > 1]
