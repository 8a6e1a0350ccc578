"""The scan against only the groups that a row's bounds leave in reach: one centre to a vector lane."""

import numpy as np
from numba import int32, int64, uint32, uint64

from daskkm.backends.dense.scans.bounds import Bounds, list_suspects
from daskkm.backends.dense.scans.panels import Panels
from daskkm.backends.dense.scans.scores import (
    FAR,
    admit,
    floor_of,
    floors_of,
    reach_of,
    score_one,
    score_panel,
)
from daskkm.backends.dense.scans.staging import fetch_staged, stage, staged_width
from daskkm.backends.dense.scans.workspace import Workspace
from daskkm.backends.exact.distance import Points, fetch, look_ahead
from daskkm.simd.access import load, prefetch, reinterpreted, store
from daskkm.simd.jit import helper, routine
from daskkm.simd.loops import strides
from daskkm.simd.vectors import LANES, STACK, splat, stacked, two_least, with_low_bits


@routine
def scan_groups(
    points: Points, panels: Panels, bounds: Bounds, work: Workspace, count: int, start: int, stop: int
) -> None:
    """Give the suspects, which are all from `start` to `stop`, a leading centre and new bounds."""
    _measure_own(points, panels, bounds, work, count, start)
    width = staged_width(panels)
    # The next batch probably spans about as many rows as this one.
    coming, last = stop * width, (2 * stop - start) * width * work.lasting
    for group in range(panels.n_groups):
        n_queued = list_suspects(bounds.lower[group : group + 1], bounds.upper, start, stop, work.queue)
        for at in range(n_queued):
            work.starts[at] = work.homes[uint64(work.queue[at] - start)]
        coming = scan_group(panels, group, work, n_queued, coming, last)
        _hold_contests(panels, bounds, work, group, n_queued, start)


@routine
def _measure_own(
    points: Points, panels: Panels, bounds: Bounds, work: Workspace, count: int, start: int
) -> None:
    """Stage each row, and score it against its own centre, which is cheap and shortens its reach."""
    width, ahead = staged_width(panels), 2 * look_ahead(points)
    for slot in strides(-ahead, count, 1):
        coming = int64(work.rows[uint64(min(slot + ahead, count - 1))])
        if work.lasting:
            fetch_staged(work.staged, coming * width, width)
        else:
            fetch(points, coming)
        if slot >= 0:
            i = int64(work.rows[uint64(slot)])
            home = (i if work.lasting else slot) * width
            work.homes[uint64(i - start)] = work.starts[uint64(slot)] = home
            if not work.lasting:
                stage(points, i, panels, work.staged, home)
    norms, slack, floors, reaches = work.spare[0], work.spare[1], work.spare[2], work.spare[3]
    for slot in range(count):
        home, label = work.starts[slot], work.origins[slot]
        work.scores[slot] = score_one(panels, int64(panels.places[label]), work.staged, home)
        norms[slot], slack[slot] = work.staged[uint64(home + width - 2)], panels.slack[label]
    for slot in range(count):  # With no scattered access, this loop becomes vector code.
        floors[slot] = floor_of(work.scores[slot])
        reaches[slot] = reach_of(panels, work.scores[slot], norms[slot], slack[slot])
    for slot in range(count):
        i = work.rows[slot]
        work.floors[uint64(i - start)], bounds.upper[i] = floors[slot], reaches[slot]


@routine
def scan_group(panels: Panels, group: int, work: Workspace, n_queued: int, coming: int, last: int) -> int:
    """Find each queued row's two least scores. Meanwhile, fetch `staged` from `coming` towards `last`."""
    first = group * panels.group_size
    stop = min(first + panels.group_size, len(panels.labels))
    store(work.starts, n_queued, splat(0, STACK))  # An earlier batch may have had more rows.
    masks, share = splat(int32(panels.tag_mask), LANES), (panels.values.shape[1] + 3) // 4 * 16
    for at in strides(0, n_queued, STACK):
        least = next_least = stacked(splat(FAR, LANES))
        for place in strides(first, stop, LANES):
            if coming < last:
                for ahead in strides(coming, coming + share, 16):
                    prefetch(work.staged, ahead)
                coming += share
            scores = score_panel(panels, place, work.staged, work.starts, at)
            tagged = with_low_bits(scores, masks, load(panels.tags, place - first, LANES))
            least, next_least = admit(least, next_least, tagged)
        best, second = two_least(least, next_least)
        store(work.scores, at, best)
        store(work.next_least, at, second)
    for at in strides(0, n_queued, LANES):
        store(work.least, at, floors_of(panels, load(work.scores, at, LANES)))
        store(work.next_least, at, floors_of(panels, load(work.next_least, at, LANES)))
    return coming


@helper
def _hold_contests(
    panels: Panels, bounds: Bounds, work: Workspace, group: int, n_queued: int, start: int
) -> None:
    """The group's best centre takes each row that it can reach better than the row's own centre."""
    lower, tagged, n_contenders = bounds.lower[group], reinterpreted(work.scores, np.uint32), uint64(0)
    for at in range(n_queued):
        i, least = work.queue[at], work.least[at]
        lower[i], work.contenders[n_contenders] = least, at
        n_contenders += uint64(least <= bounds.upper[i])
    for at in work.contenders[:n_contenders]:
        i, place = work.queue[at], group * panels.group_size + (tagged[at] & uint32(panels.tag_mask))
        own, label = bounds.labels[i], panels.labels[uint64(place)]
        norm = work.staged[uint64(work.starts[at] + panels.values.shape[1])]
        reach = reach_of(panels, work.scores[at], norm, panels.slack[label])
        if (label == own) | (reach < bounds.upper[i]):
            left, offset = panels.groups[own], uint64(i - start)
            bounds.lower[left, i] = min(bounds.lower[left, i], work.floors[offset])
            bounds.labels[i], bounds.upper[i] = label, reach
            lower[i], work.floors[offset] = work.next_least[at], work.least[at]
