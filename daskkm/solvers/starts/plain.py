"""The plain starts: centres that are handed straight to Lloyd's algorithm."""

from typing import Any

import numpy as np

from daskkm.backends.dense.search.seeding import greedy_seeds
from daskkm.backends.exact.distance import Points
from daskkm.engine.sampling import DRIVER_SAMPLE_VALUES
from daskkm.engine.statistics import Statistics
from daskkm.model.space import LARGEST_VALUE, Space
from daskkm.solvers.lloyd import distinct


def plain_sample_size(k: int, n_features: int) -> int:
    return max(2 * k, 64, min(max(16_384, 64 * k), DRIVER_SAMPLE_VALUES // 2 // n_features))


def kmeans_plus_plus(sample: Points, k: int, space: Space, generator: np.random.Generator) -> np.ndarray:
    """Greedy k-means++: of several rows drawn by squared distance, keep the one that lowers inertia most."""
    coordinates = Points.of(space.coordinates(sample.rows), sample.weights)
    return space.as_centers(sample.rows[greedy_seeds(coordinates, k, generator)])


def random_rows(sample: Points, k: int, space: Space, generator: np.random.Generator) -> np.ndarray:
    """Distinct rows, each drawn in proportion to its weight. They repeat only if too few are distinct."""
    waits = generator.exponential(size=len(sample.rows)) / (sample.weights if sample.weights.size else 1)
    shuffled = waits.argsort()
    chosen = distinct(sample.rows[shuffled[:k]])
    if len(chosen) < k:
        chosen = distinct(sample.rows[shuffled])
    return space.as_centers(chosen[np.arange(k) % len(chosen)])


def diagonal(statistics: Statistics, k: int, space: Space) -> np.ndarray:
    shares = np.arange(1, k + 1)[:, None] / (k + 1)
    return space.as_centers(statistics.least + shares * (statistics.greatest - statistics.least))


def given(start: Any, k: int, space: Space) -> np.ndarray:
    """A start from the user, checked. A frame's columns are matched by name if it has the features' names."""
    names = space.feature_names
    if set(names) <= set(map(str, getattr(start, "columns", []))):
        start = start[names]
    try:
        centers = np.array(start, np.float64)
    except (TypeError, ValueError):
        raise ValueError(
            "init must be a name, a function, or an array of numbers with a row for each cluster."
        ) from None
    if centers.shape != (k, len(names)):
        raise ValueError(
            f"The start (init) has shape {centers.shape}, but {k} clusters of {len(names)} features "
            f"need shape {(k, len(names))}."
        )
    if not np.abs(centers).max() <= LARGEST_VALUE:
        raise ValueError(
            f"The start (init) holds a value that is NaN, infinite or beyond ±{LARGEST_VALUE:g}."
        )
    if space.cosine and not centers.any(axis=1).all():
        raise ValueError("The start (init) holds a zero vector, which has no direction.")
    return space.as_centers(centers)
