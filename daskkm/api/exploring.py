"""The estimators' methods that explain a model: tables, plots and reports."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from daskkm.api.drift import Drift
from daskkm.api.fitted import FittedEstimator
from daskkm.apply.description import describe_for_report
from daskkm.apply.drift import find_drift
from daskkm.apply.exemplars import find_exemplars
from daskkm.apply.preview import preview
from daskkm.apply.summary import Columns, summarize
from daskkm.io.files.atomic import PathLike
from daskkm.io.source import Source
from daskkm.views import html, sheets, tables
from daskkm.views.notebook import displayed
from daskkm.views.overview import Overview
from daskkm.views.sheets import NOTEBOOK_ROWS
from daskkm.views.summaries import overview_sheets, overview_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from daskkm.api import types


class ExploringMixin(FittedEstimator):
    def summary(self, X: types.Data | None = None, columns: Columns = ()) -> pa.Table:
        """Describe the clusters: as they were fitted, or as they fall on X.

        Parameters
        ----------
        X : any input or None
            Named columns are matched to the model's features by name. Every row counts once.
        columns : list of str, or dict
            Any columns of X, features or not. A number or a time gives its mean under its own name, its
            quartiles and its share of the total. Text gives its commonest values. Both give their nulls.
            For numbers that are codes, say `{"payment_type": "category", "tip": "number"}`.

        Returns
        -------
        pyarrow.Table
            Each cluster's size, share, spread, centre and traits, in the input's columns and units. With X,
            a last row, whose `cluster` is null, gives all clusters together. The metadata tells of rows
            left out.

        Examples
        --------
        >>> model.summary("march/", columns=["tip", "payment"]).to_pandas()
        """
        model = self._model
        if X is None:
            if len(columns):
                raise ValueError("columns names columns of rows to describe, so it needs X.")
            return displayed(tables.summary_table(model), lambda: [sheets.model_sheet(model, NOTEBOOK_ROWS)])
        source = model.match(X)
        with self._watching() as watcher, watcher.counting_tasks("Describing"):
            overview = Overview(summarize(model, source, columns, self.memory_limit)[0])
        return displayed(overview_table(overview), lambda: overview_sheets(overview, NOTEBOOK_ROWS))

    def drift(self, X: types.Data) -> Drift:
        """Find how X differs from the fitted rows, in one pass. Sampling noise is not drift.

        Parameters
        ----------
        X : any input
            Named columns are matched to the model's features by name. Gaps are counted, never refused.

        Returns
        -------
        Drift
            With `.drifted`, `.notes` that name the columns and clusters, and a `.table` of the clusters.

        Examples
        --------
        >>> if (drift := model.drift("march/")).drifted:
        ...     print(*drift.notes, sep="\\n")
        """
        source = self._model.match(X)
        with self._watching() as watcher, watcher.counting_tasks("Looking for drift"):
            return Drift(find_drift(self._model, source, self.memory_limit))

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
        model = self._model
        source = model.match(X, keep=keep)
        with self._watching() as watcher, watcher.counting_tasks("Finding exemplars"):
            found = find_exemplars(model, source, n, self.memory_limit)
        return displayed(
            tables.exemplar_table(model, found),
            lambda: [sheets.exemplar_sheet(model, found, 2 * NOTEBOOK_ROWS)],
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

    def report(
        self,
        path: PathLike,
        X: types.Data | None = None,
        *,
        keep: Sequence[str] = (),
        columns: Columns = (),
        title: str | None = None,
    ) -> None:
        """Write one HTML page that describes each cluster in words and figures, with plots.

        Parameters
        ----------
        path : path
            It replaces only an earlier report or an empty file.
        X : any input or None
            The rows to describe, by default as for `plot`. If they are given, the page tells their drift.
        keep : list of str
            Columns of X to show with the exemplars. For embeddings, name the text.
        columns : list of str, or dict
            Columns of X to describe for each cluster, as for `summary`.
        title : str or None
            The page's heading.
        """
        from daskkm.views.report import check_report_path, write_report

        model, source = self._model, self._rows_to_show(X, keep)
        if source is None and len(columns):
            raise ValueError("columns names columns of rows to describe, so it needs X.")
        check_report_path(path)
        rows = (
            describe_for_report(model, source, columns, self.memory_limit, X is not None) if source else None
        )
        write_report(model, path, rows, title)

    def _rows_to_show(self, X: types.Data | None, keep: Sequence[str] = ()) -> Source | None:
        model, source = self._model, self._source if X is None else X
        if source is None and keep:
            raise ValueError("keep names columns of rows to show, so it needs X.")
        return None if source is None else model.match(source, keep=keep)

    @property
    def _repr_html_(self) -> Callable[[], str]:
        if "_fitted" not in vars(self):
            return super()._repr_html_
        return lambda: html.card(sheets.model_sheet(self._model, NOTEBOOK_ROWS))

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        if "_fitted" not in vars(self):
            return super()._repr_mimebundle_(include=include, exclude=exclude)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}
