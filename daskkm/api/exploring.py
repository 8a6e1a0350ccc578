"""The estimators' methods that explain a model: tables, plots and reports."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from daskkm.api.fitted import FittedEstimator
from daskkm.apply.exemplars import find_exemplars
from daskkm.apply.preview import preview, preview_with_exemplars
from daskkm.io.files.atomic import PathLike
from daskkm.io.source import Source
from daskkm.views import html, sheets, tables

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from daskkm.api import types


class ExploringMixin(FittedEstimator):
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

    def _rows_to_show(self, X: types.Data | None, keep: Sequence[str] = ()) -> Source | None:
        model, source = self._model, self._source if X is None else X
        if source is None and keep:
            raise ValueError("keep names columns of rows to show, so it needs X.")
        return None if source is None else model.match(source, keep=keep)

    @property
    def _repr_html_(self) -> Callable[[], str]:
        if "_fitted" not in vars(self):
            return super()._repr_html_
        return lambda: html.card(sheets.model_sheet(self._model, sheets.NOTEBOOK_ROWS))

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        if "_fitted" not in vars(self):
            return super()._repr_mimebundle_(include=include, exclude=exclude)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}
