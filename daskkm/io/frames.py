"""pandas and Polars frames and Arrow tables as a source. They are converted block by block."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daskkm.io.arrays import InMemorySource, check_shape, row_weights
from daskkm.io.chunks import BadRow, Block, Chunk
from daskkm.io.columns import series, structs
from daskkm.io.columns.features import model_columns, refuse_ids, require
from daskkm.io.columns.layout import Layout, plan_layout
from daskkm.io.columns.schema import Feature, as_feature
from daskkm.io.source import ColumnSource, Request

_PROBE_ROWS = 1024


def as_frame(column: Any) -> Any:
    """A pandas or Polars series, or an Arrow array, as a frame of one column. Without a name, it has none."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return pa.Table.from_arrays([column], [""])
    return column.to_frame()


class Columnar:
    """The columns of any kind of frame, by name."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._is_pandas = hasattr(frame, "iloc")
        self._is_arrow = isinstance(frame, pa.Table | pa.RecordBatch)
        labels = frame.column_names if self._is_arrow else list(frame.columns)
        self.named = all(isinstance(label, str) for label in labels) and labels != [""]
        self.labels = {str(label): label for label in labels}
        if len(self.labels) < len(labels):
            name = Counter(map(str, labels)).most_common(1)[0][0]
            raise ValueError(f"The frame has two columns named {name!r}. Rename or drop one.")
        levels = frame.index.names if self._is_pandas else []
        self.names = dict.fromkeys([*self.labels, *(level for level in levels if isinstance(level, str))])
        self._types: dict[str, pa.DataType] = {}

    def features(self, request: Request) -> list[Feature]:
        if request.features is not None and self.named:
            wanted = [as_feature(feature).column for feature in request.features]
            return model_columns(request.features, self._names_for(wanted))
        weight = request.weight if isinstance(request.weight, str) else None
        types = {name: self._type_of(name) for name in self.labels if name != weight}
        features = [name for name in structs.leaves(types) if name != weight]
        check_shape((len(self._frame) or 1, len(features)))
        # Categories are matched by their column's name, so without names there are only numbers.
        return [Feature(name) if self.named else Feature(name, "number") for name in features]

    def labels_of(self, names: Iterable[str]) -> list[Any]:
        """The frame's own labels of the columns that hold these columns and fields. An index has none."""
        parents = dict.fromkeys(parent for name in names for parent in self._parents(name))
        return [self.labels[parent] for parent in parents]

    def column(self, name: str) -> Any:
        """A column, or a field of one, that can be sliced cheaply."""
        if name not in self.names:
            fields = self._fields(name)
            require([name], self.names | fields)
            parent, steps = fields[name]
            return series.field(self.column(parent), steps)
        if self._is_arrow:
            return self._frame.column(name)
        frame = self._frame
        if not self._is_pandas:  # Text is copied as it is converted, so that waits until it is sliced.
            return frame[name].to_arrow() if frame[name].dtype.is_numeric() else frame[name]
        values = frame[self.labels[name]] if name in self.labels else frame.index.get_level_values(name)
        return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array

    def layout(self, request: Request) -> Layout:
        def types_of(name: str) -> dict[pa.DataType, str]:
            return {self._type_of(name): "the frame"}

        def batches_of(name: str) -> Iterator[pa.Array]:
            column = self.column(name)
            for first in range(0, len(column), _PROBE_ROWS):
                yield series.to_arrow(name, column[first : first + _PROBE_ROWS])

        weight = request.weight if isinstance(request.weight, str | float) else None
        features = self.features(request)
        if request.features is None or not self.named:
            refuse_ids({feature.column: self._type_of(feature.column) for feature in features})
        return plan_layout(features, weight, request.keep, types_of, batches_of, request.dense)

    def _type_of(self, name: str) -> pa.DataType:
        if name not in self._types:
            self._types[name] = series.type_of(name, self.column(name))
        return self._types[name]

    def _parents(self, name: str) -> list[str]:
        return (
            [name]
            if name in self.labels
            else [label for label in self.labels if name.startswith(f"{label}.")]
        )

    def _fields(self, name: str) -> dict[str, tuple[str, tuple[str, ...]]]:
        """The fields of the structs that may hold this name, each with its column and the steps to it."""
        return {
            full: (parent, steps)
            for parent in self._parents(name)
            for full, steps, _ in structs.fields(parent, self._type_of(parent))
        }

    def _names_for(self, wanted: Iterable[str]) -> dict[str, Any]:
        absent = {name for name in wanted if name not in self.names}
        return self.names | {field: None for name in absent for field in self._fields(name)}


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
        for span in self._spans(start, stop, block_rows):
            try:
                block = self.layout.block(
                    {n: series.to_arrow(n, column[span]) for n, column in self.columns.items()}
                )
            except BadRow as bad:
                raise bad.explain(self, span.start, self.first_row) from None
            if self.weights is not None:
                block = block._replace(weights=np.ascontiguousarray(self.weights[span], np.float64))
            yield block

    def _spans(self, start: int, stop: int, block_rows: int) -> Iterator[slice]:
        for first in range(start, stop, block_rows):
            last = min(first + block_rows, stop)
            row_sizes = (
                series.row_bytes(self.columns[name][first:last]) for name in self.layout.unsized_kept
            )
            for span, _ in self.layout.spans(last - first, row_sizes):
                yield slice(first + span.start, first + span.stop)


class FrameSource(InMemorySource, ColumnSource):
    def __init__(self, data: Any, request: Request) -> None:
        super().__init__(data, request)
        check_shape(data.shape)
        frame = Columnar(data)
        self.named = frame.named
        self.layout = frame.layout(request)
        self._chunk = FrameChunk.of(data, self.layout, request.weight, first_row=0)

    @property
    def all_columns(self) -> list[str]:
        return list(Columnar(self.data).names)
