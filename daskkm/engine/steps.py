"""What the tasks of a fit do with one shard. `ShardedRows` maps these, and reduces their results."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.exact.sums import SUMS, Grid, add_costs, add_moments
from daskkm.backends.interface import Assignment, Packed
from daskkm.backends.sparse.backend import NEAR_TIE, SparseBackend
from daskkm.engine.batches import Batch
from daskkm.engine.cache import CachedShard
from daskkm.engine.memory import MemoryPlan
from daskkm.engine.sampling import Sampler
from daskkm.engine.shards import Shard
from daskkm.engine.sparse_needs import check_growth
from daskkm.engine.statistics import Statistics
from daskkm.sparse_rows import Rows, SparseRows

Misfits = tuple[Batch, np.ndarray]  # rows, worst first, and their squared distances

_CACHED_VALUES = 2**19


def look(
    samplers: Sequence[Sampler], with_checksum: bool, shard: CachedShard
) -> tuple[Statistics, list[list[Batch]]] | None:
    statistics = None
    samples: list[list[Batch]] = [[] for _ in samplers]
    for batch in shard.batches():
        found = Statistics.of(batch, with_checksum)
        statistics = statistics.merge(found) if statistics else found
        for sample, sampler in zip(samples, samplers, strict=True):
            sample.append(sampler.thin(batch, shard.space))
    return statistics and (statistics, samples)


def count_gaps(shard: Shard, plan: MemoryPlan) -> np.ndarray | int:
    """For each feature, in how many rows it is missing."""
    return sum(_gaps(block.rows) for _, block in shard.blocks(plan.block_rows))


def _gaps(rows: Rows) -> np.ndarray:
    if isinstance(rows, SparseRows):
        return np.bincount(rows.columns[~np.isfinite(rows.values)], minlength=rows.shape[1])
    return np.asarray((~np.isfinite(rows)).sum(axis=0))


def draw(sampler: Sampler, keep: bool, shard: CachedShard) -> list[Batch]:
    if sampler.packed is None:
        return [sampler.thin(batch, shard.space) for batch in (shard.batches() if keep else shard.once())]
    return [sampler.thin(batch, shard.space, squares) for batch, squares in measured(sampler.packed, shard)]


def totals(assignment: Assignment, shard: CachedShard) -> np.ndarray:
    if isinstance(backend := shard.space.backend, SparseBackend):
        return backend.totals(assignment, shard, partial(check_growth, shard.plan, shard.held_bytes))
    return backend.totals(assignment, shard)


def labels(
    packed: Packed, ranks: np.ndarray, shard: CachedShard
) -> list[tuple[slice | np.ndarray, np.ndarray]]:
    """Each batch's place in the source, and its rows' ranks."""
    backend, found = shard.space.backend, []
    known = backend.labels_of_all(packed, shard)
    for batch in shard.once():
        own = next(known) if known else backend.labels(batch.points, packed)
        place = batch.numbers if batch.offsets.size else slice(batch.first, batch.first + batch.n_rows)
        found.append((place, ranks.astype(np.int32).take(own)))
    return found


def tally(rivals: Sequence[tuple[Packed, int]], shard: CachedShard) -> np.ndarray:
    """Counts and costs for each set of centres, one set below the other. Each comes with its k."""
    backend, ends = shard.space.backend, np.cumsum([k for _, k in rivals])
    result, step = (
        np.zeros((ends[-1], SUMS), np.int64),
        max(2048, _CACHED_VALUES // max(16, len(backend.scales))),
    )
    for batch in shard.once():
        for start in range(0, batch.n_rows, step):  # so that the rows stay in cache for all rivals
            points = Points(*(array[start : start + step] for array in batch.points))
            for (packed, _), first in zip(rivals, [0, *ends], strict=False):
                add_costs(result[first:], *backend.nearest(points, packed), points.weights)
    return result


def moments(origin: np.ndarray, scales: np.ndarray, grid: Grid, shard: CachedShard) -> np.ndarray:
    result = grid.zeros(2)
    for points in shard.points():
        add_moments(result, points, origin, scales, grid)
    return result


def measured(packed: Packed, shard: CachedShard) -> Iterator[tuple[Batch, np.ndarray]]:
    """Each batch, with its rows' squared distances to their nearest centres."""
    backend = shard.space.backend
    known = backend.labels_of_all(packed, shard)
    for batch in shard.batches():
        points = batch.points
        yield (
            batch,
            backend.squares_to(points, next(known), packed) if known else backend.nearest(points, packed)[1],
        )


def worst_fitted(packed: Packed, n_rows: int, shard: CachedShard) -> Misfits | None:
    def worst(batch: Batch, squares: np.ndarray) -> Misfits:
        if batch.points.weights.size:
            squares = squares * (batch.points.weights > 0)
        cut = np.partition(squares, -n_rows)[-n_rows] if len(squares) > n_rows else 0.0
        if isinstance(backend := shard.space.backend, SparseBackend):  # Ties must fall as for dense rows.
            near = np.flatnonzero(squares > cut * (1 - NEAR_TIE))
            squares[near] = backend.defined_squares(batch.points.take(near), packed)
            cut = squares[near].min(initial=cut)
        return _first(n_rows, batch, squares, np.flatnonzero(squares >= cut))

    each = (worst(batch, squares) for batch, squares in measured(packed, shard))
    first = next(each, None)
    return first and reduce(partial(worse, n_rows), each, first)


def worse(n_rows: int, a: Misfits, b: Misfits) -> Misfits:
    squares = np.concatenate([a[1], b[1]])
    return _first(n_rows, Batch.joined([a[0], b[0]]), squares, np.arange(len(squares)))


def _first(n_rows: int, batch: Batch, squares: np.ndarray, among: np.ndarray) -> Misfits:
    """A tie goes to the earlier row."""
    chosen = among[np.lexsort((batch.numbers[among], -squares[among]))[:n_rows]]
    return batch.take(chosen), squares[chosen]
