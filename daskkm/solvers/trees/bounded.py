"""Grows a tree whose leaves have a `max_size`.

A child with m leaves can hold m times that size, and prices keep it so. A bound must hold on all rows, not
on a sample, so each node prices its own rows, and then regroups them for its children.
"""

import operator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.trees.descent import Descent, groups
from daskkm.backends.trees.tree import Tree
from daskkm.engine import borders
from daskkm.engine.cells import Cells
from daskkm.engine.rows import ShardedRows
from daskkm.model.space import Space
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.sizes.bounds import SizeBounds, Unmet
from daskkm.solvers.sizes.lloyd import bounded_lloyd
from daskkm.solvers.sizes.start import shared_out
from daskkm.solvers.trees.budgets import apportion
from daskkm.solvers.trees.cells import Grown, grafted, grow_cell
from daskkm.solvers.trees.division import weights_of
from daskkm.solvers.trees.effort import TreeEffort
from daskkm.solvers.trees.growth import Grower
from daskkm.solvers.trees.measuring import measure
from daskkm.solvers.trees.sampling import EVEN_WEIGHTLESS_ROWS, draw

_MOST_STEPS = 8  # of Lloyd's, over all rows of a node


def grow_bounded(
    rows: ShardedRows, effort: TreeEffort, seed: int, with_labels: bool, max_size: float
) -> Grown:
    bounds = SizeBounds.of(None, max_size, rows, effort.k)
    grower = _BoundedGrower(effort, int(bounds.most[0]), bounds.unit, with_labels)
    try:
        return grower.grow(seed, np.zeros((1, effort.n_features)), effort.k, rows)
    except Unmet:  # It tells of one node's bound, which the user never gave.
        raise Unmet(
            f"No tree was found that meets max_size={max_size}. Identical rows stay together, and a row's "
            "weight cannot be split, so raise max_size or n_clusters, or drop duplicates."
        ) from None


@dataclass(frozen=True)
class _BoundedGrower:
    effort: TreeEffort
    most: int  # for a leaf
    unit: float  # as in `SizeBounds`
    with_labels: bool

    def grow(self, seed: int, center: np.ndarray, n_leaves: int, rows: ShardedRows) -> Grown:
        """`center` is kept if all rows have the weight 0."""
        size = self._size_of(rows)
        if size <= self.most:
            tree, totals = grow_cell(self.effort, True, self.with_labels, seed, center, n_leaves, rows)
            return Grown(tree._replace(prices=np.zeros(len(tree.depths))), totals)

        grower, n_children = (
            Grower(rows.space, self.effort, np.random.default_rng(seed)),
            self.effort.n_children(n_leaves),
        )
        is_last = n_children == n_leaves
        sample = draw(rows, self.effort.cell_rows if is_last else self.effort.top_rows, seed)
        if not len(sample.rows):
            raise Unmet
        node, labels, _ = grower.divided(sample, n_children)
        if is_last or len(node.leaves) == 1:
            node = self._priced(
                rows,
                self._evened(node, sample, labels, size, rows.space),
                np.ones(len(node.leaves), np.int64),
                size,
            )
            return Grown(node, measure(rows, node, self.with_labels))

        budgets = self._budgets(grower, sample, labels, n_leaves, size)
        del sample, labels
        node = self._priced(rows, node, budgets, size)
        cell_of = Descent(node, rows.space.backend).labels
        cells = Cells(rows, cell_of, len(budgets), EVEN_WEIGHTLESS_ROWS, with_labels=self.with_labels)
        seeds = grower.generator.integers(2**61, size=len(budgets)).tolist()
        jobs = {
            j: partial(self.grow, seeds[j], node.leaves[[j]], int(budgets[j]))
            for j in np.flatnonzero(cells.sizes).tolist()
        }
        return grafted(cells, node, cells.map("grow", jobs), self.with_labels)

    def _size_of(self, rows: ShardedRows) -> int:
        if not self.unit:
            return rows.statistics.n_rows
        return int(rows.reduce("read", partial(borders.total_size, self.unit), operator.add))

    def _budgets(
        self, grower: Grower, sample: Points, labels: np.ndarray, n_leaves: int, size: int
    ) -> np.ndarray:
        """Leaves go first to the children that need them for their size, so that few rows must move."""
        members, weights = groups(labels, 0), np.bincount(labels, weights_of(sample))
        demands = grower.demands(map(sample.take, members), n_leaves / len(members))
        loads = weights / weights.sum() * size / self._leaf_room(n_leaves, size)
        # A child that a sample shows to repeat its rows cannot use more leaves than it has distinct ones.
        distinct = np.array([grower.count_distinct(sample.take(own)) for own in members])
        is_whole = len(labels) >= size and not self.unit
        most = np.where(is_whole | (distinct < np.bincount(labels)), distinct, n_leaves)
        return apportion(
            demands, np.maximum(most, np.ceil(loads).astype(int)), n_leaves, self.effort.n_features, loads
        )

    def _evened(self, node: Tree, sample: Points, labels: np.ndarray, size: int, space: Space) -> Tree:
        """With more centres where the rows are dense, if any leaf is too large."""
        weights, bounds = (
            np.bincount(labels, weights_of(sample)),
            self._bounds(np.full(len(node.leaves), self.most)),
        )
        if bounds.hold(sizes := np.rint(weights / weights.sum() * size)):
            return node
        return Tree.flat(shared_out(node.leaves, sizes, bounds, sample, space))

    def _leaf_room(self, n_leaves: int, size: int) -> float:
        """Identical rows cannot be parted, so an inner node leaves some of its slack to the nodes below."""
        return max((size / n_leaves + self.most) / 2, 0.95 * self.most)

    def _priced(self, rows: ShardedRows, node: Tree, budgets: np.ndarray, size: int) -> Tree:
        full = np.array([min(int(n_leaves) * self.most, size) for n_leaves in budgets])
        if sum(full.tolist()) < size:
            raise Unmet
        solve = partial(bounded_lloyd, rows, node.leaves, tol=self.effort.step_tol, checkpoint=Checkpoint())
        solve = partial(solve, max_iter=min(self.effort.most_steps, _MOST_STEPS))
        found = None
        if budgets.max() > 1:
            with suppress(Unmet):
                roomy = np.ceil(budgets * self._leaf_room(int(budgets.sum()), size))
                least = budgets * (not self.unit and budgets.sum() <= size)  # a row for each leaf
                found = solve(SizeBounds(least, np.minimum(roomy, full).astype(np.int64), self.unit))
        found = found or solve(self._bounds(full))
        return Tree.flat(found.centers, found.prices)

    def _bounds(self, most: np.ndarray) -> SizeBounds:
        return SizeBounds(np.zeros(len(most), np.int64), most, self.unit)
