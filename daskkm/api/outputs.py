"""The estimators' methods that hand rows back with their clusters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from daskkm.api.fitted import FittedEstimator
from daskkm.apply.exemplars import draw_sample
from daskkm.apply.label_columns import LabelOptions
from daskkm.apply.labels import write_labels
from daskkm.io.files.atomic import PathLike
from daskkm.io.opening import keeps_all
from daskkm.solvers.fit import seed_of
from daskkm.views import tables

if TYPE_CHECKING:
    from daskkm.api import types


class OutputsMixin(FittedEstimator):
    def write_labels(
        self,
        X: types.Data,
        folder: PathLike,
        *,
        keep: Sequence[str] | Literal["all"] = (),
        prefix: str = "",
        n_nearest: int | None = None,
        partition_by_cluster: bool = False,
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
        keep : list of str, or "all"
            Columns of X to copy beside the labels. For an array, "all" gives its rows as `features`.
        prefix : str
            It goes before the names of daskkm's own columns, to tell them from the kept ones.
        n_nearest : int or None
            Also list so many of each row's nearest centres, and its distances to them.
        partition_by_cluster : bool
            Whether each cluster's rows go into a folder of their own, `cluster=N`, as one file.
        overwrite : bool
            Whether to replace labels that daskkm wrote earlier. Other files are never replaced.
        storage_options : dict or None
            Passed to fsspec, for a folder in an object store.

        Returns
        -------
        int
            The number of rows written.
        """
        options = LabelOptions(prefix, keeps_all(keep), n_nearest, partition_by_cluster)
        source = self._model.match(X, keep=keep)
        with self._watching() as watcher, watcher.counting_tasks("Writing labels"):
            return write_labels(
                self._model,
                source,
                folder,
                options,
                overwrite=overwrite,
                storage_options=storage_options,
                memory_limit=self.memory_limit,
            ).n_rows

    def sample(
        self,
        X: types.Data,
        n: int,
        *,
        keep: Sequence[str] | Literal["all"] = (),
        random_state: types.RandomState = None,
    ) -> pa.Table:
        """Draw the same number of rows from each cluster, in one pass.

        Parameters
        ----------
        X : any input
            Named columns are matched to the model's features by name.
        n : int
            The rows from each cluster, without repeats. A smaller cluster gives all that it has.
        keep : list of str, or "all"
            Columns of X to return with them.
        random_state : int, NumPy generator or None
            By default the model's seed, so that the same call gives the same rows.

        Returns
        -------
        pyarrow.Table
            By cluster and then in random order, with the columns of `exemplars`.

        Examples
        --------
        >>> model.sample("documents/", 100, keep=["id", "text"])
        """
        model = self._model
        seed = seed_of(model.seed if random_state is None else random_state)
        source = model.match(X, keep=keep)
        with self._watching() as watcher, watcher.counting_tasks("Sampling"):
            return tables.exemplar_table(model, draw_sample(model, source, n, seed, self.memory_limit))
