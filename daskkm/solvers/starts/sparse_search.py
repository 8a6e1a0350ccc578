"""init="auto" for sparse rows: Hartigan's moves and breaths on the driver, on a sample that grows.

The sample favours far rows, as long documents and heavy users earn clusters of their own.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.sparse.distance import squared_lengths
from daskkm.backends.sparse.hartigan import Sample
from daskkm.backends.sparse.sums import rough_means
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import EVERY_ROW, NEARLY_ALL, Sampler, uniform_sampler
from daskkm.engine.sparse_needs import SAMPLE_VALUES
from daskkm.io.source import Source
from daskkm.model.settings import Settings
from daskkm.model.space import Space
from daskkm.solvers.starts.sparse_breathing import UNPLACED, Breathing
from daskkm.sparse_rows import VALUE_BYTES, Rows

P: dict[str, Any] = {
    "first": 24,
    "last": 400,
    "floor": 2**19,
    "growth": 4,
    "depth": 0.5,
    "b0": 4,
    "b1": 2,
    "b2": 0,
    "worth": 0.003,
    "sweeps": 3,
    "fv": 2**15,
}
PILOT_ROWS = 256


@dataclass(frozen=True)
class SparseEffort:
    """How hard the search tries. It follows the data's shape and `tol`, never memory, cores or a clock."""

    k: int
    n_rows: int
    n_values: int
    asked_tol: float

    @classmethod
    def of(cls, rows: ShardedRows, k: int, tol: float) -> "SparseEffort":
        return cls(k, rows.statistics.n_weighty, rows.statistics.n_values, tol)

    @classmethod
    def foreseen(cls, source: Source, settings: Settings) -> "SparseEffort":
        """For the memory plan, before the values have been counted."""
        n_rows = source.n_rows or 2**40
        return cls(settings.n_clusters, n_rows, n_rows * (source.row_bytes // VALUE_BYTES), settings.tol)

    @property
    def most_rows(self) -> int:
        return int(1.25 * self.last_rows)

    @property
    def tol(self) -> float:
        return min(max(self.asked_tol, 1e-5), 0.1)

    @property
    def last_rows(self) -> int:
        wanted = max(P["last"] * self.k, self._rows_with(P["floor"])) * (1e-4 / self.tol) ** 0.25
        wanted = max(min(wanted, self._rows_with(SAMPLE_VALUES / NEARLY_ALL)), 4 * self.k, 64)
        return self.n_rows if self.n_rows <= NEARLY_ALL * wanted else int(wanted)

    def growing_rows(self, last: int) -> list[int]:
        sizes = [last]
        while sizes[0] // P["growth"] >= max(P["first"] * self.k, self._rows_with(P["fv"])):
            sizes.insert(0, sizes[0] // P["growth"])
        return sizes

    def breaths(self, stage: int, n_stages: int) -> int:
        return [P["b0"], P["b1"], P["b2"], 0, 0, 0, 0][stage]

    def _rows_with(self, n_values: float) -> float:
        return n_values / (self.n_values / self.n_rows + 4)


def sparse_search(rows: ShardedRows, effort: SparseEffort, generator: np.random.Generator) -> Rows:
    return search_sample(far_sample(rows, effort, generator), rows.space, effort, generator)


def far_sample(rows: ShardedRows, effort: SparseEffort, generator: np.random.Generator) -> Points:
    """Half of the draws go by weight, and half by the squared distance from a pilot's mean."""
    statistics, space, size = rows.statistics, rows.space, effort.last_rows
    if size >= statistics.n_weighty:
        return rows.draw(EVERY_ROW)
    first_seed, seed = generator.integers(2**62, size=2).tolist()
    pilot = rows.draw(uniform_sampler(statistics, min(size, PILOT_ROWS), first_seed))
    per_weight = size / statistics.total_weight
    packed = space.backend.pack(space.as_centers(rough_means(pilot, np.zeros(len(pilot.rows), int), 1)))
    squares = space.backend.nearest(pilot, packed)[1]
    mean_cost = float(np.average(squares, weights=pilot.weights if pilot.weights.size else None))
    per_cost = min(0.5 * per_weight / max(mean_cost, 1e-300), 1e300)
    return rows.draw(Sampler(seed, 0.1 * size / statistics.n_weighty, 0.4 * per_weight, per_cost, packed))


def search_sample(points: Points, space: Space, effort: SparseEffort, generator: np.random.Generator) -> Rows:
    k, n_rows = effort.k, len(points.rows)
    used, compact = points.rows.compacted()
    rows, scales = points._replace(rows=compact), space.scales[used] if len(space.scales) > 1 else 1.0
    affine = np.column_stack([np.zeros(len(used)), np.broadcast_to(scales, len(used))])
    weights = points.weights / points.weights.mean() if points.weights.size else np.ones(n_rows)
    costs = weights * squared_lengths(rows, affine)
    shares = 0.5 * weights / n_rows + 0.5 * (costs / costs.sum() if costs.any() else weights / n_rows)
    order = generator.permutation(n_rows)
    waits = generator.random(n_rows) / shares[order]
    labels, state = np.full(n_rows, UNPLACED, np.uint32), None
    sizes = effort.growing_rows(n_rows)
    for stage, size in enumerate(sizes):
        chosen = order if size == n_rows else order[waits < size]
        chances = 1.0 if size == n_rows else np.minimum(shares[chosen] * size, 1)
        sample = Sample.of(rows, chosen, weights[chosen] / chances, affine, k, space.cosine)
        state = Breathing(sample, labels[chosen], k if state else 1, generator)
        state.grow(k)
        state.settle(1, effort.tol)
        planned, depth = effort.breaths(stage, len(sizes)), max(2, int(k * P["depth"]))
        gain = 0.0
        for number in range(30):
            if number >= planned and gain < P["worth"]:
                break
            if (gain := state.breathe(depth, effort.tol)) <= 0:
                depth = max(1, depth // 2)
        state.settle(P["sweeps"] if size == n_rows else 1, effort.tol)
        labels[chosen] = state.labels
    return space.as_centers(rough_means(points, labels, k))
