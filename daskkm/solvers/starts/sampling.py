"""Samples that see the tail, and the test of whether one did."""

import numpy as np

from daskkm.backends.search import Clustering
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import DRIVER_SAMPLE_VALUES, EVERY_ROW, NEARLY_ALL, Sampler
from daskkm.solvers.starts.cell_layout import neighbours_of
from daskkm.solvers.starts.effort import MANY_CENTERS

_FEWEST_SEEN = 4  # rows, for a cluster's weight and cost to mean anything
_AMPLY_SEEN = 32
_OVERRATED = 3  # times its true weight
_NEGLIGIBLE = 0.01
_HIGHEST_PRICE = 0.03  # of the inertia: a larger excess may be saved by moving centres, with no merge


def importance_sampler(
    rows: ShardedRows, clusters: Clustering, mean_cost: float, size: int, seed: int
) -> Sampler:
    """Draws go by squared distance to the nearest centre, by weight, and to each cluster alike.

    The centres of barely seen clusters are left out. Their rows then count as far, and are not missed.
    """
    statistics = rows.statistics
    if statistics.n_weighty <= NEARLY_ALL * size:
        return EVERY_ROW
    is_known = clusters.sizes >= min(_FEWEST_SEEN, clusters.sizes.max())
    shares = np.maximum(clusters.weights[is_known] / clusters.weights.sum(), 1e-200)
    per_weight = size / statistics.total_weight
    return Sampler(
        seed,
        per_row=0.1 * size / statistics.n_weighty,
        per_weight=0.3 * per_weight,
        per_cost=min(0.4 * per_weight / max(mean_cost, 1e-300), 1e300),
        packed=rows.space.backend.pack(rows.space.as_centers(clusters.means[is_known])),
        per_cluster=0.2 * per_weight / len(shares) / shares,
    )


def gathered(rows: ShardedRows, sampler: Sampler, k: int, most_on_driver: int) -> ShardedRows:
    """The sample: on the driver if it turns out small, and else in the shards."""
    if rows.sampled_by and sampler is not EVERY_ROW:  # The shards keep no sample of a sample.
        return ShardedRows.on_driver(rows.draw(sampler), rows.space, k)
    sample = rows if sampler is EVERY_ROW else rows.sample(sampler)
    if sample.statistics.n_rows > min(most_on_driver, DRIVER_SAMPLE_VALUES // _row_values(sample)):
        return sample
    return ShardedRows.on_driver(sample.draw(EVERY_ROW), rows.space, k)


def _row_values(rows: ShardedRows) -> int:
    return (
        1 + rows.statistics.n_values // rows.statistics.n_rows
        if rows.space.sparse
        else len(rows.space.scales)
    )


def unforeseen(sampled: Clustering, actual: Clustering, rows: ShardedRows) -> float:
    """The share of the actual inertia that may be there only because the sample misled the search.

    Where a cluster's rows cost more than the sample foretold, one more centre might save the excess, for the
    price of a merge elsewhere. And a centre may be wasted if its rows are far rarer than they seemed,
    or if the sample held only a few of them.
    """
    if actual.inertia == 0:
        return 0.0
    costs = np.where(sampled.sizes < _FEWEST_SEEN, sampled.mean_cost, sampled.mean_costs)
    forecasts = (
        costs * actual.weights * (1 + 2 / np.sqrt(np.maximum(sampled.sizes, 1)))
    )  # with room for chance
    excesses = np.sort(np.maximum(actual.inertias - forecasts, 0))[::-1]
    if excesses.sum() > _NEGLIGIBLE * actual.inertia:
        is_filled = actual.weights > 0
        means, weights = actual.means[is_filled], actual.weights[is_filled]
        neighbours = neighbours_of(means, rows) if len(means) >= MANY_CENTERS else None
        costs = rows.space.backend.search.ward_merges(means, weights, 1, neighbours).costs
        prices = np.r_[
            np.zeros(np.count_nonzero(~is_filled)), costs, np.full(len(means) - len(costs), np.inf)
        ]
        excesses = np.maximum(excesses - np.minimum(prices, _HIGHEST_PRICE * actual.inertia), 0)
    is_overrated = (
        sampled.weights / sampled.weights.sum() > _OVERRATED * actual.weights / actual.weights.sum()
    )
    is_glimpsed = sampled.sizes < np.minimum(2 * _FEWEST_SEEN, actual.sizes / 2)
    is_slighted = sampled.sizes < np.minimum(min(_AMPLY_SEEN, sampled.sizes.mean() / 16), actual.sizes / 2)
    doubts = np.where(is_overrated | is_slighted, 1, is_glimpsed / np.maximum(sampled.sizes, 1))
    worths = np.full(len(doubts), 0.5 / len(doubts))  # of one more centre, and of the next
    if sampled.tried_splits:
        worths = np.sort(sampled.split_gains)[::-1] / sampled.inertia
    return float(excesses.sum() / actual.inertia + np.sort(doubts)[::-1] @ worths)
