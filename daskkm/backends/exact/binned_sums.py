"""Sums that do not depend on order, for values whose range is not known beforehand.

As in Demmel and Nguyen's reproducible summation, a float is cut into limbs at fixed powers of two, and a sum
keeps the limbs from its largest value's downwards. What falls below them is lost whenever it arrives. That is
less than 2⁻⁷⁸ of the largest value.
"""

from typing import NamedTuple

import numpy as np

from daskkm.simd.jit import kernel

_LIMB_BITS, _LIMBS = 26, 4  # A float spans three limbs, and 2³⁷ rows cannot overflow one.
SUM_BYTES = 8 * (1 + _LIMBS)


class BinnedSums(NamedTuple):
    """A sum for each group and column."""

    tops: np.ndarray  # (groups, columns): which limb of all possible ones each sum starts with
    limbs: np.ndarray  # (groups, columns, _LIMBS), largest first

    @classmethod
    def zeros(cls, n_groups: int, n_columns: int) -> "BinnedSums":
        shape = (n_groups, n_columns)
        return cls(np.zeros(shape, np.int64), np.zeros((*shape, _LIMBS), np.int64))

    def add(self, groups: np.ndarray, values: np.ndarray) -> None:
        """Add each row of values to its group, in place. Those that are not finite count as 0."""
        patterns = np.ascontiguousarray(values, np.float64).view(np.int64)
        patterns.flags.writeable = False  # Else Numba would compile once for each kind.
        _add(self.tops, self.limbs, groups.astype(np.int64), patterns)

    def merge(self, other: "BinnedSums") -> "BinnedSums":
        tops = np.maximum(self.tops, other.tops)
        return BinnedSums(tops, self._starting_at(tops) + other._starting_at(tops))

    def pooled(self) -> "BinnedSums":
        """All groups as one."""
        tops = self.tops.max(axis=0, keepdims=True)
        return BinnedSums(tops, self._starting_at(tops).sum(axis=0, keepdims=True))

    def means(self, counts: np.ndarray) -> np.ndarray:
        """(groups, columns), given each group's count. NaN where that is 0."""
        total = sum(np.ldexp(self.limbs[..., i], -_LIMB_BITS * i) for i in reversed(range(_LIMBS)))
        exponents = (_LIMB_BITS * (self.tops + 2) - 1075).astype(np.int32)
        return np.ldexp(total / np.where(counts > 0, counts, np.nan)[:, None], exponents)

    def _starting_at(self, tops: np.ndarray) -> np.ndarray:
        limbs, gaps = np.zeros_like(self.limbs), tops - self.tops
        for gap in range(_LIMBS):
            limbs[gaps == gap, gap:] = self.limbs[gaps == gap, : _LIMBS - gap]
        return limbs


@kernel
def _add(tops: np.ndarray, limbs: np.ndarray, groups: np.ndarray, patterns: np.ndarray) -> None:
    mask = 2**_LIMB_BITS - 1
    for i in range(len(groups)):
        j = groups[i]
        for f in range(patterns.shape[1]):
            pattern = patterns[i, f]
            exponent = pattern >> 52 & 2047
            if exponent == 2047 or not pattern:
                continue
            mantissa, sign = pattern & 2**52 - 1 | (exponent > 0) << 52, pattern >> 63 | 1
            exponent += exponent == 0  # A subnormal value has the scale of the least normal one.
            top, shift = exponent // _LIMB_BITS, exponent % _LIMB_BITS
            rise = top - tops[j, f]
            if rise > 0:
                for limb in range(_LIMBS - 1, -1, -1):
                    limbs[j, f, limb] = limbs[j, f, limb - rise] if limb >= rise else 0
                tops[j, f] = top
            first = tops[j, f] - top
            if first < _LIMBS:
                limbs[j, f, first] += sign * (mantissa >> 2 * _LIMB_BITS - shift)
            if first + 1 < _LIMBS:
                limbs[j, f, first + 1] += sign * (mantissa >> _LIMB_BITS - shift & mask)
            if first + 2 < _LIMBS:
                limbs[j, f, first + 2] += sign * (mantissa << shift & mask)
