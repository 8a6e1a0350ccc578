"""The scikit-learn face of daskkm. Nothing else imports scikit-learn."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags

from daskkm.apply.exemplars import find_exemplars
from daskkm.apply.labels import write_labels
from daskkm.apply.predict import inertia, predict, transform
from daskkm.apply.preview import preview, preview_with_exemplars
from daskkm.io.files.atomic import PathLike
from daskkm.io.source import Source
from daskkm.model.file import load_model, save_model
from daskkm.model.fitted import Model
from daskkm.model.settings import DEFAULT_TOL, Settings
from daskkm.model.space import Metric
from daskkm.solvers.fit import fit
from daskkm.solvers.learning import open_features
from daskkm.views import html, sheets, tables
from daskkm.views.progress import Watcher, watching

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from daskkm.api import types


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means on Dask, for data of any size.

    Every method takes a `Dataset`; the path of Parquet, CSV, a Delta table, .npy or .zarr; a Dask array or
    dataframe; a NumPy array or nested list; a pandas or Polars frame or an Arrow table; a DuckDB relation, a
    Polars lazy frame or an Arrow stream; or an array in Zarr, HDF5, xarray or a memory map.

    A series or an Arrow array is one column, and so is a 1-D Dask array. A fitted model of one feature
    also takes a 1-D NumPy array or a flat list. Work runs on the current `distributed.Client`, or else on
    threads.

    Parameters
    ----------
    n_clusters : int
        The number of clusters, k.
    features : dict, list of str or None
        The columns to cluster, each with a kind or a list of kinds, as in `{"fare": "log", "pickup":
        ["hour", "weekday"]}`. "number" is the value itself, or a time in seconds. "log" is
        sign(x) × log(1 + |x|). "category" is 0 or 1 for each of the 256 commonest values, and for all
        others together. "hour", "weekday" and "month" are points on a circle. Without a kind, text is a
        category. The model keeps what it learns, so later input is raw too.
    feature_weights : dict or None
        What each named column's differences are multiplied by, after scaling.
    init : "auto", "k-means++", "random", "diagonal", array or callable
        "auto" seeds and improves the centres on samples; for one feature it finds the optimum. The others
        are plain starts for Lloyd's algorithm; an array is like `cluster_centers_`, a frame may hold raw
        rows, and a callable is `f(rows, k, random_state)`.
    n_init : int or "auto"
        Restarts; the lowest inertia wins. "auto" is one.
    max_iter : int
        Limit on the iterations over all rows. Reaching it warns.
    tol : float
        Stop when the mean over clusters of weight × move² / inertia is at most this. 0 runs until no
        label changes. The effort of init="auto" follows it, so a larger value is faster throughout.
    metric : "euclidean", "cosine" or callable
        A callable is `f(rows, centers)` and returns a distance matrix. Centres stay means.
    scale : None, "standard" or "robust"
        "standard" clusters z-scores, and "robust" uses the median and the interquartile range. Centres are
        still reported in original units. Categories and points on a circle are never scaled.
    missing : "error", "drop" or "impute"
        What to do with rows that hold a null, NaN or infinite feature. Dropped rows are labelled −1.
        "impute" fills in the fitted median. For a category, null is a value like any other.
    outliers : "keep" or "exclude"
        "exclude" fits without rows beyond p1 or p99 ± 3 × (p99 − p1) in a column. They still get labels.
    memory_limit : int, str or None
        The most that a call on threads adds to the process, such as "2GB". Default: half of what is free.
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
    cluster_centers_ : ndarray of shape (n_clusters, n_encoded)
        Float64, in the encoded columns before scaling, which for plain numbers are the original ones. It is
        read-only. `summary` gives the centres decoded.
    encoded_names_ : ndarray of str
        The columns of `cluster_centers_`, such as "log(fare)" and "payment=card".
    breaks_ : ndarray
        Only for one feature: the borders between the clusters, ascending, in original units. Each lies
        midway between two centres. An empty cluster adds none.
    labels_ : ndarray, Dask array or Dask series
        As `predict` gives for the fitted rows. It is not saved.
    inertia_ : float
        The weighted sum over fitted rows of the squared distance to their centre, or of 1 − cos.
    cluster_sizes_ : ndarray of shape (n_clusters,)
        The rows in each cluster.
    n_iter_ : int
        Iterations over all rows.
    converged_ : bool
        Whether the centres stopped moving before `max_iter`.
    history_ : list
        A step for each iteration, with `iteration`, `inertia` and `shift`.
    n_passes_ : int
        How many times the rows were read from their source or from disk.
    n_missing_, n_outliers_ : int
        Rows that were left out.
    n_imputed_ : int
        Rows in which a median was filled in.
    seed_ : int
        The seed that was used.
    feature_names_in_ : ndarray of str
        The input's columns, if it had names. A vector v gives "v[0]", "v[1]" and so on.
    n_features_in_ : int
        The values in a row of the input.

    Examples
    --------
    >>> model = daskkm.KMeans(6, scale="standard", random_state=0).fit("trips/")
    >>> model.summary()
    >>> model.write_labels("april/", "labels/", keep=["trip_id"])
    """

    _fitted: Model
    _source: Source | None
    _labels: Any

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        features: types.Features = None,
        feature_weights: types.FeatureWeights = None,
        init: types.Init = "auto",
        n_init: int | Literal["auto"] = "auto",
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
    ) -> None:
        self.n_clusters = n_clusters
        self.features = features
        self.feature_weights = feature_weights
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

    def fit(self, X: types.Data, y: object = None, sample_weight: types.Weights = None) -> Self:
        """Find the centres.

        Parameters
        ----------
        X : any input
            The rows to cluster.
        y : None
            Ignored, as for any clustering in scikit-learn.
        sample_weight : str, float, array or None
            A column's name, one weight for all rows or, except for tables in files, one for each row.

        Returns
        -------
        KMeans
            This estimator, fitted.
        """
        settings = self._settings()
        source = open_features(X, settings, sample_weight)
        with self._watching() as observer:
            model, labels = fit(source, settings, observer)
        return self._adopt(model, source, labels)

    def predict(self, X: types.Data) -> types.Labels:
        """Find each row's nearest centre.

        Parameters
        ----------
        X : any input
            Named columns are matched to the model's features by name.

        Returns
        -------
        ndarray, Dask array or Dask series of int32
            −1 for a dropped row. A Dask dataframe or series gives a series on its own partitions and index.
            Parquet, Zarr and Dask arrays give a lazy Dask array, and other input gives NumPy.
        """
        return predict(self._model, self._model.match(X), self.memory_limit)

    def fit_predict(
        self, X: types.Data, y: object = None, sample_weight: types.Weights = None
    ) -> types.Labels:
        """`fit`, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def transform(self, X: types.Data) -> types.Distances:
        """Measure each row's distance to every centre, in the space that was clustered.

        Parameters
        ----------
        X : any input
            Named columns are matched to the model's features by name.

        Returns
        -------
        ndarray, Dask array or Dask dataframe of shape (n_rows, n_clusters)
            Float64, and NaN for a dropped row. Its kind follows the input as for `predict`.
        """
        return transform(self._model, self._model.match(X), self.memory_limit)

    def fit_transform(
        self, X: types.Data, y: object = None, sample_weight: types.Weights = None
    ) -> types.Distances:
        """`fit`, and return `transform(X)`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: types.Data, y: object = None, sample_weight: types.Weights = None) -> float:
        """Measure how well the centres fit these rows.

        Parameters
        ----------
        X : any input
            Named columns are matched to the model's features by name.
        y : None
            Ignored, as for any clustering in scikit-learn.
        sample_weight : str, float, array or None
            A column's name, one weight for all rows or, except for tables in files, one for each row.

        Returns
        -------
        float
            Minus the inertia. Dropped rows are left out. A row beyond the fence counts as if it lay on it.
        """
        return -inertia(self._model, self._model.match(X, weight=sample_weight), self.memory_limit)

    def write_labels(
        self,
        X: types.Data,
        folder: PathLike,
        *,
        keep: Sequence[str] = (),
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> int:
        """Write each row's cluster, distance and source as a folder of Parquet files.

        Parameters
        ----------
        X : any input
            Named columns are matched to the model's features by name.
        folder : path or URL
            It appears whole or not at all.
        keep : list of str
            Columns of X to copy beside the labels.
        overwrite : bool
            Whether to replace labels that daskkm wrote earlier. Other files are never replaced.
        storage_options : dict or None
            Passed to fsspec, for a folder in an object store.

        Returns
        -------
        int
            The number of rows written.
        """
        source = self._model.match(X, keep=keep)
        with self._watching() as watcher, watcher.counting_tasks("Writing labels"):
            return write_labels(
                self._model,
                source,
                folder,
                overwrite=overwrite,
                storage_options=storage_options,
                memory_limit=self.memory_limit,
            ).n_rows

    def summary(self) -> pa.Table:
        """Describe the clusters, without another look at the rows.

        Returns
        -------
        pyarrow.Table
            Each cluster's size, share, spread, centre and traits, in the input's columns and units. The
            metadata tells of rows left out.
        """
        return tables.summary_table(self._model)

    def exemplars(self, X: types.Data, n: int = 5, *, keep: Sequence[str] = ()) -> pa.Table:
        """Find each cluster's rows nearest its centre, in one pass.

        Parameters
        ----------
        X : any input
            Named columns are matched to the model's features by name.
        n : int
            The most rows for each cluster.
        keep : list of str
            Columns of X to show with them.

        Returns
        -------
        pyarrow.Table
            By cluster and distance, with the kept columns, the features and each row's source.
        """
        source = self._model.match(X, keep=keep)
        with self._watching() as watcher, watcher.counting_tasks("Finding exemplars"):
            return tables.exemplar_table(
                self._model, find_exemplars(self._model, source, n, self.memory_limit)
            )

    def plot(
        self, X: types.Data | None = None, *, kind: types.PlotKind = "clusters", ax: Axes | None = None
    ) -> Axes:
        """Draw the model with matplotlib.

        Parameters
        ----------
        X : any input or None
            For "clusters", the rows to show a sample of. By default they are those of the fit, if it read
            Parquet, Zarr or a Dask collection; else only the centres are shown.
        kind : "clusters", "convergence", "sizes" or "profiles"
            The plot.
        ax : matplotlib.axes.Axes or None
            Where to draw; by default in a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from daskkm.views.plots.draw import KINDS, draw_model

        if isinstance(X, str) and X in KINDS:
            raise ValueError(f"The first argument is the data. For that plot, write plot(kind={X!r}).")
        source = self._rows_to_show(X) if kind == "clusters" else None
        return draw_model(
            self._model, kind, preview(self._model, source, self.memory_limit) if source else None, ax
        )

    def report(self, path: PathLike, X: types.Data | None = None, *, keep: Sequence[str] = ()) -> None:
        """Write one HTML page with the summary, all plots and, given rows, exemplars.

        Parameters
        ----------
        path : path
            It replaces only an earlier report or an empty file.
        X : any input or None
            The rows to show, as for `plot`.
        keep : list of str
            Columns of X to show with the exemplars.
        """
        from daskkm.views.report import check_report_path, write_report

        source = self._rows_to_show(X, keep)
        check_report_path(path)
        write_report(
            self._model,
            path,
            preview_with_exemplars(self._model, source, self.memory_limit) if source else None,
        )

    def save(self, path: PathLike) -> None:
        """Write the model as one Parquet file, for `daskkm.load`.

        Parameters
        ----------
        path : path
            A local file. It replaces only a model or an empty file.
        """
        save_model(self._model, path)

    @property
    def cluster_centers_(self) -> np.ndarray:
        """The centres. Sizes, inertia and labels all rest on them, so they cannot be changed."""
        centers = self._model.centers.view()
        centers.flags.writeable = False
        return centers

    @cluster_centers_.setter
    def cluster_centers_(self, centers: np.ndarray) -> None:
        raise AttributeError(
            "cluster_centers_ cannot be changed. To go on from other centres, or to number these in another "
            "order, use KMeans(len(centers), init=centers).fit(X)."
        )

    @property
    def breaks_(self) -> np.ndarray:
        """For one feature: the borders between the clusters, ascending."""
        if (breaks := self._model.breaks) is None:
            n_encoded = len(self.encoded_names_)
            has = f"{n_encoded} features" if n_encoded > 1 else "a function as its metric"
            raise AttributeError(
                f"breaks_ needs a model of one feature and a built-in metric, but this one has {has}."
            )
        return breaks

    @property
    def labels_(self) -> types.Labels:
        """The cluster of each row that `fit` was given."""
        model = self._model.with_missing(self._fitted.space.missing)
        if self._labels is None:
            if self._source is None:
                raise AttributeError(
                    "labels_ is not saved or pickled with a model. Use predict(X) to get labels."
                )
            self._labels = predict(model, self._source, self.memory_limit)
        return self._labels

    @property
    def _model(self) -> Model:
        if "_fitted" not in vars(self):
            raise NotFittedError(
                "This KMeans is not fitted yet. Call fit first, or open a model with daskkm.load."
            )
        return self._fitted.with_missing(self.missing)

    def _rows_to_show(self, X: types.Data | None, keep: Sequence[str] = ()) -> Source | None:
        model, source = self._model, self._source if X is None else X
        if source is None and keep:
            raise ValueError("keep names columns of rows to show, so it needs X.")
        return None if source is None else model.match(source, keep=keep)

    def _watching(self) -> AbstractContextManager[Watcher]:
        return watching(self.progress, _warn, self.callback, self.tol)

    def _settings(self) -> Settings:
        return Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})

    def _adopt(self, model: Model, source: Source | None = None, labels: np.ndarray | None = None) -> Self:
        if source is not None and source.schema.unlearned:
            source = model.match(source)
        if source is not None and source.in_memory:  # Label now: the caller may change the rows later.
            labels = predict(model, source, self.memory_limit) if labels is None else labels
            source = None
        self._fitted, self._source, self._labels = model, source, labels
        self.cluster_sizes_ = model.sizes.copy()
        self.inertia_ = model.inertia
        self.history_ = list(model.history)
        self.n_iter_ = len(model.history)
        self.n_passes_ = model.n_passes
        self.converged_ = model.converged
        self.n_missing_ = model.n_missing
        self.n_outliers_ = model.n_outliers
        self.seed_ = model.seed
        self.n_imputed_ = model.n_imputed
        self.encoded_names_ = np.array(model.feature_names, object)
        self._n_features_out, self.n_features_in_ = len(model.centers), len(names := model.schema.input_names)
        self.__dict__.pop("feature_names_in_", None)
        if model.named:
            self.feature_names_in_ = np.array(names, object)
        return self

    @property
    def _repr_html_(self) -> Callable[[], str]:
        if "_fitted" not in vars(self):
            return super()._repr_html_
        return lambda: html.card(sheets.model_sheet(self._model, sheets.NOTEBOOK_ROWS))

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        if "_fitted" not in vars(self):
            return super()._repr_mimebundle_(include=include, exclude=exclude)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state.get("_source") is not None:  # It and the lazy labels may hold rows or credentials.
            state |= {"_source": None, "_labels": None}
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        return tags


def load(path: PathLike, *, metric: Metric | None = None) -> KMeans:
    """Open a model that `KMeans.save` or `daskkm fit` wrote.

    Parameters
    ----------
    path : path
        The model's file.
    metric : callable or None
        The function that the model was fitted with, if it was. A model file holds no code.

    Returns
    -------
    KMeans
        Fitted, with the parameters of its fit. It has no `labels_`.

    Examples
    --------
    >>> daskkm.load("model.parquet").predict("april/").compute()
    """
    model = load_model(path, metric)
    settings: dict[str, Any] = model.settings | {"metric": model.space.metric, "random_state": model.seed}
    if settings["init"] in ("array", "callable"):  # The start is not stored, so a new fit goes on from here.
        settings["init"] = model.centers.copy()
    return KMeans(**settings)._adopt(model)


def _warn(text: str) -> None:
    warnings.warn(text, ConvergenceWarning, stacklevel=7)
