"""A few near centres for each row, from one rounded scan. It is not exact, so it serves only searches."""

from typing import NamedTuple

import numpy as np
from numba import int32, uint32

from daskkm.backends.dense.scans.coarse import coarsen
from daskkm.backends.dense.scans.panels import Panels
from daskkm.backends.dense.scans.scores import FAR, admit, score_panel
from daskkm.backends.dense.scans.staging import fetch_staged, staged_width
from daskkm.backends.exact.distance import Points, aligned_zeros
from daskkm.simd.access import load, load_stack, store
from daskkm.simd.jit import helper, kernel
from daskkm.simd.loops import strides
from daskkm.simd.vectors import LANES, STACK, minimum, splat, with_low_bits

# The lanes fall into four classes. The best two of each come almost free, and include the best two of all.
_CLASSES = 4
LENGTH = 2 * _CLASSES
_BATCH_ROWS = 256
_SLAB_BYTES = 24 * 1024  # centres that stay in the first-level cache while a batch passes


class _Room(NamedTuple):
    """For one batch."""

    starts: np.ndarray
    coarse_rows: np.ndarray
    best: np.ndarray  # the two least scores in each lane of each row


def shortlists(staged: np.ndarray, chosen: np.ndarray, panels: Panels) -> np.ndarray:
    """LENGTH labels for each chosen row: the nearest first, perhaps with repeats. Needs panels in order."""
    lists = np.empty((len(chosen), LENGTH), np.uint32)
    if panels.coarse.values.size:  # A list needs no bounds, so an allowance for rounding would only bias it.
        panels = panels.coarsened()._replace(norms=panels.norms)
    room = _Room(
        np.zeros(_BATCH_ROWS, np.int64),
        np.empty(_BATCH_ROWS * staged_width(panels) * panels.in_fours + LANES, np.float32),
        aligned_zeros((2, _BATCH_ROWS * LANES), np.float32),
    )
    slab = max(1, _SLAB_BYTES // panels.values[0].nbytes) * LANES
    mask = 2 ** (len(panels.labels) - 1).bit_length() - 1
    _shortlist(Points.of(staged).rows, chosen, panels, slab, mask, room, lists)
    return lists


@kernel
def _shortlist(
    staged: np.ndarray,
    chosen: np.ndarray,
    panels: Panels,
    slab: int,
    mask: int,
    room: _Room,
    lists: np.ndarray,
) -> None:
    (starts, coarse_rows, best), flat, width = room, staged.reshape(-1), staged.shape[1]
    rows, masks, second = coarse_rows if panels.in_fours else flat, splat(int32(mask), LANES), best.shape[1]
    for taken in range(0, len(chosen), _BATCH_ROWS):
        count = min(_BATCH_ROWS, len(chosen) - taken)
        for slot in range(count):
            fetch_staged(flat, chosen[min(taken + slot + 4, len(chosen) - 1)] * width, width)
            start = chosen[taken + slot] * width
            starts[slot] = coarsen(flat, start, width - 2, coarse_rows, slot) if panels.in_fours else start
        for at in strides(0, best.size, LANES):
            store(best, at, splat(FAR, LANES))
        for first in range(0, len(panels.labels), slab):
            for at in strides(0, count, STACK):
                least, next_least = load_stack(best, at * LANES), load_stack(best, second + at * LANES)
                for place in strides(first, min(first + slab, len(panels.labels)), LANES):
                    scores = score_panel(panels, place, rows, starts, at)
                    tagged = with_low_bits(scores, masks, load(panels.tags, place, LANES))
                    least, next_least = admit(least, next_least, tagged)
                store(best, at * LANES, least)
                store(best, second + at * LANES, next_least)
        for slot in range(count):
            _fold(best, slot, lists[taken + slot], mask, len(panels.centers))


@helper
def _fold(best: np.ndarray, slot: int, labels: np.ndarray, mask: int, k: int) -> None:
    least = next_least = splat(FAR, _CLASSES)
    for at in range(slot * LANES, (slot + 1) * LANES, _CLASSES):
        least, next_least = admit(least, next_least, load(best, at, _CLASSES))
        next_least = minimum(next_least, load(best, best.shape[1] + at, _CLASSES))
    scores = labels.view(np.float32)
    store(scores, 0, least)
    store(scores, _CLASSES, next_least)
    leader = 0
    for rival in range(1, _CLASSES):
        leader = rival if scores[rival] < scores[leader] else leader
    labels[0], labels[leader] = labels[leader], labels[0]
    for at in range(LENGTH):
        labels[at] = min(labels[at] & uint32(mask), uint32(k - 1))  # never the padding
