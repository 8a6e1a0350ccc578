"""Each column's mean and deviation, from the numbers alone if wide rows would have to be read again."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from daskkm.engine.cache import CachedShard, uncached
from daskkm.engine.memory import MemoryLimit
from daskkm.engine.needs import pass_needs
from daskkm.engine.one_pass import one_pass
from daskkm.engine.rows import ShardedRows
from daskkm.io.source import Source

T = TypeVar("T")


class _ReadOnce(ShardedRows):
    def reduce(self, phase: str, step: Callable[[CachedShard], T | None], combine: Callable[[T, T], T]) -> T:
        return self.executor.map_reduce(phase, partial(uncached, step, self.space), combine)


def moments_of(
    narrow: Source | None,
    columns: np.ndarray,
    memory_limit: MemoryLimit,
    rows: ShardedRows,
    origin: np.ndarray,
) -> np.ndarray:
    """(2, d): `ShardedRows.moments` of the chosen columns, and 0 elsewhere. `narrow` has only those columns.

    Sums are exact, so the result is the same from either source.
    """
    if narrow is None or all(rows.map("read", _is_held)):
        return np.where(columns, rows.moments(origin), 0)
    space, statistics, result = rows.space, rows.statistics, np.zeros((2, len(columns)))
    space = replace(
        space,
        feature_names=narrow.feature_names,
        fence=None if space.fence is None else space.fence[:, columns],
        medians=None if space.medians is None else space.medians[columns],
        feature_weights=None,
    )
    statistics = statistics._replace(least=statistics.least[columns], greatest=statistics.greatest[columns])
    with one_pass(narrow, partial(pass_needs, narrow, 1, 16, 0), memory_limit) as executor:
        result[:, columns] = _ReadOnce(executor, space, _statistics=statistics).moments(origin[columns])
    rows.meter.rows_read += rows.executor.n_rows
    return result


def _is_held(shard: CachedShard) -> bool:
    return shard.held is not None
