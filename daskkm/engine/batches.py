"""A batch is the rows of a block that take part in a fit, with their numbers in the source."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.engine.row_store import RowStore
from daskkm.io.chunks import Block, Chunk

CONSECUTIVE = np.empty(0, np.int64)


class Batch(NamedTuple):
    """Rows that take part in the fit. Row i has the number first + offsets[i] in the input."""

    points: Points
    first: int = 0
    offsets: np.ndarray = CONSECUTIVE
    ranges: np.ndarray | None = None  # the `column_ranges`, if known
    borrowed: bool = False  # the rows are in memory anyway, so keeping them costs nothing

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> "Batch":
        numbers = np.concatenate([batch.numbers for batch in batches])
        return cls(Points.joined([batch.points for batch in batches]), 0, numbers)

    @classmethod
    def of_block(cls, block: Block) -> "Batch":
        """The way back from `as_block`, but for the factors of cosine."""
        return cls(Points.of(block.rows, block.weights), 0, np.asarray(block.positions))

    def as_block(self) -> Block:
        """Its positions are the rows' numbers."""
        rows, weights, _ = self.points
        return Block(rows, weights if weights.size else None, positions=self.numbers)

    @property
    def n_rows(self) -> int:
        return len(self.points.rows)

    @property
    def numbers(self) -> np.ndarray:
        return self.first + (self.offsets if self.offsets.size else np.arange(self.n_rows))

    @property
    def bounds(self) -> tuple[int, int]:
        """The numbers of the first row and the last."""
        low, high = (self.offsets[0], self.offsets[-1]) if self.offsets.size else (0, self.n_rows - 1)
        return self.first + int(low), self.first + int(high)

    @property
    def nbytes(self) -> int:
        return self.points.nbytes + self.offsets.nbytes - self.points.rows.nbytes * self.borrowed

    def take(self, indices: np.ndarray) -> "Batch":
        return Batch(
            self.points.take(indices), self.first, self.offsets[indices] if self.offsets.size else indices
        )

    def among(self, numbers: range) -> "Batch":
        start, stop = self.numbers.searchsorted([numbers.start, numbers.stop])
        return self if stop - start == self.n_rows else self.take(np.arange(start, stop))


class StoredBatch(NamedTuple):
    """A batch in a row store."""

    rows: Chunk
    numbers: Chunk

    @classmethod
    def of(cls, batch: Batch, store: RowStore) -> "StoredBatch":
        return cls(store.add([batch.as_block()]), store.add([Block(batch.numbers[:, None])]))

    def read(self, start: int, stop: int) -> Batch:
        block, numbers = (next(chunk.blocks(start, stop, stop - start)) for chunk in self)
        return Batch.of_block(block._replace(positions=numbers.rows[:, 0]))


def coalesced(batches: Iterable[Batch], block_rows: int) -> Iterator[Batch]:
    """Join runs of small batches, since each one costs some Python in every iteration."""
    run: list[Batch] = []
    n_rows = 0
    for batch in batches:
        if batch.n_rows:
            run.append(batch)
            n_rows += batch.n_rows
        if 2 * n_rows >= block_rows and run:
            yield run[0] if len(run) == 1 else Batch.joined(run)
            run, n_rows = [], 0
    if run:
        yield run[0] if len(run) == 1 else Batch.joined(run)


def in_order(batches: Iterable[Batch]) -> list[Batch]:
    """By row number. The shards of a Dask graph lie where it was computed, so their rows can interleave."""
    ordered = sorted((batch for batch in batches if batch.n_rows), key=lambda batch: batch.bounds)
    if all(a.bounds[1] < b.bounds[0] for a, b in pairwise(ordered)):
        return ordered
    whole = Batch.joined(ordered)
    return [whole.take(whole.offsets.argsort())]
