"""A piece is a run of rows that can be read on its own, any number of times, in any process."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa


class Block(NamedTuple):
    """Consecutive rows in memory. Its arrays may be the user's own, so nothing writes to them."""

    rows: np.ndarray  # (n, d), C-contiguous, float32 or float64; a null is NaN
    weights: np.ndarray | None = None  # (n,), contiguous float64; a null is NaN
    kept: pa.Table | None = None  # the columns that `keep` asked for


class Piece(Protocol):
    @property
    def n_rows(self) -> int:
        """The number of rows, after filters."""

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        """Rows start..stop in order, in non-empty blocks of at most `block_rows`."""

    def locate(self, row: int) -> str:
        """Where the user finds one of these rows, such as "row 7 of a.parquet"; "" if only by position."""

    def check(self) -> None:
        """Raise if the source cannot be reached from this process, or has changed since it was opened."""


@dataclass(frozen=True)
class ArrayPiece:
    """Rows that are already in memory, in any numeric type and layout. Blocks are views where they can be."""

    rows: np.ndarray
    dtype: np.dtype
    weights: np.ndarray | None = None

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        for first in range(start, stop, block_rows):
            span = slice(first, min(first + block_rows, stop))
            yield Block(
                np.ascontiguousarray(self.rows[span], self.dtype),
                None if self.weights is None else np.ascontiguousarray(self.weights[span], np.float64),
            )

    def locate(self, row: int) -> str:
        return ""

    def check(self) -> None:
        pass


class BadRow(ValueError):
    """A row that cannot be used. Code that sees only a block raises it, and `explain` adds the place."""

    def __init__(self, row: int, problem: str, advice: str = "") -> None:
        super().__init__(row, problem, advice)
        self.row = row  # the index in the block
        self.problem = problem  # such as "column 'a' is null, NaN or infinite"
        self.advice = advice  # a whole sentence

    def explain(self, piece: Piece, offset: int, first_row: int | None = None) -> ValueError:
        """The error for the user.

        The block starts `offset` rows into `piece`, and the piece starts at `first_row` of the input,
        if that is known.
        """
        row = offset + self.row
        place = piece.locate(row) or ("one row" if first_row is None else f"row {first_row + row}")
        return ValueError(f"In {place}, {self.problem}. {self.advice}".rstrip())
