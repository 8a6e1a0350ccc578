"""A few near centres for each row, from one rounded scan. It is not exact, so it serves only searches."""

from typing import NamedTuple

import numpy as np
from numba import int32, int64, uint32

from daskkm.backends.dense.scans.coarse import coarsen
from daskkm.backends.dense.scans.panels import Panels
from daskkm.backends.dense.scans.scores import FAR, admit, score_panel
from daskkm.backends.dense.scans.staging import fetch_staged, staged_width
from daskkm.backends.exact.distance import Points, aligned_zeros
from daskkm.simd.access import load, load_stack, reinterpreted, store
from daskkm.simd.jit import helper, kernel
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.simd.vectors import LANES, STACK, minimum, splat, with_low_bits

# The lanes fall into four classes. The best two of each come almost free, and include the best two of all.
_CLASSES = 4
LENGTH = 2 * _CLASSES
_BATCH_ROWS = 256
_SECTION = 4096  # centres at a time, since a centre's place takes up low bits of its score
_NO_HANDICAPS = np.empty(0, np.float32)
_SLAB_BYTES = 24 * 1024  # centres that stay in the first-level cache while a batch passes


@record
class _Room(NamedTuple):
    """For one batch."""

    starts: np.ndarray
    coarse_rows: np.ndarray
    best: np.ndarray  # the two least scores in each lane of each row
    scores: np.ndarray  # per row: those of its list
    found: np.ndarray  # one row's best in one section


def shortlists(
    staged: np.ndarray, chosen: np.ndarray, panels: Panels, handicaps: np.ndarray = _NO_HANDICAPS
) -> np.ndarray:
    """LENGTH labels for each chosen row: the nearest first, perhaps with repeats. Needs panels in order.

    With `handicaps`, 1 / size for each centre, the first is the one that Hartigan's rule prefers.
    """
    if panels.coarse.values.size:  # A list needs no bounds, so an allowance for rounding would only bias it.
        panels = panels.coarsened()._replace(norms=panels.norms)
    room = _Room(
        np.zeros(_BATCH_ROWS, np.int64),
        np.empty(_BATCH_ROWS * staged_width(panels) * panels.in_fours + LANES, np.float32),
        aligned_zeros((2, _BATCH_ROWS * LANES), np.float32),
        np.empty((_BATCH_ROWS, LENGTH), np.float32),
        np.empty(LENGTH, np.float32),
    )
    lists = np.empty((len(chosen), LENGTH), np.uint32)
    slab = max(1, _SLAB_BYTES // panels.values[0].nbytes) * LANES
    mask = 2 ** (min(len(panels.labels), _SECTION) - 1).bit_length() - 1
    _shortlist(Points.of(staged).rows, chosen, panels, handicaps, slab, mask, room, lists)
    return lists


@kernel
def _shortlist(
    staged: np.ndarray,
    chosen: np.ndarray,
    panels: Panels,
    handicaps: np.ndarray,
    slab: int,
    mask: int,
    room: _Room,
    lists: np.ndarray,
) -> None:
    flat, width = staged.reshape(-1), staged.shape[1]
    rows = room.coarse_rows if panels.in_fours else flat
    for taken in range(0, len(chosen), _BATCH_ROWS):
        count = min(_BATCH_ROWS, len(chosen) - taken)
        for slot in range(count):
            fetch_staged(flat, chosen[min(taken + slot + 4, len(chosen) - 1)] * width, width)
            start = chosen[taken + slot] * width
            room.starts[slot] = (
                coarsen(flat, start, width - 2, room.coarse_rows, slot) if panels.in_fours else start
            )
        for section in range(0, len(panels.labels), mask + 1):
            _scan_section(rows, count, panels, section, slab, mask, room)
            for slot in range(count):
                _fold(room, slot, section, mask, len(panels.centers), lists[taken + slot])
        for slot in range(count):
            scores, labels, leader = room.scores[slot], lists[taken + slot], 0
            for rival in range(1, LENGTH):
                leader = rival if scores[rival] < scores[leader] else leader
            if handicaps.size:
                leader = _preferred(scores, labels, leader, handicaps)
            labels[0], labels[leader] = labels[leader], labels[0]


@helper
def _preferred(scores: np.ndarray, labels: np.ndarray, nearest: int, handicaps: np.ndarray) -> int:
    """The row is taken to have pulled the nearest mean towards itself, as it would any other."""
    best, least = nearest, scores[nearest] / (1 - handicaps[labels[nearest]])
    for rival in range(LENGTH):
        rise = scores[rival] / (1 + handicaps[labels[rival]])
        if rise < least and labels[rival] != labels[nearest]:
            best, least = rival, rise
    return best


@helper
def _scan_section(
    rows: np.ndarray, count: int, panels: Panels, section: int, slab: int, mask: int, room: _Room
) -> None:
    best, second, masks = room.best, room.best.shape[1], splat(int32(mask), LANES)
    end = min(section + mask + 1, len(panels.labels))
    for at in strides(0, best.size, LANES):
        store(best, at, splat(FAR, LANES))
    for first in range(section, end, slab):
        for at in strides(0, count, STACK):
            least, next_least = load_stack(best, at * LANES), load_stack(best, second + at * LANES)
            for place in strides(first, min(first + slab, end), LANES):
                scores = score_panel(panels, place, rows, room.starts, at)
                tagged = with_low_bits(scores, masks, load(panels.tags, place - section, LANES))
                least, next_least = admit(least, next_least, tagged)
            store(best, at * LANES, least)
            store(best, second + at * LANES, next_least)


@helper
def _fold(room: _Room, slot: int, section: int, mask: int, k: int, labels: np.ndarray) -> None:
    """The best of the first section make a row's list, and those of later ones replace its worst."""
    least = next_least = splat(FAR, _CLASSES)
    for at in range(slot * LANES, (slot + 1) * LANES, _CLASSES):
        least, next_least = admit(least, next_least, load(room.best, at, _CLASSES))
        next_least = minimum(next_least, load(room.best, room.best.shape[1] + at, _CLASSES))
    store(room.found, 0, least)
    store(room.found, _CLASSES, next_least)
    scores, tags = room.scores[slot], reinterpreted(room.found, np.uint32)
    for at in range(LENGTH):
        place = at
        if section:
            for other in range(LENGTH):
                place = other if scores[other] > scores[place] else place
        if not section or room.found[at] < scores[place]:
            scores[place] = room.found[at]
            labels[place] = min(section + int64(tags[at] & uint32(mask)), k - 1)  # never the padding
