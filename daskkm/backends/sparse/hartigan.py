"""Hartigan's moves on a sample of sparse rows. They may round, since exact iterations follow.

A row's product with every cluster's sum is all that a move needs. For a common column, the sums are a line
of a dense table. For a rare one there are no sums: the few rows that have it are looked up with their labels.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from daskkm.backends.exact.distance import Points, aligned_zeros, entry_or_one
from daskkm.backends.sparse.distance import SparsePoints
from daskkm.backends.sparse.table import commonest, sum_lines
from daskkm.simd.access import load, prefetch, store
from daskkm.simd.jit import helper, kernel
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.simd.vectors import EXACT_LANES, greatest, maximum, minimum, root, splat, with_low_bits
from daskkm.sparse_rows import Csr

_LOOK_UP_COST = 24  # Looking up a row takes about as long as this many entries of a line.
_MOST_CELLS = 2**23
_CLOSED = 1e200  # as a cluster's offset, it keeps every row out
_NOISE = 2.0**-40  # of a squared length: a lesser distance may be rounding alone
_LABEL_MASK = 2**22 - 1


@record
class Sample(NamedTuple):
    """Scaled rows in the order of their visits."""

    common: Csr  # its columns are the table's lines
    rare: Csr  # its columns are the rows of `lists`
    lists: Csr  # for each rare column, the rows that have it and their weighted values
    weights: np.ndarray
    squares: np.ndarray  # each row's squared length
    n_lines: int
    on_sphere: bool

    @classmethod
    def of(
        cls,
        points: Points,
        chosen: np.ndarray,
        weights: np.ndarray,
        affine: np.ndarray,
        k: int,
        on_sphere: bool,
    ) -> "Sample":
        """The chosen rows of the points. `affine` has each column's origin and scale."""
        rows, counts = SparsePoints.of(points), np.zeros(points.rows.shape[1], np.int64)
        _count(rows.rows, chosen, counts)
        dense, n_values = commonest(counts, 1 + k // _LOOK_UP_COST, _MOST_CELLS // k), int(counts.sum())
        line_of = np.full(len(counts), -1, np.int32)
        line_of[dense], counts[dense] = np.arange(len(dense)), 0
        n_rare, n_rows = int(counts.sum()), len(chosen)
        parts = _blank(n_rows, n_values - n_rare), _blank(n_rows, n_rare), _blank(len(counts), n_rare)
        parts[2].starts[2:] = counts.cumsum()[:-1]
        sample = cls(*parts, weights, np.empty(n_rows), len(dense), on_sphere)
        _encode(rows, chosen, affine, line_of, sample)
        return sample


def _blank(n_rows: int, n_values: int) -> Csr:
    return Csr(np.zeros(n_rows + 1, np.uint64), np.empty(n_values + 1, np.uint32), np.empty(n_values + 1))


@record
class Partition(NamedTuple):
    """The clusters of a sample. Arrays for each cluster are padded."""

    labels: np.ndarray  # a row that has no cluster yet has the label `len(sizes)`
    lines: np.ndarray
    sizes: np.ndarray
    weights: np.ndarray
    squares: np.ndarray  # the squared length of the weighted sum
    offsets: np.ndarray  # that over the weight or, on the sphere, its root
    # What the last sweep found:
    costs: np.ndarray  # per row: its weighted squared distance to its cluster
    removal_costs: np.ndarray  # the inertia added by handing the rows to other clusters
    heirs: np.ndarray  # (2, k): the cluster that would take most of them, and its lead in a running vote

    @classmethod
    def of(cls, sample: Sample, labels: np.ndarray, k: int) -> "Partition":
        """A label of k or more stands for none."""
        width = k + -k % EXACT_LANES
        weights, squares, offsets, removal_costs = aligned_zeros((4, width), np.float64)
        offsets[k:], weights[k:] = _CLOSED, 1
        own = np.where(labels < k, labels, width).astype(np.uint32)
        lines, sizes = aligned_zeros((sample.n_lines, width), np.float64), np.zeros(width, np.int64)
        found = np.zeros(len(own)), removal_costs, np.zeros((2, width), np.int64)
        partition = cls(own, lines, sizes, weights, squares, offsets, *found)
        _add_up(sample, partition, k, np.zeros(width + 1))
        return partition

    def sweep(self, sample: Sample) -> float:
        """Visit each row, and move it if that lowers the inertia. Gives the inertia that was saved."""
        self.removal_costs[:], self.heirs[:] = 0, 0
        products = aligned_zeros((len(self.sizes) + 64,), np.float64)
        return float(_sweep(sample, self, np.arange(len(self.sizes)), products))

    def inertia(self, sample: Sample, k: int) -> float:
        about_zero = np.bincount(self.labels, sample.weights * sample.squares, k)[:k]
        each = 2 * (about_zero - self.offsets[:k]) if sample.on_sphere else about_zero - self.offsets[:k]
        return float(each[each > _NOISE * about_zero].sum())


@kernel
def _count(rows: Csr, chosen: np.ndarray, counts: np.ndarray) -> None:
    for position in range(len(chosen)):
        prefetch(rows.columns, rows.starts[chosen[min(position + 8, len(chosen) - 1)]])
        for at in strides(rows.starts[chosen[position]], rows.starts[chosen[position] + 1], 1):
            counts[rows.columns[uint64(at)]] += 1


@kernel
def _encode(
    points: SparsePoints, chosen: np.ndarray, affine: np.ndarray, line_of: np.ndarray, out: Sample
) -> None:
    """On entry, the start of each list stands one place late, and filling the list moves it to its end."""
    (starts, columns, values), common, rare, lists = points.rows, out.common, out.rare, out.lists
    n_common = n_rare = uint64(0)
    for position in range(len(chosen)):
        i, coming = chosen[position], starts[chosen[min(position + 8, len(chosen) - 1)]]
        prefetch(columns, coming)
        prefetch(values, coming)
        factor, square = entry_or_one(points.factors, i), 0.0
        for at in strides(starts[i], starts[i + 1], 1):  # Both entries are written, so there is no branch.
            column = columns[uint64(at)]
            value, line = (
                (values[uint64(at)] * factor - affine[column, 0]) * affine[column, 1],
                line_of[column],
            )
            square += value * value
            common.columns[n_common], common.values[n_common] = line, value
            rare.columns[n_rare], rare.values[n_rare] = column, value
            n_common, n_rare = n_common + uint64(line >= 0), n_rare + uint64(line < 0)
        common.starts[position + 1], rare.starts[position + 1], out.squares[position] = (
            n_common,
            n_rare,
            square,
        )
        for at in range(rare.starts[position], n_rare):
            after = rare.columns[at] + uint64(1)
            place = lists.starts[after]
            lists.columns[place], lists.values[place] = position, rare.values[at] * out.weights[position]
            lists.starts[after] = place + uint64(1)


@helper
def _add_to_lines(sample: Sample, i: int, weight: float, lines: np.ndarray, j: int) -> None:
    starts, columns, values = sample.common
    for at in strides(starts[i], starts[i + 1], 1):
        lines[columns[uint64(at)], uint64(j)] += weight * values[uint64(at)]


@helper
def _set_square(sample: Sample, clusters: Partition, j: int, square: float) -> None:
    clusters.squares[j] = square = max(square, 0.0)
    clusters.offsets[j] = np.sqrt(square) if sample.on_sphere else square / max(clusters.weights[j], 1e-300)


@kernel
def _add_up(sample: Sample, out: Partition, k: int, sums: np.ndarray) -> None:
    width, lists = len(out.sizes), sample.lists
    for i in range(len(out.labels)):
        j = int64(out.labels[i])
        if j < k:
            out.sizes[j] += 1
            out.weights[j] += sample.weights[i]
            _add_to_lines(sample, i, sample.weights[i], out.lines, j)
    for line in range(len(out.lines)):
        for first in strides(0, width, EXACT_LANES):
            entries = load(out.lines, line * width + first, EXACT_LANES)
            store(out.squares, first, load(out.squares, first, EXACT_LANES) + entries * entries)
    for column in range((len(lists.starts) - 1) * (lists.starts[-1] > 0)):
        for at in strides(lists.starts[column], lists.starts[column + 1], 1):
            sums[out.labels[lists.columns[uint64(at)]]] += lists.values[uint64(at)]
        for at in strides(lists.starts[column], lists.starts[column + 1], 1):
            label = out.labels[lists.columns[uint64(at)]]
            if label < k:
                out.squares[label] += sums[label] * sums[label]
                sums[label] = 0
    for j in range(k):
        _set_square(sample, out, j, out.squares[j])


@helper
def _multiply(sample: Sample, i: int, clusters: Partition, products: np.ndarray) -> None:
    common, rare, lists = sample.common, sample.rare, sample.lists
    for first in strides(0, len(clusters.sizes), EXACT_LANES):
        store(products, first, splat(0.0, EXACT_LANES))
    start, stop = int64(common.starts[i]), int64(common.starts[i + 1])
    sum_lines(clusters.lines, common.columns, common.values, start, stop, products)
    for at in range(rare.starts[i], rare.starts[i + 1]):
        column, value = uint64(rare.columns[at]), rare.values[at]
        for place in strides(lists.starts[column], lists.starts[column + uint64(1)], 1):
            products[clusters.labels[lists.columns[uint64(place)]]] += value * lists.values[uint64(place)]


@helper
def _cheapest(
    sample: Sample, i: int, clusters: Partition, numbers: np.ndarray, products: np.ndarray
) -> float:
    """The least inertia that a unit of row i's weight adds to a cluster, with that label in its low bits."""
    weight, square = sample.weights[i], sample.squares[i]
    least, mask = splat(np.inf, EXACT_LANES), splat(0, EXACT_LANES) + _LABEL_MASK
    for first in strides(0, len(numbers), EXACT_LANES):
        offsets, twice = load(clusters.offsets, first, EXACT_LANES), load(products, first, EXACT_LANES) * 2
        if sample.on_sphere:
            grown = root(maximum(load(clusters.squares, first, EXACT_LANES) + (twice + weight) * weight, 0.0))
            costs = (offsets - grown) * (2 / weight) + 2
        else:
            weights = load(clusters.weights, first, EXACT_LANES)
            costs = (weights * square - twice + offsets) / (weights + weight)
        least = minimum(with_low_bits(costs, mask, load(numbers, first, EXACT_LANES)), least)
    return -greatest(0.0 - least)


@helper
def _own_costs(sample: Sample, i: int, clusters: Partition, j: int, product: float) -> tuple[float, float]:
    """Row i's squared distance to its cluster, and what a unit of its weight saves by leaving."""
    weight, square, rest = sample.weights[i], sample.squares[i], clusters.weights[j] - sample.weights[i]
    if sample.on_sphere:
        shrunk = np.sqrt(max(clusters.squares[j] - (2 * product - weight) * weight, 0.0))
        distance = 2 - 2 * product / max(clusters.offsets[j], 1e-300)
        saving = 2 - 2 * (clusters.offsets[j] - shrunk) / weight
    else:
        distance = square + (clusters.offsets[j] - 2 * product) / clusters.weights[j]
        saving = distance * clusters.weights[j] / rest
    can_leave = clusters.sizes[j] > 1 and rest > _NOISE * weight and distance > _NOISE * square
    return (distance, saving) if can_leave else (0.0, -np.inf)


@helper
def _move(sample: Sample, i: int, clusters: Partition, j: int, sign: int, product: float) -> None:
    weight = sign * sample.weights[i]
    clusters.sizes[j] += sign
    clusters.weights[j] += weight
    _set_square(
        sample, clusters, j, clusters.squares[j] + weight * (2 * product + weight * sample.squares[i])
    )
    _add_to_lines(sample, i, weight, clusters.lines, j)


@kernel
def _sweep(sample: Sample, clusters: Partition, numbers: np.ndarray, products: np.ndarray) -> float:
    saved, heirs = 0.0, clusters.heirs
    for i in range(len(clusters.labels)):
        own, weight = uint64(clusters.labels[i]), sample.weights[i]
        is_placed = own < len(numbers)
        offset = clusters.offsets[own] if is_placed else 0.0
        if is_placed:
            clusters.offsets[own] = _CLOSED
        _multiply(sample, i, clusters, products)
        cost = _cheapest(sample, i, clusters, numbers, products)
        rival = np.float64(cost).view(np.uint64) & uint64(_LABEL_MASK)
        distance, saving = cost, np.inf
        if is_placed:
            clusters.offsets[own] = offset
            distance, saving = _own_costs(sample, i, clusters, own, products[own])
        if cost < saving * (1 - 1e-8):
            if is_placed:
                saved += weight * (saving - cost)
                _move(sample, i, clusters, own, -1, products[own])
            _move(sample, i, clusters, rival, 1, products[rival])
            clusters.labels[i] = rival
            distance = _own_costs(sample, i, clusters, rival, products[rival] + weight * sample.squares[i])[0]
            own, rival, cost = rival, own, saving if is_placed else cost
        clusters.costs[i] = weight * distance
        clusters.removal_costs[own] += weight * (cost - distance)
        if is_placed:  # Boyer and Moore's vote
            heir = int64(rival) if heirs[1, own] == 0 else heirs[0, own]
            heirs[0, own], heirs[1, own] = heir, heirs[1, own] + 2 * int64(heir == int64(rival)) - 1
    return saved
