"""Each row's few cheapest centres, exactly, at about the speed of a rounded scan.

With its price added, a score is a lower bound on a centre's cost. Float64 measures the centres with the
least scores, and then any other whose score does not rule it out.
"""

from typing import NamedTuple

import numpy as np
from numba import float32, int64, uint64

from daskkm.backends.dense.scans.panels import HUGE, TINY, Panels
from daskkm.backends.dense.scans.scores import FAR, score_panel
from daskkm.backends.dense.scans.staging import stage, staged_width
from daskkm.backends.exact.distance import Points, aligned_zeros, fetch, look_ahead, squared_distance
from daskkm.backends.prices.offers import Offers, Wanted, enter
from daskkm.simd.access import load, store
from daskkm.simd.jit import helper, kernel, routine
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.simd.vectors import (
    LANES,
    STACK,
    absolute,
    count_ones,
    either,
    if_less,
    minimum,
    not_above,
    splat,
    stacked,
    trailing_zeros,
)

_RULED_OUT = float32(np.inf)


@record
class _Room(NamedTuple):
    """For STACK rows."""

    base: float  # the scores' prices are counted from here
    groups: np.ndarray  # per place, as float32
    staged: np.ndarray
    starts: np.ndarray
    scores: np.ndarray  # (panels, STACK, LANES)
    least: np.ndarray  # (STACK, LANES): over the panels
    places: np.ndarray  # the centres that one row is to be measured against


def cheapest(points: Points, panels: Panels, wanted: Wanted) -> Offers:
    """Needs panels in order."""
    prices, width = wanted.prices, staged_width(panels)
    base = float(np.sort(prices[:: 1 + len(prices) // 15])[min(len(prices), 8) // 2])
    with np.errstate(over="ignore"):
        extra = np.minimum((prices - base) * panels.unit * panels.unit, HUGE)
    norms, groups = panels.norms.copy(), np.zeros(len(panels.norms), np.float32)
    norms[: len(prices)] += np.where(extra < -HUGE, -np.inf, extra - np.abs(extra) * 2 * panels.error)
    groups[: len(wanted.groups)] = wanted.groups
    room = _Room(
        base,
        groups,
        np.zeros((STACK + 1) * width + points.rows.shape[1] + 2 * LANES, np.float32),
        np.arange(STACK) * width,
        aligned_zeros((len(norms) * STACK,), np.float32),
        aligned_zeros((STACK * LANES,), np.float32),
        np.empty(len(norms) + 1, np.int64),
    )
    offers = Offers.blank(len(points.rows), wanted.length)
    _list_cheapest(points, panels._replace(norms=norms), prices.copy(), wanted.n_cheapest, room, offers)
    return offers


@kernel
def _list_cheapest(
    points: Points, panels: Panels, prices: np.ndarray, n_cheapest: int, room: _Room, offers: Offers
) -> None:
    for first in range(0, len(points.rows), STACK):
        count = min(STACK, len(points.rows) - first)
        for slot in range(count):
            fetch(points, first + slot + STACK + look_ahead(points))
            stage(points, first + slot, panels, room.staged, room.starts[slot])
        _score_all(panels, room)
        for slot in range(count):
            i = first + slot
            labels, squares = offers.labels[i], offers.squares[i]
            _fill(points, i, panels, prices, room, slot, labels[:n_cheapest], squares[:n_cheapest])
            if n_cheapest < len(labels):
                _rule_out(room, slot, labels[:n_cheapest])
                _fill(points, i, panels, prices, room, slot, labels[n_cheapest:], squares[n_cheapest:])


@routine
def _fill(
    points: Points,
    i: int,
    panels: Panels,
    prices: np.ndarray,
    room: _Room,
    slot: int,
    labels: np.ndarray,
    squares: np.ndarray,
) -> None:
    """One list of row i, whose scores are in this slot."""
    above, up_to, dearest = float32(np.nan), FAR, np.inf
    if room.staged[room.starts[slot] + panels.values.shape[1]] < float32(HUGE / 16):  # or scores may overflow
        up_to = _nth_least(room.least, slot, len(labels))
    for _ in strides(0, 2, 1):
        for j in room.places[: _gather(room, slot, above, up_to)]:
            if j < len(prices):  # not the padding
                square = squared_distance(points, i, panels.centers, j, panels.scales)
                dearest = enter(labels, squares, j, square, prices)
        reach = (dearest - room.base + (abs(dearest) + abs(room.base)) * 2.0**-50) * panels.unit * panels.unit
        above, up_to = up_to, min(float32(reach + abs(reach) * 2.0**-22 + TINY), FAR)


@helper
def _rule_out(room: _Room, slot: int, listed: np.ndarray) -> None:
    """The listed centres, and the whole group of the first."""
    for j in listed:
        room.scores[(j - j % LANES) * STACK + slot * LANES + j % LANES] = _RULED_OUT
    least, own = splat(FAR, LANES), room.groups[listed[0]]
    for place in strides(0, len(room.groups), LANES):
        at, apart = place * STACK + slot * LANES, absolute(load(room.groups, place, LANES) - own)
        scores = if_less(apart, 0.5, _RULED_OUT, load(room.scores, at, LANES))
        store(room.scores, at, scores)
        least = minimum(least, scores)
    store(room.least, slot * LANES, least)


@routine
def _score_all(panels: Panels, room: _Room) -> None:
    least = stacked(splat(FAR, LANES))
    for place in strides(0, len(panels.labels), LANES):
        scores = score_panel(panels, place, room.staged, room.starts, int64(0))
        store(room.scores, place * STACK, minimum(scores, FAR))  # also if they have overflowed
        least = minimum(least, scores)
    store(room.least, 0, least)


@helper
def _nth_least(least: np.ndarray, slot: int, n: int) -> np.float32:
    """Of the lanes' least scores. So at least n centres score no more."""
    lanes, found = load(least, slot * LANES, LANES), FAR
    for lane in range(LANES):
        score = least[uint64(slot * LANES + lane)]
        n_below = count_ones(not_above(lanes, splat(score, LANES)))
        found = min(found, either(n_below >= min(n, LANES), score, FAR))
    return found


@helper
def _gather(room: _Room, slot: int, above: np.float32, up_to: np.float32) -> int:
    """List and count the places whose scores lie between. If `above` is NaN, there is no lower limit."""
    count, lows, highs, masks = int64(0), splat(above, LANES), splat(up_to, LANES), -int64(above == above)
    for place in strides(0, len(room.scores) // STACK, LANES):
        scores = load(room.scores, place * STACK + slot * LANES, LANES)
        flags = not_above(scores, highs) & ~(not_above(scores, lows) & masks)
        while True:  # Most panels have at most one, which then costs no branch.
            room.places[uint64(count)] = place + trailing_zeros(flags)
            count, flags = count + (flags != 0), flags & (flags - 1)
            if not flags:
                break
    return int(count)
