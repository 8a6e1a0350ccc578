"""Each row's nearest centre, exactly, at the speed of float32.

The scan scores |x|² − 2x·c + |c|² less its worst rounding error, so a score never exceeds the true
squared distance. A winner stands if it leads by more than that error; if not, float64 decides.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32, int64, uint64

from daskkm.kernels.bounds import DOWN, UP, Bounds, Moves
from daskkm.kernels.distance import Points, aligned_zeros, features, squared_distance
from daskkm.kernels.jit import helper, kernel
from daskkm.kernels.panels import HUGE, NEGLIGIBLE, QUANTA, TINY, Panels
from daskkm.kernels.simd import (
    EXACT_LANES,
    LANES,
    STACK,
    add_pair_products,
    as_pairs,
    from_integers,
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

_STAGE_BYTES = 512 * 1024  # staged rows should stay in the second-level cache
_LOOK_AHEAD = 8
_FAR = float32(16 * HUGE)
_ROUNDING = 2.0**-60  # lifts an upper bound clear of float32 underflow


class Workspace(NamedTuple):
    """Room for one batch of rows. Each has a slot; the queue lists the slots to scan against one group."""

    row: np.ndarray  # the slot's row
    label: np.ndarray  # its leading centre
    queue: np.ndarray
    starts: np.ndarray  # where each queued row starts in `staged`
    best: np.ndarray  # the leader's score
    sibling: np.ndarray  # a lower bound on the distance to the rest of the leader's group
    rival: np.ndarray  # the least score in any other group
    scores: np.ndarray  # per queued row: its least score in the group
    least: np.ndarray  # and lower bounds on its two least distances there
    next_least: np.ndarray
    staged: np.ndarray  # per slot: the shifted row's terms, its squared norm, and its int16 step

    @classmethod
    def of(cls, n_features: int) -> "Workspace":
        batch = min(512, max(64, _STAGE_BYTES // (4 * n_features))) // STACK * STACK
        staged = aligned_zeros((batch * (n_features + 2) + 2 * LANES,), np.float32)
        return cls._make([*np.zeros((4, batch), np.uint32), *np.zeros((6, batch), np.float32), staged])


def scan(points: Points, panels: Panels) -> Bounds:
    """Labels and bounds for rows that have none yet."""
    n_rows, n_features = points.rows.shape
    bounds = Bounds.blank(n_rows, panels.n_groups)
    everyone, moves = np.arange(n_rows, dtype=np.uint32), Moves.blank(n_rows)
    assign(points, everyone, True, panels, bounds, Workspace.of(n_features), moves)
    return bounds


def nearest(points: Points, panels: Panels) -> np.ndarray:
    return scan(points, panels).labels[: len(points.rows)]


@helper
def _stage(points: Points, i: int, panels: Panels, work: Workspace, slot: int) -> None:
    n_features, n_terms = points.rows.shape[1], panels.values.shape[1]
    start, squares = slot * (n_terms + 2), splat(0.0, EXACT_LANES)
    for first in range(0, n_features, EXACT_LANES):
        shifted = features(points, i, first) - load(panels.origin, first, EXACT_LANES)
        shifted = shifted * (load(panels.scales, first, EXACT_LANES) * panels.unit)
        store(work.staged, start + first, shifted)
        squares = multiply_add(shifted, shifted, squares)
    norm = total(squares)
    if panels.paired:
        step = np.sqrt(max(norm, NEGLIGIBLE)) / QUANTA
        for first in range(0, n_features, LANES):  # in place: the pairs trail the floats that they come from
            steps = multiply_add(load(work.staged, start + first, LANES), 1 / step, 1.5 * 2**23)
            store(work.staged, start + (first >> 1), as_pairs(steps))
        work.staged[uint64(start + n_terms + 1)] = step
    work.staged[uint64(start + n_terms)] = norm * (1 - panels.error)


@helper
def _tag_mask(panels: Panels) -> int:
    mask = LANES - 1
    while mask < panels.group_size - 1:
        mask = 2 * mask + 1
    return mask


@helper
def _tag_error(mask: int) -> np.float32:
    """The share by which a tag, and the few roundings after it, can change a score."""
    return float32((mask + 9) * 2.0**-23)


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


@helper
def _scan_group(panels: Panels, group: int, work: Workspace, n_queued: int, mask: int) -> None:
    """Find each queued row's two least scores. A score carries its centre's place in its low bits."""
    first = group * panels.group_size
    stop = min(first + panels.group_size, len(panels.labels))
    masks, untagged = splat(int32(mask), LANES), 1 - _tag_error(mask)
    for at in range(0, n_queued, STACK):
        least = next_least = stacked(splat(_FAR, LANES))
        for place in range(first, stop, LANES):
            tags = load(panels.tags, place - first, LANES)
            scores = with_low_bits(_score_panel(panels, place, work, at), masks, tags)
            next_least = minimum(next_least, maximum(least, scores))
            least = minimum(least, scores)
        best, second = two_least(least, next_least)
        store(work.scores, at, best)
        store(work.least, at, root(maximum(best, 0) * untagged))
        store(work.next_least, at, root(maximum(second, 0) * untagged))


@helper
def _recheck(points: Points, i: int, panels: Panels, bounds: Bounds, reach: float) -> int:
    """The nearest centre in float64, among the groups that come within `reach`. Their bounds become tight."""
    best, sibling, label = np.inf, np.inf, 0
    for group in range(len(bounds.lower)):
        if bounds.lower[group, i] > reach:
            continue
        least, next_least, leads = np.inf, np.inf, False
        first = group * panels.group_size
        for place in range(first, min(first + panels.group_size, len(panels.centers))):
            j = int64(panels.labels[place])
            square = squared_distance(points, i, panels.centers, j, panels.scales)
            least, next_least = min(least, square), min(next_least, max(least, square))
            if square < best or (square == best and panels.ranks[j] < panels.ranks[label]):
                best, label, leads = square, j, True
        bounds.lower[group, i] = _floor(least, panels)
        sibling = next_least if leads else sibling
    bounds.lower[panels.groups[label], i] = _floor(sibling, panels)
    bounds.upper[i] = _ceiling(best, panels)
    return label


@helper
def _floor(square: float, panels: Panels) -> np.float32:
    return float32(min(np.sqrt(square) * panels.unit * DOWN - _ROUNDING, HUGE**0.5))


@helper
def _ceiling(square: float, panels: Panels) -> np.float32:
    return float32(np.sqrt(square) * panels.unit * UP + _ROUNDING)


@helper
def _in_doubt(points: Points, i: int, panels: Panels, bounds: Bounds, work: Workspace, slot: int) -> bool:
    """Tighten row i's upper bound, which is cheap beside a scan, and see if any group is still in reach."""
    label = bounds.labels[i]
    own = squared_distance(points, i, panels.centers, label, panels.scales)
    reach = bounds.upper[i] = _ceiling(own, panels)
    least = _FAR
    for group in range(len(bounds.lower)):
        least = min(least, bounds.lower[group, i])
    sibling = bounds.lower[panels.groups[label], i]
    if sibling > reach:  # Its own group will not be scanned, so its centre enters the contest here.
        work.best[slot] = own * panels.unit * panels.unit * DOWN - TINY
        work.label[slot], work.sibling[slot] = label, sibling
    return least <= reach


@helper
def _scan_batch(panels: Panels, bounds: Bounds, work: Workspace, count: int, selective: bool) -> None:
    """Scan the staged rows against every group, or if `selective`, against those within their reach."""
    stride, mask = panels.values.shape[1] + 2, _tag_mask(panels)
    tagged = work.scores.view(np.uint32)
    for group in range(len(bounds.lower)):
        lower, labels, n_queued = bounds.lower[group], panels.labels[group * panels.group_size :], 0
        for slot in range(count):
            work.queue[uint64(n_queued)], work.starts[uint64(n_queued)] = slot, slot * stride
            n_queued += not selective or lower[work.row[slot]] <= bounds.upper[work.row[slot]]
        _scan_group(panels, group, work, n_queued, mask)
        for at in range(n_queued):
            slot, score = work.queue[at], work.scores[at]
            lower[work.row[slot]] = work.least[at]
            best = work.best[slot]
            work.rival[slot] = min(work.rival[slot], max(best, score))
            if score < best:
                work.best[slot], work.sibling[slot] = score, work.next_least[at]
                work.label[slot] = labels[uint64(tagged[at] & mask)]


@helper
def _settle(points: Points, panels: Panels, bounds: Bounds, work: Workspace, slot: int, blur: float) -> int:
    """The nearest centre of a scanned row: the leader if its lead is safe, else float64's choice."""
    i, label, stride = work.row[slot], work.label[slot], panels.values.shape[1] + 2
    norm = work.staged[uint64(slot * stride + stride - 2)]
    slack = panels.slack[label] + norm * float32(2.5 * panels.error)
    squared_reach = (max(work.best[slot], float32(0)) + slack) * blur
    reach = np.sqrt(squared_reach)
    if work.sibling[slot] > reach and work.rival[slot] > squared_reach * blur and norm < float32(HUGE / 16):
        bounds.upper[i], bounds.lower[panels.groups[label], i] = reach, work.sibling[slot]
        return int64(label)
    if not norm < float32(HUGE / 16):  # Its scores may have overflowed.
        for group in range(len(bounds.lower)):
            bounds.lower[group, i] = 0.0
    return _recheck(points, int64(i), panels, bounds, reach)


@kernel
def assign(
    points: Points,
    suspects: np.ndarray,
    fresh: bool,
    panels: Panels,
    bounds: Bounds,
    work: Workspace,
    moves: Moves,
) -> int:
    """Give the suspects (row numbers) their nearest centre and new bounds. List and count those that move.

    `fresh` rows have no label or bounds yet.
    """
    n_features = points.rows.shape[1]
    selective = not fresh and len(bounds.lower) > 1
    blur = float32(1) + _tag_error(_tag_mask(panels))
    n_moved = taken = uint64(0)
    while taken < len(suspects):
        count = uint64(0)
        while count < len(work.row) and taken < len(suspects):
            i = suspects[taken]
            taken += uint64(1)
            prefetch(
                points.rows,
                suspects[min(taken + uint64(_LOOK_AHEAD), uint64(len(suspects) - 1))] * n_features,
            )
            work.row[count], work.best[count], work.rival[count] = i, _FAR, _FAR
            if not selective or _in_doubt(points, i, panels, bounds, work, count):
                _stage(points, int64(i), panels, work, int64(count))
                count += uint64(1)
        _scan_batch(panels, bounds, work, int64(count), selective)
        for slot in range(int64(count)):
            i = work.row[slot]
            old = bounds.labels[i]
            if selective:  # The old centre may lose, and then it counts towards its group's bound.
                own = bounds.upper[i] * DOWN * DOWN - 2 * _ROUNDING
                bounds.lower[panels.groups[old], i] = min(bounds.lower[panels.groups[old], i], own)
            new = bounds.labels[i] = _settle(points, panels, bounds, work, slot, blur)
            moves.rows[n_moved], moves.origins[n_moved] = i, old
            n_moved += uint64(new != old)
    return int(n_moved)
