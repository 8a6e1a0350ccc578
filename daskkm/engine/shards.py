"""One task's share of the rows, and the cache that keeps it between tasks."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from daskkm.engine.batches import CONSECUTIVE, Batch, Sampler, coalesced
from daskkm.engine.memory import MemoryPlan
from daskkm.engine.recipes import Recipe, Span
from daskkm.engine.scratch import Scratch
from daskkm.io.chunks import ArrayChunk, BadRow, Block
from daskkm.model.space import Space

_FEW_VALUES = 2**16
_SAMPLE_SHARE = 0.3  # of the rows' size, kept free beside them for a sample


class Job(NamedTuple):
    """What every task of one reduction is given."""

    step: Callable[["Shard"], Any]
    space: Space
    sample: tuple[int, Sampler] | None  # a name and a rule, if the step is for a sample of the rows


@dataclass(eq=False)
class Shard:
    """The rows as a step sees them. Any field below `plan` can be lost without changing a result."""

    space: Space
    plan: MemoryPlan
    read: Callable[[bool], Iterator[Batch]] | None = None  # told whether the rows will be wanted again
    held: list[Batch] | None = None
    too_large: bool = False
    derived: Any = None  # the one thing built on the rows: a tracker, or a sample's Shard
    name: int | None = None  # of the sample that this is
    copy: list[Span] | None = None  # the rows on scratch disk
    rows_read: int = field(default=0, init=False)

    @property
    def held_bytes(self) -> int:
        return sum(batch.nbytes for batch in self.held or [])

    @property
    def nbytes(self) -> int:
        return self.held_bytes + (self.derived.nbytes if self.derived else 0)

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
            if self.too_large or size > self.plan.room:
                self.too_large, kept = True, []
            else:
                kept.append(batch)
            yield batch
        self.held = None if self.too_large else kept

    def once(self) -> Iterator[Batch]:
        """All rows in order, for a step that is the last to need them."""
        assert self.read is not None
        return self.read(False) if self.held is None else iter(self.held)

    def cost(self, batch: Batch) -> float:
        """The room that keeping a batch takes, with what will be built on it."""
        spare = batch.points.rows.nbytes * _SAMPLE_SHARE * (self.name is None and not batch.borrowed)
        return batch.nbytes + max(batch.n_rows * self.plan.state_bytes, spare)

    def use(self, space: Space) -> None:
        if space.fence is not None and self.space.fence is None:
            self.derived = None
            for i, batch in enumerate(self.held or []):
                self.held[i] = _fenced(batch, space)  # type: ignore[index]
            self.held = self.held and [batch for batch in self.held if batch.n_rows]
        self.space = space

    def sample(self, name: int, sampler: Sampler) -> "Shard":
        if not (isinstance(self.derived, Shard) and self.derived.name == name):
            self.derived = Shard(self.space, self.plan, name=name)
        sample: Shard = self.derived
        sample.plan = self.plan._replace(room=self.plan.room - self.held_bytes)
        sample.read = lambda _: coalesced(
            (sampler.thin(b, self.space) for b in self.batches()), self.plan.block_rows
        )
        return sample


def _fenced(batch: Batch, space: Space) -> Batch:
    outside = space.outside(batch.points.rows)
    return batch.take(np.flatnonzero(~outside)) if outside.any() else batch


def _admitted(block: Block, span: Span, offset: int, space: Space, borrowed: bool) -> Batch:
    try:
        points, usable, ranges = space.admit(block.rows, block.weights)
    except BadRow as bad:
        raise bad.explain(span.chunk, offset, span.first) from None
    borrowed = (
        borrowed and isinstance(span.chunk, ArrayChunk) and usable is None and not block.rows.flags.owndata
    )
    batch = Batch(
        points,
        span.first + offset,
        CONSECUTIVE if usable is None else np.flatnonzero(usable),
        ranges,
        borrowed,
    )
    return batch if space.fence is None else _fenced(batch, space)


def _read(recipe: Recipe, shard: Shard, wanted_again: bool) -> Iterator[Batch]:
    """Stream a shard from its source. If it will not stay in memory and is dear to read, copy it to disk."""
    scratch, copy = None, []
    for span in shard.copy or recipe.spans:
        offset = span.start
        for block in span.chunk.blocks(span.start, span.stop, shard.plan.block_rows):
            if recipe.cancelled is not None and recipe.cancelled.is_set():
                raise InterruptedError
            batch = _admitted(block, span, offset, shard.space, recipe.borrowed)
            is_first = wanted_again and span is recipe.spans[0] and offset == span.start
            if is_first and not shard.too_large:
                shard.too_large = shard.cost(batch) * recipe.n_rows / len(block.rows) > shard.plan.room
            try:
                if is_first and shard.too_large and recipe.dear:
                    scratch = Scratch()
                if scratch:
                    copy.append(Span(scratch.write(block), 0, len(block.rows), span.first + offset))
            except OSError:  # The disk is full, so the source must be read again after all.
                scratch, copy = None, []
            offset += len(block.rows)
            shard.rows_read += len(block.rows)
            yield batch
    shard.copy = shard.copy or copy or None


class _Cache:
    """This process's shards. A task takes its shard out, and puts it back only if it succeeds."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: WeakKeyDictionary[Recipe, Shard] = WeakKeyDictionary()
        self._busy: set[Shard] = set()

    @contextmanager
    def lend(self, recipe: Recipe, space: Space, plan: MemoryPlan, shared: bool) -> Iterator[Shard]:
        with self._lock:
            shard = self._idle.pop(recipe, None)
            if shard is None:
                if shared:  # All fits on a worker draw on one allowance.
                    taken = sum(s.nbytes for s in self._idle.values()) + sum(s.plan.room for s in self._busy)
                    plan = plan._replace(room=max(0, min(plan.room, plan.room * plan.threads - taken)))
                shard = Shard(space, plan)
            self._busy.add(shard)
        try:
            shard.use(space)
            # Tiny files give tiny batches.
            few_rows = min(plan.block_rows, _FEW_VALUES // len(space.feature_names))
            shard.read, shard.rows_read = lambda again: coalesced(_read(recipe, shard, again), few_rows), 0
            yield shard
            with self._lock:
                self._idle[recipe] = shard
        finally:
            shard.read = None  # It refers to the recipe, which would then never expire.
            if isinstance(shard.derived, Shard):
                shard.derived.read = None
            with self._lock:
                self._busy.remove(shard)


_CACHE = _Cache()


class Partial(NamedTuple):
    value: Any
    rows_read: int  # from the source or from disk


def run_step(job: Job, recipe: Recipe, plan: MemoryPlan, shared: bool = False) -> Partial:
    """The task that Dask runs: a pure function of the job and the recipe's rows."""
    with _CACHE.lend(recipe, job.space, plan, shared) as shard:
        value = job.step(shard.sample(*job.sample) if job.sample else shard)
        return Partial(value, shard.rows_read)


def merge(combine: Callable[[Any, Any], Any], *partials: Partial) -> Partial:
    """Combine partial results in the order of their rows. None stands for no rows."""
    value = None
    for part in partials:
        if part.value is not None:
            value = part.value if value is None else combine(value, part.value)
    return Partial(value, sum(part.rows_read for part in partials))
