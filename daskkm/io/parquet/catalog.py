"""What the footers of a set of Parquet files say."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from daskkm.io.chunks import MapEach, map_in_turn
from daskkm.io.columns import arrow, features
from daskkm.io.columns.layout import common_type
from daskkm.io.files.listing import Keys, Paths, has_parquet_suffix, hive_keys, list_paths
from daskkm.io.files.storage import File
from daskkm.io.parquet.filters import Filter
from daskkm.io.parquet.reader import SCAN_ROWS, FileReader, RowGroup

T = TypeVar("T")

MODEL_KEY = b"daskkm.model"  # in the metadata of a model file

_LOCAL_THREADS, _REMOTE_THREADS = 2, 32


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns that a file stores. Files with the same schema share one of these."""

    types: dict[str, pa.DataType]
    repeated: frozenset[str]

    @classmethod
    def of(cls, schema: pa.Schema) -> Columns:
        repeated = frozenset(name for name, count in Counter(schema.names).items() if count > 1)
        return cls({field.name: arrow.plain_type(field.type) for field in schema}, repeated)


@dataclass(frozen=True, eq=False)
class Footer:
    reader: FileReader
    columns: Columns
    index: tuple[str, ...]  # the columns of a saved pandas index
    groups: tuple[RowGroup, ...]  # those with rows that the statistics do not rule out
    largest_group_bytes: int
    n_bytes: int
    writer: str
    is_model: bool


class Catalog:
    """Parquet files as one table, whose columns are matched by name."""

    def __init__(self, path: Paths, filters: Any, storage_options: Mapping[str, Any] | None) -> None:
        self.filter = Filter.of(filters)
        self.listings = list_paths(path, storage_options)
        self.remote = any(listing.storage.remote for listing in self.listings)
        self.name = self.listings[0].storage.name(self.listings[0].storage.path)
        if len(self.listings) > 1:
            self.name += f" and {len(self.listings) - 1:,} more"
        self.key_types, keys = hive_keys(self.listings)
        self.footers = self._read_footers(keys)
        self.filled = [footer for footer in self.footers if footer.groups]
        # Empty files have no say in the types, as some writers give them none.
        self._examples: dict[Columns, Footer] = {}
        for footer in self.filled or self.footers:
            self._examples.setdefault(footer.columns, footer)
        self.index = {name for footer in self.footers for name in footer.index}
        self._implied_types = {
            **{name: pa.int64() for footer in self.footers for name in footer.reader.ranges},
            **self.key_types,
        }
        stored = (name for columns in self._examples for name in columns.types)
        self.names = dict.fromkeys(chain(stored, self._implied_types))
        self._counts: list[list[int]] | None = None
        self._check_filter()

    def each(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Map a small request over many files, in parallel."""
        if len(items) <= 1:
            return list(map(function, items))
        with ThreadPoolExecutor(_REMOTE_THREADS if self.remote else _LOCAL_THREADS) as pool:
            return list(pool.map(function, items))

    def types_in_files(self, name: str) -> dict[pa.DataType, str]:
        """Each type of a column, with a file that has it."""
        if name in self._implied_types:
            return {self._implied_types[name]: self.name}
        return {c.types[name]: f.reader.file.name for c, f in self._examples.items() if name in c.types}

    def types_of(self, name: str) -> dict[pa.DataType, str]:
        """Like `types_in_files`, for a column that every file must have."""
        features.require([name], self.names)
        for footer in self.filled if name in self.index else self._examples.values():
            reader = footer.reader
            if name in footer.columns.repeated:
                raise ValueError(f"{reader.file.name} has two columns named {name!r}. Rename one.")
            if not (name in footer.columns.types or name in reader.keys or name in reader.ranges):
                raise ValueError(
                    f"Column {name!r} is in other files but not in {reader.file.name}. "
                    "Leave out the column or the file."
                )
        return self.types_in_files(name)

    def candidates(self, weight: object = None) -> dict[str, pa.DataType]:
        """The columns that may be features without being named, with their types."""
        aside = {*self.index, *self.key_types, weight}
        return {name: self._leading_type(name) for name in self.names if name not in aside}

    def batches_of(self, name: str) -> Iterator[pa.Array]:
        self.require_rows(bool(self.filled))
        for footer in self.filled:
            for group in footer.groups:
                yield from (batch.columns[name] for batch in footer.reader.scan([group], [name], 64))

    def require_rows(self, has_rows: bool) -> None:
        if not has_rows:
            passing = "" if self.filter.passes_all else f" that pass the filter {self.filter}"
            raise ValueError(f"There are no rows in {self.name}{passing}.")

    @property
    def n_rows(self) -> int | None:
        """The number of rows, if it is known without reading."""
        if self._counts or all(footer.reader.filter.passes_all for footer in self.filled):
            return sum(map(sum, self.count()))
        return None

    def count(self, map_each: MapEach = map_in_turn) -> list[list[int]]:
        """For each file with rows, how many of each row group pass the filter. They are counted once."""
        if self._counts is None:
            unknown = [(f.reader, g) for f in self.filled if not f.reader.filter.passes_all for g in f.groups]
            counted = iter(map_each("count", _count, unknown))
            self._counts = [
                [group.n_rows for group in footer.groups]
                if footer.reader.filter.passes_all
                else list(islice(counted, len(footer.groups)))
                for footer in self.filled
            ]
        return self._counts

    def _read_footers(self, keys: Sequence[Keys]) -> list[Footer]:
        files = [file for listing in self.listings for file in listing.files]
        filters = [self.filter.given(values, self.key_types) for values in keys]
        chosen = [entry for entry in zip(files, keys, filters, strict=True) if entry[2].clauses]
        self.require_rows(bool(chosen) or not files)
        schemas: dict[bytes, Columns] = {}
        named = {listing.storage.path for listing in self.listings}

        def read(entry: tuple[File, Keys, Filter]) -> Footer | None:
            file, values, row_filter = entry
            metadata = _read_metadata(file, required=file.path in named or has_parquet_suffix(file.path))
            typed = {name: (values.get(name), kind) for name, kind in self.key_types.items()}
            return metadata and _summarise(file, *metadata, typed, row_filter, schemas)

        if footers := [footer for footer in self.each(read, chosen) if footer]:
            return [footer for footer in footers if not footer.is_model] or footers  # saved beside its data
        others = features.listing((file.name for file in files), limit=3)
        found = f" Empty, or in another format: {others}. Convert the data to Parquet first." if files else ""
        raise ValueError(f"There is no Parquet data in {self.name}.{found}")

    def _check_filter(self) -> None:
        features.require(self.filter.columns, self.names, " to filter on")
        for condition in self.filter.conditions:
            for kind in self.types_of(condition.column):
                condition.test(pa.nulls(0, kind))

    def _leading_type(self, name: str) -> pa.DataType:
        types = self.types_in_files(name)
        try:
            return common_type(name, types)
        except ValueError:  # It matters only if the column is chosen, and is reported then.
            return max(types, key=lambda kind: arrow.is_number(arrow.element_type(kind)))


def statistics_of(metadata: pq.FileMetaData, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """For each row group, the statistics of those of these columns that are not nested."""
    schema = metadata.schema
    leaves = {leaf.name: i for i in range(len(schema)) if (leaf := schema.column(i)).path == leaf.name}
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        yield {name: group.column(leaves[name]).statistics for name in names if name in leaves}


def _read_metadata(file: File, required: bool) -> tuple[pq.FileMetaData, pa.Schema] | None:
    """A file's footer, or None for a file that is no data: an empty part, or a note beside the parts."""
    if file.size == 0:
        return None
    with file.storage.errors(f"Cannot read {file.name}"), file.open() as stream:
        try:
            parquet = pq.ParquetFile(stream)
            return parquet.metadata, parquet.schema_arrow
        except pa.ArrowInvalid:
            stream.seek(0)
            starts_as_parquet = stream.read(4) == b"PAR1"
    if starts_as_parquet:
        raise OSError(f"{file.name} is truncated or damaged: it has no valid footer. Write or copy it again.")
    if required:
        raise ValueError(
            f"{file.name} is not a Parquet file. If it is CSV, convert it first: "
            "pyarrow.parquet.write_table(pyarrow.csv.read_csv(path), 'data.parquet')"
        )
    return None


def _summarise(
    file: File,
    metadata: pq.FileMetaData,
    schema: pa.Schema,
    keys: dict[str, tuple[Any, pa.DataType]],
    row_filter: Filter,
    schemas: dict[bytes, Columns],
) -> Footer:
    signature = schema.remove_metadata().serialize().to_pybytes()
    columns = schemas.get(signature) or schemas.setdefault(signature, Columns.of(schema))
    levels = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
    ranges = {
        level["name"]: (level["start"], level["step"])
        for level in levels
        if isinstance(level, dict) and isinstance(level["name"], str) and level["name"] not in columns.types
    }
    index = (*(level for level in levels if isinstance(level, str)), *ranges)

    groups, first_row, largest = [], 0, 0
    statistics = None if row_filter.passes_all else statistics_of(metadata, row_filter.columns)
    for number in range(metadata.num_row_groups):  # The file's own row count can disagree with these.
        group = metadata.row_group(number)
        ruled_out = statistics and row_filter.rules_out(next(statistics), columns.types)
        if group.num_rows and not ruled_out:
            groups.append(RowGroup(number, first_row, group.num_rows))
            largest = max(largest, group.total_byte_size)
        first_row += group.num_rows
    reader = FileReader(file, keys, ranges, row_filter)
    is_model = MODEL_KEY in (schema.metadata or {})
    return Footer(
        reader,
        columns,
        index,
        tuple(groups),
        largest,
        metadata.serialized_size,
        metadata.created_by,
        is_model,
    )


def _count(entry: tuple[FileReader, RowGroup]) -> int:
    reader, group = entry
    return sum(len(batch.positions) for batch in reader.scan([group], [], SCAN_ROWS))
