"""What to know before trusting a model's clusters."""

import numpy as np

from daskkm.model.fitted import Model
from daskkm.views.insights import HANDFUL, Insights
from daskkm.views.text import counted, label, percent

_NEARLY_ALL = 0.9  # of the variance


def notes_on(insights: Insights) -> list[str]:
    return _Notes(insights).all()


def left_out(model: Model, outliers: bool = True) -> str | None:
    missing = "with a null, NaN or infinite value" + " or a zero vector" * model.space.cosine
    reasons = {missing: model.n_missing, "beyond the outlier fence": model.n_outliers * outliers}
    if not (total := sum(reasons.values())):
        return None
    why = " and ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
    return f"Left out {total:,} of {model.n_rows + model.n_missing + model.n_outliers:,} rows: {why}."


def wild_clusters(insights: Insights) -> str | None:
    if not len(wild := insights.wild):
        return None
    furthest = (np.abs(insights.profiles[wild]) * insights.model.schema.measures).max(axis=0)
    return (
        f"Just {_rows_of(insights.model, wild)} {'lies' if insights.model.sizes[wild].sum() == 1 else 'lie'} "
        f"far from all others, most of all in '{label(insights.names[furthest.argmax()])}'. "
        f"Such wild values are often errors. {_remedy(insights.model)}"
    )


def _rows_of(model: Model, clusters: np.ndarray) -> str:
    listed = ", ".join(map(str, np.sort(clusters)[:8])) + ", …" * (len(clusters) > 8)
    return f"{counted(int(model.sizes[clusters].sum()), 'row')} (cluster{'s' * (len(clusters) > 1)} {listed})"


def _remedy(model: Model) -> str:
    fix = 'outliers="exclude" (--outliers exclude)' if model.space.fence is None else "a filter (--where)"
    return f"To fit without such rows, use {fix}."


class _Notes:
    def __init__(self, insights: Insights) -> None:
        self.insights, self.model = insights, insights.model
        # As they count in distances. Scaling comes first, as a column's own squares can overflow or vanish.
        self._scaled = (insights.moments.deviations * self.model.space.scales) ** 2

    def all(self) -> list[str]:
        # Scaling and fences work on columns, which say little about cosine or a user's own distance.
        advice: list[str | None] = []
        if self.model.space.metric == "euclidean" and self.model.n_rows and not self.insights.has_terms:
            advice = (
                [far] if (far := self._far_rows()) else [wild_clusters(self.insights), self._wide_column()]
            )
        return [note for note in (left_out(self.model), self._imputed(), *advice) if note]

    def _imputed(self) -> str | None:
        n_rows = self.model.n_imputed
        return f"Filled in medians in {counted(n_rows, 'row')} with a missing value." if n_rows else None

    def _far_rows(self) -> str | None:
        model = self.model
        by_size = np.argsort(model.sizes, kind="stable")
        few = by_size[model.sizes[by_size].cumsum() <= HANDFUL * model.n_rows]
        squares = self.insights.shares[:, None] * (self.insights.moments.offsets * model.space.scales) ** 2
        variances = squares.sum(axis=1) + model.inertias / model.weights.sum()
        if not (variances[few].any() and model.schema.measures.any()):
            return None
        few = few[variances[few] >= 0.001 * variances[few].sum()]  # Not those that are merely small.
        by_column = squares[few].sum(axis=0) * model.schema.measures  # No fence keeps out a rare category.
        name = label(self.insights.names[widest := by_column.argmax()])
        if (share := variances[few].sum() / variances.sum()) >= _NEARLY_ALL:
            what = f"the variance, mostly in '{name}',"
        elif self._is_scaled(widest) and (share := by_column[widest] / self._scaled[widest]) >= _NEARLY_ALL:
            what = f"the variance of '{name}'"
        else:
            return None
        return f"{percent(share)} of {what} comes from {_rows_of(model, few)}. {_remedy(model)}"

    def _is_scaled(self, column: np.intp) -> bool:
        return self.model.space.deviations is not None and self._scaled[column] > 0

    def _wide_column(self) -> str | None:
        model, widest = self.model, int(self._scaled.argmax())
        others = np.delete(self._scaled, widest).sum()
        if model.space.deviations is not None or not (others and model.schema.measures[widest]):
            return None
        share = self._scaled[widest] / self._scaled.sum()
        # Groups that lie far apart along one column are still round. Units make each cluster long as well.
        others_within = np.delete(
            self._scaled - (self.insights.moments.between * model.space.scales) ** 2, widest
        ).sum()
        if share < _NEARLY_ALL or others_within >= 0.2 * model.inertia / model.weights.sum():
            return None
        return (
            f"Column '{label(self.insights.names[widest])}' holds {percent(share)} of the variance, so the "
            'others hardly count. To give all an equal say, use scale="standard" (--scale standard).'
        )
