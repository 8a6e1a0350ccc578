"""One step towards the prices that meet the bounds: a transportation problem on the rows near borders.

The sizes that it starts from are exact. The rows that it may move are a weighted sample, which is complete
right at the borders. So a long step is an estimate, and a short one is exact.
"""

from typing import NamedTuple

import numpy as np

from daskkm.backends.prices.offers import Offers
from daskkm.backends.prices.transport import Limits, transport
from daskkm.engine.borders import BorderSample
from daskkm.solvers.sizes.bounds import SizeBounds

_MARGINS = 2.0**-40, 2.0**-49  # of its costs: the lead of a row's centre, which must outweigh their rounding
_MOST_TIGHTENINGS = 40
_LOTS = 4  # in the mean error of a cluster's size


class Repriced(NamedTuple):
    prices: np.ndarray
    sizes: np.ndarray  # as the sample foretells them
    is_estimate: bool
    is_held: bool  # whether the limits kept the prices from going further
    has_ties: bool  # whether some rows are left with two cheapest centres
    small_gap: float  # between a sampled row's two cheapest centres


class Problem(NamedTuple):
    """Sizes and prices as they stand, with the limits on both."""

    sizes: np.ndarray
    prices: np.ndarray
    mean_cost: float
    bounds: SizeBounds
    floors: np.ndarray
    ceilings: np.ndarray
    valves: Offers


def reprice(problem: Problem, sample: BorderSample, quota: int, insist: bool, coarse: bool) -> Repriced:
    """With `insist`, the bounds are drawn in where rows that cannot be split would break them.

    With `coarse`, a long step moves rows in lots, since each move takes a search among the clusters.
    """
    sizes, prices, mean_cost, bounds, *_ = problem
    cutoffs = sample.cutoffs(len(prices), quota)[sample.labels]
    sample = sample.take(drawn := np.flatnonzero(sample.priorities < cutoffs))
    boosts = sample.gaps / cutoffs[drawn]  # the inverse of the row's chance, if that is below 1
    boosted = np.minimum(sample.amounts * boosts, sizes[sample.labels]).astype(np.int64)
    amounts = np.where(boosts > 1, boosted, sample.amounts)
    lot = int(np.abs(sizes - bounds.aims(sizes, prices, mean_cost)).mean() / _LOTS)
    if not (coarse and 2 * np.median(sample.amounts) <= lot <= amounts.sum() / len(prices)):
        return _solve(problem, sample, amounts, boosts > 1, insist)
    sample = sample.take(order := np.lexsort((sample.gaps, sample.labels)))
    lots = _in_lots(amounts[order], lot)
    most = bounds.most // lot
    in_lots = problem._replace(
        sizes=most + _in_lots(sizes - bounds.most, lot),
        bounds=SizeBounds(most - (bounds.most - bounds.least) // lot, most),
    )
    kept = np.flatnonzero(lots)
    step = _solve(in_lots, sample.take(kept), lots[kept], np.ones(len(kept), bool), insist=False)
    return step._replace(sizes=sizes + (step.sizes - in_lots.sizes) * lot, is_estimate=True)


def _in_lots(amounts: np.ndarray, lot: int) -> np.ndarray:
    """What one loses to rounding is carried to the next."""
    return np.diff(np.rint(np.cumsum(amounts / lot)), prepend=0).astype(np.int64)


def _solve(
    problem: Problem, sample: BorderSample, amounts: np.ndarray, stands_in: np.ndarray, insist: bool
) -> Repriced:
    """A row that `stands_in` has the amount of several."""
    sizes, prices, mean_cost, bounds, floors, ceilings, valves = problem
    offers, rows, tight = Offers(sample.rivals, sample.squares), np.arange(len(amounts)), bounds
    for _ in range(_MOST_TIGHTENINGS if insist else 1):
        aims, limits = tight.aims(sizes, prices, mean_cost), Limits(*tight[:2], floors, ceilings)
        solved = transport(offers, amounts, valves, sizes, prices, aims, limits)
        places, foretold = _whole(solved.flows, sample, amounts, sizes, bounds)
        is_moved = (offers.labels[rows, places] != sample.labels) | (solved.flows[rows, places] < amounts)
        if (is_estimate := bool(is_moved[stands_in].any())) or solved.is_held or bounds.hold(foretold):
            break
        if not (tight := _tightened(tight, bounds, foretold)).can_hold(int(sizes.sum())):
            break
    gaps = offers.squares + solved.prices.take(offers.labels)
    gaps -= gaps[rows, places][:, None]
    gaps[rows, places] = np.inf
    raises, has_ties = _separate(offers, places, gaps, solved.prices)
    return Repriced(solved.prices + raises, foretold, is_estimate, solved.is_held, has_ties, _small(gaps))


def _whole(
    flows: np.ndarray, sample: BorderSample, amounts: np.ndarray, sizes: np.ndarray, bounds: SizeBounds
) -> tuple[np.ndarray, np.ndarray]:
    """A place on its list for each row, and the sizes that follow. The optimum splits fewer rows than k."""
    rows, places, sizes = np.arange(len(flows)), flows.argmax(axis=1), sizes.copy()
    np.subtract.at(sizes, sample.labels, amounts)
    np.add.at(sizes, sample.rivals[rows, places], amounts)
    if not bounds.hold(sizes) and (sample.amounts == amounts)[split := flows[rows, places] < amounts].all():
        for row in np.flatnonzero(split):
            holders = np.flatnonzero(flows[row])
            sizes[sample.rivals[row, places[row]]] -= amounts[row]
            labels = sample.rivals[row, holders]
            own = SizeBounds(bounds.least[labels], bounds.most[labels])
            best = (own.breaches(sizes[labels] + amounts[row]) - own.breaches(sizes[labels])).argmin()
            places[row] = holders[best]
            sizes[labels[best]] += amounts[row]
    return places, sizes


def _tightened(tight: SizeBounds, bounds: SizeBounds, sizes: np.ndarray) -> SizeBounds:
    """Where a bound is broken again, its margin grows by half."""
    lacks, surpluses = np.maximum(bounds.least - sizes, 0), np.maximum(sizes - bounds.most, 0)
    return tight._replace(
        least=tight.least + np.maximum(lacks, (tight.least - bounds.least) // 2 * (lacks > 0)),
        most=tight.most - np.maximum(surpluses, (bounds.most - tight.most) // 2 * (surpluses > 0)),
    )


def _separate(
    offers: Offers, places: np.ndarray, gaps: np.ndarray, prices: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Optimal prices leave rows right on borders. Raise some, until each row has one cheapest centre."""
    widest = 2 * _MARGINS[0] * (offers.squares[:, 0].max() + 2 * np.abs(prices).max())
    close, rivals = np.nonzero(gaps <= len(prices) * widest)
    homes, others = offers.labels[close, places[close]], offers.labels[close, rivals]
    costs = offers.squares[close, rivals] + np.abs(prices[homes]) + np.abs(prices[others])
    for margin in _MARGINS:
        shortfalls, raises = margin * costs - gaps[close, rivals], np.zeros(len(prices))
        for _ in range(len(prices) + 1):  # Bellman and Ford's algorithm
            wanted = raises[homes] + shortfalls
            if (wanted <= raises[others]).all():
                return raises, False
            np.maximum.at(raises, others, wanted)
    return raises, True


def _small(gaps: np.ndarray) -> float:
    least = gaps[:: 1 + len(gaps) // 256].min(axis=1)
    least = np.sort(least[(least > 0) & (least < np.inf)])
    return float(least[len(least) // 4]) if len(least) else 1.0
