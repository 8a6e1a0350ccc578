"""The estimators' methods that hand rows back with their clusters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from daskkm.api.fitted import FittedEstimator
from daskkm.apply.labels import write_labels
from daskkm.io.files.atomic import PathLike

if TYPE_CHECKING:
    from daskkm.api import types


class OutputsMixin(FittedEstimator):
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
