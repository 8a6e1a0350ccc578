"""Each row's nearest centre, exactly, at the speed of a rounded scan.

The scan's winner stands if it leads by more than the rounding error. If not, float64 decides.
"""

from typing import Any

import numpy as np
from numba import float32, int64, uint64

from daskkm.kernels.bounds import DOWN, UP, Bounds, Moves
from daskkm.kernels.distance import Points, fetch, look_ahead, squared_distance
from daskkm.kernels.jit import helper, kernel, routine
from daskkm.kernels.loops import strides
from daskkm.kernels.panels import HUGE, Panels
from daskkm.kernels.scan import FAR, Workspace, scan_all, scan_in_reach, score_one
from daskkm.kernels.simd import LANES, if_less, load, maximum, multiply_add, prefetch, root, splat, store
from daskkm.kernels.staging import NARROW, fetch_staged, stage, stage_narrow

_ROUNDING = 2.0**-60  # keeps a bound clear of float32 underflow
_FRESH = np.empty(0, np.uint32)


def scan(points: Points, panels: Panels) -> Bounds:
    """Labels and bounds for rows that have none yet."""
    n_rows, n_features = points.rows.shape
    bounds, work = Bounds.blank(n_rows, panels.n_groups), Workspace.of(n_features)
    assign(points, _FRESH, True, panels, bounds, work, Moves(_FRESH, _FRESH))
    return bounds


def nearest(points: Points, panels: Panels) -> np.ndarray:
    return scan(points, panels).labels[: len(points.rows)]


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

    If `fresh`, no row has a label or bounds yet, and all are assigned.
    """
    n_rows, n_moved = len(points.rows) if fresh else len(suspects), 0
    for taken in range(0, n_rows, len(work.row)):
        count = min(len(work.row), n_rows - taken)
        for slot in range(count):
            work.row[slot] = i = taken + slot if fresh else int64(suspects[uint64(taken + slot)])
            work.home[slot] = (i if work.lasting else slot) * (panels.values.shape[1] + 2)
        if not work.lasting:
            _stage_batch(points, panels, work, count, suspects[taken:])
        if fresh or not (work.lasting or panels.n_groups > 1):
            scan_all(panels, work, count, bounds.lower)
        else:
            _enter_old_centers(panels, bounds, work, count, suspects[taken:])
            scan_in_reach(panels, work, count, bounds.lower)
            _release_old_centers(panels, bounds, work, count)
        _settle(points, panels, bounds, work, count)
        for slot in strides(0, count, 1):
            i, new = work.row[uint64(slot)], work.label[uint64(slot)]
            if not fresh:
                moves.rows[uint64(n_moved)], moves.origins[uint64(n_moved)] = i, bounds.labels[i]
                n_moved += new != bounds.labels[i]
            bounds.labels[i] = new
    return n_moved


@routine
def _stage_batch(points: Points, panels: Panels, work: Workspace, count: int, coming: np.ndarray) -> None:
    """`coming` lists the rows from this batch on. If it is empty, they come in order."""
    ahead, n_features = look_ahead(points), points.rows.shape[1]
    if n_features <= NARROW:
        for slot in strides(0, count, 1):
            i = int64(work.row[uint64(slot)])
            prefetch(points.rows, (coming[uint64(slot + 64)] if slot + 64 < len(coming) else i) * n_features)
            work.norm[uint64(slot)] = stage_narrow(
                points, i, panels, work.staged, int64(work.home[uint64(slot)])
            )
        return
    for slot in strides(0, count, 1):
        i = int64(work.row[uint64(slot)])
        fetch(points, coming[uint64(slot + ahead)] if slot + ahead < len(coming) else i + ahead)
        work.norm[uint64(slot)] = stage(points, i, panels, work.staged, int64(work.home[uint64(slot)]))


@routine
def _enter_old_centers(
    panels: Panels, bounds: Bounds, work: Workspace, count: int, coming: np.ndarray
) -> None:
    """Score each row against its own centre, which is cheap and shortens its reach."""
    width, tagged = panels.values.shape[1] + 2, work.best.view(np.uint32)
    ahead = min(32, 1 + 640 // width)
    for slot in range(count):
        if work.lasting:
            fetch_staged(work.staged, coming[uint64(min(slot + ahead, len(coming) - 1))] * width, width)
        i, home = work.row[slot], int64(work.home[slot])
        label = bounds.labels[i]
        place, group = int64(panels.places[label]), panels.groups[label]
        work.own[slot] = work.best[slot] = score_one(panels, place, work.staged, home)
        tagged[slot] = tagged[slot] & ~panels.tag_mask | place - group * panels.group_size
        work.norm[slot], work.reach[slot] = work.staged[uint64(home + width - 2)], panels.slack[label]
        work.group[slot], work.sibling[slot] = group, bounds.lower[group, i]
    for at in strides(0, count, LANES):
        reach, best = root(_squared_reach(panels, work, at)), load(work.best, at, LANES)
        store(work.reach, at, reach)
        store(work.rival, at, splat(FAR, LANES))
        # If its group is going to be scanned, the centre will enter the contest then.
        store(work.best, at, if_less(reach, load(work.sibling, at, LANES), best, FAR))


@helper
def _squared_reach(panels: Panels, work: Workspace, at: int) -> Any:
    """Upper bounds on the leaders' squared distances. `work.reach` must hold the leaders' slack."""
    norm, best = load(work.norm, at, LANES), load(work.best, at, LANES)
    slack = multiply_add(norm, 2.5 * panels.error, load(work.reach, at, LANES))
    squared = (maximum(best, 0) + slack) * (1 + panels.tag_error)
    return if_less(
        norm, HUGE / 16, if_less(best, FAR, squared, np.inf), np.inf
    )  # or scores may have overflowed


@helper
def _release_old_centers(panels: Panels, bounds: Bounds, work: Workspace, count: int) -> None:
    """An old centre that has lost counts towards its group's bound."""
    for slot in range(count):
        i = work.row[slot]
        if work.label[slot] != bounds.labels[i]:
            group = panels.groups[bounds.labels[i]]
            bounds.lower[group, i] = min(bounds.lower[group, i], _below(work.own[slot]))


@routine
def _settle(points: Points, panels: Panels, bounds: Bounds, work: Workspace, count: int) -> None:
    """Keep each slot's leader if its lead is safe, else ask float64. Then write the row's bounds."""
    for slot in strides(0, count, 1):
        work.reach[uint64(slot)] = panels.slack[work.label[uint64(slot)]]
    for at in strides(0, count, LANES):
        squared = _squared_reach(panels, work, at)
        reach = root(squared)
        store(work.reach, at, reach)
        # A sibling bound of 0 marks the row as unsettled.
        sibling = load(work.sibling, at, LANES)
        sibling = if_less(squared * (1 + panels.tag_error), load(work.rival, at, LANES), sibling, 0)
        store(work.sibling, at, if_less(reach, sibling, sibling, 0))
    n_unsettled = uint64(0)
    for slot in strides(0, count, 1):
        i, sibling = work.row[uint64(slot)], work.sibling[uint64(slot)]
        bounds.upper[i], bounds.lower[panels.groups[work.label[uint64(slot)]], i] = (
            work.reach[uint64(slot)],
            sibling,
        )
        work.queue[n_unsettled] = slot
        n_unsettled += uint64(sibling == 0)
    for at in range(n_unsettled):
        work.label[work.queue[at]] = _recheck(points, panels, bounds, work, work.queue[at])


@helper
def _recheck(points: Points, panels: Panels, bounds: Bounds, work: Workspace, slot: int) -> int:
    """The nearest centre in float64, among those within reach. Their groups' bounds become tight."""
    i, reach, best, sibling, label = int64(work.row[slot]), work.reach[slot], np.inf, FAR, 0
    for group in range(len(bounds.lower)):
        if bounds.lower[group, i] > reach:
            continue
        least, next_least, leads = FAR, FAR, False
        first = group * panels.group_size
        for place in range(first, min(first + panels.group_size, len(panels.centers))):
            floor = _below(score_one(panels, place, work.staged, int64(work.home[slot])))
            if floor <= reach:
                j = int64(panels.labels[place])
                square = squared_distance(points, i, panels.centers, j, panels.scales)
                floor = _floor(square, panels)
                if square < best or (square == best and panels.ranks[j] < panels.ranks[label]):
                    best, label, leads = square, j, True
            least, next_least = min(least, floor), min(next_least, max(least, floor))
        bounds.lower[group, i] = least
        sibling = next_least if leads else sibling
    bounds.lower[panels.groups[label], i] = min(sibling, HUGE**0.5)
    bounds.upper[i] = _ceiling(best, panels)
    return label


@helper
def _below(score: float) -> np.float32:
    """A lower bound on the distance that has this score."""
    return np.sqrt(score) * DOWN if 0 < score < FAR else float32(0)


@helper
def _floor(square: float, panels: Panels) -> np.float32:
    return float32(min(np.sqrt(square) * panels.unit * DOWN - _ROUNDING, HUGE**0.5))


@helper
def _ceiling(square: float, panels: Panels) -> np.float32:
    return float32(np.sqrt(square) * panels.unit * UP + _ROUNDING)
