"""Names for rows of very many columns. A million strings would outweigh the centres, so none is kept."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

UNNAMED = ""  # as a vector's name: its elements are the columns of a matrix


class ElementNames(Sequence[str]):
    """The names of the numbers in some columns, each given with its vector's length or with None."""

    def __init__(self, columns: Sequence[tuple[str, int | None]]) -> None:
        self._columns = list(columns)
        self._firsts = [0, *accumulate(width or 1 for _, width in columns)]

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, chosen: Any) -> Any:
        if isinstance(place := range(len(self))[chosen], range):
            return [self[each] for each in place]
        at = bisect_right(self._firsts, place) - 1
        column, width = self._columns[at]
        return column if width is None else _element(column, place - self._firsts[at])

    def __iter__(self) -> Iterator[str]:
        for column, width in self._columns:
            yield from [column] if width is None else (_element(column, i) for i in range(width))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, ElementNames):
            return self._columns == other._columns
        return isinstance(other, list) and len(other) == len(self) and other == list(self)

    def __repr__(self) -> str:
        return f"ElementNames({self._columns})"


def _element(column: str, i: int) -> str:
    return f"x{i}" if column == UNNAMED else f"{column}[{i}]"
