"""Grows a whole tree: its top on the driver, from a sample, and each cell's subtree on any thread."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from daskkm.backends.trees.descent import Descent, groups
from daskkm.backends.trees.tree import Tree
from daskkm.engine.cells import Cells
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import EVERY_ROW
from daskkm.solvers.trees.budgets import apportion
from daskkm.solvers.trees.division import weights_of
from daskkm.solvers.trees.effort import TreeEffort
from daskkm.solvers.trees.growth import Grower
from daskkm.solvers.trees.measuring import Totals, measure
from daskkm.solvers.trees.sampling import EVEN_WEIGHTLESS_ROWS, draw, favouring_far_rows

_NO_ROWS = Totals(np.zeros(1, np.int64), np.zeros(1), np.zeros(1), np.empty(0, np.int32))


class Grown(NamedTuple):
    tree: Tree
    totals: Totals


def grow(rows: ShardedRows, effort: TreeEffort, seed: int, with_labels: bool) -> Grown:
    grower = Grower(rows.space, effort, np.random.default_rng(seed))
    if not effort.has_cells(rows.statistics.n_weighty):
        tree = grower.subtree(draw(rows, effort.cell_rows * effort.n_cells, seed), effort.k).tree
        return Grown(tree, measure(rows, tree, with_labels))

    sample = draw(rows, effort.top_rows, seed)
    top = grower.top(sample, effort.top_levels)
    descent, n_cells = Descent(top, rows.space.backend), len(top.leaves)
    labels, squares = descent.nearest(sample)
    demands = grower.demands((sample.take(own) for own in groups(labels, n_cells)), effort.k / n_cells)
    sampler = favouring_far_rows(rows, sample, top.leaves, (labels, squares), effort.all_rows, seed + 1)
    del sample
    # Cells that have all the rows measure their own leaves, which then never leave the driver again.
    has_all_rows = sampler is EVERY_ROW
    sampler, cells_label = EVEN_WEIGHTLESS_ROWS if has_all_rows else sampler, with_labels and has_all_rows
    cells = Cells(rows, descent.labels, n_cells, sampler, with_labels=cells_label)
    job = partial(grow_cell, effort, has_all_rows, with_labels)

    # A cell that runs out of distinct rows hands leaves back, and those that get them are grown again.
    most, budgets = np.maximum(cells.sizes, 1), np.zeros(n_cells, np.int64)
    subtrees: dict[int, Grown] = {}
    while budgets.sum() < min(effort.k, most.sum()):
        before, budgets = budgets, apportion(demands, most, effort.k, effort.n_features)
        changed = np.flatnonzero((budgets != before) & (cells.sizes > 0)).tolist()
        jobs = {j: partial(job, seed + 2 + j, top.leaves[[j]], int(budgets[j])) for j in changed}
        subtrees |= cells.map("grow", jobs)
        for j in changed:
            if (n_leaves := len(subtrees[j].tree.leaves)) < budgets[j]:
                most[j] = budgets[j] = n_leaves
    grown = grafted(cells, top, subtrees, cells_label)
    return grown if has_all_rows else Grown(grown.tree, measure(rows, grown.tree, with_labels))


def grafted(cells: Cells, top: Tree, subtrees: Mapping[int, Grown], with_labels: bool) -> Grown:
    """A cell without a subtree has no rows."""
    no_price = np.zeros(min(top.prices.size, 1))
    parts = [
        subtrees.get(j) or Grown(Tree.flat(center[None], no_price), _NO_ROWS)
        for j, center in enumerate(top.leaves)
    ]
    totals = Totals(*map(np.concatenate, zip(*(part.totals for part in parts), strict=True)))
    if with_labels:
        first = 0
        for (tree, own), numbers in zip(parts, groups(cells.labels(), len(parts)), strict=True):
            totals.labels[numbers], first = own.labels + first, first + len(tree.leaves)
    return Grown(top.grafted([part.tree for part in parts]), totals)


def grow_cell(
    effort: TreeEffort,
    with_totals: bool,
    with_labels: bool,
    seed: int,
    center: np.ndarray,
    n_leaves: int,
    rows: ShardedRows,
) -> Grown:
    """A cell whose rows all have the weight 0 keeps its `center`."""
    grower, points = (
        Grower(rows.space, effort, np.random.default_rng(seed)),
        draw(rows, effort.cell_rows, seed),
    )
    tree = Tree.flat(center)
    if len(points.rows):
        tree, labels, squares = grower.subtree(points, n_leaves)
        if with_totals and len(labels) == rows.executor.n_rows <= effort.cell_rows:  # It is no sample.
            return Grown(tree, Totals.of(labels, squares, weights_of(points), with_labels))
    return Grown(tree, measure(rows, tree, with_labels) if with_totals else _NO_ROWS)
