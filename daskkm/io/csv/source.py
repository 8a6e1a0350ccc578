"""CSV files as a source: that of their Parquet copies, whose errors speak of lines and cells."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, cast

from daskkm.io.chunks import ChunkGraph, MapEach, map_in_turn
from daskkm.io.columns.kinds import COUNTED
from daskkm.io.columns.layout import Layout
from daskkm.io.columns.schema import as_feature
from daskkm.io.csv.copies import CsvFile, parse_files
from daskkm.io.csv.dialect import Options
from daskkm.io.csv.text_columns import TextColumn
from daskkm.io.files.formats import has_csv_suffix, has_parquet_suffix
from daskkm.io.files.listing import Listed, Listing
from daskkm.io.parquet.filters import Filter
from daskkm.io.parquet.reader import ParquetChunk
from daskkm.io.parquet.scanning import SCAN_ROWS
from daskkm.io.parquet.source import ParquetSource, open_parquet
from daskkm.io.source import Source

_FOUND = Options()  # in each file


def open_csv(
    listings: Sequence[Listing], columns: str | Sequence[str] | None, filters: Any, options: Options = _FOUND
) -> Source:
    """See `daskkm.read_csv` for the arguments."""
    conditions = Filter.of(filters).conditions  # A slip in them is reported before the files are parsed.
    copies = open_parquet(parse_listings(listings, options), columns, filters=filters)
    source = CsvSource(copies.data, copies.request)
    for column in source.text_columns([condition.column for condition in conditions]):
        column.refuse_bad_cell()
        column.refuse_unclear_dates()  # As text, they are in no useful order.
    return source


def parse_listings(listings: Sequence[Listing], options: Options = _FOUND) -> Listed:
    chosen = list(map(_csv_files, listings))
    if not (files := [file for listing in chosen for file in listing.files]):
        storage = listings[0].storage
        raise ValueError(f"There is no CSV data in {storage.name(storage.path)}.")
    parsed = iter(parse_files(files, options))
    return Listed([replace(one, files=list(islice(parsed, len(one.files)))) for one in chosen])


class CsvSource(ParquetSource):
    @cached_property
    def layout(self) -> Layout:  # type: ignore[override]
        wanted = list(map(as_feature, self.request.features or self.data.columns or ()))
        named = [feature.column for feature in wanted if feature.kind not in ("category", COUNTED)]
        if isinstance(self.request.weight, str):
            named.append(self.request.weight)
        # Else one bad cell would leave its column out of the default features, without a word.
        for column in self.text_columns([] if wanted else list(self.catalog.names)):
            column.refuse_bad_cell()
        # Or make a category of it.
        for column in self.text_columns(named):
            column.refuse_bad_cell()
            column.refuse_unclear_dates()
            column.refuse_codes()
        return super().layout

    def chunks(self, map_each: MapEach = map_in_turn) -> ChunkGraph:
        of_copies = super().chunks(map_each).chunks
        return ChunkGraph.of([_CsvChunk(one.reader, one.groups, one.counts, one.layout) for one in of_copies])

    def fingerprint(self) -> str | None:
        of_files = super().fingerprint()
        return of_files and hashlib.sha256(f"{of_files} {self._options}".encode()).hexdigest()

    def text_columns(self, names: Sequence[str]) -> list[TextColumn]:
        """Those that are text by their cells, and not by the user's wish."""
        return [TextColumn(self.catalog, name) for name in names if name not in self._options.types]

    @property
    def _options(self) -> Options:
        return cast(CsvFile, self._files[0]).copy.options


class _CsvChunk(ParquetChunk):
    def locate(self, row: int) -> str:
        position = next(self._batches(row, row + 1, [], SCAN_ROWS)).positions[0]
        return cast(CsvFile, self.reader.file).locate(position)


def _csv_files(listing: Listing) -> Listing:
    """Without the notes and models that lie beside them in a folder."""
    files = [file for file in listing.files if file.size]
    by_name = [file for file in files if has_csv_suffix(file.path)]
    return replace(listing, files=by_name or [file for file in files if not has_parquet_suffix(file.path)])
