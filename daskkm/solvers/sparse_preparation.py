"""Preparing sparse rows. The first pass looks at all values together, and only scaling at each column."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.exact.sums import Grid
from daskkm.backends.sparse.sums import RunningSums, Sums
from daskkm.engine.cache import CachedShard
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import uniform_sampler
from daskkm.engine.sparse_needs import SAMPLE_VALUES
from daskkm.engine.statistics import Statistics
from daskkm.model.settings import Settings
from daskkm.model.space import Space
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.fence import is_rounding_noise
from daskkm.solvers.learning import Encoded
from daskkm.solvers.preparation import Outline, Prepared
from daskkm.solvers.quantiles import Quartiles, quartile_sampler, quartiles_of
from daskkm.solvers.scaling import scaled
from daskkm.sparse_rows import SparseRows

_SHARE_BITS = 100  # that sums keep of offsets, as shares of their column's range


class Columns(NamedTuple):
    least: np.ndarray
    greatest: np.ndarray
    means: np.ndarray
    spreads: np.ndarray


class SparsePrepared(Prepared):
    def __init__(self, rows: ShardedRows, encoded: Encoded, settings: Settings, *others: Any) -> None:
        self._fewest = max(2 * settings.n_clusters, 64)
        super().__init__(rows, encoded, settings, *others)

    @cached_property
    def sample(self) -> Points:
        """Long rows make a smaller sample, so it is drawn once their length is known."""
        statistics = self.rows.statistics
        most = max(SAMPLE_VALUES // 2 * statistics.n_weighty // max(statistics.n_values, 1), self._fewest)
        return self.rows.draw(uniform_sampler(statistics, min(self._sample_size, most), self._seed))

    @cached_property
    def ranges(self) -> tuple[np.ndarray, np.ndarray]:
        least, greatest, n_stored = self.rows.reduce("read", _ranges, _wider)
        has_zero = n_stored < self.rows.statistics.n_weighty
        return np.minimum(least, 0, out=least, where=has_zero), np.maximum(
            greatest, 0, out=greatest, where=has_zero
        )

    def _look(self, with_checksum: bool) -> Statistics:
        return self.rows.look(with_checksum=with_checksum)[0]

    def _outline(self) -> Outline:
        return Outline(*np.empty((3, 0)))

    def _scaled(self, encoded: Encoded, settings: Settings, _: np.ndarray, checkpoint: Checkpoint) -> Space:
        least, greatest, means, spreads = checkpoint.once("moments", Columns, self._columns)
        quartiles = (
            checkpoint.once("quartiles", Quartiles, self._quartiles) if settings.scale == "robust" else None
        )
        statistics = self.rows.statistics._replace(least=least, greatest=greatest)
        return scaled(self.rows.space, statistics, self._measures, means, spreads, quartiles)

    def _columns(self) -> Columns:
        rows, (least, greatest) = self.rows, self.ranges
        (means,) = _weighted_means(rows, rows.grid, [_as_they_are])
        units = np.ldexp(1.0, np.frexp(np.maximum(greatest - least, 1e-150))[1])
        grid = rows.statistics.grid_between(np.ones(1), _SHARE_BITS)
        squares, shares = _weighted_means(rows, grid, [partial(_squared_offsets, means, units), _ones])
        zeros = np.where(shares < 1, means, 0) / units  # The offset of the values that are not stored.
        spreads = np.sqrt(squares + (1 - shares) * zeros**2) * units
        return Columns(least, greatest, means, np.where(is_rounding_noise(least, greatest), 0, spreads))

    def _quartiles(self) -> Quartiles:
        """Only a column that is stored for a quarter of the weight can have one that is not 0."""
        statistics = self.rows.statistics
        row_values = max(1, statistics.n_values // statistics.n_weighty)
        rows, weights, _ = self.rows.draw(quartile_sampler(4 * row_values, statistics.n_weighty))
        each = weights if weights.size else np.ones(len(rows))
        masses = np.bincount(rows.columns, each.repeat(rows.lengths), rows.shape[1])
        busy, quartiles = np.flatnonzero(masses >= each.sum() / 5), np.zeros((3, rows.shape[1]))
        if busy.size:
            quartiles[:, busy] = quartiles_of(Points.of(rows.dense_columns(busy), weights))
        return Quartiles(*quartiles)


def _ranges(shard: CachedShard) -> np.ndarray:
    """(3, d): each column's least and greatest stored value, and their number."""
    found = np.array([[np.inf], [-np.inf], [0]]).repeat(len(shard.space.feature_names), axis=1)
    for rows, weights, _ in shard.points():
        rows = rows if weights.all() else rows[weights > 0]
        np.minimum.at(found[0], rows.columns, rows.values)
        np.maximum.at(found[1], rows.columns, rows.values)
        np.add.at(found[2], rows.columns, 1.0)
    return found


def _wider(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.array([np.minimum(a[0], b[0]), np.maximum(a[1], b[1]), a[2] + b[2]])


def _weighted_means(
    rows: ShardedRows, grid: Grid, functions: list[Callable[[SparseRows], np.ndarray]]
) -> np.ndarray:
    """For each function of the stored values, its exact mean in each column."""
    sums = rows.reduce("read", partial(_sums, grid, functions), Sums.__add__)
    sizes = np.full(len(functions), rows.statistics.n_rows)
    return sums.means(grid, len(rows.space.feature_names), sizes)[0].toarray()


def _sums(grid: Grid, functions: list[Callable[[SparseRows], np.ndarray]], shard: CachedShard) -> Sums:
    running = RunningSums(len(functions), grid)
    for points in shard.points():
        for j, function in enumerate(functions):
            rows = points.rows.with_values(function(points.rows))
            running.add(points._replace(rows=rows), np.full(len(rows), j))
    return running.total()


def _as_they_are(rows: SparseRows) -> np.ndarray:
    return rows.values


def _squared_offsets(means: np.ndarray, units: np.ndarray, rows: SparseRows) -> np.ndarray:
    with np.errstate(over="ignore"):  # A row of weight 0 may lie anywhere, and is not added.
        return np.asarray(((rows.values - means[rows.columns]) / units[rows.columns]) ** 2)


def _ones(rows: SparseRows) -> np.ndarray:
    return np.ones(len(rows.values))
