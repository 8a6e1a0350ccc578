"""The fast, rounded scan of a batch of rows against groups of centres.

A score is |x|² − 2x·c + |c|² less its worst rounding error, so it never exceeds the true squared
distance. It carries its centre's place in the group in its low bits, so that taking the least score
also finds the centre.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32, uint64

from daskkm.kernels.distance import Points, aligned_zeros, features
from daskkm.kernels.jit import helper, routine
from daskkm.kernels.loops import strides
from daskkm.kernels.panels import HUGE, NEGLIGIBLE, QUANTA, Panels
from daskkm.kernels.simd import (
    EXACT_LANES,
    LANES,
    STACK,
    add_pair_products,
    as_pairs,
    from_integers,
    if_less,
    load,
    maximum,
    minimum,
    multiply_add,
    root,
    splat,
    splat_each,
    stacked,
    store,
    total,
    two_least,
    with_low_bits,
)

FAR = float32(16 * HUGE)  # beyond any score

_STAGE_BYTES = 512 * 1024  # staged rows should stay in the second-level cache


class Workspace(NamedTuple):
    """Room for one batch of rows, each in a slot. The queue lists the slots to scan against one group."""

    row: np.ndarray  # per slot: its row
    label: np.ndarray  # its leading centre
    queue: np.ndarray
    starts: np.ndarray  # where each queued row starts in `staged`
    norm: np.ndarray  # per slot: |x|²
    best: np.ndarray  # the leader's score
    group: np.ndarray  # the leader's group
    sibling: np.ndarray  # a lower bound on the distance to the rest of that group
    rival: np.ndarray  # the least score in any other group
    reach: np.ndarray  # an upper bound on the distance to the leader
    scores: np.ndarray  # per queued row: its least score in the group
    least: np.ndarray  # and lower bounds on its two least distances there
    next_least: np.ndarray
    staged: np.ndarray  # per slot: the shifted row's terms, its squared norm, and its int16 step

    @classmethod
    def of(cls, n_features: int) -> "Workspace":
        size = min(512, max(64, _STAGE_BYTES // (4 * n_features))) // 16 * 16
        staged = aligned_zeros((size * (n_features + 2) + 2 * LANES,), np.float32)
        return cls._make([*np.zeros((4, size), np.uint32), *aligned_zeros((9, size), np.float32), staged])


@helper
def stage(points: Points, i: int, panels: Panels, work: Workspace, slot: int) -> None:
    n_features, n_terms = points.rows.shape[1], panels.values.shape[1]
    start, squares = slot * (n_terms + 2), splat(0.0, EXACT_LANES)
    for first in strides(0, n_features, EXACT_LANES):
        shifted = features(points, i, first) - load(panels.origin, first, EXACT_LANES)
        shifted = shifted * (load(panels.scales, first, EXACT_LANES) * panels.unit)
        store(work.staged, start + first, shifted)
        squares = multiply_add(shifted, shifted, squares)
    norm = total(squares)
    if panels.paired:
        step = np.sqrt(max(norm, NEGLIGIBLE)) / QUANTA
        for first in strides(
            0, n_features, LANES
        ):  # in place: the pairs trail the floats that they come from
            steps = multiply_add(load(work.staged, start + first, LANES), 1 / step, 1.5 * 2**23)
            store(work.staged, start + (first >> 1), as_pairs(steps))
        work.staged[uint64(start + n_terms + 1)] = step
    work.staged[uint64(start + n_terms)] = work.norm[uint64(slot)] = norm * (1 - panels.error)


@helper
def _score_panel(panels: Panels, place: int, work: Workspace, at: int) -> Any:
    """The scores of STACK queued rows against LANES centres. They never leave the registers."""
    n_terms = panels.values.shape[1]
    if panels.paired:
        sums = stacked(splat(float32(0), LANES))
        for term in range(n_terms):
            centers = load(panels.values, place * n_terms + term * LANES, LANES)
            sums = add_pair_products(splat_each(work.staged, work.starts, at, term), centers, sums)
        products = from_integers(sums) * splat_each(work.staged, work.starts, at, n_terms + 1)
        norms = splat_each(work.staged, work.starts, at, n_terms) + load(panels.norms, place, LANES)
        return multiply_add(products, load(panels.steps, place, LANES), norms)
    scores = splat_each(work.staged, work.starts, at, n_terms) + load(panels.norms, place, LANES)
    for term in range(n_terms):
        centers = load(panels.values, place * n_terms + term * LANES, LANES)
        scores = multiply_add(splat_each(work.staged, work.starts, at, term), centers, scores)
    return scores


@routine
def _scan_group(panels: Panels, group: int, work: Workspace, n_queued: int) -> None:
    """Find each queued row's two least scores."""
    first = group * panels.group_size
    stop = min(first + panels.group_size, len(panels.labels))
    masks, untagged = splat(int32(panels.tag_mask), LANES), 1 - panels.tag_error
    for at in strides(0, n_queued, STACK):
        least = next_least = stacked(splat(FAR, LANES))
        for place in strides(first, stop, LANES):
            tags = load(panels.tags, place - first, LANES)
            scores = with_low_bits(_score_panel(panels, place, work, at), masks, tags)
            next_least = minimum(next_least, maximum(least, scores))
            least = minimum(least, scores)
        best, second = two_least(least, next_least)
        store(work.scores, at, best)
        store(work.next_least, at, second)
    for at in strides(0, n_queued, LANES):
        store(work.least, at, root(maximum(load(work.scores, at, LANES), 0) * untagged))
        store(work.next_least, at, root(maximum(load(work.next_least, at, LANES), 0) * untagged))


@routine
def scan_all(panels: Panels, work: Workspace, count: int, lower: np.ndarray) -> None:
    """Scan the staged rows against every group. With several groups, the rows must be consecutive."""
    for slot in range(count):
        work.starts[slot] = slot * (panels.values.shape[1] + 2)
        work.best[slot] = work.rival[slot] = FAR
    for group in range(panels.n_groups):
        _scan_group(panels, group, work, count)
        for at in strides(0, count, LANES):
            score, best = load(work.scores, at, LANES), load(work.best, at, LANES)
            store(work.rival, at, minimum(load(work.rival, at, LANES), maximum(score, best)))
            store(work.best, at, minimum(score, best))
            store(work.group, at, if_less(score, best, group, load(work.group, at, LANES)))
            store(
                work.sibling,
                at,
                if_less(score, best, load(work.next_least, at, LANES), load(work.sibling, at, LANES)),
            )
            if panels.n_groups > 1:
                store(lower, group * lower.shape[1] + work.row[0] + at, load(work.least, at, LANES))
    tagged, mask = work.best.view(np.uint32), np.uint32(panels.tag_mask)
    for slot in range(count):
        work.label[slot] = panels.labels[
            uint64(int32(work.group[slot]) * panels.group_size + (tagged[slot] & mask))
        ]


@routine
def scan_in_reach(panels: Panels, work: Workspace, count: int, lower: np.ndarray) -> None:
    """Scan each staged row against the groups whose bound is within its reach."""
    stride, tagged = panels.values.shape[1] + 2, work.scores.view(np.uint32)
    for group in range(panels.n_groups):
        bounds, labels, n_queued = lower[group], panels.labels[group * panels.group_size :], uint64(0)
        for slot in range(count):
            work.queue[n_queued], work.starts[n_queued] = slot, slot * stride
            n_queued += uint64(bounds[work.row[slot]] <= work.reach[slot])
        _scan_group(panels, group, work, np.int64(n_queued))
        for at in range(n_queued):
            slot, score = work.queue[at], work.scores[at]
            bounds[work.row[slot]] = work.least[at]
            best = work.best[slot]
            work.rival[slot] = min(work.rival[slot], max(best, score))
            if score < best:
                work.best[slot], work.sibling[slot] = score, work.next_least[at]
                work.label[slot] = labels[uint64(tagged[at] & panels.tag_mask)]
