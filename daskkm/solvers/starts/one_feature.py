"""init="auto" for one feature: the optimum, by dynamic programming on the distinct values or on fine bins.

Clusters are then runs of ascending values. A sample places the bins, a pass over all rows fills them, and
any that hold too much inertia are cut finer by another pass. A border can only lie between bins, and
Lloyd's iterations take it from there.
"""

from functools import partial

import numpy as np

from daskkm.backends.exact.bins import PLACE_BITS, Binning, Bins, BinTotals, bins_per_cluster, most_bins
from daskkm.backends.exact.distance import Points
from daskkm.backends.exact.sums import Grid
from daskkm.engine.cache import CachedShard
from daskkm.engine.rows import ShardedRows
from daskkm.engine.statistics import Statistics
from daskkm.model.space import Space
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.preparation import Prepared
from daskkm.solvers.starts.one_feature_optimum import Optimum

_INTERVALS_PER_CLUSTER, _FEWEST_INTERVALS = 3, 31
_SLACK = 5.0  # Bins may lose this many times what was aimed at, before they are worth another pass.


def has_optimum(space: Space) -> bool:
    return len(space.feature_names) == 1 and space.metric == "euclidean"


def find_optimum(prepared: Prepared, k: int, checkpoint: Checkpoint) -> Optimum:
    """It gives the centres for any number of clusters up to k."""
    rows, sample = prepared.rows, prepared.sample
    if len(sample.rows) == rows.statistics.n_weighty:
        return Optimum(*_distinct(sample))
    with checkpoint.stage("bins"):
        bins = checkpoint.recall(Bins) or checkpoint.note(_first_bins(rows, sample, k))
        while True:  # Each round narrows the bins that it cuts, and a bin of one value is never cut.
            optimum = Optimum(bins.means, bins.weights)
            cuts = _cuts(bins.inertias, optimum.inertia(k) + bins.inertias.sum(), k)
            if _are_fine(cuts, k):
                return optimum
            coarse = bins.take(cuts > 1)
            finer = _fill(rows, coarse.least, coarse.greatest, cuts[cuts > 1], k)
            bins = checkpoint.note(bins.take(cuts <= 1).merged(finer))


def _distinct(points: Points) -> tuple[np.ndarray, np.ndarray]:
    """The values in ascending order, and the weight of each."""
    column = points.rows[:, 0].astype(np.float64) + 0.0  # which turns −0 into 0
    if points.weights.size:
        values, places = np.unique(column, return_inverse=True)
        return values, np.bincount(places, points.weights)
    values, counts = np.unique(column, return_counts=True)
    return values, counts.astype(np.float64)


def _first_bins(rows: ShardedRows, sample: Points, k: int) -> Bins:
    """Intervals end at the sample's quantiles and around its widest gaps, which include its tails."""
    values, weights = _distinct(sample)
    count = max(_INTERVALS_PER_CLUSTER * k, _FEWEST_INTERVALS)
    widest = np.diff(values).argsort(kind="stable")[-count:]
    quantiles = np.arange(count) * len(values) // count
    starts = np.unique(np.concatenate([quantiles, widest, widest + 1, [len(values) - 1]]))

    totals = np.add.reduceat(weights, starts)
    offsets = values - values[starts].repeat(np.diff(starts, append=len(values)))
    shifts = np.add.reduceat(weights * offsets, starts) / totals
    inertias = np.maximum(np.add.reduceat(weights * offsets**2, starts) - totals * shifts**2, 0)
    inertia = Optimum(values[starts] + shifts, totals).inertia(k) + inertias.sum()

    edges = np.concatenate([rows.statistics.least, values[starts], rows.statistics.greatest])
    unseen = weights.sum() / len(sample.rows) * np.diff(edges) ** 2 / 12  # as if one more row lay in each
    cuts = _cuts(np.append(0, inertias) + unseen, inertia, k)
    return _fill(rows, edges[:-1], edges[1:], cuts, k)


def _cuts(inertias: np.ndarray, whole: float, k: int) -> np.ndarray:
    """Into how many bins to cut each interval. Inertia falls as the cube of the width."""
    return bins_per_cluster(k) * np.cbrt(k) * np.cbrt(inertias) / np.cbrt(max(whole, 5e-324))


def _are_fine(cuts: np.ndarray, k: int) -> bool:
    """Whether little is lost even if the best borders all lie in the coarsest bins."""
    coarsest = np.partition(cuts, -k)[-k:] if len(cuts) > k else cuts
    losses = coarsest**2 * np.maximum(coarsest / bins_per_cluster(k), 1)
    return bool(losses.sum() <= _SLACK * k)


def _affordable(cuts: np.ndarray, most: int) -> np.ndarray:
    """Whole numbers within a pass's memory. The greediest give way: they are mostly gaps, with few rows."""
    counts = np.ceil(np.clip(cuts, 1, most)).astype(np.int64)
    while counts.sum() > most and counts.max() > 2:
        counts = np.minimum(counts, (counts.max() + 1) // 2)
    return counts


def _fill(rows: ShardedRows, lows: np.ndarray, highs: np.ndarray, cuts: np.ndarray, k: int) -> Bins:
    counts = _affordable(cuts, most_bins(k, rows.statistics.n_weighty))
    binning = Binning.of(lows, highs, counts, _rounders(rows.statistics))
    return binning.bins(rows.reduce("read", partial(_totals, binning), BinTotals.merge))


def _totals(binning: Binning, shard: CachedShard) -> BinTotals:
    return binning.totals(shard.points())


def _rounders(statistics: Statistics) -> np.ndarray:
    """Limbs that hold the heaviest row, and the place of the lightest."""
    exponents = np.flatnonzero(statistics.octaves) - 1023 if statistics.heaviest else np.zeros(1, int)
    grid = Grid.spanning(exponents[-1:] + 1, exponents[:1] - PLACE_BITS, statistics.n_rows)
    return grid.rounders[0, :, 0].copy()
