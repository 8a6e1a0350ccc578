"""Random numbers that depend on a seed and a row's number alone."""

import numpy as np
from numba import uint64

from daskkm.kernels.distance import entry_or_one
from daskkm.kernels.jit import helper, kernel


@helper
def scramble(state: np.uint64) -> np.uint64:
    """The SplitMix64 mixing function."""
    state = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> uint64(27))) * uint64(0x94D049BB133111EB)
    return state ^ (state >> uint64(31))


@kernel
def draw_tickets(seed: int, first: int, offsets: np.ndarray, stakes: np.ndarray, out: np.ndarray) -> None:
    """Per row, a uniform number in (0, 1) divided by its stake. Row i has the number first + offsets[i].

    Empty `offsets` stand for 0, 1, 2, ... and empty `stakes` for ones.
    """
    salt = scramble(uint64(seed))
    for i in range(len(out)):
        number = uint64(first + (offsets[i] if offsets.size else i))
        uniform = (scramble(salt + number * uint64(0x9E3779B97F4A7C15)) >> uint64(12)) * 2.0**-52 + 2.0**-53
        out[i] = uniform / entry_or_one(stakes, i)
