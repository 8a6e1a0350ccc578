"""The assignment step under bounds: find prices for the centres, and add up the clusters that they give.

A scan of the rows lists their cheapest centres, and a few steps then fit the prices to those lists. The lists
omit most centres, so prices stay within a trust region about those of the scan, until the next one.
"""

import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.distance import padded
from daskkm.backends.exact.means import ClusterSums, total_cost
from daskkm.backends.interface import Assignment
from daskkm.backends.prices.offers import NO_GAP, Pace
from daskkm.engine import borders
from daskkm.engine.borders import Borders, Listing
from daskkm.engine.rows import ShardedRows
from daskkm.solvers.sizes.bounds import SizeBounds
from daskkm.solvers.sizes.listing import Neighbours, depth_of
from daskkm.solvers.sizes.repricing import Problem, Repriced, reprice

_FIRST_QUOTA, _LEAST_QUOTA = 64, 32  # of sampled rows for each cluster
_MOST_STEPS, _MOST_RETREATS = 8, 4
_MOST_ROUGH_SCANS, _MOST_SCANS = 4, 30
_PATIENCE = 8  # scans, after which any sizes within bounds will do
_SMALL_STEP = 0.04  # the share of rows that it moves
_FLOOD = 0.5  # the share of rows out of place at which no prices at all may be a better guess
_REACH, _ROUGH_REACH = 0.25, 0.15  # of the lists' depth, at first; no scan checks a rough step


def most_border_rows(k: int) -> int:
    return max(2**15, 2 * _FIRST_QUOTA * k)


def is_small(rows: ShardedRows, k: int) -> bool:
    """Whether steps cost so little that they can all be careful."""
    return k <= 32 or rows.statistics.n_rows * k <= 2**22


class Assigned(NamedTuple):
    prices: np.ndarray
    sums: ClusterSums
    is_exact: bool  # whether each row is with its one cheapest centre, and the bounds hold


class _Scanned(NamedTuple):
    listing: Listing
    found: Borders
    prices: np.ndarray
    dual: float  # the lower bound on the mean cost that they prove
    error: float  # the share of the rows that are out of place


class Pricer:
    """The search for prices, for one set of centres."""

    def __init__(
        self, rows: ShardedRows, bounds: SizeBounds, centers: np.ndarray, prices: np.ndarray
    ) -> None:
        self._rows, self._bounds, self._centers, self._prices = rows, bounds, centers, prices
        self._packed = rows.space.backend.pack(centers)
        self._neighbours = Neighbours.of(rows.space.backend, centers, self._packed)
        self._wanted, self._reach = self._neighbours.wanted(prices), 1.0
        self._pace, self._quota, self._radius = Pace(np.zeros(len(prices)), 1.0, 0), _FIRST_QUOTA, 0.0
        self._is_small = is_small(rows, len(prices))
        self._scanned: _Scanned | None = None

    def roughly(self) -> Assigned:
        """Sizes near enough to the bounds for an iteration that is not the last."""
        small_step = _SMALL_STEP / (2 if self._is_small else 1)
        self._quota *= 1 + self._is_small
        for _ in range(_MOST_ROUGH_SCANS):
            listing, found, *_ = self._scan(1.0 if self._is_small else _ROUGH_REACH)
            for _ in range(_MOST_STEPS):
                step = self._step(listing, found, insist=False)
                if _share(step.sizes - found.sizes, found) < small_step or not step.is_estimate:
                    break
                found = self._look(listing)
            if not step.is_held or _share(self._bounds.breaches(step.sizes), found) < small_step:
                break
            self._widen()
        return self._add_up(listing, is_exact=False)

    def exactly(self) -> Assigned:
        """The best assignment within bounds. It can fail where rows tie, or are too heavy to share out."""
        bounds, k, step = self._bounds, len(self._prices), None
        for number in range(_MOST_SCANS):
            self._quota = min(2 * self._quota, most_border_rows(k) // k)
            listing, found, _, _, error = self._scan(1.0 if self._is_small else _REACH)
            # Only fresh lists are sure to hold each row's cheapest centre.
            came_true = step and not step.is_held and np.array_equal(step.sizes, found.sizes)
            is_settled = bounds.hold(found.sizes) and found.sample.gaps.min() > NO_GAP
            if is_settled and (came_true or number >= _PATIENCE):
                return self._add_up(listing, is_exact=True)
            enough = (
                error / 3 if error > 0.01 and not self._is_small else 0.0
            )  # or the next scan would undo it
            for _ in range(_MOST_STEPS):
                bounds.check_largest(int(found.sample.amounts.max()), found.sizes.sum())
                step = self._step(listing, found, insist=True)
                if not step.is_estimate or _share(step.sizes - found.sizes, found) < enough:
                    break
                found = self._look(listing)
            assert step is not None
            if step.is_held and _share(bounds.breaches(step.sizes), found) >= error / 4:
                self._widen()
            elif not step.is_held and not step.is_estimate and (step.has_ties or not bounds.hold(step.sizes)):
                break
        return self._add_up(listing, is_exact=False)

    def _scan(self, share_of_depth: float) -> _Scanned:
        """List at the current prices or, if they turn out worse than the last, part of the way to them."""
        last, now = self._scanned, self._scan_at(self._prices)
        if last is None and now.error > _FLOOD and self._prices.any():  # They suited other centres.
            afresh = self._scan_at(np.zeros_like(self._prices))
            now = afresh if afresh.error < now.error and afresh.dual > now.dual else now
        for _ in range(_MOST_RETREATS):
            if last is None or now.dual >= last.dual or now.error <= max(last.error / 2, _SMALL_STEP / 20):
                break
            now = self._scan_at(last.prices + (now.prices - last.prices) / 3)
            self._radius, self._reach = np.abs(now.prices - last.prices).max(), self._reach / 3
        self._scanned, self._prices = now, now.prices
        self._radius = self._radius or share_of_depth * depth_of(now.found.sample, now.prices)
        return now

    def _scan_at(self, prices: np.ndarray) -> _Scanned:
        self._prices, listing = (
            prices,
            Listing(self._packed, self._wanted._replace(prices=prices), self._bounds.unit),
        )
        errors = (found := self._look(listing)).sizes - self._aims(found)
        dual = self._mean_cost(found) + (prices * errors).sum() / found.sizes.sum()
        return _Scanned(listing, found, prices, dual, _share(errors, found))

    def _widen(self) -> None:
        self._radius, self._reach = 2 * self._radius, min(2 * self._reach, 2.0)

    def _look(self, listing: Listing) -> Borders:
        self._pace = self._pace._replace(seed=self._pace.seed + 1)
        look = partial(borders.look, listing, self._prices, self._pace, self._quota)
        return self._rows.reduce("assign", look, partial(borders.merged, self._quota))

    def _step(self, listing: Listing, found: Borders, insist: bool) -> Repriced:
        """A long step is an estimate anyway, so it makes do with fewer rows."""
        listed, quota = listing.wanted.prices, self._quota
        error = _share(found.sizes - self._aims(found), found)
        if error and not self._is_small:
            quota = min(quota, max(_LEAST_QUOTA, int(_LEAST_QUOTA / 30 / error**0.5)))
        problem = Problem(
            found.sizes,
            self._prices,
            self._mean_cost(found),
            self._bounds,
            listed - self._radius,
            listed + self._radius,
            self._neighbours.valves(listing.wanted, self._reach),
        )
        step = reprice(problem, found.sample, quota, insist, coarse=not self._is_small)
        self._pace = Pace(step.prices - self._prices, step.small_gap, self._pace.seed)
        self._prices = step.prices
        return step

    def _mean_cost(self, found: Borders) -> float:
        return float(total_cost(found.costs[0]) / (self._bounds.unit or 1) / found.sizes.sum())

    def _aims(self, found: Borders) -> np.ndarray:
        return self._bounds.aims(found.sizes, self._prices, self._mean_cost(found))

    def _add_up(self, listing: Listing, is_exact: bool) -> Assigned:
        rows, assignment = self._rows, Assignment(None, padded(self._centers), self._rows.grid)
        totals = rows.reduce(
            "assign", partial(borders.totals, listing, self._prices, assignment), operator.add
        )
        return Assigned(
            self._prices, rows.space.backend.cluster_sums(totals, self._centers, assignment), is_exact
        )


def _share(differences: np.ndarray, found: Borders) -> float:
    return float(np.abs(differences).sum(dtype=float) / found.sizes.sum())
