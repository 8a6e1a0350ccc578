"""A sample on which centres settle by Hartigan's moves.

One scan gives each row a shortlist of near centres, and several sweeps then move rows among those.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskkm.backends.search import Clustering, Hartigan
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import Sampler
from daskkm.model.space import Space
from daskkm.solvers.starts.effort import Effort
from daskkm.solvers.starts.encoded_rows import EncodedRows
from daskkm.solvers.starts.shortlisting import shortlists

_NEAR_MEAN = 0.1  # of the way from the mean to a row
_MOST_SHRINKAGE = 0.5


@dataclass(frozen=True)
class HartiganSample:
    space: Space
    hartigan: Hartigan
    effort: Effort
    seed: int
    encoded: EncodedRows
    chosen: np.ndarray  # the positions of the encoded rows that take part

    @classmethod
    def draw(
        cls, rows: ShardedRows, sampler: Sampler, size: int, hartigan: Hartigan, effort: Effort, seed: int
    ) -> "HartiganSample":
        encoded = EncodedRows(rows, sampler, size, hartigan)
        return cls(rows.space, hartigan, effort, seed, encoded, np.arange(encoded.n_rows))

    @property
    def n_rows(self) -> int:
        return len(self.chosen)

    def thinned(self, share: float) -> "HartiganSample":
        """A larger share holds every smaller one."""
        tickets = np.random.default_rng(self.seed).random(self.n_rows)
        return replace(self, chosen=self.chosen[tickets < share], seed=self.seed + int(2**32 * share))

    def loosen(self, centers: np.ndarray, before: Clustering) -> Clustering:
        return self._sweep(centers, before, None)

    def settle(self, centers: np.ndarray, before: Clustering | None, number: int) -> Clustering:
        return self._sweep(centers, before, self.seed + 1 + number)

    def widen(self, clusters: Clustering, count: int, number: int) -> np.ndarray:
        """Split the clusters that gain the most by it, give or take some chance."""
        luck = np.random.default_rng([self.seed, number]).uniform(0.5, 1, len(clusters.means))
        chosen = np.argsort(-clusters.split_gains * luck, kind="stable")[:count]
        return self.space.as_centers(self.hartigan.split(clusters, chosen[clusters.split_gains[chosen] > 0]))

    def conclude(self, clusters: Clustering) -> Clustering:
        """James and Stein's estimate: chance adds to a sample mean's squared distance from the middle."""
        means, weights, unseen_share = clusters.means, clusters.weights, 1 - self.n_rows / self.effort.n_rows
        if unseen_share > 0:
            noise = clusters.mean_costs / np.maximum(clusters.sizes - 1, 1) * unseen_share
            offsets = means - np.einsum("i,ij->j", weights / weights.sum(), means)
            squares = _squared_lengths(offsets, self.space)
            noise = np.minimum(noise, _MOST_SHRINKAGE * squares)
            offsets *= np.divide(noise, squares, out=np.zeros(len(means)), where=squares > 0)[:, None]
            means = np.subtract(means, offsets, out=offsets)
        return clusters._replace(centers=self.space.as_centers(means))

    def _sweep(self, centers: np.ndarray, before: Clustering | None, split_seed: int | None) -> Clustering:
        packed = self.hartigan.pack(centers, before.mean_cost if before else 0.0)
        lists = shortlists(self.encoded, self.chosen, self.hartigan, packed, len(centers))
        blocks = partial(self.encoded.blocks, self.chosen, lists)
        return self.hartigan.settle(blocks, centers, self.effort.sweep_tol(self.n_rows), split_seed)


def hartigan_for(rows: ShardedRows, centers: np.ndarray) -> Hartigan:
    space, statistics = rows.space, rows.statistics
    return space.backend.search.hartigan(centers, statistics.greatest - statistics.least, space.cosine)


def near_mean(seeds: np.ndarray, space: Space) -> np.ndarray:
    """Of centres on rows, the most central would win nearly all. These share the rows by direction."""
    middle = seeds.mean(axis=0)
    offsets = seeds - middle
    lengths = np.sqrt(_squared_lengths(offsets, space))
    shrink = np.divide(_NEAR_MEAN * np.median(lengths), lengths, out=lengths, where=lengths > 0)
    return middle + offsets * shrink[:, None]


def _squared_lengths(offsets: np.ndarray, space: Space) -> np.ndarray:
    scaled = offsets * space.scales  # The scale of a very narrow column would overflow if it were squared.
    return np.asarray(np.einsum("ij,ij->i", scaled, scaled))
