"""The fast, rounded scan of a batch of rows against groups of centres.

A score is |x|² − 2x·c + |c|² less its worst rounding error, so it never exceeds the true squared
distance. It carries its centre's place in the group in its low bits, so that taking the least score
also finds the centre.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32, uint64

from daskkm.kernels.distance import aligned_zeros
from daskkm.kernels.jit import helper, routine
from daskkm.kernels.loops import strides
from daskkm.kernels.panels import HUGE, Panels
from daskkm.kernels.simd import (
    LANES,
    STACK,
    add_pair_products,
    either,
    from_integers,
    if_less,
    load,
    maximum,
    minimum,
    multiply_add,
    prefetch,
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
    home: np.ndarray  # where that starts in `staged`
    label: np.ndarray  # its leading centre
    queue: np.ndarray
    starts: np.ndarray  # where each queued row starts in `staged`
    norm: np.ndarray  # per slot: |x|²
    best: np.ndarray  # the leader's score
    group: np.ndarray  # the leader's group
    sibling: np.ndarray  # a lower bound on the distance to the rest of that group
    rival: np.ndarray  # the least score in any other group
    reach: np.ndarray  # an upper bound on the distance to the leader
    own: np.ndarray  # the score of the centre that it had
    scores: np.ndarray  # per queued row: its least score in the group
    least: np.ndarray  # and lower bounds on its two least distances there
    next_least: np.ndarray
    staged: np.ndarray  # the batch's rows or, if `lasting`, all rows
    lasting: bool

    @classmethod
    def of(cls, n_features: int) -> "Workspace":
        size = min(512, max(64, _STAGE_BYTES // (4 * n_features))) // 16 * 16
        staged = aligned_zeros((size * (n_features + 2) + 2 * LANES,), np.float32)
        arrays = *np.zeros((5, size), np.uint32), *aligned_zeros((10, size), np.float32)
        return cls._make([*arrays, staged, False])

    def keeping(self, staged: np.ndarray | None) -> "Workspace":
        """With the rows that `stage_all` has made, if any."""
        return self if staged is None else self._replace(staged=staged, lasting=True)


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
def score_panel(panels: Panels, place: int, staged: np.ndarray, starts: np.ndarray, at: int) -> Any:
    """The scores of STACK staged rows against LANES centres. They never leave the registers."""
    n_terms = panels.values.shape[1]
    if panels.paired:
        sums = stacked(splat(float32(0), LANES))
        for term in range(n_terms):
            centers = load(panels.values, place * n_terms + term * LANES, LANES)
            sums = add_pair_products(splat_each(staged, starts, at, term), centers, sums)
        products = from_integers(sums) * splat_each(staged, starts, at, n_terms + 1)
        norms = splat_each(staged, starts, at, n_terms) + load(panels.norms, place, LANES)
        return multiply_add(products, load(panels.steps, place, LANES), norms)
    scores = splat_each(staged, starts, at, n_terms) + load(panels.norms, place, LANES)
    for term in range(n_terms):
        centers = load(panels.values, place * n_terms + term * LANES, LANES)
        scores = multiply_add(splat_each(staged, starts, at, term), centers, scores)
    return scores


@routine
def _scan_group(panels: Panels, group: int, work: Workspace, n_queued: int) -> None:
    """Find each queued row's two least scores."""
    first = group * panels.group_size
    stop = min(first + panels.group_size, len(panels.labels))
    for at in strides(n_queued, (n_queued + STACK - 1) & -STACK, 1):
        work.starts[uint64(at)] = 0  # An earlier batch may have had more rows.
    masks, untagged = splat(int32(panels.tag_mask), LANES), 1 - panels.tag_error
    for at in strides(0, n_queued, STACK):
        least = next_least = stacked(splat(FAR, LANES))
        for place in strides(first, stop, LANES):
            tags = load(panels.tags, place - first, LANES)
            scores = with_low_bits(score_panel(panels, place, work.staged, work.starts, at), masks, tags)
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
        work.starts[slot] = work.home[slot]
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
    _name_leaders(panels, work, count)


@helper
def _name_leaders(panels: Panels, work: Workspace, count: int) -> None:
    tagged, mask = work.best.view(np.uint32), np.uint32(panels.tag_mask)
    for slot in range(count):
        work.label[slot] = panels.labels[
            uint64(int32(work.group[slot]) * panels.group_size + (tagged[slot] & mask))
        ]


@routine
def scan_in_reach(panels: Panels, work: Workspace, count: int, lower: np.ndarray) -> None:
    """Scan each staged row against the groups whose bound is within its reach."""
    for group in range(panels.n_groups):
        bounds, n_queued = lower[group], uint64(0)
        for slot in range(count):
            work.queue[n_queued], work.starts[n_queued] = slot, work.home[slot]
            n_queued += uint64(bounds[work.row[slot]] <= work.reach[slot])
        if group + 1 < panels.n_groups:
            for slot in strides(0, count, 8):
                prefetch(lower, (group + 1) * lower.shape[1] + work.row[uint64(slot)])
        _scan_group(panels, group, work, np.int64(n_queued))
        for at in range(n_queued):
            slot, score = work.queue[at], work.scores[at]
            bounds[work.row[slot]] = work.least[at]
            best = work.best[slot]
            work.rival[slot] = min(work.rival[slot], max(best, score))
            work.best[slot] = either(score < best, score, best)
            work.sibling[slot] = either(score < best, work.next_least[at], work.sibling[slot])
            work.group[slot] = either(score < best, float32(group), work.group[slot])
    _name_leaders(panels, work, count)
