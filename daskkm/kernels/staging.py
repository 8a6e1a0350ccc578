"""Rows as the scan reads them: shifted into a frame and rounded to float32 or int16.

A staged row is its terms (a float32 or a pair of int16 each), its squared norm, and its int16 step.
"""

import numpy as np
from numba import uint64

from daskkm.kernels.distance import Points, entry_or_one, features, fetch, look_ahead
from daskkm.kernels.jit import helper, kernel
from daskkm.kernels.loops import strides
from daskkm.kernels.panels import NEGLIGIBLE, QUANTA, Panels
from daskkm.kernels.simd import (
    EXACT_LANES,
    LANES,
    as_pairs,
    from_pairs,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
    total,
)

NARROW = 4  # up to this many features, scalars beat vectors
_HALF = LANES // 2


def staged_width(panels: Panels) -> int:
    return int(panels.values.shape[1]) + 2


def stage_all(points: Points, panels: Panels) -> np.ndarray:
    """One row after another. The last one needs more room, for its floats and for whole vectors."""
    staged = np.empty((len(points.rows) + 1) * staged_width(panels) + 2 * LANES, np.float32)
    _stage_all(points, panels, staged)
    return staged


def staged_rows(points: Points, panels: Panels) -> np.ndarray:
    n_rows, width = len(points.rows), staged_width(panels)
    return stage_all(points, panels)[: n_rows * width].reshape(n_rows, width)


@kernel
def _stage_all(points: Points, panels: Panels, staged: np.ndarray) -> None:
    for i in range(len(points.rows)):
        fetch(points, i + look_ahead(points))
        stage(points, i, panels, staged, i * (panels.values.shape[1] + 2))


@helper
def stage(points: Points, i: int, panels: Panels, staged: np.ndarray, start: int) -> np.float32:
    """Write row i from `start` on, and return its squared norm. This spoils the row after it."""
    n_features, n_terms, squares = points.rows.shape[1], panels.values.shape[1], splat(0.0, EXACT_LANES)
    for first in strides(0, n_features, EXACT_LANES):
        shifted = features(points, i, first) - load(panels.origin, first, EXACT_LANES)
        shifted = shifted * (load(panels.scales, first, EXACT_LANES) * panels.unit)
        store(staged, start + first, shifted)
        squares = multiply_add(shifted, shifted, squares)
    norm = total(squares)
    if panels.paired:
        step = np.sqrt(max(norm, NEGLIGIBLE)) / QUANTA
        for first in strides(0, n_features, LANES):  # in place: the pairs trail their floats
            steps = multiply_add(load(staged, start + first, LANES), 1 / step, 1.5 * 2**23)
            store(staged, start + (first >> 1), as_pairs(steps))
        staged[uint64(start + n_terms + 1)] = step
    staged[uint64(start + n_terms)] = rounded = np.float32(norm * (1 - panels.error))
    return rounded


@helper
def stage_narrow(points: Points, i: int, panels: Panels, staged: np.ndarray, start: int) -> np.float32:
    n_features, factor, norm = points.rows.shape[1], entry_or_one(points.factors, i), 0.0
    for f in range(NARROW):
        if f < n_features:
            shifted = (points.rows[uint64(i), f] * factor - panels.origin[f]) * (
                panels.scales[f] * panels.unit
            )
            staged[uint64(start + f)] = shifted
            norm += shifted * shifted
    staged[uint64(start + n_features)] = rounded = np.float32(norm * (1 - panels.error))
    return rounded


@helper
def fetch_staged(staged: np.ndarray, start: int, width: int) -> None:
    for at in strides(start, start + width + 15, 16):
        prefetch(staged, at)


@helper
def unstage(staged: np.ndarray, i: int, paired: bool, out: np.ndarray) -> None:
    """Row i of a matrix of staged rows, as float32. It must have at least LANES features."""
    width = staged.shape[1]
    if paired:
        for term in strides(0, width - 2, _HALF):
            at = min(term, width - 2 - _HALF)
            store(
                out,
                2 * at,
                from_pairs(load(staged, i * width + at, _HALF)) * staged[uint64(i), uint64(width - 1)],
            )
    else:
        for term in strides(0, width - 2, LANES):
            at = min(term, width - 2 - LANES)
            store(out, at, load(staged, i * width + at, LANES))
