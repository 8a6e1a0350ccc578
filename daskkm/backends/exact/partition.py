"""The best way to cut ascending values into clusters, if each cluster costs a penalty beside its inertia.

This is the concave least-weight subsequence problem: once a later start beats an earlier one for the last
cluster, it does so for good. So a queue holds the starts that will still be the best, in their turn.
"""

from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.runs import Runs, joining_cost, run_of
from daskkm.simd.jit import helper, kernel


class Partition(NamedTuple):
    bounds: np.ndarray  # cluster j is values[bounds[j] : bounds[j + 1]]
    inertia: float

    @property
    def k(self) -> int:
        return len(self.bounds) - 1


class _Best(NamedTuple):
    """For the first i values. Penalties are counted apart, since a large one would swamp the inertia."""

    inertias: np.ndarray
    counts: np.ndarray  # of clusters
    starts: np.ndarray  # of the last cluster


def penalized_partition(runs: Runs, penalty: float) -> Partition:
    size = len(runs.weights) + 1
    counts, starts, queue, turns = np.zeros((4, size), np.int32)
    best = _Best(np.zeros(size), counts, starts)
    _solve(runs, penalty, best, queue, turns)
    bounds = np.empty(counts[-1] + 1, np.int64)
    _trace(starts, bounds)
    return Partition(bounds, float(best.inertias[-1]))


@kernel
def _solve(runs: Runs, penalty: float, best: _Best, queue: np.ndarray, turns: np.ndarray) -> None:
    """The start queue[i] is the best for the stops from turns[i] on."""
    n_values, front, back = len(runs.weights), 0, 0
    for stop in range(1, n_values + 1):
        if front < back and turns[front + 1] <= stop:
            front += 1
        start = queue[front]
        best.inertias[stop] = best.inertias[start] + run_of(runs, start, stop).inertia
        best.counts[stop], best.starts[stop] = best.counts[start] + 1, start
        if stop == n_values:
            return
        while True:
            earliest = max(turns[back], stop + 1)
            turn = _takeover(runs, penalty, best, queue[back], stop, earliest)
            if turn > earliest or back == front:
                break
            back -= 1
        if turn <= n_values:
            back += 1
            queue[back], turns[back] = stop, turn


@helper
def _takeover(runs: Runs, penalty: float, best: _Best, old: int, new: int, earliest: int) -> int:
    """The first stop from `earliest` at which the new start is as good as the old. It is mostly near."""
    between = run_of(runs, old, new)
    handicap = best.inertias[new] - best.inertias[old] - between.inertia
    handicap += penalty * (best.counts[new] - best.counts[old])
    low, high, step = earliest, len(runs.weights) + 1, 1
    while low < high:
        stop = min(earliest + step - 1, (low + high) >> 1)
        if joining_cost(between, run_of(runs, new, stop)) >= handicap:
            high = stop
        else:
            low, step = stop + 1, min(2 * step, high)
    return low


@kernel
def _trace(starts: np.ndarray, bounds: np.ndarray) -> None:
    bounds[-1] = len(starts) - 1
    for j in range(len(bounds) - 2, -1, -1):
        bounds[j] = starts[bounds[j + 1]]
