"""Hartigan's moves: a row changes cluster if that lowers the cost once both means have followed it.

With many features, a row pulls its own mean so close that Lloyd's step never lets it go. These moves
allow for that pull, and each takes effect at once, so they reach a lower cost in far fewer scans.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, int64, uint64

from daskkm.backends.dense.scans.staging import fetch_staged, unstage
from daskkm.backends.dense.search.shortlists import LENGTH
from daskkm.backends.exact.distance import aligned_zeros, entry_or_one
from daskkm.backends.search import SampleBlock
from daskkm.simd.access import load, store
from daskkm.simd.jit import helper, kernel
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.simd.vectors import LANES, either, multiply_add, splat, total

LEAST_REST = 1e-3  # of a cluster's weight must stay behind, or float32 would lose its mean


@record
class RunningMeans(NamedTuple):
    """Clusters in the quantizer's coordinates, kept current as rows move."""

    means: np.ndarray  # float32, padded
    sizes: np.ndarray
    weights: np.ndarray
    inertias: np.ndarray
    costs: np.ndarray  # the inertia or, on a sphere, its like about the mean's direction
    alternatives: np.ndarray  # what the rows would add to their next best clusters, as a sweep finds
    radius: float  # of the sphere that the rows lie on, or 0
    paired: bool
    row: np.ndarray  # room for one row
    squares: np.ndarray  # and for its squared distances

    @classmethod
    def empty(cls, k: int, n_features: int, radius: float, paired: bool) -> "RunningMeans":
        room = aligned_zeros((k + 1, n_features + 1 + -(n_features + 1) % LANES), np.float32)
        sizes, squares = np.zeros(k, np.int64), np.zeros(LENGTH, np.float32)
        weights, inertias, costs, alternatives = np.zeros((4, k))
        return cls(room[:k], sizes, weights, inertias, costs, alternatives, radius, paired, room[k], squares)


@helper
def take_up(block: SampleBlock, at: int, running: RunningMeans) -> float:
    """Put a chosen row in `running.row`, and return its weight."""
    width, i = block.rows.shape[1], block.chosen[uint64(at)]
    fetch_staged(block.rows, block.chosen[uint64(min(at + 4, len(block.chosen) - 1))] * width, width)
    unstage(block.rows, i, running.paired, running.row)
    return entry_or_one(block.weights, i)


@helper
def _add_square(sums: Any, values: Any, running: RunningMeans, j: int, first: int) -> Any:
    difference = values - load(running.means, int64(j) * running.row.size + first, LANES)
    return multiply_add(difference, difference, sums)


@helper
def square_to(running: RunningMeans, j: int) -> float:
    sums = splat(float32(0), LANES)
    for first in strides(0, running.row.size, LANES):
        sums = _add_square(sums, load(running.row, first, LANES), running, j, first)
    return total(sums)


@helper
def _measure_four(running: RunningMeans, labels: np.ndarray, at: int) -> None:
    a = b = c = d = splat(float32(0), LANES)
    for first in strides(0, running.row.size, LANES):
        values = load(running.row, first, LANES)
        a = _add_square(a, values, running, labels[at], first)
        b = _add_square(b, values, running, labels[at + 1], first)
        c = _add_square(c, values, running, labels[at + 2], first)
        d = _add_square(d, values, running, labels[at + 3], first)
    running.squares[at], running.squares[at + 1] = total(a), total(b)
    running.squares[at + 2], running.squares[at + 3] = total(c), total(d)


@helper
def cost_of(inertia: float, weight: float, radius: float) -> float:
    if not radius:
        return inertia
    length = weight * radius  # of the rows' sum, if they all pointed one way
    return 2 * radius * (length - np.sqrt(max(length * length - weight * inertia, 0.0)))


@helper
def _after(running: RunningMeans, j: int, weight: float, square: float) -> tuple[float, float]:
    """Cluster j's inertia and cost if it took in the row or, for a negative weight, gave it up."""
    held = running.weights[j]
    inertia = running.inertias[j] + square * weight * (held / (held + weight))
    return inertia, cost_of(inertia, held + weight, running.radius)


@helper
def _transfer(running: RunningMeans, j: int, weight: float, square: float) -> None:
    running.inertias[j], running.costs[j] = _after(running, j, weight, square)
    running.weights[j] += weight
    running.sizes[j] += 1 if weight > 0 else -1
    share, start = weight / running.weights[j], int64(j) * running.row.size
    for first in strides(0, running.row.size, LANES):
        mean = load(running.means, start + first, LANES)
        store(
            running.means,
            start + first,
            multiply_add(load(running.row, first, LANES) - mean, share, mean),
        )


@kernel
def add_members(block: SampleBlock, running: RunningMeans) -> None:
    for at in range(len(block.chosen)):
        weight, j = take_up(block, at, running), block.lists[at, 0]
        _transfer(running, j, weight, square_to(running, j))


@kernel
def sweep(block: SampleBlock, running: RunningMeans) -> None:
    """Offer each row the other clusters on its list."""
    for at in range(len(block.chosen)):
        weight, labels = take_up(block, at, running), block.lists[at]
        _measure_four(running, labels, 0)
        _measure_four(running, labels, 4)
        own, best, least = labels[0], 0, np.inf
        for rival in range(1, LENGTH):
            j = labels[rival]
            rise = _after(running, j, weight, running.squares[rival])[1] - running.costs[j]
            rise = either(j == own, np.inf, rise)
            best, least = either(rise < least, rival, best), min(rise, least)
        fall = running.costs[own] - _after(running, own, -weight, running.squares[0])[1]
        if least < fall and weight < running.weights[own] * (1 - LEAST_REST):
            _transfer(running, own, -weight, running.squares[0])
            _transfer(running, labels[best], weight, running.squares[best])
            labels[0], labels[best], least = labels[best], own, fall
        running.alternatives[labels[0]] += least
