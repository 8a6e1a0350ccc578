"""init="auto": find the clusters on samples, so that the iterations over all rows only polish them.

A pilot on a uniform sample finds the bulk. An importance sample, in which a row's chance grows with its
distance from the pilot's centres, adds the tail. All rows then check the result, and if they cost more than
the sample foretold, the search draws again.

On every sample, centres settle and breathe. They settle by Hartigan's moves where the back end offers them,
and else by Lloyd's steps. Many centres do so in cells.
"""

from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.search import Clustering, Unsuited
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import Sampler, uniform_sampler
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.starts.breathing import improve
from daskkm.solvers.starts.cell_search import CellSearch
from daskkm.solvers.starts.effort import Effort, Stage
from daskkm.solvers.starts.hartigan_sample import HartiganSample, hartigan_for, near_mean
from daskkm.solvers.starts.lloyd_sample import LloydSample, measured
from daskkm.solvers.starts.plain import greedy_rows, random_rows
from daskkm.solvers.starts.sampling import gathered, importance_sampler, unforeseen

_MOST_REDRAWS = 4
_SMALL_GROUP, _COSTLY_GROUP = 0.05, 0.01  # shares of its cluster's weight, and of all inertia


class Searched(Protocol):
    """The rows, with a uniform sample of them in this process."""

    @property
    def rows(self) -> ShardedRows: ...

    @property
    def sample(self) -> Points: ...

    def subsample(self, size: int) -> Points: ...


def search(
    prepared: Searched, effort: Effort, generator: np.random.Generator, checkpoint: Checkpoint
) -> np.ndarray:
    steps = Search(prepared, effort, int(generator.integers(2**61)), checkpoint)
    return steps.complete(steps.pilot())


class Search(NamedTuple):
    prepared: Searched
    effort: Effort
    seed: int
    checkpoint: Checkpoint

    def pilot(self) -> Clustering:
        return self.checkpoint.once("pilot", Clustering, self._pilot)

    def complete(self, found: Clustering) -> np.ndarray:
        """From a pilot to centres that all rows bear out. The last check doubles as Lloyd's first step."""
        rows, effort = self.prepared.rows, self.effort
        if effort.is_thorough:
            found = self.checkpoint.once("thorough", Clustering, partial(self._refine_and_polish, found))
        for number in range(1, _MOST_REDRAWS + 1):
            if self.has_seen_all(found):
                break
            actual = self.checkpoint.once(
                f"check {number}", Clustering, partial(measured, rows, found.centers)
            )
            if unforeseen(found, actual, rows) <= effort.tolerable_error:
                break
            found = self._redraw(number, found, actual)
        return found.centers

    def has_seen_all(self, found: Clustering) -> bool:
        return bool(found.sizes.sum() == self.prepared.rows.statistics.n_weighty)

    def refine(self, rows: ShardedRows, sampler: Sampler, size: int, before: Clustering) -> Clustering:
        """Go on from `before`, on about `size` rows that the sampler draws."""
        effort, start = self.effort, before.centers
        if effort.in_cells:
            return CellSearch.on(rows, sampler, effort, self.seed + 1, self.checkpoint).refine(before)
        if before.tried_splits:
            with suppress(Unsuited), self.checkpoint.stage("hartigan"):
                swept = HartiganSample.draw(
                    rows, sampler, size, hartigan_for(self.prepared.rows, start), effort, self.seed + 1
                )
                return improve(swept, start, before, effort, Stage.REFINING, self.checkpoint)
        sample = LloydSample(self._gathered(rows, sampler), effort, self.seed + 1, self.checkpoint)
        return improve(sample, start, before, effort, Stage.REFINING, self.checkpoint)

    def _refine_and_polish(self, pilot: Clustering) -> Clustering:
        """One pass draws a large sample, to polish on. A part of that serves for breathing."""
        effort, rows, found, size = self.effort, self.prepared.rows, pilot, self.effort.last_rows
        favouring = partial(importance_sampler, clusters=pilot, mean_cost=pilot.mean_cost)
        polishes = not effort.in_cells and (effort.polishing_rows > size or not pilot.tried_splits)
        if polishes:
            large = max(effort.polishing_rows, size)
            rows = self._gathered(rows, favouring(rows, size=large, seed=self.seed + 2))
            if rows.statistics.n_rows > 2 * large:  # Far rows abound, and any part would hold them all.
                size = rows.statistics.n_rows
        refine = partial(self.refine, rows, favouring(rows, size=size, seed=self.seed + 3), effort.last_rows)
        if not self.has_seen_all(pilot):
            found = self.checkpoint.once("refined", Clustering, partial(refine, pilot))
        if _leaves_far_groups(found):
            found = self.checkpoint.once("far groups", Clustering, partial(refine, found.without_splits()))
        if not polishes:
            return found
        return LloydSample(rows, effort, self.seed, self.checkpoint).polish(found.centers)

    def _redraw(self, number: int, found: Clustering, actual: Clustering) -> Clustering:
        """Costs are judged against the sample's mean, which no unseen far row has swollen."""
        rows, size = self.prepared.rows, self.effort.last_rows
        fresh = self._replace(seed=self.seed + number * 2**40)
        sampler = importance_sampler(rows, actual, found.mean_cost, size, fresh.seed)
        refine = partial(fresh.refine, rows, sampler, size, found)
        return self.checkpoint.once(f"draw {number}", Clustering, refine)

    def _pilot(self) -> Clustering:
        prepared, effort, rows = self.prepared, self.effort, self.prepared.rows
        generator, size, space = np.random.default_rng(self.seed), effort.pilot_rows, rows.space
        if len(prepared.sample.rows) >= 0.8 * size:  # That saves a pass.
            rows = ShardedRows.on_driver(prepared.sample, space, effort.k)
        sampler = uniform_sampler(rows.statistics, size, self.seed)
        if effort.in_cells:
            seeds = random_rows(prepared.sample, effort.k, space, generator)
            start = space.as_centers(near_mean(seeds, space)) if effort.may_sweep else seeds
            return CellSearch.on(rows, sampler, effort, self.seed, self.checkpoint).grow(start)
        if effort.may_sweep:
            seeds = random_rows(prepared.sample, effort.k, space, generator)
            with suppress(Unsuited):
                swept = HartiganSample.draw(
                    rows, sampler, size, hartigan_for(prepared.rows, seeds), effort, self.seed
                )
                return self._grow(swept, near_mean(seeds, space))
        sample = LloydSample(self._gathered(rows, sampler), effort, self.seed, self.checkpoint)
        few = prepared.subsample(max(32 * effort.n_seeds, 512))
        start = sample.grow(greedy_rows(few, effort.n_seeds, space, generator), effort.k)
        return improve(sample, start, None, effort, Stage.PILOT, self.checkpoint)

    def _grow(self, whole: HartiganSample, start: np.ndarray) -> Clustering:
        """Sweeps get much out of few rows, so the sample starts small and doubles."""
        effort, found = self.effort, None
        for size in effort.growing_rows:
            stage = Stage.LAST if size == effort.last_rows else Stage.GROWING
            sample = whole.thinned(size / effort.pilot_rows)
            step = partial(improve, sample, start, found, effort, stage, self.checkpoint)
            found = self.checkpoint.once(f"{size} rows", Clustering, step)
            start = found.centers
        assert found is not None
        return found

    def _gathered(self, rows: ShardedRows, sampler: Sampler) -> ShardedRows:
        return gathered(rows, sampler, self.effort.k, 4 * self.effort.driver_sample)


def _leaves_far_groups(found: Clustering) -> bool:
    """A split takes one far group off a cluster. Where many compete, Lloyd's breaths try several at once."""
    return bool(
        ((found.split_shares < _SMALL_GROUP) & (found.split_gains > _COSTLY_GROUP * found.inertia)).any()
    )
