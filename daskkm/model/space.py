"""The space that rows are clustered in: which rows count, and how distance is measured."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskkm.backends.dense.scans.coarse import with_coarse
from daskkm.backends.dense.scans.nearest import nearest
from daskkm.backends.dense.scans.panels import Panels, Quantizer, pack
from daskkm.backends.exact.distance import Points, distances_to_all, distances_to_own, padded
from daskkm.backends.exact.statistics import column_ranges, inverse_lengths
from daskkm.io.chunks import BadRow

Metric = Callable[[np.ndarray, np.ndarray], np.ndarray]

# Sums of weighted squares must stay within float64.
LARGEST_VALUE = 1e120
LARGEST_WEIGHT = 1e40

_METRIC_VALUES = 2**18  # the largest matrix asked of a user's metric


class Admitted(NamedTuple):
    points: Points
    usable: np.ndarray | None  # which of the offered rows these are, unless they are all of them
    ranges: np.ndarray | None  # their `column_ranges`, if known


@dataclass(frozen=True, eq=False)
class Space:
    feature_names: list[str]
    metric: str | Metric = "euclidean"
    missing: str = "error"
    means: np.ndarray | None = None  # with `deviations`, the z-scores
    deviations: np.ndarray | None = None
    fence: np.ndarray | None = None  # (2, d): rows with a value outside are outliers

    @cached_property
    def scales(self) -> np.ndarray:
        """What a difference in each column is multiplied by."""
        return np.ones(len(self.feature_names)) if self.deviations is None else 1 / self.deviations

    @property
    def cosine(self) -> bool:
        return self.metric == "cosine"

    @property
    def cost_per_square(self) -> float:
        """Between unit vectors, 1 − cos is half the squared distance."""
        return 0.5 if self.cosine else 1.0

    def admit(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Admitted:
        """Check a block's values, and leave out or refuse the rows that have no place in the space."""
        if weights is not None and not 0 <= weights.min() <= weights.max() <= LARGEST_WEIGHT:
            row = int(np.argmin((weights >= 0) & (weights <= LARGEST_WEIGHT)))
            advice = f"Weights must not be negative, null, NaN or above {LARGEST_WEIGHT:g}."
            raise BadRow(row, f"the weight is {weights[row]}", advice)
        ranges, factors, usable = column_ranges(rows), None, None
        if not np.abs(ranges[:2]).max() <= LARGEST_VALUE:
            usable = self._finite_rows(rows)
        if self.cosine:
            factors = np.empty(len(rows))
            inverse_lengths(Points.of(rows), factors)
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

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        """Rows as float64 points of the space: z-scores, unit vectors, or as they are."""
        if self.means is not None:
            return (rows - self.means) / self.deviations
        return self.as_centers(rows)

    def as_centers(self, rows: np.ndarray) -> np.ndarray:
        """Centres stay in original units, but have unit length under cosine."""
        centers = np.array(rows, np.float64, order="C")
        if self.cosine:
            factors = np.empty(len(centers))
            inverse_lengths(Points.of(centers), factors)
            centers *= np.nan_to_num(factors, posinf=0.0)[:, None]
        return centers

    def squared_moves(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """The square of each centre's move."""
        if callable(self.metric):
            pairs = zip(old[:, None], new[:, None], strict=True)
            return np.array([self._ask_metric(a, b)[0, 0] ** 2 if (a != b).any() else 0.0 for a, b in pairs])
        return own_squares(
            Points.of(new), np.arange(len(new), dtype=np.uint32), padded(old), padded(self.scales)
        )

    def pack(
        self,
        centers: np.ndarray,
        order: np.ndarray | None = None,
        ranks: np.ndarray | None = None,
        quantizer: Quantizer | None = None,
    ) -> Panels:
        return with_coarse(pack(centers, self.scales, order, ranks, quantizer))

    def labels(self, points: Points, panels: Panels) -> np.ndarray:
        return self.nearest(points, panels)[0] if callable(self.metric) else nearest(points, panels)

    def nearest(self, points: Points, panels: Panels) -> tuple[np.ndarray, np.ndarray]:
        """Each row's label, and the square of its distance to that centre."""
        if not callable(self.metric):
            labels = nearest(points, panels)
            return labels, own_squares(points, labels, panels.centers, panels.scales)
        centers = panels.centers[:, : len(self.scales)]
        labels, squares = np.empty(len(points.rows), np.uint32), np.empty(len(points.rows))
        step, by_rank = max(1, _METRIC_VALUES // len(centers)), panels.ranks.argsort()
        for start in range(0, len(labels), step):
            span = slice(start, start + step)
            matrix = self._ask_metric(points.rows[span], centers)
            labels[span], squares[span] = by_rank[matrix[:, by_rank].argmin(axis=1)], matrix.min(axis=1) ** 2
        return labels, squares

    def distances(self, points: Points, centers: np.ndarray) -> np.ndarray:
        """From each row to every centre."""
        if callable(self.metric):
            return self._ask_metric(points.rows, centers)
        return self.to_distances(distances_to_all(points, centers, self.scales))

    def to_distances(self, squares: np.ndarray) -> np.ndarray:
        """Turn squares into the distances that users see, in place."""
        return (
            np.multiply(squares, self.cost_per_square, out=squares)
            if self.cosine
            else np.sqrt(squares, out=squares)
        )

    def _ask_metric(self, rows: np.ndarray, centers: np.ndarray) -> np.ndarray:
        assert callable(self.metric)
        matrix = np.asarray(self.metric(self.coordinates(rows), self.coordinates(centers)), np.float64)
        if matrix.shape != (len(rows), len(centers)):
            raise ValueError(
                f"metric(rows, centers) must return one distance for each pair, shape "
                f"{(len(rows), len(centers))}, but it returned shape {matrix.shape}."
            )
        if not np.isfinite(matrix).all():
            raise ValueError("metric(rows, centers) returned a NaN or infinite distance.")
        return matrix

    def _finite_rows(self, rows: np.ndarray) -> np.ndarray:
        finite = np.isfinite(rows)
        if rows.dtype == np.float64 and (huge := finite & (np.abs(rows) > LARGEST_VALUE)).any():
            row, column = divmod(int(huge.argmax()), rows.shape[1])
            advice = f"The limit is ±{LARGEST_VALUE:g}. Rescale the column, or make the value null."
            raise BadRow(row, f"column {self.feature_names[column]!r} holds {rows[row, column]:g}", advice)
        row, column = divmod(int(finite.argmin()), rows.shape[1])
        self._refuse_missing(row, f"column {self.feature_names[column]!r} is null, NaN or infinite")
        return np.asarray(finite.all(axis=1))

    def _refuse_missing(self, row: int, problem: str) -> None:
        if self.missing == "error":
            raise BadRow(row, problem, 'To leave such rows out, set missing="drop" (--missing drop).')


def own_squares(points: Points, labels: np.ndarray, centers: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Each row's squared distance to the centre that its label names. `centers` and `scales` are padded."""
    squares = np.empty(len(points.rows))
    distances_to_own(points, labels, centers, scales, squares)
    return squares
