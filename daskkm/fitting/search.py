"""init="auto": find the clusters on samples, so that the iterations over all rows only polish them."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from daskkm.engine.batches import Lottery
from daskkm.engine.memory import DRIVER_SAMPLE_VALUES
from daskkm.engine.rows import Rows
from daskkm.fitting.journal import Journal
from daskkm.fitting.lloyd import Solution, lloyd
from daskkm.fitting.preparation import Prepared, fair_lottery
from daskkm.fitting.starts import kmeans_plus_plus
from daskkm.fitting.swaps import Schedule, breathe, grow
from daskkm.kernels.distance import Points

K = dict(
    r1=1.28,
    free=32,
    r2=0.5,
    depth=8,
    pat=4,
    most=30,
    stol=3,
    settle=3,
    mi=20,
    seedwork=1e4,
    d2=16,
    pat2=2,
    most2=10,
    mid=4,
    gits=2,
    gf=2.0,
    gain=1,
)
_LARGEST_SAMPLE_VALUES = 2**24


@dataclass(frozen=True)
class Effort:
    """How hard the search tries. It follows from the data's shape and `tol`, never from memory or cores."""

    k: int
    n_features: int
    tol: float

    @property
    def _tol(self) -> float:
        return min(max(self.tol, 1e-5), 1.0)

    def first_sample(self, n_rows: int) -> int:
        per_center = max(K["r1"] / self._tol**0.5, min(n_rows / K["free"] / self.k, 128), 2)
        return max(2048, int(per_center * self.k))

    def driver_sample(self, n_rows: int) -> int:
        return max(2 * self.k, min(self.first_sample(n_rows), DRIVER_SAMPLE_VALUES // 2 // self.n_features))

    def last_sample(self, n_rows: int) -> int:
        wanted = min(K["r2"] * self.k / self._tol, n_rows / 8, _LARGEST_SAMPLE_VALUES / self.n_features)
        return max(int(wanted), 2 * self.first_sample(n_rows))

    def n_seeds(self, n_rows: int) -> int:
        return (
            self.k if self.k * self.n_features <= K["seedwork"] else int(K["seedwork"] // self.n_features) + 1
        )

    def schedule(self, first: bool) -> Schedule:
        tol = K["stol"] * self._tol
        if first:
            return Schedule(
                max(3, self.k // K["depth"]), K["pat"], K["most"], tol, K["settle"], K["mi"], K["gain"]
            )
        return Schedule(
            max(3, self.k // K["d2"]), K["pat2"], K["most2"], tol, K["settle"], K["mi"], K["gain"]
        )


def search(
    prepared: Prepared, effort: Effort, generator: np.random.Generator, journal: Journal
) -> np.ndarray:
    return refine(prepared, sketch(prepared, effort, generator, journal), effort, generator, journal)


def sketch(prepared: Prepared, effort: Effort, generator: np.random.Generator, journal: Journal) -> Solution:
    """Seed, iterate and swap on a uniform sample."""
    rows, k = prepared.rows, effort.k
    n_rows = rows.survey.n_weighty
    seeds = generator.integers(2**62, size=4).tolist()

    def compute() -> Solution:
        size = effort.first_sample(n_rows)
        if size <= effort.driver_sample(n_rows):
            sample = Rows.on_driver(prepared.subsample(size), rows.space, k)
        else:
            sample = rows if n_rows <= 2 * size else rows.sample(fair_lottery(rows.survey, seeds[0], size))
        n_seeds = effort.n_seeds(n_rows)
        start = kmeans_plus_plus(
            prepared.subsample(max(32 * n_seeds, 1024)), n_seeds, rows.space, np.random.default_rng(seeds[1])
        )
        start = grow(sample, start, k, K["gf"], K["gits"], seeds[2], journal)
        return breathe(sample, start, effort.schedule(True), seeds[3], journal)

    return journal.once("sketch", Solution, compute)


def refine(
    prepared: Prepared, rough: Solution, effort: Effort, generator: np.random.Generator, journal: Journal
) -> np.ndarray:
    """Swap and iterate on larger samples that favour the worst-fitted rows, where a uniform sample is blind."""
    rows, k = prepared.rows, effort.k
    n_rows, centers = rows.survey.n_weighty, rows.space.as_centers(rough.means)
    seeds = generator.integers(2**62, size=3).tolist()
    if rough.sizes.sum() >= n_rows or effort.tol > 0.01:
        return centers
    size, middle = effort.last_sample(n_rows), K["mid"] * effort.first_sample(n_rows)
    mean_cost = rough.inertia / rough.weights.sum()

    def lottery(source: Rows, seed: int, size: int) -> Lottery:
        per_weight = size / 2 / source.survey.total_weight
        return Lottery(
            seed,
            size / 8 / source.survey.n_weighty,
            per_weight * 0.75,
            per_weight / max(mean_cost, 1e-200),
            rows.space.pack(centers),
        )

    large = rows if n_rows <= 3 * size else rows.sample(lottery(rows, seeds[0], size))
    small = large
    if 2 * middle < large.survey.n_rows and middle * effort.n_features <= DRIVER_SAMPLE_VALUES:
        small = Rows.on_driver(large.draw(lottery(large, seeds[1], middle)), rows.space, k)
    best = journal.once(
        "swaps", Solution, partial(breathe, small, centers, effort.schedule(False), seeds[2], journal)
    )
    if small is not large and large is not rows:
        best = journal.once(
            "polish",
            Solution,
            partial(lloyd, large, rows.space.as_centers(best.means), effort._tol / 2, 100, journal),
        )
    return rows.space.as_centers(best.means)
