"""What the rows of each leaf add up to."""

from functools import partial
from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.means import total_cost
from daskkm.backends.exact.sums import COUNT, SUMS, add_costs
from daskkm.backends.trees.descent import Descent
from daskkm.backends.trees.tree import Tree
from daskkm.engine.cache import CachedShard
from daskkm.engine.rows import ShardedRows


class Totals(NamedTuple):
    """Per leaf, but for the labels."""

    sizes: np.ndarray
    weights: np.ndarray
    inertias: np.ndarray
    labels: np.ndarray  # per row, int32; empty unless they were asked for

    @classmethod
    def of(cls, labels: np.ndarray, squares: np.ndarray, weights: np.ndarray, with_labels: bool) -> "Totals":
        """For a cell in memory. Its rows come in the source's order, so plain sums are repeatable."""
        sums, kept = partial(np.bincount, labels), labels[: len(labels) * with_labels]
        return cls(sums(), sums(weights), sums(weights * squares), kept.astype(np.int32))


class _Measured(NamedTuple):
    limbs: np.ndarray  # exact sums of the costs and, if the rows have any, of the weights
    labels: list[tuple[np.ndarray, np.ndarray]]  # for each batch: its rows' numbers, and their leaves

    def merge(self, other: "_Measured") -> "_Measured":
        return _Measured(self.limbs + other.limbs, self.labels + other.labels)


def measure(rows: ShardedRows, tree: Tree, with_labels: bool = False) -> Totals:
    """Labels are only for rows of which none is left out."""
    step = partial(_measure, Descent(tree, rows.space.backend), len(tree.leaves), with_labels)
    (costs, *weights), parts = rows.reduce("assign", step, _Measured.merge)
    labels, sizes = np.empty(rows.executor.n_rows * with_labels, np.int32), costs[:, COUNT].copy()
    for numbers, part in parts:
        labels[numbers] = part
    return Totals(sizes, _sums(weights[0]) if weights else sizes.astype(float), _sums(costs), labels)


def _measure(descent: Descent, k: int, with_labels: bool, shard: CachedShard) -> _Measured | None:
    found = None
    for batch in shard.once():
        weights = batch.points.weights
        found = found or _Measured(np.zeros((1 + bool(weights.size), k, SUMS), np.int64), [])
        labels, squares = descent.nearest(batch.points)
        add_costs(found.limbs[0], labels, squares, weights)
        if weights.size:
            add_costs(found.limbs[1], labels, np.ones(len(labels)), weights)
        if with_labels:
            found.labels.append((batch.numbers, labels))
    return found


def _sums(limbs: np.ndarray) -> np.ndarray:
    return np.array(list(map(total_cost, limbs)))
