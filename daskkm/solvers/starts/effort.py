"""How hard init="auto" tries. It follows the data's shape and `tol`, never memory, cores or a clock."""

from dataclasses import dataclass
from enum import Enum
from math import isqrt
from typing import NamedTuple

from daskkm.engine.sampling import DRIVER_SAMPLE_VALUES, NEARLY_ALL

MANY_CENTERS = 2000  # from which the driver does nothing that is quadratic in k

_FEATURES_FOR_SWEEPS = 16  # With fewer, bounds make Lloyd's steps far cheaper than Hartigan's sweeps.
_LARGEST_SAMPLE_VALUES = 2**29  # for the fewest cells, and more in proportion
_SMALLEST_PILOT = 2048
_FIRST_ROWS = 8  # per centre, at least
_LAST_ROWS = 32  # per centre, at least: fewer would save little beside a pass
_MOST_BREATHS = 30
_FEWEST_CELLS, _CENTERS_PER_CELL = 16, 256
_ROWS_IN_ALL_CELLS = 128  # per centre: a smaller sample has fewer cells
_WORK_FOR_CELLS = 2**38  # in rows × centres × features
_CENTERS_IN_NARROW_CELLS, _ROWS_FOR_CELLS = 1000, 200_000


class Stage(Enum):
    """A sample's place in the search, with its share of the time for breaths."""

    PILOT = 1.0  # in one step
    GROWING = 0.04  # one of the pilot's several steps
    LAST = 0.3  # the one of those that ends the search
    REFINING = 0.35


class Breaths(NamedTuple):
    planned: int
    patience: int  # the failures after which the rest are not taken


@dataclass(frozen=True)
class Effort:
    k: int
    n_features: int
    n_rows: int
    asked_tol: float

    @property
    def tol(self) -> float:
        return min(max(self.asked_tol, 1e-5), 1.0)

    @property
    def may_sweep(self) -> bool:
        return self.n_features >= _FEATURES_FOR_SWEEPS and self.k > 1

    @property
    def in_cells(self) -> bool:
        """Cells cost copies of the sample, so they serve where scanning all centres outweighs those."""
        if not self.may_sweep:
            return (
                self.is_thorough
                and self.n_features > 1
                and self.k >= _CENTERS_IN_NARROW_CELLS
                and self.last_rows >= _ROWS_FOR_CELLS
            )
        work = self.last_rows * self.k * self.n_features
        return self.k >= MANY_CENTERS and work >= _WORK_FOR_CELLS * (1 if self.is_thorough else 32)

    def cells_for(self, sample_rows: int) -> int:
        """Sweeps find more in larger cells, and on a small sample those take little time."""
        n_cells = max(_FEWEST_CELLS, self.k // _CENTERS_PER_CELL)
        if not self.may_sweep:
            return n_cells
        # Each thread holds its cell's centres several times over, so very many centres keep more cells.
        fewest = 2 if n_cells == _FEWEST_CELLS else n_cells // 4
        return max(fewest, min(round(n_cells * sample_rows / self.k / _ROWS_IN_ALL_CELLS), n_cells))

    @property
    def spares_last_move(self) -> bool:
        """Whether a last move within `tol` is worth less than the pass that would have to follow it."""
        return self.tol >= 0.002

    @property
    def fewest_rows(self) -> int:
        """For the last sample: what `tol` calls for, or what can be searched in a moment."""
        return max(self._rows_for_tol, int(2000 * self._precision / self._scan_time), _SMALLEST_PILOT)

    @property
    def last_rows(self) -> int:
        """The last sample exceeds the fewest rows where that is cheap beside the whole."""
        wanted = max(
            self.fewest_rows,
            min(self.n_rows / 32, 10 * self._rows_for_tol) * (1 if self.tol <= 0.01 else 0.6),
        )
        wanted = max(wanted, min(self.n_rows / 12, 4 * _SMALLEST_PILOT))
        most_values = _LARGEST_SAMPLE_VALUES * max(1, self.k / _FEWEST_CELLS / _CENTERS_PER_CELL)
        wanted = max(min(wanted, most_values / self.n_features), 4 * self.k)
        return self.n_rows if self.n_rows <= NEARLY_ALL * wanted else int(wanted)

    @property
    def pilot_rows(self) -> int:
        """At a loose `tol` the pilot is the last sample, which saves the pass that draws another."""
        last = self.last_rows
        wanted = max(min(last // (2 if last == self.n_rows else 4), self._rows_for_tol), _SMALLEST_PILOT)
        is_worth_two = wanted >= _FIRST_ROWS * self.k and last >= 3 * _SMALLEST_PILOT
        return wanted if self.is_thorough and is_worth_two else last

    @property
    def growing_rows(self) -> list[int]:
        """Sizes that double up to the pilot's."""
        sizes = [self.pilot_rows]
        while sizes[0] // 2 >= max(_FIRST_ROWS * self.k, _SMALLEST_PILOT // 2):
            sizes.insert(0, sizes[0] // 2)
        return sizes

    @property
    def driver_sample(self) -> int:
        """The rows that the first pass brings to the driver."""
        if self.in_cells:
            return self.k + 8 * isqrt(self.k)  # A draw of about this many all but surely gives k.
        return max(2 * self.k, 64, min(self.pilot_rows, DRIVER_SAMPLE_VALUES // 2 // self.n_features))

    @property
    def most_staged(self) -> int:
        """The rows that the driver holds for sweeps."""
        return int(1.25 * self.last_rows) * self.may_sweep

    @property
    def n_seeds(self) -> int:
        """Centres for k-means++ to pick. It is slow where k × d is large, so splitting makes the rest."""
        return min(self.k, 1 + int(1000 * self._precision**0.5) // self.n_features)

    def breaths(self, sample_rows: int, stage: Stage) -> Breaths:
        """Any job may take a moment, and a large one a set multiple of reading and assigning all rows."""
        each = (1e6 + 6 * sample_rows * self._scan_time) / stage.value
        in_a_moment = self._moment / each
        in_proportion = self.n_rows * (self._scan_time + self.n_features) * self._precision / 25 / each
        fewest = 1
        if stage is Stage.GROWING:
            fewest = self.is_thorough or (self.tol <= 0.01 and 3 * sample_rows < self.last_rows)
        elif stage is Stage.LAST:
            fewest = self.tol <= 0.01
        planned = min(max(int(0.5 + in_a_moment + in_proportion), fewest), _MOST_BREATHS)
        is_costly = self.may_sweep and in_a_moment < 0.5
        return Breaths(planned, 1 if is_costly else min(2 + int(in_a_moment / 6), 5 if self.k > 10 else 4))

    def worthwhile_gain(self, sample_rows: int) -> float:
        """The share of the inertia that earns a breath beyond those. Small samples promise too much."""
        return 0.012 + self.tol / 20 + self.k / sample_rows / 4 * (sample_rows < self.n_rows)

    def sweep_tol(self, sample_rows: int) -> float:
        """The share of the inertia that a sweep must gain to earn another: more, the longer it takes."""
        return min(max(0.05 * sample_rows * (20 + self.n_features) / self._moment, self.tol / 30), 0.03)

    @property
    def polishing_rows(self) -> int:
        """Without clear clusters, centres drift for long, and a small sample's noise would lead them."""
        wanted = int(20_000 * self._precision / self._scan_time) * self.is_thorough
        return self.n_rows if self.n_rows <= NEARLY_ALL * wanted else wanted

    @property
    def tolerable_error(self) -> float:
        """The share of the inertia that the last sample may have failed to foresee."""
        return 0.01 if self.tol < 0.001 else 0.06 + self.tol / 4

    @property
    def _precision(self) -> float:
        """100 at the default `tol`."""
        return float(self.tol**-0.5)

    @property
    def is_thorough(self) -> bool:
        return self.tol < 0.01

    @property
    def _rows_for_tol(self) -> int:
        """Centres from m rows shift by about k / m when they meet all rows."""
        return int(max(_LAST_ROWS, 8 + 5 * self._precision) * self.k)

    @property
    def _scan_time(self) -> float:
        """For one row, in rough nanoseconds."""
        return 10 + self.n_features / 2 + self.k * self.n_features / 300

    @property
    def _moment(self) -> float:
        """The nanoseconds that even the smallest job may take."""
        return 4e5 * max(self._precision, 7)
