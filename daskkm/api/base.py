"""What every estimator does: fit, and apply the fitted model to rows."""

from __future__ import annotations

from dataclasses import fields
from typing import TYPE_CHECKING, Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from daskkm.api.exploring import ExploringMixin
from daskkm.api.outputs import OutputsMixin
from daskkm.apply.predict import inertia, predict, predict_nearest, transform
from daskkm.model.settings import Settings
from daskkm.solvers.fit import fit
from daskkm.solvers.learning import open_features

if TYPE_CHECKING:
    from daskkm.api import types


class BaseKMeans(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, OutputsMixin, ExploringMixin
):
    """A subclass adds its parameters, named as the fields of `Settings` are."""

    _solve = staticmethod(fit)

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
        Self
            This estimator, fitted.
        """
        settings = self._settings()
        source = open_features(X, settings, sample_weight)
        with self._watching() as observer:
            model, labels = self._solve(source, settings, observer)
        self._inherits_missing = settings.missing != self.missing
        return self._adopt(model, source, labels)

    def predict(self, X: types.Data, *, n_nearest: int | None = None) -> types.Labels:
        """Find each row's nearest centre.

        Parameters
        ----------
        X : any input
            Named columns are matched to the model's features by name.
        n_nearest : int or None
            With a number, the result has that many columns: each row's nearest centres, in order.

        Returns
        -------
        ndarray, Dask array or Dask series of int32
            −1 for a dropped row. A Dask dataframe or series gives a series on its own partitions and index.
            Parquet, Zarr and Dask arrays give a lazy Dask array, and other input gives NumPy.
        """
        if n_nearest is not None:
            return predict_nearest(self._model, self._model.match(X), n_nearest, self.memory_limit)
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

    def _settings(self) -> Settings:
        return Settings(**self._given_settings())

    def _given_settings(self) -> dict[str, Any]:
        parameters = self.get_params(deep=False)
        return {field.name: parameters[field.name] for field in fields(Settings) if field.name in parameters}
