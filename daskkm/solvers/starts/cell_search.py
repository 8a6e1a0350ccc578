"""The search for many centres, in cells: groups of like centres, each with the rows that go to them.

In a step, the shards send each row of the sample to its cell, and one thread settles a cell's centres on its
rows. Borders differ from step to step. The driver only lays out the cells and merges centres.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskkm.backends.search import Clustering
from daskkm.engine.cells import Cells
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import EVERY_ROW, NEARLY_ALL, Sampler
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.starts import cell_steps
from daskkm.solvers.starts.cell_layout import (
    by_depth,
    by_place,
    merged_among_neighbours,
    neighbours_of,
    routing,
)
from daskkm.solvers.starts.cell_steps import CellStep, Outcome
from daskkm.solvers.starts.effort import Effort

_MOST_BREATHS = 20


class _Progress(NamedTuple):
    centers: np.ndarray
    sizes: np.ndarray
    weights: np.ndarray
    inertias: np.ndarray
    n_breaths: int = 0
    settled_at: float = np.inf  # the inertia with which the last breath began

    @classmethod
    def of(cls, clusters: Clustering, n_breaths: int = 0, settled_at: float = np.inf) -> "_Progress":
        return cls(clusters.centers, *clusters[2:5], n_breaths, settled_at)

    @property
    def clusters(self) -> Clustering:
        return Clustering(self.centers, self.centers, self.sizes, self.weights, self.inertias)


@dataclass(frozen=True)
class CellSearch:
    sample: ShardedRows
    effort: Effort
    seed: int
    checkpoint: Checkpoint

    @classmethod
    def on(
        cls, rows: ShardedRows, sampler: Sampler, effort: Effort, seed: int, checkpoint: Checkpoint
    ) -> "CellSearch":
        is_drawn = sampler is EVERY_ROW or rows.sampled_by  # The shards keep no sample of a sample.
        return cls(rows if is_drawn else rows.sample(sampler), effort, seed, checkpoint)

    def grow(self, start: np.ndarray) -> Clustering:
        """A breath on a part of the sample, each time that it has doubled."""
        ones, sizes = np.ones(len(start)), self.effort.growing_rows
        is_last, n_rows = sizes[-1] == self.effort.last_rows, self.sample.statistics.n_weighty
        whole = sizes[-1] if n_rows <= NEARLY_ALL * sizes[-1] else n_rows
        with self.checkpoint.stage("growing in cells"):
            now = self.checkpoint.recall(_Progress) or _Progress(start, ones, ones, 0 * ones)
            for size in sizes[now.n_breaths : len(sizes) - is_last]:
                now = self.checkpoint.note(self._breathe(now, size / whole))
        return self.refine(now.clusters) if is_last else now.clusters

    def refine(self, before: Clustering) -> Clustering:
        """Breaths on the whole sample while they pay. After each, the cells take breaths of their own."""
        # With few features, a breath has one step less and a short scan, so a smaller gain repays it.
        worthwhile = self.effort.worthwhile_gain(self.sample.statistics.n_weighty) / (
            2 if self.effort.may_sweep else 6
        )
        with self.checkpoint.stage("refining in cells"):
            now = self.checkpoint.recall(_Progress) or _Progress.of(before)
            while now.n_breaths < _MOST_BREATHS and now.inertias.sum() < now.settled_at * (1 - worthwhile):
                now, generator = self._breathe(now, 1.0), np.random.default_rng([self.seed, now.n_breaths, 1])
                neighbours = neighbours_of(now.centers, self.sample) if self.effort.may_sweep else None
                cells = by_place(now.clusters, self._n_cells(1.0), self.sample.space, generator, neighbours)
                finished, _ = self._step(cell_steps.finish, now.clusters, cells, 1.0, generator)
                now = self.checkpoint.note(_Progress.of(finished, now.n_breaths, now.settled_at))
        return now.clusters

    def _breathe(self, now: _Progress, share: float) -> _Progress:
        """Cells add centres, and the driver merges as many, across the cells' borders."""
        space, k, n_cells = self.sample.space, len(now.centers), self._n_cells(share)
        generator = np.random.default_rng([self.seed, now.n_breaths])
        if self.effort.may_sweep and now.inertias.any():
            cells = by_depth(now.clusters, n_cells, space)
        else:
            cells = by_place(now.clusters, n_cells, space, generator)
        widen = partial(cell_steps.widen, now.inertias.mean())
        wider, settled_at = self._step(widen, now.clusters, cells, share, generator)
        neighbours = neighbours_of(wider.centers, self.sample)
        if self.effort.may_sweep:  # Most rows that a new centre will win lie in other cells.
            cells = by_place(wider, n_cells, space, generator, neighbours)
            wider, _ = self._step(cell_steps.loosen, wider, cells, share, generator)
        return _Progress.of(
            merged_among_neighbours(wider, k, neighbours, space), now.n_breaths + 1, settled_at
        )

    def _n_cells(self, share: float) -> int:
        return self.effort.cells_for(int(share * self.sample.statistics.n_weighty))

    def _step(
        self,
        step: CellStep,
        start: Clustering,
        cell_of: np.ndarray,
        share: float,
        generator: np.random.Generator,
    ) -> Outcome:
        """On a share of the sample, which holds every smaller share."""
        effort, part = self.effort, Sampler(self.seed + 1, per_row=share)
        route = routing(start, cell_of, effort.may_sweep, self.sample.space)
        cells = Cells(self.sample, route, int(cell_of.max()) + 1, part)
        members = {cell: np.flatnonzero(cell_of == cell) for cell in np.flatnonzero(cells.sizes).tolist()}
        functions = {}
        for cell, own in members.items():
            n_rows = int(cells.sizes[cell]) * effort.n_rows // int(cells.sizes.sum())
            own_effort, seed = replace(effort, k=len(own), n_rows=n_rows), int(generator.integers(2**61))
            functions[cell] = partial(cell_steps.in_cell, step, start.take(own), own_effort, seed)
        outcomes = cells.map("search", functions)
        del route, cells, functions  # Make room first.
        return _joined(start.centers, list(members.values()), list(outcomes.values()))


def _joined(start: np.ndarray, members: list[np.ndarray], outcomes: list[Outcome]) -> Outcome:
    """The centres of a cell that had no rows stay where they were."""
    n_added = [len(found.centers) - len(own) for own, (found, _) in zip(members, outcomes, strict=True)]
    centers = np.concatenate([start, np.empty((sum(n_added), start.shape[1]))])
    totals, firsts = np.zeros((3, len(centers))), len(start) + np.cumsum([0, *n_added])
    for i, (found, _) in enumerate(outcomes):
        places = np.r_[members[i], firsts[i] : firsts[i + 1]]
        centers[places], totals[:, places] = found.centers, found[2:5]
    return Outcome(Clustering(centers, centers, *totals), sum(settled_at for _, settled_at in outcomes))
