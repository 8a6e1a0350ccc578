"""Sheets on a terminal. Everything goes to Rich as `Text`, so nothing is read as markup."""

from io import StringIO

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from daskkm.views.sheets import Column, Sheet

_GAP = 2
_NARROWEST_TEXT = 24


def show(*sheets: Sheet) -> None:
    console = Console()
    for number, sheet in enumerate(sheets):
        if number:
            console.line()
        _draw(sheet, console)


def as_text(sheet: Sheet) -> str:
    text = StringIO()
    _draw(sheet, Console(file=text, width=100, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _draw(sheet: Sheet, console: Console) -> None:
    columns = _fitting(sheet, console.width)
    console.print(Text(sheet.title, "bold"))
    if sheet.facts:
        console.print(Text(", ".join(sheet.facts), "dim"))
    console.line()
    console.print(_table(sheet, columns, console.width), crop=False)
    remarks = [Text(sheet.caption, "dim")] if sheet.caption else []
    if len(columns) < len(sheet.columns):
        remarks.append(Text("A wider terminal shows more columns.", "dim"))
    remarks += [Text.assemble(("Note: ", "bold yellow"), note) for note in sheet.notes]
    remarks += map(Text, sheet.to_paste)
    if remarks:
        # The terminal does the wrapping, so that an option can be copied in one piece.
        console.print(Text(), *remarks, sep="\n", soft_wrap=True)


def _fitting(sheet: Sheet, width: int) -> list[Column]:
    """Whole columns are left out, as a number that is cut short misleads."""
    for left_out in [set(), *sheet.fallbacks]:
        columns = [column for column in sheet.columns if column.group not in left_out]
        if _total(list(map(_least_width, columns))) <= width:
            break
    return columns


def _table(sheet: Sheet, columns: list[Column], width: int) -> Table:
    widths = list(map(_least_width, columns))
    for i, column in enumerate(columns):  # Spare room goes to whatever would wrap.
        wanted = max(map(cell_len, [column.title, *column.cells]))
        widths[i] = min(wanted, widths[i] + max(0, width - _total(widths)))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    table.width = _total(widths)
    for column, room in zip(columns, widths, strict=True):
        title = Text(_title(column, room))
        table.add_column(title, justify="left" if column.is_text else "right", width=room, overflow="fold")
    for row, cells in enumerate(zip(*(column.cells for column in columns), strict=True)):
        table.add_row(*map(Text, cells), style="bold cyan" if row == sheet.best else None)
    return table


def _title(column: Column, room: int) -> str:
    return column.title if cell_len(column.title) <= room else column.title.replace("–", "–\n")


def _least_width(column: Column) -> int:
    cells = max(map(cell_len, column.cells), default=0)
    words = map(cell_len, column.title.replace("–", "– ").split() or [""])
    return max(1, *words, min(cells, _NARROWEST_TEXT) if column.is_text else cells)


def _total(widths: list[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)
