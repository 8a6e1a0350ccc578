"""The plain starts: centres that are handed straight to Lloyd's algorithm."""

from typing import Any

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import DRIVER_SAMPLE_VALUES
from daskkm.io.columns.numbers import is_sparse
from daskkm.io.sparse import as_sparse_rows
from daskkm.model.space import LARGEST_VALUE, Space
from daskkm.solvers.lloyd import distinct
from daskkm.solvers.preparation import Prepared
from daskkm.solvers.starts.lloyd_sample import measured
from daskkm.solvers.starts.sampling import gathered, importance_sampler
from daskkm.sparse_rows import Rows, SparseRows, as_dense, stored_values


def plain_sample_size(k: int, n_features: int) -> int:
    return max(2 * k, 64, min(max(16_384, 64 * k), DRIVER_SAMPLE_VALUES // 2 // n_features))


def kmeans_plus_plus(prepared: Prepared, k: int, generator: np.random.Generator) -> np.ndarray:
    """Seeds from a uniform sample show which rows it missed. The final ones come from a sample with those."""
    rows, uniform, space = prepared.rows, prepared.sample, prepared.rows.space
    seeds, size = greedy_rows(uniform, k, space, generator), len(uniform.rows)
    if size == rows.statistics.n_weighty:
        return seeds
    first_seed, second_seed = generator.integers(2**62, size=2).tolist()
    rough = measured(ShardedRows.on_driver(uniform, space, k), seeds)
    sample = gathered(rows, importance_sampler(rows, rough, rough.mean_cost, size, first_seed), k, 0)
    # It holds every far row, however many they are. Their true costs and weights thin it to size.
    actual = measured(sample, seeds)
    sampler = importance_sampler(sample, actual, actual.mean_cost, size, second_seed)
    return greedy_rows(sample.draw(sampler), k, space, generator)


def greedy_rows(sample: Points, k: int, space: Space, generator: np.random.Generator) -> np.ndarray:
    """Greedy k-means++: of several rows drawn by squared distance, keep the one that lowers inertia most."""
    coordinates = Points.of(space.coordinates(sample.rows), sample.weights)
    return space.as_centers(sample.rows[space.backend.search.greedy_seeds(coordinates, k, generator)])


def random_rows(sample: Points, k: int, space: Space, generator: np.random.Generator) -> np.ndarray:
    """Distinct rows, each drawn in proportion to its weight. They repeat only if too few are distinct."""
    waits = generator.exponential(size=len(sample.rows)) / (sample.weights if sample.weights.size else 1)
    shuffled = waits.argsort()
    chosen = distinct(sample.rows[shuffled[:k]])
    if len(chosen) < k:
        chosen = distinct(sample.rows[shuffled])
    return space.as_centers(chosen[np.arange(k) % len(chosen)])


def diagonal(ranges: tuple[np.ndarray, np.ndarray], k: int, space: Space) -> Rows:
    (least, greatest), shares = ranges, np.arange(1, k + 1)[:, None] / (k + 1)
    used = np.flatnonzero((least != 0) | (greatest != 0)) if space.sparse else np.arange(len(least))
    centers = least[used] + shares * (greatest[used] - least[used])
    return space.as_centers(SparseRows.of(centers).expanded(used, len(least)) if space.sparse else centers)


def given(start: Any, k: int, space: Space) -> np.ndarray:
    """A start from the user, checked. A frame's columns are matched by name if it has the features' names."""
    names = space.feature_names
    if is_sparse(start):
        start = as_sparse_rows(start)
    elif (
        hasattr(start, "columns")
        and not isinstance(start, SparseRows)
        and set(names) <= set(map(str, start.columns))
    ):
        start = start[list(names)]
    try:
        centers = start if isinstance(start, SparseRows) else np.asarray(start, np.float64)
    except (TypeError, ValueError):
        raise ValueError(
            "init must be a name, a function, or an array of numbers with a row for each cluster."
        ) from None
    if centers.shape != (k, len(names)):
        raise ValueError(
            f"The start (init) has shape {centers.shape}, but {k} clusters of {len(names)} features "
            f"need shape {(k, len(names))}."
        )
    if not np.abs(stored_values(centers)).max(initial=0) <= LARGEST_VALUE:
        raise ValueError(
            f"The start (init) holds a value that is NaN, infinite or beyond ±{LARGEST_VALUE:g}."
        )
    if space.cosine and not centers.any(axis=1).all():
        raise ValueError("The start (init) holds a zero vector, which has no direction.")
    return space.as_centers(centers if space.sparse else as_dense(centers))
