"""Dask arrays and dataframes as sources. Each of their chunks or partitions is one chunk."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
from dask import is_dask_collection
from dask.delayed import Delayed
from dask.task_spec import Task, TaskRef

from daskkm.io import arrays, sparse
from daskkm.io.chunks import ArrayChunk, Chunk, ChunkGraph, MapEach, map_in_turn, unique_name
from daskkm.io.columns import arrow, numbers
from daskkm.io.columns.layout import Layout
from daskkm.io.columns.schema import Schema
from daskkm.io.frames import Columnar, FrameChunk
from daskkm.io.source import ColumnSource, Request, Source, positional_schema
from daskkm.sparse_rows import SparseRows, sparse_row_bytes

_WEIGHT_COLUMN = "__daskkm_weight__"
_SAMPLE_ROWS = 1024
_GUESSED_VALUES = 64  # in a sparse row, before a chunk is computed. Blocks of longer rows have fewer of them.


class DaskArraySource(Source):
    named = False

    def __init__(self, data: da.Array, request: Request) -> None:
        sparse.check_shape(data.shape)
        arrays.refuse_names(request)
        if data.dtype != object:
            numbers.check_numeric(data.dtype, "X")
        if np.isnan(data.shape[1]):
            data = _measured(data)
        rows, self._weight = data.rechunk({1: -1}), request.weight
        if not isinstance(self._weight, float | None):
            weights = _weight_array(self._weight)
            if not (np.isnan(rows.shape[0] + weights.shape[0]) and weights.numblocks == rows.numblocks[:1]):
                rows = _measured(rows)
                weights = _aligned(weights, rows.chunks[0])
            self._weight = weights
        super().__init__(rows, request)
        self._has_sparse_chunks = numbers.is_sparse(data._meta)
        self.sparse = self._has_sparse_chunks and sparse.stays_sparse(rows.shape[1], request)

    @cached_property
    def schema(self) -> Schema:
        return positional_schema(self.data.shape[1], self.sparse)

    @property
    def feature_names(self) -> Sequence[str]:
        return self.schema.names

    @property
    def n_features(self) -> int:
        return int(self.data.shape[1])

    @property
    def dtype(self) -> np.dtype:
        return SparseRows.dtype if self._has_sparse_chunks else numbers.float_type(self.data.dtype)

    @property
    def row_bytes(self) -> int:
        return sparse_row_bytes(self._row_values) if self._row_values else super().row_bytes

    @property
    def _row_values(self) -> int | None:
        return min(_GUESSED_VALUES, self.n_features) if self.sparse else None

    @property
    def n_rows(self) -> int | None:
        return None if np.isnan(self.data.shape[0]) else int(self.data.shape[0])

    def chunks(self, map_each: MapEach = map_in_turn) -> ChunkGraph:
        # Fusing the rows' and the weights' graphs apart would compute what they share twice.
        parts = self.data.to_delayed(optimize_graph=not isinstance(self._weight, da.Array)).ravel()
        declared, width = self.data.chunks[0], self.data.shape[1]
        make = partial(_array_chunk, self.dtype, self._row_values)
        makers = [partial(make, i, (length, width)) for i, length in enumerate(declared)]
        return _chunk_graph(makers, parts, self._weight, None if self.n_rows is None else declared)

    def underlying(self) -> Source:
        origin = getattr(self.data.dask.layers.get(self.data.name), "__daskkm_source__", None)
        return self if origin is None or self.weighted else origin


class DaskFrameSource(ColumnSource):
    def __init__(self, data: Any, request: Request, sample: Any = None) -> None:
        """`sample` is some first rows that were computed earlier, which may spare computing them again."""
        super().__init__(data, request)
        meta = Columnar(data._meta)
        self.named = meta.named
        features = meta.features(request)
        self._weight = request.weight
        if hasattr(self._weight, "divisions"):  # A Dask series joins the frame, so they share one graph.
            data, self._weight = data.assign(**{_WEIGHT_COLUMN: self._weight}), _WEIGHT_COLUMN
            meta = Columnar(data._meta)
        others = [self._weight, *request.keep] if isinstance(self._weight, str) else request.keep
        labels = meta.labels_of([*(feature.column for feature in features), *others])
        needs_values = any(_needs_values(meta.column(str(label))) for label in labels)
        self._frame = data[labels]
        if needs_values and (sample is None or not set(labels) <= set(sample.columns)):
            sample = _first_rows(self._frame)
        self._sample = sample
        typed = Columnar(sample[labels] if needs_values else self._frame._meta)
        self.layout = typed.layout(request._replace(weight=self._weight))
        self._lengths = None
        if not isinstance(self._weight, str | float | None):
            self._lengths = dask.compute(*map(dask.delayed(len), self._partitions()))
            self._weight = _aligned(_weight_array(self._weight), self._lengths)

    @property
    def all_columns(self) -> list[str]:
        return list(Columnar(self.data._meta).names)

    @property
    def n_rows(self) -> int | None:
        return None if self._lengths is None else sum(self._lengths)

    def chunks(self, map_each: MapEach = map_in_turn) -> ChunkGraph:
        parts = self._partitions()
        return _chunk_graph(
            [partial(_frame_chunk, self.layout)] * len(parts), parts, self._weight, self._lengths
        )

    def _reopened(self, request: Request) -> Self:
        return type(self)(self.data, request, self._sample)

    def map_chunks(self, function: Callable[[Chunk], np.ndarray], empty: np.ndarray) -> Any:
        """Labels as a series, or distances as a frame with the names of `get_feature_names_out`.

        The results ride along with all of the frame's columns. Otherwise Dask's optimiser may give them a
        shuffle of their own, whose rows come in another order than those that they are assigned to.
        """
        stem = "nearest" if empty.dtype.kind == "i" else "kmeans"
        names = ["cluster"] if empty.ndim == 1 else [f"{stem}{j}" for j in range(empty.shape[1])]
        hidden = [f"__daskkm_{name}__" for name in names]
        extend = partial(_with_results, function, self.layout, hidden)
        both = self.data.map_partitions(extend, meta=_beside(self.data._meta, empty, hidden))
        if empty.ndim == 1:
            return both[hidden[0]].rename(names[0])
        return both[hidden].rename(columns=dict(zip(hidden, names, strict=True)))

    def _partitions(self) -> list[Delayed]:
        """Dask's full optimisation fuses partitions, which then outgrow memory and lose their numbers."""
        simplified = self._frame.simplify()  # It leaves unused columns unread.
        frame = simplified if simplified.npartitions == self._frame.npartitions else self._frame
        return frame.to_delayed(optimize_graph=False)


def _chunk_graph(
    makers: Sequence[Callable[[Any, Any], Chunk]],
    parts: Sequence[Delayed],
    weight: Any,
    lengths: Sequence[int] | None,
) -> ChunkGraph:
    graph = dict(parts[0].dask)  # The parts of a collection share one graph.
    weights = [weight] * len(parts)
    if isinstance(weight, da.Array):
        graph |= dict(weight.dask)
        weights = [TaskRef((weight.name, i)) for i in range(len(parts))]
    name = unique_name("rows")
    tasks = [Task((name, i), makers[i], TaskRef(part.key), weights[i]) for i, part in enumerate(parts)]
    return ChunkGraph(graph | {task.key: task for task in tasks}, [task.ref() for task in tasks], lengths)


def _array_chunk(
    dtype: np.dtype, row_values: int | None, number: int, declared: tuple[float, int], chunk: Any, weight: Any
) -> Chunk:
    is_sparse = row_values is not None or numbers.is_sparse(chunk)
    rows = sparse.as_csr(chunk) if is_sparse else numbers.numeric_array(chunk, "X")
    if rows.shape != (rows.shape[0] if rows.ndim and np.isnan(declared[0]) else declared[0], declared[1]):
        raise ValueError(
            f"Chunk {number} of the Dask array has shape {rows.shape}, but the array declares {declared}. "
            "If it comes from map_blocks or from_delayed, give that the true chunks or shape."
        )
    if numbers.float_type(rows.dtype).itemsize > dtype.itemsize:
        raise ValueError(
            f"Chunk {number} of the Dask array holds {rows.dtype}, which the dtype that the array declares "
            "would round. If it comes from map_blocks or from_delayed, give that the true dtype."
        )
    weights = None if weight is None else arrays.row_weights(weight, int(rows.shape[0]))
    return (
        sparse.SparseChunk(rows, weights, row_values, dtype)
        if is_sparse
        else ArrayChunk(rows, dtype, weights)
    )


def _frame_chunk(layout: Layout, partition: Any, weight: Any) -> Chunk:
    return FrameChunk.of(partition, layout, weight)


def _with_results(
    function: Callable[[Chunk], np.ndarray], layout: Layout, names: list[str], partition: Any
) -> Any:
    return _beside(partition, function(FrameChunk.of(partition, layout)), names)


def _beside(partition: Any, values: np.ndarray, names: list[str]) -> Any:
    import pandas as pd

    results = pd.DataFrame(values.reshape(len(partition), len(names)), partition.index, names, copy=False)
    return pd.concat([partition, results], axis=1)


def _weight_array(weight: Any) -> da.Array:
    if not is_dask_collection(weight):
        weight = da.from_array(numbers.numeric_array(weight, "sample_weight"), chunks=-1, name=False)
    elif not isinstance(weight, da.Array):
        weight = weight.to_dask_array()
    if weight.ndim != 1:
        raise ValueError(f"sample_weight.shape == {weight.shape}, expected one weight for each row.")
    return weight


def _aligned(weights: da.Array, lengths: tuple[int, ...]) -> da.Array:
    weights = _measured(weights)
    arrays.check_weight_shape(weights.shape, sum(lengths))
    return weights.rechunk((lengths,))


def _measured(array: da.Array) -> da.Array:
    """The array with known chunk sizes. Dask finds them in place, so it is given a copy."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


def _needs_values(column: Any) -> bool:
    """Whether an empty column leaves its type or its vectors' length open."""
    kind = getattr(column.dtype, "pyarrow_dtype", pa.null())
    return (
        column.dtype == object
        or column.dtype.name == "category"
        or pa.types.is_nested(arrow.plain_type(kind))
    )


def _first_rows(frame: Any) -> Any:
    for partition in frame.partitions:
        rows = partition.map_partitions(lambda rows: rows.head(_SAMPLE_ROWS), meta=frame._meta).compute()
        if len(rows):
            return rows
    raise ValueError("The dataframe has no rows.")
