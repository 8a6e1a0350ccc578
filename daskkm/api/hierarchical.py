"""The estimator for a tree of clusters."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from daskkm.api.base import BaseKMeans
from daskkm.apply.predict import predict, predict_nearest
from daskkm.backends.trees.tree import Tree, leaf_mask
from daskkm.io.files.atomic import PathLike
from daskkm.model.settings import DEFAULT_TOL, Settings, check_branching, check_count
from daskkm.solvers.trees.fit import fit_tree

if TYPE_CHECKING:
    from daskkm.api import types


class HierarchicalKMeans(BaseKMeans):
    """A tree of k-means clusterings, for up to a million clusters.

    The rows are clustered, each cluster is clustered again, and so on, until there are `n_clusters` leaves. A
    row descends to the nearest child at each level, so its leaf need not be the nearest of all leaves.
    Input, methods and attributes are as for `KMeans`, with the leaves as the clusters.

    Parameters
    ----------
    n_clusters : int
        The number of leaves.
    branching : int or "auto"
        The most children of a node. 2 is bisecting k-means. "auto" makes two levels, with about
        √n_clusters nodes on the first, which gives a lower inertia than a deeper tree.
    max_size : int, float or None
        The most for each leaf, on the fitted rows: an integer counts rows, and a float is a share of the
        total weight. Each node then has a price, which is added to the squared distances from it.
    features : dict, list of str or None
        The columns to cluster, each with a kind or a list of kinds, as for `KMeans`.
    feature_weights : dict or None
        What each named column's differences are multiplied by, after scaling.
    n_init : int or "auto"
        Trees to grow; the lowest inertia wins. "auto" is one.
    max_iter : int
        Limit on the steps that divide one node. Reaching it does not warn.
    tol : float
        A larger value takes fewer steps and smaller samples, and is faster.
    metric : "euclidean", "cosine" or callable
        A callable is `f(rows, centers)` and returns a distance matrix. Centres stay means.
    scale : None, "standard" or "robust"
        "standard" clusters z-scores, and "robust" uses the median and the interquartile range.
    missing : "error", "drop" or "impute"
        What to do with rows that hold a null, NaN or infinite feature. Dropped rows are labelled −1.
    outliers : "keep" or "exclude"
        "exclude" fits without rows beyond p1 or p99 ± 3 × (p99 − p1) in a column. They still get labels.
    memory_limit : int, str or None
        The most that a call on threads adds to the process, such as "2GB". Default: half of what is free.
    checkpoint : path or None
        State is saved here as the fit goes, and the same call resumes from it.
    callback : callable or None
        `f(event)` after each tree, with `event.centers`, `.inertia` and `.restart`.
    progress : "auto" or bool
        "auto" shows progress on a terminal or in a notebook only.
    random_state : int, NumPy generator or None
        The seed that was used is kept as `seed_`.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_encoded)
        The leaves, depth first, so those below one node have consecutive numbers.
    depth_ : int
        The number of levels. The first is the root's children.
    inertia_ : float
        The weighted sum over fitted rows of the squared distance to their leaf, or of 1 − cos.

    Examples
    --------
    >>> tree = daskkm.HierarchicalKMeans(100_000, metric="cosine").fit("embeddings/")
    >>> leaves, topics = tree.predict("new/"), tree.predict("new/", level=1)
    """

    _solve = staticmethod(fit_tree)

    def __init__(
        self,
        n_clusters: int = 8,
        branching: int | Literal["auto"] = "auto",
        *,
        max_size: int | float | None = None,
        features: types.Features = None,
        feature_weights: types.FeatureWeights = None,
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
        self.branching = branching
        self.max_size = max_size
        self.features = features
        self.feature_weights = feature_weights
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

    def predict(
        self, X: types.Data, *, level: int | None = None, n_nearest: int | None = None
    ) -> types.Labels:
        """Send each row down the tree, to the nearest child at each level.

        Parameters
        ----------
        X : any input
            Named columns are matched to the model's features by name.
        level : int or None
            Stop at this level, from 1, for a coarser clustering whose centres are `centers_at(level)`. By
            default, and from `depth_` on, rows go to the leaves.
        n_nearest : int or None
            With a number, rows do not descend. The result has that many columns: the nearest of all the
            level's centres, in order.

        Returns
        -------
        ndarray, Dask array or Dask series of int32
            −1 for a dropped row. Its kind follows the input as for `KMeans.predict`.
        """
        if level is None:
            return super().predict(X, n_nearest=n_nearest)
        tree = self._pruned(level)
        model = replace(self._model, centers=tree.leaves, tree=tree)
        if n_nearest is not None:
            return predict_nearest(model, model.match(X), n_nearest, self.memory_limit)
        return predict(model, model.match(X), self.memory_limit)

    def centers_at(self, level: int) -> np.ndarray:
        """Give the centres of one level.

        Parameters
        ----------
        level : int
            From 1, the root's children. A leaf above this level is one of its clusters too.

        Returns
        -------
        ndarray of shape (n_nodes, n_encoded)
            In the units of `cluster_centers_`, and numbered as `predict(X, level=level)` does.
        """
        return self._pruned(level).leaves.copy()

    def ancestors_at(self, level: int) -> np.ndarray:
        """Tell which cluster of a level each leaf belongs to.

        Parameters
        ----------
        level : int
            From 1, the root's children.

        Returns
        -------
        ndarray of shape (n_clusters,)
            Ascending. Indexed by a row's leaf, it gives the row's label at that level.
        """
        check_count("level", level)
        ancestors = self._tree.ancestors(level)
        return np.pad(ancestors, (0, len(self._model.centers) - len(ancestors)), "edge")

    @property
    def depth_(self) -> int:
        """The number of levels."""
        return self._tree.depth

    @property
    def prices_(self) -> np.ndarray:
        """With `max_size`: what each leaf adds to a row's squared distance, against its siblings alone."""
        if not self._tree.prices.size:
            raise AttributeError("prices_ needs a tree that was fitted with max_size.")
        return np.asarray(self._tree.prices[leaf_mask(self._tree.depths)] * self._model.space.cost_per_square)

    @property
    def _tree(self) -> Tree:
        assert self._model.tree is not None
        return self._model.tree

    def _pruned(self, level: int) -> Tree:
        check_count("level", level)
        return self._tree.pruned(level)

    def _settings(self) -> Settings:
        check_branching(self.branching)  # Settings takes None for a flat fit.
        return super()._settings()
