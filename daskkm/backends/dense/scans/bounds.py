"""Distance bounds that prove, for most rows, that a small move of the centres cannot change their label."""

from typing import NamedTuple

import numpy as np
from numba import float32, uint64

from daskkm.backends.dense.scans.panels import Panels
from daskkm.backends.exact.distance import aligned_zeros
from daskkm.simd.access import load, prefetch, store, take
from daskkm.simd.jit import helper, kernel, routine
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.simd.vectors import LANES, count_ones, minimum, multiply_add, not_above

# Bounds are float32. These factors outweigh one rounding, so a bound only ever errs on its safe side.
UP = float32(1 + 2.0**-22)
DOWN = float32(1 - 2.0**-22)

_AHEAD = 768  # rows whose bounds are on their way from memory

# For each byte, the positions of its set bits come first.
_SET_BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, axis=1, kind="stable").astype(np.uint32)


@record
class Bounds(NamedTuple):
    """Per-row state, in the panels' unit. The arrays are padded to whole vectors."""

    labels: np.ndarray
    upper: np.ndarray  # on the distance to the row's own centre
    lower: np.ndarray  # (groups, rows): on the distance to any other centre of the group

    @classmethod
    def blank(cls, n_rows: int, n_groups: int) -> "Bounds":
        size = (-(-n_rows // 16) | 1) * 16  # An odd number of cache lines keeps the groups from colliding.
        labels, upper = aligned_zeros((size,), np.uint32), aligned_zeros((size,), np.float32)
        return cls(labels, upper, aligned_zeros((n_groups, size), np.float32))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)


@record
class Drift(NamedTuple):
    """How far the centres have moved, in the panels' unit, rounded up."""

    by_center: np.ndarray
    by_group: np.ndarray

    @classmethod
    def between(cls, old_centers: np.ndarray, panels: Panels) -> "Drift":
        drift = cls(np.empty(len(old_centers), np.float32), np.zeros(panels.n_groups, np.float32))
        _measure(old_centers, panels, drift)
        return drift


@kernel
def _measure(old_centers: np.ndarray, panels: Panels, drift: Drift) -> None:
    for j in range(len(old_centers)):
        squares = 0.0
        for f in range(panels.n_features):
            squares += ((panels.centers[j, f] - old_centers[j, f]) * panels.scales[f]) ** 2
        drift.by_center[j] = np.sqrt(squares) * panels.unit * UP * UP
        drift.by_group[panels.groups[j]] = max(drift.by_group[panels.groups[j]], drift.by_center[j])


@helper
def loosen(bounds: Bounds, drift: Drift, start: int, stop: int) -> None:
    """Widen the bounds of these rows by the drift."""
    n_groups, size = bounds.lower.shape
    for group in strides(0, n_groups, 1):
        fall, first = -drift.by_group[uint64(group)], group * size
        ahead = size if group + 1 < n_groups else _AHEAD - first
        for i in strides(start, stop, LANES):
            prefetch(bounds.lower, first + i + ahead)
            store(bounds.lower, first + i, multiply_add(load(bounds.lower, first + i, LANES), DOWN, fall))
            if group == 0:
                prefetch(bounds.labels, i + _AHEAD)
                prefetch(bounds.upper, i + _AHEAD)
                rise = take(drift.by_center, bounds.labels, i)
                store(bounds.upper, i, multiply_add(load(bounds.upper, i, LANES), UP, rise))


@routine
def list_suspects(lower: np.ndarray, upper: np.ndarray, start: int, stop: int, out: np.ndarray) -> int:
    """List and count the rows that may be nearer to one of these groups. `out` needs LANES spare places."""
    count = 0
    for first in strides(start, stop, LANES):
        least = load(lower, first, LANES)
        for at in strides(first + lower.shape[1], lower.size, lower.shape[1]):
            least = minimum(least, load(lower, at, LANES))
        flags = not_above(least, load(upper, first, LANES))
        for lane in range(0, LANES, 8):
            byte = flags >> lane & 255
            store(out, count, load(_SET_BITS, 8 * byte, 8) + (first + lane))
            count += count_ones(byte)
    while count and out[uint64(count - 1)] >= stop:
        count -= 1
    return count
