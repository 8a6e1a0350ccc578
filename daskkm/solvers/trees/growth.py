"""Grows a tree from rows in memory, on one thread."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.trees.bisection import bisect
from daskkm.backends.trees.descent import groups
from daskkm.backends.trees.tree import Clustered, Tree
from daskkm.model.space import Space
from daskkm.solvers.trees.budgets import Demand, apportion
from daskkm.solvers.trees.division import divide
from daskkm.solvers.trees.effort import TreeEffort


@dataclass(frozen=True)
class Grower:
    """All weights must be above zero."""

    space: Space
    effort: TreeEffort
    generator: np.random.Generator

    def subtree(self, points: Points, n_leaves: int) -> Clustered:
        """It has fewer leaves only if there are fewer distinct rows."""
        if self._bisects:
            return self._bisected(points, n_leaves)
        n_children = self.effort.n_children(n_leaves)
        node, labels, squares = self.divided(points, n_children)
        if n_children == n_leaves or len(node.leaves) == 1:
            return Clustered(node, labels, squares)
        members, subtrees, first = groups(labels, len(node.leaves)), [], 0
        demands = self.demands(map(points.take, members), n_leaves / len(members))
        most = np.array([self.count_distinct(points.take(own)) for own in members])
        for own, budget in zip(
            members, apportion(demands, most, n_leaves, self.effort.n_features), strict=True
        ):
            tree, leaves, squares[own] = self.subtree(points.take(own), int(budget))
            labels[own], first = leaves + first, first + len(tree.leaves)
            subtrees.append(tree)
        return Clustered(node.grafted(subtrees), labels, squares)

    def top(self, points: Points, n_levels: int) -> Tree:
        """The first levels of the whole tree, in which every node has as many children as the root."""
        n_children = self.effort.n_children(self.effort.k)
        if self._bisects:
            return self._bisected(points, n_children**n_levels).tree
        node, labels, _ = self.divided(points, n_children)
        if n_levels == 1:
            return node
        return node.grafted([self.top(points.take(own), n_levels - 1) for own in groups(labels, 0)])

    def divided(self, points: Points, n_children: int) -> Clustered:
        return divide(points, n_children, self.space, self.effort, self.generator)

    def demands(self, parts: Iterable[Points], typical: float) -> list[Demand]:
        return [Demand.of(part, self.space.scales, typical, self.generator) for part in parts]

    def count_distinct(self, points: Points) -> int:
        """By a random hash of each row's bits."""
        rows = self.space.as_centers(points.rows) if self.space.cosine else points.rows
        words = (rows + 0).view(np.uint32)  # which turns −0 into 0
        factors = self.generator.integers(2**64, size=words.shape[1], dtype=np.uint64)
        return len(np.unique(np.einsum("ij,j->i", words, factors)))

    @property
    def _bisects(self) -> bool:
        return self.effort.branching == 2 and not callable(self.space.metric)

    def _bisected(self, points: Points, n_leaves: int) -> Clustered:
        return bisect(points, self.space.scales, n_leaves, self.generator, self.effort.splitting)[0]
