"""Each row's nearest centre, exactly, at the speed of a rounded scan.

Rows come in batches. The suspects, whose bounds do not prove their label, are scanned and get new bounds.
If even those prove nothing, the lead is within the rounding error, and float64 decides.
"""

import numpy as np
from numba import float32, int64, uint64

from daskkm.backends.dense.scans.bounds import DOWN, UP, Bounds, Drift, list_suspects, loosen
from daskkm.backends.dense.scans.coarse import guess
from daskkm.backends.dense.scans.groups import scan_groups
from daskkm.backends.dense.scans.panels import HUGE, Panels
from daskkm.backends.dense.scans.scores import FAR, floor_of, score_one
from daskkm.backends.dense.scans.staging import stage
from daskkm.backends.dense.scans.tiles import scan_tiles
from daskkm.backends.dense.scans.workspace import SPAN, Workspace
from daskkm.backends.exact.distance import Points, fetch, squared_distance
from daskkm.backends.exact.sums import Moves
from daskkm.simd.jit import helper, kernel, routine

_ROUNDING = 2.0**-60  # keeps a bound clear of float32 underflow
_CENTERS_FOR_A_GUESS = 384  # With fewer, going over the rows twice costs what int8 saves.
_FRESH = Drift(*np.empty((2, 0), np.float32))


def scan(points: Points, panels: Panels) -> Bounds:
    """Labels and bounds for rows that have none yet."""
    n_rows, n_features = points.rows.shape
    bounds, work = Bounds.blank(n_rows, panels.n_groups), Workspace.of(n_features)
    if panels.coarse.values.size and len(panels.centers) >= _CENTERS_FOR_A_GUESS:
        guess(points, panels, panels.coarsened(), bounds, work)
    assign(points, panels, _FRESH, bounds, work, Moves.blank(0))
    return bounds


def nearest(points: Points, panels: Panels) -> np.ndarray:
    return scan(points, panels).labels[: len(points.rows)]


@kernel
def assign(
    points: Points, panels: Panels, drift: Drift, bounds: Bounds, work: Workspace, moves: Moves
) -> int:
    """Bring the labels and bounds up to date after a drift. List and count the rows that move.

    An empty drift means that the bounds are blank, and then nothing is listed.
    """
    fresh, stop, n_moved = not drift.by_center.size, 0, int64(0)
    while stop < len(points.rows):
        start = int64(stop)
        stop, count = _gather_suspects(bounds, drift, work, start, min(start + SPAN, len(points.rows)))
        if not count:
            continue
        if not panels.paired and (fresh or panels.n_groups == 1):
            scan_tiles(points, panels, bounds, work, count)
        else:
            scan_groups(points, panels, bounds, work, count, start, stop)
        n_unsettled = list_suspects(bounds.lower, bounds.upper, start, stop, work.queue)
        if n_unsettled:
            _recheck_all(points, panels, bounds, work.tile, work.queue[:n_unsettled])
        if not fresh:
            n_moved = _list_moves(bounds.labels, work.rows[:count], work.origins, moves, n_moved)
    return int(n_moved)


@routine
def _gather_suspects(bounds: Bounds, drift: Drift, work: Workspace, start: int, end: int) -> tuple[int, int]:
    """List suspects until they fill half of the workspace. Returns the row reached, and their count."""
    run, count = work.size // 2, 0
    if not drift.by_center.size:
        count = min(work.size, end - start)
        for slot in range(count):
            work.rows[slot], work.origins[slot] = start + slot, bounds.labels[start + slot]
        return start + count, count
    while start < end and count <= run:
        stop = min(start + run, end)
        loosen(bounds, drift, start, stop)
        count += list_suspects(bounds.lower, bounds.upper, start, stop, work.rows[count:])
        start = stop
    for slot in range(count):
        work.origins[slot] = bounds.labels[work.rows[slot]]
    return start, count


@helper
def _list_moves(labels: np.ndarray, rows: np.ndarray, origins: np.ndarray, moves: Moves, n_moved: int) -> int:
    for slot in range(len(rows)):
        i, at = rows[slot], uint64(n_moved)
        origin, target = origins[slot], labels[i]
        moves.rows[at], moves.origins[at], moves.targets[at] = i, origin, target
        n_moved += origin != target
    return n_moved


@routine
def _recheck_all(
    points: Points, panels: Panels, bounds: Bounds, staged: np.ndarray, rows: np.ndarray
) -> None:
    for at in range(len(rows)):
        fetch(points, rows[min(at + 1, len(rows) - 1)])
        _recheck(points, panels, bounds, staged, int64(rows[at]))


@helper
def _recheck(points: Points, panels: Panels, bounds: Bounds, staged: np.ndarray, i: int) -> None:
    """Find the nearest centre in float64, among those within reach. Their groups' bounds become tight."""
    stage(points, i, panels, staged, int64(0))
    reach, best, sibling, label = bounds.upper[i], np.inf, FAR, 0
    own = panels.groups[bounds.labels[i]]
    for group in range(len(bounds.lower)):
        if bounds.lower[group, i] > reach and group != own:
            continue
        least, next_least, leads = FAR, FAR, False
        first = group * panels.group_size
        for place in range(first, min(first + panels.group_size, len(panels.centers))):
            floor = floor_of(score_one(panels, place, staged, int64(0)))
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
    bounds.labels[i], bounds.upper[i] = label, ceiling(best, panels)


@helper
def _floor(square: float, panels: Panels) -> np.float32:
    return float32(min(np.sqrt(square) * panels.unit * DOWN - _ROUNDING, HUGE**0.5))


@helper
def ceiling(square: float, panels: Panels) -> np.float32:
    return float32(np.sqrt(square) * panels.unit * UP + _ROUNDING)
