"""A tree as more columns of the model file, whose rows are the leaves.

Depth first, each inner node comes just before its first leaf, so it is stored in that leaf's row.
"""

import numpy as np
import pyarrow as pa

from daskkm.backends.trees.tree import Tree, leaf_mask
from daskkm.io.columns.arrow import from_numpy, numbers
from daskkm.model.space import LARGEST_VALUE


def tree_columns(tree: Tree, k: int) -> dict[str, pa.Array]:
    """A cluster outside the tree has no nodes."""
    ends = np.pad(np.flatnonzero(leaf_mask(tree.depths)) + 1, (0, k - len(tree.leaves)), "edge")
    nodes = np.append(0, ends)
    inner = nodes - np.minimum(np.arange(k + 1), len(tree.leaves))
    lists = {
        "node_depths": (nodes, tree.depths),
        "node_centers": (inner * tree.leaves.shape[1], tree.inner.ravel()),
        "node_prices": (nodes * bool(tree.prices.size), tree.prices),
    }
    return {name: pa.LargeListArray.from_arrays(*map(from_numpy, pair)) for name, pair in lists.items()}


def tree_arrays(tree: Tree | None) -> list[np.ndarray]:
    """What the checksum covers."""
    return [] if tree is None else [tree.depths, tree.inner, tree.prices]


def tree_of(table: pa.Table, centers: np.ndarray) -> Tree:
    """Raises ValueError unless it is a tree that kernels can trust."""
    depths, inner, prices = (
        np.array(numbers(table[name].combine_chunks().flatten(), np.dtype(float)))
        for name in ("node_depths", "node_centers", "node_prices")
    )
    n_leaves = np.count_nonzero(leaf_mask(depths))
    if not (
        depths[0] == 1
        and ((depths >= 1) & (depths % 1 == 0) & (np.diff(depths, prepend=0) <= 1)).all()
        and n_leaves <= len(centers)
        and len(inner) == (len(depths) - n_leaves) * centers.shape[1]
        and (np.abs(inner) <= 2 * LARGEST_VALUE).all()
        and len(prices) in (0, len(depths))
        and np.isfinite(prices).all()
    ):
        raise ValueError("it has an impossible tree")
    leaves = centers if n_leaves == len(centers) else centers[:n_leaves]  # One array is pickled once.
    return Tree(depths.astype(np.int32), inner.reshape(-1, centers.shape[1]), leaves, prices)
