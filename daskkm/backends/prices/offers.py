"""Each row's few cheapest centres. A centre costs a row their squared distance plus the centre's price."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint32, uint64

from daskkm.backends.exact.sampling import scramble
from daskkm.simd.access import reinterpreted
from daskkm.simd.jit import helper, kernel
from daskkm.simd.loops import strides
from daskkm.simd.vectors import either

NO_GAP = 2.0**-900  # Rows that lie on a border still need an order.


class Wanted(NamedTuple):
    """What a row's list holds: its cheapest centres, then the next from outside the first one's group."""

    prices: np.ndarray
    n_cheapest: int = 1
    n_foreign: int = 0
    groups: np.ndarray = np.empty(0, np.int32)  # per centre

    @property
    def length(self) -> int:
        return self.n_cheapest + self.n_foreign


class Pace(NamedTuple):
    """What a row's distance from a border is measured in: the change of prices that may come next."""

    steps: np.ndarray  # how the prices last changed
    least_step: float  # above zero
    seed: int


class Offers(NamedTuple):
    """A list of centres for each row. An infinite square marks a place that is not in use."""

    labels: np.ndarray  # (rows, places), uint32
    squares: np.ndarray

    @classmethod
    def blank(cls, n_rows: int, length: int) -> "Offers":
        return cls(np.zeros((n_rows, length), np.uint32), np.full((n_rows, length), np.inf))

    @classmethod
    def among(cls, squares: np.ndarray, wanted: Wanted) -> "Offers":
        """From the squared distances to every centre."""
        costs = squares + wanted.prices
        labels = costs.argsort(axis=1, kind="stable")[:, : wanted.n_cheapest]
        offers = cls(labels, np.take_along_axis(squares, labels, axis=1))
        if wanted.n_foreign:
            squares = np.where(wanted.groups == wanted.groups[labels[:, :1]], np.inf, squares)
            np.put_along_axis(squares, labels, np.inf, axis=1)
            foreign = cls.among(squares, Wanted(wanted.prices, wanted.n_foreign))
            offers = cls(*map(np.hstack, zip(offers, foreign, strict=True)))
        return cls(offers.labels.astype(np.uint32), offers.squares)

    def best(self, prices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's cheapest listed centre, and its square."""
        labels, squares = np.empty(len(self.labels), np.uint32), np.empty(len(self.labels))
        _choose(self, prices, labels, squares)
        return labels, squares

    def margins(self, prices: np.ndarray, pace: Pace) -> "Margins":
        margins = Margins(np.empty(len(self.labels), np.uint32), *np.empty((3, len(self.labels))))
        _measure_margins(self, prices, *pace, margins)
        return margins


class Margins(NamedTuple):
    labels: np.ndarray  # each row's cheapest centre
    squares: np.ndarray
    gaps: np.ndarray  # how many steps of the prices, like their last, would take the row from it
    priorities: np.ndarray  # the gap times a uniform random number, which identical rows share


@helper
def enter(labels: np.ndarray, squares: np.ndarray, center: int, square: float, prices: np.ndarray) -> float:
    """Put a centre in its place on a row's list, if it has one. Returns the cost of the last on the list."""
    label = uint32(center)
    cost = last = square + prices[label]
    for place in strides(0, len(labels), 1):  # No branch could be predicted here.
        held, held_square = labels[uint64(place)], squares[uint64(place)]
        held_cost = held_square + prices[held]
        wins, last = _precedes(cost, label, held_cost, held), min(cost, held_cost)
        labels[uint64(place)], label = either(wins, label, held), either(wins, held, label)
        squares[uint64(place)], square = either(wins, square, held_square), either(wins, held_square, square)
        cost = max(cost, held_cost)
    return float(last)


@helper
def _precedes(cost: float, label: int, other_cost: float, other_label: int) -> bool:
    """A tie goes to the lowest index."""
    return (cost < other_cost) | ((cost == other_cost) & (label < other_label))


@helper
def _best_place(labels: np.ndarray, squares: np.ndarray, prices: np.ndarray) -> int:
    best, least, chosen = int64(0), squares[0] + prices[labels[0]], labels[0]
    for place in strides(1, len(labels), 1):
        label = labels[uint64(place)]
        cost = squares[uint64(place)] + prices[label]
        wins = _precedes(cost, label, least, chosen)
        best, least, chosen = either(wins, place, best), min(cost, least), either(wins, label, chosen)
    return int(best)


@kernel
def _choose(offers: Offers, prices: np.ndarray, labels: np.ndarray, squares: np.ndarray) -> None:
    for i in range(len(labels)):
        best = uint64(_best_place(offers.labels[i], offers.squares[i], prices))
        labels[i], squares[i] = offers.labels[i, best], offers.squares[i, best]


@kernel
def _measure_margins(
    offers: Offers, prices: np.ndarray, steps: np.ndarray, least_step: float, seed: int, out: Margins
) -> None:
    for i in range(len(out.labels)):
        labels, squares = offers.labels[i], offers.squares[i]
        best, patterns = _best_place(labels, squares, prices), reinterpreted(squares, np.uint64)
        own, gap, digest = labels[uint64(best)], np.inf, uint64(seed)
        cost = squares[uint64(best)] + prices[own]
        for place in strides(0, len(labels), 1):
            rival = labels[uint64(place)]
            lead = (squares[uint64(place)] + prices[rival] - cost) / (
                abs(steps[rival] - steps[own]) + least_step
            )
            gap = min(gap, either(place == best, np.inf, lead))
            digest = scramble(digest + patterns[uint64(place)] + rival)
        out.labels[i], out.squares[i], out.gaps[i] = own, squares[uint64(best)], min(gap + NO_GAP, 1 / NO_GAP)
        out.priorities[i] = out.gaps[i] * (int64(digest >> uint64(11)) + 1) * 2.0**-53
