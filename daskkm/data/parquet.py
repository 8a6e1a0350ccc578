"""Parquet files as a Dataset."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from daskkm.data import pages, selection
from daskkm.data.catalog import Catalog, Footer
from daskkm.data.dataset import ColumnDataset, Dataset, Wanted
from daskkm.data.layout import Layout, plan_layout
from daskkm.data.listing import Paths
from daskkm.data.pieces import Piece
from daskkm.data.reader import ParquetPiece
from daskkm.data.storage import File
from daskkm.data.tasks import PieceGraph

# Smaller row groups are joined, since each piece opens its file anew.
_PIECE_VALUES = 2**20


def read_parquet(
    path: Paths,
    columns: str | Sequence[str] | None = None,
    *,
    filters: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Open Parquet data by its footers. The rows are read when they are needed.

    Parameters
    ----------
    path
        A file, folder, glob or URL, or a list of them. A list keeps its order; folders and globs
        sort naturally, part.2 before part.10.
    columns
        The features: names of number or vector columns, or "all" for every numeric one.
        They may be left out where the choice is obvious.
    filters
        The rows to use, as `[("fare", ">", 0), ...]` (all hold), a list of such lists (any holds),
        or text such as `"fare > 0 and tip is not null"`.
    storage_options
        Passed to fsspec, such as the credentials for an object store.
    """
    catalog = Catalog(path, filters, storage_options)
    if columns is None or (isinstance(columns, str) and columns == "all"):
        return ParquetDataset(ParquetSource(catalog, None, all_numeric=columns is not None), Wanted())
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names:
        raise ValueError("The list of columns is empty. Name at least one, or pass columns='all'.")
    for name in names:
        catalog.types_of(name)  # A misspelt or absent column is reported at once.
    return ParquetDataset(ParquetSource(catalog, names), Wanted())


class ParquetSource(NamedTuple):
    catalog: Catalog
    columns: list[str] | None
    all_numeric: bool = False


class ParquetDataset(ColumnDataset):
    def __init__(self, source: ParquetSource, request: Wanted) -> None:
        if not isinstance(request.weight, str | float | None):
            raise ValueError("With Parquet, give sample_weight as the name of a column, not as an array.")
        super().__init__(source, request)
        self.catalog = source.catalog
        self.remote = source.catalog.remote

    @cached_property
    def layout(self) -> Layout:  # type: ignore[override]
        """Settled on first use, as a weight or a model may yet resolve an ambiguous selection."""
        weight, features, keep = self.request
        catalog, columns, all_numeric = self.source
        if features is not None:
            columns = selection.model_columns(features, catalog.names)
        elif columns is None:
            selection.require([weight] if isinstance(weight, str) else [], catalog.names, " to weigh by")
            choose = selection.numeric_columns if all_numeric else selection.default_columns
            columns = choose(catalog.candidates(weight))
        layout = plan_layout(columns, weight, keep, catalog.types_of, catalog.batches_of)
        if features is not None:
            layout.check_matches(features)
        return layout

    @property
    def n_rows(self) -> int | None:
        return self.catalog.n_rows

    @property
    def files(self) -> list[str]:
        return [file.name for file in self._files]

    @cached_property
    def reader_bytes(self) -> int:
        return pages.reader_bytes(self.catalog.filled, self.layout)

    def pieces(self) -> list[Piece]:
        layout = self.layout
        counted = zip(self.catalog.filled, self.catalog.counts, strict=True)
        pieces = [piece for footer, counts in counted for piece in _file_pieces(footer, counts, layout)]
        self.catalog.require_rows(bool(pieces))
        return pieces

    def piece_graph(self) -> PieceGraph:
        pieces = self.pieces()
        return PieceGraph({}, pieces, [piece.n_rows for piece in pieces])

    def stamps(self) -> dict[str, str]:
        return {file.name: f"{file.size} {file.stamp}" for file in self._files}

    def fingerprint(self) -> str:
        facts = (self.files, self.stamps(), self.feature_names, str(self.catalog.filter), self.request.weight)
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def check(self) -> None:
        self.catalog.each(File.check, self._files)

    @property
    def _files(self) -> list[File]:
        return [footer.source.file for footer in self.catalog.footers]


def _file_pieces(footer: Footer, counts: Sequence[int], layout: Layout) -> Iterator[Piece]:
    groups, enough = footer.groups, _PIECE_VALUES // layout.n_features
    first = n_rows = 0
    for end, count in enumerate(counts, start=1):
        n_rows += count
        continues = end < len(groups) and counts[end] and groups[end].number == groups[end - 1].number + 1
        if not (count and continues and n_rows < enough):
            if n_rows:
                yield ParquetPiece(footer.source, groups[first:end], tuple(counts[first:end]), layout)
            first, n_rows = end, 0
