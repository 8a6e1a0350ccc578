"""Distance bounds that prove, for most rows, that a small move of the centres cannot change their label."""

from typing import NamedTuple

import numpy as np
from numba import float32, uint64

from daskkm.kernels.jit import kernel
from daskkm.kernels.panels import Panels
from daskkm.kernels.simd import (
    LANES,
    load,
    minimum,
    multiply_add,
    not_above,
    prefetch,
    splat,
    store,
    trailing_zeros,
)

# Bounds are float32. These factors outweigh one rounding, so a bound only ever errs on its safe side.
UP = float32(1 + 2.0**-22)
DOWN = float32(1 - 2.0**-22)

RUN = 1024  # rows whose bounds are loosened together, within the first-level cache


class Bounds(NamedTuple):
    """Per-row state, in the panels' unit. The arrays are padded to whole vectors."""

    labels: np.ndarray
    upper: np.ndarray  # on the distance to the row's own centre
    lower: np.ndarray  # (groups, rows): on the distance to any other centre of the group

    @classmethod
    def blank(cls, n_rows: int, n_groups: int) -> "Bounds":
        size = n_rows + -n_rows % LANES
        return cls(
            np.zeros(size, np.uint32), np.zeros(size, np.float32), np.zeros((n_groups, size), np.float32)
        )

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)


class Moves(NamedTuple):
    rows: np.ndarray
    origins: np.ndarray  # the cluster that each row left

    @classmethod
    def blank(cls, n_rows: int) -> "Moves":
        return cls(*np.empty((2, n_rows), np.uint32))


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
        for f in range(panels.scales.size):
            squares += ((panels.centers[j, f] - old_centers[j, f]) * panels.scales[f]) ** 2
        drift.by_center[j] = np.sqrt(squares) * panels.unit * UP * UP
        drift.by_group[panels.groups[j]] = max(drift.by_group[panels.groups[j]], drift.by_center[j])


@kernel
def loosen(bounds: Bounds, n_rows: int, drift: Drift, scratch: np.ndarray, suspects: np.ndarray) -> int:
    """Widen the bounds by the drift. List and count the rows whose label they no longer prove."""
    n_groups, size = bounds.lower.shape
    count = uint64(0)
    for start in range(0, n_rows, RUN):
        length = min(RUN, size - start)
        for i in range(length):
            scratch[i] = drift.by_center[bounds.labels[uint64(start + i)]]
        for i in range(0, length, LANES):
            store(
                bounds.upper,
                start + i,
                multiply_add(load(bounds.upper, start + i, LANES), UP, load(scratch, i, LANES)),
            )
            prefetch(bounds.labels, start + i + RUN)
            prefetch(bounds.upper, start + i + RUN)
            store(scratch, i, splat(float32(np.inf), LANES))
        for group in range(n_groups):
            at, fall = group * size + start, -drift.by_group[group]
            for i in range(0, length, LANES):
                prefetch(bounds.lower, at + i + (size if group + 1 < n_groups else RUN - group * size))
                lower = multiply_add(load(bounds.lower, at + i, LANES), DOWN, fall)
                store(bounds.lower, at + i, lower)
                store(scratch, i, minimum(load(scratch, i, LANES), lower))
        for word in range(0, length, 64):
            flags = 0
            for i in range(word, min(word + 64, length), LANES):
                flags |= not_above(load(scratch, i, LANES), load(bounds.upper, start + i, LANES)) << (
                    i - word
                )
            while flags:
                suspects[count] = row = start + word + trailing_zeros(flags)
                count += uint64(row < n_rows)
                flags &= flags - 1
    return int(count)
