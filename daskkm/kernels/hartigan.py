"""Hartigan's moves: a row changes cluster if that lowers the cost once both means have followed it.

With many features, a row pulls its own mean so close that Lloyd's step never lets it go. These moves
allow for that pull, and each takes effect at once, so they reach a lower cost in far fewer scans.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, int64, uint64

from daskkm.kernels.access import load, store
from daskkm.kernels.distance import aligned_zeros, entry_or_one
from daskkm.kernels.jit import helper, kernel
from daskkm.kernels.loops import strides
from daskkm.kernels.shortlists import LENGTH
from daskkm.kernels.simd import LANES, either, multiply_add, splat, total
from daskkm.kernels.staging import fetch_staged, unstage

_LEAST_REST = 1e-3  # of a cluster's weight must stay behind, or float32 would lose its mean


class Members(NamedTuple):
    """A run of staged rows. Only the chosen ones take part, and each belongs to the first on its list."""

    staged: np.ndarray
    weights: np.ndarray  # per staged row; empty for all ones
    chosen: np.ndarray
    lists: np.ndarray  # per chosen row


class Partition(NamedTuple):
    """Clusters in the frame's coordinates, kept current as rows move."""

    means: np.ndarray  # float32, padded
    weights: np.ndarray
    inertias: np.ndarray
    costs: np.ndarray  # the inertia or, on a sphere, its like about the mean's direction
    radius: float  # of the sphere that the rows lie on, or 0
    paired: bool
    row: np.ndarray  # room for one row
    squares: np.ndarray  # and for its squared distances

    @classmethod
    def empty(cls, k: int, n_features: int, radius: float, paired: bool) -> "Partition":
        room = aligned_zeros((k + 1, n_features + 1 + -(n_features + 1) % LANES), np.float32)
        weights, inertias, costs = np.zeros((3, k))
        return cls(room[:k], weights, inertias, costs, radius, paired, room[k], np.zeros(LENGTH, np.float32))


class Delegates(NamedTuple):
    """One row of each cluster, drawn by the cube of its distance, which favours a group that lies apart."""

    rows: np.ndarray
    squares: np.ndarray
    bids: np.ndarray

    @classmethod
    def blank(cls, partition: Partition) -> "Delegates":
        return cls(partition.means.copy(), *np.zeros((2, len(partition.means))))


@helper
def _take_up(members: Members, at: int, partition: Partition) -> float:
    """Put a chosen row in `partition.row`, and return its weight."""
    width, i = members.staged.shape[1], members.chosen[uint64(at)]
    fetch_staged(members.staged, members.chosen[uint64(min(at + 4, len(members.chosen) - 1))] * width, width)
    unstage(members.staged, i, partition.paired, partition.row)
    return entry_or_one(members.weights, i)


@helper
def _add_square(sums: Any, values: Any, partition: Partition, j: int, first: int) -> Any:
    difference = values - load(partition.means, int64(j) * partition.row.size + first, LANES)
    return multiply_add(difference, difference, sums)


@helper
def _square_to(partition: Partition, j: int) -> float:
    sums = splat(float32(0), LANES)
    for first in strides(0, partition.row.size, LANES):
        sums = _add_square(sums, load(partition.row, first, LANES), partition, j, first)
    return total(sums)


@helper
def _measure_four(partition: Partition, labels: np.ndarray, at: int) -> None:
    a = b = c = d = splat(float32(0), LANES)
    for first in strides(0, partition.row.size, LANES):
        values = load(partition.row, first, LANES)
        a = _add_square(a, values, partition, labels[at], first)
        b = _add_square(b, values, partition, labels[at + 1], first)
        c = _add_square(c, values, partition, labels[at + 2], first)
        d = _add_square(d, values, partition, labels[at + 3], first)
    partition.squares[at], partition.squares[at + 1] = total(a), total(b)
    partition.squares[at + 2], partition.squares[at + 3] = total(c), total(d)


@helper
def _after(partition: Partition, j: int, weight: float, square: float) -> tuple[float, float]:
    """Cluster j's inertia and cost if it took in the row or, for a negative weight, gave it up."""
    held, radius = partition.weights[j], partition.radius
    inertia = partition.inertias[j] + square * weight * held / (held + weight)
    if not radius:
        return inertia, inertia
    length = (held + weight) * radius  # of the rows' sum, if they all pointed one way
    return inertia, 2 * radius * (length - np.sqrt(max(length * length - (held + weight) * inertia, 0.0)))


@helper
def _transfer(partition: Partition, j: int, weight: float, square: float) -> None:
    partition.inertias[j], partition.costs[j] = _after(partition, j, weight, square)
    partition.weights[j] += weight
    share, start = weight / partition.weights[j], int64(j) * partition.row.size
    for first in strides(0, partition.row.size, LANES):
        mean = load(partition.means, start + first, LANES)
        store(
            partition.means,
            start + first,
            multiply_add(load(partition.row, first, LANES) - mean, share, mean),
        )


@kernel
def enrol(members: Members, partition: Partition) -> None:
    for at in range(len(members.chosen)):
        weight, j = _take_up(members, at, partition), members.lists[at, 0]
        _transfer(partition, j, weight, _square_to(partition, j))


@kernel
def sweep(members: Members, partition: Partition) -> None:
    """Offer each row the other clusters on its list."""
    for at in range(len(members.chosen)):
        weight, labels = _take_up(members, at, partition), members.lists[at]
        own = labels[0]
        if weight > partition.weights[own] * (1 - _LEAST_REST):
            continue
        _measure_four(partition, labels, 0)
        _measure_four(partition, labels, 4)
        best, least = 0, partition.costs[own] - _after(partition, own, -weight, partition.squares[0])[1]
        for rival in range(1, LENGTH):
            j = labels[rival]
            rise = _after(partition, j, weight, partition.squares[rival])[1] - partition.costs[j]
            rise = either(j == own, np.inf, rise)
            best, least = either(rise < least, rival, best), min(rise, least)
        if best:
            _transfer(partition, own, -weight, partition.squares[0])
            _transfer(partition, labels[best], weight, partition.squares[best])
            labels[0], labels[best] = labels[best], own


@kernel
def elect(members: Members, partition: Partition, waits: np.ndarray, delegates: Delegates) -> None:
    """`waits` are exponential random numbers, one for each chosen row."""
    for at in range(len(members.chosen)):
        weight, j = _take_up(members, at, partition), members.lists[at, 0]
        square = _square_to(partition, j)
        bid = weight * square * np.sqrt(square) / waits[at]
        if bid > delegates.bids[j]:
            delegates.bids[j], delegates.squares[j] = bid, square
            for first in strides(0, partition.row.size, LANES):
                store(
                    delegates.rows, int64(j) * partition.row.size + first, load(partition.row, first, LANES)
                )
