"""The optimal clusters of ascending values, for any k, in memory that does not grow with k.

The least inertia is convex in k, so some penalty for each cluster makes k clusters the best of all
partitions. A few guesses find that penalty.
"""

import math
from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.partition import Partition, penalized_partition
from daskkm.backends.exact.runs import Runs


class _Trial(NamedTuple):
    penalty: float
    partition: Partition


class Optimum:
    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        """The values are distinct and ascending, and the weights above zero."""
        self._values, self._weights = values, weights
        self._runs = Runs.of(values, weights)
        self._found: dict[int, Partition] = {}

    def centers(self, k: int) -> np.ndarray:
        """Ascending, of shape (k, 1). If there are fewer than k values, the last one repeats."""
        bounds = self._partition(k).bounds
        starts, sizes = bounds[:-1], np.diff(bounds)
        means, weights = self._values[starts], np.add.reduceat(self._weights, starts)
        for _ in range(2):  # The second round makes up for the rounding of the first.
            offsets = self._values - means.repeat(sizes)
            means = means + np.add.reduceat(self._weights * offsets, starts) / weights
        return means.take(np.arange(k), mode="clip")[:, None]

    def inertia(self, k: int) -> float:
        return self._partition(k).inertia

    def _partition(self, k: int) -> Partition:
        if k not in self._found:
            self._found[k] = self._search(k)
        return self._found[k]

    def _search(self, k: int) -> Partition:
        many = _Trial(0.0, Partition(np.arange(len(self._values) + 1), 0.0))
        if k >= many.partition.k:
            return many.partition
        few = _Trial(math.inf, Partition(np.array([0, len(self._values)]), self._runs.inertia))
        guess: float | None = self._first_guess(k)
        # Of any two rounds, one at least narrows the range of k or ends the search.
        while few.partition.k < k < many.partition.k:
            tie = (few.partition.inertia - many.partition.inertia) / (many.partition.k - few.partition.k)
            penalty = guess if guess and many.penalty < guess < few.penalty else tie
            trial = _Trial(penalty, penalized_partition(self._runs, penalty))
            narrows = few.partition.k < trial.partition.k < many.partition.k
            if penalty == tie and not narrows:
                return _spliced(few.partition, many.partition, k)
            if few.partition.k <= trial.partition.k <= many.partition.k:
                few, many = (trial, many) if trial.partition.k < k else (few, trial)
            guess = _next_guess(few, many, k) if narrows else None
        return few.partition if few.partition.k == k else many.partition

    def _first_guess(self, k: int) -> float:
        """From the inertia of a smooth density, (∫ density^⅓)³ / 12k². Borders will take the widest gaps."""
        terms = np.cbrt(np.minimum(self._weights[:-1], self._weights[1:]) * self._runs.gaps[:-1] ** 2)
        kept = len(terms) - k + 1
        return float(np.partition(terms, kept - 1)[:kept].sum() / k) ** 3 / 6


def _next_guess(few: _Trial, many: _Trial, k: int) -> float:
    """The penalty falls as a power of k: the third, until trials on both sides tell better."""
    if many.penalty > 0 and few.penalty < math.inf:
        share = math.log(k / few.partition.k) / math.log(many.partition.k / few.partition.k)
        return float(few.penalty ** (1 - share) * many.penalty**share)
    known = many if many.penalty > 0 else few
    return known.penalty * (known.partition.k / k) ** 3


def _spliced(few: Partition, many: Partition, k: int) -> Partition:
    """Both are best at one penalty. So is a change from one to the other where their clusters nest."""
    extra = k - few.k
    at = int(np.argmax(many.bounds[extra + 1 : k + 1] <= few.bounds[1:])) + 1
    inertia = many.inertia + (few.inertia - many.inertia) * (many.k - k) / (many.k - few.k)
    return Partition(np.append(many.bounds[: at + extra], few.bounds[at:]), inertia)
