"""One shard's totals for given centres.

`tracked_totals` is a pure function of the rows and the assignment. The tracker that it leaves behind only
makes the next call faster, as the sums then change by the rows that moved. Sparse rows are about as far from
one centre as from another, so bounds on their distances would spare no scan.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daskkm.backends.exact.sums import SUMS, add_costs
from daskkm.backends.interface import Assignment, CachedRows
from daskkm.backends.sparse.nearest import nearest
from daskkm.backends.sparse.sums import RunningSums, Sums
from daskkm.backends.sparse.table import Centers


@dataclass(frozen=True, eq=False)
class Totals:
    costs: np.ndarray  # the counts and the squared lengths, as `add_costs` keeps them
    sums: Sums

    @property
    def nbytes(self) -> int:
        return self.costs.nbytes + self.sums.nbytes

    def __add__(self, other: Totals) -> Totals:
        return Totals(self.costs + other.costs, self.sums + other.sums)


@dataclass(frozen=True, eq=False)
class Tracker:
    centers: Centers
    rounders: np.ndarray  # of the grid that the sums are on
    labels: list[np.ndarray]  # of each batch
    has_ties: bool
    totals: Totals

    @property
    def nbytes(self) -> int:
        return sum(labels.nbytes for labels in self.labels) + self.totals.nbytes

    def can_follow(self, assignment: Assignment) -> bool:
        same_k = len(self.centers.rows) == len(assignment.packed.rows)
        return same_k and np.array_equal(self.rounders, assignment.grid.rounders)

    def stands_at(self, centers: Centers) -> bool:
        """Other ranks matter only to a row that is as near to two centres."""
        own = self.centers
        same_ties = not self.has_ties or np.array_equal(own.ranks, centers.ranks)
        return same_ties and own.rows.equals(centers.rows) and np.array_equal(own.scales, centers.scales)


def tracked_totals(assignment: Assignment, rows: CachedRows, check: Callable[[int], None] | None) -> Totals:
    """`check` is told how many cells the sums have as they grow, and may refuse."""
    centers, _, grid = assignment
    k, before, rows.derived = len(centers.rows), rows.derived, None
    running, earlier = RunningSums(k, grid), None
    if isinstance(before, Tracker) and before.can_follow(assignment):
        if before.stands_at(centers):
            rows.derived = before
            return before.totals
        running, earlier = RunningSums(k, grid, before.totals.sums), np.concatenate(before.labels)
    del before  # Its centres and sums are about to be replaced.
    costs, n_rows, has_ties = np.zeros((k, SUMS), np.int64), 0, False
    kept: list[np.ndarray] = []
    for points in rows.points():
        labels, lengths, n_ties = nearest(points, centers.table())
        add_costs(costs, labels, lengths, points.weights)
        running.add(points, labels, None if earlier is None else earlier[n_rows : n_rows + len(labels)])
        if check:
            check(running.n_cells)
        n_rows, has_ties = n_rows + len(labels), has_ties or n_ties > 0
        kept = [*kept, labels] if n_rows * labels.itemsize <= rows.room else []
    totals = Totals(costs, running.total())
    if kept:
        rows.derived = Tracker(centers.without_table(), grid.rounders, kept, has_ties, totals)
    return totals
