"""Which centres a row lists, and how far prices may move before the lists mislead."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from daskkm.backends.exact.distance import Points
from daskkm.backends.interface import Backend, Packed
from daskkm.backends.prices.offers import Offers, Wanted
from daskkm.engine.borders import BorderSample

_N_CHEAPEST, _N_FOREIGN = 4, 3
_LINK = 2.5  # times the distance from either centre to its nearest


class Neighbours(NamedTuple):
    """The centres nearest to each."""

    offers: Offers  # with the centre itself, or one that coincides with it, first

    @classmethod
    def of(cls, backend: Backend, centers: np.ndarray, packed: Packed) -> "Neighbours":
        wanted = Wanted(np.zeros(len(centers)), min(len(centers), _N_CHEAPEST + _N_FOREIGN))
        return cls(backend.cheapest(Points.of(centers), packed, wanted))

    def wanted(self, prices: np.ndarray) -> Wanted:
        """Where centres crowd in a dense region, a row's cheapest all lie there, and show no way out."""
        (labels, squares), k = self.offers, len(prices)
        if labels.shape[1] == k:
            return Wanted(prices, k)
        linked, places = np.nonzero(squares <= _LINK**2 * np.minimum(squares[:, 1:2], squares[labels, 1]))
        links = coo_array((np.ones(len(linked)), (linked, labels[linked, places])), (k, k))
        n_groups, groups = connected_components(links, directed=False)
        return Wanted(prices, _N_CHEAPEST, _N_FOREIGN * (n_groups > 1), groups)

    def valves(self, wanted: Wanted, reach: float) -> Offers:
        """Endless made-up rows, one in each cluster, which leave if its price outruns a neighbour's.

        They keep each border within `reach` half-distances of where it lay when the rows were listed.
        """
        labels, squares = (array[:, : wanted.length] for array in self.offers)
        if wanted.length == len(labels):  # No list lacks a centre.
            return Offers.blank(0, wanted.length)
        is_apart = squares[:, 1] > 0
        return Offers(labels[is_apart], (reach * squares - wanted.prices[labels])[is_apart])


def depth_of(sample: BorderSample, prices: np.ndarray) -> float:
    """By how much a list's last centre is dearer than its first, in the cluster where that is the most."""
    costs, k = sample.squares + prices.take(sample.rivals), len(prices)
    depths = np.where(costs < np.inf, costs, -np.inf).max(axis=1) - costs[:, 0]
    means = np.bincount(sample.labels, depths, k) / np.maximum(np.bincount(sample.labels, minlength=k), 1)
    return float(means.max() or 1.0) * (100 if costs.shape[1] == k else 0.5)
