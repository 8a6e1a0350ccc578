"""Scores from int8, at twice the rate of int16. They are too rough to settle a close contest, but they
rule out most centres.

A coarse row is its fours of int8, then its squared norm, its step, and where its integer sums start.
"""

from typing import Any

import numpy as np
from numba import float32, int32, int64, uint32

from daskkm.backends.dense.scans.bounds import Bounds
from daskkm.backends.dense.scans.groups import scan_group
from daskkm.backends.dense.scans.panels import QUANTA, Coarse, Panels
from daskkm.backends.dense.scans.scores import FAR
from daskkm.backends.dense.scans.staging import ROUNDER, stage
from daskkm.backends.dense.scans.workspace import Workspace
from daskkm.backends.exact.distance import Points, aligned_zeros, fetch, look_ahead
from daskkm.simd.access import load, load_first, reinterpreted, store
from daskkm.simd.jit import helper, kernel, routine
from daskkm.simd.loops import strides
from daskkm.simd.products import HAS_QUADS, QUAD_OFFSET
from daskkm.simd.vectors import (
    LANES,
    absolute,
    from_pairs,
    greatest,
    if_less,
    maximum,
    minimum,
    multiply_add,
    packed,
    splat,
    total,
)

# If x and c lose r and s to rounding, 2x·c changes by at most 2(|r||c| + |s||x| + |r||s|). For any λ, that
# is within λ(|x|² + |c|²) + (1 + 1/λ)(|r|² + |s|²), and each vector takes its part off its own norm.
_LAMBDA = 0.007  # |r| / |x| for normal coordinates, where the bound is tightest
_HALF = LANES // 2


def with_coarse(panels: Panels) -> Panels:
    """Few centres or features would not repay rounding the rows, and too many could overflow a sum."""
    is_large = len(panels.centers) >= 256 and 64 <= panels.scales.size <= 2**14
    if not (HAS_QUADS and panels.paired and is_large):
        return panels
    n_panels, n_pairs, _ = panels.values.shape
    values = aligned_zeros((n_panels, -(-n_pairs // 2), LANES), np.float32)
    panels = panels._replace(coarse=Coarse(values, panels.steps.copy(), panels.norms.copy()))
    _fill(panels, panels.lines.reshape(-1), np.empty(n_pairs + LANES, np.float32))
    return panels


@kernel
def _fill(panels: Panels, lines: np.ndarray, room: np.ndarray) -> None:
    source, target = reinterpreted(room, np.uint32), reinterpreted(panels.coarse.values, np.uint32)
    for place in range(len(panels.centers)):
        ratio, lost = _round(lines, place * panels.lines.shape[1], panels.values.shape[1], room, int64(0))
        panels.coarse.norms[place] -= lost * (panels.steps[place] / 2) ** 2
        panels.coarse.steps[place] *= ratio
        for term in range(target.shape[1]):
            target[place // LANES, term, place % LANES] = source[term] ^ uint32(QUAD_OFFSET * 0x01010101)


@helper
def _pairs(staged: np.ndarray, start: int, term: int, n_terms: int) -> Any:
    return from_pairs(load_first(staged, start + term, n_terms - term, _HALF))


@routine
def _round(staged: np.ndarray, start: int, n_terms: int, out: np.ndarray, at: int) -> tuple[Any, Any]:
    """Pairs to fours. Returns the new step and what the norm must lose, in steps of int16."""
    sizes = residues = sums = splat(float32(0), LANES)
    for term in strides(0, n_terms, _HALF):
        sizes = maximum(sizes, absolute(_pairs(staged, start, term, n_terms)))
    ratio = max(greatest(sizes), float32(1)) / float32(127)
    for term in strides(0, n_terms, _HALF):
        values = _pairs(staged, start, term, n_terms)
        shifted = multiply_add(values, float32(1) / ratio, ROUNDER)
        store(out, at + (term >> 1), packed(shifted, 8))
        residue = multiply_add(shifted - ROUNDER, -ratio, values)
        residues, sums = multiply_add(residue, residue, residues), sums + (shifted - ROUNDER)
    reinterpreted(out, np.int32)[at + (n_terms + 1) // 2 + 2] = -QUAD_OFFSET * int32(total(sums))
    return ratio, 1.01 * (_LAMBDA * QUANTA**2 + (1 + 1 / _LAMBDA) * total(residues))


@helper
def coarsen(staged: np.ndarray, start: int, n_pairs: int, out: np.ndarray, slot: int) -> int:
    """Put a staged row in a slot of `out`, and return where it starts there."""
    n_terms = (n_pairs + 1) // 2
    at, norm, step = slot * (n_terms + 3), staged[start + n_pairs], staged[start + n_pairs + 1]
    ratio, lost = _round(staged, start, n_pairs, out, at)
    out[at + n_terms], out[at + n_terms + 1] = norm - lost * step * step, step * ratio
    return at


@kernel
def guess(points: Points, panels: Panels, coarsened: Panels, bounds: Bounds, work: Workspace) -> None:
    """Give each row a likely label, and true lower bounds."""
    best, leading, sibling = work.spare[0], work.spare[1], work.spare[2]
    for start in range(0, len(points.rows), work.size):
        count = min(work.size, len(points.rows) - start)
        for slot in range(count):
            fetch(points, start + slot + look_ahead(points))
            stage(points, start + slot, panels, work.tile, int64(0))
            work.starts[slot] = coarsen(work.tile, int64(0), panels.values.shape[1], work.staged, slot)
            best[slot], leading[slot] = FAR, 0
        for group in range(panels.n_groups):
            scan_group(coarsened, group, work, count, int64(0), int64(0))
            for at in strides(0, count, LANES):
                scores, held = load(work.scores, at, LANES), load(best, at, LANES)
                seconds = load(work.next_least, at, LANES)
                store(bounds.lower[group], start + at, load(work.least, at, LANES))
                store(best, at, minimum(scores, held))
                store(leading, at, if_less(scores, held, group, load(leading, at, LANES)))
                store(sibling, at, if_less(scores, held, seconds, load(sibling, at, LANES)))
        for slot in range(count):
            group = int64(leading[slot])
            place = group * panels.group_size + (reinterpreted(best, np.uint32)[slot] & panels.tag_mask)
            bounds.labels[start + slot] = panels.labels[min(place, len(panels.centers) - 1)]
            bounds.lower[group, start + slot] = sibling[slot]
