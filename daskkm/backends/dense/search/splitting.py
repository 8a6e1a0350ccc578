"""A trial split of every cluster, across the line from its mean to one of its far rows.

Two cuts are tried. The one through the mean parts two groups of like size, and the one halfway to the
row takes off a small group that lies apart.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import float32, int64

from daskkm.backends.dense.search.hartigan import LEAST_REST, RunningMeans, cost_of, square_to, take_up
from daskkm.backends.exact.distance import aligned_zeros
from daskkm.backends.search import SampleBlock
from daskkm.simd.access import load, store
from daskkm.simd.jit import helper, kernel
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.simd.vectors import LANES, multiply_add, splat, total


class Splits(NamedTuple):
    gains: np.ndarray
    shares: np.ndarray  # of the cluster's weight, beyond the cut
    offsets: np.ndarray  # from the cluster's mean to the mean of that part


@record
class _Lines(NamedTuple):
    """Per cluster."""

    directions: np.ndarray  # from the mean to the drawn row
    squares: np.ndarray
    bids: np.ndarray


@record
class _Parts(NamedTuple):
    """For each cluster's two cuts, the rows beyond."""

    shares: np.ndarray  # of the cluster's weight, since weights may not fit float32
    sums: np.ndarray  # of share × offset from the cluster's mean


def try_splits(blocks: Callable[[], Iterator[SampleBlock]], running: RunningMeans, seed: int) -> Splits:
    """This also measures the inertias anew, since a far row that passes through a cluster spoils them."""
    (k, width), generator = running.means.shape, np.random.default_rng(seed)
    lines = _Lines(aligned_zeros((k, width), np.float32), *np.zeros((2, k)))
    parts = _Parts(np.zeros((k, 2)), aligned_zeros((k, 2, width), np.float32))
    running.inertias[:] = 0
    for block in blocks():
        _draw_lines(block, running, generator.standard_exponential(len(block.chosen)), lines)
    for block in blocks():
        _cut(block, running, lines, parts)
    shares = np.where(parts.shares < 1 - LEAST_REST, parts.shares, 0)
    gains = np.einsum("ijf,ijf->ij", parts.sums, parts.sums) * running.weights[:, None]
    gains = np.divide(gains, shares * (1 - shares), out=np.zeros((k, 2)), where=shares > 0)
    best = np.arange(k), gains.argmax(axis=1)
    offsets = parts.sums[best]
    offsets /= np.maximum(shares[best], 1e-30).astype(np.float32)[:, None]
    return Splits(gains[best], shares[best], offsets)


@helper
def _offset(running: RunningMeans, j: int, first: int) -> Any:
    return load(running.row, first, LANES) - load(running.means, j * running.row.size + first, LANES)


@kernel
def _draw_lines(block: SampleBlock, running: RunningMeans, waits: np.ndarray, lines: _Lines) -> None:
    """Rows are drawn by the cube of their distance. `waits` are exponential random numbers, one for each."""
    for at in range(len(block.chosen)):
        weight, j = take_up(block, at, running), int64(block.lists[at, 0])
        square = np.float64(square_to(running, j))
        running.inertias[j] += weight * square
        bid = weight * square * np.sqrt(square) / waits[at]
        if bid > lines.bids[j]:
            lines.bids[j], lines.squares[j] = bid, square
            for first in strides(0, running.row.size, LANES):
                store(lines.directions, j * running.row.size + first, _offset(running, j, first))
    for j in range(len(running.costs)):
        running.costs[j] = cost_of(running.inertias[j], running.weights[j], running.radius)


@kernel
def _cut(block: SampleBlock, running: RunningMeans, lines: _Lines, parts: _Parts) -> None:
    width = running.row.size
    for at in range(len(block.chosen)):
        weight, j = take_up(block, at, running), int64(block.lists[at, 0])
        products = splat(float32(0), LANES)
        for first in strides(0, width, LANES):
            direction = load(lines.directions, j * width + first, LANES)
            products = multiply_add(_offset(running, j, first), direction, products)
        along, share = total(products), weight / running.weights[j]
        for cut in range(int64(along > 0) + int64(along > lines.squares[j] / 2)):
            parts.shares[j, cut] += share
            for first in strides(0, width, LANES):
                place = (2 * j + cut) * width + first
                sums = multiply_add(_offset(running, j, first), share, load(parts.sums, place, LANES))
                store(parts.sums, place, sums)
