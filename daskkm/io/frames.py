"""pandas and Polars frames and Arrow tables as a source. They are converted block by block."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daskkm.io.arrays import InMemorySource, check_numeric, check_shape, row_weights
from daskkm.io.chunks import BadRow, Block, Chunk
from daskkm.io.columns import arrow
from daskkm.io.columns import features as selection
from daskkm.io.columns.layout import Layout, plan_layout
from daskkm.io.source import ColumnSource, Request

_PROBE_ROWS = 1024


class Columnar:
    """The columns of any kind of frame, by name."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._is_pandas = hasattr(frame, "iloc")
        self._is_arrow = isinstance(frame, pa.Table | pa.RecordBatch)
        labels = frame.column_names if self._is_arrow else list(frame.columns)
        self.named = all(isinstance(label, str) for label in labels)
        self.labels = {str(label): label for label in labels}
        if len(self.labels) < len(labels):
            name = Counter(map(str, labels)).most_common(1)[0][0]
            raise ValueError(f"The frame has two columns named {name!r}. Rename or drop one.")
        levels = frame.index.names if self._is_pandas else []
        self.names = dict.fromkeys([*self.labels, *(level for level in levels if isinstance(level, str))])

    def features(self, request: Request) -> list[str]:
        if request.features is not None and self.named:
            return selection.model_columns(request.features, self.names)
        weight = request.weight if isinstance(request.weight, str) else None
        features = [name for name in self.labels if name != weight]
        check_shape((len(self._frame) or 1, len(features)))
        return features

    def column(self, name: str) -> Any:
        """A column that can be sliced cheaply, without a copy."""
        selection.require([name], self.names)
        if self._is_arrow:
            return self._frame.column(name)
        if not self._is_pandas:
            return self._frame[name].to_arrow()
        frame = self._frame
        series = frame[self.labels[name]] if name in self.labels else frame.index.get_level_values(name)
        return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array

    def layout(self, request: Request) -> Layout:
        def types_of(name: str) -> dict[pa.DataType, str]:
            return {_type_of(name, self.column(name)): "the frame"}

        def batches_of(name: str) -> Iterator[pa.Array]:
            column = self.column(name)
            for first in range(0, len(column), _PROBE_ROWS):
                yield _to_arrow(name, column[first : first + _PROBE_ROWS])

        weight = request.weight if isinstance(request.weight, str | float) else None
        layout = plan_layout(self.features(request), weight, request.keep, types_of, batches_of)
        if request.features is not None and self.named:
            layout.check_matches(request.features)
        return layout


@dataclass(frozen=True, eq=False, repr=False)
class FrameChunk(Chunk):
    columns: dict[str, Any]
    layout: Layout
    weights: np.ndarray | None  # unless the layout gives them
    first_row: int | None  # in the source

    @classmethod
    def of(cls, frame: Any, layout: Layout, weight: Any = None, first_row: int | None = None) -> FrameChunk:
        columns = Columnar(frame)
        weights = None if isinstance(weight, str | float | None) else row_weights(weight, len(frame))
        return cls({name: columns.column(name) for name in layout.needed}, layout, weights, first_row)

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.columns.values())))

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        for first in range(start, stop, block_rows):
            span = slice(first, min(first + block_rows, stop))
            try:
                block = self.layout.block(
                    {n: _to_arrow(n, column[span]) for n, column in self.columns.items()}
                )
            except BadRow as bad:
                raise bad.explain(self, first, self.first_row) from None
            if self.weights is not None:
                block = block._replace(weights=np.ascontiguousarray(self.weights[span], np.float64))
            yield block


class FrameSource(InMemorySource, ColumnSource):
    def __init__(self, data: Any, request: Request) -> None:
        super().__init__(data, request)
        check_shape(data.shape)
        frame = Columnar(data)
        self.named = frame.named
        self.layout = frame.layout(request)
        self._chunk = FrameChunk.of(data, self.layout, request.weight, first_row=0)


def _type_of(name: str, column: Any) -> pa.DataType:
    if isinstance(column, np.ndarray) and column.dtype.kind == "c":
        check_numeric(column.dtype, f"column {name!r}")
    if isinstance(column, np.ndarray) and column.dtype == object:
        with _converting(name):
            return pa.infer_type(column, from_pandas=True)
    return arrow.plain_type(_to_arrow(name, column[:0]).type)


def _to_arrow(name: str, column: Any) -> pa.Array:
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        with _converting(name):
            column = pa.array(column, from_pandas=column.dtype.kind != "f")
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


@contextmanager
def _converting(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise ValueError(
            f"Cannot read column {name!r}: {error}. Give it one type, or leave it out."
        ) from None
