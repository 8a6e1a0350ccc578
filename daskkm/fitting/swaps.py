"""Moves centres from where they are least needed to where error is high, which Lloyd's steps cannot do.

One breath adds centres, lets them settle, and merges the cheapest pairs until k are left (after
Fritzke's breathing k-means). It needs only totals and a few drawn rows, so it runs on any `Rows`.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from daskkm.engine.batches import Lottery
from daskkm.engine.rows import Rows
from daskkm.fitting.journal import Journal
from daskkm.fitting.lloyd import Solution, lloyd
from daskkm.kernels.distance import Points, padded
from daskkm.kernels.seeding import merge_cheapest
from daskkm.space import Space

_FAR_OUT = 9.0  # times its cluster's mean squared distance: such a row may be part of a group of its own
_SPLIT = 0.05


class Schedule(NamedTuple):
    depth: int  # centres added in the first breath
    patience: int  # breaths in vain before giving up
    most_breaths: int
    tol: float
    settle: int  # iterations with the extra centres
    max_iter: int  # and without them
    gain: float


def grow(
    rows: Rows, centers: np.ndarray, k: int, factor: float, n_iter: int, seed: int, journal: Journal
) -> np.ndarray:
    """Split clusters until there are k."""
    while len(centers) < k:
        now = journal.once(
            f"grow {len(centers)}", Solution, partial(lloyd, rows, centers, 0, n_iter, journal)
        )
        steps = math.ceil(math.log(k / len(centers), factor) - 1e-9)
        count = max(1, round(len(centers) * (k / len(centers)) ** (1 / steps)) - len(centers))
        added = (
            _newcomers(rows, now, count, seed + len(centers))
            if now.inertia
            else now.centers[np.zeros(k - len(centers), int)]
        )
        centers = rows.space.as_centers(np.vstack([now.means, added]))
    return centers


def breathe(rows: Rows, start: np.ndarray, schedule: Schedule, seed: int, journal: Journal) -> Solution:
    """Lloyd's solution from `start`, improved by swaps for as long as they pay."""

    def settle(name: str, centers: np.ndarray, max_iter: int) -> Solution:
        return journal.once(name, Solution, lambda: lloyd(rows, centers, schedule.tol, max_iter, journal))

    k = len(start)
    best = settle("start", start, schedule.max_iter)
    failures = 0
    for breath in range(schedule.most_breaths):
        depth = max(1, min(schedule.depth >> failures // 2, rows.survey.n_weighty - k))
        if failures >= schedule.patience or best.inertia == 0 or k == 1:
            break

        def one_breath(best: Solution = best, depth: int = depth, breath: int = breath) -> Solution:
            wider = settle(
                "in", np.vstack([best.means, _newcomers(rows, best, depth, seed + breath)]), schedule.settle
            )
            return settle("out", merged(wider, k, rows.space), schedule.max_iter)

        trial = journal.once(f"breath {breath}", Solution, one_breath)
        failures += trial.inertia > best.inertia * (1 - schedule.gain * schedule.tol)
        best = min(best, trial, key=lambda solution: solution.inertia)
    return best


def _newcomers(rows: Rows, solution: Solution, count: int, seed: int) -> np.ndarray:
    """About `count` new centres, near rows that are drawn by their share of the inertia."""
    space = rows.space
    panels = space.pack(solution.centers)
    drawn = rows.draw(Lottery(seed, per_cost=(2 * count + 4) / solution.inertia, panels=panels))
    drawn = drawn.take(np.random.default_rng(seed).permutation(len(drawn.rows))[:count])
    labels, squares = space.nearest(drawn, panels)
    # A typical row would keep few others, so the new centre only leans its way and splits the cluster.
    is_far = squares * solution.weights[labels] > _FAR_OUT * solution.inertias[labels]
    own = solution.means[labels]
    return own + np.where(is_far, 1, _SPLIT)[:, None] * (space.as_centers(drawn.rows) - own)


def merged(solution: Solution, k: int, space: Space) -> np.ndarray:
    """The k centres that are left after dropping empty clusters and merging the cheapest pairs."""
    filled = np.argsort(solution.weights == 0, kind="stable")[: max(k, np.count_nonzero(solution.weights))]
    means, weights = padded(solution.means[filled]), solution.weights[filled]
    if len(filled) > k:
        buffers = np.empty(len(means), np.int64), np.empty(len(means))
        merge_cheapest(Points.of(means), means, weights, padded(space.scales), len(means) - k, *buffers)
        means = means[weights > 0]
    return space.as_centers(means[:, : len(space.scales)])
