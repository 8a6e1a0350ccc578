"""The one form that every source of rows takes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from daskkm.io.chunks import Chunk, ChunkGraph, MapEach, map_in_turn
from daskkm.io.columns.features import listing
from daskkm.io.columns.schema import Feature, Schema, schema_of_numbers, schema_of_positions

if TYPE_CHECKING:
    import pyarrow as pa

    from daskkm.io.columns.layout import Layout
    from daskkm.io.files.listing import Listing


class Request(NamedTuple):
    """What is wanted of a source besides its default features. See `open_source`."""

    weight: Any = None
    features: Sequence[str | Feature] | None = None
    keep: Sequence[str] = ()
    dense: bool = False  # whether sparse rows are to be read with their zeros


class Source(ABC):
    """Rows of numbers with feature names, to be read chunk by chunk."""

    named = True  # whether the feature names come from the data
    in_memory = False  # whether only the driver can read the rows
    sparse = False  # whether blocks have `SparseRows`
    grid_shape: tuple[int, ...] | None = None  # of the per-row results, if the rows are an image's pixels

    def __init__(self, data: Any, request: Request) -> None:
        self.data = data
        self.request = request

    @property
    @abstractmethod
    def feature_names(self) -> Sequence[str]:
        """One name for each number in a row. A vector column v gives "v[0]", "v[1]" and so on."""

    @property
    @abstractmethod
    def dtype(self) -> np.dtype:
        """float32 if that keeps every value, else float64."""

    @property
    @abstractmethod
    def n_rows(self) -> int | None:
        """The number of rows after filters, or None while it is not known."""

    @abstractmethod
    def chunks(self, map_each: MapEach = map_in_turn) -> ChunkGraph:
        """The rows in order. `map_each` runs any reading that it takes to find the chunks."""

    @cached_property
    def schema(self) -> Schema:
        """How the rows are made from the source's columns."""
        return schema_of_numbers(tuple(self.feature_names))

    @property
    def columns(self) -> list[str]:
        """The source's columns that the features come from."""
        return list(self.feature_names)

    @property
    def all_columns(self) -> list[str]:
        """Every column that can be kept, whether a feature or not. An array has none."""
        return []

    @property
    def chosen_columns(self) -> list[str] | None:
        """The columns that the user named when opening the source, if any."""
        return None

    @property
    def n_features(self) -> int:
        return len(self.feature_names)

    @property
    def row_bytes(self) -> int:
        """What a row of a block takes; for sparse rows, on average."""
        return self.n_features * self.dtype.itemsize

    @property
    def weighted(self) -> bool:
        return self.request.weight is not None

    @property
    def kept_schema(self) -> pa.Schema | None:
        """The schema of `Block.kept`."""
        return None

    @property
    def files(self) -> list[str]:
        return []

    @property
    def reader_bytes(self) -> int:
        """An upper estimate of what one open reader holds besides the block that it yields."""
        return 0

    @property
    def listings(self) -> list[Listing]:
        """The paths, folders and globs that the rows come from."""
        return []

    def stamps(self) -> dict[str, str]:
        """For each file, a text that changes when the file does."""
        return {}

    def fingerprint(self) -> str | None:
        """A digest that changes whenever the rows may have, or None if the source cannot tell."""
        return None

    def check(self) -> None:  # noqa: B027 (Only files can change.)
        """Raise if a source file has changed since it was opened."""

    def select(self, request: Request) -> Self:
        """The same rows with another weight, features or kept columns. What is not requested stays."""
        if request.weight is None and request.features is None and not request.keep:
            return self
        weight = self.request.weight if request.weight is None else request.weight
        features = self.request.features if request.features is None else request.features
        keep = request.keep or self.request.keep
        return self._reopened(self.request._replace(weight=weight, features=features, keep=keep))

    def densified(self) -> Self:
        """The same rows in dense blocks."""
        return self._reopened(self.request._replace(dense=True)) if self.sparse else self

    def _reopened(self, request: Request) -> Self:
        return type(self)(self.data, request)

    def underlying(self) -> Source:
        """The source that a fit should read for these rows, if this one only wraps it."""
        return self

    def map_chunks(self, function: Callable[[Chunk], np.ndarray], empty: np.ndarray) -> Any:
        """A result for each row in the input's own lazy form, if it has one. `empty` is that of no rows."""
        return None

    def __repr__(self) -> str:
        facts = ["rows not counted yet" if self.n_rows is None else f"{self.n_rows:,} rows"]
        if self.files:
            facts.append(self.files[0] if len(self.files) == 1 else f"{len(self.files):,} files")
        try:
            facts.append(f"{self.n_features:,} {self.dtype} features from {listing(self.columns, limit=6)}")
        except (ValueError, OSError):
            facts.append("no features chosen")
        return f"<Dataset: {'; '.join(facts + ['weighted'] * self.weighted)}>"


def positional_names(n_features: int) -> list[str]:
    return [f"x{i}" for i in range(n_features)]


def positional_schema(n_features: int, sparse: bool) -> Schema:
    return (
        schema_of_positions(n_features) if sparse else schema_of_numbers(tuple(positional_names(n_features)))
    )


class ColumnSource(Source):
    """A source with columns, whose blocks follow a layout."""

    layout: Layout

    @property
    def feature_names(self) -> Sequence[str]:
        return self.schema.names

    @cached_property
    def schema(self) -> Schema:
        return self.layout.schema if self.named else positional_schema(self.n_features, self.sparse)

    @property
    def n_features(self) -> int:
        return self.layout.n_features

    @property
    def columns(self) -> list[str]:
        return list(self.layout.widths)

    @property
    def dtype(self) -> np.dtype:
        return self.layout.dtype

    @property
    def sparse(self) -> bool:  # type: ignore[override]
        return self.layout.row_values is not None

    @property
    def row_bytes(self) -> int:
        return self.layout.row_bytes

    @property
    def kept_schema(self) -> pa.Schema | None:
        return self.layout.kept
