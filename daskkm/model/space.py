"""The space that rows are clustered in: which rows count, and how distance is measured."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskkm.backends.dense.backend import DenseBackend
from daskkm.backends.exact.distance import Points
from daskkm.backends.exact.statistics import column_ranges, inverse_lengths
from daskkm.backends.interface import Backend
from daskkm.backends.numpy import Metric, NumpyBackend
from daskkm.backends.sparse.backend import SparseBackend
from daskkm.backends.sparse.distance import sparse_inverse_lengths
from daskkm.io.chunks import BadRow
from daskkm.sparse_rows import Rows, SparseRows, as_dense, place_of, stored_values

# Sums of weighted squares must stay within float64.
LARGEST_VALUE = 1e120
LARGEST_WEIGHT = 1e40
WEIGHT_RANGE_BITS = 500  # A weight this many halvings below the heaviest counts as zero.

_DROP = 'To leave such rows out, set missing="drop" (--missing drop).'
_COSINE_PER_SQUARE = 0.5  # Between unit vectors, 1 − cos is half the squared distance.


class Admitted(NamedTuple):
    points: Points
    usable: np.ndarray | None  # which of the offered rows these are, unless they are all of them
    ranges: np.ndarray | None  # their `column_ranges`, if known


@dataclass(frozen=True, eq=False)
class Space:
    feature_names: Sequence[str]
    metric: str | Metric = "euclidean"
    missing: str = "error"
    means: np.ndarray | None = None  # with `deviations`, the z-scores or their robust kin
    deviations: np.ndarray | None = None
    fence: np.ndarray | None = None  # (2, d): rows with a value outside are outliers
    feature_weights: np.ndarray | None = None  # what differences are multiplied by after scaling
    medians: np.ndarray | None = None  # what is imputed
    # During a fit, extreme weights are counted in this power of two.
    weight_exponent: int | None = field(default=None, kw_only=True)
    sparse: bool = field(default=False, kw_only=True)  # whether rows and centres are `SparseRows`

    @cached_property
    def scales(self) -> np.ndarray:
        """What a difference in each column is multiplied by. If all are 1, sparse rows have only one."""
        n_ones = 1 if self.sparse else len(self.feature_names)
        weights = np.ones(n_ones) if self.feature_weights is None else self.feature_weights
        return weights if self.deviations is None else weights / self.deviations

    @property
    def backend(self) -> Backend:
        if callable(self.metric):
            return NumpyBackend(self.scales, self.metric, self.coordinates)
        return SparseBackend(self.scales) if self.sparse else DenseBackend(self.scales)

    @property
    def needs_dense_rows(self) -> bool:
        """A user's metric, a fence and medians all look at every column, whether it is stored or not."""
        return callable(self.metric) or self.fence is not None or self.medians is not None

    @property
    def cosine(self) -> bool:
        return self.metric == "cosine"

    @property
    def cost_per_square(self) -> float:
        """From weighted squares to the inertia that users see."""
        return self.weight_unit * (_COSINE_PER_SQUARE if self.cosine else 1.0)

    @property
    def weight_unit(self) -> float:
        return 2.0 ** (self.weight_exponent or 0)

    def admit(self, rows: Rows, weights: np.ndarray | None = None) -> Admitted:
        """Check a block's values, and leave out or refuse the rows that have no place in the space."""
        if weights is not None and not 0 <= weights.min() <= weights.max() <= LARGEST_WEIGHT:
            row = int(np.argmin((weights >= 0) & (weights <= LARGEST_WEIGHT)))
            advice = f"Weights must not be negative, null, NaN or above {LARGEST_WEIGHT:g}."
            raise BadRow(row, f"the weight is {weights[row]}", advice)
        if weights is not None and self.weight_exponent is not None:
            weights = np.ldexp(weights, -self.weight_exponent)
            weights[weights < 2.0**-WEIGHT_RANGE_BITS] = 0
        rows = SparseRows.of(rows) if self.sparse else as_dense(rows)
        ranges, factors, usable = ranges_of(rows), None, None
        if self.missing == "impute" and self.medians is not None and np.isnan(ranges[0]).any():
            rows = _imputed(rows, self.medians, ranges)
        if not np.abs(ranges[:2]).max() <= LARGEST_VALUE:
            usable = self._finite_rows(rows)
        if self.cosine:
            factors = inverse_lengths_of(rows)
            if (zero := np.isinf(factors)).any():
                self._refuse_missing(int(zero.argmax()), "the vector is zero, so it has no direction")
                usable = ~zero if usable is None else usable & ~zero
        points = Points.of(rows, weights, factors)
        return (
            Admitted(points, None, ranges) if usable is None else Admitted(points.take(usable), usable, None)
        )

    def outside(self, rows: np.ndarray) -> np.ndarray:
        """Which rows are outliers."""
        assert self.fence is not None
        flags = np.zeros(len(rows), bool)
        flags[np.flatnonzero((rows < self.fence[0]) | (rows > self.fence[1])) // rows.shape[1]] = True
        return flags

    def onto_fence(self, rows: np.ndarray) -> np.ndarray:
        """With each value that lies beyond the fence moved onto it. Missing values stay."""
        if self.fence is None or not self.outside(rows).any():
            return rows
        return np.where(np.isfinite(rows), np.clip(rows, *self.fence), rows)

    def coordinates(self, rows: Rows) -> Rows:
        """Rows as float64 points of the space: z-scores, unit vectors, or as they are.

        Sparse rows are scaled but not shifted, which changes no distance.
        """
        if isinstance(rows, SparseRows):
            rows = self.as_centers(rows)
            return rows.with_values(rows.values * self.scales.take(rows.columns, mode="clip"))
        points = self.as_centers(rows) if self.means is None else (rows - self.means) / self.deviations
        return points if self.feature_weights is None else points * self.feature_weights

    def as_centers(self, rows: Rows) -> Rows:
        """Centres stay in original units, but have unit length under cosine."""
        if self.sparse or isinstance(rows, SparseRows):
            rows = SparseRows.of(rows)
            factors = np.nan_to_num(inverse_lengths_of(rows), posinf=0.0) if self.cosine else None
            return rows.with_values(
                rows.values if factors is None else rows.values * factors.repeat(rows.lengths)
            )
        centers = np.array(rows, np.float64, order="C")
        if self.cosine:
            centers *= np.nan_to_num(inverse_lengths_of(centers), posinf=0.0)[:, None]
        return centers

    def distances(self, points: Points, centers: np.ndarray) -> np.ndarray:
        """From each row to every centre."""
        return self.to_distances(self.backend.squared_distances(points, centers))

    def to_distances(self, squares: np.ndarray) -> np.ndarray:
        """Turn squares into the distances that users see, in place."""
        return (
            np.multiply(squares, _COSINE_PER_SQUARE, out=squares)
            if self.cosine
            else np.sqrt(squares, out=squares)
        )

    def _finite_rows(self, rows: Rows) -> np.ndarray:
        values = stored_values(rows)
        finite = np.isfinite(values)
        if values.dtype == np.float64 and (huge := finite & (np.abs(values) > LARGEST_VALUE)).any():
            row, column = place_of(rows, at := int(huge.argmax()))
            advice = f"The limit is ±{LARGEST_VALUE:g}. Rescale the column, or make the value null."
            raise BadRow(row, f"column {self.feature_names[column]!r} holds {values.flat[at]:g}", advice)
        row, column = place_of(rows, int(finite.argmin()))
        self._refuse_missing(row, f"column {self.feature_names[column]!r} is null, NaN or infinite")
        if isinstance(rows, SparseRows):
            return ~rows.with_values(~finite.ravel()).any(axis=1)
        return np.asarray(finite.all(axis=1))

    def _refuse_missing(self, row: int, problem: str) -> None:
        if self.missing == "error":
            raise BadRow(row, problem, f'{_DROP} To fill in medians, fit with missing="impute".')
        if self.missing == "impute" and self.medians is None:
            raise BadRow(
                row, problem, f'The model has no medians, as its fit had no missing="impute". {_DROP}'
            )


def ranges_of(rows: Rows) -> np.ndarray:
    """Their `column_ranges`. Sparse rows have one for all that they store, and for zero."""
    if not isinstance(rows, SparseRows):
        return column_ranges(rows)
    least, greatest, finest = column_ranges(stored_values(rows) if len(rows.values) else np.zeros((1, 1)))
    return np.array([np.minimum(least, 0), np.maximum(greatest, 0), finest])


def inverse_lengths_of(rows: Rows) -> np.ndarray:
    if isinstance(rows, SparseRows):
        return sparse_inverse_lengths(rows)
    factors = np.empty(len(rows))
    inverse_lengths(Points.of(rows), factors)
    return factors


def _imputed(rows: np.ndarray, medians: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """A copy with medians in its gaps. The `column_ranges`, which show where those are, are mended."""
    gappy = np.flatnonzero(np.isnan(ranges[0]))
    with np.errstate(over="ignore"):
        rows = rows.astype(rows.dtype if (medians.astype(rows.dtype) == medians).all() else np.float64)
    values = rows.take(gappy, axis=1)
    places, columns = np.divmod(np.flatnonzero(~np.isfinite(values)), len(gappy))
    rows[places, gappy[columns]] = values[places, columns] = medians[gappy[columns]]
    ranges[:, gappy] = column_ranges(values)
    return rows
