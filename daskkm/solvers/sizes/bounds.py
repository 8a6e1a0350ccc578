"""What `min_size` and `max_size` ask of the rows at hand."""

import math
import operator
from fractions import Fraction
from functools import partial
from numbers import Integral
from typing import NamedTuple

import numpy as np

from daskkm.engine import borders
from daskkm.engine.rows import ShardedRows

Size = int | float | None

_TRIFLE = 2.0**-30  # of a row's cost: a smaller price only breaks ties
_SIZE_BITS = 56  # of the total weight, so that sums of sizes stay within int64


class Unmet(ValueError):
    """No prices were found that meet the bounds, though others might."""


class SizeBounds(NamedTuple):
    least: np.ndarray  # per cluster, int64
    most: np.ndarray
    unit: float = 0.0  # the weight that sizes are counted in, or 0 if they count rows

    @classmethod
    def of(cls, min_size: Size, max_size: Size, rows: ShardedRows, k: int) -> "SizeBounds":
        """An integer counts rows, and a float is a share of the total weight."""
        given = {"min_size": min_size, "max_size": max_size}
        counts = [name for name, size in given.items() if isinstance(size, Integral)]
        shares = [name for name, size in given.items() if size is not None and name not in counts]
        if counts and shares and rows.statistics.heaviest:
            raise ValueError(
                f"{counts[0]} counts rows, but {shares[0]} is a share of the weight. "
                "With weighted rows, give both as integers or both as floats."
            )
        unit, total = measure(rows, by_weight=bool(shares))
        least, most = math.ceil(_amount(min_size or 0, total)), math.floor(_amount(max_size or 1.0, total))
        if total > 2**50:  # The weights were rounded to this unit, so a few of it mean nothing.
            least, most = max(least - 1, 0), most + 1
        if not k * least <= total <= k * most:
            name = "max_size" if k * most < total else "min_size"
            whole = (
                f"a weight of {total * unit * rows.space.weight_unit:,.12g}" if unit else f"{total:,} rows"
            )
            fitting = -(-total // k) if name == "max_size" else total // k
            advice = f"{fitting}" if name in counts else f"{fitting / total:.6g}"
            raise ValueError(
                f"{name}={given[name]} cannot be met: {k:,} clusters must share {whole}, so the "
                f"{'largest has at least' if name == 'max_size' else 'smallest has at most'} {advice}"
                f"{'' if name in counts else ' of the total'}. Change {name}, or n_clusters."
            )
        return cls(np.full(k, least), np.full(k, min(most, total)), unit)

    def sizes_of(self, counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.rint(weights / self.unit).astype(np.int64) if self.unit else counts

    def breaches(self, sizes: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(sizes - sizes.clip(self.least, self.most)))

    def hold(self, sizes: np.ndarray) -> bool:
        return not self.breaches(sizes).any()

    def can_hold(self, total: int) -> bool:
        fits = sum(self.least.tolist()) <= total <= sum(self.most.tolist())
        return fits and bool((self.least <= self.most).all())

    def aims(self, sizes: np.ndarray, prices: np.ndarray, mean_cost: float) -> np.ndarray:
        """The nearest sizes at which these prices would be optimal: a cluster that charges must be full."""
        trifle, within = _TRIFLE * (mean_cost + np.abs(prices).max()), sizes.clip(self.least, self.most)
        return np.where(prices > trifle, self.most, np.where(prices < -trifle, self.least, within))

    def check_largest(self, size: int, total: int) -> None:
        """`size` is that of some identical rows."""
        if size > self.most.max():
            rows = (
                "one row, with any that are identical to it, has"
                if self.unit
                else "a group of identical rows has"
            )
            raise ValueError(
                f"max_size cannot be met: {rows} {self._text(size, total)}, and a cluster may have only "
                f"{self._text(self.most.max(), total)}. Identical rows stay together, so raise max_size"
                f"{'' if self.unit else ', or drop duplicates'}."
            )

    def unmet(self, sizes: np.ndarray) -> Unmet:
        worst, total = int(self.breaches(sizes).argmax()), int(sizes.sum())
        name, bound = ("max_size", self.most) if sizes[worst] > self.most[worst] else ("min_size", self.least)
        return Unmet(
            f"No way was found to meet {name}: a cluster was left with {self._text(sizes[worst], total)}, "
            f"against a bound of {self._text(bound[worst], total)}. Identical rows stay together"
            f"{', and a weight cannot be split' if self.unit else ''}, so the bounds need more slack."
        )

    def _text(self, size: int, total: int) -> str:
        return f"{size / total:.9g} of the weight" if self.unit else f"{size:,} row{'' if size == 1 else 's'}"

    def for_sample(self, total: int, sample: ShardedRows) -> "SizeBounds":
        """The same shares of a sample."""
        unit, size = measure(sample, by_weight=bool(self.unit))
        least, most = np.floor(self.least / total * size), np.ceil(self.most / total * size)
        return SizeBounds(least.astype(np.int64), most.astype(np.int64), unit)


def measure(rows: ShardedRows, by_weight: bool) -> tuple[float, int]:
    """A unit in which sizes are whole numbers, so that their sums are exact, and the size of all rows."""
    statistics = rows.statistics
    if not (by_weight and statistics.heaviest):
        return 0.0, statistics.n_rows
    unit = math.ldexp(1, max(statistics.weight_bit, math.frexp(statistics.total_weight)[1] - _SIZE_BITS))
    return unit, rows.reduce("read", partial(borders.total_size, unit), operator.add)


def _amount(size: float, total: int) -> Fraction:
    """A share such as 1 / 3 stands for the fraction, and not for the float just below it."""
    if isinstance(size, Integral):
        return Fraction(int(size))
    simple = Fraction(float(size)).limit_denominator(10**7)
    return (simple if math.isclose(simple, size, rel_tol=1e-15) else Fraction(float(size))) * total
