"""What a process keeps of a shard from one task to the next. Losing it never changes a result."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.engine.batches import CONSECUTIVE, Batch, StoredBatch, coalesced
from daskkm.engine.memory import MemoryPlan
from daskkm.engine.row_store import RowStore, ScratchError
from daskkm.engine.sampling import Sampler
from daskkm.engine.shards import Shard, Slice
from daskkm.io.chunks import Block
from daskkm.model.space import Space
from daskkm.sparse_rows import SparseRows

_FEW_VALUES = 2**16
_SAMPLE_SHARE = 0.3  # of the rows' size, kept free beside them for a sample


@dataclass(eq=False)
class CachedShard:
    """The rows that take part in a fit, as a step sees them."""

    space: Space
    plan: MemoryPlan
    read: Callable[[bool], Iterator[Batch]] | None = None  # told whether the rows will be wanted again
    held: list[Batch] | None = None
    too_large: bool = False
    derived: Any = None  # the one thing built on the rows: a back end's state, or a sample's CachedShard
    name: int | None = None  # of the sample that this is
    copy: list[Slice] | None = None  # the rows on scratch disk
    stored: list[StoredBatch] | None = None  # the same for a sample
    lent: Any = None  # what other tasks may read until the shard's next step; anything with `nbytes`
    rows_read: int = field(default=0, init=False)

    @property
    def held_bytes(self) -> int:
        return sum(batch.nbytes for batch in self.held or [])

    @property
    def nbytes(self) -> int:
        return self.held_bytes + sum(part.nbytes for part in (self.derived, self.lent) if part)

    @property
    def room(self) -> int:
        return self.plan.room

    @property
    def free_room(self) -> int:
        """The bytes that are sure to be left beside the rows, if nothing is derived from them."""
        is_undecided = self.held is None and not self.too_large
        return 0 if is_undecided else self.room - self.held_bytes

    @property
    def spare_room(self) -> int:
        if self.held is None:
            return 0
        return self.room - self.held_bytes - sum(batch.n_rows for batch in self.held) * self.plan.state_bytes

    def batches(self) -> Iterator[Batch]:
        """All rows in order: from memory, or else from the source, keeping them if they fit."""
        if self.held is not None:
            yield from self.held
            return
        assert self.read is not None
        kept: list[Batch] = []
        size = 0.0
        for batch in self.read(True):
            size += self.cost(batch)
            if self.too_large or size > self.room:
                self.too_large, kept = True, []
            else:
                kept.append(batch)
            yield batch
        self.held = None if self.too_large else kept

    def points(self) -> Iterator[Points]:
        return (batch.points for batch in self.batches())

    def once(self) -> Iterator[Batch]:
        """All rows in order, for a step that is the last to need them."""
        assert self.read is not None
        return self.read(False) if self.held is None else iter(self.held)

    def cost(self, batch: Batch) -> float:
        """The room that keeping a batch takes, with what will be built on it."""
        spare = batch.points.rows.nbytes * _SAMPLE_SHARE * (self.name is None and not batch.borrowed)
        return batch.nbytes + max(batch.n_rows * self.plan.state_bytes, spare)

    def use(self, space: Space) -> None:
        if space.weight_exponent != self.space.weight_exponent:
            self.held = self.derived = None
        if space.fence is not None and self.space.fence is None:
            self.derived = None
            for i, batch in enumerate(self.held or []):
                self.held[i] = _fenced(batch, space)  # type: ignore[index]
            self.held = self.held and [batch for batch in self.held if batch.n_rows]
        self.space, self.lent = space, None

    def sample(self, name: int, sampler: Sampler) -> CachedShard:
        if not (isinstance(self.derived, CachedShard) and self.derived.name == name):
            self.derived = CachedShard(self.space, self.plan, name=name)
        sample: CachedShard = self.derived
        sample.plan, sample.lent = self.plan._replace(room=self.room - self.held_bytes), None
        sample.read = lambda _: self._drawn(sample, sampler)
        return sample

    def _drawn(self, sample: CachedShard, sampler: Sampler) -> Iterator[Batch]:
        """A draw can take a pass and a scan, so a sample that is too large for memory goes to disk."""
        if sample.stored:
            space = replace(self.space, weight_exponent=None)  # The weights have been rescaled.
            for batch in (stored.read(0, stored.rows.n_rows) for stored in sample.stored):
                yield batch._replace(points=space.admit(*batch.as_block()[:2]).points)
            return
        store: RowStore | None = RowStore(sample.room)
        kept = []
        for batch in coalesced((sampler.thin(b, self.space) for b in self.batches()), self.plan.block_rows):
            yield batch
            try:
                if store:
                    kept.append(StoredBatch.of(batch, store))
                    if sample.too_large:
                        store.spill()
            except ScratchError:  # It must be drawn again after all.
                store, kept = None, []
        sample.stored = kept if sample.too_large else None


def _fenced(batch: Batch, space: Space) -> Batch:
    outside = space.outside(batch.points.rows)
    return batch.take(np.flatnonzero(~outside)) if outside.any() else batch


def _admitted(place: Slice, block: Block, space: Space) -> Batch:
    points, usable, ranges = place.apply(space.admit, block.rows, block.weights)
    if isinstance(points.rows, SparseRows):
        is_view = points.rows is block.rows and block.rows.is_view
    else:
        is_view = np.may_share_memory(points.rows, block.rows) and not block.rows.flags.owndata
    borrowed = place.chunk.holds_rows and is_view
    batch = Batch(
        points, place.first_row, CONSECUTIVE if usable is None else np.flatnonzero(usable), ranges, borrowed
    )
    return batch if space.fence is None else _fenced(batch, space)


def uncached(step: Callable[[CachedShard], Any], space: Space, shard: Shard, plan: MemoryPlan) -> Any:
    """A fit's step on a shard that is read only once."""
    batches = (_admitted(place, block, space) for place, block in shard.blocks(plan.block_rows))
    return step(
        CachedShard(space, plan, lambda _: (batch for batch in batches if batch.n_rows), too_large=True)
    )


def _read(shard: Shard, cached: CachedShard, wanted_again: bool) -> Iterator[Batch]:
    """Stream a shard from its source. If it is too large for memory and costly to read, copy it to disk."""
    store, copy, is_first = None, [], wanted_again and not cached.copy
    for place, block in Shard(cached.copy or shard.slices, shard.cancelled).blocks(cached.plan.block_rows):
        batch = _admitted(place, block, cached.space)
        if is_first:
            cached.too_large |= cached.cost(batch) * shard.n_rows / place.n_rows > cached.room
            store, is_first = RowStore(room=0) if cached.too_large and shard.is_costly else None, False
        try:
            if store:
                copy.append(Slice(store.add([block]), 0, place.n_rows, place.number, place.first_row))
        except ScratchError:  # The source must be read again after all.
            store, copy = None, []
        cached.rows_read += place.n_rows
        yield batch
    cached.copy = cached.copy or copy or None


class _Cache:
    """This process's shards. A task takes its shard out, and puts it back only if it succeeds."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._idle: WeakKeyDictionary[Shard, CachedShard] = WeakKeyDictionary()
        self._busy: set[CachedShard] = set()

    @property
    def nbytes(self) -> int:
        with self._lock:
            return sum(cached.nbytes for cached in self._idle.values())

    @contextmanager
    def lend(self, shard: Shard, space: Space, plan: MemoryPlan, shared: bool) -> Iterator[CachedShard]:
        """With `shared`, all fits in the process draw on one allowance, as on a worker."""
        with self._lock:
            cached = self._idle.pop(shard, None)
            if cached is None:
                if shared:
                    taken = sum(other.nbytes for other in self._idle.values()) + sum(
                        b.room for b in self._busy
                    )
                    plan = plan._replace(room=max(0, min(plan.room, plan.room * plan.threads - taken)))
                cached = CachedShard(space, plan)
            self._busy.add(cached)
        try:
            cached.use(space)
            # Tiny files give tiny batches.
            few_rows = min(plan.block_rows, _FEW_VALUES // (16 if space.sparse else len(space.feature_names)))
            cached.read, cached.rows_read = lambda again: coalesced(_read(shard, cached, again), few_rows), 0
            yield cached
            with self._lock:
                self._idle[shard] = cached
        finally:
            cached.read = None  # It refers to the shard, which would then never expire.
            if isinstance(cached.derived, CachedShard):
                cached.derived.read = None
            with self._lock:
                self._busy.discard(cached)


CACHE = _Cache()
if hasattr(os, "register_at_fork"):  # Another thread may hold the lock at that moment.
    os.register_at_fork(after_in_child=CACHE.reset)
