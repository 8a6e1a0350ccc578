"""The transportation problem between rows and clusters, by successive shortest paths.

Prices are its dual: every row lies with its cheapest centres, a cluster with a price above zero is full, and
one with a price below zero has no row to spare. Each step finds the cheapest chain of moves that takes rows
from a cluster with too many, or brings rows to one with too few, and changes the prices by just enough.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from daskkm.backends.prices.offers import Offers
from daskkm.simd.jit import helper, kernel, routine
from daskkm.simd.records import record
from daskkm.simd.vectors import trailing_zeros

_UNSEEN, _DONE = -1, -2
_PLENTY = 2**62


class Limits(NamedTuple):
    """Per cluster. A price that reaches its floor or ceiling stays there, and the size gives way."""

    least: np.ndarray
    most: np.ndarray
    floors: np.ndarray
    ceilings: np.ndarray


class Transport(NamedTuple):
    prices: np.ndarray
    flows: np.ndarray  # how much of each row lies with each centre on its list
    is_held: bool  # whether a floor or a ceiling kept it from the optimum


@record
class _Network(NamedTuple):
    """A place is an index into the rows' lists, taken as flat."""

    length: int
    labels: np.ndarray  # per place
    squares: np.ndarray
    flows: np.ndarray
    holders: np.ndarray  # per row: a bit for each of its places that has flow
    starts: np.ndarray  # per cluster: where its entries begin
    rows: np.ndarray  # per entry: a row that lists the cluster,
    slots: np.ndarray  # and where on its list
    prices: np.ndarray  # per cluster
    least: np.ndarray
    most: np.ndarray
    floors: np.ndarray
    ceilings: np.ndarray
    aims: np.ndarray  # the size that its price calls for
    excesses: np.ndarray  # over that


@record
class _Paths(NamedTuple):
    """Dijkstra's search among the clusters."""

    distances: np.ndarray
    near_places: np.ndarray  # the row by which a cluster was reached: its place with the cluster before,
    far_places: np.ndarray  # and with this one
    positions: np.ndarray  # in the heap, or _UNSEEN or _DONE
    heap: np.ndarray
    seen: np.ndarray


def transport(
    offers: Offers,
    amounts: np.ndarray,
    valves: Offers,
    sizes: np.ndarray,
    prices: np.ndarray,
    aims: np.ndarray,
    limits: Limits,
) -> Transport:
    """Move these rows until the sizes are within bounds, at the least cost.

    `sizes` counts other rows too, and `aims` are the nearest sizes at which the prices would be optimal.
    """
    owners = np.concatenate([offers.best(prices)[0], valves.labels[:, 0]])
    n_real, offers = len(amounts), Offers(*map(np.concatenate, zip(offers, valves, strict=True)))
    (n_rows, length), k = offers.labels.shape, len(prices)
    network = _Network(
        length,
        offers.labels.ravel(),
        offers.squares.ravel(),
        np.zeros(n_rows * length, np.int64),
        np.empty(n_rows, np.uint32),
        np.zeros(k + 2, np.int64),
        np.empty(n_rows * length, np.uint32),
        np.empty(n_rows * length, np.uint8),
        prices.copy(),
        *limits,
        aims := aims.copy(),
        sizes - aims,
    )
    _connect(network, owners, np.concatenate([amounts, np.full(n_rows - n_real, _PLENTY)]))
    _solve(network, _Paths(np.empty(k), *np.full((5, k), _UNSEEN)))
    prices, (least, most, floors, ceilings) = network.prices, limits
    is_low = (prices == ceilings) & (aims > np.where(prices < 0, least, most))
    is_high = (prices == floors) & (aims < np.where(prices > 0, most, least))
    flows = network.flows.reshape(-1, length)
    is_held = bool((is_low | is_high | (aims < least) | (aims > most)).any() or flows[n_real:, 1:].any())
    return Transport(network.prices, flows[:n_real], is_held)


@kernel
def _connect(network: _Network, owners: np.ndarray, amounts: np.ndarray) -> None:
    labels, starts, length = network.labels, network.starts, network.length
    for place in range(len(labels)):
        starts[labels[place] + 2] += network.squares[place] < np.inf
    for j in range(1, len(starts)):
        starts[j] += starts[j - 1]
    for row in range(len(owners)):
        for slot in range(length):
            place = row * length + slot
            if network.squares[place] < np.inf:
                entry = starts[labels[place] + 1]
                network.rows[entry], network.slots[entry], starts[labels[place] + 1] = row, slot, entry + 1
                if labels[place] == owners[row]:
                    network.flows[place], network.holders[row] = amounts[row], 1 << slot


@kernel
def _solve(network: _Network, paths: _Paths) -> None:
    for sign in range(1, -2, -2):
        for source in range(len(network.prices)):
            while sign * network.excesses[source] > 0:
                _augment(network, paths, source, _search(network, paths, source, sign), sign)


@helper
def _leeway(network: _Network, j: int, sign: int) -> tuple[int, float]:
    """By how much a cluster's aim can rise (sign 1) or fall (−1), and at what price."""
    aim, floor, ceiling = network.aims[j], network.floors[j], network.ceilings[j]
    behind, ahead = (network.least[j], network.most[j]) if sign > 0 else (network.most[j], network.least[j])
    if sign * (behind - aim) > 0:
        return sign * (behind - aim), floor if sign > 0 else ceiling
    if sign * (ahead - aim) > 0:
        return sign * (ahead - aim), min(max(0.0, floor), ceiling)
    return _PLENTY, ceiling if sign > 0 else floor


@routine
def _search(network: _Network, paths: _Paths, source: int, sign: int) -> int:
    """Find the nearest cluster that can take rows (sign 1) or give some (−1). Reprice those on the way."""
    prices, distances, length = network.prices, paths.distances, network.length
    distances[source], paths.seen[0] = 0.0, source
    _sift_up(paths, source, int64(0))
    n_queued, n_seen, end, reach, is_free = 1, 1, source, np.inf, False
    while n_queued and distances[paths.heap[0]] < reach:
        n_queued -= 1
        j = _pop(paths, n_queued)
        if sign * network.excesses[j] < 0:
            end, reach, is_free = j, distances[j], False
            break
        distance = distances[j] + max(sign * (_leeway(network, j, sign)[1] - prices[j]), 0.0)
        if distance < reach:
            end, reach, is_free = j, distance, True
        for entry in range(network.starts[j], network.starts[j + 1]):
            row, slot = network.rows[uint64(entry)], int64(network.slots[uint64(entry)])
            holders = int64(network.holders[row])
            others = (-(holders >> slot & 1) & (1 << length) - 1 if sign > 0 else holders) & ~(1 << slot)
            while others:
                near, far = uint64(row * length + slot), uint64(row * length + trailing_zeros(others))
                other, others = network.labels[far], others & (others - 1)
                gap = (network.squares[far] + prices[other]) - (network.squares[near] + prices[uint64(j)])
                distance = distances[uint64(j)] + max(sign * gap, 0.0)
                position = paths.positions[other]
                if distance < (reach if position == _UNSEEN else distances[other]):
                    if position == _UNSEEN:
                        position, paths.seen[n_seen] = n_queued, other
                        n_queued, n_seen = n_queued + 1, n_seen + 1
                    distances[other], paths.near_places[other], paths.far_places[other] = distance, near, far
                    _sift_up(paths, int64(other), position)
    for j in paths.seen[:n_seen]:
        if paths.positions[j] == _DONE:
            prices[j] += sign * (reach - distances[j])
        paths.positions[j] = _UNSEEN
    if is_free:
        prices[end] = _leeway(network, end, sign)[1]
    return end


@helper
def _augment(network: _Network, paths: _Paths, source: int, end: int, sign: int) -> None:
    """Move as much as the path allows."""
    flows, excesses = network.flows, network.excesses
    losing, gaining = (
        (paths.near_places, paths.far_places) if sign > 0 else (paths.far_places, paths.near_places)
    )
    is_wanted = sign * excesses[end] < 0
    amount, j = (
        min(sign * excesses[source], -sign * excesses[end] if is_wanted else _leeway(network, end, sign)[0]),
        end,
    )
    while j != source:
        amount, j = min(amount, flows[losing[j]]), int64(network.labels[paths.near_places[j]])
    j = end
    while j != source:
        flows[losing[j]] -= amount
        flows[gaining[j]] += amount
        row = losing[j] // network.length
        network.holders[row] |= 1 << (gaining[j] - row * network.length)
        network.holders[row] ^= (flows[losing[j]] == 0) << (losing[j] - row * network.length)
        j = int64(network.labels[paths.near_places[j]])
    excesses[source] -= sign * amount
    (excesses if is_wanted else network.aims)[end] += sign * amount


@helper
def _sift_up(paths: _Paths, j: int, position: int) -> None:
    while position:
        parent = paths.heap[(position - 1) >> 1]
        if paths.distances[parent] <= paths.distances[j]:
            break
        paths.heap[position], paths.positions[parent] = parent, position
        position = (position - 1) >> 1
    paths.heap[position], paths.positions[j] = j, position


@helper
def _pop(paths: _Paths, n_left: int) -> int:
    heap, distances = paths.heap, paths.distances
    top, last, position = heap[0], heap[n_left], 0
    while 2 * position + 1 < n_left:
        left, right = 2 * position + 1, min(2 * position + 2, n_left - 1)
        child = right if distances[heap[right]] < distances[heap[left]] else left
        if distances[heap[child]] >= distances[last]:
            break
        heap[position], paths.positions[heap[child]] = heap[child], position
        position = child
    heap[position], paths.positions[last] = last, position
    paths.positions[top] = _DONE
    return int(top)
