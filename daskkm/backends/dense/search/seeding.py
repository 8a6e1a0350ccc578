"""Greedy k-means++."""

import numpy as np

from daskkm.backends.exact.distance import Points, entry_or_one
from daskkm.simd.access import load, store
from daskkm.simd.jit import helper, kernel
from daskkm.simd.vectors import EXACT_LANES, minimum, multiply_add, splat

TRIALS = EXACT_LANES  # candidates for each centre, one to a lane


def greedy_seeds(points: Points, k: int, generator: np.random.Generator) -> np.ndarray:
    """The rows that greedy k-means++ picks. They repeat only if fewer than k are distinct."""
    n_rows, n_features = points.rows.shape
    chosen = np.empty(k, np.int64)
    buffers = (
        np.empty((n_rows, TRIALS)),
        np.empty(n_rows),
        np.empty(n_rows),
        np.empty((n_features + 2, TRIALS)),
    )
    _pick_seeds(points, generator.random((k, TRIALS)), chosen, *buffers)
    return chosen


@helper
def _first_above(ascending: np.ndarray, target: float) -> int:
    low, high = 0, len(ascending) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if ascending[middle] > target else (middle + 1, high)
    return low


@kernel
def _pick_seeds(
    points: Points,
    uniforms: np.ndarray,
    chosen: np.ndarray,
    trial_costs: np.ndarray,
    costs: np.ndarray,
    cumulative: np.ndarray,
    candidates: np.ndarray,
) -> None:
    rows, (n_rows, n_features) = points.rows, points.rows.shape
    candidate_rows, inertia = candidates[n_features], candidates[n_features + 1]
    running = 0.0
    for i in range(n_rows):
        running += entry_or_one(points.weights, i)
        costs[i], cumulative[i] = np.inf, running
    for j in range(len(chosen)):
        for trial in range(TRIALS):
            # The first centre is one plain draw. When no cost is left, any row will do.
            row = _first_above(cumulative, uniforms[j, trial if j else 0] * running) if running else chosen[0]
            candidate_rows[trial] = row
            for f in range(n_features):
                candidates[f, trial] = rows[row, f]
        totals = splat(0.0, TRIALS)
        for i in range(n_rows):
            squares = splat(0.0, TRIALS)
            for f in range(n_features):
                difference = load(candidates, f * TRIALS, TRIALS) - rows[i, f]
                squares = multiply_add(difference, difference, squares)
            squares = minimum(squares, costs[i])
            store(trial_costs, i * TRIALS, squares)
            totals = multiply_add(squares, entry_or_one(points.weights, i), totals)
        store(inertia, 0, totals)
        best = 0
        for trial in range(TRIALS):
            best = trial if inertia[trial] < inertia[best] else best
        chosen[j], running = candidate_rows[best], 0.0
        for i in range(n_rows):
            costs[i] = trial_costs[i, best]
            running += costs[i] * entry_or_one(points.weights, i)
            cumulative[i] = running
