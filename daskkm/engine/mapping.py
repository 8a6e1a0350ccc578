"""Per-row results: a NumPy array for input in memory, and a lazy Dask array for the rest."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from daskkm.engine.executors import run_on_threads
from daskkm.engine.recipes import split
from daskkm.engine.tasks import Span, block_rows, fill_rows, thread_count
from daskkm.io.source import Source

_VALUES_PER_THREAD = 2**16


def per_row(
    source: Source, function: Callable[[np.ndarray], np.ndarray], dtype: DTypeLike, width: int | None = None
) -> Any:
    """`function(rows)` of every block: one value for each row, or `width` of them."""
    if not source.in_memory:
        return source.map_rows(function, dtype, width)
    chunks = source.chunks().chunks
    lengths = [chunk.n_rows for chunk in chunks]
    result = np.empty((sum(lengths), *([] if width is None else [width])), dtype)
    row_values = max(source.n_features, width or 1, 8)

    tasks = []
    for spans in split(lengths, min(thread_count(), 1 + len(result) * row_values // _VALUES_PER_THREAD)):
        run = [(Span(*span), chunks[span.chunk]) for span in spans]
        part = result[spans[0].first + spans[0].start :]
        tasks.append(partial(fill_rows, part, function, block_rows(row_values), run))
    run_on_threads("label", tasks)
    return result
