"""Lets Jupyter draw daskkm's Arrow tables, which stay plain tables in every other way.

Arrow's class cannot be extended, so IPython gets a formatter that knows these tables by their identity.
"""

import sys
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from daskkm.views import html
from daskkm.views.sheets import Sheet

_sheets_by_table: dict[int, Callable[[], Sequence[Sheet]]] = {}


def displayed(table: pa.Table, sheets: Callable[[], Sequence[Sheet]]) -> pa.Table:
    """The same table. `sheets` must not refer to it, or it would never be freed."""
    ipython = sys.modules.get("IPython")
    if not (shell := ipython and ipython.get_ipython()):
        return table
    formatter = shell.display_formatter.formatters["text/html"]
    earlier = formatter.lookup_by_type(pa.Table) if pa.Table in formatter else None
    if getattr(earlier, "func", None) is not _as_html:
        formatter.for_type(pa.Table, partial(_as_html, earlier))
    _sheets_by_table[id(table)] = sheets
    weakref.finalize(table, _sheets_by_table.pop, id(table))
    return table


def _as_html(earlier: Callable[[pa.Table], Any] | None, table: pa.Table) -> Any:
    """Other tables are drawn as they were."""
    if sheets := _sheets_by_table.get(id(table)):
        return html.card(*sheets())
    return earlier(table) if earlier else None
