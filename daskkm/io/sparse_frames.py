"""pandas frames whose columns are mostly sparse, as from `get_dummies(sparse=True)`, as a source."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from daskkm.io import arrays
from daskkm.io.columns import numbers, series
from daskkm.io.columns.features import refuse_ids, require
from daskkm.io.columns.kinds import DEFAULT
from daskkm.io.columns.schema import Feature, Schema, as_feature, schema_of_numbers
from daskkm.io.frames import Columnar
from daskkm.io.source import Request, Source
from daskkm.io.sparse import SparseSource


def is_sparse_frame(frame: Any, request: Request) -> bool:
    """Whether the features are all plain numbers, and most of them store no zeros."""
    if not hasattr(frame, "iloc") or not any(map(_stores_no_zeros, set(frame.dtypes))):
        return False
    table = Columnar(frame)
    features, dtypes = _features(table, request), dict(zip(table.labels, frame.dtypes, strict=True))
    own = [dtypes.get(feature.column) for feature in features]
    return (
        all(feature.kind in (DEFAULT, "number") and not feature.time for feature in features)
        and all(dtype is not None and dtype.kind in "biuf" for dtype in own)
        and 2 * sum(map(_stores_no_zeros, own)) > len(own)
    )


class SparseFrameSource(SparseSource):
    """The features are copied into compressed rows, once."""

    def __init__(self, data: Any, request: Request) -> None:
        from scipy.sparse import csc_array

        arrays.check_shape(data.shape)
        Source.__init__(self, data, request)
        table, weight = Columnar(data), request.weight
        self.named, self._names = table.named, [feature.column for feature in _features(table, request)]
        held = {name: column.array for name, (_, column) in zip(table.labels, data.items(), strict=True)}
        if request.features is None:
            dense = [name for name in self._names if not _stores_no_zeros(held[name].dtype)]
            refuse_ids({name: series.type_of(name, table.column(name)) for name in dense})
        places, values = zip(*(_stored(held[name]) for name in self._names), strict=True)
        starts = np.cumsum([0, *map(len, places)])
        matrix = csc_array(
            (np.concatenate(values, dtype=np.float64), np.concatenate(places), starts),
            (len(data), len(places)),
        )
        if isinstance(weight, str):
            require([weight], table.names, " to weigh by")
            weight = numbers.numeric_array(table.column(weight), f"The weight {weight!r}")
        kept = {name: series.to_arrow(name, table.column(name)) for name in request.keep}
        self._hold(matrix.tocsr(), weight, pa.table(kept) if kept else None)

    @cached_property
    def schema(self) -> Schema:
        return schema_of_numbers(tuple(self._names)) if self.named else super().schema

    @property
    def all_columns(self) -> list[str]:
        return list(Columnar(self.data).names)

    @property
    def kept_schema(self) -> pa.Schema | None:
        return None if self._chunk.kept is None else self._chunk.kept.schema


def _features(table: Columnar, request: Request) -> list[Feature]:
    if request.features is not None and table.named:
        return list(map(as_feature, request.features))
    weight = request.weight if isinstance(request.weight, str) else None
    return [Feature(name) for name in table.labels if name != weight]


def _stores_no_zeros(dtype: Any) -> bool:
    fill = getattr(dtype, "fill_value", None)
    return isinstance(fill, int | float | np.number | np.bool_) and fill == 0


def _stored(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rows in which a column may not be zero, and its values there."""
    if _stores_no_zeros(column.dtype):
        return column.sp_index.indices, column.sp_values
    values = column.to_numpy(np.float64, na_value=np.nan)
    return (places := np.flatnonzero(values).astype(np.int32)), values[places]
