"""What the tasks of a fit with bounded sizes do with one shard.

One scan lists each row's cheapest centres. The lists then serve for other prices too, without the rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import uuid4

import numpy as np

from daskkm.backends.exact.distance import ABSENT, Points, padded, read_only
from daskkm.backends.exact.sums import SUMS, add_costs, add_rows
from daskkm.backends.interface import Assignment, Packed
from daskkm.backends.prices.offers import Offers, Pace, Wanted
from daskkm.engine.cache import CachedShard

PIECE_ROWS = 2**13  # A narrow row's list takes more room than the plan gives the row.


@dataclass(frozen=True, eq=False)
class Listing:
    """All that the rows' lists depend on."""

    packed: Packed
    wanted: Wanted
    unit: float  # the weight that sizes are counted in, or 0 if they count rows
    name: str = field(default_factory=lambda: uuid4().hex)


class BorderSample(NamedTuple):
    """Some of each cluster's rows, above all those that a change of prices would move first.

    A row is drawn if its priority is among the lowest in its cluster. Identical rows count as one.
    """

    labels: np.ndarray  # ascending
    priorities: np.ndarray  # ascending within a cluster
    gaps: np.ndarray
    amounts: np.ndarray  # what each adds to its cluster's size
    rivals: np.ndarray  # these two are the rows' `Offers`
    squares: np.ndarray

    @classmethod
    def joined(cls, parts: list["BorderSample"], quota: int) -> "BorderSample":
        """In order, with at most `quota` rows of each cluster."""
        whole = cls(*map(np.concatenate, zip(*parts, strict=True)))
        order = whole.priorities.argsort()
        narrow = whole.labels.astype(np.min_scalar_type(whole.labels.max(initial=0)))  # for a radix sort
        order = order[narrow[order].argsort(kind="stable")]
        labels, priorities, is_new = whole.labels[order], whole.priorities[order], np.ones(len(order), bool)
        is_new[1:] = (labels[1:] != labels[:-1]) | (priorities[1:] != priorities[:-1])
        firsts = np.flatnonzero(is_new)
        amounts, kept = np.add.reduceat(whole.amounts[order], firsts), _first_of_each(labels[firsts], quota)
        return whole.take(order[firsts[kept]])._replace(amounts=amounts[kept])

    def take(self, chosen: np.ndarray) -> "BorderSample":
        return BorderSample(*(array.take(chosen, axis=0) for array in self))

    def cutoffs(self, k: int, quota: int) -> np.ndarray:
        """Each cluster's priority at the quota, or infinity if it has fewer rows."""
        counts, cutoffs = np.bincount(self.labels, minlength=k), np.full(k, np.inf)
        cutoffs[counts >= quota] = self.priorities[(counts.cumsum() - counts + quota - 1)[counts >= quota]]
        return cutoffs


class Borders(NamedTuple):
    """How the rows fall at some prices."""

    sizes: np.ndarray  # exactly, in the listing's unit
    costs: np.ndarray  # the totals of all rows as one cluster, weighted as for the sizes
    sample: BorderSample


class _Lists(NamedTuple):
    name: str
    pieces: list[tuple[Offers, np.ndarray]]  # with their rows' weights
    nbytes: int


def total_size(unit: float, shard: CachedShard) -> int:
    return sum(int(_amounts(points.weights, len(points.rows), unit).sum()) for points in shard.points())


def look(listing: Listing, prices: np.ndarray, pace: Pace, quota: int, shard: CachedShard) -> Borders | None:
    k, parts, n_pending = len(prices), [], 0
    sizes, costs, cutoffs = np.zeros(k, np.int64), np.zeros((1, SUMS), np.int64), np.full(k, np.inf)
    pieces = _kept(listing, shard) or ((offers, points.weights) for points, offers in _listed(listing, shard))
    for offers, weights in pieces:
        labels, squares, gaps, priorities = offers.margins(prices, pace)
        amounts = _amounts(weights, len(labels), listing.unit)
        np.add.at(sizes, labels, amounts)
        add_costs(costs, np.zeros_like(labels), squares, read_only(weights) if listing.unit else ABSENT)
        near = np.flatnonzero((priorities <= cutoffs.take(labels)) & (amounts > 0))
        parts.append(BorderSample(labels, priorities, gaps, amounts, *offers).take(near))
        if (n_pending := n_pending + len(near)) > quota * k:
            parts, n_pending = [BorderSample.joined(parts, quota)], 0
            cutoffs = parts[0].cutoffs(k, quota)
    return Borders(sizes, costs, BorderSample.joined(parts, quota)) if parts else None


def merged(quota: int, a: Borders, b: Borders) -> Borders:
    return Borders(a.sizes + b.sizes, a.costs + b.costs, BorderSample.joined([a.sample, b.sample], quota))


def totals(listing: Listing, prices: np.ndarray, assignment: Assignment, shard: CachedShard) -> np.ndarray:
    """By each row's cheapest listed centre. The anchors must be the centres."""
    _, anchors, grid = assignment
    result, scales = grid.zeros(len(prices)), padded(shard.space.scales)
    for points, offers in _listed(listing, shard):
        labels, squares = offers.best(prices)
        add_rows(result, points, labels, read_only(squares), anchors, scales, grid)
    return result


def _first_of_each(labels: np.ndarray, count: int) -> np.ndarray:
    """The labels are ascending."""
    is_early = np.ones(len(labels), bool)
    is_early[count:] = labels[count:] != labels[:-count]
    return np.flatnonzero(is_early)


def _amounts(weights: np.ndarray, n_rows: int, unit: float) -> np.ndarray:
    return np.rint(weights / unit).astype(np.int64) if unit else np.ones(n_rows, np.int64)


def _kept(listing: Listing, shard: CachedShard) -> list[tuple[Offers, np.ndarray]] | None:
    is_current = isinstance(shard.derived, _Lists) and shard.derived.name == listing.name
    return shard.derived.pieces if is_current else None


def _listed(listing: Listing, shard: CachedShard) -> Iterator[tuple[Points, Offers]]:
    """The rows with their lists, which the shard keeps if there is room."""
    pieces = (
        Points(*(array[start : start + PIECE_ROWS] for array in points))
        for points in shard.points()
        for start in range(0, len(points.rows), PIECE_ROWS)
    )
    if kept := _kept(listing, shard):
        yield from zip(pieces, (offers for offers, _ in kept), strict=True)
        return
    # Until a first pass has ended, the room that the rows will take is not known.
    room = shard.room - shard.held_bytes if shard.too_large or shard.held else 0
    shard.derived, made, nbytes, backend = None, [], 0, shard.space.backend
    for points in pieces:
        offers = backend.cheapest(points, listing.packed, listing.wanted)
        made.append((offers, points.weights))
        if (nbytes := nbytes + offers.labels.nbytes + offers.squares.nbytes + points.weights.nbytes) > room:
            made.clear()
        yield points, offers
    shard.derived = _Lists(listing.name, made, nbytes) if made else None
