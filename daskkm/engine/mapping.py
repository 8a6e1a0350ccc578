"""Per-row results: a NumPy array for input in memory, and a lazy Dask array for the rest."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from daskkm.data.dataset import Dataset
from daskkm.data.pieces import BadRow
from daskkm.data.tasks import block_rows
from daskkm.engine.executors import run_on_threads, thread_count
from daskkm.engine.recipes import Span, split

_VALUES_PER_THREAD = 2**16


def per_row(
    dataset: Dataset, function: Callable[[np.ndarray], np.ndarray], dtype: DTypeLike, width: int | None = None
) -> Any:
    """`function(rows)` of every block: one value for each row, or `width` of them."""
    if not dataset.in_memory:
        return dataset.map_rows(function, dtype, width)
    pieces = dataset.pieces()
    lengths = [piece.n_rows for piece in pieces]
    result = np.empty((sum(lengths), *([] if width is None else [width])), dtype)
    row_values = max(dataset.n_features, width or 1, 8)

    def fill(spans: list[Span]) -> None:
        for number, offset, stop, first in spans:
            for rows, _, _ in pieces[number].blocks(offset, stop, block_rows(row_values)):
                try:
                    result[first + offset : first + offset + len(rows)] = function(rows)
                except BadRow as bad:
                    raise bad.explain(pieces[number], offset, first) from None
                offset += len(rows)

    n_threads = min(thread_count(), 1 + len(result) * row_values // _VALUES_PER_THREAD)
    run_on_threads("label", [partial(fill, spans) for spans in split(lengths, n_threads)])
    return result
