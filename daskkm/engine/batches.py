"""Rows on their way through the engine, and the rule that thins them into a sample."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskkm.kernels.distance import ABSENT, Points
from daskkm.kernels.lottery import draw_tickets
from daskkm.kernels.panels import Panels
from daskkm.space import Space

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
class Lottery:
    """Keeps each row by its own chance, and weights it by the inverse, so that sums stay unbiased.

    The chance is `per_row` + weight × (`per_weight` + `per_cost` × squared distance to the nearest centre).
    A row's fate depends on the seed and its number, never on how the rows are split.
    """

    seed: int
    per_row: float = 0.0
    per_weight: float = 0.0
    per_cost: float = 0.0
    panels: Panels | None = None

    def thin(self, batch: Batch, space: Space, squares: np.ndarray | None = None) -> Batch:
        """`squares` spares the search for the nearest centres, if the caller has made it."""
        weights, tickets = batch.points.weights, np.empty(batch.n_rows)
        if self.panels is None and not weights.size:
            draw_tickets(self.seed, batch.first, batch.offsets, ABSENT, tickets)
            return batch.take(np.flatnonzero(tickets < self.per_row + self.per_weight))

        chances = np.full(batch.n_rows, self.per_weight)
        if self.panels is not None:
            chances += self.per_cost * (
                space.nearest(batch.points, self.panels)[1] if squares is None else squares
            )
        chances = (
            (chances * weights + self.per_row) * (weights > 0) if weights.size else chances + self.per_row
        )
        chances.flags.writeable = False
        draw_tickets(self.seed, batch.first, batch.offsets, chances, tickets)
        winners = np.flatnonzero(tickets < 1)
        sample = batch.take(winners)
        # Short weights keep the exact sums narrow.
        boost = _rounded(1 / np.minimum(chances[winners], 1))
        rows, weights, factors = sample.points
        return sample._replace(points=Points.of(rows, boost * weights if weights.size else boost, factors))


def _rounded(values: np.ndarray) -> np.ndarray:
    """To eight significant bits."""
    return ((values.view(np.int64) + 2**44) & -(2**45)).view(np.float64)
