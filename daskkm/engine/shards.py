"""A shard is the rows that one task reads: some slices of chunks, in ascending order."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from daskkm.io.chunks import BadRow, Block

T = TypeVar("T")

_MOST_FUSED_CHUNKS = 256


class Slice(NamedTuple):
    """Rows start..stop of a chunk."""

    chunk: Any  # a Chunk or, until Dask has computed it, a reference to its task
    start: int
    stop: int
    number: int  # of the chunk
    first: int | None  # where the chunk starts in the source, if that is known

    @property
    def n_rows(self) -> int:
        return self.stop - self.start

    @property
    def first_row(self) -> int:
        """Where these rows start in the source or, if that is not known, in their chunk."""
        return (self.first or 0) + self.start

    def apply(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function of these rows. A bad row is reported by its place."""
        try:
            return function(*arguments)
        except BadRow as bad:
            raise bad.explain(self.chunk, self.start, self.first) from None


@dataclass(eq=False)
class Shard:
    """What a process caches for a shard lasts as long as this object does."""

    slices: Sequence[Slice]
    cancelled: threading.Event | None = None  # stops a thread whose caller has given up

    @property
    def n_rows(self) -> int:
        return sum(part.n_rows for part in self.slices)

    @property
    def is_costly(self) -> bool:
        return any(part.chunk.is_costly(part.start, self.n_rows) for part in self.slices)

    def blocks(self, block_rows: int) -> Iterator[tuple[Slice, Block]]:
        """Each block, with the place of its rows."""
        for chunk, start, stop, number, first in self.slices:
            for block in chunk.blocks(start, stop, block_rows):
                if self.cancelled is not None and self.cancelled.is_set():
                    raise InterruptedError
                yield Slice(chunk, start, start + len(block.rows), number, first), block
                start += len(block.rows)

    def __sizeof__(self) -> int:
        return 200 * len(self.slices)


def whole_slices(chunks: Sequence[Any], lengths: Sequence[int]) -> list[Slice]:
    """One for each chunk that has rows."""
    placed = enumerate(zip(chunks, lengths, accumulate(lengths, initial=0), strict=False))
    return [Slice(chunk, 0, length, number, first) for number, (chunk, length, first) in placed if length]


def split(slices: Iterable[Slice], sizes: Iterable[int]) -> list[list[Slice]]:
    """Consecutive groups of slices, with these numbers of rows."""
    left = deque(slices)
    return [_take(left, size) for size in sizes]


def equal_sizes(lengths: Sequence[int], n_shards: int) -> list[int]:
    """For rows that are read again and again. A cut that falls near the end of a chunk moves there."""
    if n_shards == 1:
        return [sum(lengths)]
    firsts = np.array([0, *accumulate(lengths)])
    ideal = np.arange(n_shards + 1) * firsts[-1] // n_shards
    near = firsts[((firsts[:-1] + firsts[1:]) / 2).searchsorted(ideal)]
    return np.diff(
        np.unique(np.where(np.abs(near - ideal) < firsts[-1] / n_shards / 32, near, ideal))
    ).tolist()


def chunk_sizes(lengths: Sequence[int], fused: int, longest: int) -> list[int]:
    """For rows that are read once. Small chunks are joined up to `fused` rows, and long ones are cut."""
    sizes: list[int] = []
    n_fused = 0
    for length in filter(None, lengths):
        if 0 < n_fused < _MOST_FUSED_CHUNKS and sizes[-1] + length <= min(fused, longest):
            sizes[-1], n_fused = sizes[-1] + length, n_fused + 1
        else:
            count = -(-length // longest)
            sizes += [stop - start for start, stop in pairwise(length * i // count for i in range(count + 1))]
            n_fused = 1
    return sizes


def split_by_holder(held: dict[str, list[Slice]], workers: Sequence[str]) -> list[list[Slice]]:
    """Equal shards, one for each entry of `workers`, as far as can be of that worker's own rows."""
    size = -(-sum(part.n_rows for parts in held.values() for part in parts) // len(workers))
    left = {worker: deque(held.get(worker, ())) for worker in [*held, *workers]}
    shards = [_take(left[worker], size) for worker in workers]
    spare = deque(part for parts in left.values() for part in parts)
    for shard in shards:
        shard += _take(spare, size - sum(part.n_rows for part in shard))
        shard.sort(key=lambda part: part.first_row)
    return shards


def _take(left: deque[Slice], n_rows: int) -> list[Slice]:
    taken = []
    while left and n_rows > 0:
        part = left.popleft()
        if part.n_rows > n_rows:
            left.appendleft(part._replace(start=part.start + n_rows))
            part = part._replace(stop=part.start + n_rows)
        taken.append(part)
        n_rows -= part.n_rows
    return taken
