"""Dask graphs that apply a function to every row of a dataset."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

import dask
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT
from dask.task_spec import Task

from daskkm.io.chunks import BadRow, Chunk, ChunkGraph

T = TypeVar("T")

_MAX_TASKS = 256
_TASKS_PER_THREAD = 2
_MIN_TASK_VALUES = 2**19
_TASK_VALUES = 2**25
_TASK_CHUNKS = 256
_BLOCK_VALUES = 2**19
_WIDE_ROWS = 2**13


class Span(NamedTuple):
    """Rows start..stop of a chunk."""

    number: int  # of the chunk
    start: int
    stop: int | None  # None for all rows of a chunk whose length is not known yet
    first_row: int | None  # where the chunk starts in the dataset

    def end(self, chunk: Chunk) -> int:
        return chunk.n_rows if self.stop is None else self.stop

    def apply(self, function: Callable[[Any], Any], rows: Any, chunk: Chunk, offset: int) -> Any:
        """`function(rows)` for the block at `offset` in the chunk. A bad row is reported by its place."""
        try:
            return function(rows)
        except BadRow as bad:
            raise bad.explain(chunk, offset, self.first_row) from None


Run = Sequence[tuple[Span, Chunk]]


def fill_rows(
    result: np.ndarray, function: Callable[[np.ndarray], np.ndarray], n_rows: int, run: Run
) -> None:
    """Fill `result` with `function(rows)` of the run, `n_rows` at a time."""
    filled = 0
    for span, chunk in run:
        offset = span.start
        for rows, *_ in chunk.blocks(span.start, span.end(chunk), n_rows):
            result[filled : filled + len(rows)] = span.apply(function, rows, chunk, offset)
            offset, filled = offset + len(rows), filled + len(rows)


def thread_count() -> int:
    return dask.config.get("num_workers", None) or CPU_COUNT


@dataclass(frozen=True)
class Tasks:
    """Tasks with the keys (name, 0, *suffix), (name, 1, *suffix) and so on, in the order of the rows."""

    name: str
    graph: HighLevelGraph
    keys: list[Any]
    lengths: list[int] | None

    def delayed(self) -> list[Delayed]:
        return [Delayed(key, self.graph, layer=self.name) for key in self.keys]


def unique_name(prefix: str) -> str:
    """A client answers a key that it already holds with the old result, so keys are never reused."""
    return f"{prefix}-{uuid4().hex}"


def block_rows(row_values: int) -> int:
    """Rows for each call of a function. Wide rows get more values, as each of their columns costs time."""
    return max(1, _BLOCK_VALUES // row_values, min(_WIDE_ROWS, 8 * _BLOCK_VALUES // row_values))


def compute_each(prefix: str, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """`function` of each item, computed now in a bounded number of tasks."""
    if not items:
        return []
    size = -(-len(items) // _MAX_TASKS)
    runs = (items[first : first + size] for first in range(0, len(items), size))
    tasks = [dask.delayed(partial(_each, function, run), name=unique_name(prefix))() for run in runs]
    return [result for results in dask.compute(*tasks) for result in results]


def row_tasks(
    source: ChunkGraph,
    function: Callable[[Run], Any],
    prefix: str,
    n_features: int,
    *,
    max_rows: int | None = None,
    threads: int | None = None,
    suffix: tuple[int, ...] = (),
) -> Tasks:
    """One task for each run of rows. Small chunks share one, and a large chunk is cut among the threads."""
    lengths = None
    if source.lengths is None:
        runs = [[Span(number, 0, None, None)] for number in range(len(source.chunks))]
    else:
        threads = threads or thread_count()
        share = max(-(-sum(source.lengths) // threads), _MIN_TASK_VALUES // n_features, 1)
        # The later part of a cut row group decodes the earlier again, so a little too long is not cut.
        longest = min(share + share // 4, max_rows or 2 * share)
        spans = _cut(source.lengths, longest)
        runs = list(_group(spans, min(longest, share // _TASKS_PER_THREAD, _TASK_VALUES // n_features)))
        lengths = [sum(map(_length, run)) for run in runs]
    name = unique_name(prefix)
    tasks = [
        Task((name, i, *suffix), partial(_run, function, run), *(source.chunks[span.number] for span in run))
        for i, run in enumerate(runs)
    ]
    graph = HighLevelGraph.from_collections(name, source.graph | {task.key: task for task in tasks})
    return Tasks(name, graph, [task.key for task in tasks], lengths)


def _each(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    return list(map(function, items))


def _run(function: Callable[[Run], Any], spans: Sequence[Span], *chunks: Chunk) -> Any:
    return function(list(zip(spans, chunks, strict=True)))


def _length(span: Span) -> int:
    return (span.stop or 0) - span.start


def _cut(lengths: Sequence[int], longest: int) -> Iterator[Span]:
    first_row = 0
    for number, length in enumerate(lengths):
        if n_spans := -(-length // longest):
            for start, stop in pairwise(length * i // n_spans for i in range(n_spans + 1)):
                yield Span(number, start, stop, first_row)
        first_row += length


def _group(spans: Iterator[Span], longest: int) -> Iterator[list[Span]]:
    run: list[Span] = []
    n_rows = 0
    for span in spans:
        if run and (n_rows + _length(span) > longest or len(run) == _TASK_CHUNKS):
            yield run
            run, n_rows = [], 0
        run.append(span)
        n_rows += _length(span)
    yield run
