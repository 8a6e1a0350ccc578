"""Each row's nearest centre, exactly, at the speed of a rounded scan.

The scan's winner stands if it leads by more than the rounding error. If not, float64 decides.
"""

import numpy as np
from numba import float32, int64, uint64

from daskkm.kernels.bounds import DOWN, UP, Bounds, Moves
from daskkm.kernels.distance import Points, fetch, look_ahead, squared_distance
from daskkm.kernels.jit import helper, kernel, routine
from daskkm.kernels.loops import strides
from daskkm.kernels.panels import HUGE, TINY, Panels
from daskkm.kernels.scan import FAR, Workspace, scan_all, scan_in_reach, stage
from daskkm.kernels.simd import LANES, if_less, load, maximum, multiply_add, root, store

_ROUNDING = 2.0**-60  # keeps a bound clear of float32 underflow
_FRESH = np.empty(0, np.uint32)


def scan(points: Points, panels: Panels) -> Bounds:
    """Labels and bounds for rows that have none yet."""
    n_rows, n_features = points.rows.shape
    bounds = Bounds.blank(n_rows, panels.n_groups)
    assign(points, _FRESH, True, panels, bounds, Workspace.of(n_features), Moves(_FRESH, _FRESH))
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
    selective = not fresh and panels.n_groups > 1
    n_rows = len(points.rows) if fresh else len(suspects)
    n_moved = taken = 0
    while taken < n_rows:
        if selective:
            count, taken = _admit_in_doubt(points, suspects, taken, panels, bounds, work)
            _stage_batch(points, panels, work, count, work.row)
            scan_in_reach(panels, work, count, bounds.lower)
            _release_old_centers(panels, bounds, work, count)
        else:
            count = min(len(work.row), n_rows - taken)
            for slot in range(count):
                work.row[slot] = taken + slot if fresh else suspects[uint64(taken + slot)]
            _stage_batch(points, panels, work, count, suspects[taken:])
            scan_all(panels, work, count, bounds.lower)
            taken += count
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
    ahead = look_ahead(points)
    for slot in strides(0, count, 1):
        i = int64(work.row[uint64(slot)])
        fetch(points, coming[uint64(slot + ahead)] if slot + ahead < len(coming) else i + ahead)
        stage(points, i, panels, work, slot)


@routine
def _admit_in_doubt(
    points: Points, suspects: np.ndarray, taken: int, panels: Panels, bounds: Bounds, work: Workspace
) -> tuple[int, int]:
    """Tighten each suspect's upper bound, which is cheap, and fill the slots with those still in doubt."""
    count = 0
    while count < len(work.row) and taken < len(suspects):
        i, slot = suspects[uint64(taken)], uint64(count)
        fetch(points, suspects[uint64(min(taken + look_ahead(points), len(suspects) - 1))])
        label = bounds.labels[i]
        own = squared_distance(points, i, panels.centers, label, panels.scales)
        reach = bounds.upper[i] = _ceiling(own, panels)
        least = FAR
        for group in strides(0, panels.n_groups, 1):
            least = min(least, bounds.lower[uint64(group), i])
        # If its own group will not be scanned, the row's centre enters the contest here.
        sibling = bounds.lower[panels.groups[label], i]
        work.best[slot] = own * panels.unit * panels.unit * DOWN - TINY if sibling > reach else FAR
        work.row[slot], work.label[slot], work.reach[slot] = i, label, reach
        work.sibling[slot], work.rival[slot] = sibling, FAR
        count, taken = count + (least <= reach), taken + 1
    return count, taken


@helper
def _release_old_centers(panels: Panels, bounds: Bounds, work: Workspace, count: int) -> None:
    """A row's old centre may lose, and then it counts towards its group's bound."""
    for slot in range(count):
        i = work.row[slot]
        group = panels.groups[bounds.labels[i]]
        bounds.lower[group, i] = min(bounds.lower[group, i], work.reach[slot] * DOWN * DOWN - 2 * _ROUNDING)


@routine
def _settle(points: Points, panels: Panels, bounds: Bounds, work: Workspace, count: int) -> None:
    """Keep each slot's leader if its lead is safe, else ask float64. Then write the row's bounds."""
    for slot in strides(0, count, 1):
        work.reach[uint64(slot)] = panels.slack[work.label[uint64(slot)]]
    for at in strides(0, count, LANES):
        norm = load(work.norm, at, LANES)
        slack = multiply_add(norm, 2.5 * panels.error, load(work.reach, at, LANES))
        squared = (maximum(load(work.best, at, LANES), 0) + slack) * (1 + panels.tag_error)
        reach = if_less(norm, HUGE / 16, root(squared), np.inf)  # Beyond that, scores may have overflowed.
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
        slot = work.queue[at]
        work.label[slot] = _recheck(points, int64(work.row[slot]), panels, bounds, work.reach[slot])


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
