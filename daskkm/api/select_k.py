"""`select_k` and its result: the Python face of choosing k."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from daskkm.api.estimator import KMeans
from daskkm.model.settings import DEFAULT_CRITERION, DEFAULT_TOL
from daskkm.solvers.choosing_k.choice import Choice, Criterion, choose_k
from daskkm.solvers.learning import open_features
from daskkm.views import html, sheets, terminal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from daskkm.api import types
    from daskkm.io.files.atomic import PathLike


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """What `select_k` found.

    Attributes
    ----------
    model : KMeans
        Fitted at `best_k`, on all rows.
    """

    _choice: Choice
    model: KMeans

    @property
    def best_k(self) -> int:
        """The k of the highest merit."""
        return self._choice.best_k

    @property
    def criterion(self) -> str:
        """The name of what it was chosen by."""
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
        """Draw a score against k, with the inertia behind it.

        Parameters
        ----------
        score : str or None
            A column of `table`; by default the criterion.
        ax : matplotlib.axes.Axes or None
            Where to draw; by default in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from daskkm.views.plots.draw import draw_choice

        return draw_choice(self._choice, score, ax)

    def __repr__(self) -> str:
        return terminal.as_text(sheets.choice_sheet(self._choice))

    def _repr_html_(self) -> str:
        return html.card(sheets.choice_sheet(self._choice))


def select_k(
    X: types.Data,
    ks: Iterable[int] = range(2, 21),
    *,
    criterion: Criterion = DEFAULT_CRITERION,
    sample_weight: types.Weights = None,
    features: types.Features = None,
    feature_weights: types.FeatureWeights = None,
    max_iter: int = 300,
    tol: float = DEFAULT_TOL,
    metric: types.MetricChoice = "euclidean",
    scale: types.Scale = None,
    missing: types.Missing = "error",
    outliers: types.Outliers = "keep",
    memory_limit: int | str | None = None,
    checkpoint: PathLike | None = None,
    callback: types.Callback | None = None,
    progress: types.Progress = "auto",
    random_state: types.RandomState = None,
) -> Selection:
    """Score each k, and fit the best.

    Parameters
    ----------
    X : any input
        The rows to cluster.
    ks : iterable of int
        The values to try.
    criterion : "calinski_harabasz", "silhouette", "davies_bouldin" or callable
        A callable is given one row of scores and returns its merit. The highest merit wins, and the
        smallest k among equals.
    sample_weight : str, float, array or None
        As for `KMeans.fit`.
    features, feature_weights
        As for `KMeans`.
    max_iter, tol, metric, scale, missing, outliers, memory_limit, checkpoint, callback, progress
        As for `KMeans`.
    random_state : int, NumPy generator or None
        As for `KMeans`.

    Returns
    -------
    Selection

    Examples
    --------
    >>> selection = daskkm.select_k("trips/", range(2, 21), scale="standard")
    >>> selection.best_k, selection.notes
    """
    estimator = KMeans(
        max_iter=max_iter, tol=tol, metric=metric, scale=scale, missing=missing, outliers=outliers,
        memory_limit=memory_limit, checkpoint=checkpoint, callback=callback, progress=progress,
        random_state=random_state, features=features, feature_weights=feature_weights,
    )  # fmt: skip
    settings = estimator._settings()
    source = open_features(X, settings, sample_weight, flat=True)
    with estimator._watching() as observer:
        choice = choose_k(source, ks, criterion, settings, observer)
    return Selection(choice, estimator.set_params(n_clusters=choice.best_k)._adopt(choice.model, source))
