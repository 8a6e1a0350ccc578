"""Rounded squared distances, and the bounds that they prove.

A score is |x|² − 2x·c + |c|² less its worst rounding error, so it never exceeds the true squared
distance. It carries its centre's place in the group in its low bits, so that taking the least score
also finds the centre. A row too far out for float32 has no such scores, and `reach_of` leaves it to float64.
"""

from typing import Any

import numpy as np
from numba import float32, uint64

from daskkm.backends.dense.scans.bounds import DOWN
from daskkm.backends.dense.scans.panels import HUGE, Panels
from daskkm.simd.access import load, splat_each
from daskkm.simd.jit import helper
from daskkm.simd.loops import strides
from daskkm.simd.products import add_pair_products, add_quad_products
from daskkm.simd.vectors import (
    LANES,
    from_integers,
    maximum,
    minimum,
    multiply_add,
    root,
    splat,
    stacked,
    total,
)

FAR = float32(16 * HUGE)  # beyond any score


@helper
def score_one(panels: Panels, place: int, staged: np.ndarray, start: int) -> np.float32:
    """The score of one staged row against one centre."""
    n_terms, width, sums = panels.values.shape[1], panels.lines.shape[1], splat(float32(0), LANES)
    norms = staged[uint64(start + n_terms)] + panels.norms[uint64(place)]
    if panels.paired:
        for at in strides(0, width, LANES):
            sums = add_pair_products(
                load(staged, start + at, LANES), load(panels.lines, place * width + at, LANES), sums
            )
        return (
            total(from_integers(sums)) * staged[uint64(start + n_terms + 1)] * panels.steps[uint64(place)]
            + norms
        )
    for at in strides(0, width, LANES):
        sums = multiply_add(
            load(staged, start + at, LANES), load(panels.lines, place * width + at, LANES), sums
        )
    return total(sums) + norms


@helper
def _term(panels: Panels, place: int, term: int) -> Any:
    return load(panels.values, place * panels.values.shape[1] + term * LANES, LANES)


@helper
def score_panel(panels: Panels, place: int, staged: np.ndarray, starts: np.ndarray, at: int) -> Any:
    """The scores of STACK staged rows against LANES centres. They never leave the registers."""
    n_terms = panels.values.shape[1]
    if panels.paired:
        if panels.in_fours:
            sums = splat_each(staged, starts, at, n_terms + 2)
            for term in range(n_terms):
                sums = add_quad_products(
                    splat_each(staged, starts, at, term), _term(panels, place, term), sums
                )
        else:
            sums = stacked(splat(float32(0), LANES))
            for term in range(n_terms):
                sums = add_pair_products(
                    splat_each(staged, starts, at, term), _term(panels, place, term), sums
                )
        products = from_integers(sums) * splat_each(staged, starts, at, n_terms + 1)
        norms = splat_each(staged, starts, at, n_terms) + load(panels.norms, place, LANES)
        return multiply_add(products, load(panels.steps, place, LANES), norms)
    scores = splat_each(staged, starts, at, n_terms) + load(panels.norms, place, LANES)
    for term in range(n_terms):
        scores = multiply_add(splat_each(staged, starts, at, term), _term(panels, place, term), scores)
    return scores


@helper
def admit(least: Any, next_least: Any, scores: Any) -> tuple[Any, Any]:
    """Each lane's two least scores, after one more."""
    return minimum(least, scores), minimum(next_least, maximum(least, scores))


@helper
def floor_of(score: float) -> np.float32:
    """A lower bound on the distance that has this untagged score."""
    return np.sqrt(score) * DOWN if 0 < score < FAR else float32(0)


@helper
def floors_of(panels: Panels, scores: Any) -> Any:
    """The same for a vector of tagged scores."""
    return root(maximum(scores, 0) * (1 - panels.tag_error))


@helper
def reach_of(panels: Panels, score: np.float32, norm: np.float32, slack: np.float32) -> np.float32:
    """An upper bound on that distance, given the row's squared norm and the centre's slack."""
    squared = max(score, float32(0)) + (norm * float32(2.5 * panels.error) + slack)
    is_sound = (norm < float32(HUGE / 16)) & (score < FAR)  # or the score may have overflowed
    return np.sqrt(squared * float32(1 + panels.tag_error)) if is_sound else float32(np.inf)
