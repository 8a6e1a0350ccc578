"""Cells of text as values. A conversion that would change a value fails, and a wider type is taken."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

# Missing values among numbers and times. In a column of text they are text, as NA is Namibia's code.
NULL_MARKS = ("NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "\\N")

_PROBE_CELLS = 16  # They are tried first, since a cast is slow to fail for many cells.
_CODE = r"^\s*(0[0-9xX]|-?[0-9]{19,}\s*$)"  # digits that a float would not give back


class CellType(NamedTuple):
    arrow_type: pa.DataType
    spelling: str | None = None  # a time's format, or a number's decimal mark

    def convert(self, cells: pa.Array) -> pa.Array:
        """Raises ArrowInvalid unless every cell is of this type."""
        if cells.type == self.arrow_type:
            return cells
        with suppress(pa.ArrowInvalid):
            self._convert(cells[:_PROBE_CELLS])
            return self._convert(cells)
        trimmed = pc.utf8_trim_whitespace(cells)
        is_null = pc.match_substring_regex(trimmed, NULL_PATTERN)
        return self._convert(pc.if_else(is_null, pa.nulls(len(cells), cells.type), trimmed))

    def wider(self, cells: pa.Array, decimal: str, date_format: str | None) -> CellType:
        """The next type that holds the earlier cells, and these too."""
        probe = cells.drop_null()[:_PROBE_CELLS]
        for candidate in self._wider_types(decimal, date_format):
            with suppress(pa.ArrowInvalid):
                candidate.convert(probe)
                candidate.convert(cells)
                if not (pa.types.is_floating(candidate.arrow_type) and _any_match(cells, _CODE)):
                    return candidate
        return TEXT

    @property
    def swapped(self) -> CellType | None:
        """For a date that starts with its day or month: the other reading."""
        if not (self.spelling or "").startswith(("%d", "%m")):
            return None
        parts = [part.replace("%m", "%d") for part in str(self.spelling).split("%d")]
        return self._replace(spelling="%m".join(parts))

    def _wider_types(self, decimal: str, date_format: str | None) -> Iterator[CellType]:
        if self == EMPTY:
            yield from [_time_in(date_format)] if date_format else []
            yield from (INTEGER, number(decimal), BOOLEAN, *_ISO_TIMES, _ZONED)
        elif self == INTEGER:
            yield number(decimal)
        elif self in _ISO_TIMES:
            yield from _ISO_TIMES[_ISO_TIMES.index(self) + 1 :]
        elif self.swapped and self.spelling != date_format and str(self.spelling).startswith("%d"):
            yield self.swapped  # DuckDB tries the day first.

    def _convert(self, cells: pa.Array) -> pa.Array:
        if self == EMPTY:
            _require(cells.null_count == len(cells))
            return pa.nulls(len(cells))
        if self.spelling == ",":
            _require(not pc.any(pc.match_substring(cells, ".")).as_py())
            cells = pc.replace_substring(cells, ",", ".")
        elif self.spelling not in (None, "."):
            cells = pc.strptime(cells, self.spelling, "us")
        values = cells.cast(self.arrow_type)
        if self == INTEGER:
            _require(not _any_padded(cells))
        return values


EMPTY, TEXT = CellType(pa.null()), CellType(pa.string())
INTEGER, BOOLEAN = CellType(pa.int64()), CellType(pa.bool_())
_ISO_TIMES = [CellType(pa.date32()), CellType(pa.timestamp("us")), CellType(pa.timestamp("ns"))]
_ZONED = CellType(pa.timestamp("us", "UTC"))
NULL_PATTERN = r"^\s*(|" + "|".join(map(re.escape, NULL_MARKS)) + r")\s*$"


def number(decimal: str) -> CellType:
    return CellType(pa.float64(), decimal)


def _time_in(spelling: str) -> CellType:
    return CellType(pa.timestamp("us") if "%M" in spelling or "%H" in spelling else pa.date32(), spelling)


def sniffed_type(name: str, decimal: str, date_format: str | None, time_format: str | None) -> CellType:
    """From DuckDB's name for it. DuckDB also calls a column text if its sample is empty."""
    spelling = {"DATE": date_format, "TIMESTAMP": time_format}.get(name)
    if spelling and not spelling.startswith("%Y-%m-%d"):
        return TEXT if "%y" in spelling else _time_in(spelling)  # Any part of 01/02/03 may be the year.
    known = {"BIGINT": INTEGER, "DOUBLE": number(decimal), "BOOLEAN": BOOLEAN, "VARCHAR": EMPTY}
    known |= {"DATE": _ISO_TIMES[0], "TIMESTAMP": _ISO_TIMES[1], "TIMESTAMP WITH TIME ZONE": _ZONED}
    return known.get(name, TEXT)


def without_spaces(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The cells without the spaces that they start with. What is left empty is null."""

    def trimmed(cells: pa.Array) -> pa.Array:
        if cells.type != TEXT.arrow_type:
            return cells
        cells = pc.ascii_ltrim(cells, " ")
        return pc.if_else(pc.binary_length(cells).cast(pa.bool_()), cells, pa.nulls(len(cells), cells.type))

    return pa.RecordBatch.from_arrays(list(map(trimmed, batch.columns)), batch.schema.names)


def _require(holds: bool) -> None:
    if not holds:
        raise pa.ArrowInvalid


def _any_match(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _any_padded(cells: pa.Array) -> bool:
    """Whether a cell is like 007 or 0x10."""
    return _any_match(cells.filter(pc.starts_with(cells, "0")), "^0.")
