"""What a model says about its clusters and its data, worked out without another look at the rows."""

from functools import cached_property

import numpy as np

from daskkm.io.columns.schema import Feature
from daskkm.model.fitted import Model
from daskkm.views.decoding import position, readable_names
from daskkm.views.text import counted, label, percent

_MOST_TRAITS = 3
_FAINTEST_TRAIT = 0.25  # standard deviations from the mean
_EVEN_SPLIT, _EVEN_CIRCLE = (
    0.5,
    1.0,
)  # the deviations of a value that half the rows have, and of all times alike
_NEARLY_ALL = 0.9  # of the variance
_HANDFUL = 0.005  # of the rows: well within the 1% that the outlier fence can leave out


class Insights:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.shares = model.weights / model.weights.sum()
        with np.errstate(invalid="ignore"):
            costs = model.inertias / model.weights
        # The typical distance from a row to its centre. NaN for an empty cluster.
        self.spreads = costs if model.space.cosine else np.sqrt(costs)

        # A mean of unit vectors is as long as their mean cosine to it.
        means = model.centers * (1 - np.nan_to_num(costs))[:, None] if model.space.cosine else model.centers
        offsets = means - means[self.shares.argmax()]  # This keeps a constant column at exactly 0.
        self._offsets = offsets - self.shares @ offsets
        self._between = self.shares @ self._offsets**2
        # A sample can miss the far rows that the centres know of.
        self._variances = np.maximum(model.spreads**2, self._between)
        self._scaled = self._variances * model.space.scales**2  # as they count in distances

    @property
    def weighted(self) -> bool:
        return not np.array_equal(self.model.weights, self.model.sizes)

    @cached_property
    def profiles(self) -> np.ndarray:
        """(k, d): how many standard deviations each cluster's mean is from that of all rows."""
        return self._offsets / np.sqrt(np.where(self._variances > 0, self._variances, np.inf))

    @cached_property
    def names(self) -> list[str]:
        return readable_names(self.model.schema)

    def described(self, cluster: int) -> str:
        """The features that set a cluster apart, the most telling first."""
        strengths = self._strengths[cluster] * (self.shares[cluster] > 0)
        telling = np.argsort(-strengths, kind="stable")[:_MOST_TRAITS]
        return ", ".join(self._trait(cluster, i) for i in telling if strengths[i] >= _FAINTEST_TRAIT)

    @cached_property
    def _strengths(self) -> np.ndarray:
        """(k, d): in standard deviations, or the like. A category or a circle has one, the rest being 0."""
        strengths, clusters = np.abs(self.profiles), np.arange(len(self.shares))
        for feature, place in self.model.schema.placed():
            if feature.is_measure:
                continue
            offsets, strengths[:, place] = self._offsets[:, place], 0
            if (
                feature.kind == "category"
            ):  # By its own deviation, a rare value would stand out in any cluster.
                strengths[clusters, place.start + offsets.argmax(axis=1)] = offsets.max(axis=1) / _EVEN_SPLIT
            else:
                points = [position(feature.kind, point) is not None for point in self.model.centers[:, place]]
                strengths[:, place.start] = points * np.hypot(*offsets.T) / _EVEN_CIRCLE
        return strengths

    @cached_property
    def _owners(self) -> list[tuple[Feature, slice]]:
        """For each number in a row, its feature and that one's place."""
        return [owner for owner in self.model.schema.placed() for _ in range(owner[0].size)]

    def _trait(self, cluster: int, i: int) -> str:
        (feature, place), center = self._owners[i], self.model.centers[cluster]
        if feature.is_measure:
            return f"{label(self.names[i], 24)} {self.profiles[cluster, i]:+.1f}σ"
        if feature.kind == "category":
            value = label(feature.category_names[i - place.start], 24)
            return f"{label(feature.column, 24)}={value} ({center[i]:.0%})"
        return f"{label(feature.column, 24)} around {position(feature.kind, center[place])}"

    def largest(self, count: int) -> np.ndarray:
        """The numbers of the `count` heaviest clusters, in ascending order."""
        return np.sort(np.argsort(-self.shares, kind="stable")[:count])

    @property
    def notes(self) -> list[str]:
        """What to know before trusting the clusters."""
        # Scaling and fences work on columns, which say little about cosine or a user's own distance.
        advice = (self._far_rows() or self._wide_column()) if self.model.space.metric == "euclidean" else None
        return [note for note in (self._left_out(), self._imputed(), advice) if note]

    def _left_out(self) -> str | None:
        model = self.model
        missing = "with a null, NaN or infinite value" + " or a zero vector" * model.space.cosine
        reasons = {missing: model.n_missing, "beyond the outlier fence": model.n_outliers}
        if not (total := sum(reasons.values())):
            return None
        why = " and ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
        return f"Left out {total:,} of {model.n_rows + total:,} rows: {why}."

    def _imputed(self) -> str | None:
        n_rows = self.model.n_imputed
        return f"Filled in medians in {counted(n_rows, 'row')} with a missing value." if n_rows else None

    def _far_rows(self) -> str | None:
        model = self.model
        by_size = np.argsort(model.sizes, kind="stable")
        few = by_size[model.sizes[by_size].cumsum() <= _HANDFUL * model.n_rows]
        squares = self.shares[:, None] * (self._offsets * model.space.scales) ** 2
        variances = squares.sum(axis=1) + model.inertias / model.weights.sum()
        if not (variances[few].any() and model.schema.measures.any()):
            return None
        few = few[variances[few] >= 0.001 * variances[few].sum()]  # Not those that are merely small.
        by_column = squares[few].sum(axis=0) * model.schema.measures  # No fence keeps out a rare category.
        name = label(self.names[widest := by_column.argmax()])
        if (share := variances[few].sum() / variances.sum()) >= _NEARLY_ALL:
            what = f"the variance, mostly in '{name}',"
        elif self._is_scaled(widest) and (share := by_column[widest] / self._scaled[widest]) >= _NEARLY_ALL:
            what = f"the variance of '{name}'"
        else:
            return None
        fix = 'outliers="exclude" (--outliers exclude)' if model.space.fence is None else "a filter (--where)"
        clusters = ", ".join(map(str, np.sort(few)[:8])) + ", …" * (len(few) > 8)
        return (
            f"{percent(share)} of {what} comes from "
            f"{counted(int(model.sizes[few].sum()), 'row')} (cluster{'s' * (len(few) > 1)} {clusters}). "
            f"To fit without such rows, use {fix}."
        )

    def _is_scaled(self, column: np.intp) -> bool:
        return self.model.space.deviations is not None and self._scaled[column] > 0

    def _wide_column(self) -> str | None:
        model, widest = self.model, int(self._scaled.argmax())
        others = np.delete(self._scaled, widest).sum()
        if model.space.deviations is not None or not (others and model.schema.measures[widest]):
            return None
        share = self._scaled[widest] / self._scaled.sum()
        # Groups that lie far apart along one column are still round. Units make each cluster long as well.
        others_within = np.delete((self._variances - self._between) * model.space.scales**2, widest).sum()
        if share < _NEARLY_ALL or others_within >= 0.2 * model.inertia / model.weights.sum():
            return None
        return (
            f"Column '{label(self.names[widest])}' holds {percent(share)} of the variance, so the "
            'others hardly count. To give all an equal say, use scale="standard" (--scale standard).'
        )
