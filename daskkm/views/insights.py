"""What a model says about its clusters and its data, worked out without another look at the rows."""

from functools import cached_property

import numpy as np

from daskkm.io.columns.schema import Feature
from daskkm.model import terms
from daskkm.model.fitted import Model
from daskkm.model.moments import Moments, legible, mean_costs
from daskkm.views.decoding import position, readable_names
from daskkm.views.text import label

_MOST_TRAITS = 3
_MOST_TOLD_CLUSTERS, _BUSIEST_TERMS = 64, 16
_FAINTEST_TRAIT = 0.25  # standard deviations from the mean
_EVEN_SPLIT = 0.5  # the deviation of a value that half the rows have
_EVEN_CIRCLE = 1.0  # and that of all times alike
HANDFUL = 0.005  # of the rows: well within the 1% that the outlier fence can leave out
_WILD, _MOST_WILD_ROWS = 6, 50  # standard deviations from the mean, and rows in such a cluster


class Insights:
    def __init__(self, model: Model) -> None:
        """Of a model that has terms, only those that tell its clusters apart are looked at one by one."""
        self.whole, self.has_terms = model, terms.has_terms(model)
        self.model = model = terms.narrowed(model, self.columns) if self.has_terms else model
        self.shares = model.weights / (model.weights.sum() or 1)
        self.spreads = as_distances(model, mean_costs(model))  # NaN for an empty cluster
        self.spread = float(as_distances(model, np.divide(model.inertia, model.weights.sum() or np.nan)))
        self.moments = Moments.of(model)
        self._offsets = self.moments.offsets

    @property
    def weighted(self) -> bool:
        return not np.array_equal(self.model.weights, self.model.sizes)

    @cached_property
    def top_terms(self) -> list[list[str]]:
        return terms.top_terms(self.whole, self.whole.for_sparse_rows.centers)

    @cached_property
    def columns(self) -> np.ndarray:
        """Which columns of the whole model those are."""
        heaviest = np.argsort(-self.whole.weights, kind="stable")[:_MOST_TOLD_CLUSTERS]
        telling = [self._telling_terms[cluster] for cluster in heaviest]
        return np.unique(np.concatenate([terms.busiest_columns(self.whole, _BUSIEST_TERMS), *telling]))

    @cached_property
    def _telling_terms(self) -> list[np.ndarray]:
        return terms.telling_columns(self.whole, _MOST_TRAITS)

    @cached_property
    def profiles(self) -> np.ndarray:
        """(k, d): how many standard deviations each cluster's mean is from that of all rows."""
        return self._offsets / np.where(self.moments.deviations > 0, self.moments.deviations, np.inf)

    @cached_property
    def legible(self) -> np.ndarray:
        return legible(self.model) & (not self.has_terms)

    @cached_property
    def names(self) -> list[str]:
        return readable_names(self.model.schema)

    def telling(self, cluster: int, among: np.ndarray | bool = True) -> list[int]:
        """The numbers in a row that set a cluster apart, the most telling first."""
        strengths = self._strengths[cluster] * (self.shares[cluster] > 0) * among
        ranked = np.argsort(-strengths, kind="stable")[:_MOST_TRAITS].tolist()
        return [i for i in ranked if strengths[i] >= _FAINTEST_TRAIT]

    def described(self, cluster: int, among: np.ndarray | bool = True) -> str:
        if self.has_terms:
            return ", ".join(
                label(term, 24) for term in terms.named(self.whole, self._telling_terms[cluster])
            )
        return ", ".join(self._trait(cluster, i) for i in self.telling(cluster, among))

    @cached_property
    def _strengths(self) -> np.ndarray:
        """(k, d): in standard deviations, or the like. A category or a circle has one, the rest being 0."""
        strengths, clusters = np.abs(self.profiles), np.arange(len(self.shares))
        for feature, place in self.model.schema.placed():
            if feature.is_measure:
                continue
            offsets, strengths[:, place] = self._offsets[:, place], 0
            # By its own deviation, a rare value would stand out in any cluster.
            if feature.kind == "category":
                strengths[clusters, place.start + offsets.argmax(axis=1)] = offsets.max(axis=1) / _EVEN_SPLIT
            else:
                points = [position(feature.kind, point) is not None for point in self.model.centers[:, place]]
                strengths[:, place.start] = points * np.hypot(*offsets.T) / _EVEN_CIRCLE
        return strengths

    @cached_property
    def owners(self) -> list[tuple[Feature, slice]]:
        """For each number in a row, its feature and that one's place."""
        return [owner for owner in self.model.schema.placed() for _ in range(owner[0].size)]

    def _trait(self, cluster: int, i: int) -> str:
        (feature, place), center = self.owners[i], self.model.centers[cluster]
        if feature.is_measure:
            return f"{label(self.names[i], 24)} {self.profiles[cluster, i]:+.1f}σ"
        if feature.kind == "category":
            value = label(feature.category_names[i - place.start], 24)
            return f"{label(feature.column, 24)}={value} ({center[i]:.0%})"
        return f"{label(feature.column, 24)} around {position(feature.kind, center[place])}"

    def largest(self, count: int) -> np.ndarray:
        """The numbers of the `count` heaviest clusters, in ascending order."""
        return np.sort(np.argsort(-self.shares, kind="stable")[:count])

    @cached_property
    def wild(self) -> np.ndarray:
        """The clusters that are a handful of rows, far from all others."""
        model = self.model
        is_small = (model.sizes > 0) & (model.sizes <= min(_MOST_WILD_ROWS, HANDFUL * model.n_rows))
        is_small &= not self.has_terms  # Any small cluster lies far out in its own terms.
        return np.flatnonzero(
            is_small & ((np.abs(self.profiles) * model.schema.measures).max(axis=1) >= _WILD)
        )


def as_distances(model: Model, costs: np.ndarray) -> np.ndarray:
    """From `mean_costs` to the typical distance from a row to its centre."""
    return costs if model.space.cosine else np.sqrt(costs)
