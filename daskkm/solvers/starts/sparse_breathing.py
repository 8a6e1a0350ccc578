"""Clusters of a sparse sample, improved by sweeps of Hartigan's moves and by breaths.

A new cluster begins as one row. Under Lloyd's rule it would stay so, as a sparse row is far from all others.
Hartigan's rule counts how the mean would come to meet a newcomer, so such a cluster grows at once.
"""

import numpy as np

from daskkm.backends.sparse.hartigan import Partition
from daskkm.backends.sparse.sample import Sample

UNPLACED = 2**31 - 1  # the label of a row that has no cluster yet


class Breathing:
    k: int
    _clusters: Partition

    def __init__(self, sample: Sample, labels: np.ndarray, k: int, generator: np.random.Generator) -> None:
        self._sample, self._generator = sample, generator
        self._regroup(labels, k)

    @property
    def labels(self) -> np.ndarray:
        return self._clusters.labels

    @property
    def inertia(self) -> float:
        return self._clusters.inertia(self._sample, self.k)

    @property
    def is_blurred(self) -> bool:
        """Whether the clusters are so tight beside the rows' lengths that rounding may have led the moves."""
        sample = self._sample
        return bool(self.inertia < 16 * sample.noise * (sample.weights * sample.squares).sum())

    def settle(self, most_sweeps: int, tol: float) -> None:
        """Sweep until that saves no more than the share `tol` of the inertia."""
        for _ in range(most_sweeps):
            if self._clusters.sweep(self._sample) <= tol * self._clusters.costs.sum():
                break

    def grow(self, k: int) -> None:
        """Double the clusters until there are k."""
        while self.k < k:
            self._add(min(self.k, k - self.k), np.inf)

    def breathe(self, depth: int, tol: float) -> float:
        """Add clusters, and remove as many of those that are missed least.

        Gives the share of the inertia that this saved. A breath that saves nothing is undone.
        """
        k, before, inertia = self.k, self._clusters, self.inertia
        if not inertia:
            return 0.0
        self._add(depth, np.sort(before.removal_costs[:k])[k // 4])
        self.settle(1, tol)
        while self.k > k:
            self._remove(self.k - k)
        self.settle(1, tol)
        if (gain := 1 - self.inertia / inertia) <= 0:
            self._clusters, self.k = before, k
        return gain

    def _regroup(self, labels: np.ndarray, k: int) -> None:
        self._clusters, self.k = Partition.of(self._sample, labels, k), k
        self._clusters.sweep(self._sample)

    def _add(self, count: int, price: float) -> None:
        """Rows are drawn by their cost. One that costs more than a cluster's price needs no luck."""
        costs, labels = self._clusters.costs, self.labels.copy()
        bids = costs / self._generator.exponential(size=len(costs))
        costliest = _highest(costs, (count + 1) // 2)
        bids[costliest[costs[costliest] > price]] = np.inf
        seeds = _highest(bids, count)
        labels[seeds] = self.k + np.arange(len(seeds))
        self._regroup(labels, self.k + count)

    def _remove(self, count: int) -> None:
        """Two halves of one group each seem dispensable, so a cluster's heir stays."""
        clusters, k = self._clusters, self.k
        is_kept, is_heir = np.ones(k, bool), np.zeros(len(clusters.sizes), bool)
        for j in clusters.removal_costs[:k].argsort(kind="stable").tolist():
            heir = min(clusters.heirs[0, j], k - 1)
            if not is_heir[j] and (is_kept[heir] or not clusters.sizes[j]):
                is_kept[j], is_heir[heir] = False, is_heir[heir] or clusters.sizes[j] > 0
                if not (count := count - 1):
                    break
        self._regroup(np.where(is_kept, is_kept.cumsum() - 1, UNPLACED)[self.labels], int(is_kept.sum()))


def _highest(values: np.ndarray, count: int) -> np.ndarray:
    """Their places, ascending. Equal values go by their places, which a partition alone would not promise."""
    cut = np.partition(values, -count)[-count] if count < len(values) else -np.inf
    above = np.flatnonzero(values > cut)
    return np.sort(np.r_[above, np.flatnonzero(values == cut)[: count - len(above)]])
