"""Ranking among few centres, with one row to a vector lane.

Each scan finds a row's next three least scores. If every one's upper bound lies below the lower bound of
the next, their order is proved. Else float64 decides.
"""

from typing import Any

import numpy as np
from numba import int32, int64, uint32

from daskkm.backends.dense.ranking.lists import Lists, clear, offer
from daskkm.backends.dense.scans.panels import Panels
from daskkm.backends.dense.scans.scores import FAR, admit, floors_of, reach_of
from daskkm.backends.dense.scans.staging import stage
from daskkm.backends.dense.scans.tiles import stage_tile, start_tiles, tile_scores
from daskkm.backends.dense.scans.workspace import Workspace
from daskkm.backends.exact.distance import Points
from daskkm.simd.access import load, reinterpreted, store
from daskkm.simd.jit import helper, kernel, routine
from daskkm.simd.loops import strides
from daskkm.simd.vectors import LANES, STACK, if_less, maximum, minimum, registers, splat

PER_SCAN = 3


@kernel
def rank_by_tiles(points: Points, panels: Panels, work: Workspace, scores: np.ndarray, lists: Lists) -> None:
    """`scores` is room for more than n of them for each slot, in whole scans. All centres form one group."""
    for start in range(0, len(points.rows), work.size):
        count = min(work.size, len(points.rows) - start)
        for slot in range(count):
            work.rows[slot] = start + slot
        _scan(points, panels, work, count, scores)
        _read_off(panels, work, scores, lists.labels[start : start + count])
        for slot in range(count):
            if work.contenders[slot]:
                clear(lists, start + slot, slot)
                stage(points, start + slot, panels, work.tile, int64(0))
                offer(points, panels, lists, start + slot, slot, work.tile, (int64(0), len(panels.centers)))


@routine
def _scan(points: Points, panels: Panels, work: Workspace, count: int, scores: np.ndarray) -> None:
    ahead, width = start_tiles(points, work, count), scores.shape[1]
    for at in strides(0, count, LANES):
        norms = stage_tile(points, panels, work, at, at + ahead)
        store(work.spare[0], at, norms)
        third = splat(FAR, LANES)
        for rank in strides(0, len(scores), PER_SCAN):
            first, second, third = _three_least(panels, work.tile, norms, third, rank > 0)
            store(scores, rank * width + at, first)
            store(scores, (rank + 1) * width + at, second)
            store(scores, (rank + 2) * width + at, third)


@helper
def _three_least(panels: Panels, tile: np.ndarray, norms: Any, last: Any, after_last: bool) -> Any:
    """Of all scores, or of those above the last one found. Their tags make them all differ."""
    first = second = third = splat(FAR, LANES)
    masks = splat(int32(panels.tag_mask), LANES)
    for place in strides(0, len(panels.centers), STACK):
        scores = tile_scores(panels, place, 0, tile, norms, masks)
        if after_last:
            scores = if_less(last, scores, scores, FAR)
        for score in registers(scores):
            second, third = admit(second, third, maximum(first, score))
            first = minimum(first, score)
    return first, second, third


@routine
def _read_off(panels: Panels, work: Workspace, scores: np.ndarray, labels: np.ndarray) -> None:
    """Take the labels from the tags, and flag in `work.contenders` the rows whose order is not proved."""
    norms, slack, floors, doubtful = work.spare[0], work.spare[1], work.spare[2], work.contenders
    count, k = len(labels), uint32(len(panels.centers))
    for slot in range(count):
        doubtful[slot] = 0
    for rank in range(labels.shape[1]):
        own = scores[rank]
        tagged = reinterpreted(own, np.uint32)
        for slot in range(count):
            labels[slot, rank] = label = min(uint32(tagged[slot] & uint32(panels.tag_mask)), k)
            slack[slot] = panels.slack[label]
        for at in strides(0, count, LANES):
            store(floors, at, floors_of(panels, load(scores[rank + 1], at, LANES)))
        for slot in range(count):  # With no scattered access, this loop becomes vector code.
            reach = reach_of(panels, own[slot], norms[slot], slack[slot])
            doubtful[slot] |= uint32(not reach < floors[slot])
