"""Brings compressed sparse rows into their one form. Vectorizers leave each row's columns in any order."""

import numpy as np
from numba import int64, uint64

from daskkm.simd.access import load, store
from daskkm.simd.jit import kernel
from daskkm.simd.loops import strides
from daskkm.simd.vectors import LANES, if_less, splat

LONGEST_SORTED_ROW = 2048  # Ranking compares all pairs, which beats sorting up to about here.
MOST_SORTED_COLUMNS = 2**30

_NORMAL = 2**23  # From here on, integers order as the floats with the same bits do, and none is subnormal.


@kernel
def is_canonical(starts: np.ndarray, columns: np.ndarray, values: np.ndarray) -> bool:
    """Whether each row's columns ascend, and no value is zero."""
    n_falls = n_zeros = 0
    for at in range(uint64(1), uint64(len(columns))):
        n_falls += columns[at] <= columns[at - uint64(1)]
    for i in range(1, len(starts) - 1):  # A new row may fall.
        if starts[i - 1] < starts[i] < len(columns):
            n_falls -= columns[starts[i]] <= columns[starts[i] - uint64(1)]
    if n_falls:
        return False
    for at in range(uint64(len(values))):
        n_zeros += values[at] == 0
    return n_zeros == 0


def sort_rows(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The columns and values in order, or None if a row is too long or has a column twice."""
    out = np.empty(len(columns), np.int32), np.empty(len(values))
    keys, ranks = np.zeros((2, LONGEST_SORTED_ROW + 2 * LANES), np.float32)
    return out if _sort_rows(starts, columns, values, keys, ranks, out) else None


@kernel
def _sort_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    keys: np.ndarray,
    ranks: np.ndarray,
    out: tuple[np.ndarray, np.ndarray],
) -> bool:
    """A value's place is the number of lesser columns in its row. Counting those takes no branch."""
    patterns, zeros = keys.view(np.uint32), splat(np.float32(0), LANES)
    for i in range(len(starts) - 1):
        start, length = starts[i], int64(starts[i + 1] - starts[i])
        if length > LONGEST_SORTED_ROW:
            return False
        for at in strides(0, length, 1):
            patterns[uint64(at)] = columns[start + uint64(at)] + _NORMAL
        for first in strides(0, length, 2 * LANES):
            low, high = load(keys, first, LANES), load(keys, first + LANES, LANES)
            below_low = below_high = zeros
            for at in strides(0, length, 1):
                below_low = below_low + if_less(keys[uint64(at)], low, 1, zeros)
                below_high = below_high + if_less(keys[uint64(at)], high, 1, zeros)
            store(ranks, first, below_low)
            store(ranks, first + LANES, below_high)
        n_pairs = 0
        for at in strides(0, length, 1):
            rank, source = int64(ranks[uint64(at)]), start + uint64(at)
            out[0][start + uint64(rank)], out[1][start + uint64(rank)] = columns[source], values[source]
            n_pairs += rank
        if 2 * n_pairs != length * (length - 1):
            return False
    return True
