"""Rows as the scan reads them: shifted, scaled and rounded to float32 or int16.

A staged row is its terms (a float32 or a pair of int16 each), its squared norm, and its int16 step.
"""

from typing import Any

import numpy as np
from numba import float32, uint64

from daskkm.backends.dense.scans.panels import NEGLIGIBLE, QUANTA, Panels
from daskkm.backends.exact.distance import Points, entry_or_one, fetch, look_ahead
from daskkm.simd.access import load, load_beside, load_first, prefetch, store
from daskkm.simd.jit import helper, kernel, shared
from daskkm.simd.loops import strides
from daskkm.simd.vectors import LANES, from_pairs, multiply_add, narrowed, packed, splat, total, widened

ROUNDER = 1.5 * 2**23  # Adding it rounds a float32 to a whole number, which is left in the low bits.
_HALF = LANES // 2


@shared
def staged_width(panels: Panels) -> Any:
    return panels.values.shape[1] + (3 if panels.in_fours else 2)


def stage_all(points: Points, panels: Panels) -> np.ndarray:
    """One row after another. The last one needs more room, for its floats and for whole vectors."""
    staged = np.empty((len(points.rows) + 1) * staged_width(panels) + 2 * LANES, np.float32)
    _stage_all(points, panels, staged)
    return staged


def staged_rows(points: Points, panels: Panels) -> np.ndarray:
    """A matrix for the search, whose bits must not depend on whether the rows are held as float32."""
    n_rows, width = len(points.rows), staged_width(panels)
    return stage_all(points, panels._replace(fits_narrow=False))[: n_rows * width].reshape(n_rows, width)


@kernel
def _stage_all(points: Points, panels: Panels, staged: np.ndarray) -> None:
    for i in range(len(points.rows)):
        fetch(points, i + look_ahead(points))
        stage(points, i, panels, staged, i * staged_width(panels))


@helper
def transformed(points: Points, panels: Panels, values: Any, factors: Any, first: int) -> Any:
    """Features from `first` on, as float32 coordinates of the quantizer."""
    second = panels.affine.shape[1] + first
    if points.rows.itemsize == 4 and panels.fits_narrow and not points.factors.size:
        offsets = narrowed(values) - load_beside(values, panels.narrow_affine, first)
        return offsets * load_beside(values, panels.narrow_affine, second)
    wide_offsets = widened(values) * factors - load_beside(values, panels.affine, first)
    return narrowed(wide_offsets * load_beside(values, panels.affine, second))


@helper
def stage(points: Points, i: int, panels: Panels, staged: np.ndarray, start: int) -> None:
    """Write row i from `start` on. This spoils the row after it."""
    n_features, n_terms, squares = points.rows.shape[1], panels.values.shape[1], splat(float32(0), LANES)
    for first in strides(0, n_features, LANES):
        values = load_first(points.rows, i * n_features + first, n_features - first, LANES)
        shifted = transformed(points, panels, values, entry_or_one(points.factors, i), first)
        store(staged, start + first, shifted)
        squares = multiply_add(shifted, shifted, squares)
    norm = total(squares)
    if panels.paired:
        length = np.sqrt(max(norm, float32(NEGLIGIBLE)))
        for first in strides(0, n_features, LANES):  # in place: the pairs trail their floats
            steps = multiply_add(load(staged, start + first, LANES), float32(QUANTA) / length, ROUNDER)
            store(staged, start + (first >> 1), packed(steps, 16))
        staged[uint64(start + n_terms + 1)] = length * float32(1 / QUANTA)
    staged[uint64(start + n_terms)] = norm * float32(1 - panels.error)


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
