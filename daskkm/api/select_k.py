"""`select_k` and its result: the Python face of choosing k."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from daskkm.api.estimator import KMeans
from daskkm.io.opening import open_source
from daskkm.model.settings import DEFAULT_CRITERION
from daskkm.solvers.choosing_k.choice import Choice, Criterion, choose_k
from daskkm.views import html, sheets, terminal

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """What `select_k` found."""

    _choice: Choice
    model: KMeans  # fitted at best_k, on all rows

    @property
    def best_k(self) -> int:
        return self._choice.best_k

    @property
    def criterion(self) -> str:
        return self._choice.criterion

    @property
    def notes(self) -> list[str]:
        """Reasons to doubt `best_k`."""
        return self._choice.notes

    @property
    def table(self) -> pa.Table:
        """One row of scores for each k."""
        return pa.Table.from_pylist([score._asdict() for score in self._choice.scores])

    def plot(self, score: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw a column of `table` against k, by default the criterion, with the inertia behind it."""
        from daskkm.views.plots.draw import draw_choice

        return draw_choice(self._choice, score, ax)

    def __repr__(self) -> str:
        return terminal.as_text(sheets.choice_sheet(self._choice))

    def _repr_html_(self) -> str:
        return html.card(sheets.choice_sheet(self._choice))


def select_k(
    X: Any,
    ks: Iterable[int] = range(2, 21),
    *,
    criterion: Criterion = DEFAULT_CRITERION,
    sample_weight: Any = None,
    **options: Any,
) -> Selection:
    """Score each k in `ks`, and fit the best. `options` are those of `KMeans`.

    `criterion` is "calinski_harabasz", "silhouette", "davies_bouldin", or a function that is given one
    row of scores and returns its merit. The highest merit wins, and the smallest k among equals.
    """
    if "n_clusters" in options:
        raise ValueError("select_k chooses n_clusters itself. Give the values to try as ks.")
    estimator, source = KMeans(**options), open_source(X, weight=sample_weight)
    with estimator._watching() as observer:
        choice = choose_k(source, ks, criterion, estimator._settings(), observer)
    return Selection(choice, estimator.set_params(n_clusters=choice.best_k)._adopt(choice.model, source))
