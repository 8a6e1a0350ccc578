"""Hartigan's moves on a sample of sparse rows. They may round, since exact iterations follow."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from daskkm.backends.exact.distance import aligned_zeros
from daskkm.backends.sparse.sample import Sample
from daskkm.backends.sparse.table import fetch_line, sum_lines
from daskkm.simd.access import load, store
from daskkm.simd.jit import helper, kernel
from daskkm.simd.loops import strides
from daskkm.simd.records import record
from daskkm.simd.vectors import LANES, greatest, maximum, minimum, not_above, root, splat, trailing_zeros

_WEIGHT, _OFFSET, _SQUARE = range(3)
_LOOK_AHEAD = 8  # values


@record
class Partition(NamedTuple):
    """The clusters of a sample. Arrays for each cluster are padded to whole vectors."""

    labels: np.ndarray  # a row that has no cluster yet has the label `len(sizes)`
    lines: np.ndarray
    sizes: np.ndarray
    weights: np.ndarray
    squares: np.ndarray  # the squared length of the weighted sum
    offsets: np.ndarray  # that over the weight or, on the sphere, its root
    rounded: np.ndarray  # those three in the type of the lines; an infinite offset keeps every row out
    # What the last sweep found:
    costs: np.ndarray  # per row: its weighted squared distance to its cluster
    removal_costs: np.ndarray  # the inertia added by handing the rows to other clusters
    heirs: np.ndarray  # (2, k): the cluster that would take most of them, and its lead in a running vote

    @classmethod
    def of(cls, sample: Sample, labels: np.ndarray, k: int) -> "Partition":
        """A label of k or more stands for none."""
        width, dtype = k + -k % LANES, sample.common.values.dtype.type
        rounded = aligned_zeros((3, width), dtype)
        rounded[_WEIGHT, k:], rounded[_OFFSET, k:] = 1, np.inf
        weights, squares, offsets, removal_costs = np.zeros((4, width))
        partition = cls(
            np.where(labels < k, labels, width).astype(np.uint32),
            aligned_zeros((sample.n_lines, width), dtype),
            np.zeros(width, np.int64),
            weights,
            squares,
            offsets,
            rounded,
            np.zeros(len(labels)),
            removal_costs,
            np.zeros((2, width), np.int64),
        )
        _add_up(sample, partition, k, np.zeros(width + 1))
        return partition

    def sweep(self, sample: Sample) -> float:
        """Visit each row, and move it if that lowers the inertia. Gives the inertia that was saved."""
        self.removal_costs[:], self.heirs[:] = 0, 0
        products, costs = aligned_zeros((2, len(self.sizes) + 4 * LANES), self.lines.dtype.type)
        return float(_sweep(sample, self, products, costs))

    def inertia(self, sample: Sample, k: int) -> float:
        about_zero = np.bincount(self.labels, sample.weights * sample.squares, k)[:k]
        each = (about_zero - self.offsets[:k]) * (2 if sample.on_sphere else 1)
        return float(each[each > sample.noise * about_zero].sum())


@helper
def _add_to_lines(sample: Sample, i: int, weight: float, lines: np.ndarray, j: int) -> None:
    starts, columns, values = sample.common
    for at in strides(starts[i], starts[i + 1], 1):
        lines[columns[uint64(at)], uint64(j)] += lines.dtype.type(weight) * values[uint64(at)]


@helper
def _set_square(sample: Sample, clusters: Partition, j: int, square: float) -> None:
    clusters.squares[j] = clusters.rounded[_SQUARE, j] = square = max(square, 0.0)
    offset = np.sqrt(square) if sample.on_sphere else square / max(clusters.weights[j], 1e-300)
    clusters.offsets[j] = clusters.rounded[_OFFSET, j] = offset
    clusters.rounded[_WEIGHT, j] = clusters.weights[j]


@kernel
def _add_up(sample: Sample, out: Partition, k: int, sums: np.ndarray) -> None:
    width, lists = len(out.sizes), sample.lists
    for i in range(len(out.labels)):
        j, weight = int64(out.labels[i]), sample.weights[i]
        if j < k:
            out.sizes[j] += 1
            out.weights[j] += weight
            out.squares[j] += weight * weight * sample.alone[i]
            _add_to_lines(sample, i, weight, out.lines, j)
    for line in range(len(out.lines)):
        for lane in range(uint64(width)):
            out.squares[lane] += np.float64(out.lines[line, lane]) ** 2
    for column in range(len(lists.starts) - 1):
        for at in strides(lists.starts[column], lists.starts[column + 1], 1):
            sums[out.labels[lists.columns[uint64(at)]]] += lists.values[uint64(at)]
        for at in strides(lists.starts[column], lists.starts[column + 1], 1):
            label = out.labels[lists.columns[uint64(at)]]
            if label < k:
                out.squares[label] += sums[label] * sums[label]
                sums[label] = 0
    for cluster in range(k):
        _set_square(sample, out, cluster, out.squares[cluster])


@helper
def _multiply(sample: Sample, i: int, clusters: Partition, products: np.ndarray) -> None:
    common, rare, lists = sample.common, sample.rare, sample.lists
    start, stop = int64(common.starts[i]), int64(common.starts[i + 1])
    for coming in range(_LOOK_AHEAD):  # Short rows alone would not keep enough loads under way.
        fetch_line(clusters.lines, common.columns[uint64(min(stop + coming, len(common.columns) - 1))])
    sum_lines(clusters.lines, common.columns, common.values, start, stop, products)
    for at in range(rare.starts[i], rare.starts[i + 1]):
        column, value = uint64(rare.columns[at]), rare.values[at]
        for place in strides(lists.starts[column], lists.starts[column + uint64(1)], 1):
            products[clusters.labels[lists.columns[uint64(place)]]] += value * lists.values[uint64(place)]


@helper
def _cheapest(
    sample: Sample, i: int, clusters: Partition, products: np.ndarray, costs: np.ndarray
) -> tuple[int, float]:
    """The cluster to which row i adds the least inertia, and that for a unit of its weight."""
    weight, square, rounded, width = (
        sample.weights[i],
        sample.squares[i],
        clusters.rounded,
        len(clusters.sizes),
    )
    least = splat(costs.dtype.type(np.inf), LANES)
    for first in strides(0, width, LANES):  # What all clusters share is left out, as it would cost digits.
        offsets, twice = load(rounded, _OFFSET * width + first, LANES), load(products, first, LANES) * 2
        if sample.on_sphere:
            squares, growth = load(rounded, _SQUARE * width + first, LANES), twice + weight
            both = root(maximum(squares + growth * weight, 0.0)) + offsets
            each = offsets * 2.0**-100 - growth * 2 / maximum(both, 2.0**-100)
        else:
            each = (offsets - twice - weight * square) / (load(rounded, first, LANES) + weight)
        least = minimum(each, least)
        store(costs, first, each)
    lowest, best = -greatest(0.0 - least), 0
    for first in strides(0, width, LANES):
        found = not_above(load(costs, first, LANES), splat(lowest, LANES))
        best = first + trailing_zeros(found) if found else best
    return best, lowest + (2.0 if sample.on_sphere else square)


@helper
def _own_costs(sample: Sample, i: int, clusters: Partition, j: int, product: float) -> tuple[float, float]:
    """Row i's squared distance to its cluster, and what a unit of its weight saves by leaving."""
    weight, square, rest = sample.weights[i], sample.squares[i], clusters.weights[j] - sample.weights[i]
    if sample.on_sphere:
        shrunk = np.sqrt(max(clusters.squares[j] - (2 * product - weight) * weight, 0.0))
        distance = 2 - 2 * product / max(clusters.offsets[j], 1e-300)
        saving = 2 - 2 * (clusters.offsets[j] - shrunk) / weight
    else:
        inertia = square * clusters.weights[j] + clusters.offsets[j] - 2 * product
        distance, saving = inertia / clusters.weights[j], inertia / rest
    can_leave = clusters.sizes[j] > 1 and rest > sample.noise * weight and distance > sample.noise * square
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
def _sweep(sample: Sample, clusters: Partition, products: np.ndarray, costs: np.ndarray) -> float:
    saved, heirs = 0.0, clusters.heirs
    for i in range(len(clusters.labels)):
        own, weight = uint64(clusters.labels[i]), sample.weights[i]
        is_placed = own < uint64(len(clusters.sizes))
        if is_placed:
            clusters.rounded[_OFFSET, own] = np.inf
        _multiply(sample, i, clusters, products)
        best, cost = _cheapest(sample, i, clusters, products, costs)
        rival, distance, saving, product = (
            uint64(best),
            cost,
            np.inf,
            products[own] + weight * sample.alone[i],
        )
        if is_placed:
            clusters.rounded[_OFFSET, own] = clusters.offsets[own]
            distance, saving = _own_costs(sample, i, clusters, own, product)
        if cost < saving or not is_placed:
            if is_placed:
                saved += weight * (saving - cost)
                _move(sample, i, clusters, own, -1, product)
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
