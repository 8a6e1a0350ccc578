"""Parquet files as a source."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from daskkm.io.chunks import Chunk, ChunkGraph, MapEach, map_in_turn
from daskkm.io.columns import structs
from daskkm.io.columns.features import default_columns, model_columns, numeric_columns, require
from daskkm.io.columns.layout import Layout, plan_layout
from daskkm.io.files.listing import Listing, Paths
from daskkm.io.files.storage import File
from daskkm.io.parquet import footprint
from daskkm.io.parquet.catalog import Catalog
from daskkm.io.parquet.footers import Footer
from daskkm.io.parquet.reader import ParquetChunk
from daskkm.io.source import ColumnSource, Request, Source

# Smaller row groups are joined, since each chunk opens its file anew.
_CHUNK_VALUES = 2**20


def open_parquet(
    path: Paths,
    columns: str | Sequence[str] | None = None,
    *,
    filters: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """Read the footers. See `daskkm.read_parquet` for the arguments."""
    catalog = Catalog(path, filters, storage_options)
    if columns is None or (isinstance(columns, str) and columns == "all"):
        return ParquetSource(ChosenColumns(catalog, None, all_numeric=columns is not None), Request())
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names:
        raise ValueError("The list of columns is empty. Name at least one, or pass columns='all'.")
    for name in names:
        catalog.require(name)  # A misspelt or absent column is reported at once.
    if len(set(names)) == len(names):  # A name that is given twice is reported with the layout.
        names = list(structs.leaves({name: catalog.leading_type(name) for name in names}))
    return ParquetSource(ChosenColumns(catalog, names), Request())


class ChosenColumns(NamedTuple):
    catalog: Catalog
    columns: list[str] | None
    all_numeric: bool = False


class ParquetSource(ColumnSource):
    def __init__(self, data: ChosenColumns, request: Request) -> None:
        if not isinstance(request.weight, str | float | None):
            raise ValueError("With Parquet, give sample_weight as the name of a column, not as an array.")
        super().__init__(data, request)
        self.catalog = data.catalog

    @cached_property
    def layout(self) -> Layout:  # type: ignore[override]
        """Settled on first use, as a weight or a model may yet resolve an ambiguous selection."""
        weight, features, keep, dense = self.request
        catalog, columns, all_numeric = self.data
        if features is not None:
            features = model_columns(features, catalog.names)
        elif columns is not None:
            features = columns
        else:
            require([weight] if isinstance(weight, str) else [], catalog.names, " to weigh by")
            types = catalog.candidates(weight)
            features = numeric_columns(types) if all_numeric else default_columns(types, catalog.unusable)
        return plan_layout(features, weight, keep, catalog.types_of, catalog.batches_of, dense)

    @property
    def all_columns(self) -> list[str]:
        return [name for name in self.catalog.names if name not in self.catalog.fields]

    @property
    def chosen_columns(self) -> list[str] | None:
        return self.data.columns

    @property
    def n_rows(self) -> int | None:
        return self.catalog.n_rows

    @property
    def files(self) -> list[str]:
        return [file.name for file in self._files]

    @cached_property
    def reader_bytes(self) -> int:
        return footprint.reader_bytes(self.catalog.filled, self.layout)

    def chunks(self, map_each: MapEach = map_in_turn) -> ChunkGraph:
        layout = self.layout
        counted = zip(self.catalog.filled, self.catalog.count(map_each), strict=True)
        chunks = [chunk for footer, counts in counted for chunk in _file_chunks(footer, counts, layout)]
        self.catalog.require_rows(bool(chunks))
        return ChunkGraph.of(chunks)

    @property
    def listings(self) -> list[Listing]:
        return self.catalog.listings

    def stamps(self) -> dict[str, str]:
        return {file.name: f"{file.size} {file.stamp}" for file in self._files}

    def fingerprint(self) -> str | None:
        if not all(file.is_identified for file in self._files):
            return None
        facts = (self.files, self.stamps(), self.feature_names, str(self.catalog.filter), self.request.weight)
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def check(self) -> None:
        self.catalog.each(File.check, self._files)

    @property
    def _files(self) -> list[File]:
        return [footer.reader.file for footer in self.catalog.footers]


def _file_chunks(footer: Footer, counts: Sequence[int], layout: Layout) -> Iterator[Chunk]:
    groups, enough = footer.groups, _CHUNK_VALUES * layout.dtype.itemsize // layout.row_bytes
    first = n_rows = 0
    for end, count in enumerate(counts, start=1):
        n_rows += count
        continues = end < len(groups) and counts[end] and groups[end].number == groups[end - 1].number + 1
        if not (count and continues and n_rows < enough):
            if n_rows:
                yield ParquetChunk(footer.reader, groups[first:end], tuple(counts[first:end]), layout)
            first, n_rows = end, 0
