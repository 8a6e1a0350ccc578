"""The driver's handle on the rows of a fit. Each method is one map over their shards and one reduction."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np

from daskkm.backends.exact.distance import Points, as_padded, padded
from daskkm.backends.exact.means import ClusterSums, total_cost
from daskkm.backends.exact.sums import COUNT, Grid
from daskkm.backends.interface import Assignment, Packed
from daskkm.engine import steps
from daskkm.engine.batches import Batch, in_order
from daskkm.engine.cache import CACHE, CachedShard
from daskkm.engine.executors.choice import open_executor
from daskkm.engine.executors.interface import Executor
from daskkm.engine.executors.threads import Threads
from daskkm.engine.graphs import Step, combined
from daskkm.engine.memory import MemoryLimit, MemoryPlan, Needs
from daskkm.engine.needs import NO_SAMPLES, Samples, fit_needs
from daskkm.engine.sampling import Sampler
from daskkm.engine.shards import Shard
from daskkm.engine.sparse_needs import needs_on_driver, sparse_fit_needs
from daskkm.engine.statistics import Statistics
from daskkm.engine.totals import Each, RunningTotals
from daskkm.io.chunks import ArrayChunk, ChunkGraph
from daskkm.io.columns.features import listing
from daskkm.io.source import Source
from daskkm.model.space import Space

T = TypeVar("T")

FitNeeds = Callable[[Space, int, int, int, Samples, int], Needs]  # `fit_needs`, or a solver's own

_MOST_SPARSE_CANCELLATION = 2.0**14

_sample_names = count()


class NoRowsLeft(ValueError):
    """Every row is missing or an outlier."""


class Tally(NamedTuple):
    """Per cluster."""

    sizes: np.ndarray
    squares: np.ndarray  # the weighted sum of squared distances to the centre


@dataclass
class Meter:
    rows_read: int = 0  # from the source or from disk


@dataclass(eq=False)
class ShardedRows:
    executor: Executor
    space: Space
    sampled_by: tuple[int, Sampler] | None = None
    meter: Meter = field(default_factory=Meter)
    _statistics: Statistics | None = None

    @classmethod
    @contextmanager
    def open(
        cls,
        source: Source,
        space: Space,
        k: int,
        memory_limit: MemoryLimit = None,
        samples: Samples = NO_SAMPLES,
        needs: FitNeeds = fit_needs,
    ) -> Iterator[ShardedRows]:
        source = source.underlying() if space.sparse else source.underlying().densified()
        needs_of = partial(needs, space, source.dtype.itemsize, k, source.reader_bytes, samples)
        if space.sparse:
            needs_of = partial(sparse_fit_needs, source, k, samples.plain)
        with open_executor(memory_limit) as executor:
            executor.persist(source.chunks(executor.map_each), needs_of, source.in_memory)
            if not executor.n_rows:
                raise ValueError("The data has no rows.")
            yield cls(executor, space)
            source.check()

    @classmethod
    def on_driver(cls, points: Points, space: Space, k: int) -> ShardedRows:
        """Few enough rows that round trips to workers would cost more than the work."""
        rows, weights, _ = points
        chunk, executor = ArrayChunk(rows, rows.dtype, weights if weights.size else None), Threads(2**60)
        needs_of = partial(fit_needs, space, rows.itemsize, k, 0, Samples(staged=len(rows)))
        executor.persist(
            ChunkGraph.of([chunk]), partial(needs_on_driver, rows, k) if space.sparse else needs_of
        )
        return cls(executor, replace(space, weight_exponent=None))  # These weights have been rescaled.

    @property
    def n_passes(self) -> int:
        return -(-self.meter.rows_read // self.executor.n_rows)

    @property
    def statistics(self) -> Statistics:
        return self._statistics or self.look()[0]

    @cached_property
    def grid(self) -> Grid:
        return self.statistics.grid(self.space.cosine)

    @cached_property
    def _totals(self) -> RunningTotals:
        return RunningTotals(self.executor, self.space.scales)

    def within(self, space: Space, statistics: Statistics | None) -> ShardedRows:
        """The same rows, fenced or scaled. Pass the statistics if they still hold."""
        return replace(self, space=space, _statistics=statistics)

    def sample(self, sampler: Sampler) -> ShardedRows:
        """A sample that stays in the shards."""
        vars(self).pop("_totals", None)  # The shards drop their part too, to make room.
        return replace(self, sampled_by=(next(_sample_names), sampler), _statistics=None)

    def map(
        self, phase: str, step: Callable[[CachedShard], T | None], combine: Callable[[T, T], T] | None = None
    ) -> list[T]:
        """The results of the shards that have rows, in any order. With `combine`, some have been combined."""
        task = partial(_run_cached, step, self.space, self.sampled_by, self.executor.is_shared)
        results = self.executor.map(phase, task, combine and partial(_combine_counted, combine))
        self.meter.rows_read += sum(rows_read for _, rows_read in results)
        if not (values := [value for value, _ in results if value is not None]):
            raise self._no_rows_left()
        return values

    def map_processes(self, phase: str, step: Callable[[Each], T]) -> list[T]:
        """For steps whose threads share something. In each process, `step` is given a map over its shards."""
        settings = self.space, self.sampled_by, self.executor.is_shared
        results = self.executor.map_processes(phase, partial(_run_in_process, step, settings))
        self.meter.rows_read += sum(rows_read for _, rows_read in results)
        return [value for value, _ in results]

    def reduce(self, phase: str, step: Callable[[CachedShard], T | None], combine: Callable[[T, T], T]) -> T:
        """For results that do not grow as they are combined, in any order."""
        return combined(combine, *self.map(phase, step, combine))

    def collect(self, phase: str, step: Callable[[CachedShard], list[Batch]]) -> list[Batch]:
        """Bring rows to the driver, in the source's order."""
        batches = [batch for batches in self.map(phase, step) for batch in batches]
        if not batches:
            raise self._no_rows_left()
        return in_order(batches) or batches[:1]

    def look(self, *samplers: Sampler, with_checksum: bool = False) -> tuple[Statistics, list[Points]]:
        """Take the rows' statistics, and in the same pass bring each sampler's sample to the driver."""
        looks = self.map(
            "sample" if self.sampled_by else "read", partial(steps.look, samplers, with_checksum)
        )
        self._statistics = statistics = combined(Statistics.merge, *(found for found, _ in looks))
        drawn = ([batch for _, samples in looks for batch in samples[i]] for i in range(len(samplers)))
        return statistics, [_joined(in_order(batches) or batches[:1]) for batches in drawn]

    def draw(self, sampler: Sampler, keep: bool = True) -> Points:
        """Bring a sample to the driver. Without `keep`, the shards cache no rows for later steps."""
        return _joined(self.collect("sample", partial(steps.draw, sampler, keep)))

    def assign(self, centers: np.ndarray, packed: Packed, anchors: np.ndarray) -> ClusterSums:
        """Give each row its nearest centre, and add up each cluster."""
        assignment = Assignment(packed, anchors if self.space.sparse else as_padded(anchors), self.grid)
        if self.space.backend.shares_totals(len(centers)):
            totals = self._totals.update(assignment, self.map_processes)
        else:
            totals = self.reduce("assign", partial(steps.totals, assignment), operator.add)
        sums = self.space.backend.cluster_sums(totals, centers, assignment)
        return self._remeasured(sums, packed) if self.space.sparse else sums

    def labels(self, centers: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """The rank of each row's nearest centre. Only for rows on the driver, with none left out."""
        labels = np.empty(self.executor.n_rows, np.int32)
        for parts in self.map("label", partial(steps.labels, self.space.backend.pack(centers, ranks), ranks)):
            for place, part in parts:
                labels[place] = part
        return labels

    def tally(self, rivals: Sequence[np.ndarray]) -> list[Tally]:
        """Measure several sets of centres in one pass, which adds nothing to the cache."""
        packed = [(self.space.backend.pack(centers), len(centers)) for centers in rivals]
        totals = self.reduce("assign", partial(steps.tally, packed), operator.add)
        parts = np.split(totals, np.cumsum([len(centers) for centers in rivals])[:-1])
        return [Tally(part[:, COUNT], np.array(list(map(total_cost, part)))) for part in parts]

    def moments(self, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and standard deviation. They are accurate if `origin` is a typical row."""
        reach = np.maximum(self.statistics.greatest - origin, origin - self.statistics.least)
        units = np.ldexp(1.0, np.frexp(np.maximum(reach, 1e-150))[1])
        grid = self.statistics.grid_between(np.ones(len(origin)), 100)
        totals = self.reduce(
            "read", partial(steps.moments, padded(origin), padded(1 / units), grid), operator.add
        )
        nowhere = padded(np.zeros((2, len(origin))))
        first, second = ClusterSums.of(totals, grid, nowhere, nowhere, units).means
        return origin + first * units, np.sqrt(np.maximum(second - first**2, 0)) * units

    def worst_fitted(self, centers: np.ndarray, n_rows: int) -> tuple[Batch, np.ndarray]:
        """The rows furthest from their nearest centre, worst first, with their squared distances."""
        step = partial(steps.worst_fitted, self.space.backend.pack(centers), n_rows)
        return self.reduce("sample", step, partial(steps.worse, n_rows))

    def _remeasured(self, sums: ClusterSums, packed: Packed) -> ClusterSums:
        """Sparse totals have no anchors to move. If their inertia has lost digits, each row is measured."""
        if sums.costs.sum() > _MOST_SPARSE_CANCELLATION * sums.inertia.sum():
            totals = self.reduce("assign", partial(steps.tally, [(packed, len(sums.sizes))]), operator.add)
            sums = sums._replace(inertia=np.array(list(map(total_cost, totals))))
        return sums._replace(costs=sums.inertia)

    def _no_rows_left(self) -> ValueError:
        gaps = self.executor.map_reduce("read", steps.count_gaps, operator.add)
        names, why = np.array(self.space.feature_names, object), "has a missing value"
        if (gaps == self.executor.n_rows).any():
            why += f", as there is no value at all in {listing(names[gaps == self.executor.n_rows], 6)}"
        elif gaps.any():
            why += f", most often in {names[gaps.argmax()]!r}"
        else:
            why = "is an outlier" if self.space.fence is not None else "is a zero vector"
        return NoRowsLeft(f"No rows are left to cluster: every row {why}.")


def _run_cached(
    step: Callable[[CachedShard], Any],
    space: Space,
    sampled_by: tuple[int, Sampler] | None,
    is_shared: bool,
    shard: Shard,
    plan: MemoryPlan,
) -> tuple[Any, int]:
    """The step's result, which is a pure function of the shard's rows, and how many rows were read for it."""
    with CACHE.lend(shard, space, plan, is_shared) as cached:
        return step(cached.sample(*sampled_by) if sampled_by else cached), cached.rows_read


def _run_in_process(
    step: Callable[[Each], Any], settings: tuple[Any, ...], each: Callable[[Step], Sequence[Any]]
) -> tuple[Any, int]:
    meter = Meter()

    def each_cached(shard_step: Callable[[CachedShard], Any]) -> list[Any]:
        results = each(partial(_run_cached, shard_step, *settings))
        meter.rows_read += sum(rows_read for _, rows_read in results)
        return [value for value, _ in results]

    return step(each_cached), meter.rows_read


def _combine_counted(combine: Callable[[T, T], T], a: tuple[T, int], b: tuple[T, int]) -> tuple[T, int]:
    return combined(combine, a[0], b[0]), a[1] + b[1]


def _joined(batches: list[Batch]) -> Points:
    return Points.of(*Points.joined([batch.points for batch in batches]))
