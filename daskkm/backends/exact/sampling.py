"""Random numbers that depend on a seed and a row's number alone."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from daskkm.backends.exact.distance import entry_or_one
from daskkm.simd.jit import helper, kernel


class Rates(NamedTuple):
    """A row's chance is per_row + weight × (per_weight + per_cost × its squared distance)."""

    per_row: float
    per_weight: float
    per_cost: float


class Drawn(NamedTuple):
    rows: np.ndarray
    chances: np.ndarray


@helper
def scramble(state: np.uint64) -> np.uint64:
    """The SplitMix64 mixing function."""
    state = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> uint64(27))) * uint64(0x94D049BB133111EB)
    return state ^ (state >> uint64(31))


@kernel
def draw_rows(
    seed: int,
    first: int,
    offsets: np.ndarray,
    weights: np.ndarray,
    squares: np.ndarray,
    rates: Rates,
    out: Drawn,
) -> int:
    """List and count the rows that win. Row i has the number first + offsets[i].

    Empty `offsets` stand for 0, 1, 2, ... and empty `weights` or `squares` for ones.
    """
    salt, count = scramble(uint64(seed)), 0
    for i in range(len(out.rows)):
        number = uint64(first + (offsets[i] if offsets.size else i))
        uniform = int64(scramble(salt + number * uint64(0x9E3779B97F4A7C15)) >> uint64(11)) * 2.0**-53
        weight = entry_or_one(weights, i)
        chance = rates.per_row + weight * (rates.per_weight + rates.per_cost * entry_or_one(squares, i))
        if uniform < chance and weight > 0:
            out.rows[count], out.chances[count] = i, min(chance, 1.0)
            count += 1
    return count
