"""How the chunks of a dataset are shared out among tasks."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np


class Span(NamedTuple):
    """Rows start..stop of a chunk whose first row has the number `first` in the input."""

    chunk: Any  # a Chunk, or its index until the recipe is made
    start: int
    stop: int
    first: int


def split(lengths: Sequence[int], n_shards: int) -> list[list[Span]]:
    """Cut chunks into equal runs of rows. A cut that falls near the end of a chunk moves there."""
    firsts = np.array([0, *accumulate(lengths)])
    share = firsts[-1] / n_shards
    ideal = np.arange(n_shards + 1) * firsts[-1] // n_shards
    near = firsts[((firsts[:-1] + firsts[1:]) / 2).searchsorted(ideal)]
    cuts = np.unique(np.where(np.abs(near - ideal) < share / 32, near, ideal)).tolist()
    shards = []
    for low, high in pairwise(cuts):
        numbers = range(int(firsts.searchsorted(low, "right")) - 1, int(firsts.searchsorted(high)))
        spans = [(i, int(firsts[i])) for i in numbers if lengths[i]]
        shards.append(
            [Span(i, max(low - first, 0), min(high - first, lengths[i]), first) for i, first in spans]
        )
    return shards


@dataclass(eq=False)
class Recipe:
    """Where a shard's rows come from. What a process caches for it lasts as long as this object does."""

    spans: list[Span]
    remote: bool = False
    borrowed: bool = False
    cancelled: threading.Event | None = None  # stops a thread whose caller has given up
    nbytes: int = 0  # of the rows that it holds itself

    @property
    def n_rows(self) -> int:
        return sum(span.stop - span.start for span in self.spans)

    @property
    def dear(self) -> bool:
        """Whether to read the source only once. A row group cannot be entered in the middle."""
        chunk, start, _, _ = self.spans[0]
        return self.remote or (bool(chunk.locate(start)) and 2 * start > self.n_rows)

    def __sizeof__(self) -> int:
        return self.nbytes + 200 * len(self.spans)
