"""The scan against all centres, in float32: one row to a vector lane, so that lanes never meet."""

from typing import Any

import numpy as np
from numba import float32, int32, uint32, uint64

from daskkm.backends.dense.scans.bounds import Bounds
from daskkm.backends.dense.scans.panels import Panels
from daskkm.backends.dense.scans.scores import FAR, admit, floors_of, reach_of
from daskkm.backends.dense.scans.staging import transformed
from daskkm.backends.dense.scans.workspace import Workspace
from daskkm.backends.exact.distance import Points, look_ahead
from daskkm.simd.access import load, load_columns, prefetch, reinterpreted, splat_run, store, take
from daskkm.simd.jit import helper, routine
from daskkm.simd.loops import strides
from daskkm.simd.vectors import LANES, STACK, if_less, minimum, multiply_add, registers, splat, with_low_bits


@routine
def scan_tiles(points: Points, panels: Panels, bounds: Bounds, work: Workspace, count: int) -> None:
    """Give the suspects a leading centre and new bounds. With several groups, they must be consecutive."""
    ahead = start_tiles(points, work, count)
    norms, groups = work.spare[0], work.spare[1]
    for at in strides(0, count, LANES):
        norm = stage_tile(points, panels, work, at, at + ahead)
        best = sibling = leading = splat(FAR, LANES)
        for group in strides(0, panels.n_groups, 1):
            least, next_least = _two_least(panels, group, work.tile, norm)
            leading = if_less(least, best, group, leading) if group else splat(float32(0), LANES)
            sibling, best = if_less(least, best, next_least, sibling), minimum(least, best)
            if panels.n_groups > 1:
                store(
                    bounds.lower, group * bounds.lower.shape[1] + work.rows[0] + at, floors_of(panels, least)
                )
        store(work.scores, at, best)
        store(norms, at, norm)
        store(groups, at, leading)
        store(work.next_least, at, floors_of(panels, sibling))
    _record_leaders(panels, bounds, work, norms[:count], groups)


@helper
def start_tiles(points: Points, work: Workspace, count: int) -> int:
    """Find the suspects' values, and begin to load them. Returns how many rows ahead to keep loading."""
    n_features = points.rows.shape[1]
    ahead = LANES * (1 + look_ahead(points) // LANES)
    for slot in strides(count, count + ahead + LANES, 1):
        work.rows[uint64(slot)] = work.rows[uint64(count - 1)]
    for slot in range(count + ahead + LANES):
        work.starts[slot] = work.rows[slot] * uint64(n_features)
    for at in strides(0, ahead, LANES):
        _fetch_tile(points, work, at, 0)
    return ahead


@helper
def _fetch_tile(points: Points, work: Workspace, at: int, feature: int) -> None:
    for lane in range(LANES):
        prefetch(points.rows, work.starts[uint64(at + lane)] + feature)


@helper
def stage_tile(points: Points, panels: Panels, work: Workspace, at: int, coming: int) -> Any:
    """Shift and scale LANES rows, while later ones start loading. Returns their squared norms."""
    n_features, norms = points.rows.shape[1], splat(float32(0), LANES)
    factors = take(points.factors, work.rows, at) if points.factors.size else splat(1.0, LANES)
    for first in strides(0, n_features, STACK):
        if first * points.rows.itemsize & 63 == 0:
            _fetch_tile(points, work, coming, first)
        columns = load_columns(points.rows, work.starts, at, first, n_features - first)
        shifted = transformed(points, panels, columns, factors, first)
        store(work.tile, first * LANES, shifted)
        for column in registers(shifted):
            norms = multiply_add(column, column, norms)
    if n_features > 4:  # Rows rarely start on a cache line.
        _fetch_tile(points, work, coming, n_features - 1)
    return norms * (1 - panels.error)


@helper
def tile_scores(panels: Panels, place: int, first: int, tile: np.ndarray, norms: Any, masks: Any) -> Any:
    """Of a tile against STACK centres from `place` on, tagged with their places after `first`."""
    n_terms = panels.values.shape[1]
    scores, start = splat_run(panels.norms, place) + norms, (place & -LANES) * n_terms + (place & LANES - 1)
    for term in strides(0, n_terms * LANES, LANES):
        scores = multiply_add(splat_run(panels.values, start + term), load(tile, term, LANES), scores)
    return with_low_bits(scores, masks, splat_run(panels.tags, place - first))


@helper
def _two_least(panels: Panels, group: int, tile: np.ndarray, norms: Any) -> tuple[Any, Any]:
    least = next_least = splat(FAR, LANES)
    first, masks = group * panels.group_size, splat(int32(panels.tag_mask), LANES)
    for place in strides(first, min(first + panels.group_size, len(panels.centers)), STACK):
        for tagged in registers(tile_scores(panels, place, first, tile, norms, masks)):
            least, next_least = admit(least, next_least, tagged)
    return least, next_least


@routine
def _record_leaders(
    panels: Panels, bounds: Bounds, work: Workspace, norms: np.ndarray, groups: np.ndarray
) -> None:
    """The loops without scattered access are apart, so that they become vector code."""
    tagged, mask, size = (
        reinterpreted(work.scores, np.uint32),
        uint32(panels.tag_mask),
        int32(panels.group_size),
    )
    places, siblings_at, slack, reaches = work.queue, work.starts, work.spare[2], work.spare[3]
    count, lower = len(norms), bounds.lower.flat
    for slot in range(count):
        places[slot] = int32(groups[slot]) * size + (tagged[slot] & mask)
        siblings_at[slot] = int32(groups[slot]) * bounds.lower.shape[1] + work.rows[slot]
    for slot in range(count):
        bounds.labels[work.rows[slot]] = label = panels.labels[places[slot]]
        slack[slot] = panels.slack[label]
    for slot in range(count):
        reaches[slot] = reach_of(panels, work.scores[slot], norms[slot], slack[slot])
    for slot in range(count):
        bounds.upper[work.rows[slot]], lower[uint64(siblings_at[slot])] = reaches[slot], work.next_least[slot]
