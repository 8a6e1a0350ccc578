"""What one look at all rows tells. Every fact here is the same however the rows are split."""

from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.statistics import checksum, lowest_bit
from daskkm.backends.exact.sums import Grid
from daskkm.backends.sparse.distance import SparsePoints, sparse_checksum
from daskkm.engine.batches import Batch
from daskkm.model.space import ranges_of
from daskkm.simd.vectors import EXACT_LANES
from daskkm.sparse_rows import SparseRows

_UNIT_VECTOR_BITS = 56  # Sums keep this much of a unit vector's coordinates, which are rounded already.


class Statistics(NamedTuple):
    n_rows: int
    n_weighty: int  # rows whose weight is above zero; the ranges are of these
    least: np.ndarray
    greatest: np.ndarray
    finest: np.ndarray  # no value of the column has a bit below this
    heaviest: float  # 0 for rows without weights
    weight_bit: int  # every weight is a whole multiple of 2 to this power
    octaves: np.ndarray  # by exponent, the sum of the weights' leading bits
    checksum: int
    n_values: int = 0  # that sparse rows store. Those have one range for all their columns.

    @classmethod
    def of(cls, batch: Batch, with_checksum: bool) -> "Statistics":
        rows, weights, _ = batch.points
        ranges = batch.ranges
        if weights.size and not weights.all():
            rows, ranges = rows[weights > 0], None
        least, greatest, smallest = ranges_of(rows) if ranges is None else ranges
        return cls(
            batch.n_rows,
            len(rows),
            least,
            greatest,
            smallest * (np.finfo(rows.dtype).eps / 2),
            float(weights.max(initial=0)),
            lowest_bit(weights) if weights.size else 0,
            _octaves(weights),
            _checksum(batch) if with_checksum else 0,
            len(rows.values) if isinstance(rows, SparseRows) else 0,
        )

    def merge(self, other: "Statistics") -> "Statistics":
        return Statistics(
            self.n_rows + other.n_rows,
            self.n_weighty + other.n_weighty,
            np.minimum(self.least, other.least),
            np.maximum(self.greatest, other.greatest),
            np.minimum(self.finest, other.finest),
            max(self.heaviest, other.heaviest),
            min(self.weight_bit, other.weight_bit),
            self.octaves + other.octaves,
            (self.checksum + other.checksum) % 2**64,
            self.n_values + other.n_values,
        )

    @property
    def total_weight(self) -> float:
        """To about one part in a million."""
        if not self.heaviest:
            return self.n_weighty
        return float(np.ldexp(self.octaves, np.arange(2048, dtype=np.int32) - 1043).sum())

    def grid(self, cosine: bool) -> Grid:
        """Limbs that hold every weighted value whole."""
        if cosine:
            return self.grid_between(np.full(len(self.least), 1.5), _UNIT_VECTOR_BITS)
        top = np.frexp(np.maximum(-self.least, self.greatest))[1]
        bottom = np.frexp(np.clip(self.finest, 5e-324, 1e300))[1] - 1
        return self._weighted_grid(top, np.minimum(bottom, top))

    def grid_between(self, bounds: np.ndarray, bits: int) -> Grid:
        """Limbs for values within ±bounds, kept to `bits` bits below them."""
        top = np.frexp(bounds)[1]
        return self._weighted_grid(top, top - bits)

    def _weighted_grid(self, top: np.ndarray, bottom: np.ndarray) -> Grid:
        if self.heaviest:  # The weights' own sum takes one more vector.
            weight_top, n_lanes = np.frexp(self.heaviest)[1], -len(top) % EXACT_LANES
            top = np.concatenate([top, np.zeros(n_lanes + EXACT_LANES, int)]) + weight_top
            bottom = np.concatenate([bottom, np.zeros(n_lanes + EXACT_LANES, int)]) + self.weight_bit
        return Grid.spanning(top, bottom, self.n_rows)


def _checksum(batch: Batch) -> int:
    if isinstance(batch.points.rows, SparseRows):
        return int(sparse_checksum(SparsePoints.of(batch.points), batch.numbers))
    return int(checksum(batch.points, batch.numbers))


def _octaves(weights: np.ndarray) -> np.ndarray:
    if not weights.size:
        return np.zeros(0, np.int64)
    patterns = weights[weights > 0].view(np.int64)
    return np.bincount(patterns >> 52, patterns >> 32 & 2**20 - 1 | 2**20, 2048).astype(np.int64)
