"""Float64 distances: the definition that every faster path must agree with.

Rows stay in their original units. Cosine enters as a factor per row, and scaling as a factor per column.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from daskkm.simd.access import load, load_first, prefetch, store
from daskkm.simd.jit import helper, kernel
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.simd.vectors import EXACT_LANES, multiply_add, splat, total, widened
from daskkm.sparse_rows import Rows

ABSENT = np.empty(0)
ABSENT.flags.writeable = False


@record
class Points(NamedTuple):
    """Rows as kernels take them. An empty `weights` or `factors` stands for all ones."""

    rows: Rows
    weights: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, rows: Rows, weights: np.ndarray | None = None, factors: np.ndarray | None = None) -> "Points":
        return cls(*map(read_only, (rows, weights, factors)))

    @classmethod
    def joined(cls, parts: Sequence["Points"]) -> "Points":
        return parts[0] if len(parts) == 1 else cls.of(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, chosen: np.ndarray) -> "Points":
        """The rows that a mask or a list of indices picks."""
        indices = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return self.of(*(array.take(indices, axis=0) if array.size else array for array in self))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)


def read_only(array: Any) -> Any:
    """Numba compiles once for writable arrays and again for read-only ones, so all are made read-only."""
    if not isinstance(array, np.ndarray):
        return ABSENT if array is None else array
    view = array.view()
    view.flags.writeable = False
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that start on a cache line: a vector that straddles two is far slower to load and store."""
    if (size := math.prod(shape)) <= 64:  # too few to matter
        return np.zeros(shape, dtype)
    spare: np.ndarray = np.zeros(size + 16, dtype)
    start = _to_boundary(spare.view(np.uint8)) // spare.itemsize
    return spare[start : start + size].reshape(shape)


@kernel
def _to_boundary(memory: np.ndarray) -> int:
    return int(-int64(memory.ctypes.data) % 64)


def padded(values: np.ndarray) -> np.ndarray:
    """A float64 copy whose last axis is filled with zeros up to whole vectors."""
    width = values.shape[-1]
    result = aligned_zeros((*values.shape[:-1], width + -width % EXACT_LANES), np.float64)
    result[..., :width] = values
    return result


def as_padded(values: np.ndarray) -> np.ndarray:
    """Like `padded`, for reading only. An array far larger than the cache is not copied to align it."""
    is_ready = values.nbytes > 2**23 and values.dtype == np.float64 and values.flags.carray
    return values if is_ready and not values.shape[-1] % EXACT_LANES else padded(values)


@helper
def entry_or_one(values: np.ndarray, i: int) -> float:
    return values[uint64(i)] if values.size else 1.0


@helper
def look_ahead(points: Points) -> int:
    """How many rows early to `fetch` one."""
    return min(48, 1 + 640 // points.rows.shape[1])


@helper
def fetch(points: Points, i: int) -> None:
    """Start loading row i, which need not exist. Even for rows in order, this beats the hardware's guess."""
    n_features = points.rows.shape[1]
    for first in strides(0, n_features, 16 >> (points.rows.itemsize >> 3)):  # a cache line, without dividing
        prefetch(points.rows, int64(i) * n_features + first)
    prefetch(points.rows, (int64(i) + 1) * n_features - 1)  # Rows rarely start on a cache line.


@helper
def features(points: Points, i: int, first: int) -> Any:
    """One vector of row i, from feature `first` on."""
    n_features = points.rows.shape[1]
    values = load_first(points.rows, i * n_features + first, n_features - first, EXACT_LANES)
    return widened(values) * entry_or_one(points.factors, i)


@helper
def squared_distance(points: Points, i: int, centers: np.ndarray, j: int, scales: np.ndarray) -> float:
    """From row i to centre j. `centers` and `scales` are padded."""
    sums = splat(0.0, EXACT_LANES)
    for first in strides(0, scales.size, EXACT_LANES):
        difference = features(points, i, first) - load(centers, j * scales.size + first, EXACT_LANES)
        difference = difference * load(scales, first, EXACT_LANES)
        sums = sums + difference * difference
    return total(sums)


@kernel
def distances_to_own(
    points: Points, labels: np.ndarray, centers: np.ndarray, scales: np.ndarray, out: np.ndarray
) -> None:
    """Each row's squared distance to the centre that its label names."""
    for i in range(len(out)):
        fetch(points, i + look_ahead(points))
        out[i] = squared_distance(points, i, centers, labels[i], scales)


@kernel
def add_by_label(values: np.ndarray, weights: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
    """Add each row of `values`, weighted, to the row of `out` that its label names."""
    for i in range(len(values)):
        source, target = values[i], out[labels[i]]
        for column in range(len(source)):
            target[column] += source[column] * weights[i]


def distances_to_all(points: Points, centers: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Each row's squared distance to every centre."""
    k, n_features = centers.shape
    panels = padded(padded(centers.T).reshape(n_features, -1, EXACT_LANES).transpose(1, 0, 2))
    spare = np.empty(len(points.rows) * k + EXACT_LANES)
    _distances_to_all(points, panels, k, scales, padded(np.zeros((4, n_features))), spare)
    return spare[:-EXACT_LANES].reshape(-1, k)


@helper
def _add_square(sums: Any, value: float, column: Any, scale: float) -> Any:
    difference = (column - value) * scale
    return multiply_add(difference, difference, sums)


@kernel
def _distances_to_all(
    points: Points, panels: np.ndarray, k: int, scales: np.ndarray, four: np.ndarray, out: np.ndarray
) -> None:
    """Four rows at a time against one vector of centres. `four` is room for them in float64."""
    n_rows, n_features = points.rows.shape
    for i in range(0, n_rows, 4):
        a, b, c, d = i, min(i + 1, n_rows - 1), min(i + 2, n_rows - 1), min(i + 3, n_rows - 1)
        for slot in range(4):
            fetch(points, i + slot + look_ahead(points))
            for first in strides(0, n_features, EXACT_LANES):
                store(four, slot * four.shape[1] + first, features(points, min(i + slot, d), first))
        # The last panel spills into the next row, so it goes first and is overwritten.
        for panel in range(len(panels) - 1, -1, -1):
            to_a = to_b = to_c = to_d = splat(0.0, EXACT_LANES)
            for f in range(n_features):
                column, scale = load(panels, (panel * n_features + f) * EXACT_LANES, EXACT_LANES), scales[f]
                to_a, to_b = (
                    _add_square(to_a, four[0, f], column, scale),
                    _add_square(to_b, four[1, f], column, scale),
                )
                to_c, to_d = (
                    _add_square(to_c, four[2, f], column, scale),
                    _add_square(to_d, four[3, f], column, scale),
                )
            store(out, a * k + panel * EXACT_LANES, to_a)
            store(out, b * k + panel * EXACT_LANES, to_b)
            store(out, c * k + panel * EXACT_LANES, to_c)
            store(out, d * k + panel * EXACT_LANES, to_d)
