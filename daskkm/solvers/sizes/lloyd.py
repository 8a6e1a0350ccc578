"""Lloyd's algorithm with bounded sizes. Each assignment finds prices anew, and only the last is exact."""

from collections.abc import Callable

import numpy as np

from daskkm.engine.rows import ShardedRows
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.lloyd import Solution, relocate_empty, shift_of
from daskkm.solvers.sizes.bounds import SizeBounds, Unmet
from daskkm.solvers.sizes.pricing import Assigned, Pricer, is_small

_FALL = 0.7  # A shift that does not fall to this share of the last comes from rough assignments.
_NUDGES = np.geomspace(1e-6, 0.1, 16)  # as shares of a cluster's radius


def bounded_lloyd(
    rows: ShardedRows,
    start: np.ndarray,
    bounds: SizeBounds,
    tol: float,
    max_iter: int,
    checkpoint: Checkpoint,
    *,
    prices: np.ndarray | None = None,
    ends_exactly: bool = True,
    on_iteration: Callable[[Solution], None] | None = None,
) -> Solution:
    """No row of an exact solution has two cheapest centres, so its clusters can be numbered in any order."""

    is_careful = is_small(rows, len(start))

    def assign(centers: np.ndarray, prices: np.ndarray, exactly: bool) -> Solution:
        if exactly and ends_exactly:
            return _assign_exactly(rows, bounds, centers, prices)
        return _solution(centers, Pricer(rows, bounds, centers, prices).roughly())

    prices = np.zeros(len(start)) if prices is None else prices
    now = checkpoint.recall(Solution) or checkpoint.note(assign(start, prices, not max_iter))
    while not now.converged and len(now.history) < max_iter:
        before, centers = now, rows.space.as_centers(now.means)
        relocated = relocate_empty(rows, centers, before)
        shift = shift_of(rows.space.backend.squared_moves(before.centers, centers), before)
        # Only the means of clusters within bounds can be trusted. A small job can afford to wait for them.
        was_within = bounds.hold(bounds.sizes_of(before.sizes, before.weights))
        can_end = was_within or not (is_careful and ends_exactly)
        is_noise = not is_careful and len(before.history) and shift > _FALL * before.history[-1, 1]
        is_still = bool(shift <= tol or is_noise) and not relocated
        exactly = is_still or (is_careful and was_within) or len(before.history) + 1 == max_iter
        try:
            now = assign(centers, before.prices, exactly)
        except Unmet:
            if not was_within:
                raise
            now, is_still = assign(before.centers, before.prices, True), True
        has_stalled = _inertia_within(bounds, now) >= _inertia_within(bounds, before) * (1 - tol / 4)
        if ends_exactly and has_stalled and not is_still:
            now, is_still = now if exactly else assign(centers, now.prices, True), True
        history = np.append(before.history, [[now.inertia, shift]], axis=0)
        now = checkpoint.note(now._replace(history=history, converged=is_still and can_end))
        if on_iteration:
            on_iteration(now)
    return now


def _solution(centers: np.ndarray, assigned: Assigned) -> Solution:
    ranks, history = np.arange(len(centers)), np.empty((0, 2))
    return Solution(centers, centers, ranks, history, False, *assigned.sums[:4], assigned.prices)


def _inertia_within(bounds: SizeBounds, rough: Solution) -> float:
    """What it would be if the sizes were as their prices ask: each row out of place costs its price."""
    sizes, weight = bounds.sizes_of(rough.sizes, rough.weights), rough.weights.sum()
    errors = sizes - bounds.aims(sizes, rough.prices, rough.inertia / weight)
    return float(rough.inertia + (rough.prices * errors).sum() * weight / sizes.sum())


def _assign_exactly(
    rows: ShardedRows, bounds: SizeBounds, centers: np.ndarray, prices: np.ndarray
) -> Solution:
    """If no prices suit these centres, others nearby may have no heavy or tied rows on their borders."""
    for number, nudge in enumerate(_NUDGES):
        prices, sums, is_exact = assigned = Pricer(rows, bounds, centers, prices).exactly()
        if is_exact:
            return _solution(centers, assigned)
        spread = np.sqrt(sums.inertia.sum() / sums.weights.sum() / centers.shape[1]) / rows.space.scales
        noise = np.random.default_rng(number).normal(size=centers.shape) * nudge * spread
        centers = rows.space.as_centers(sums.means + noise)
    raise bounds.unmet(bounds.sizes_of(sums.sizes, sums.weights))
