"""The driver's handle on rows that live in shards. Each method is one map over them and one reduction."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np

from daskkm.backends.dense.scans.panels import Panels
from daskkm.backends.dense.tracker import Assignment, cluster_totals, known_labels, measured
from daskkm.backends.exact.distance import Points, padded
from daskkm.backends.exact.means import ClusterSums, total_cost
from daskkm.backends.exact.sums import COUNT, SUMS, Grid, add_costs, add_moments
from daskkm.engine.batches import Batch, Sampler
from daskkm.engine.executors import Executor, Threads, open_executor
from daskkm.engine.memory import NO_SAMPLES, Samples, Shape
from daskkm.engine.shards import Job, Shard
from daskkm.engine.statistics import Statistics
from daskkm.engine.tasks import block_rows
from daskkm.io.chunks import ArrayChunk
from daskkm.io.source import Source
from daskkm.model.space import Space

T = TypeVar("T")

_sample_names = count()


class Tally(NamedTuple):
    """Per cluster."""

    sizes: np.ndarray
    squares: np.ndarray  # the weighted sum of squared distances to the centre


@dataclass
class Meter:
    rows_read: int = 0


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
        memory_limit: int | str | None = None,
        samples: Samples = NO_SAMPLES,
    ) -> Iterator[ShardedRows]:
        executor = open_executor(source, k, memory_limit, samples)
        try:
            if not executor.n_rows:
                raise ValueError("The data has no rows.")
            yield cls(executor, space)
            source.check()
        finally:
            executor.close()

    @classmethod
    def on_driver(cls, points: Points, space: Space, k: int) -> ShardedRows:
        """Few enough rows that round trips to workers would cost more than the work."""
        rows, weights, _ = points
        chunk = ArrayChunk(rows, rows.dtype, weights if weights.size else None)
        shape = Shape(len(rows), rows.shape[1], rows.itemsize, k, samples=Samples(stashed=len(rows)))
        return cls(Threads([chunk], shape), space)

    @property
    def n_passes(self) -> int:
        return -(-self.meter.rows_read // self.executor.n_rows)

    @property
    def statistics(self) -> Statistics:
        return self._statistics or self.look()[0]

    @cached_property
    def grid(self) -> Grid:
        return self.statistics.grid(self.space.cosine)

    def within(self, space: Space, statistics: Statistics | None) -> ShardedRows:
        """The same rows, fenced or scaled. Pass the statistics if it still holds."""
        return replace(self, space=space, _statistics=statistics)

    def sample(self, sampler: Sampler) -> ShardedRows:
        """A sample that stays in the shards."""
        return replace(self, sampled_by=(next(_sample_names), sampler), _statistics=None)

    def reduce(self, phase: str, step: Callable[[Shard], T | None], combine: Callable[[T, T], T]) -> T:
        value, rows_read = self.executor.run(phase, Job(step, self.space, self.sampled_by), combine)
        self.meter.rows_read += rows_read
        if value is None:
            raise ValueError("No rows are left to cluster: every row has a missing value.")
        return value

    def fold(self, phase: str, step: Callable[[Batch], T], combine: Callable[[T, T], T]) -> T:
        """Like `reduce`, for a step that takes one batch at a time."""
        return self.reduce(phase, partial(_fold, step, combine), combine)

    def look(self, *samplers: Sampler, with_checksum: bool = False) -> tuple[Statistics, list[Points]]:
        """Survey the rows, and in the same pass bring each sampler's drawn to the driver."""
        step = partial(_look, self.space, samplers, with_checksum)
        self._statistics, *drawn = self.fold("sample" if self.sampled_by else "read", step, _merge_looks)
        assert self._statistics is not None
        return self._statistics, [_joined(parts) for parts in drawn]

    def draw(self, sampler: Sampler) -> Points:
        """Bring a sampler's drawn to the driver."""
        return _joined(self.reduce("sample", partial(_draw, sampler), operator.add))

    def clusters(self, panels: Panels, anchors: np.ndarray) -> ClusterSums:
        """Give each row its nearest centre, and add up each cluster."""
        request = Assignment(panels, padded(anchors), self.grid)
        totals = self.reduce("assign", partial(cluster_totals, request), operator.add)
        clusters = ClusterSums.of(totals, self.grid, panels.centers, request.anchors, self.space.scales)
        return clusters._replace(inertia=clusters.costs) if callable(self.space.metric) else clusters

    def labels(self, centers: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """The rank of each row's nearest centre. Only for data that the driver holds anyway."""
        return np.concatenate(
            self.reduce("label", partial(_labels, self.space.pack(centers, ranks=ranks)), operator.add)
        )

    def tally(self, rivals: Sequence[np.ndarray]) -> list[Tally]:
        """Measure several sets of centres in one pass, which adds nothing to the cache."""
        totals = self.reduce("assign", partial(_tally, list(map(self.space.pack, rivals))), operator.add)
        parts = np.split(totals, np.cumsum([len(centers) for centers in rivals])[:-1])
        return [Tally(part[:, COUNT], np.array(list(map(total_cost, part)))) for part in parts]

    def moments(self, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and standard deviation. They are accurate if `origin` is a typical row."""
        reach = np.maximum(self.statistics.greatest - origin, origin - self.statistics.least)
        units = np.ldexp(1.0, np.frexp(np.maximum(reach, 1e-150))[1])
        grid = self.statistics.grid_between(np.ones(len(origin)), 100)
        totals = self.fold("read", partial(_moments, padded(origin), padded(1 / units), grid), operator.add)
        nowhere = padded(np.zeros((2, len(origin))))
        first, second = ClusterSums.of(totals, grid, nowhere, nowhere, units).means
        return origin + first * units, np.sqrt(np.maximum(second - first**2, 0)) * units

    def worst_fitted(self, centers: np.ndarray, n_rows: int) -> tuple[Batch, np.ndarray]:
        """The rows furthest from their nearest centre, worst first, with their squared distances."""
        step = partial(_worst_in_shard, self.space.pack(centers), n_rows)
        return self.reduce("sample", step, partial(_worse, n_rows))


def _fold(step: Callable[[Batch], T], combine: Callable[[T, T], T], shard: Shard) -> T | None:
    return _reduced(combine, (step(batch) for batch in shard.batches() if batch.n_rows))


def _reduced(combine: Callable[[T, T], T], values: Iterator[T]) -> T | None:
    first = next(values, None)
    return None if first is None else reduce(combine, values, first)


def _look(space: Space, samplers: tuple[Sampler, ...], with_checksum: bool, batch: Batch) -> list[Any]:
    return [
        Statistics.of(batch, with_checksum),
        *([sampler.thin(batch, space).points] for sampler in samplers),
    ]


def _merge_looks(a: list[Any], b: list[Any]) -> list[Any]:
    return [a[0].merge(b[0]), *map(operator.add, a[1:], b[1:])]


def _joined(parts: list[Points]) -> Points:
    return Points.of(*Points.joined(parts))


def _draw(sampler: Sampler, shard: Shard) -> list[Points]:
    if sampler.panels is None:
        return [sampler.thin(batch, shard.space).points for batch in shard.batches()]
    return [
        sampler.thin(batch, shard.space, squares).points for batch, squares in measured(sampler.panels, shard)
    ]


def _labels(panels: Panels, shard: Shard) -> list[np.ndarray]:
    labels = known_labels(panels, shard) or (
        shard.space.labels(batch.points, panels) for batch in shard.once()
    )
    return [panels.ranks.astype(np.int32).take(part) for part in labels]


def _tally(rivals: list[Panels], shard: Shard) -> np.ndarray:
    ends = np.cumsum([len(panels.centers) for panels in rivals])
    totals, step = np.zeros((ends[-1], SUMS), np.int64), block_rows(max(16, len(shard.space.scales)))
    for batch in shard.once():
        for start in range(0, batch.n_rows, step):  # so that the rows stay in cache for all rivals
            points = Points(*(array[start : start + step] for array in batch.points))
            for panels, first in zip(rivals, [0, *ends], strict=False):
                add_costs(totals[first:], *shard.space.nearest(points, panels), points.weights)
    return totals


def _moments(origin: np.ndarray, scales: np.ndarray, grid: Grid, batch: Batch) -> np.ndarray:
    totals = grid.zeros(2)
    add_moments(totals, batch.points, origin, scales, grid)
    return totals


def _worst_in_shard(panels: Panels, n_rows: int, shard: Shard) -> tuple[Batch, np.ndarray] | None:
    def worst(batch: Batch, squares: np.ndarray) -> tuple[Batch, np.ndarray]:
        if batch.points.weights.size:
            squares = squares * (batch.points.weights > 0)
        cut = np.partition(squares, -n_rows)[-n_rows] if len(squares) > n_rows else 0.0
        return _first(n_rows, batch, squares, np.flatnonzero(squares >= cut))

    return _reduced(
        partial(_worse, n_rows), (worst(batch, squares) for batch, squares in measured(panels, shard))
    )


def _worse(n_rows: int, a: tuple[Batch, np.ndarray], b: tuple[Batch, np.ndarray]) -> tuple[Batch, np.ndarray]:
    squares = np.concatenate([a[1], b[1]])
    return _first(n_rows, Batch.joined([a[0], b[0]]), squares, np.arange(len(squares)))


def _first(n_rows: int, batch: Batch, squares: np.ndarray, among: np.ndarray) -> tuple[Batch, np.ndarray]:
    """A stable sort, so that ties go to the earlier row."""
    chosen = among[np.argsort(-squares[among], kind="stable")[:n_rows]]
    return batch.take(chosen), squares[chosen]
