"""Sheets as HTML, for notebooks and the report. Colours are translucent, to suit light and dark themes."""

from html import escape
from itertools import takewhile

from daskkm.views.palette import color_of
from daskkm.views.sheets import ALL, Column, Sheet

STYLE = """
.daskkm { font: 14px/1.45 system-ui, sans-serif; margin: 4px 0 12px; overflow-wrap: break-word; }
.daskkm .title { font-size: 1.2em; font-weight: 600; }
.daskkm .aside { opacity: .7; margin: 2px 0 8px; }
.daskkm .note { border-left: 3px solid #e0a030; background: #e0a0301c; padding: 6px 10px; margin: 8px 0; }
.daskkm .sheet { overflow-x: auto; margin: 8px 0; }
.daskkm .sheet.long { max-height: 34em; overflow-y: auto; }
.daskkm .sheet table { border-collapse: collapse; margin: 0; font-size: 13px; table-layout: auto; }
.daskkm .sheet :is(th, td) {
  padding: 4px 10px; border-bottom: 1px solid #8883; text-align: right; white-space: nowrap;
  max-width: none; font-variant-numeric: tabular-nums; vertical-align: baseline;
}
.daskkm .sheet th { white-space: normal; vertical-align: bottom; }
.daskkm .sheet.long th { position: sticky; top: 0; background: var(--jp-layout-color0, Canvas); }
.daskkm .sheet .text { text-align: left; }
.daskkm .sheet td.wraps { white-space: normal; overflow-wrap: anywhere; min-width: 13em; }
.daskkm .sheet tr.best { font-weight: 600; background: #3572b026; }
.daskkm .sheet tr.all { font-weight: 600; }
.daskkm .swatch { display: inline-block; width: .8em; height: .8em; border-radius: 50%; margin-left: .6em; }
"""

_MOST_CHARACTERS = 112  # in a line of a table: about 860 pixels, which a notebook and a printed page have
_PADDING, _WRAPPED = 3, 22  # characters: between columns, and in the narrowest line of text that wraps
_MOST_UNFOLDED = 50  # clusters; a notebook shows more in a box that scrolls


def card(*sheets: Sheet) -> str:
    """For a notebook's output cell."""
    sections = (section(sheet, len(set(sheet.clusters) - {ALL}) > _MOST_UNFOLDED) for sheet in sheets)
    return f"<style>{STYLE}</style>{''.join(sections)}"


def section(sheet: Sheet, scrolls: bool = False) -> str:
    parts = [
        div("title", sheet.title),
        div("aside", " · ".join(sheet.facts)),
        *(div("note", note) for note in sheet.notes),
        *(_table(sheet, columns, scrolls) for columns in _bands(sheet.columns)),
        div("aside", sheet.caption),
    ]
    # The two further classes keep MathJax from reading a name such as $x^$ as a formula.
    return f'<div class="daskkm tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def div(kind: str, text: str) -> str:
    return f'<div class="{kind}">{escape(text)}</div>' if text else ""


def swatch(cluster: int) -> str:
    return f'<span class="swatch" style="background: {color_of(cluster)}"></span>'


def _bands(columns: list[Column]) -> list[list[Column]]:
    """A table that is too wide goes on below itself, with the columns that identify a row repeated."""
    keys = list(takewhile(lambda column: column.is_key, columns))
    bands: list[list[Column]] = []
    for column in columns[len(keys) :]:
        if not bands or sum(map(_width, [*bands[-1], column])) > _MOST_CHARACTERS:
            bands.append(keys.copy())
        bands[-1].append(column)
    return bands


def _width(column: Column) -> int:
    cells = _WRAPPED if _wraps(column) else max(map(len, column.cells), default=0)
    return _PADDING + max([cells, *map(len, column.title.split())])


def _wraps(column: Column) -> bool:
    return column.is_text and any(len(cell) > _WRAPPED for cell in column.cells)


def _table(sheet: Sheet, columns: list[Column], scrolls: bool) -> str:
    styles = [
        ' class="text wraps"' if _wraps(column) else ' class="text"' * column.is_text for column in columns
    ]
    head = "".join(f"<th{style}>{escape(c.title)}</th>" for c, style in zip(columns, styles, strict=True))
    body = "".join(_row(sheet, columns, styles, row) for row in range(len(columns[0].cells)))
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="sheet{" long" * scrolls}">{table}</div>'


def _row(sheet: Sheet, columns: list[Column], styles: list[str], row: int) -> str:
    texts, cluster = (
        [escape(column.cells[row]) for column in columns],
        sheet.clusters[row] if sheet.clusters else None,
    )
    if cluster is not None and cluster != ALL:
        texts[0] += swatch(cluster)
    cells = "".join(f"<td{style}>{text}</td>" for style, text in zip(styles, texts, strict=True))
    kind = ' class="best"' if row == sheet.best else ' class="all"' * (cluster == ALL)
    return f"<tr{kind}>{cells}</tr>"
