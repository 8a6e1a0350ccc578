"""The scikit-learn face of daskkm. Nothing else imports scikit-learn."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags

from daskkm.apply import predict as labelling
from daskkm.apply.exemplars import find_exemplars
from daskkm.io.files.atomic import PathLike
from daskkm.io.opening import open_source
from daskkm.io.source import Source
from daskkm.model.file import load_model, save_model
from daskkm.model.fitted import Model
from daskkm.model.settings import DEFAULT_TOL, Settings
from daskkm.model.space import Metric
from daskkm.solvers.fit import Event, fit
from daskkm.views import html, sheets, tables
from daskkm.views.progress import Watcher, watching

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means on Dask, for data of any size.

    Every method takes a `Dataset`, a Parquet path, a Dask array or dataframe, a NumPy array or nested
    list, a pandas or Polars frame, or an Arrow table. Work runs on the current `distributed.Client`, or
    else on threads. Per-row results are NumPy arrays for input in memory, and lazy Dask arrays otherwise.

    Parameters
    ----------
    n_clusters : int
    init : "auto", "k-means++", "random", "diagonal", array or callable
        "auto" seeds and improves the centres on samples. The others are plain starts for Lloyd's
        algorithm; an array is in original units, and a callable is `f(rows, k, random_state)`.
    n_init : int or "auto"
        Restarts; the lowest inertia wins. "auto" is one.
    max_iter : int
        Limit on the iterations over all rows. Reaching it warns.
    tol : float
        Stop when the mean over clusters of weight × move² / inertia is at most this. 0 runs until no
        label changes. The effort of init="auto" follows it, so a larger value is faster throughout.
    metric : "euclidean", "cosine" or callable
        A callable is `f(rows, centers)` and returns a distance matrix. Centres stay means.
    scale : None or "standard"
        "standard" clusters z-scores. Centres are still reported in original units.
    missing : "error" or "drop"
        What to do with rows that hold a null, NaN or infinite feature. Dropped rows are labelled −1.
    outliers : "keep" or "exclude"
        "exclude" fits without rows beyond p1 or p99 ± 3 × (p99 − p1) in a column. They still get labels.
    memory_limit : int, str or None
        The most that a local fit adds to the process, such as "2GB". Default: half of what is available.
    checkpoint : path or None
        State is saved here as the fit goes, and the same call resumes from it.
    callback : callable or None
        `f(event)` after each iteration, with `event.iteration`, `.centers`, `.inertia` and `.shift`.
    progress : "auto" or bool
        "auto" shows progress on a terminal or in a notebook only.
    random_state : int, NumPy generator or None
        The seed that was used is kept as `seed_`.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, cluster_sizes_, n_iter_, n_passes_, converged_, history_,
    n_missing_, n_outliers_, seed_, feature_names_in_, n_features_in_
    """

    _fitted: Model
    _source: Source | None
    _labels: Any

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = DEFAULT_TOL,
        metric: str | Metric = "euclidean",
        scale: str | None = None,
        missing: str = "error",
        outliers: str = "keep",
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
        callback: Callable[[Event], Any] | None = None,
        progress: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.metric = metric
        self.scale = scale
        self.missing = missing
        self.outliers = outliers
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.callback = callback
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres. `sample_weight` is a column's name or, except for Parquet, an array."""
        settings, source = self._settings(), open_source(X, weight=sample_weight)
        with self._watching() as observer:
            model, labels = fit(source, settings, observer)
        return self._adopt(model, source, labels)

    def predict(self, X: Any) -> Any:
        """Each row's nearest centre, or −1 for a dropped row."""
        return labelling.predict(self._model, self._model.match(X))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).labels_

    def transform(self, X: Any) -> Any:
        """Each row's distance to every centre, in the space that was clustered."""
        return labelling.transform(self._model, self._model.match(X))

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X, without the rows that a fit would leave out."""
        return -labelling.inertia(self._model, self._model.match(X, weight=sample_weight), self.memory_limit)

    def write_labels(
        self, X: Any, folder: PathLike, *, keep: Sequence[str] = (), overwrite: bool = False, **options: Any
    ) -> int:
        """Write each row's cluster, distance and `keep` columns as Parquet. Returns the number of rows.

        `storage_options` are for a folder in an object store.
        """
        source = self._model.match(X, keep=keep)
        with self._watching() as watcher, watcher.counting_tasks("Writing labels"):
            return labelling.write(self._model, source, folder, overwrite=overwrite, **options)

    def summary(self) -> pa.Table:
        """Each cluster's size, share, spread, centre and traits. The metadata tells of rows left out."""
        return tables.summary_table(self._model)

    def exemplars(self, X: Any, n: int = 5, *, keep: Sequence[str] = ()) -> pa.Table:
        """Each cluster's `n` rows of X nearest its centre, with their `keep` columns and their source."""
        source = self._model.match(X, keep=keep)
        with self._watching() as watcher, watcher.counting_tasks("Finding exemplars"):
            return tables.exemplar_table(self._model, find_exemplars(self._model, source, n))

    def plot(self, X: Any = None, *, kind: str = "clusters", ax: Axes | None = None) -> Axes:
        """Draw "clusters", "convergence", "sizes" or "profiles".

        "clusters" shows a sample of X, by default the Parquet or Dask data of the fit; else centres only.
        """
        from daskkm.views.plots.draw import KINDS, draw_model

        if isinstance(X, str) and X in KINDS:
            raise ValueError(f"The first argument is the data. For that plot, write plot(kind={X!r}).")
        return draw_model(self._model, kind, self._rows_to_show(X), self.memory_limit, ax)

    def report(self, path: PathLike, X: Any = None, *, keep: Sequence[str] = ()) -> None:
        """Write one HTML page with the summary, all plots and, given rows as for `plot`, exemplars."""
        from daskkm.views.report import write_report

        write_report(self._model, path, self._rows_to_show(X, keep), self.memory_limit)

    def save(self, path: PathLike) -> None:
        """Write the model as one Parquet file, for `daskkm.load`."""
        save_model(self._model, path)

    @property
    def labels_(self) -> Any:
        """The cluster of each row that `fit` was given."""
        model = self._model.with_missing(self._fitted.space.missing)
        if self._labels is None:
            if self._source is None:
                raise AttributeError(
                    "labels_ is not saved or pickled with a model. Use predict(X) to get labels."
                )
            self._labels = labelling.predict(model, self._source)
        return self._labels

    @property
    def _model(self) -> Model:
        if "_fitted" not in vars(self):
            raise NotFittedError(
                "This KMeans is not fitted yet. Call fit first, or open a model with daskkm.load."
            )
        return self._fitted.with_missing(self.missing)

    def _rows_to_show(self, X: Any, keep: Sequence[str] = ()) -> Source | None:
        model, source = self._model, self._source if X is None else X
        if source is None and keep:
            raise ValueError("keep names columns of rows to show, so it needs X.")
        return None if source is None else model.match(source, keep=keep)

    def _watching(self) -> AbstractContextManager[Watcher]:
        return watching(self.progress, _warn, self.callback, self.tol)

    def _settings(self) -> Settings:
        return Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})

    def _adopt(self, model: Model, source: Source | None = None, labels: np.ndarray | None = None) -> Self:
        if source is not None and source.in_memory:  # Label now: the caller may change the rows later.
            labels = labelling.predict(model, source) if labels is None else labels
            source = None
        self._fitted, self._source, self._labels = model, source, labels
        self.cluster_centers_ = model.centers
        self.cluster_sizes_ = model.sizes
        self.inertia_ = model.inertia
        self.history_ = model.history
        self.n_iter_ = len(model.history)
        self.n_passes_ = model.n_passes
        self.converged_ = model.converged
        self.n_missing_ = model.n_missing
        self.n_outliers_ = model.n_outliers
        self.seed_ = model.seed
        self._n_features_out, self.n_features_in_ = model.centers.shape
        self.__dict__.pop("feature_names_in_", None)
        if model.named:
            self.feature_names_in_ = np.array(model.feature_names, object)
        return self

    @property
    def _repr_html_(self) -> Callable[[], str]:
        if "_fitted" not in vars(self):
            return super()._repr_html_
        return lambda: html.card(sheets.model_sheet(self._model, sheets.NOTEBOOK_ROWS))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if "_fitted" not in vars(self):
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state.get("_source") is not None:  # It and the lazy labels may hold rows or credentials.
            state |= {"_source": None, "_labels": None}
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags


def load(path: PathLike, *, metric: Metric | None = None) -> KMeans:
    """Open a saved model. One that was fitted with a function as its metric needs that function again."""
    model = load_model(path, metric)
    settings: dict[str, Any] = model.settings | {"metric": model.space.metric, "random_state": model.seed}
    if settings["init"] in ("array", "callable"):  # The start is not stored, so a new fit goes on from here.
        settings["init"] = model.centers.copy()
    return KMeans(**settings)._adopt(model)


def _warn(text: str) -> None:
    warnings.warn(text, ConvergenceWarning, stacklevel=7)
