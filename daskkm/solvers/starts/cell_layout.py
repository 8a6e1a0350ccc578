"""Which centres share a cell, and which cell a row goes to."""

from functools import partial
from itertools import pairwise

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.main_axis import along_main_axis, unit_offsets
from daskkm.backends.search import Clustering
from daskkm.engine.rows import ShardedRows
from daskkm.engine.shuffle import CellOf
from daskkm.model.space import Space

_CENTERS_PER_GROUP = 8
_WORK_PER_TASK = 2**31  # in centres × centres × features
_MOST_TASKS = 64  # Each lays all centres out again.
_LEAST_LOAD = 0.1  # of the mean size, for a cluster that may yet win rows


def neighbours_of(means: np.ndarray, rows: ShardedRows) -> np.ndarray:
    """A few near means for each. That takes time quadratic in k, so the fit's threads or workers share it."""
    k, find = len(means), partial(rows.space.backend.search.neighbours, means)
    n_tasks = min(k * means.size // _WORK_PER_TASK, _MOST_TASKS)
    if n_tasks < 8:
        return find(slice(None))
    parts = [slice(*cut) for cut in pairwise(k * i // n_tasks for i in range(n_tasks + 1))]
    return np.concatenate(rows.executor.map_each("neighbours", find, parts))


def merged_among_neighbours(clusters: Clustering, k: int, neighbours: np.ndarray, space: Space) -> Clustering:
    """Down to k clusters, or at least to half of them. Their totals are only added, so they are rough."""
    means, _, labels = space.backend.search.ward_merges(clusters.centers, clusters.weights, k, neighbours)
    centers = space.as_centers(means)
    return Clustering(centers, centers, *(np.bincount(labels, values) for values in clusters[2:5]))


def by_depth(clusters: Clustering, n_cells: int, space: Space) -> np.ndarray:
    """With many features, the centres nearest the middle hold the groups that still lack a centre.

    Only a cell that has most rows of such a group can find it.
    """
    offsets = unit_offsets(clusters.centers, space.scales)
    order = np.einsum("ij,ij->i", offsets, offsets).argsort(kind="stable")
    loads, cells = _loads(clusters)[order], np.empty(len(order), np.uint32)
    cells[order] = (loads.cumsum() - loads / 2) / loads.sum() * n_cells
    return cells


def by_place(
    clusters: Clustering,
    n_cells: int,
    space: Space,
    generator: np.random.Generator,
    neighbours: np.ndarray | None = None,
) -> np.ndarray:
    """Planes cut the centres into cells of about as many rows each. Chance tilts them from step to step.

    With many features, a plane runs through most clusters, and would part centres that compete for the
    same rows. So with `neighbours`, Ward's merges first tie those into small groups.
    """
    means, loads, groups = clusters.centers, _loads(clusters), np.arange(len(clusters.centers))
    if neighbours is not None:
        n_groups = max(len(loads) // _CENTERS_PER_GROUP, n_cells)
        means, _, groups = space.backend.search.ward_merges(means, loads, n_groups, neighbours)
    points, loads = unit_offsets(means, space.scales), np.bincount(groups, loads)
    cells = np.empty(len(points), np.uint32)

    def bisect(members: np.ndarray, first: int, count: int) -> None:
        cells[members], half = first, count // 2
        if half:
            guess = generator.standard_normal((points.shape[1],), np.float32)
            members = members[along_main_axis(points[members], guess).argsort(kind="stable")]
            below = loads[members].cumsum()
            cut = np.clip(
                np.abs(below - below[-1] * half / count).argmin() + 1, half, len(members) - count + half
            )
            bisect(members[:cut], first, half)
            bisect(members[cut:], first + half, count - half)

    bisect(np.arange(len(points)), 0, n_cells)
    return cells[groups]


def routing(clusters: Clustering, cells: np.ndarray, by_moves: bool, space: Space) -> CellOf:
    """A row follows its nearest centre or, with `by_moves`, the one that Hartigan's rule would move it to."""
    backend, centers = space.backend, clusters.centers
    chooser = by_moves and backend.search.chooser(centers, clusters.sizes, clusters.mean_cost)
    return partial(_cell_of, cells, chooser or partial(backend.labels, packed=backend.pack(centers)))


def _loads(clusters: Clustering) -> np.ndarray:
    return np.asarray(clusters.sizes + _LEAST_LOAD * clusters.sizes.mean())


def _cell_of(cells: np.ndarray, label_of: CellOf, points: Points) -> np.ndarray:
    return cells.take(label_of(points))
