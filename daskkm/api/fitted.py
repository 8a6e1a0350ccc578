"""An estimator's fitted state: the model that it holds, and the attributes that show it."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags

from daskkm.apply.predict import predict
from daskkm.io.files.atomic import PathLike
from daskkm.io.source import Source
from daskkm.model.editing import renamed
from daskkm.model.file import save_model
from daskkm.model.fitted import Model
from daskkm.model.settings import check_count
from daskkm.model.terms import TOP_TERMS, checked_terms, top_terms
from daskkm.views.progress import Watcher, watching

if TYPE_CHECKING:
    from daskkm.api import types


class FittedEstimator(BaseEstimator):
    """What the estimators' mixins build on."""

    missing: types.Missing
    memory_limit: int | str | None
    progress: types.Progress
    callback: types.Callback | None
    tol: float

    _fitted: Model
    _source: Source | None
    _labels: Any
    _inherits_missing = False  # whether a refresh took `missing` from its model, in place of the default
    _before_batch: Model | None = None  # if `_source` is a batch in memory that has not been labelled yet

    def rename(self, names: Sequence[str | None] | Mapping[Any, str | None]) -> Self:
        """Name the clusters, for tables, plots and label files. Labels stay numbers.

        Parameters
        ----------
        names : list of str, or dict
            A name for each cluster, or for some by their numbers or present names. None takes one away.

        Returns
        -------
        Self
            This estimator, changed.

        Examples
        --------
        >>> model.rename({0: "commuters", 3: "airport"}).save("model.parquet")
        """
        self._fitted = renamed(self._as_fitted, names)
        return self

    def name_terms(self, terms: Iterable[str] | None) -> Self:
        """Name the columns, so that summaries and the report show each cluster's top terms.

        Parameters
        ----------
        terms : list of str, or None
            One for each column, in order. They are saved with the model. None takes them away.

        Returns
        -------
        Self
            This estimator, changed.

        Examples
        --------
        >>> model.name_terms(vectorizer.get_feature_names_out()).summary()
        """
        model = self._as_fitted
        self._fitted = replace(model, terms=None if terms is None else checked_terms(model.schema, terms))
        return self

    def top_terms(self, n: int = TOP_TERMS) -> list[list[str]]:
        """List the terms in which each centre is greatest.

        Parameters
        ----------
        n : int
            The most for each cluster.

        Returns
        -------
        list of lists of str
            For each cluster, the greatest first. Without `name_terms`, they are `encoded_names_`.
        """
        check_count("n", n)
        return top_terms(self._as_fitted, self._as_fitted.for_sparse_rows.centers, n)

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
        centers = self._as_fitted.dense_centers.view()
        centers.flags.writeable = False
        return centers

    @cluster_centers_.setter
    def cluster_centers_(self, centers: np.ndarray) -> None:
        raise AttributeError(
            "cluster_centers_ cannot be changed. To number them anew, use reorder. To use other centres, "
            "call KMeans.from_centers(centers), or go on from them with init=centers."
        )

    @property
    def encoded_names_(self) -> np.ndarray:
        """The columns of `cluster_centers_`. Sparse rows may have millions, so they are listed on request."""
        return np.array(list(self._as_fitted.feature_names), object)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The input's columns, if it had names."""
        if not self._as_fitted.named:
            raise AttributeError("The model has no feature_names_in_, as its input had no named columns.")
        return np.array(list(self._as_fitted.schema.input_names), object)

    @property
    def cluster_names_(self) -> np.ndarray:
        """Each cluster's name, or else its number as text."""
        model = self._model
        return np.array([model.name_of(cluster) for cluster in range(len(model.centers))], object)

    @property
    def prices_(self) -> np.ndarray:
        """With bounded sizes: what each cluster adds to a row's squared distance, or to its 1 − cos."""
        if self._model.prices is None:
            raise AttributeError("prices_ needs a model that was fitted with min_size or max_size.")
        return self._model.prices * self._model.space.cost_per_square

    @property
    def breaks_(self) -> np.ndarray:
        """For one feature: the borders between the clusters, ascending."""
        if (breaks := self._model.breaks) is None:
            if self._model.tree:
                raise AttributeError("A tree has no breaks_. KMeans finds the best ones for one feature.")
            n_encoded = len(self._model.feature_names)
            has = f"{n_encoded} features" if n_encoded > 1 else "a function as its metric"
            raise AttributeError(
                f"breaks_ needs a model of one feature and a built-in metric, but this one has {has}."
            )
        return breaks

    @property
    def labels_(self) -> types.Labels:
        """The cluster of each row that `fit` was given."""
        model = self._as_fitted
        if self._labels is None:
            if (source := self._fitted_rows()) is None:
                raise AttributeError(
                    "labels_ is not saved or pickled with a model. Use predict(X) to get labels."
                )
            self._labels = predict(model, source, self.memory_limit)
        return self._labels

    @property
    def _model(self) -> Model:
        is_inherited = self._inherits_missing and self.missing == "error"
        return self._as_fitted.with_missing(None if is_inherited else self.missing)

    @property
    def _as_fitted(self) -> Model:
        if "_fitted" not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit first, "
                "or open a model with daskkm.load."
            )
        return self._fitted

    def _fitted_rows(self) -> Source | None:
        return self._source

    def _watching(self) -> AbstractContextManager[Watcher]:
        return watching(self.progress, _warn, self.callback, self.tol)

    def _adopt(self, model: Model, source: Source | None = None, labels: np.ndarray | None = None) -> Self:
        if source is not None and source.schema.unlearned:
            source = model.match(source)
        if source is not None and source.in_memory:  # Label now: the caller may change the rows later.
            labels = predict(model, source, self.memory_limit) if labels is None else labels
            source = None
        self._fitted, self._source, self._labels, self._before_batch = model, source, labels, None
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
        self._n_features_out, self.n_features_in_ = len(model.centers), len(model.schema.input_names)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state.get("_source") is not None:  # It and the lazy labels may hold rows or credentials.
            state |= {"_source": None, "_labels": None, "_before_batch": None}
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        tags.input_tags.sparse = True
        return tags


def _warn(text: str) -> None:
    warnings.warn(text, ConvergenceWarning, stacklevel=7)
