"""A histogram of one feature, with each bin's range, mean and inertia. No bit depends on the rows' order."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from daskkm.backends.exact.distance import Points, entry_or_one
from daskkm.simd.jit import helper, kernel

PLACE_BITS = 24  # to which a row's place in its bin is kept, at least
_ROWS_AT_ONCE = 512


def bins_per_cluster(k: int) -> int:
    """With r bins in a cluster, a border that must lie between bins adds about 1 / r² to the inertia."""
    return min(max(2**21 // k, 64), 128)


def most_bins(k: int, n_rows: int) -> int:
    """For one pass."""
    return 2 * min(k * bins_per_cluster(k), n_rows) + 2**13


class Bins(NamedTuple):
    """Ascending, and none of them empty."""

    least: np.ndarray
    greatest: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    inertias: np.ndarray  # about the mean

    def take(self, chosen: np.ndarray) -> "Bins":
        return Bins(*(array[chosen] for array in self))

    def merged(self, other: "Bins") -> "Bins":
        both = Bins(*map(np.concatenate, zip(self, other, strict=True)))
        return both.take(both.least.argsort(kind="stable"))


class BinTotals(NamedTuple):
    sums: np.ndarray  # (bins, limbs, 3): of weight × place to the powers 0, 1 and 2, a place being 0 to 1
    extremes: np.ndarray  # (bins, 2): the greatest of −x and of x

    def merge(self, other: "BinTotals") -> "BinTotals":
        return BinTotals(self.sums + other.sums, np.maximum(self.extremes, other.extremes))


class Binning(NamedTuple):
    """Ascending intervals, each cut into bins of equal width. Rows outside of them are passed over."""

    lows: np.ndarray  # filled up with infinity to a power of two
    highs: np.ndarray
    densities: np.ndarray  # bins per unit of the feature
    firsts: np.ndarray  # each interval's first bin, and then the number of bins
    rounders: np.ndarray  # for each limb, as in a `Grid`

    @classmethod
    def of(cls, lows: np.ndarray, highs: np.ndarray, counts: np.ndarray, rounders: np.ndarray) -> "Binning":
        filling = np.full(2 ** (len(lows) - 1).bit_length() - len(lows), np.inf)
        densities = counts / np.maximum(highs - lows, 1e-290)
        return cls(np.append(lows, filling), highs, densities, np.append(0, counts.cumsum()), rounders)

    def totals(self, batches: Iterable[Points]) -> BinTotals:
        n_bins, intervals = self.firsts[-1], np.empty(_ROWS_AT_ONCE, np.uint64)
        totals = BinTotals(np.zeros((n_bins, len(self.rounders), 3), np.int64), np.full((n_bins, 2), -np.inf))
        for points in batches:
            _add_rows(totals, points.rows.ravel(), points.weights, self, intervals)
        return totals

    def bins(self, totals: BinTotals) -> Bins:
        filled = np.flatnonzero(totals.extremes[:, 1] > -np.inf)
        interval = self.firsts.searchsorted(filled, "right") - 1
        least, greatest = -totals.extremes[filled, 0], totals.extremes[filled, 1]
        units = self.rounders / (1.5 * 2.0**52)
        weights, first, second = (totals.sums[filled] * units[:, None]).sum(axis=1).T
        places, widths = first / weights, 1 / self.densities[interval]
        means = self.lows[interval] + (filled - self.firsts[interval] + places) * widths
        # Where rounding hides the variance, this errs on the high side.
        variances = (np.maximum(second / weights - places**2, 0) + 2.0**-PLACE_BITS) * widths**2
        inertias = weights * np.minimum(variances, (greatest - least) ** 2 / 4)
        return Bins(least, greatest, weights.copy(), np.clip(means, least, greatest), inertias)


@kernel
def _add_rows(
    totals: BinTotals, values: np.ndarray, weights: np.ndarray, binning: Binning, intervals: np.ndarray
) -> None:
    for start in range(0, len(values), _ROWS_AT_ONCE):
        part, part_weights = values[start : start + _ROWS_AT_ONCE], weights[start : start + _ROWS_AT_ONCE]
        _find_intervals(part, binning.lows, intervals)
        for i in range(len(part)):
            value, weight, interval = np.float64(part[i]), entry_or_one(part_weights, i), intervals[i]
            low, first = binning.lows[interval], binning.firsts[interval]
            if low <= value <= binning.highs[interval] and weight > 0:
                position = (value - low) * binning.densities[interval]
                number = min(int64(position), binning.firsts[interval + uint64(1)] - first - 1)
                _deposit(totals, uint64(first + number), value, position - number, weight, binning.rounders)


@helper
def _find_intervals(values: np.ndarray, lows: np.ndarray, intervals: np.ndarray) -> None:
    """A binary search for all values in step, so that none waits for its own last comparison."""
    intervals[:] = 0
    step = uint64(len(lows) >> 1)
    while step:
        for i in range(len(values)):
            intervals[i] += step * uint64(lows[intervals[i] + step] <= values[i])
        step >>= uint64(1)


@helper
def _deposit(
    totals: BinTotals, j: np.uint64, value: float, place: float, weight: float, rounders: np.ndarray
) -> None:
    sums, extremes = totals
    value += 0.0  # which turns −0 into 0
    extremes[j, 0], extremes[j, 1] = max(extremes[j, 0], -value), max(extremes[j, 1], value)
    terms = weight, weight * place, weight * place * place
    for limb in range(len(rounders)):
        rounder = rounders[limb]
        terms = (
            _add_limb(sums[j, limb], 0, terms[0], rounder),
            _add_limb(sums[j, limb], 1, terms[1], rounder),
            _add_limb(sums[j, limb], 2, terms[2], rounder),
        )


@helper
def _add_limb(sums: np.ndarray, power: int, term: float, rounder: float) -> float:
    """Add the term's whole units, and return the rest."""
    rounded = term + rounder
    sums[power] += np.float64(rounded).view(np.int64) - np.float64(rounder).view(np.int64)
    return term - (rounded - rounder)
