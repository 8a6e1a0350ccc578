"""The search's kernels for dense rows, as solvers see them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskkm.backends.dense.scans.coarse import with_coarse
from daskkm.backends.dense.scans.panels import Coarse, Panels, Quantizer, pack
from daskkm.backends.dense.scans.staging import staged_rows, staged_width
from daskkm.backends.dense.search.hartigan import RunningMeans, add_members, sweep
from daskkm.backends.dense.search.merging import neighbours_among, ward_merges
from daskkm.backends.dense.search.seeding import greedy_seeds
from daskkm.backends.dense.search.shortlists import LENGTH, shortlists
from daskkm.backends.dense.search.splitting import try_splits
from daskkm.backends.exact.distance import Points
from daskkm.backends.search import Clustering, Hartigan, Merges, SampleBlock, Unsuited
from daskkm.simd.vectors import LANES

_MOST_SWEEPS = 12
_LARGEST_COORDINATE = 2.0**40  # keeps squares within float32
_FINEST = 1e-4  # the least inertia that staged rows resolve, as a share of their squared norms
_FINEST_IN_INT8 = 0.05


class DenseSearch(NamedTuple):
    scales: np.ndarray
    euclidean: bool = True  # False under a user's metric, which sweeps cannot follow

    def greedy_seeds(self, coordinates: Points, k: int, generator: np.random.Generator) -> np.ndarray:
        return greedy_seeds(coordinates, k, generator)

    def neighbours(self, means: np.ndarray, part: slice) -> np.ndarray:
        return neighbours_among(means, self.scales, part)

    def ward_merges(
        self, means: np.ndarray, weights: np.ndarray, k: int, neighbours: np.ndarray | None = None
    ) -> Merges:
        return ward_merges(means, weights, self.scales, k, neighbours)

    def chooser(
        self, centers: np.ndarray, sizes: np.ndarray, mean_cost: float
    ) -> Callable[[Points], np.ndarray] | None:
        few = centers[:: 1 + len(centers) // 256]
        offsets = (few - np.median(few, axis=0)) * self.scales
        spread = np.quantile(np.einsum("ij,ij->i", offsets, offsets), 0.9)
        if not self.euclidean or 0 < mean_cost < _FINEST_IN_INT8 * spread:
            return None
        handicaps = 1 / np.maximum(sizes, 2) * bool(mean_cost)
        return _Chooser(centers, self.scales, handicaps.astype(np.float32))

    def hartigan(self, centers: np.ndarray, widths: np.ndarray, on_sphere: bool) -> Hartigan:
        quantizer = Quantizer.around(centers, self.scales)
        widest = 2.0 if on_sphere else (widths * self.scales).max()
        if not (
            self.euclidean and len(self.scales) >= LANES and widest < _LARGEST_COORDINATE / quantizer.unit
        ):
            raise Unsuited
        return DenseHartigan(quantizer, self.scales, on_sphere)


@dataclass(frozen=True)
class _Chooser:
    centers: np.ndarray
    scales: np.ndarray
    handicaps: np.ndarray

    @cached_property
    def _panels(self) -> Panels:
        """Laid out where they are used, so that less travels."""
        return with_coarse(pack(self.centers, self.scales))

    def __call__(self, points: Points) -> np.ndarray:
        staged = staged_rows(points, self._panels)
        return shortlists(staged, np.arange(len(staged)), self._panels, self.handicaps)[:, 0]


class DenseHartigan:
    """Works on staged rows, in the quantizer's coordinates."""

    list_length = LENGTH

    def __init__(self, quantizer: Quantizer, scales: np.ndarray, on_sphere: bool) -> None:
        self._quantizer, self._scales, self._radius = quantizer, scales, quantizer.unit * on_sphere
        self._layout = pack(quantizer.origin[None], scales, quantizer=quantizer)
        self.row_bytes = 4 * staged_width(self._layout)

    def encode(self, points: Points) -> np.ndarray:
        return staged_rows(points, self._layout)

    def pack(self, centers: np.ndarray, mean_cost: float) -> Panels:
        panels = pack(centers, self._scales, quantizer=self._quantizer)
        spread = self._unstaged_squares(np.median(panels.norms[: len(centers)]).astype(np.float64))
        return (
            panels._replace(coarse=Coarse())
            if 0 < mean_cost < _FINEST_IN_INT8 * spread
            else with_coarse(panels)
        )

    def shortlist(self, block: SampleBlock, packed: Panels) -> None:
        block.lists[:] = shortlists(block.rows, block.chosen, packed)

    def settle(
        self,
        blocks: Callable[[], Iterator[SampleBlock]],
        centers: np.ndarray,
        tol: float,
        split_seed: int | None,
    ) -> Clustering:
        running = RunningMeans.empty(len(centers), len(self._scales), self._radius, self._quantizer.paired)
        for block in blocks():
            add_members(block, running)
        for number in range(_MOST_SWEEPS):
            before, running.alternatives[:] = running.costs.sum(), 0
            for block in blocks():
                sweep(block, running)
            if number and running.costs.sum() >= before * (1 - tol):
                break
        splits = None if split_seed is None else try_splits(blocks, running, split_seed)

        weights, inertias = running.weights, np.maximum(running.costs, 0)
        norms = weights * np.einsum("ij,ij->i", running.means, running.means)
        if (
            not np.isfinite(inertias).all()
            or inertias[inertias < _FINEST * norms].sum() >= 0.01 * inertias.sum()
        ):
            raise Unsuited
        means = self._unstaged_offsets(running.means)
        means += self._quantizer.origin
        means[weights == 0] = centers[weights == 0]
        clusters = Clustering(means, means, running.sizes, weights, self._unstaged_squares(inertias))
        if splits is None:
            return clusters
        return clusters._replace(
            split_gains=self._unstaged_squares(splits.gains),
            split_shares=splits.shares,
            split_offsets=splits.offsets,
            removal_costs=self._unstaged_squares(np.maximum(running.alternatives - inertias, 0)),
        )

    def split(self, clusters: Clustering, chosen: np.ndarray) -> np.ndarray:
        offsets, shares = (
            self._unstaged_offsets(clusters.split_offsets[chosen]),
            clusters.split_shares[chosen],
        )
        means = np.vstack([clusters.means, clusters.means[chosen] + offsets])
        means[chosen] -= offsets * (shares / (1 - shares))[:, None]
        return means

    def _unstaged_offsets(self, staged: np.ndarray) -> np.ndarray:
        return staged[:, : len(self._scales)] * (1 / (self._scales * self._quantizer.unit))

    def _unstaged_squares(self, squares: np.ndarray) -> np.ndarray:
        return squares / self._quantizer.unit / self._quantizer.unit
