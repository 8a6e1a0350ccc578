"""A chunk is a run of rows that can be read on its own, any number of times."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from daskkm.sparse_rows import Rows, SparseRows

if TYPE_CHECKING:
    import pyarrow as pa

# About the most that the kept columns of one block take, since a row of text can be of any size.
KEPT_BYTES = 2**21


class Block(NamedTuple):
    """Consecutive rows in memory. Its arrays may be the user's own, so nothing writes to them."""

    rows: Rows  # (n, d): C-contiguous float32 or float64, or sparse; a null is NaN
    weights: np.ndarray | None = None  # (n,), contiguous float64; a null is NaN
    kept: pa.Table | None = None  # the columns that `keep` asked for
    positions: range | np.ndarray | None = None  # each row's number in its file, if it is from one


class Chunk(ABC):
    holds_rows = False  # whether a block that is a view is of memory that the chunk has anyway

    @property
    @abstractmethod
    def n_rows(self) -> int:
        """The number of rows, after filters."""

    @abstractmethod
    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        """Rows start..stop in order, in non-empty blocks of at most `block_rows`."""

    @property
    def file_name(self) -> str | None:
        return None

    def locate(self, row: int) -> str:
        """Where the user finds one of these rows, such as "row 7 of a.parquet"; "" if only by position."""
        return ""

    def is_costly(self, start: int, n_rows: int) -> bool:
        """Whether a read of `n_rows` that begins at `start` costs much more than one from a local copy."""
        return False

    def check(self) -> None:  # noqa: B027 (Only files can change.)
        """Raise if the rows cannot be reached from this process, or have changed since they were opened."""


@dataclass(frozen=True, eq=False)
class ArrayChunk(Chunk):
    """Rows that are already in memory, in any numeric type and layout. Blocks are views where they can be."""

    holds_rows = True

    rows: Rows
    dtype: np.dtype
    weights: np.ndarray | None = None

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        for first in range(start, stop, block_rows):
            span = slice(first, min(first + block_rows, stop))
            rows = self.rows[span]
            yield Block(
                rows if isinstance(rows, SparseRows) else np.ascontiguousarray(rows, self.dtype),
                None if self.weights is None else np.ascontiguousarray(self.weights[span], np.float64),
            )


class ChunkGraph(NamedTuple):
    """The chunks of a source, in the order of its rows."""

    graph: dict[Any, Any]  # empty unless Dask must compute the chunks
    chunks: Sequence[Any]  # each a Chunk, or a reference to the task in `graph` that gives one
    lengths: Sequence[int] | None

    @classmethod
    def of(cls, chunks: Sequence[Chunk]) -> ChunkGraph:
        return cls({}, chunks, [chunk.n_rows for chunk in chunks])


# How a source hands work on many files to the engine: (name, function, items) to a result for each item.
MapEach = Callable[[str, Callable[[Any], Any], Sequence[Any]], list[Any]]


def unique_name(prefix: str) -> str:
    """For a task. A client answers a key that it already holds with the old result, so none is reused."""
    return f"{prefix}-{os.urandom(16).hex()}"


def map_in_turn(name: str, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return list(map(function, items))


class BadRow(ValueError):
    """A row that cannot be used. Code that sees only a block raises it, and `explain` adds the place."""

    def __init__(self, row: int, problem: str, advice: str = "") -> None:
        super().__init__(row, problem, advice)
        self.row = row  # the index in the block
        self.problem = problem  # such as "column 'a' is null, NaN or infinite"
        self.advice = advice  # a whole sentence

    def explain(self, chunk: Chunk, offset: int, first_row: int | None = None) -> ValueError:
        """The error for the user.

        The block starts `offset` rows into `chunk`, and the chunk starts at `first_row` of the input,
        if that is known.
        """
        row = offset + self.row
        place = chunk.locate(row) or ("one row" if first_row is None else f"row {first_row + row}")
        return ValueError(f"In {place}, {self.problem}. {self.advice}".rstrip())
