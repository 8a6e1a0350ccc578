"""A tree of centres. Its nodes are listed depth first, so their depths alone give its shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

NO_PRICES = np.empty(0)


class Tree(NamedTuple):
    """The root has no centre, and is not listed."""

    depths: np.ndarray  # per node, int32; 1 for a child of the root
    inner: np.ndarray  # the centres of the nodes that have children
    leaves: np.ndarray  # and those of the others
    prices: np.ndarray = NO_PRICES  # per node, if sizes are bounded: added to its squared distances

    @classmethod
    def flat(cls, centers: np.ndarray, prices: np.ndarray = NO_PRICES) -> "Tree":
        return cls(np.ones(len(centers), np.int32), np.empty((0, centers.shape[1])), centers, prices)

    @classmethod
    def of(cls, depths: np.ndarray, centers: np.ndarray, prices: np.ndarray = NO_PRICES) -> "Tree":
        """From the centres of all nodes."""
        is_leaf = leaf_mask(depths)
        return cls(depths.astype(np.int32), centers[~is_leaf], centers[is_leaf], prices)

    @property
    def depth(self) -> int:
        return int(self.depths.max())

    def centers_of(self, nodes: np.ndarray) -> np.ndarray:
        is_leaf = leaf_mask(self.depths)
        places = np.where(is_leaf, is_leaf.cumsum(), (~is_leaf).cumsum())[nodes] - 1
        centers, are_inner = self.leaves.take(places, axis=0, mode="clip"), ~is_leaf[nodes]
        centers[are_inner] = self.inner[places[are_inner]]
        return centers

    def pruned(self, level: int) -> "Tree":
        """Without the nodes below this level."""
        if level >= self.depth:
            return self
        nodes = np.flatnonzero(self.depths <= level)
        return Tree.of(
            self.depths[nodes], self.centers_of(nodes), self.prices[nodes] if self.prices.size else NO_PRICES
        )

    def ancestors(self, level: int) -> np.ndarray:
        """For each leaf, the leaf of the pruned tree that holds it."""
        is_leaf = leaf_mask(self.depths)
        begins = (self.depths == level) | (is_leaf & (self.depths < level))
        return (begins.cumsum() - 1)[is_leaf].astype(np.int32)

    def grafted(self, subtrees: Sequence["Tree"]) -> "Tree":
        """Each leaf becomes the root of its subtree."""
        depths, inner, prices, below = [], [], [], iter(subtrees)
        is_leaf, centers = leaf_mask(self.depths), self.centers_of(np.arange(len(self.depths)))
        for node in range(len(centers)):
            own = slice(node, node + 1)
            depths.append(self.depths[own])
            inner.append(centers[own])
            prices.append(self.prices[own])
            if is_leaf[node]:
                subtree = next(below)
                depths.append(subtree.depths + self.depths[node])
                inner.append(subtree.inner)
                prices.append(subtree.prices)
        return Tree(*map(np.concatenate, (depths, inner, [tree.leaves for tree in subtrees], prices)))


class Clustered(NamedTuple):
    """A tree, with the rows that it grew on as its descent would label them. No leaf is empty."""

    tree: Tree
    labels: np.ndarray
    squares: np.ndarray  # of each row's distance to its leaf


def leaf_mask(depths: np.ndarray) -> np.ndarray:
    """A node that has children is followed by the first of them."""
    return np.append(depths[1:] <= depths[:-1], True)


class Families(NamedTuple):
    """The nodes in breadth-first order, in which siblings are consecutive."""

    nodes: np.ndarray  # each one's place in the depth-first order
    firsts: np.ndarray  # the root's children start at firsts[0], and node i's at firsts[i + 1]
    labels: np.ndarray  # a leaf's number

    @classmethod
    def of(cls, depths: np.ndarray) -> "Families":
        nodes, n_nodes = depths.argsort(kind="stable"), len(depths)
        keys = depths[nodes].astype(np.int64) * n_nodes + nodes
        # A node's children are the first nodes of the next level that come after it.
        firsts = np.append(0, keys.searchsorted(keys + n_nodes))
        return cls(
            nodes, np.append(firsts, n_nodes), (leaf_mask(depths).cumsum() - 1)[nodes].astype(np.uint32)
        )
