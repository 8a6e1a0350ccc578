"""What a first look at the rows finds: their ranges, their lengths and a checksum."""

import numpy as np
from numba import uint64

from daskkm.backends.exact.distance import Points, entry_or_one, fetch, look_ahead
from daskkm.backends.exact.sampling import scramble
from daskkm.simd.access import load, load_first, prefetch, store
from daskkm.simd.jit import kernel
from daskkm.simd.loops import strides
from daskkm.simd.vectors import (
    EXACT_LANES,
    LANES,
    absolute,
    if_less,
    maximum,
    minimum,
    splat,
    total,
    trailing_zeros,
    widened,
)


def column_ranges(rows: np.ndarray) -> np.ndarray:
    """Per column: the least value, the greatest, and the least magnitude above 0. NaN unless finite."""
    n_rows, n_features = rows.shape
    # Read as rows of whole vectors, a lane always meets the same column, however narrow the rows are.
    repeats = LANES // np.gcd(n_features, LANES)
    whole = n_rows - n_rows % repeats
    tail = rows[whole:].take(np.arange(repeats), axis=0, mode="wrap") if whole < n_rows else rows[:0]
    found = np.array([np.inf, -np.inf, np.inf, 0], rows.dtype).repeat(repeats * n_features).reshape(4, -1)
    for part in (rows[:whole], tail):
        _widen(Points.of(part.reshape(-1, repeats * n_features)).rows, found)
    least, greatest, finest, poison = found.astype(np.float64).reshape(4, repeats, n_features)
    return np.array([least.min(axis=0), greatest.max(axis=0), finest.min(axis=0)]) + poison.sum(axis=0)


@kernel
def _widen(rows: np.ndarray, found: np.ndarray) -> None:
    n_rows, width = rows.shape
    for start in range(0, n_rows, 8):
        for first in strides(0, width, LANES):
            least, greatest = load(found, first, LANES), load(found, width + first, LANES)
            finest, poison = load(found, 2 * width + first, LANES), load(found, 3 * width + first, LANES)
            for i in range(start, min(start + 8, n_rows)):
                prefetch(rows, (i + 8) * width + first + 512)
                values = load(rows, i * width + first, LANES)
                least, greatest = minimum(values, least), maximum(values, greatest)
                finest = minimum(if_less(0, absolute(values), absolute(values), np.inf), finest)
                poison = poison + values * 0
            store(found, first, least)
            store(found, width + first, greatest)
            store(found, 2 * width + first, finest)
            store(found, 3 * width + first, poison)


@kernel
def lowest_bit(weights: np.ndarray) -> int:
    """The greatest e such that every weight is a whole multiple of 2**e."""
    lowest = 1023
    for i in range(len(weights)):
        if weights[i] > 0:
            pattern = np.float64(weights[i]).view(np.int64)
            lowest = min(lowest, (pattern >> 52) - 1075 + trailing_zeros(pattern | 2**52))
    return lowest


@kernel
def inverse_lengths(points: Points, out: np.ndarray) -> None:
    n_features = points.rows.shape[1]
    for i in range(len(out)):
        fetch(points, i + look_ahead(points))
        squares = splat(0.0, EXACT_LANES)
        for first in strides(0, n_features, EXACT_LANES):
            values = widened(load_first(points.rows, i * n_features + first, n_features - first, EXACT_LANES))
            squares = squares + values * values
        out[i] = 1 / np.sqrt(total(squares))


@kernel
def checksum(points: Points, numbers: np.ndarray) -> np.uint64:
    """A sum over values and their places, so that any split of the same rows adds up to the same."""
    result = uint64(0)
    n_rows, n_features = points.rows.shape
    for i in range(n_rows):
        salt = scramble(
            uint64(numbers[i]) ^ scramble(np.float64(entry_or_one(points.weights, i)).view(np.uint64))
        )
        for f in range(n_features):
            result += scramble(np.float64(points.rows[i, f]).view(np.uint64) ^ scramble(salt + uint64(f)))
    return result
