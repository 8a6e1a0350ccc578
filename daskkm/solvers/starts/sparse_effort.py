"""How hard the search for sparse rows tries. It follows the data's shape and `tol`, never memory or cores."""

from dataclasses import dataclass

import numpy as np

from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import NEARLY_ALL
from daskkm.engine.sparse_needs import SAMPLE_VALUES
from daskkm.io.source import Source
from daskkm.model.settings import DEFAULT_TOL, Settings
from daskkm.sparse_rows import VALUE_BYTES

_ROW_VALUES = 4  # A visit to a row takes as long as this many values, besides its own.
_FREE_VALUES = 2**20  # that any sample may have
_GROWTH = 4  # of the sample, from one stage to the next
_SWEEPS_PER_BREATH = 4
_MOST_PLANNED_BREATHS, _MOST_SWEEPS = 8, 20


@dataclass(frozen=True)
class SparseEffort:
    """A long row tells more of its cluster than a short one, so it takes fewer of them."""

    k: int
    n_rows: int
    n_values: int
    asked_tol: float

    @classmethod
    def of(cls, rows: ShardedRows, k: int, tol: float) -> "SparseEffort":
        return cls(k, rows.statistics.n_weighty, rows.statistics.n_values, tol)

    @classmethod
    def foreseen(cls, source: Source, settings: Settings) -> "SparseEffort":
        """For the memory plan, before the values have been counted."""
        n_rows = source.n_rows or 2**40
        return cls(settings.n_clusters, n_rows, n_rows * (source.row_bytes // VALUE_BYTES), settings.tol)

    @property
    def tol(self) -> float:
        return min(max(self.asked_tol, 1e-5), 0.1)

    @property
    def last_rows(self) -> int:
        """The size of the sample that comes to the driver."""
        wanted = max(self.k * np.clip(self._rows_with(2**13), 48, 400), self._rows_with(2**19)) * self._care
        wanted = max(min(wanted, self._rows_with(SAMPLE_VALUES / NEARLY_ALL)), 4 * self.k, 64)
        return self.n_rows if self.n_rows <= NEARLY_ALL * wanted else int(wanted)

    @property
    def most_rows(self) -> int:
        return int(1.25 * self.last_rows)

    def rows_of_length(self, far_length: float) -> int:
        """`last_rows`, or fewer if half of them are so long that they would outgrow the plan."""
        length = self.n_values / self.n_rows
        allowed = max(self.most_rows * length, _FREE_VALUES) / ((length + far_length) / 2)
        return int(min(self.last_rows, max(allowed, 4 * self.k)))

    def growing_rows(self, last: int) -> list[int]:
        sizes, fewest = [last], max(self.k * np.clip(self._rows_with(2**9), 12, 32), self._rows_with(2**15))
        while sizes[0] // _GROWTH >= fewest:
            sizes.insert(0, sizes[0] // _GROWTH)
        return sizes

    def breaths(self, size: int) -> int:
        """Those that are planned for a sample of this size."""
        return min(round(self._visits / (_SWEEPS_PER_BREATH * size)), _MOST_PLANNED_BREATHS) * (self.k > 1)

    @property
    def worthwhile_gain(self) -> float:
        """The share of the inertia that a breath must save to earn one more."""
        return 0.01 + self.tol / 4

    def sweeps(self, size: int) -> int:
        """The most that end the search."""
        return min(round(1 + self._visits / size), _MOST_SWEEPS)

    @property
    def _visits(self) -> float:
        """To rows, in one stage. Any job may take a moment, and a large one about as long as a pass."""
        passes = np.clip(self._rows_with(48), 0.5, 1.5)
        return float(max(passes * self.n_rows, self._rows_with(2**20)) * self._care)

    @property
    def _care(self) -> float:
        return float((DEFAULT_TOL / self.tol) ** 0.25)

    def _rows_with(self, n_values: float) -> float:
        return n_values / (self.n_values / self.n_rows + _ROW_VALUES)
