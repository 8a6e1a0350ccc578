"""Bisecting k-means on rows in memory: again and again, split the cluster that gains the most by it.

Cuts across lines from a cluster's centre to its far rows are tried. Those through the centre
part two groups of like size, and one halfway to the row takes off a small group that lies apart.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from daskkm.backends.exact.distance import Points, entry_or_one, features, fetch, padded, squared_distance
from daskkm.backends.trees.tree import Clustered, Tree, leaf_mask
from daskkm.simd.access import load, store
from daskkm.simd.jit import helper, kernel, routine
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.simd.vectors import EXACT_LANES, multiply_add, splat, total

_TRIAL_ROWS, _TRIAL_STEPS = 512, 5  # in which a cut through the centre finds its direction
_BEST, _FRESH = 0, 2  # where the two centres of a cut are kept
_NEAR = 2.0**-6  # of the way to the far row: where that cut's two centres start
_AHEAD = 8  # rows


class Splitting(NamedTuple):
    """How hard each split tries."""

    tol: float  # the share of its gain that one of Lloyd's steps must add to earn another
    most_steps: int
    n_attempts: int  # at a cut through the centre


HASTY = Splitting(0.03, 4, 1)


@record
class _Nodes(NamedTuple):
    """Nodes 2s + 1 and 2s + 2 come from trial split s, which need not be made. Node 0 is the root."""

    centers: np.ndarray
    starts: np.ndarray  # of its rows in the order
    stops: np.ndarray
    depths: np.ndarray  # 0 until its parent is split
    children: np.ndarray  # the first of the two
    costs: np.ndarray
    gains: np.ndarray  # of its trial split; 0 once that is made


@record
class _Work(NamedTuple):
    points: Points
    scales: np.ndarray
    tol: float
    most_steps: int
    n_attempts: int
    luck: np.ndarray  # per row: the cube root of its weight over an exponential random number
    order: np.ndarray
    squares: np.ndarray  # per row: to the centre of its leaf
    trial_squares: np.ndarray  # and to its side of the leaf's trial split
    trial: np.ndarray  # the centres of the best cut, and of a fresh one
    sums: np.ndarray  # per side: its rows' weighted offsets from its centre
    weights: np.ndarray  # per side


def bisect(
    points: Points, scales: np.ndarray, k: int, generator: np.random.Generator, effort: Splitting
) -> tuple[Clustered, np.ndarray]:
    """Into k leaves, or as many as the rows have distinct points. Weights must be above zero.

    Also returns the inertia that each split saved, in the order in which they were made.
    """
    n_rows, n_nodes, n_features = len(points.rows), 4 * k - 1, len(scales)
    room = padded(np.zeros((n_nodes + 6, n_features)))
    nodes = _Nodes(room[6:], *np.zeros((4, n_nodes), np.int64), *np.zeros((2, n_nodes)))
    work = _Work(
        points,
        padded(scales),
        effort.tol,
        effort.most_steps,
        effort.n_attempts,
        np.cbrt((points.weights if points.weights.size else 1) / generator.standard_exponential(n_rows)),
        np.arange(n_rows),
        np.empty(n_rows),
        np.empty(n_rows),
        room[:4],
        room[4:6],
        np.zeros(2),
    )
    gains = np.empty(k - 1)
    n_splits = _bisect(work, nodes, gains)
    made = np.flatnonzero(nodes.depths) if n_splits else np.zeros(1, int)
    made = made[np.lexsort((nodes.depths[made], nodes.starts[made]))]
    tree = Tree.of(np.maximum(nodes.depths[made], 1), nodes.centers[made, :n_features])
    labels, leaves = np.empty(n_rows, np.int64), made[leaf_mask(tree.depths)]
    labels[work.order] = np.arange(len(leaves)).repeat(nodes.stops[leaves] - nodes.starts[leaves])
    return Clustered(tree, labels, work.squares), gains[:n_splits]


@kernel
def _bisect(work: _Work, nodes: _Nodes, gains: np.ndarray) -> int:
    _make_root(work, nodes)
    n_nodes = 1
    fresh, n_fresh = 0, 1  # the leaves that have had no trial
    for n_splits in range(len(gains)):
        for node in range(fresh, fresh + n_fresh):
            _try_split(work, nodes, node, n_nodes)
            n_nodes += 2
        best = 0
        for node in range(n_nodes):
            best = node if nodes.gains[node] > nodes.gains[best] else best
        if not nodes.gains[best] > 0:
            return n_splits
        gains[n_splits], nodes.gains[best], fresh, n_fresh = nodes.gains[best], 0.0, nodes.children[best], 2
        nodes.depths[fresh] = nodes.depths[fresh + 1] = nodes.depths[best] + 1
        for at in range(nodes.starts[best], nodes.stops[best]):
            work.squares[work.order[at]] = work.trial_squares[work.order[at]]
    return len(gains)


@helper
def _make_root(work: _Work, nodes: _Nodes) -> None:
    points, width = work.points, work.scales.size
    for first in strides(0, width, EXACT_LANES):
        for side in range(2):
            store(work.trial, (_BEST + side) * width + first, features(points, 0, first))
    _step(work, _BEST, 0, len(work.order), 1)  # A tie goes to the first side.
    _copy(work.trial, _BEST, nodes.centers, 0)
    nodes.stops[0] = len(work.order)
    for i in range(len(work.order)):
        work.squares[i] = squared_distance(points, i, nodes.centers, 0, work.scales)
        nodes.costs[0] += work.squares[i] * entry_or_one(points.weights, i)


@routine
def _try_split(work: _Work, nodes: _Nodes, node: int, child: int) -> None:
    start, stop, cost = nodes.starts[node], nodes.stops[node], nodes.costs[node]
    if stop - start < 2 or not cost > 0:
        return
    left = _cut_through(work, nodes, node, start, stop)
    _aim(work, nodes, node, _far_row(work, start, stop, 1), 0.0, 1.0)
    apart = _step(work, _FRESH, start, stop, 1)
    if apart < left:
        _keep(work)
    left = min(left, apart)
    for _ in range(work.most_steps - 1):
        before, left = left, _step(work, _BEST, start, stop, 1)
        if not before - left > work.tol * (cost - left):
            break
    for side in range(2):
        _copy(work.trial, _BEST + side, nodes.centers, child + side)
    middle = _partition(work, nodes, child, start, stop)
    nodes.starts[child], nodes.stops[child] = start, middle
    nodes.starts[child + 1], nodes.stops[child + 1] = middle, stop
    if start < middle < stop:
        nodes.children[node], nodes.gains[node] = child, cost - nodes.costs[child] - nodes.costs[child + 1]


@helper
def _cut_through(work: _Work, nodes: _Nodes, node: int, start: int, stop: int) -> float:
    """Keep the best of some cuts through the centre, as judged on a few rows. Returns the inertia left."""
    stride, least = max((stop - start) // _TRIAL_ROWS, 1), np.inf
    for attempt in range(min(work.n_attempts, stop - start)):
        _aim(work, nodes, node, _far_row(work, start + attempt, stop, work.n_attempts), -_NEAR, _NEAR)
        left = np.inf
        for _ in range(min(work.most_steps, _TRIAL_STEPS)):
            left = _step(work, _FRESH, start, stop, stride)
        if left < least:
            least = left
            _keep(work)
    return _step(work, _BEST, start, stop, 1) if stride > 1 else least


@helper
def _aim(work: _Work, nodes: _Nodes, node: int, i: int, near: float, far: float) -> None:
    """Start the fresh cut's centres at these shares of the way from a node's centre to row i."""
    width = work.scales.size
    for first in strides(0, width, EXACT_LANES):
        center = load(nodes.centers, node * width + first, EXACT_LANES)
        offset = features(work.points, i, first) - center
        store(work.trial, _FRESH * width + first, center + offset * near)
        store(work.trial, (_FRESH + 1) * width + first, center + offset * far)


@helper
def _keep(work: _Work) -> None:
    for side in range(2):
        _copy(work.trial, _FRESH + side, work.trial, _BEST + side)


@helper
def _far_row(work: _Work, start: int, stop: int, stride: int) -> int:
    """Drawn by its weight and the cube of its distance."""
    far, highest = work.order[start], -np.inf
    for at in range(start, stop, stride):
        i = work.order[at]
        bid = np.sqrt(work.squares[i]) * work.luck[i]
        far, highest = (i, bid) if bid > highest else (far, highest)
    return far


@routine
def _step(work: _Work, cut: int, start: int, stop: int, stride: int) -> float:
    """Move a cut's two centres to the means of their sides. Returns the inertia about those."""
    points, trial, sums, width, cost = work.points, work.trial, work.sums, work.scales.size, 0.0
    for first in strides(0, 2 * width, EXACT_LANES):
        store(sums, first, splat(0.0, EXACT_LANES))
    work.weights[0] = work.weights[1] = 0
    for at in range(start, stop, stride):
        fetch(points, work.order[min(at + _AHEAD * stride, stop - 1)])
        i = work.order[at]
        side, square = _nearer(work, i, trial, cut)
        weight = entry_or_one(points.weights, i)
        work.weights[side] += weight
        cost += weight * square
        for first in strides(0, width, EXACT_LANES):
            offsets = features(points, i, first) - load(trial, (cut + side) * width + first, EXACT_LANES)
            held = load(sums, side * width + first, EXACT_LANES)
            store(sums, side * width + first, multiply_add(offsets, weight, held))
    for side in range(2):
        if work.weights[side] > 0:
            cost -= _move(work, cut, side)
    return cost


@helper
def _move(work: _Work, cut: int, side: int) -> float:
    """To the side's mean or, for rows of unit length, its direction. Returns the inertia that this saves."""
    width, weight = work.scales.size, work.weights[side]
    start, moves, norms = (cut + side) * width, splat(0.0, EXACT_LANES), splat(0.0, EXACT_LANES)
    for first in strides(0, width, EXACT_LANES):
        move = load(work.sums, side * width + first, EXACT_LANES) / weight
        mean = load(work.trial, start + first, EXACT_LANES) + move
        store(work.trial, start + first, mean)
        move = move * load(work.scales, first, EXACT_LANES)
        moves, norms = multiply_add(move, move, moves), multiply_add(mean, mean, norms)
    length = np.sqrt(total(norms))
    if not (work.points.factors.size and length > 0):
        return weight * total(moves)
    for first in strides(start, start + width, EXACT_LANES):
        store(work.trial, first, load(work.trial, first, EXACT_LANES) / length)
    return weight * (total(moves) - (1 - length) ** 2)


@helper
def _partition(work: _Work, nodes: _Nodes, child: int, start: int, stop: int) -> int:
    """Put the first child's rows before the second's. Returns where they end."""
    middle = start
    for at in range(start, stop):
        fetch(work.points, work.order[min(at + _AHEAD, stop - 1)])
        i = work.order[at]
        side, work.trial_squares[i] = _nearer(work, i, nodes.centers, child)
        nodes.costs[child + side] += work.trial_squares[i] * entry_or_one(work.points.weights, i)
        place = at if side else middle
        work.order[at] = work.order[place]
        work.order[place] = i
        middle += 1 - side
    return middle


@helper
def _nearer(work: _Work, i: int, centers: np.ndarray, first: int) -> tuple[int, float]:
    """Which of two consecutive centres is nearer to row i, and its squared distance."""
    a = squared_distance(work.points, i, centers, first, work.scales)
    b = squared_distance(work.points, i, centers, first + 1, work.scales)
    return int64(b < a), min(a, b)


@helper
def _copy(source: np.ndarray, i: int, target: np.ndarray, j: int) -> None:
    for f in range(source.shape[1]):
        target[j, f] = source[i, f]
