"""The k-means estimator, with scikit-learn's interface."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from daskkm.api.hierarchical import HierarchicalKMeans
from daskkm.api.updating import UpdatingMixin
from daskkm.io.files.atomic import PathLike
from daskkm.model.file import load_model
from daskkm.model.settings import DEFAULT_TOL, GIVEN_STARTS
from daskkm.model.space import Metric

if TYPE_CHECKING:
    from daskkm.api import types
    from daskkm.api.fitted import FittedEstimator


class KMeans(UpdatingMixin):
    """k-means on Dask, for data of any size.

    Every method takes a `Dataset`; the path of Parquet, CSV, a Delta table, .npy, .npz or .zarr; a Dask array
    or dataframe; a NumPy array, sparse matrix or nested list; a pandas or Polars frame or an Arrow table; a
    DuckDB relation, a Polars lazy frame or an Arrow stream; or an array in Zarr, HDF5, xarray or a memory
    map. Sparse rows stay sparse.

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
    min_size, max_size : int, float or None
        Bounds on each cluster of the fitted rows. An integer counts rows, and a float is a share of the
        total weight. A row's label is then its least squared distance plus `prices_`, so identical rows stay
        together. Bounds that cannot be met are an error.
    init : "auto", "k-means++", "random", "diagonal", array, callable, fitted model or its path
        "auto" seeds and improves the centres on samples; for one feature it finds the optimum. The others
        are plain starts for Lloyd's algorithm; an array is like `cluster_centers_`, a frame may hold raw
        rows, and a callable is `f(rows, k, random_state)`. A model makes the fit a refresh: it starts at
        the model's centres, and keeps its numbers, names, encodings, scaling and metric.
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
    cluster_names_ : ndarray of str
        As `rename` has set them. A cluster without a name goes by its number.
    prices_ : ndarray of shape (n_clusters,)
        Only with `min_size` or `max_size`: what each cluster adds to a row's squared distance, or to its
        1 − cos. It is above zero for a cluster that turns rows away, and below for one that draws them in.
    encoded_names_ : ndarray of str
        The columns of `cluster_centers_`, such as "log(fare)" and "payment=card".
    breaks_ : ndarray
        Only for one feature: the borders between the clusters, ascending, in original units. Each lies
        midway between two centres, unless prices move it. An empty cluster adds none.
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

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        features: types.Features = None,
        feature_weights: types.FeatureWeights = None,
        min_size: int | float | None = None,
        max_size: int | float | None = None,
        init: types.Init | FittedEstimator = "auto",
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
        self.min_size = min_size
        self.max_size = max_size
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


def load(path: PathLike, *, metric: Metric | None = None) -> KMeans | HierarchicalKMeans:
    """Open a model that `save` or `daskkm fit` wrote.

    Parameters
    ----------
    path : path
        The model's file.
    metric : callable or None
        The function that the model was fitted with, if it was. A model file holds no code.

    Returns
    -------
    KMeans or HierarchicalKMeans
        Fitted, with the parameters of its fit. It has no `labels_`.

    Examples
    --------
    >>> daskkm.load("model.parquet").predict("april/").compute()
    """
    model = load_model(path, metric)
    settings: dict[str, Any] = model.settings | {"metric": model.space.metric, "random_state": model.seed}
    if model.tree:
        del settings["init"]
        return HierarchicalKMeans(**settings)._adopt(model)
    if settings["init"] in GIVEN_STARTS:  # The start is not stored, so a new fit goes on from here.
        is_refreshed, settings["init"] = settings["init"] == "model", model.centers.copy()
        if is_refreshed:
            settings["init"] = KMeans(**settings)._adopt(model)
    return KMeans(**settings)._adopt(model)
