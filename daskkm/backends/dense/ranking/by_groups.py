"""Ranking among many centres. One rounded scan finds each group's leader, and a lower bound on its others.

The best leaders fill a row's list. Then only the leaders and the groups that are still in reach are measured.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint32

from daskkm.backends.dense.ranking.lists import Lists, clear, offer
from daskkm.backends.dense.scans.bounds import list_suspects
from daskkm.backends.dense.scans.coarse import coarsen
from daskkm.backends.dense.scans.groups import scan_group
from daskkm.backends.dense.scans.panels import Panels
from daskkm.backends.dense.scans.scores import FAR
from daskkm.backends.dense.scans.staging import stage, staged_width
from daskkm.backends.dense.scans.workspace import Workspace
from daskkm.backends.exact.distance import Points, fetch, look_ahead
from daskkm.simd.access import load, reinterpreted, store
from daskkm.simd.jit import kernel, routine
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.simd.vectors import LANES, maximum, minimum, splat


@record
class Leaders(NamedTuple):
    """Room for one batch."""

    scores: np.ndarray  # (groups, slots): the least, tagged
    floors: np.ndarray  # (2, groups, slots): lower bounds on the distance to the leader, and to the others
    best: np.ndarray  # (n, slots): the least of the leaders' bounds, ascending
    staged: np.ndarray  # the rows as `panels` reads them, which may be finer than the scan does


@kernel
def rank_by_groups(
    points: Points, panels: Panels, scanned: Panels, work: Workspace, leaders: Leaders, lists: Lists
) -> None:
    """`scanned` is `panels`, in int8 if it has that form."""
    width, size = staged_width(panels), len(lists.squares)
    tagged = reinterpreted(leaders.scores, np.uint32)
    for start in range(0, len(points.rows), size):
        count = min(size, len(points.rows) - start)
        for slot in range(count):
            fetch(points, start + slot + look_ahead(points))
            stage(points, start + slot, panels, leaders.staged, slot * width)
            work.starts[slot] = slot * width
            if scanned.in_fours:
                work.starts[slot] = coarsen(leaders.staged, slot * width, width - 2, work.staged, slot)
            clear(lists, start + slot, slot)
        _find_leaders(scanned, work, leaders, count)
        # The n best leaders come first, to shorten the reach. Then the other leaders, and then whole groups.
        for sweep in range(3):
            reaches = lists.reaches if sweep else leaders.best[len(leaders.best) - 1]
            for group in range(panels.n_groups):
                floors = leaders.floors[sweep // 2, group : group + 1]
                for slot in work.queue[: list_suspects(floors, reaches, 0, count, work.queue)]:
                    first, n_places = group * panels.group_size, panels.group_size
                    if sweep < 2:
                        first += tagged[group, slot] & uint32(panels.tag_mask)
                        n_places, floors[0, slot] = 1, np.inf
                    staged = leaders.staged[slot * width :]
                    offer(points, panels, lists, start + slot, int64(slot), staged, (first, first + n_places))


@routine
def _find_leaders(panels: Panels, work: Workspace, leaders: Leaders, count: int) -> None:
    best, width = leaders.best, leaders.best.shape[1]
    for at in strides(0, best.size, LANES):
        store(best, at, splat(FAR, LANES))
    for group in range(panels.n_groups):
        scan_group(panels, group, work, count, int64(0), int64(0))
        for at in strides(0, count, LANES):
            floors = load(work.least, at, LANES)
            store(leaders.scores[group], at, load(work.scores, at, LANES))
            store(leaders.floors[0, group], at, floors)
            store(leaders.floors[1, group], at, load(work.next_least, at, LANES))
            for place in strides(at, best.size, width):
                held = load(best, place, LANES)
                store(best, place, minimum(held, floors))
                floors = maximum(held, floors)
