"""init="auto": find the clusters on samples, so that the iterations over all rows only polish them."""

from dataclasses import dataclass

import numpy as np

from daskkm.engine.memory import DRIVER_SAMPLE_VALUES
from daskkm.engine.rows import Rows
from daskkm.fitting.journal import Journal
from daskkm.fitting.lloyd import Solution
from daskkm.fitting.preparation import Prepared
from daskkm.fitting.starts import kmeans_plus_plus
from daskkm.fitting.swaps import Schedule, breathe


@dataclass(frozen=True)
class Effort:
    k: int
    n_features: int
    tol: float

    @property
    def first_sample(self) -> int:
        return max(4096, 128 * self.k)

    @property
    def driver_sample(self) -> int:
        return max(2 * self.k, min(self.first_sample, DRIVER_SAMPLE_VALUES // 2 // self.n_features))


def refine(
    prepared: Prepared, centers: np.ndarray, effort: Effort, generator: np.random.Generator, journal: Journal
) -> np.ndarray:
    return centers


def search(
    prepared: Prepared, effort: Effort, generator: np.random.Generator, journal: Journal
) -> np.ndarray:
    return refine(prepared, sketch(prepared, effort, generator, journal), effort, generator, journal)


def sketch(
    prepared: Prepared, effort: Effort, generator: np.random.Generator, journal: Journal
) -> np.ndarray:
    rows, k = prepared.rows, effort.k
    seeds = generator.integers(2**62, size=4).tolist()
    sample = prepared.sample
    start = kmeans_plus_plus(sample, k, rows.space, generator)
    schedule = Schedule(max(3, k // 8), 4, 30, 1e-3, 5, 30)
    first = Rows.on_driver(sample, rows.space, k)
    best = journal.once("first", Solution, lambda: breathe(first, start, schedule, seeds[0], journal))
    return rows.space.as_centers(best.means)
