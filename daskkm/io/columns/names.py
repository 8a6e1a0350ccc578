"""Names for rows of very many columns. A million strings would outweigh the centres, so none is kept."""

import re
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

    def __contains__(self, name: object) -> bool:
        return self._place(name) is not None

    def index(self, name: Any, start: int = 0, stop: int | None = None) -> int:
        if (place := self._place(name)) is None or place not in range(len(self))[start:stop]:
            raise ValueError(f"No column is named {name!r}.")
        return place

    def _place(self, name: object) -> int | None:
        """An element's name ends with its number, so there is no need to go through them."""
        digits = re.search(r"([0-9]{1,10})\]?$", str(name))
        for (_, width), first in zip(self._columns, self._firsts, strict=False):
            place = first + (int(digits[1]) if width and digits else 0)
            if place < len(self) and self[place] == name:
                return place
        return None

    def __eq__(self, other: object) -> bool:
        if isinstance(other, ElementNames):
            return self._columns == other._columns
        return isinstance(other, list) and len(other) == len(self) and other == list(self)

    def __repr__(self) -> str:
        return f"ElementNames({self._columns})"


def _element(column: str, i: int) -> str:
    return f"x{i}" if column == UNNAMED else f"{column}[{i}]"
