"""Shares a node's leaves among its children, so that each goes where it saves the most inertia.

A few trial splits of each child tell what its first leaves would save. They also take off its far groups.
What is left is taken to fall as a power of the number of leaves, as it does for any smooth density.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.trees.bisection import HASTY, bisect
from daskkm.solvers.trees.division import weights_of

_FEWEST_TRIALS, _MOST_TRIALS = 8, 48  # leaves
_ROWS_PER_TRIAL = 16


class Demand(NamedTuple):
    """One child's."""

    gains: np.ndarray  # of its second leaf, its third, and so on
    rest: float  # the inertia that is left after those

    @classmethod
    def of(
        cls, points: Points, scales: np.ndarray, typical: float, generator: np.random.Generator
    ) -> "Demand":
        """`typical` is the number of leaves that an average child gets."""
        if not (n_rows := len(points.rows)):
            return cls(np.empty(0), 0.0)
        n_leaves = min(int(3 * typical) + 2, max(n_rows // _ROWS_PER_TRIAL, _FEWEST_TRIALS), _MOST_TRIALS)
        (_, _, squares), gains = bisect(points, scales, n_leaves, generator, HASTY)
        # A far row asks for one leaf, however far it lies, so it counts for no more than a leaf's inertia.
        rests = np.sort(squares * weights_of(points)).cumsum()[::-1]
        most_far = max(1, int(min(typical, n_rows / 4)))
        return cls(gains, float((rests[:most_far] / (1 - np.arange(most_far) / most_far)).min()))

    def gains_up_to(self, n_leaves: int, power: float) -> np.ndarray:
        """Descending, since a split can be made only after those before it."""
        tried = len(self.gains) + 1
        rests = max(self.rest, 1e-300) * (np.arange(tried, n_leaves + 1) / tried) ** -power
        return np.minimum.accumulate(np.append(self.gains, -np.diff(rests))[: n_leaves - 1])


def apportion(
    demands: Sequence[Demand],
    most: np.ndarray,
    n_leaves: int,
    n_features: int,
    loads: np.ndarray | None = None,
) -> np.ndarray:
    """Each child gets from one leaf to its `most`. They add up to `n_leaves`, if those allow it.

    `loads` are the leaves that each child's rows would fill. Those come before any gain.
    """
    power, rests = _power(demands, n_features), np.array([demand.rest for demand in demands])
    shares = (rests / (rests.max() or 1)) ** (1 / (1 + power))
    # Each child bids only for as many leaves as it could well get.
    likely = np.maximum(2 * n_leaves * shares / (shares.sum() or 1), 0 if loads is None else loads)
    limits = np.minimum(likely + _MOST_TRIALS, most).astype(np.int64)
    while limits.sum() < min(1.5 * n_leaves, most.sum()):
        limits = np.minimum(2 * limits, most)
    bids = np.concatenate([demand.gains_up_to(n, power) for demand, n in zip(demands, limits, strict=True)])
    bidders = np.repeat(np.arange(len(demands)), limits - 1)
    if not (n_wanted := min(n_leaves - len(demands), len(bids))):
        return np.ones(len(demands), np.int64)
    if loads is not None:
        overflows = loads[bidders] - np.concatenate([np.arange(1, limit) for limit in limits])
        bids = np.where(overflows > 0, 1 + overflows, bids / bids.max())
    lowest = np.partition(bids, -n_wanted)[-n_wanted]
    above = bidders[bids > lowest]
    winners = np.append(above, bidders[bids == lowest][: n_wanted - len(above)])
    return 1 + np.bincount(winners, minlength=len(demands))


def _power(demands: Sequence[Demand], n_features: int) -> float:
    """As the later trial splits show it. Rows that fill d dimensions give 2 / d."""
    powers = [
        np.log1p(gains[len(gains) // 2 :].sum() / rest) / np.log((len(gains) + 1) / (len(gains) // 2 + 1))
        for gains, rest in demands
        if rest > 1e-100 * gains.sum() > 0
    ]
    return float(np.clip(np.median(powers or 0), 2 / n_features, 2))
