"""Sequential k-means: a batch of rows is assigned, and each centre moves to the mean of all it has had."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskkm.backends.exact.distance import padded
from daskkm.backends.exact.means import ClusterSums
from daskkm.backends.interface import Assignment
from daskkm.engine.batches import Batch
from daskkm.engine.cache import CachedShard
from daskkm.engine.memory import MemoryLimit, MemoryPlan
from daskkm.engine.rows import NoRowsLeft, ShardedRows
from daskkm.engine.statistics import Statistics
from daskkm.io.chunks import BadRow
from daskkm.io.source import Source
from daskkm.model.fitted import Model
from daskkm.model.space import inverse_lengths_of
from daskkm.solvers.quantiles import count_gappy
from daskkm.solvers.swaps import moved_towards, pulls_of, with_swaps
from daskkm.sparse_rows import Rows, as_dense, blend

_SMALL_BATCH_VALUES = 2**17
_ONE_BLOCK = MemoryPlan(threads=1, block_rows=_SMALL_BATCH_VALUES)


class _Assigned(NamedTuple):
    sums: ClusterSums | None  # unless every row was left out
    n_missing: int = 0
    n_outliers: int = 0
    n_imputed: int = 0


def fold_in(model: Model, source: Source, memory_limit: MemoryLimit = None) -> Model:
    """The model after one more batch. Its space stays as it is, and its totals count all rows so far."""
    if model.prices is not None:
        raise ValueError(
            "partial_fit cannot be combined with min_size or max_size, since earlier rows cannot change "
            "clusters. Refresh the model on all rows instead, with init=model."
        )
    if model.tree:
        raise ValueError("partial_fit cannot be combined with branching. Fit the tree again, on all rows.")
    reader = model.for_sparse_rows if source.sparse else model
    sums, n_missing, n_outliers, n_imputed = _at_once(reader, source) or _in_shards(
        reader, source, memory_limit
    )
    counts: dict[str, Any] = {
        "n_missing": model.n_missing + n_missing,
        "n_outliers": model.n_outliers + n_outliers,
        "n_imputed": model.n_imputed + n_imputed,
    }
    if sums is None:
        return replace(model, **counts)
    sums = sums if model.space.sparse else sums._replace(means=as_dense(sums.means))
    space, weights = model.space, model.weights + sums.weights
    if space.cosine:
        centers, pulls = _moved_on_sphere(model, sums)
    else:
        shares = sums.weights / np.maximum(weights, 5e-324)
        centers, pulls = moved_towards(model.centers, sums.means, shares), weights
    # Both the old rows and the new were measured from the old centre. The move saves its square on each.
    savings = np.zeros(len(weights))
    if not callable(space.metric):
        savings = pulls * space.backend.squared_moves(model.centers, centers) * space.cost_per_square
    folded = replace(
        model,
        centers=centers,
        baseline=None,  # It tells of the first rows alone.
        sizes=model.sizes + sums.sizes,
        weights=weights,
        inertias=np.maximum(model.inertias + (sums.inertia * space.cost_per_square - savings), 0),
        **counts,
    )
    return folded if callable(space.metric) else with_swaps(model, sums, folded, savings)


def _moved_on_sphere(model: Model, sums: ClusterSums) -> tuple[Rows, np.ndarray]:
    """The direction of the sum of each cluster's unit vectors, and its length."""
    earlier_lengths = pulls_of(model.space, model.weights, model.inertias)
    totals = blend(earlier_lengths, model.centers, sums.weights, sums.means)
    lengths, centers = 1 / inverse_lengths_of(totals), model.space.as_centers(totals)
    unmoved = np.flatnonzero((sums.weights == 0) | (lengths == 0))
    centers[unmoved] = model.centers[unmoved]
    return centers, lengths


def _in_shards(model: Model, source: Source, memory_limit: MemoryLimit) -> _Assigned:
    space, centers = model.space, model.centers
    with ShardedRows.open(source, replace(space, fence=None), len(centers), memory_limit) as rows:
        sums, n_usable, n_inside = None, 0, 0
        with suppress(NoRowsLeft):  # One such batch should not end a stream.
            n_usable = rows.statistics.n_rows
            rows = rows if space.fence is None else rows.within(space, None)
            n_inside = rows.statistics.n_rows
        if n_inside and not rows.statistics.n_weighty:
            raise ValueError("Every sample weight is zero. At least one weight must be above zero.")
        if n_inside:
            sums = rows.assign(centers, space.backend.pack(centers), centers)
        n_imputed = count_gappy(rows) if space.missing == "impute" else 0
        return _Assigned(sums, rows.executor.n_rows - n_usable, n_usable - n_inside, n_imputed)


def _at_once(model: Model, source: Source) -> _Assigned | None:
    """The same bits for one small block with no rows to leave out. Tasks would cost more than its work."""
    space, centers = model.space, model.centers
    if not (
        source.in_memory
        and not space.sparse
        and source.n_rows
        and source.n_rows * source.n_features <= _SMALL_BATCH_VALUES
    ):
        return None
    chunk, *other_chunks = source.chunks().chunks
    block, *other_blocks = chunk.blocks(0, chunk.n_rows, _ONE_BLOCK.block_rows)
    try:
        points, usable, ranges = space.admit(block.rows, block.weights)
    except BadRow:  # The shards tell where it is.
        return None
    is_plain = usable is None and (space.missing != "impute" or np.isfinite(block.rows).all())
    if other_chunks or other_blocks or not (is_plain and (block.weights is None or block.weights.any())):
        return None
    if space.fence is not None and space.outside(points.rows).any():
        return None
    backend, batch = space.backend, Batch(points, ranges=ranges)
    grid = Statistics.of(batch, with_checksum=False).grid(space.cosine)
    assignment = Assignment(backend.pack(centers), padded(centers), grid)
    totals = backend.totals(assignment, CachedShard(space, _ONE_BLOCK, held=[batch]))
    return _Assigned(backend.cluster_sums(totals, centers, assignment))
