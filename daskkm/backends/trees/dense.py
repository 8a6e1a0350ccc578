"""The descent of dense rows: exact, at the speed of float32.

Rows that have reached the same node are scored against its children together, about the first child and on
the scale of the family, so deep nodes lose no precision. If the lead is within the rounding error, float64
decides.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import float32

from daskkm.backends.dense.scans.panels import HUGE, TINY
from daskkm.backends.exact.distance import (
    Points,
    aligned_zeros,
    features,
    fetch,
    padded,
    squared_distance,
)
from daskkm.backends.trees.tree import Families, Tree
from daskkm.simd.access import load, splat_each, store
from daskkm.simd.jit import helper, kernel, routine
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.simd.vectors import (
    EXACT_LANES,
    LANES,
    STACK,
    greatest,
    if_less,
    minimum,
    multiply_add,
    not_above,
    splat,
    stacked,
    total,
    trailing_zeros,
)

_FEW_CHILDREN = 3  # are quicker to measure in float64
_FINEST_SPREAD = 2.0**-400  # Scores must not tell apart what float64's squares cannot.


@record
class PackedTree(NamedTuple):
    """Nodes are in breadth-first order. Family f is the children from firsts[f] to firsts[f + 1]."""

    firsts: np.ndarray
    most_children: int
    labels: np.ndarray
    centers: np.ndarray  # padded
    scales: np.ndarray  # padded
    prices: np.ndarray
    error: float  # bounds a score's rounding error, as a share of |x|² + |c|² + |price|
    units: np.ndarray  # per family: scores see (x − first child) × scales × unit; 0 if it has no scores
    values: np.ndarray  # float32 −2c; for LANES siblings at a time, or the rest, one feature after another
    norms: np.ndarray  # per node, float32: |c|² + price
    slack: np.ndarray  # per node, float32: its part of the error


@record
class _Room(NamedTuple):
    order: np.ndarray  # the rows, grouped by the family that they have reached
    regrouped: np.ndarray
    choices: np.ndarray  # for each place in that order: the nearest child
    ends: np.ndarray  # per child: where its rows end
    pending: np.ndarray  # a stack of families, each with the start and the end of its rows
    staged: np.ndarray  # STACK rows
    starts: np.ndarray  # of each in `staged`
    row_norms: np.ndarray
    scores: np.ndarray  # for LANES children at a time, one row after another
    lanes: np.ndarray  # 0, 1, 2, ...


def pack_tree(tree: Tree, scales: np.ndarray) -> PackedTree:
    nodes, firsts, labels = Families.of(tree.depths)
    centers = tree.centers_of(nodes)
    packed = PackedTree(
        firsts,
        int(np.diff(firsts).max()),
        labels,
        padded(centers) if len(scales) % EXACT_LANES else centers,
        padded(scales),
        tree.prices[nodes] if tree.prices.size else np.zeros(len(nodes)),
        (3 * len(scales) + 16) * 2.0**-24,
        np.zeros(len(firsts) - 1),
        np.zeros(centers.size + LANES, np.float32),
        *np.zeros((2, len(nodes) + LANES), np.float32),
    )
    _fill(packed, len(scales))
    return packed


def descend(points: Points, packed: PackedTree) -> np.ndarray:
    """The leaf that each row reaches, as its node's number."""
    n_rows, width = len(points.rows), packed.scales.size
    room = _Room(
        np.arange(n_rows),
        np.empty(n_rows, np.int64),
        np.empty(n_rows, np.int64),
        np.empty(packed.most_children, np.int64),
        np.empty((n_rows + 1, 3), np.int64),
        aligned_zeros((STACK * width,), np.float32),
        np.arange(STACK) * width,
        np.empty(STACK),
        aligned_zeros(((packed.most_children + LANES) * STACK,), np.float32),
        np.arange(LANES, dtype=np.float32),
    )
    reached = np.empty(n_rows, np.uint32)
    _descend(points, packed, room, reached)
    return reached


@kernel
def _fill(packed: PackedTree, n_features: int) -> None:
    centers, scales = packed.centers, packed.scales
    for family in range(len(packed.units)):
        first, end = packed.firsts[family], packed.firsts[family + 1]
        if end - first <= _FEW_CHILDREN:
            continue
        spread = 0.0
        for j in range(first, end):
            spread = max(spread, np.sqrt(abs(packed.prices[j])))
            for f in range(n_features):
                spread = max(spread, abs(centers[j, f] - centers[first, f]) * scales[f])
        if not _FINEST_SPREAD < spread < 1 / _FINEST_SPREAD:
            continue
        packed.units[family] = unit = 1 / spread
        for j in range(first, end):
            panel = j - (j - first) % LANES
            width, norm, price = min(LANES, end - panel), 0.0, packed.prices[j] * unit * unit
            for f in range(n_features):
                value = (centers[j, f] - centers[first, f]) * scales[f] * unit
                packed.values[panel * n_features + f * width + j - panel] = -2 * value
                norm += value * value
            packed.norms[j], packed.slack[j] = norm + price, (norm + abs(price)) * packed.error + TINY


@kernel
def _descend(points: Points, packed: PackedTree, room: _Room, reached: np.ndarray) -> None:
    pending, n_pending = room.pending, 1
    pending[0, 0], pending[0, 1], pending[0, 2] = 0, 0, len(reached)
    while n_pending:
        n_pending -= 1
        family, start, stop = pending[n_pending, 0], pending[n_pending, 1], pending[n_pending, 2]
        first, end = packed.firsts[family], packed.firsts[family + 1]
        if packed.units[family]:
            _choose_by_scores(points, packed, room, family, start, stop)
        else:
            for at in range(start, stop):
                fetch(points, room.order[min(at + STACK, stop - 1)])
                room.choices[at] = _nearest_of(points, room.order[at], packed, first, end)
        if packed.firsts[first + 1] == packed.firsts[end + 1]:  # All are leaves, so no order is needed.
            for at in range(start, stop):
                reached[room.order[at]] = room.choices[at]
            continue
        _regroup(room, first, end, start, stop)
        for j in range(first, end):
            stop = room.ends[j - first]
            if packed.firsts[j + 1] == packed.firsts[j + 2]:
                for at in range(start, stop):
                    reached[room.order[at]] = j
            elif start < stop:
                pending[n_pending, 0], pending[n_pending, 1], pending[n_pending, 2] = j + 1, start, stop
                n_pending += 1
            start = stop


@helper
def _regroup(room: _Room, first: int, end: int, start: int, stop: int) -> None:
    """A counting sort of the rows by their choices."""
    ends = room.ends
    for child in range(end - first):
        ends[child] = 0
    for at in range(start, stop):
        ends[room.choices[at] - first] += 1
    filled = start
    for child in range(end - first):
        ends[child], filled = filled, filled + ends[child]
    for at in range(start, stop):
        room.regrouped[ends[room.choices[at] - first]] = room.order[at]
        ends[room.choices[at] - first] += 1
    for at in range(start, stop):
        room.order[at] = room.regrouped[at]


@helper
def _cost(points: Points, i: int, packed: PackedTree, j: int) -> float:
    return squared_distance(points, i, packed.centers, j, packed.scales) + packed.prices[j]


@helper
def _nearest_of(points: Points, i: int, packed: PackedTree, first: int, end: int) -> int:
    best, least = first, np.inf
    for j in strides(first, end, 1):
        cost = _cost(points, i, packed, j)
        best, least = j if cost < least else best, min(cost, least)
    return best


@routine
def _choose_by_scores(
    points: Points, packed: PackedTree, room: _Room, family: int, start: int, stop: int
) -> None:
    first, end = packed.firsts[family], packed.firsts[family + 1]
    for at in range(start, stop, STACK):
        count = min(STACK, stop - at)
        for slot in range(count):
            fetch(points, room.order[min(at + slot + STACK, stop - 1)])
            room.row_norms[slot] = _stage(points, room.order[at + slot], packed, family, room, slot)
        for panel in range(first, end, LANES):
            scores = _score_panel(packed, room, panel, min(LANES, end - panel), points.rows.shape[1])
            store(room.scores, (panel - first) * STACK, scores)
        for slot in range(count):
            room.choices[at + slot] = _leader(points, room.order[at + slot], packed, room, slot, first, end)


@helper
def _stage(points: Points, i: int, packed: PackedTree, family: int, room: _Room, slot: int) -> float:
    """Returns the staged row's squared norm."""
    width, squares = packed.scales.size, splat(0.0, EXACT_LANES)
    origin, unit = packed.firsts[family] * width, packed.units[family]
    for at in strides(0, width, EXACT_LANES):
        offsets = features(points, i, at) - load(packed.centers, origin + at, EXACT_LANES)
        offsets = offsets * load(packed.scales, at, EXACT_LANES) * unit
        store(room.staged, slot * width + at, offsets)
        squares = multiply_add(offsets, offsets, squares)
    return total(squares)


@helper
def _score_panel(packed: PackedTree, room: _Room, panel: int, width: int, n_features: int) -> Any:
    """|c|² − 2x·c + price, for the staged rows and up to LANES children. Lanes beyond those get infinity."""
    scores = stacked(load(packed.norms, panel, LANES))
    for f in range(n_features):
        values = load(packed.values, panel * n_features + f * width, LANES)
        scores = multiply_add(splat_each(room.staged, room.starts, 0, f), values, scores)
    return if_less(load(room.lanes, 0, LANES), width, scores, np.inf)


@helper
def _leader(points: Points, i: int, packed: PackedTree, room: _Room, slot: int, first: int, end: int) -> int:
    """The child whose score alone is within reach, or else the nearest of those that are."""
    if not room.row_norms[slot] < HUGE:
        return _nearest_of(points, i, packed, first, end)
    ceilings, scores_at = splat(float32(np.inf), LANES), slot * LANES - first * STACK
    for panel in strides(first, end, LANES):
        scores = load(room.scores, scores_at + panel * STACK, LANES)
        ceilings = minimum(ceilings, scores + load(packed.slack, panel, LANES))
    reach = splat(float32(2 * packed.error * room.row_norms[slot]) - greatest(0 - ceilings), LANES)
    best, least = -1, np.nan
    for panel in strides(first, end, LANES):
        floors = load(room.scores, scores_at + panel * STACK, LANES) - load(packed.slack, panel, LANES)
        within = not_above(floors, reach)
        while within:
            j, within = panel + trailing_zeros(within), within & within - 1
            if best < 0:
                best = j
                continue
            least = _cost(points, i, packed, best) if np.isnan(least) else least
            cost = _cost(points, i, packed, j)
            best, least = j if cost < least else best, min(cost, least)
    return best
