"""Dask arrays and dataframes as a Dataset. Each chunk or partition becomes a chunk."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
from dask import is_dask_collection
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from daskkm.engine.tasks import unique_name
from daskkm.io import arrays
from daskkm.io.chunks import ArrayChunk, Chunk, ChunkGraph, MapEach, map_in_turn
from daskkm.io.columns import arrow
from daskkm.io.columns.layout import Layout
from daskkm.io.frames import Columnar, FrameChunk
from daskkm.io.source import ColumnSource, Request, Source, positional_names

_WEIGHT_COLUMN = "__daskkm_weight__"
_SAMPLE_ROWS = 1024


class DaskArraySource(Source):
    named = False
    lazy = True

    def __init__(self, source: da.Array, request: Request) -> None:
        arrays.refuse_sparse(source._meta, "X")
        arrays.check_shape(source.shape)
        arrays.refuse_names(request)
        if source.dtype != object:
            arrays.check_numeric(source.dtype, "X")
        if np.isnan(source.shape[1]):
            source = _measured(source)
        rows, self._weight = source.rechunk({1: -1}), request.weight
        if not isinstance(self._weight, float | None):
            weights = _weight_array(self._weight)
            if not (np.isnan(rows.shape[0] + weights.shape[0]) and weights.numblocks == rows.numblocks[:1]):
                rows = _measured(rows)
                weights = _aligned(weights, rows.chunks[0])
            self._weight = weights
        super().__init__(rows, request)

    @property
    def feature_names(self) -> list[str]:
        return positional_names(self.data.shape[1])

    @property
    def dtype(self) -> np.dtype:
        return arrays.float_type(self.data.dtype)

    @property
    def n_rows(self) -> int | None:
        return None if np.isnan(self.data.shape[0]) else int(self.data.shape[0])

    def chunks(self, map_each: MapEach = map_in_turn) -> ChunkGraph:
        # Fusing the rows' and the weights' graphs apart would compute what they share twice.
        chunks = self.data.to_delayed(optimize_graph=not isinstance(self._weight, da.Array)).ravel()
        lengths = None if self.n_rows is None else self.data.chunks[0]
        return _chunk_graph(partial(_array_chunk, self.dtype), chunks, self._weight, lengths)


class DaskFrameSource(ColumnSource):
    lazy = True

    def __init__(self, source: Any, request: Request) -> None:
        super().__init__(source, request)
        meta = Columnar(source._meta)
        self.named = meta.named
        features = meta.features(request)
        self._weight = request.weight
        if hasattr(self._weight, "divisions"):  # A Dask series joins the frame, so they share one graph.
            source, self._weight = source.assign(**{_WEIGHT_COLUMN: self._weight}), _WEIGHT_COLUMN
            meta = Columnar(source._meta)
        others = [self._weight, *request.keep] if isinstance(self._weight, str) else request.keep
        wanted = list(dict.fromkeys([*features, *others]))
        needs_values = any(_needs_values(meta.column(name)) for name in wanted)
        self._frame = source[[meta.labels[name] for name in wanted if name in meta.labels]]
        sample = Columnar(_first_rows(self._frame) if needs_values else self._frame._meta)
        self.layout = sample.layout(request._replace(weight=self._weight))
        self._lengths = None
        if not isinstance(self._weight, str | float | None):
            self._lengths = tuple(map(int, self._frame.map_partitions(len).compute()))
            self._weight = _aligned(_weight_array(self._weight), self._lengths)

    @property
    def n_rows(self) -> int | None:
        return None if self._lengths is None else sum(self._lengths)

    def chunks(self, map_each: MapEach = map_in_turn) -> ChunkGraph:
        make = partial(_frame_chunk, self.layout)
        return _chunk_graph(make, self._frame.to_delayed(), self._weight, self._lengths)


def _chunk_graph(
    make: Callable[[Any, Any], Chunk], parts: Sequence[Delayed], weight: Any, lengths: Sequence[int] | None
) -> ChunkGraph:
    graph = dict(parts[0].dask)  # The parts of a collection share one graph.
    weights = [weight] * len(parts)
    if isinstance(weight, da.Array):
        graph |= dict(weight.dask)
        weights = [TaskRef((weight.name, i)) for i in range(len(parts))]
    name = unique_name("rows")
    tasks = [Task((name, i), make, TaskRef(part.key), weights[i]) for i, part in enumerate(parts)]
    return ChunkGraph(graph | {task.key: task for task in tasks}, [task.ref() for task in tasks], lengths)


def delayed_chunks(source: ChunkGraph) -> list[Delayed]:
    name = source.chunks[0].key[0]
    graph = HighLevelGraph.from_collections(name, source.graph)
    return [Delayed(chunk.key, graph, layer=name) for chunk in source.chunks]


def _array_chunk(dtype: np.dtype, chunk: Any, weight: Any) -> Chunk:
    rows = arrays.numeric_array(chunk, "X")
    return ArrayChunk(rows, dtype, None if weight is None else arrays.row_weights(weight, len(rows)))


def _frame_chunk(layout: Layout, partition: Any, weight: Any) -> Chunk:
    return FrameChunk.of(partition, layout, weight)


def _weight_array(weight: Any) -> da.Array:
    if not is_dask_collection(weight):
        weight = da.from_array(arrays.numeric_array(weight, "sample_weight"), chunks=-1, name=False)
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
        column.dtype == object or column.dtype.name == "category" or arrow.is_vector(arrow.plain_type(kind))
    )


def _first_rows(frame: Any) -> Any:
    for partition in frame.partitions:
        rows = partition.map_partitions(lambda rows: rows.head(_SAMPLE_ROWS), meta=frame._meta).compute()
        if len(rows):
            return rows
    raise ValueError("The dataframe has no rows.")
