"""Rows on their way through the engine, and the rule that thins them into a sample."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskkm.backends.dense.scans.panels import Panels
from daskkm.backends.exact.distance import Points
from daskkm.backends.exact.sampling import Drawn, Rates, draw_rows
from daskkm.model.space import Space

CONSECUTIVE = np.empty(0, np.int64)


class Batch(NamedTuple):
    """Rows that take part in the fit. Row i has the number first + offsets[i] in the input."""

    points: Points
    first: int = 0
    offsets: np.ndarray = CONSECUTIVE
    ranges: np.ndarray | None = None  # the `column_ranges`, if known
    borrowed: bool = False  # the rows are the caller's own array, so keeping them costs nothing

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> "Batch":
        numbers = np.concatenate([batch.numbers for batch in batches])
        return cls(Points.joined([batch.points for batch in batches]), 0, numbers)

    @property
    def n_rows(self) -> int:
        return len(self.points.rows)

    @property
    def numbers(self) -> np.ndarray:
        return self.first + (self.offsets if self.offsets.size else np.arange(self.n_rows))

    @property
    def nbytes(self) -> int:
        return self.points.nbytes + self.offsets.nbytes - self.points.rows.nbytes * self.borrowed

    def take(self, indices: np.ndarray) -> "Batch":
        return Batch(
            self.points.take(indices), self.first, self.offsets[indices] if self.offsets.size else indices
        )

    def among(self, numbers: range) -> "Batch":
        start, stop = self.numbers.searchsorted([numbers.start, numbers.stop])
        return self if stop - start == self.n_rows else self.take(np.arange(start, stop))


def coalesced(batches: Iterable[Batch], block_rows: int) -> Iterator[Batch]:
    """Join runs of small batches, since each one costs some Python in every iteration."""
    run: list[Batch] = []
    n_rows = 0
    for batch in batches:
        if batch.n_rows:
            run.append(batch)
            n_rows += batch.n_rows
        if 2 * n_rows >= block_rows and run:
            yield run[0] if len(run) == 1 else Batch.joined(run)
            run, n_rows = [], 0
    if run:
        yield run[0] if len(run) == 1 else Batch.joined(run)


@dataclass(frozen=True, eq=False)
class Sampler:
    """Keeps each row by its own chance, and weights it by the inverse, so that sums stay unbiased.

    The chance follows `Odds`, with the distance to the nearest centre of `panels`. A row's fate
    depends on the seed and its number, never on how the rows are split.
    """

    seed: int
    per_row: float = 0.0
    per_weight: float = 0.0
    per_cost: float = 0.0
    panels: Panels | None = None

    def thin(self, batch: Batch, space: Space, squares: np.ndarray | None = None) -> Batch:
        """`squares` spares the search for the nearest centres, if the caller has made it."""
        if squares is None:
            squares = np.empty(0) if self.panels is None else space.nearest(batch.points, self.panels)[1]
        rates = Rates(float(self.per_row), float(self.per_weight), float(self.per_cost))
        drawn = Drawn(np.empty(batch.n_rows, np.int64), np.empty(batch.n_rows))
        count = draw_rows(self.seed, batch.first, batch.offsets, batch.points.weights, squares, rates, drawn)
        sample = batch if count == batch.n_rows else batch.take(drawn.rows[:count].copy())
        if self.panels is None and not batch.points.weights.size:
            return sample  # All rows would get the same weight.
        boost = _rounded(1 / drawn.chances[:count])  # Short weights keep the exact sums narrow.
        rows, weights, factors = sample.points
        return sample._replace(points=Points.of(rows, boost * weights if weights.size else boost, factors))


def _rounded(values: np.ndarray) -> np.ndarray:
    """To eight significant bits."""
    return ((values.view(np.int64) + 2**44) & -(2**45)).view(np.float64)
