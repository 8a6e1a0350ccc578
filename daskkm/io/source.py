"""The one form that every source of rows takes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from daskkm.engine.tasks import Run, block_rows, fill_rows, row_tasks
from daskkm.io.chunks import ChunkGraph, MapEach, map_in_turn
from daskkm.io.columns.features import listing

if TYPE_CHECKING:
    import dask.array as da
    import pyarrow as pa

    from daskkm.io.columns.layout import Layout
    from daskkm.io.files.listing import Listing

_CHUNK_BYTES = 2**27


class Request(NamedTuple):
    """What is wanted of a source besides its default features. See `open_source`."""

    weight: Any = None
    features: Sequence[str] | None = None
    keep: Sequence[str] = ()


class Source(ABC):
    """Rows of numbers with feature names, to be read chunk by chunk."""

    named = True  # whether the feature names come from the data
    in_memory = False
    lazy = False  # a Dask collection

    def __init__(self, data: Any, request: Request) -> None:
        self.data = data
        self.request = request

    @property
    @abstractmethod
    def feature_names(self) -> list[str]:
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

    @property
    def columns(self) -> list[str]:
        """The source's columns that the features come from."""
        return self.feature_names

    @property
    def n_features(self) -> int:
        return len(self.feature_names)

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
        return type(self)(self.data, Request(weight, features, request.keep or self.request.keep))

    def to_dask_array(self) -> da.Array:
        """The features as a lazy matrix, with NaN for null."""
        return self.map_rows(np.asarray, self.dtype, self.n_features, name="read")

    def map_rows(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        dtype: DTypeLike,
        width: int | None = None,
        name: str = "label",
    ) -> da.Array:
        """`function(rows)` of every block as one lazy array: a value for each row, or `width` of them."""
        import dask.array as da

        row_shape = () if width is None else (width,)
        empty = np.empty((0, *row_shape), dtype)
        tasks = row_tasks(
            self.chunks(),
            partial(_map_run, function, empty, block_rows(max(self.n_features, width or 1))),
            name,
            self.n_features,
            max_rows=max(1, _CHUNK_BYTES // (empty.itemsize * (width or 1))),
            suffix=(0,) * len(row_shape),
        )
        lengths = tuple(tasks.lengths or [np.nan] * len(tasks.keys))
        return da.Array(tasks.graph, tasks.name, (lengths, *((size,) for size in row_shape)), meta=empty)

    def __repr__(self) -> str:
        facts = ["rows not counted yet" if self.n_rows is None else f"{self.n_rows:,} rows"]
        if self.files:
            facts.append(self.files[0] if len(self.files) == 1 else f"{len(self.files):,} files")
        try:
            facts.append(f"{self.n_features:,} {self.dtype} features from {listing(self.columns, limit=6)}")
        except (ValueError, OSError):
            facts.append("no features chosen")
        return f"<Dataset: {'; '.join(facts + ['weighted'] * self.weighted)}>"

    def _repr_html_(self) -> str:
        from daskkm.views import html, sheets

        return html.card(sheets.dataset_sheet(self))


def positional_names(n_features: int) -> list[str]:
    return [f"x{i}" for i in range(n_features)]


def _map_run(
    function: Callable[[np.ndarray], np.ndarray], empty: np.ndarray, n_rows: int, run: Run
) -> np.ndarray:
    total = sum(span.end(chunk) - span.start for span, chunk in run)
    result = np.empty((total, *empty.shape[1:]), empty.dtype)
    fill_rows(result, function, n_rows, run)
    return result


class ColumnSource(Source):
    """A source with columns, whose blocks follow a layout."""

    layout: Layout

    @property
    def feature_names(self) -> list[str]:
        return self.layout.feature_names if self.named else positional_names(self.n_features)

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
    def kept_schema(self) -> pa.Schema | None:
        return self.layout.kept
