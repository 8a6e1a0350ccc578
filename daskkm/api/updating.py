"""The methods that carry a flat model on: refreshing it, folding in batches, and numbering it anew."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from daskkm.api.base import BaseKMeans
from daskkm.api.fitted import FittedEstimator
from daskkm.io.source import Source
from daskkm.model.editing import order_by
from daskkm.model.refresh import earlier_model, refreshing
from daskkm.model.settings import Settings
from daskkm.solvers.folding import fold_in
from daskkm.solvers.given_centers import model_of_centers

if TYPE_CHECKING:
    from daskkm.api import types


class UpdatingMixin(BaseKMeans):
    init: types.Init | FittedEstimator
    metric: types.MetricChoice

    @classmethod
    def from_centers(
        cls,
        centers: types.Centers,
        *,
        metric: types.MetricChoice = "euclidean",
        missing: Literal["error", "drop"] = "error",
    ) -> Self:
        """Wrap centres from elsewhere, to label, score and describe rows by them.

        Parameters
        ----------
        centers : array or frame of shape (n_clusters, n_features)
            A frame's columns name the features, so that later input is matched by name.
        metric, missing
            As for `KMeans`. Under cosine, the centres are given unit length.

        Returns
        -------
        KMeans
            Fitted, with clusters of size 0. `fit` and `partial_fit` go on from these centres.

        Examples
        --------
        >>> daskkm.KMeans.from_centers(sklearn_model.cluster_centers_).write_labels("rows.npy", "labels/")
        """
        model = model_of_centers(centers, metric, missing)
        parameters = {"init": model.centers.copy(), "metric": metric, "missing": missing}
        return cls().set_params(n_clusters=len(model.centers), **parameters)._adopt(model)

    def partial_fit(self, X: types.Data, y: object = None, sample_weight: types.Weights = None) -> Self:
        """Fold in a batch of rows. On an estimator that is not fitted yet, this is `fit`.

        Each row goes to its nearest centre, and each centre moves to the mean of all the rows that it has
        had. Sizes and inertia count all batches. The encodings, the scaling and the fence stay as they are.

        Parameters
        ----------
        X : any input
            Of any size. Named columns are matched to the model's features by name.
        y : None
            Ignored, as for any clustering in scikit-learn.
        sample_weight : str, float, array or None
            A column's name, one weight for all rows or, except for tables in files, one for each row.

        Returns
        -------
        KMeans
            This estimator, changed. `labels_` are those of this batch.

        Examples
        --------
        >>> daskkm.load("model.parquet").partial_fit("today/").save("model.parquet")
        """
        if "_fitted" not in vars(self):
            return self.fit(X, sample_weight=sample_weight)
        before = self._model
        source = before.match(X, weight=sample_weight)
        self._adopt(fold_in(before, source, self.memory_limit))
        # Labelling a batch again would double the work, so that waits until the labels are asked for.
        self._source, self._before_batch = source, before if source.in_memory else None
        return self

    def reorder(self, by: str | Sequence[int | str], *, descending: bool = False) -> Self:
        """Number the clusters anew. Their names go with them.

        Parameters
        ----------
        by : str, or list of int or str
            A feature or one of `encoded_names_`, to go by the centres' values; "size"; or all the clusters,
            by their present numbers or names, in their new order.
        descending : bool
            Whether the greatest comes first.

        Returns
        -------
        KMeans
            This estimator, changed.

        Examples
        --------
        >>> model.reorder("fare")  # Cluster 0 is now the cheapest.
        """
        order, labels = order_by(self._model, by, descending), None
        is_lazy = self._source is not None and not self._source.in_memory
        source, known = (self._source, None) if is_lazy else (None, getattr(self, "labels_", None))
        if known is not None:
            labels = known.copy()  # It may be a DataArray.
            labels[...] = np.append(order.argsort(), -1)[np.asarray(known)]
        return self._adopt(self._as_fitted.reordered(order), source, labels)

    def _fitted_rows(self) -> Source | None:
        """A batch in memory is the caller's, who may have filled it with other rows since."""
        before, source = self._before_batch, self._source
        again = fold_in(before, source, self.memory_limit) if before and source else self._fitted
        if again.centers.tobytes() != self._fitted.centers.tobytes():
            raise AttributeError("The batch has changed since partial_fit. Use predict(X) to get labels.")
        return source

    def _settings(self) -> Settings:
        init = self.init
        earlier = init._model if isinstance(init, FittedEstimator) else earlier_model(init, self.metric)
        return super()._settings() if earlier is None else refreshing(earlier, **self._given_settings())

    def __sklearn_clone__(self) -> Self:
        clone: Self = super().__sklearn_clone__()
        if isinstance(self.init, FittedEstimator):  # Its own clone would not be fitted.
            clone.init = self.init
        return clone
