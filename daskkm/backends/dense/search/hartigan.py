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
from daskkm.simd.access import load, store
from daskkm.simd.jit import helper, kernel
from daskkm.simd.loops import strides
from daskkm.simd.vectors import LANES, either, multiply_add, splat, total

_LEAST_REST = 1e-3  # of a cluster's weight must stay behind, or float32 would lose its mean


class SampleBlock(NamedTuple):
    """A run of staged rows. Only the chosen ones take part, and each belongs to the first on its list."""

    staged: np.ndarray
    weights: np.ndarray  # per staged row; empty for all ones
    chosen: np.ndarray
    lists: np.ndarray  # per chosen row


class Clustering(NamedTuple):
    """Clusters in the quantizer's coordinates, kept current as rows move."""

    means: np.ndarray  # float32, padded
    weights: np.ndarray
    inertias: np.ndarray
    costs: np.ndarray  # the inertia or, on a sphere, its like about the mean's direction
    radius: float  # of the sphere that the rows lie on, or 0
    paired: bool
    row: np.ndarray  # room for one row
    squares: np.ndarray  # and for its squared distances

    @classmethod
    def empty(cls, k: int, n_features: int, radius: float, paired: bool) -> "Clustering":
        room = aligned_zeros((k + 1, n_features + 1 + -(n_features + 1) % LANES), np.float32)
        weights, inertias, costs = np.zeros((3, k))
        return cls(room[:k], weights, inertias, costs, radius, paired, room[k], np.zeros(LENGTH, np.float32))


class Candidates(NamedTuple):
    """One row of each cluster, drawn by the cube of its distance, which favours a group that lies apart."""

    rows: np.ndarray
    squares: np.ndarray
    bids: np.ndarray

    @classmethod
    def blank(cls, clustering: Clustering) -> "Candidates":
        return cls(clustering.means.copy(), *np.zeros((2, len(clustering.means))))


@helper
def _take_up(block: SampleBlock, at: int, clustering: Clustering) -> float:
    """Put a chosen row in `clustering.row`, and return its weight."""
    width, i = block.staged.shape[1], block.chosen[uint64(at)]
    fetch_staged(block.staged, block.chosen[uint64(min(at + 4, len(block.chosen) - 1))] * width, width)
    unstage(block.staged, i, clustering.paired, clustering.row)
    return entry_or_one(block.weights, i)


@helper
def _add_square(sums: Any, values: Any, clustering: Clustering, j: int, first: int) -> Any:
    difference = values - load(clustering.means, int64(j) * clustering.row.size + first, LANES)
    return multiply_add(difference, difference, sums)


@helper
def _square_to(clustering: Clustering, j: int) -> float:
    sums = splat(float32(0), LANES)
    for first in strides(0, clustering.row.size, LANES):
        sums = _add_square(sums, load(clustering.row, first, LANES), clustering, j, first)
    return total(sums)


@helper
def _measure_four(clustering: Clustering, labels: np.ndarray, at: int) -> None:
    a = b = c = d = splat(float32(0), LANES)
    for first in strides(0, clustering.row.size, LANES):
        values = load(clustering.row, first, LANES)
        a = _add_square(a, values, clustering, labels[at], first)
        b = _add_square(b, values, clustering, labels[at + 1], first)
        c = _add_square(c, values, clustering, labels[at + 2], first)
        d = _add_square(d, values, clustering, labels[at + 3], first)
    clustering.squares[at], clustering.squares[at + 1] = total(a), total(b)
    clustering.squares[at + 2], clustering.squares[at + 3] = total(c), total(d)


@helper
def _after(clustering: Clustering, j: int, weight: float, square: float) -> tuple[float, float]:
    """Cluster j's inertia and cost if it took in the row or, for a negative weight, gave it up."""
    held, radius = clustering.weights[j], clustering.radius
    inertia = clustering.inertias[j] + square * weight * held / (held + weight)
    if not radius:
        return inertia, inertia
    length = (held + weight) * radius  # of the rows' sum, if they all pointed one way
    return inertia, 2 * radius * (length - np.sqrt(max(length * length - (held + weight) * inertia, 0.0)))


@helper
def _transfer(clustering: Clustering, j: int, weight: float, square: float) -> None:
    clustering.inertias[j], clustering.costs[j] = _after(clustering, j, weight, square)
    clustering.weights[j] += weight
    share, start = weight / clustering.weights[j], int64(j) * clustering.row.size
    for first in strides(0, clustering.row.size, LANES):
        mean = load(clustering.means, start + first, LANES)
        store(
            clustering.means,
            start + first,
            multiply_add(load(clustering.row, first, LANES) - mean, share, mean),
        )


@kernel
def add_members(block: SampleBlock, clustering: Clustering) -> None:
    for at in range(len(block.chosen)):
        weight, j = _take_up(block, at, clustering), block.lists[at, 0]
        _transfer(clustering, j, weight, _square_to(clustering, j))


@kernel
def sweep(block: SampleBlock, clustering: Clustering) -> None:
    """Offer each row the other clusters on its list."""
    for at in range(len(block.chosen)):
        weight, labels = _take_up(block, at, clustering), block.lists[at]
        own = labels[0]
        if weight > clustering.weights[own] * (1 - _LEAST_REST):
            continue
        _measure_four(clustering, labels, 0)
        _measure_four(clustering, labels, 4)
        best, least = 0, clustering.costs[own] - _after(clustering, own, -weight, clustering.squares[0])[1]
        for rival in range(1, LENGTH):
            j = labels[rival]
            rise = _after(clustering, j, weight, clustering.squares[rival])[1] - clustering.costs[j]
            rise = either(j == own, np.inf, rise)
            best, least = either(rise < least, rival, best), min(rise, least)
        if best:
            _transfer(clustering, own, -weight, clustering.squares[0])
            _transfer(clustering, labels[best], weight, clustering.squares[best])
            labels[0], labels[best] = labels[best], own


@kernel
def draw_candidates(
    block: SampleBlock, clustering: Clustering, waits: np.ndarray, candidates: Candidates
) -> None:
    """`waits` are exponential random numbers, one for each chosen row."""
    for at in range(len(block.chosen)):
        weight, j = _take_up(block, at, clustering), block.lists[at, 0]
        square = _square_to(clustering, j)
        bid = weight * square * np.sqrt(square) / waits[at]
        if bid > candidates.bids[j]:
            candidates.bids[j], candidates.squares[j] = bid, square
            for first in strides(0, clustering.row.size, LANES):
                store(
                    candidates.rows,
                    int64(j) * clustering.row.size + first,
                    load(clustering.row, first, LANES),
                )
