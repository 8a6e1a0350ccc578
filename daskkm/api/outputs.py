"""The estimators' methods that hand rows back with their clusters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from daskkm.api.fitted import FittedEstimator
from daskkm.apply.label_columns import LabelOptions
from daskkm.apply.labels import write_labels
from daskkm.io.files.atomic import PathLike
from daskkm.io.opening import keeps_all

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
        overwrite : bool
            Whether to replace labels that daskkm wrote earlier. Other files are never replaced.
        storage_options : dict or None
            Passed to fsspec, for a folder in an object store.

        Returns
        -------
        int
            The number of rows written.
        """
        options = LabelOptions(prefix, keeps_all(keep))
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
