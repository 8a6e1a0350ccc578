"""The distribution of a column, in bounded memory, and the same however the rows are split."""

from typing import NamedTuple

import numpy as np

from daskkm.simd.jit import kernel

BIN_BYTES = 28

_MAGNITUDE = 2**63 - 1


class Histogram(NamedTuple):
    """For quantiles by group. Each distinct value has a bin, for as long as there are few enough.

    Beyond that, values share a bin if they differ only in their last `shift` bits. The shift is the least
    that leaves `most_bins`, so it depends on the values and not on their order.
    """

    groups: np.ndarray
    counts: np.ndarray
    lows: np.ndarray  # each bin's least value and its greatest, as `_ordered` integers
    highs: np.ndarray
    shift: int = 0

    @classmethod
    def of(cls, groups: np.ndarray, values: np.ndarray) -> "Histogram":
        """With a bin for each value, in any order, until it is `joined`."""
        keys = _ordered((values + 0.0).view(np.int64))  # The sum turns −0 into 0.
        return cls(groups, np.broadcast_to(np.int64(1), len(keys)), keys, keys)

    @classmethod
    def joined(cls, parts: list["Histogram"], most_bins: int) -> "Histogram":
        """With its bins in order, by group and value. `most_bins` must allow two for each group."""
        groups, counts, lows, highs = (np.concatenate([part[i] for part in parts]) for i in range(4))
        if not len(groups):
            return parts[0]
        order = lows.argsort()
        order = order[groups[order].astype(np.min_scalar_type(groups.max())).argsort(kind="stable")]
        groups, lows = groups[order], lows[order]
        # Each bin stays apart from the one before it at any shift below this.
        apart = np.append(64, np.where(groups[1:] == groups[:-1], _bit_lengths(lows[1:] ^ lows[:-1]), 64))
        n_bins = len(apart) - np.bincount(apart).cumsum()
        shift = max(int(np.argmax(n_bins <= most_bins)), *(part.shift for part in parts))
        starts = np.flatnonzero(apart > shift)
        counts, highs = np.add.reduceat(counts[order], starts), np.maximum.reduceat(highs[order], starts)
        return cls(groups[starts], counts, lows[starts], highs, shift)

    def pooled(self) -> "Histogram":
        """All groups as one."""
        return Histogram.joined([self._replace(groups=np.zeros_like(self.groups))], len(self.groups))

    def quantiles(self, n_groups: int, levels: np.ndarray) -> np.ndarray:
        """(groups, levels), as NumPy interpolates them. A bin's values are taken to be evenly spaced."""
        result, ends = np.full((n_groups, len(levels)), np.nan), self.counts.cumsum()
        bounds = np.append(0, ends)[self.groups.searchsorted(np.arange(n_groups + 1))]
        filled = np.flatnonzero(np.diff(bounds))
        places = levels * (np.diff(bounds)[filled, None] - 1)

        def ranked(ranks: np.ndarray) -> np.ndarray:
            ranks = bounds[filled, None] + ranks.astype(np.int64)
            bins = ends.searchsorted(ranks, "right")
            low, high = (_ordered(keys[bins]).view(np.float64) for keys in (self.lows, self.highs))
            return low + (high - low) * (1 - (ends[bins] - 1 - ranks) / np.maximum(self.counts[bins] - 1, 1))

        below, above = ranked(np.floor(places)), ranked(np.ceil(places))
        result[filled] = below + (above - below) * (places % 1)
        return result


def _ordered(patterns: np.ndarray) -> np.ndarray:
    """From the bits of floats to integers in the floats' order, and back."""
    return patterns ^ (patterns >> 63 & _MAGNITUDE)


def _bit_lengths(patterns: np.ndarray) -> np.ndarray:
    # With no two bits in a row, a float cannot round up to the next power of two.
    bits = patterns.view(np.uint64)
    return np.frexp((bits & ~(bits >> 1)).astype(np.float64))[1]


@kernel
def count_below(values: np.ndarray, edges: np.ndarray, counts: np.ndarray) -> None:
    """Add to `counts`, (columns, edges), how many of each column's values lie below each of its edges."""
    for i in range(values.shape[0]):
        for f in range(values.shape[1]):
            value, own_edges, own_counts = values[i, f], edges[f], counts[f]
            for edge in range(len(own_edges)):
                own_counts[edge] += value < own_edges[edge]
