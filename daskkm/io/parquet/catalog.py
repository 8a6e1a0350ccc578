"""A set of Parquet files as one table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from daskkm.io.chunks import MapEach, map_in_turn
from daskkm.io.columns import arrow, features, structs
from daskkm.io.columns.layout import common_type
from daskkm.io.files.formats import has_parquet_suffix
from daskkm.io.files.hive import hive_keys
from daskkm.io.files.listing import Paths, list_paths
from daskkm.io.parquet.delta import current_snapshot
from daskkm.io.parquet.filters import Filter
from daskkm.io.parquet.footers import Columns, Footer, read_footer
from daskkm.io.parquet.scanning import SCAN_ROWS, FileReader, RowGroup

_PROBED_FILES = 256


class Catalog:
    """Parquet files whose columns are matched by name."""

    def __init__(self, path: Paths, filters: Any, storage_options: Mapping[str, Any] | None) -> None:
        self.filter = Filter.of(filters)
        self.listings = list(list_paths(path, storage_options))
        self.each = max((listing.storage for listing in self.listings), key=lambda one: one.n_threads).each
        self.name = self.listings[0].storage.name(self.listings[0].storage.path)
        if len(self.listings) > 1:
            self.name += f" and {len(self.listings) - 1:,} more"
        self._declared: dict[str, pa.DataType] = {}  # the columns that a table has, whatever its files store
        if self.listings[0].is_delta:
            self.listings[0], self._declared, self.key_types, keys = current_snapshot(self.listings[0])
        else:
            self.key_types, keys = hive_keys(self.listings)
        self.footers = self._read_footers(keys)
        self.filled = [footer for footer in self.footers if footer.groups]
        # Empty files have no say in the types, as some writers give them none.
        examples: dict[Any, Footer] = {}
        for footer in self.filled or self.footers:
            examples.setdefault((footer.columns, *footer.reader.ranges, None, *footer.unreadable), footer)
        self._examples = list(examples.values())
        self.index = {name for footer in self.footers for name in footer.index}
        stored = [name for footer in self._examples for name in footer.columns.types]
        ranges = [name for footer in self._examples for name in footer.reader.ranges]
        self.names = dict.fromkeys(chain(self._declared, stored, ranges, self.key_types))
        self.fields = {name for footer in self._examples for name in footer.columns.fields}
        self._counts: list[list[int]] | None = None
        self._time_units: dict[str, str] = {}
        self._check_filter()

    def types_in_files(self, name: str) -> dict[pa.DataType, str]:
        """Each type of a column, with a file that has it. A hive key takes the type that files give it."""
        storing = [footer for footer in self._examples if name not in footer.reader.keys]
        found = {footer.type_of(name): footer.reader.file.name for footer in storing or self._examples}
        plain = arrow.BEHIND_VIEWS if len(found) > 1 else {}  # Arrow finds no type in common with a view.
        return {plain.get(kind, kind): source for kind, source in found.items() if kind is not None}

    def require(self, name: str) -> None:
        """Raise unless every file has this column."""
        features.require([name], self.names)
        for footer in self._examples:
            source = footer.reader.file.name
            if name in footer.unreadable:
                raise ValueError(f"Column {name!r} of {source} {footer.unreadable[name]}.")
            if name in footer.columns.repeated:
                raise ValueError(f"{source} has two columns named {name!r}. Rename one.")
            if footer.type_of(name) is None:
                raise ValueError(
                    f"Column {name!r} is in other files but not in {source}. "
                    "Leave out the column or the file."
                )

    def has(self, name: str) -> bool:
        try:
            self.require(name)
        except ValueError:
            return False
        return True

    def types_of(self, name: str) -> dict[pa.DataType, str]:
        """The types in which a column is read from the files, which must all have it."""
        self.require(name)
        types = self.types_in_files(name)
        if not any(map(pa.types.is_timestamp, types)):
            return types
        if name not in self._time_units:
            int96 = [footer for footer in self.filled if name in footer.reader.int96]
            units = self.each(lambda footer: footer.reader.int96_unit(footer.groups, [name]), int96)
            self._time_units[name] = "ns" if units == ["ns"] * len(self.filled) and units else "us"
        if self._time_units[name] == "us":
            return types
        return {pa.timestamp("ns", k.tz) if pa.types.is_timestamp(k) else k: at for k, at in types.items()}

    def candidates(self, weight: object = None) -> dict[str, pa.DataType]:
        """The columns that may be features without being named, with their types."""
        aside = {*self.index, *self.key_types, *self.fields, weight}
        types = {name: self.leading_type(name) for name in self.names if name not in aside}
        return structs.without(types, weight)

    def leading_type(self, name: str) -> pa.DataType:
        types = self.types_in_files(name)
        try:
            return common_type(name, types)
        except ValueError:  # It matters only if the column is chosen, and is reported then.
            return max(types, key=lambda kind: arrow.is_number(arrow.element_type(kind)))

    def unusable(self, names: Sequence[str]) -> list[str]:
        """Those of these numeric columns that some file lacks, or that hold no value."""
        readable = set(filter(self.has, names))
        empty = set(readable) if self.filled else set()
        for footer in self.filled:
            for n_batches in (1, None):  # The first rows clear most columns, and only the rest are read on.
                scans = (
                    footer.reader.scan([group], sorted(empty), 2**10) for group in footer.groups if empty
                )
                for batch in islice(chain.from_iterable(scans), n_batches):
                    if not (empty := {name for name in empty if not arrow.has_values(batch.columns[name])}):
                        break
        return [name for name in names if name in empty or name not in readable]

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

    def _read_footers(self, keys: Sequence[Mapping[str, Any]]) -> list[Footer]:
        files = [file for listing in self.listings for file in listing.files]
        typed = [{name: (values.get(name), kind) for name, kind in self.key_types.items()} for values in keys]
        named = {listing.storage.path for listing in self.listings}
        nulls = {name: (None, kind) for name, kind in self._declared.items()}
        schemas: dict[bytes, Columns] = {}

        def read(i: int) -> Footer | None:
            required = files[i].path in named or has_parquet_suffix(files[i].path) or bool(nulls)
            return read_footer(files[i], nulls | typed[i], self.filter, schemas, required)

        def stores_a_key(i: int) -> bool:
            with suppress(OSError, ValueError):  # A file that the filter leaves out need not be readable.
                footer = read_footer(files[i], {}, Filter(), schemas, required=False)
                return bool(
                    footer and self.key_types.keys() & self.filter.columns & footer.columns.types.keys()
                )
            return False

        # A stored column wins over the folder's text, so folders rule files out only where none is stored.
        skipped = [i for i in range(len(files)) if self.filter.fails_in(typed[i])]
        if any(self.each(stores_a_key, skipped[:: len(skipped) // _PROBED_FILES + 1])):
            skipped = []
        footers = list(filter(None, self.each(read, sorted(set(range(len(files))) - set(skipped)))))
        if chosen := [footer for footer in footers if footer.reader.filter.clauses]:
            return [footer for footer in chosen if not footer.is_model] or chosen  # saved beside its data
        self.require_rows(not (footers or skipped))
        others = features.listing((file.name for file in files), limit=3)
        found = f" Empty, or in another format: {others}. For CSV, use daskkm.read_csv." if files else ""
        raise ValueError(f"There is no Parquet data in {self.name}.{found}")

    def _check_filter(self) -> None:
        features.require(self.filter.columns, self.names, " to filter on")
        for condition in self.filter.conditions:
            self.require(condition.column)
            for kind in self.types_in_files(condition.column):
                condition.test(pa.nulls(0, kind))


def _count(entry: tuple[FileReader, RowGroup]) -> int:
    reader, group = entry
    return sum(len(batch.positions) for batch in reader.scan([group], [], SCAN_ROWS))
