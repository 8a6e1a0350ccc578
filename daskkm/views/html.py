"""Sheets as HTML, for notebooks and the report. Colours are translucent, to suit light and dark themes."""

from html import escape

from daskkm.views.palette import color_of
from daskkm.views.sheets import Column, Sheet

STYLE = """
.daskkm { font: 14px/1.45 system-ui, sans-serif; margin: 4px 0 12px; }
.daskkm .title { font-size: 1.2em; font-weight: 600; }
.daskkm .aside { opacity: .7; margin: 2px 0 8px; }
.daskkm .note { border-left: 3px solid #e0a030; background: #e0a0301c; padding: 6px 10px; margin: 8px 0; }
.daskkm .scroll { max-height: 34em; overflow: auto; margin: 8px 0; }
.daskkm .scroll table { border-collapse: collapse; margin: 0; font-size: 13px; table-layout: auto; }
.daskkm .scroll :is(th, td) {
  padding: 4px 10px; border-bottom: 1px solid #8883; text-align: right; white-space: nowrap;
  max-width: none; font-variant-numeric: tabular-nums;
}
.daskkm .scroll th { position: sticky; top: 0; background: var(--jp-layout-color0, Canvas); }
.daskkm .scroll .text { text-align: left; }
.daskkm .scroll tr.best { font-weight: 600; background: #3572b026; }
.daskkm .swatch { display: inline-block; width: .8em; height: .8em; border-radius: 50%; margin-left: .6em; }
"""


def card(sheet: Sheet) -> str:
    """For a notebook's output cell."""
    return f"<style>{STYLE}</style>{section(sheet)}"


def section(sheet: Sheet) -> str:
    parts = [
        _div("title", sheet.title),
        _div("aside", " · ".join(sheet.facts)),
        *(_div("note", note) for note in sheet.notes),
        _table(sheet) if sheet.columns else "",
        _div("aside", sheet.caption) if sheet.caption else "",
    ]
    # The two further classes keep MathJax from reading a name such as $x^$ as a formula.
    return f'<div class="daskkm tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _div(kind: str, text: str) -> str:
    return f'<div class="{kind}">{escape(text)}</div>'


def _table(sheet: Sheet) -> str:
    head = "".join(_cell("th", column, escape(column.title)) for column in sheet.columns)
    body = "".join(_row(sheet, row) for row in range(len(sheet.columns[0].cells)))
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _row(sheet: Sheet, row: int) -> str:
    texts = [escape(column.cells[row]) for column in sheet.columns]
    if sheet.clusters:
        texts[0] += f'<span class="swatch" style="background: {color_of(sheet.clusters[row])}"></span>'
    cells = "".join(_cell("td", column, text) for column, text in zip(sheet.columns, texts, strict=True))
    return f'<tr class="best">{cells}</tr>' if row == sheet.best else f"<tr>{cells}</tr>"


def _cell(tag: str, column: Column, markup: str) -> str:
    return f'<{tag} class="text">{markup}</{tag}>' if column.is_text else f"<{tag}>{markup}</{tag}>"
