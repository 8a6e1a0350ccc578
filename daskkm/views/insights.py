"""What a model says about its clusters and its data, worked out without another look at the rows."""

from functools import cached_property

import numpy as np

from daskkm.model.fitted import Model
from daskkm.views.text import counted, label, percent

_MOST_TRAITS = 3
_FAINTEST_TRAIT = 0.25  # standard deviations from the mean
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

    @property
    def weighted(self) -> bool:
        return not np.array_equal(self.model.weights, self.model.sizes)

    @cached_property
    def profiles(self) -> np.ndarray:
        """(k, d): how many standard deviations each cluster's mean is from that of all rows."""
        return self._offsets / np.sqrt(np.where(self._variances > 0, self._variances, np.inf))

    def traits(self, cluster: int) -> list[tuple[str, float]]:
        """The features that set a cluster apart, the most telling first, with their `profiles` values."""
        profile = self.profiles[cluster] * (self.shares[cluster] > 0)
        telling = np.argsort(-np.abs(profile), kind="stable")[:_MOST_TRAITS]
        names = self.model.feature_names
        return [(names[i], float(profile[i])) for i in telling if abs(profile[i]) >= _FAINTEST_TRAIT]

    def described(self, cluster: int) -> str:
        return ", ".join(f"{label(name, 24)} {score:+.1f}σ" for name, score in self.traits(cluster))

    def largest(self, count: int) -> np.ndarray:
        """The numbers of the `count` heaviest clusters, in ascending order."""
        return np.sort(np.argsort(-self.shares, kind="stable")[:count])

    @property
    def notes(self) -> list[str]:
        """What to know before trusting the clusters."""
        # Scaling and fences work on columns, which say little about cosine or a user's own distance.
        advice = (self._far_rows() or self._wide_column()) if self.model.space.metric == "euclidean" else None
        return [note for note in (self._left_out(), advice) if note]

    def _left_out(self) -> str | None:
        model = self.model
        missing = "with a null, NaN or infinite value" + " or a zero vector" * model.space.cosine
        reasons = {missing: model.n_missing, "beyond the outlier fence": model.n_outliers}
        if not (total := sum(reasons.values())):
            return None
        why = " and ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
        return f"Left out {total:,} of {model.n_rows + total:,} rows: {why}."

    def _far_rows(self) -> str | None:
        model = self.model
        by_size = np.argsort(model.sizes, kind="stable")
        few = by_size[model.sizes[by_size].cumsum() <= _HANDFUL * model.n_rows]
        squares = self.shares[:, None] * (self._offsets * model.space.scales) ** 2
        variances = squares.sum(axis=1) + model.inertias / model.weights.sum()
        if not variances[few].any():
            return None
        few = few[variances[few] >= 0.001 * variances[few].sum()]  # Not those that are merely small.
        by_column = squares[few].sum(axis=0)
        name = label(model.feature_names[by_column.argmax()])
        if (share := variances[few].sum() / variances.sum()) >= _NEARLY_ALL:
            what = f"the variance, mostly in '{name}',"
        elif model.space.deviations is not None and (share := by_column.max()) >= _NEARLY_ALL:
            what = f"the variance of '{name}'"  # which is 1, as it is scaled
        else:
            return None
        fix = 'outliers="exclude" (--outliers exclude)' if model.space.fence is None else "a filter (--where)"
        clusters = ", ".join(map(str, np.sort(few)[:8])) + ", …" * (len(few) > 8)
        return (
            f"{percent(share)} of {what} comes from "
            f"{counted(int(model.sizes[few].sum()), 'row')} (cluster{'s' * (len(few) > 1)} {clusters}). "
            f"To fit without such rows, use {fix}."
        )

    def _wide_column(self) -> str | None:
        model, widest = self.model, int(self._variances.argmax())
        others = np.delete(self._variances, widest).sum()
        if model.space.deviations is not None or not others:
            return None
        share = self._variances[widest] / self._variances.sum()
        # Groups that lie far apart along one column are still round. Units make each cluster long as well.
        others_within = np.delete(self._variances - self._between, widest).sum()
        if share < _NEARLY_ALL or others_within >= 0.2 * model.inertia / model.weights.sum():
            return None
        return (
            f"Column '{label(model.feature_names[widest])}' holds {percent(share)} of the variance, so the "
            'others hardly count. To give all an equal say, use scale="standard" (--scale standard).'
        )
