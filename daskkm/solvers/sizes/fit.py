"""From a plain start to clusters within bounds: on a sample first, and then on all rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import DRIVER_SAMPLE_VALUES, EVERY_ROW, Sampler, uniform_sampler
from daskkm.model.settings import Settings
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.lloyd import Solution
from daskkm.solvers.sizes.bounds import SizeBounds
from daskkm.solvers.sizes.lloyd import bounded_lloyd
from daskkm.solvers.sizes.pricing import is_small
from daskkm.solvers.sizes.start import shared_out
from daskkm.solvers.starts.lloyd_sample import measured
from daskkm.solvers.starts.sampling import gathered

_SAMPLE_ROWS, _SEED_ROWS = 128, 8  # for each cluster
_FEWEST_SAMPLE_ROWS = 4096
_START_TOL = 0.01
_SAMPLE_TOL, _SAMPLE_ITERATIONS = 1e-3, 30


def settings_for_start(settings: Settings, bounds: SizeBounds, rows: ShardedRows) -> Settings:
    """Tight bounds undo the finer points of a plain start, so a large fit spends little on those."""
    mean = (rows.statistics.total_weight / bounds.unit if bounds.unit else rows.statistics.n_rows) / len(
        bounds.most
    )
    is_tight = bounds.most[0] <= 1.5 * mean or 1.5 * bounds.least[0] >= mean
    is_rough = is_tight and not is_small(rows, settings.n_clusters)
    return replace(settings, tol=max(settings.tol, _START_TOL)) if is_rough else settings


class _Sizes(NamedTuple):
    sizes: np.ndarray


class _Start(NamedTuple):
    centers: np.ndarray
    prices: np.ndarray


class BoundedFit(NamedTuple):
    rows: ShardedRows
    bounds: SizeBounds
    settings: Settings
    checkpoint: Checkpoint
    seed: int

    def finish(
        self, start: np.ndarray, plain: Callable[[], Solution], on_iteration: Callable[[Solution], None]
    ) -> Solution:
        """`plain` is the fit without bounds, which stands if it keeps within them."""
        rows, bounds, settings, checkpoint, _ = self
        if bounds.hold(sizes := checkpoint.once("sizes", _Sizes, partial(self._sizes, start)).sizes):
            solution = checkpoint.once("unbounded", Solution, plain)
            if bounds.hold(sizes := bounds.sizes_of(solution.sizes, solution.weights)):
                return solution._replace(prices=np.zeros(len(start)))
            start = solution.centers
        centers, prices = checkpoint.once("bounded start", _Start, partial(self._start, start, sizes))
        with checkpoint.stage("bounded"):
            solution = bounded_lloyd(
                rows, centers, bounds, settings.tol, settings.max_iter, checkpoint,
                prices=prices, on_iteration=on_iteration,
            )  # fmt: skip
        if settings.start_is_given:
            return solution
        return solution._replace(ranks=np.argsort(-solution.weights, kind="stable").argsort())

    def _sizes(self, centers: np.ndarray) -> _Sizes:
        clusters = measured(self.rows, centers)
        return _Sizes(self.bounds.sizes_of(clusters.sizes, clusters.weights))

    def _start(self, plain: np.ndarray, sizes: np.ndarray) -> _Start:
        """A start that was given keeps its clusters."""
        rows, k = self.rows, len(plain)
        if self.settings.start_is_given:
            return _Start(plain, np.zeros(k))
        sampler = self._sampler(rows, max(_SAMPLE_ROWS * k, _FEWEST_SAMPLE_ROWS))
        sample = gathered(rows, sampler, k, _FEWEST_SAMPLE_ROWS * 4)
        seeds = sample.draw(
            self._sampler(
                sample,
                max(min(DRIVER_SAMPLE_VALUES // 2 // plain.shape[1], _SAMPLE_ROWS * k), _SEED_ROWS * k),
                1,
            )
        )
        centers = shared_out(plain, sizes, self.bounds, seeds, rows.space)
        if sampler is EVERY_ROW:
            return _Start(centers, np.zeros(k))
        bounds, tol = self.bounds.for_sample(int(sizes.sum()), sample), max(self.settings.tol, _SAMPLE_TOL)
        found = bounded_lloyd(
            sample, centers, bounds, tol, _SAMPLE_ITERATIONS, self.checkpoint, ends_exactly=False
        )
        return _Start(found.centers, found.prices)

    def _sampler(self, rows: ShardedRows, size: int, number: int = 0) -> Sampler:
        """Bounds that count rows need rows drawn alike."""
        statistics = rows.statistics if self.bounds.unit else rows.statistics._replace(heaviest=0.0)
        return uniform_sampler(statistics, size, self.seed + number)
