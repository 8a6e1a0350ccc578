"""The figures that tables and reports show of the clusters on some rows."""

import numpy as np

from daskkm.apply.column_tallies import Categories
from daskkm.apply.summary import Summary
from daskkm.io.columns.schema import NULL
from daskkm.model.fitted import Model
from daskkm.views.insights import Insights
from daskkm.views.notes import left_out, notes_on, wild_clusters
from daskkm.views.text import counted, label


class Overview:
    """The figures of a summary, each with an entry for each cluster and a last one for all."""

    def __init__(self, summary: Summary) -> None:
        self.summary, self.model = summary, summary.clusters
        self.insights = insights = Insights(self.model)
        self.sizes = np.append(summary.sizes, summary.sizes.sum())
        self.shares = self.sizes / (self.sizes[-1] or np.nan)
        self.spreads = np.append(insights.spreads, insights.spread)
        self.centers = np.vstack(
            [insights.model.centers, insights.model.space.as_centers(insights.moments.means[None])]
        )
        self.has_center = np.append(self.model.sizes, self.model.n_rows) > 0

    @property
    def notes(self) -> list[str]:
        model, notes = self.model, [left_out(self.model, outliers=False)]
        if model.n_outliers:
            notes.append(
                f"Outliers ({counted(model.n_outliers, 'row')}) are left out of the features' centres and "
                "the spreads, and count in all other figures."
            )
        notes.append(wild_clusters(self.insights))
        notes += [
            f"'{label(column.feature.column)}' has no value that is both short and common."
            for column in self.summary.columns
            if isinstance(column, Categories) and not column.counts[-1] and self.sizes[-1]
        ]
        return [note for note in notes if note]

    @property
    def n_rows(self) -> int:
        return int(self.sizes[-1]) + self.model.n_missing

    def value_shares(self, column: Categories, cluster: int) -> list[tuple[str, float]]:
        """The commonest first."""
        size = self.sizes[cluster]
        return [(NULL if value is None else value, count / size) for value, count in column.counts[cluster]]


class FitOverview(Overview):
    """Of the fitted rows, for when there are no others."""

    def __init__(self, model: Model) -> None:
        super().__init__(Summary(model, model.sizes, []))
        self.has_center[:-1] = True

    @property
    def notes(self) -> list[str]:
        return notes_on(self.insights)
