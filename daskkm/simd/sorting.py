"""Brings compressed sparse rows into their one form. Vectorizers leave each row's columns in any order."""

from typing import Any

import numpy as np
from numba import int64, uint64

from daskkm.simd.access import load, load_first, reinterpreted, store
from daskkm.simd.jit import helper, kernel
from daskkm.simd.loops import strides
from daskkm.simd.vectors import LANES, count_ones, not_above, splat

_LONGEST_ROW = 2**14  # If its columns crowd into one bucket, all pairs are compared.
_MOST_COLUMNS = 2**30  # The bits of a greater number may be those of NaN.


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
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """The columns and values in order, or None if a row is too long or has a column twice."""
    out = np.empty(len(columns), np.int32), np.empty(len(values))
    keys, firsts = np.empty(_LONGEST_ROW + LANES, np.float32), np.empty(_LONGEST_ROW + 2, np.uint32)
    return (
        out
        if width <= _MOST_COLUMNS and _sort_rows(starts, columns, values, width, keys, firsts, out)
        else None
    )


@helper
def _n_below(key: float, others: Any) -> int:
    return LANES - count_ones(not_above(splat(key, LANES), others))


@kernel
def _sort_rows(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    width: int,
    keys: np.ndarray,
    firsts: np.ndarray,
    out: tuple[np.ndarray, np.ndarray],
) -> bool:
    """A value's place is the number of lesser columns in its row. Counting those takes no branch.

    Columns are compared as the floats that have their bits. A long row is first dealt into buckets.
    """
    floats, infinities = reinterpreted(columns, np.float32), splat(np.float32(np.inf), LANES)
    for i in range(len(starts) - 1):
        start, stop = int64(starts[i]), int64(starts[i + 1])
        length, n_pairs = stop - start, 0
        if length > _LONGEST_ROW:
            return False
        if length <= LANES:
            row, spare = load_first(floats, start, length, LANES), LANES - length
            for at in strides(start, stop, 1):  # The spare lanes hold 0, which is below all other columns.
                rank = _n_below(floats[uint64(at)], row) - spare * (floats[uint64(at)] > 0)
                out[0][uint64(start + rank)], out[1][uint64(start + rank)] = (
                    columns[uint64(at)],
                    values[uint64(at)],
                )
                n_pairs += rank
        else:
            n_buckets = length // 4
            per_column = uint64((n_buckets << 32) // width)
            for bucket in range(uint64(n_buckets + 1)):
                firsts[bucket] = 0
            for own in range(uint64(start), uint64(stop)):
                firsts[columns[own] * per_column >> uint64(32)] += 1
            for bucket in range(uint64(n_buckets)):
                firsts[bucket + uint64(1)] += firsts[bucket]
            for own in range(uint64(start), uint64(stop)):
                bucket = columns[own] * per_column >> uint64(32)
                firsts[bucket] -= 1
                keys[firsts[bucket]] = floats[own]
            store(keys, length, infinities)
            for own in range(uint64(start), uint64(stop)):
                bucket = columns[own] * per_column >> uint64(32)
                rank = int64(firsts[bucket])
                for first in strides(rank, firsts[bucket + uint64(1)], LANES):
                    rank += _n_below(floats[own], load(keys, first, LANES))
                out[0][uint64(start + rank)], out[1][uint64(start + rank)] = columns[own], values[own]
                n_pairs += rank
        if 2 * n_pairs != length * (length - 1):
            return False
    return True
