"""init="auto" for sparse rows: Hartigan's moves and breaths on the driver, on a sample that grows.

The sample favours far rows, as long documents and heavy users earn clusters of their own.
"""

import math

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.search import Unsuited
from daskkm.backends.sparse.distance import squared_lengths
from daskkm.backends.sparse.sample import Sample
from daskkm.backends.sparse.sums import rough_means
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import EVERY_ROW, Sampler, uniform_sampler
from daskkm.model.space import Space
from daskkm.solvers.starts.sparse_breathing import UNPLACED, Breathing
from daskkm.solvers.starts.sparse_effort import SparseEffort
from daskkm.sparse_rows import Rows, SparseRows

_PILOT_ROWS = 256
_LIGHTEST = 2.0**-40  # of the mean weight; less would vanish in float32
_MOST_BREATHS = 30


def sparse_search(rows: ShardedRows, effort: SparseEffort, generator: np.random.Generator) -> Rows:
    return search_sample(far_sample(rows, effort, generator), rows.space, effort, generator)


def far_sample(rows: ShardedRows, effort: SparseEffort, generator: np.random.Generator) -> Points:
    """Half of the draws go by weight, and half by the squared distance from a pilot's median."""
    statistics, space, size = rows.statistics, rows.space, effort.last_rows
    if size >= statistics.n_weighty:
        return rows.draw(EVERY_ROW)
    first_seed, seed = generator.integers(2**62, size=2).tolist()
    pilot = rows.draw(uniform_sampler(statistics, min(size, _PILOT_ROWS), first_seed))
    packed = space.backend.pack(_median(space.as_centers(pilot.rows)))
    weights = pilot.weights if pilot.weights.size else np.ones(len(pilot.rows))
    costs = weights * space.backend.nearest(pilot, packed)[1]
    if costs.any():  # Far rows tend to be long, and the memory was planned for rows of the mean length.
        size = effort.rows_of_length(float(np.average(pilot.rows.lengths, weights=costs / costs.max())))
    per_weight = size / statistics.total_weight
    per_cost = min(0.5 * per_weight / max(float(costs.sum() / weights.sum()), 1e-300), 1e300)
    return rows.draw(Sampler(seed, 0.1 * size / statistics.n_weighty, 0.4 * per_weight, per_cost, packed))


def _median(rows: SparseRows) -> Rows:
    """It is 0 in every column that half of the rows lack."""
    columns, counts = np.unique(rows.columns, return_counts=True)
    few = columns[2 * counts > len(rows)]
    medians = np.median(rows.dense_columns(few), axis=0) if few.size else np.empty(0)
    return SparseRows(np.array([0, len(few)]), few, medians, rows.shape[1]).with_values(medians)


def search_sample(points: Points, space: Space, effort: SparseEffort, generator: np.random.Generator) -> Rows:
    """Centres for rows on the driver."""
    used, compact = points.rows.compacted()
    stages = _Stages(
        points._replace(rows=compact), space.scales.take(used, mode="clip"), space.cosine, generator
    )
    try:
        labels = stages.labels(effort, np.float32)
    except Unsuited:
        labels = stages.labels(effort, np.float64)
    return space.as_centers(rough_means(stages.points, labels, effort.k).expanded(used, points.rows.shape[1]))


class _Stages:
    """Nested samples of the points, in which a row's chance grows with its weight and its squared length."""

    def __init__(
        self, points: Points, scales: np.ndarray, on_sphere: bool, generator: np.random.Generator
    ) -> None:
        self.points, self._on_sphere, self._generator, n_rows = points, on_sphere, generator, len(points.rows)
        self._affine = np.column_stack(
            [np.zeros(len(scales)) if on_sphere else _origins(points.rows), scales]
        )
        self._weights = points.weights / points.weights.mean() if points.weights.size else np.ones(n_rows)
        self._weights = np.maximum(self._weights, _LIGHTEST)
        squares = squared_lengths(points, self._affine)
        if not on_sphere and squares.any():  # so that they fit float32
            self._affine[:, 1] /= math.sqrt(squares.max())
        costs = self._weights * (squares / squares.max() if squares.any() else 1)
        self._shares = 0.1 / n_rows + 0.4 * self._weights / n_rows + 0.5 * costs / costs.sum()
        self._order = generator.permutation(n_rows)
        self._waits = generator.random(n_rows) / self._shares[self._order]

    def labels(self, effort: SparseEffort, dtype: type) -> np.ndarray:
        """Raises `Unsuited` if the type is float32, and too coarse."""
        k, n_rows = effort.k, len(self._order)
        labels, state = np.full(n_rows, UNPLACED, np.uint32), None
        for size in effort.growing_rows(n_rows):
            chosen = self._order if size == n_rows else self._order[self._waits < size]
            chances = 1.0 if size == n_rows else np.minimum(self._shares[chosen] * size, 1)
            weights = self._weights[chosen] / chances
            sample = Sample.of(self.points, chosen, weights, self._affine, k, self._on_sphere, dtype)
            state = Breathing(sample, labels[chosen], k if state else 1, self._generator)
            state.grow(k)
            if dtype is np.float32 and state.is_blurred:
                raise Unsuited
            _breathe(state, effort.breaths(size), effort)
            state.settle(effort.sweeps(size) if size == n_rows else 1, effort.tol)
            labels[chosen] = state.labels
        return labels


def _breathe(state: Breathing, planned: int, effort: SparseEffort) -> None:
    """Breaths go on for as long as they save much, so skewed data gets the work that it needs."""
    depth, gain = max(2, effort.k // 2), 0.0
    for number in range(_MOST_BREATHS):
        if number >= planned and gain < effort.worthwhile_gain:
            break
        if (gain := state.breathe(depth, effort.tol)) <= 0:
            depth = max(1, depth // 2)


def _origins(rows: SparseRows) -> np.ndarray:
    """A column that every row stores can be shifted, which saves digits if it lies far from zero."""
    few, origins = rows[:: max(1, len(rows) // 16)], np.zeros(rows.shape[1])
    full = np.flatnonzero(np.bincount(few.columns) == len(few))
    values = few.dense_columns(full)
    if (far := np.ptp(values, axis=0) < np.abs(values).min(axis=0)).any():
        origins[full] = np.median(values, axis=0) * far * (np.bincount(rows.columns)[full] == len(rows))
    return origins
