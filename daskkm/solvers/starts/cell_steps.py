"""What one thread does with one cell: its centres, and the rows that were sent to it."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from daskkm.backends.search import Clustering, Unsuited
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import EVERY_ROW
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.starts.breathing import Sample, improve
from daskkm.solvers.starts.effort import Effort, Stage
from daskkm.solvers.starts.hartigan_sample import HartiganSample, hartigan_for
from daskkm.solvers.starts.lloyd_sample import LloydSample

_ADDED = 0.5  # centres in a breath, as a share of k
_OVERSHOOT = 0.5  # of a centre's move


class Outcome(NamedTuple):
    clusters: Clustering  # The centres that came keep their places, and new ones follow.
    settled_at: float = 0.0  # the inertia before any were added


CellStep = Callable[[Sample, Clustering, Effort], Outcome]


def in_cell(step: CellStep, start: Clustering, effort: Effort, seed: int, rows: ShardedRows) -> Outcome:
    if effort.may_sweep:
        with suppress(Unsuited):
            hartigan, size = hartigan_for(rows, start.centers), rows.executor.n_rows
            return step(HartiganSample.draw(rows, EVERY_ROW, size, hartigan, effort, seed), start, effort)
    return step(LloydSample(rows, effort, seed, Checkpoint()), start, effort)


def widen(mean_inertia: float, sample: Sample, start: Clustering, effort: Effort) -> Outcome:
    """Half of all new centres are shared among the cells by their centres, and half by their inertia."""
    settled, k = sample.settle(start.centers, start, 0), len(start.centers)
    count = round(_ADDED * (k + (start.inertia / mean_inertia if mean_inertia else k)) / 2)
    wider = sample.loosen(sample.widen(settled, min(count, sample.n_rows), 0), settled)
    return Outcome(wider.around(sample.space.as_centers(wider.means)), settled.inertia)


def loosen(sample: Sample, start: Clustering, effort: Effort) -> Outcome:
    """Centres overshoot, since the rows that they are about to win from other cells would pull them on."""
    loose = sample.loosen(start.centers, start)
    ahead = loose.means + _OVERSHOOT * (loose.means - start.centers)
    return Outcome(loose.around(sample.space.as_centers(ahead)))


def finish(sample: Sample, start: Clustering, effort: Effort) -> Outcome:
    found = improve(sample, start.centers, start, effort, Stage.REFINING, Checkpoint())
    if isinstance(sample, LloydSample):
        found = sample.polish(found.centers)
    return Outcome(found.around(found.centers))
