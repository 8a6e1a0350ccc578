"""The rule that thins rows into a sample."""

from dataclasses import dataclass

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.exact.sampling import Drawn, Rates, draw_rows
from daskkm.backends.interface import Packed
from daskkm.engine.batches import Batch
from daskkm.engine.statistics import Statistics
from daskkm.model.space import Space

DRIVER_SAMPLE_VALUES = 2**21  # a sample with more numbers than this stays in the shards
NEARLY_ALL = 1.5  # A sample takes every row if there are at most this many times its size.


@dataclass(frozen=True, eq=False)
class Sampler:
    """Keeps each row by its own chance, and weights it by the inverse, so that sums stay unbiased.

    The chance follows `Rates`, with the distance to the nearest centre of `packed`. A row's fate
    depends on the seed and its number, never on how the rows are split.
    """

    seed: int
    per_row: float = 0.0
    per_weight: float = 0.0
    per_cost: float = 0.0
    packed: Packed | None = None
    per_cluster: np.ndarray | None = None  # adds to `per_weight`, by the row's nearest centre

    def thin(self, batch: Batch, space: Space, squares: np.ndarray | None = None) -> Batch:
        """`squares` spares the search for the nearest centres, if the caller has made it."""
        rates = Rates(float(self.per_row), float(self.per_weight), float(self.per_cost))
        if self.per_cluster is not None:
            labels, squares = space.backend.nearest(batch.points, self.packed)
            with np.errstate(over="ignore"):  # An infinite chance is a certainty.
                squares *= rates.per_cost
            squares += self.per_cluster.take(labels)
            rates = rates._replace(per_cost=1.0)
        elif squares is None:
            squares = (
                np.empty(0) if self.packed is None else space.backend.nearest(batch.points, self.packed)[1]
            )
        drawn = Drawn(np.empty(batch.n_rows, np.int64), np.empty(batch.n_rows))
        count = draw_rows(self.seed, batch.first, batch.offsets, batch.points.weights, squares, rates, drawn)
        sample = batch if count == batch.n_rows else batch.take(drawn.rows[:count].copy())
        if self.packed is None and not batch.points.weights.size:
            return sample  # All rows would get the same weight.
        boost = _rounded(1 / drawn.chances[:count])  # Short weights keep the exact sums narrow.
        rows, weights, factors = sample.points
        return sample._replace(points=Points.of(rows, boost * weights if weights.size else boost, factors))


def _rounded(values: np.ndarray) -> np.ndarray:
    """To eight significant bits."""
    return ((values.view(np.int64) + 2**44) & -(2**45)).view(np.float64)


EVERY_ROW = Sampler(0, per_row=1.0)


def uniform_sampler(statistics: Statistics, size: int, seed: int) -> Sampler:
    """Among weighted rows, half of the draws go by weight, to catch the heavy ones."""
    if statistics.n_weighty <= NEARLY_ALL * size:
        return EVERY_ROW
    if not statistics.heaviest:
        return Sampler(seed, per_row=size / statistics.n_weighty)
    return Sampler(seed, size / 2 / statistics.n_weighty, per_weight=size / 2 / statistics.total_weight)
