"""Why a column that looks like numbers or dates was read as text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskkm.io.csv.cells import NULL_PATTERN
from daskkm.io.parquet.catalog import Catalog
from daskkm.io.parquet.filters import Filter

_PROBE_ROWS = 2**12
_NUMBER = r"^\s*[-+]?((\d+\{0}?\d*|\{0}\d+)([eE][-+]?\d+)?|(?i:nan|inf))\s*$"  # with a decimal mark
_SIGNS = r"\s\x{a0}\x{202f}$€£¥"
_DIGITS = r"(\d+([.,'\x{2019}\s\x{a0}\x{202f}]\d{3})*)?[.,]?\d+([eE][-+]?\d+)?"
_LIKE_A_NUMBER = rf"^[-+−({_SIGNS}]*{_DIGITS}[-)%{_SIGNS}]*$"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*"
_LIKE_A_DATE = rf"^\s*(\d{{1,4}}[-/.]\d\d?[-/.]|\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?,? )\d{{2,4}}([\sT]|$)"


@dataclass(frozen=True)
class TextColumn:
    """Each method raises if its reason applies. None does for a column that is not text."""

    catalog: Catalog
    name: str

    def refuse_bad_cell(self) -> None:
        if self._is_mostly(_LIKE_A_NUMBER):
            self._refuse_first_unlike(_NUMBER, "a number")

    def refuse_unclear_dates(self) -> None:
        if self._is_mostly(_LIKE_A_DATE):
            self._refuse_first_unlike(_LIKE_A_DATE, "a date")
            raise ValueError(
                f"Column {self.name!r} of {self.catalog.name} is text, since its dates are not all in one "
                "clear form. Write them as 2024-01-31, or pass daskkm.read_csv(path, date_format='%d/%m/%Y')."
            )

    def refuse_codes(self) -> None:
        if self._is_mostly(_LIKE_A_NUMBER):
            raise ValueError(
                f"Column {self.name!r} of {self.catalog.name} is text, since it has leading zeros, or more "
                "digits than a number keeps. If it is no id, pass "
                f"daskkm.read_csv(path, types={{{self.name!r}: 'number'}})."
            )

    def _is_mostly(self, pattern: str) -> bool:
        for _, cells, _ in self._batches():
            if len(filled := cells.filter(pc.invert(pc.match_substring_regex(cells, NULL_PATTERN)))):
                return 2 * pc.match_substring_regex(filled, pattern).true_count >= len(filled)
        return False

    def _refuse_first_unlike(self, pattern: str, wanted: str) -> None:
        for file, cells, positions in self._batches():
            own = pattern.replace("{0}", file.copy.dialect.decimal)
            is_good = pc.match_substring_regex(cells, f"{own}|{NULL_PATTERN}")
            if len(bad := pc.indices_nonzero(pc.invert(is_good))):
                row = bad[0].as_py()
                cell, advice = cells[row].as_py(), "Mend or empty the cell, or leave out the column."
                if "," in cell and "." not in cell and file.copy.dialect.decimal != ",":
                    advice += " For a decimal comma, pass daskkm.read_csv(path, decimal=',')."
                raise ValueError(
                    f"In {file.locate(positions[row])}, column {self.name!r} holds {cell[:80]!r}, "
                    f"which is not {wanted}. {advice}"
                )

    def _batches(self) -> Iterator[tuple[Any, pa.Array, Any]]:
        """Also the rows that the filter leaves out, since they had a say in the type."""
        for footer in self.catalog.filled:
            if footer.columns.types.get(self.name) == pa.string():
                reader = replace(footer.reader, filter=Filter())
                for columns, positions in reader.scan(footer.groups, [self.name], _PROBE_ROWS):
                    yield reader.file, columns[self.name].cast(pa.string()), positions
