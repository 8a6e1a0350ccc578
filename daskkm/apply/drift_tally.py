"""What one pass counts of new rows, to hold them against the fitted ones."""

from collections import Counter
from functools import partial
from typing import Self

import numpy as np

from daskkm.apply.survey import Question, Seen, Tally, watched_columns
from daskkm.backends.exact.binned_sums import SUM_BYTES, BinnedSums
from daskkm.backends.exact.distance import Points
from daskkm.backends.exact.histograms import count_below
from daskkm.io.columns import categories
from daskkm.io.columns.schema import Schema
from daskkm.model.baseline import LEVELS
from daskkm.model.fitted import Model
from daskkm.model.moments import Moments
from daskkm.model.terms import narrowed
from daskkm.solvers.categories import COUNT_BYTES, Counts, counts_of

_FLOAT32_ROUNDING = 2.0**-22
_MOST_UNSEEN = 2**10  # distinct values; more are not named


def as_watched(model: Model) -> Model:
    """Sparse rows are held against the fitted ones in their busiest columns alone."""
    return model if (watched := watched_columns(model)) is None else narrowed(model, watched)


def drift_question(model: Model) -> Question:
    model = as_watched(model)
    schema, (k, n_features) = model.schema, model.centers.shape
    moments, numbers = Moments.of(model), schema.gappy
    quantiles = np.empty((0, numbers.sum())) if model.baseline is None else model.baseline.quantiles
    slack = rounding(model, quantiles)
    edges = np.vstack([quantiles - slack, np.nextafter(quantiles + slack, np.inf)]).T.copy()
    frame = np.array([moments.means, units_of(moments)])[:, numbers]
    names = [feature.column for feature in schema.features if feature.kind == "category"]
    n_bytes = SUM_BYTES * (2 * k + n_features * (4 + len(LEVELS))) + len(names) * _MOST_UNSEEN * COUNT_BYTES
    return Question(
        partial(DriftTally, k, schema, model.space.fence, frame, edges, cost_unit(model)), n_bytes, names
    )


def rounding(model: Model, values: np.ndarray) -> np.ndarray:
    """By how much the same values may differ in another float type. A unit vector is rounded as a whole."""
    return _FLOAT32_ROUNDING * (np.ones_like(values) if model.space.cosine else np.abs(values))


def cost_unit(model: Model) -> float:
    return float(model.inertia / model.weights.sum()) or 1.0


def units_of(moments: Moments) -> np.ndarray:
    """What each column is measured in: its deviation, unless it had none."""
    return np.where(moments.deviations > 0, moments.deviations, np.maximum(np.abs(moments.means), 1))


class DriftTally(Tally):
    """The fit knew nothing of its outliers, so unless it says otherwise, a figure is of the rows inside."""

    def __init__(
        self,
        k: int,
        schema: Schema,
        fence: np.ndarray | None,
        frame: np.ndarray,
        edges: np.ndarray,
        unit: float,
    ) -> None:
        """`frame` has the mean and the unit of each column that is no category, and `edges` its quantiles."""
        self._schema, self._fence, self._frame, self._edges = schema, fence, frame, edges
        self._cost_unit = unit
        n_features = len(schema.names)
        self.n_rows = self.n_gappy = self.n_outliers = 0  # of all rows
        self.gaps = np.zeros(n_features, np.int64)  # of all rows
        self.beyond = np.zeros(n_features, np.int64)  # values beyond the fence
        self.sizes = np.zeros(k, np.int64)
        self.costs = BinnedSums.zeros(k, 2)  # and their squares, in `cost_unit`
        self.sums = BinnedSums.zeros(2, n_features)  # of the rows inside, and of the outliers
        self.squares = BinnedSums.zeros(1, len(edges))  # of offsets in the frame
        self.below = np.zeros(edges.shape, np.int64)
        self.others = {  # the values that are none of the model's categories
            feature.column: Counts(Counter(), most=_MOST_UNSEEN)
            for feature in schema.features
            if feature.kind == "category"
        }

    def add(self, seen: Seen) -> None:
        self._count_gaps(seen)
        self._count_others(seen)
        values, clusters, costs = seen.values, seen.clusters, seen.costs
        self.sums.add(seen.outliers, values)
        if self._fence is not None and seen.outliers.any():
            wild, inside = values[seen.outliers], ~seen.outliers
            self.n_outliers += len(wild)
            self.beyond += ((wild < self._fence[0]) | (wild > self._fence[1])).sum(axis=0)
            values, clusters, costs = values[inside], clusters[inside], costs[inside]
        self.sizes += np.bincount(clusters, minlength=len(self.sizes))
        values = values if self._schema.gappy.all() else values.compress(self._schema.gappy, axis=1)
        count_below(Points.of(np.ascontiguousarray(values)).rows, self._edges, self.below)
        with np.errstate(over="ignore"):
            self.costs.add(clusters, np.column_stack([costs, (costs / self._cost_unit) ** 2]))
            self.squares.add(np.zeros_like(clusters), ((values - self._frame[0]) / self._frame[1]) ** 2)

    def absorb(self, other: Self) -> None:
        for name in ("n_rows", "n_gappy", "n_outliers", "gaps", "beyond", "sizes", "below"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for name in ("costs", "sums", "squares"):
            setattr(self, name, getattr(self, name).merge(getattr(other, name)))
        self.others = {column: counts.merge(other.others[column]) for column, counts in self.others.items()}

    def _count_gaps(self, seen: Seen) -> None:
        rows = seen.block.rows
        gappy = np.zeros(len(rows), bool) if seen.usable is None else ~seen.usable
        has_columns = isinstance(rows, np.ndarray) and rows.shape[1] == len(self.gaps)
        if has_columns and not (finite := np.isfinite(rows)).all():
            places, columns = np.divmod(np.flatnonzero(~finite), rows.shape[1])
            self.gaps += np.bincount(columns, minlength=rows.shape[1])
            gappy[places] = True
        self.n_rows, self.n_gappy = self.n_rows + len(rows), self.n_gappy + int(np.count_nonzero(gappy))

    def _count_others(self, seen: Seen) -> None:
        for feature, place in self._schema.placed():
            if feature.kind != "category":
                continue
            if not (chosen := (seen.values[:, place.stop - 1] > 0) & ~seen.outliers).any():
                continue
            texts, entries = categories.entries(categories.coded(seen.column(feature.column)))
            sizes = np.bincount(seen.own(entries)[chosen], minlength=len(texts)).tolist()
            found = counts_of(texts, sizes)
            self.others[feature.column] = self.others[feature.column].merge(found)
