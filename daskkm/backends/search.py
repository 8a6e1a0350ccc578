"""What a back end offers the search for a start. All of it may round and guess."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.simd.records import record

_UNTRIED = np.empty(0)


class Unsuited(Exception):
    """Hartigan's moves do not suit these rows, as when rounding would blur their clusters."""


class Clustering(NamedTuple):
    """The clusters of a sample. The last four fields come from a trial split of each, if one was made."""

    centers: np.ndarray
    means: np.ndarray
    sizes: np.ndarray
    weights: np.ndarray
    inertias: np.ndarray
    split_gains: np.ndarray = _UNTRIED  # the inertia that splitting saves
    split_shares: np.ndarray = _UNTRIED  # the share of the weight that splits off
    split_offsets: np.ndarray = _UNTRIED  # where it goes, in a form that only `Hartigan.split` reads
    removal_costs: np.ndarray = _UNTRIED  # the inertia added by handing the rows to other clusters

    @property
    def inertia(self) -> float:
        return float(self.inertias.sum())

    @property
    def mean_cost(self) -> float:
        return self.inertia and self.inertia / float(self.weights.sum())

    @property
    def mean_costs(self) -> np.ndarray:
        """Per cluster."""
        return np.divide(self.inertias, self.weights, out=np.zeros(len(self.weights)), where=self.weights > 0)

    @property
    def tried_splits(self) -> bool:
        return bool(self.split_gains.size)

    def take(self, chosen: np.ndarray) -> "Clustering":
        """These clusters' centres and totals."""
        centers = self.centers[chosen]
        return Clustering(centers, centers, self.sizes[chosen], self.weights[chosen], self.inertias[chosen])

    def around(self, centers: np.ndarray) -> "Clustering":
        """The same totals with these centres, and nothing else that is large."""
        return Clustering(centers, centers, self.sizes, self.weights, self.inertias)

    def without_splits(self) -> "Clustering":
        return Clustering(self.centers, self.means, self.sizes, self.weights, self.inertias)


class Merges(NamedTuple):
    means: np.ndarray  # of the clusters that are left
    costs: np.ndarray  # the inertia that each merge added
    labels: np.ndarray  # for each cluster that was given, the one that it is now a part of


@record
class SampleBlock(NamedTuple):
    """A run of encoded rows. Only the chosen ones take part, and each belongs to the first on its list."""

    rows: np.ndarray
    weights: np.ndarray  # per row; empty for all ones
    chosen: np.ndarray
    lists: np.ndarray  # per chosen row


class Hartigan(Protocol):
    """Hartigan's method, with each row's moves kept to a shortlist of near centres."""

    row_bytes: int
    list_length: int

    def encode(self, points: Points) -> np.ndarray:
        """The rows in the form that blocks hold. This runs in the shards."""

    def pack(self, centers: np.ndarray, mean_cost: float) -> Any:
        """For `shortlist`. A row's mean cost, or 0 if it is unknown, tells how much rounding is harmless."""

    def shortlist(self, block: SampleBlock, packed: Any) -> None:
        """Fill the block's lists, with the nearest centre first."""

    def settle(
        self,
        blocks: Callable[[], Iterator[SampleBlock]],
        centers: np.ndarray,
        tol: float,
        split_seed: int | None,
    ) -> Clustering:
        """Sweep twice, and again while a sweep gains `tol`. With a seed, try splits. May raise `Unsuited`."""

    def split(self, clusters: Clustering, chosen: np.ndarray) -> np.ndarray:
        """The means, with each chosen cluster's replaced by those of its two parts."""


class SearchKernels(Protocol):
    def greedy_seeds(self, coordinates: Points, k: int, generator: np.random.Generator) -> np.ndarray:
        """The rows that greedy k-means++ picks. They repeat only if fewer than k are distinct."""

    def neighbours(self, means: np.ndarray, part: slice) -> np.ndarray:
        """For each of `means[part]`, a few near ones among all."""

    def ward_merges(
        self, means: np.ndarray, weights: np.ndarray, k: int, neighbours: np.ndarray | None = None
    ) -> Merges:
        """Join the pair that adds the least inertia, again and again, until k clusters are left.

        With `neighbours`, only those are joined. They last for at least half of the clusters.
        """

    def chooser(
        self, centers: np.ndarray, sizes: np.ndarray, mean_cost: float
    ) -> Callable[[Points], np.ndarray] | None:
        """Labels rows as Hartigan's moves would, with the means at rest. None if rounding would blur them."""

    def hartigan(self, centers: np.ndarray, widths: np.ndarray, on_sphere: bool) -> Hartigan:
        """For centres like these, and columns that span `widths`. May raise `Unsuited`."""
