"""What `drift` returns."""

from dataclasses import dataclass

import pyarrow as pa

from daskkm.apply.drift import Change, Comparison
from daskkm.views import html, terminal
from daskkm.views.drift import drift_sheet, drift_table
from daskkm.views.drift_notes import drift_notes, drifted_columns
from daskkm.views.notebook import displayed
from daskkm.views.sheets import NOTEBOOK_ROWS, TERMINAL_ROWS


@dataclass(frozen=True, eq=False, repr=False)
class Drift:
    """How some rows differ from those that a model was fitted on. It prints and displays as a table."""

    _found: Comparison

    @property
    def drifted(self) -> bool:
        """Whether anything has changed by more than chance, and by enough to matter."""
        return bool(self._found.findings)

    @property
    def notes(self) -> list[str]:
        """What has changed, in sentences that name the columns and the clusters. Empty without drift."""
        return drift_notes(self._found)

    @property
    def columns(self) -> list[str]:
        """The columns that have changed, the gravest first."""
        return drifted_columns(self._found)

    @property
    def table(self) -> pa.Table:
        """For each cluster: `share_then`, `share_now`, `distance_then`, `distance_now` and `drifted`.

        Shares are of the rows inside the fence. A distance is like the summary's `spread`.
        """
        return displayed(drift_table(self._found), lambda: [drift_sheet(self._found, NOTEBOOK_ROWS)])

    @property
    def n_rows(self) -> int:
        """The rows that were read."""
        return self._found.n_rows

    @property
    def missing(self) -> Change:
        """The share of rows with a null, NaN or infinite number, as `.then` and `.now`."""
        return self._found.missing

    @property
    def outliers(self) -> Change:
        """The share of rows beyond the model's fence, as `.then` and `.now`."""
        return self._found.outliers

    @property
    def unseen(self) -> Change:
        """The share of values that are none of the model's categories, in the column that has most."""
        return self._found.unseen

    def __repr__(self) -> str:
        return terminal.as_text(drift_sheet(self._found, TERMINAL_ROWS))

    def _repr_html_(self) -> str:
        return html.card(drift_sheet(self._found, NOTEBOOK_ROWS))
