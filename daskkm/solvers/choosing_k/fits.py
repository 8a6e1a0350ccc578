"""Centres for every k, from one importance sample. Each k is a job for one thread, unless it needs cells."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.search import Clustering
from daskkm.engine.cells import Cells
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import EVERY_ROW
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.fit import Fitter
from daskkm.solvers.lloyd import lloyd
from daskkm.solvers.preparation import thinned
from daskkm.solvers.starts.breathing import merged
from daskkm.solvers.starts.cell_layout import merged_among_neighbours, neighbours_of
from daskkm.solvers.starts.effort import Effort
from daskkm.solvers.starts.sampling import importance_sampler
from daskkm.solvers.starts.search import Search

_LOOSEST_TOL = 1e-4  # for the size of the sample, which keeps each score well within 1% of a direct fit's
_KS_AT_ONCE = 64  # between two notes in the checkpoint


class _Shared(NamedTuple):
    """To a search, the shared sample stands for all rows."""

    rows: ShardedRows
    sample: Points
    seed: int

    def subsample(self, size: int) -> Points:
        return thinned(self.sample, size, self.seed, self.rows.space)


class _Fit(NamedTuple):
    """What the search for one k needs beside the shared sample."""

    uniform: Points
    effort: Effort
    seed: int
    max_iter: int  # of exact steps at the end, which serve only if the sample has every row

    def own_start(self, pilot: Clustering | None, shared: ShardedRows) -> Clustering:
        search = self._search(shared)
        return search.refine(shared, EVERY_ROW, shared.statistics.n_rows, pilot or search.pilot())

    def second_start(self, own: Clustering, larger: Clustering, shared: ShardedRows) -> Clustering:
        """Merging the clusters of the next larger k gives a start that knows the tail."""
        k = self.effort.k
        if self.effort.in_cells:
            start = larger
            while len(start.centers) > k:
                start = merged_among_neighbours(start, k, neighbours_of(start.centers, shared), shared.space)
        else:
            start = own._replace(centers=merged(larger.means, larger.weights, k, shared.space))
        found = min(own, self.own_start(start, shared), key=lambda clustering: clustering.inertia)
        if self.max_iter:
            return found._replace(
                centers=lloyd(shared, found.centers, 0, self.max_iter, Checkpoint()).centers
            )
        return found

    def _search(self, shared: ShardedRows) -> Search:
        return Search(_Shared(shared, self.uniform, self.seed + 4), self.effort, self.seed, Checkpoint())


class Fits:
    def __init__(self, fitter: Fitter, ks: list[int]) -> None:
        """The largest k's pilot shows the tail to the sample that all are refined on."""
        self._fitter, self._ks, self._rows = fitter, ks, fitter.prepared.rows
        effort = fitter.effort(ks[-1])
        self._size = replace(effort, asked_tol=min(effort.asked_tol, _LOOSEST_TOL)).fewest_rows
        _, effort, seed, _ = self._fit(ks[-1], False)
        self._pilot = Search(fitter.prepared, effort, seed, fitter.checkpoint).pilot()
        self._sampler = importance_sampler(
            self._rows, self._pilot, self._pilot.mean_cost, self._size, seed + 2
        )

    def by_ascending_k(self) -> list[Clustering]:
        found, descending = [self._pilot], self._ks[::-1]
        for first in range(0, len(descending), _KS_AT_ONCE):
            ks = descending[first : first + _KS_AT_ONCE]
            self._fitter.observer.phase(f"Fitting k = {ks[-1]}" + f" to {ks[0]}" * (len(ks) > 1))
            fits = [self._fit(k, self._sampler is EVERY_ROW) for k in ks]
            pilots = [self._pilot if k == descending[0] else None for k in ks]
            owns = self._run(
                "own start", {k: partial(f.own_start, p) for k, f, p in zip(ks, fits, pilots, strict=True)}
            )
            starts = zip(ks, fits, owns, [found[-1], *owns], strict=False)
            found += self._run(
                "fit", {k: partial(f.second_start, own, larger) for k, f, own, larger in starts}
            )
        return found[:0:-1]

    def _fit(self, k: int, is_exact: bool) -> _Fit:
        fitter = self._fitter
        seed = int(np.random.default_rng([fitter.seed, k]).integers(2**61))
        return _Fit(fitter.prepared.sample, self._effort(k), seed, fitter.settings.max_iter * is_exact)

    def _effort(self, k: int) -> Effort:
        return replace(self._fitter.effort(k), n_rows=min(self._rows.statistics.n_weighty, 2 * self._size))

    @cached_property
    def _shared(self) -> ShardedRows:
        shared = self._rows if self._sampler is EVERY_ROW else self._rows.sample(self._sampler)
        return shared.within(shared.space, shared.statistics)  # Drawing it shows how much room it leaves.

    def _run(self, name: str, functions: dict[int, Callable[[ShardedRows], Clustering]]) -> list[Clustering]:
        """Each k's function of the shared sample, unless the checkpoint has its result."""
        checkpoint = self._fitter.checkpoint
        found: dict[int, Any] = {}
        for k in functions:
            with checkpoint.stage(f"{name} of k {k}"):
                found[k] = checkpoint.recall(Clustering)
        if jobs := [k for k in functions if found[k] is None and not self._effort(k).in_cells]:
            whole = Cells(self._shared, _one_cell, 1)
            found |= zip(jobs, whole.repeat("search", 0, [functions[k] for k in jobs], jobs), strict=True)
        for k, function in functions.items():
            with checkpoint.stage(f"{name} of k {k}"):
                found[k] = checkpoint.note(found[k] or function(self._shared))
        return list(found.values())


def _one_cell(points: Points) -> np.ndarray:
    return np.zeros(len(points.rows), np.uint8)
