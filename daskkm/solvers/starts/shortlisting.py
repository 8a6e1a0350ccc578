"""Gives a sample's rows their shortlists. This scan is most of a search, so it runs on every thread there is.

On a cluster the shards encode their own rows of the sample again, so only centres and lists travel.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.search import Hartigan, SampleBlock
from daskkm.engine.cache import CachedShard
from daskkm.engine.executors.threads import Threads, thread_count
from daskkm.engine.row_store import RowStore, ScratchError
from daskkm.io.chunks import Block, Chunk
from daskkm.solvers.starts.encoded_rows import EncodedRows

# In centres × bytes of rows: what repays one more thread, and a round trip to the workers.
_WORK_PER_THREAD, _WORK_FOR_WORKERS = 2**28, 2**35


def shortlists(
    encoded: EncodedRows, chosen: np.ndarray, hartigan: Hartigan, packed: Any, k: int
) -> np.ndarray:
    """For the rows at these ascending positions of the sample."""
    lists, work = (
        np.empty((len(chosen), hartigan.list_length), np.uint32),
        len(chosen) * k * hartigan.row_bytes,
    )
    if encoded.source.executor.is_shared and work > _WORK_FOR_WORKERS:
        is_chosen = np.zeros(encoded.n_rows, bool)
        is_chosen[chosen] = True
        sample = _Sample(encoded.name, encoded.numbers, hartigan)
        for parts in encoded.source.map("shortlist", partial(_in_shard, sample, is_chosen, packed)):
            for positions, part in parts:
                lists[chosen.searchsorted(positions)] = part
        return lists

    def fill(span: slice) -> None:
        for block in encoded.blocks(chosen[span], lists[span]):
            hartigan.shortlist(block, packed)

    n_threads = min(thread_count(), 1 + work // _WORK_PER_THREAD) if encoded.is_stored else 1
    if n_threads == 1:
        fill(slice(None))
    else:
        cuts = pairwise(len(chosen) * i // n_threads for i in range(n_threads + 1))
        Threads().map_each("shortlist", fill, [slice(*cut) for cut in cuts])
    return lists


class _Sample(NamedTuple):
    name: str
    numbers: np.ndarray  # of its rows in the source, ascending
    hartigan: Hartigan


class _Kept(NamedTuple):
    """A shard's rows of a sample, encoded, in parts that come with their positions in the sample."""

    name: str
    parts: list[tuple[np.ndarray, Chunk]]
    nbytes: int


def _in_shard(
    sample: _Sample, is_chosen: np.ndarray, packed: Any, shard: CachedShard
) -> list[tuple[np.ndarray, np.ndarray]]:
    found = []
    for positions, rows in _encoded(sample, shard):
        chosen = np.flatnonzero(is_chosen[positions])
        lists = np.empty((len(chosen), sample.hartigan.list_length), np.uint32)
        sample.hartigan.shortlist(SampleBlock(*Points.of(rows)[:2], chosen, lists), packed)
        found.append((positions[chosen], lists))
    return found


def _encoded(sample: _Sample, shard: CachedShard) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """From the shard's cache if they are there. Otherwise they are put there, if memory or disk has room."""
    if isinstance(kept := shard.derived, _Kept) and kept.name == sample.name:
        for positions, chunk in kept.parts:
            yield positions, next(chunk.blocks(0, chunk.n_rows, chunk.n_rows)).rows
        return
    shard.derived = None  # Make room first.
    store, parts, n_parts = RowStore(shard.room - shard.held_bytes), [], 0
    for batch in shard.batches():
        numbers = batch.numbers.astype(sample.numbers.dtype)
        positions = sample.numbers.searchsorted(numbers).clip(max=len(sample.numbers) - 1)
        if len(members := np.flatnonzero(sample.numbers[positions] == numbers)):
            rows, n_parts = sample.hartigan.encode(batch.take(members).points), n_parts + 1
            with suppress(ScratchError):
                parts.append((positions[members], store.add([Block(rows)])))
            yield positions[members], rows
    if len(parts) == n_parts:
        shard.derived = _Kept(sample.name, list(parts), store.nbytes)
