"""Calls that read each row once. A result for each row is NumPy for rows on the driver, and else lazy."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from daskkm.engine.executors.choice import current_client, open_executor
from daskkm.engine.executors.interface import LARGEST_SHARD_BYTES, Executor, NeedsOf
from daskkm.engine.executors.threads import Threads
from daskkm.engine.graphs import ShardGraph, Step
from daskkm.engine.memory import MemoryLimit, MemoryPlan
from daskkm.engine.shards import Shard, Slice
from daskkm.io.chunks import Chunk, ChunkGraph, unique_name
from daskkm.io.grids.pixels import LoadedBox
from daskkm.io.grids.source import GridSource
from daskkm.io.source import Source
from daskkm.sparse_rows import SparseRows

if TYPE_CHECKING:
    import dask.array as da

RowFunction = Callable[[np.ndarray], np.ndarray]

_SMALL_CHUNK_BYTES = 2**22
_BOXES_IN_FLIGHT = 4  # results: of the rows, spread over the box, and those that wait for what comes after

_gates: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()


@contextmanager
def one_pass(source: Source, needs_of: NeedsOf, memory_limit: MemoryLimit) -> Iterator[Executor]:
    """An executor for the source. Rows on the driver stay there, as one pass costs less than the trip."""
    with open_executor(memory_limit, on_threads=source.in_memory) as executor:
        executor.stream(source.chunks(executor.map_each), needs_of)
        yield executor
        source.check()


def per_row(
    source: Source, function: RowFunction, empty: np.ndarray, needs_of: NeedsOf, memory_limit: MemoryLimit
) -> Any:
    """`function(rows)` of every block. `empty` is its result for no rows."""
    if isinstance(source, GridSource):
        return source.in_own_form(_per_pixel(source, function, empty, needs_of, memory_limit))
    if source.in_memory:
        result = np.empty((source.n_rows or 0, *empty.shape[1:]), empty.dtype)
        with one_pass(source, needs_of, memory_limit) as executor:
            executor.map("label", partial(_fill_in_place, function, result))
        return result

    # The caller computes the result, perhaps later and elsewhere, so it is planned as for threads.
    memory_limit = None if current_client() else memory_limit
    shards = Threads(memory_limit).stream(_chunks(source), needs_of, holds_results=True)
    step: Step = partial(_of_shard, function, empty)
    if memory_limit is not None:
        step = partial(_within_limit, unique_name("label"), shards.slots[0].plan.threads, step)
    own_form = source.map_chunks(partial(_of_chunk, step, shards.slots[0].plan), empty)
    return _lazy_array("label", source, shards, step, empty) if own_form is None else own_form


def to_dask_array(source: Source) -> da.Array:
    """The rows themselves, in the source's own chunks. Only tiny ones are fused, and only huge ones cut."""
    empty = np.empty((0, source.n_features), source.dtype)
    small, largest = (max(1, size // source.row_bytes) for size in (_SMALL_CHUNK_BYTES, LARGEST_SHARD_BYTES))
    shards = ShardGraph.along_chunks(_chunks(source), MemoryPlan(1, small), small, largest)
    if source.sparse:
        array = _lazy_array("read", source, shards, _sparse_chunk, SparseRows.of(empty).to_scipy())
    else:
        array = _lazy_array("read", source, shards, partial(_of_shard, np.asarray, empty), empty)
    array.dask.layers[array.name].__daskkm_source__ = source  # A fit then reads the source itself.
    return array


def _per_pixel(
    source: GridSource, function: RowFunction, empty: np.ndarray, needs_of: NeedsOf, memory_limit: MemoryLimit
) -> Any:
    """Box by box, so that the result has the shape of the grid and needs no count of the pixels with data."""
    memory_limit = None if current_client() and not source.in_memory else memory_limit
    needs = needs_of(prod(source.grid_shape))
    plan = Threads(memory_limit).slots(needs)[0].plan
    of_box = partial(_of_box, partial(_of_shard, function, empty), plan)
    if memory_limit is not None:
        of_box = partial(_within_limit, unique_name("label"), plan.threads, of_box)
    most_bytes = min(plan.room // _BOXES_IN_FLIGHT, LARGEST_SHARD_BYTES)
    lazy = source.map_boxes(of_box, empty, max(1, most_bytes // needs.state_bytes))
    if not source.in_memory:
        return lazy
    result = np.empty(lazy.shape, lazy.dtype)
    lazy.store(result, lock=False, scheduler="threads", num_workers=plan.threads)
    return result


def _chunks(source: Source) -> ChunkGraph:
    with open_executor() as executor:
        return source.chunks(executor.map_each)


class _Layer(MaterializedLayer):
    """It holds the source, and so any futures of the user's that its tasks refer to by key alone."""

    source: Source

    def __reduce__(self) -> tuple[Any, ...]:
        return MaterializedLayer, (self.mapping, self.annotations, self.collection_annotations)


def _lazy_array(phase: str, source: Source, shards: ShardGraph, step: Step, empty: np.ndarray) -> da.Array:
    import dask.array as da

    name = unique_name(phase)
    tasks = shards.map(name, step, suffix=(0,) * (empty.ndim - 1))
    lengths = tuple(shards.lengths or [np.nan] * len(tasks.keys))
    layer = _Layer(tasks.graph)
    layer.source, graph = source, HighLevelGraph({name: layer}, {name: set()})
    return da.Array(graph, name, (lengths, *((size,) for size in empty.shape[1:])), meta=empty)


def _within_limit(name: str, n_threads: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Dask may start more tasks at once than the limit can feed."""
    with _gates.setdefault(name, threading.Semaphore(n_threads)):
        return function(*arguments)


def _fill(function: RowFunction, result: np.ndarray, shard: Shard, plan: MemoryPlan) -> np.ndarray:
    filled = 0
    for place, block in shard.blocks(plan.block_rows):
        result[filled : filled + place.n_rows] = place.apply(function, block.rows)
        filled += place.n_rows
    return result


def _fill_in_place(function: RowFunction, result: np.ndarray, shard: Shard, plan: MemoryPlan) -> None:
    _fill(function, result[shard.slices[0].first_row :], shard, plan)


def _of_shard(function: RowFunction, empty: np.ndarray, shard: Shard, plan: MemoryPlan) -> np.ndarray:
    return _fill(function, np.empty((shard.n_rows, *empty.shape[1:]), empty.dtype), shard, plan)


def _sparse_chunk(shard: Shard, plan: MemoryPlan) -> Any:
    return SparseRows.joined([block.rows for _, block in shard.blocks(plan.block_rows)]).to_scipy()


def _of_chunk(step: Step, plan: MemoryPlan, chunk: Chunk) -> np.ndarray:
    return step(Shard([Slice(chunk, 0, chunk.n_rows, 0, None)]), plan)


def _of_box(step: Step, plan: MemoryPlan, load: Callable[[], LoadedBox]) -> np.ndarray:
    box = load()
    return box.spread(_of_chunk(step, plan, box))
