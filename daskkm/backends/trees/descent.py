"""Sends rows down a tree: at each node, to the child with the least squared distance plus price.

A tie goes to the first child.
"""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from daskkm.backends.dense.backend import DenseBackend
from daskkm.backends.exact.distance import Points, distances_to_own
from daskkm.backends.interface import Backend, Packed
from daskkm.backends.prices.offers import Wanted
from daskkm.backends.trees.dense import PackedTree, descend, pack_tree
from daskkm.backends.trees.tree import Families, Tree


class Descent:
    """It travels as the bare tree, and each process packs that for its own CPU."""

    def __init__(self, tree: Tree, backend: Backend) -> None:
        self._tree, self._backend = tree, backend
        # One family is scanned faster as flat centres.
        self._in_kernel = isinstance(backend, DenseBackend) and bool(len(tree.inner) or tree.prices.size)

    def __reduce__(self) -> tuple[Any, ...]:
        return Descent, (self._tree, self._backend)

    def labels(self, points: Points) -> np.ndarray:
        """Each row's leaf, as uint32."""
        if self._in_kernel:
            return self._packed.labels.take(descend(points, self._packed))
        if not (len(self._tree.inner) or self._tree.prices.size):
            return self._backend.labels(points, self._packed_families[0])
        return self.nearest(points)[0]

    def nearest(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Each row's leaf, and the square of its distance to that centre."""
        if not self._in_kernel:
            return self._family_by_family(points)
        packed, squares = self._packed, np.empty(len(points.rows))
        nodes = descend(points, packed)
        distances_to_own(points, nodes, packed.centers, packed.scales, squares)
        return packed.labels.take(nodes), squares

    @cached_property
    def _packed(self) -> PackedTree:
        return pack_tree(self._tree, self._backend.scales)

    @cached_property
    def _families(self) -> Families:
        return Families.of(self._tree.depths)

    @cached_property
    def _packed_families(self) -> dict[int, Packed]:
        if not len(self._tree.inner):
            return {0: self._backend.pack(self._tree.leaves)}
        centers = self._tree.centers_of(self._families.nodes)
        spans = enumerate(pairwise(self._families.firsts.tolist()))
        return {
            family: self._backend.pack(centers[first:end]) for family, (first, end) in spans if first < end
        }

    def _family_by_family(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        if not len(self._tree.inner):
            return self._children(points, 0)
        nodes, squares = np.empty(len(points.rows), np.int64), np.empty(len(points.rows))
        pending = [(0, np.arange(len(nodes)))]
        while pending:
            family, rows = pending.pop()
            children, squares[rows] = self._children(points.take(rows), family)
            nodes[rows] = (first := self._families.firsts[family]) + children
            below = enumerate(groups(children, 0), first + 1)
            pending += [(i, rows[own]) for i, own in below if len(own) and i in self._packed_families]
        return self._families.labels.take(nodes), squares

    def _children(self, points: Points, family: int) -> tuple[np.ndarray, np.ndarray]:
        if not self._tree.prices.size:
            return self._backend.nearest(points, self._packed_families[family])
        nodes, firsts, _ = self._families
        wanted = Wanted(self._tree.prices[nodes[firsts[family] : firsts[family + 1]]])
        labels, squares = self._backend.cheapest(points, self._packed_families[family], wanted)
        return labels[:, 0], squares[:, 0]


def groups(labels: np.ndarray, n_groups: int) -> list[np.ndarray]:
    """The rows of each label, ascending."""
    sizes = np.bincount(labels, minlength=n_groups)
    order = labels.astype(np.min_scalar_type(len(sizes))).argsort(kind="stable")
    return np.split(order, sizes.cumsum()[:-1])
