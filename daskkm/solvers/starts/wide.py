"""init="auto" for wide rows, where a scan is costly and Lloyd's steps gain little from each.

A round scans a sample once for shortlists, and then moves rows between the listed clusters by Hartigan's
rule. The sample grows from round to round. Some rounds end by splitting every cluster, and the next by
merging the cheapest pairs.
"""

from typing import NamedTuple

import numpy as np

from daskkm.backends.dense.scans.coarse import with_coarse
from daskkm.backends.dense.scans.panels import Coarse, Panels, Quantizer, pack
from daskkm.backends.dense.search.hartigan import Candidates, Clustering, add_members, draw_candidates, sweep
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import Sampler
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.preparation import Prepared, fair_sampler, importance_sampler
from daskkm.solvers.starts.effort import Effort, Round
from daskkm.solvers.starts.plain import random_rows
from daskkm.solvers.starts.staged_sample import StagedSample
from daskkm.solvers.starts.swaps import merged, offshoots

_LARGEST_COORDINATE = 2.0**40  # keeps squares within float32
_FINEST = 1e-4  # the least inertia that staged rows resolve, as a share of their squared norms
_FINEST_IN_INT8 = 0.05
_MOST_SHRINKAGE = 0.5
_NEAR_MEAN = 0.1  # of the way from the mean to a row


class Progress(NamedTuple):
    n_rounds: int
    centers: np.ndarray  # empty if the rows have proved too fine for this search
    mean_cost: float
    favoured: np.ndarray  # the centres whose worst-fitted rows the large sample favours
    favoured_cost: float  # and their mean cost


def search_vectors(
    prepared: Prepared,
    effort: Effort,
    rounds: list[Round],
    generator: np.random.Generator,
    checkpoint: Checkpoint,
) -> np.ndarray | None:
    """The centres, or None if this search does not suit the rows, as when rounding blurs the clusters."""
    space, k = prepared.rows.space, effort.k
    if not rounds or callable(space.metric):
        return None
    seed = int(generator.integers(2**62))
    seeds = random_rows(prepared.sample, k, space, generator)
    search = _Search(prepared, Quantizer.around(seeds, space.scales), k, seed)
    if not search.is_in_range():
        return None
    now = checkpoint.recall(Progress) or Progress(0, search.near_mean(seeds), 0.0, seeds[:0], 0.0)
    panels, sample, staged = search.packed(seeds), None, 0
    for plan in rounds[now.n_rounds :]:
        if not now.centers.size:
            break
        if plan.staged != staged:
            sample, staged = None, plan.staged  # Make room first.
            if plan.by_importance and not now.favoured.size:
                now = now._replace(favoured=now.centers, favoured_cost=now.mean_cost)
            sample = StagedSample(*search.source(plan, now, effort.driver_sample), staged, panels)
        assert sample is not None
        now = checkpoint.note(search.round(sample, plan, now))
    return now.centers if now.centers.size else None


class _Search(NamedTuple):
    prepared: Prepared
    quantizer: Quantizer
    k: int
    seed: int

    def is_in_range(self) -> bool:
        space, statistics = self.prepared.rows.space, self.prepared.rows.statistics
        widths = 2.0 if space.cosine else (statistics.greatest - statistics.least) * space.scales
        return bool(np.max(widths) < _LARGEST_COORDINATE / self.quantizer.unit)

    def near_mean(self, seeds: np.ndarray) -> np.ndarray:
        """Of centres on rows, the most central would win nearly all. These share the rows by direction."""
        middle = seeds.mean(axis=0)
        offsets = seeds - middle
        lengths = np.sqrt(np.einsum("ij,ij,j->i", offsets, offsets, self.prepared.rows.space.scales**2))
        shrink = np.divide(_NEAR_MEAN * np.median(lengths), lengths, out=lengths, where=lengths > 0)
        return middle + offsets * shrink[:, None]

    def source(self, plan: Round, now: Progress, n_on_driver: int) -> tuple[ShardedRows, Sampler]:
        """Where a round's sample is drawn from, and how."""
        rows = self.prepared.rows
        if plan.by_importance:
            panels = rows.space.backend.pack(now.favoured)
            return rows, importance_sampler(
                rows.statistics, self.seed + 1, plan.staged, panels, now.favoured_cost
            )
        if plan.staged <= n_on_driver:  # That saves a pass.
            rows = ShardedRows.on_driver(self.prepared.sample, rows.space, self.k)
        return rows, fair_sampler(rows.statistics, self.seed, plan.staged)

    def round(self, sample: StagedSample, plan: Round, before: Progress) -> Progress:
        space, n_features = self.prepared.rows.space, before.centers.shape[1]
        generator = np.random.default_rng([self.seed, before.n_rounds])
        chosen = np.arange(sample.n_rows)
        if plan.n_rows < plan.staged:  # Each sample holds the smaller ones.
            tickets = np.random.default_rng(self.seed).random(sample.n_rows)
            chosen = chosen[tickets < plan.n_rows / plan.staged]
        lists = sample.shortlists(chosen, self._panels(before))
        clustering = Clustering.empty(
            len(before.centers), n_features, self.quantizer.unit * space.cosine, self.quantizer.paired
        )
        for step in (add_members, sweep, sweep):
            for block in sample.block(chosen, lists):
                step(block, clustering)

        weights, inertias = clustering.weights, np.maximum(clustering.inertias, 0)
        norms = weights * np.einsum("ij,ij->i", clustering.means, clustering.means)
        if inertias[inertias < _FINEST * norms].sum() >= 0.01 * inertias.sum():
            return before._replace(n_rounds=before.n_rounds + 1, centers=np.empty(0))
        means = self._unstaged(clustering.means)
        means[weights == 0] = before.centers[weights == 0]
        if len(means) > self.k:
            means = merged(means, weights, self.k, space)
        elif plan.splits:
            candidates = Candidates.blank(clustering)
            for block in sample.block(chosen, lists):
                draw_candidates(
                    block, clustering, generator.standard_exponential(len(block.chosen)), candidates
                )
            added = offshoots(means, self._unstaged(candidates.rows), candidates.squares * weights, inertias)
            means = np.vstack([means, added])
        elif (n_unseen := self.prepared.rows.statistics.n_weighty - len(chosen)) > 0:
            counts = np.bincount(lists[:, 0], minlength=len(means))
            unseen_share = n_unseen / (n_unseen + len(chosen))
            noise = inertias / np.maximum(weights, 1e-300) / np.maximum(counts - 1, 1) * unseen_share
            means = _shrunk(means, weights, noise / self.quantizer.unit / self.quantizer.unit, space.scales)
        mean_cost = inertias.sum() / weights.sum() / self.quantizer.unit / self.quantizer.unit
        return before._replace(
            n_rounds=before.n_rounds + 1, centers=space.as_centers(means), mean_cost=mean_cost
        )

    def packed(self, centers: np.ndarray) -> Panels:
        return with_coarse(pack(centers, self.prepared.rows.space.scales, quantizer=self.quantizer))

    def _panels(self, now: Progress) -> Panels:
        panels = self.packed(now.centers)
        spread = (
            float(np.median(panels.norms[: len(now.centers)])) / self.quantizer.unit / self.quantizer.unit
        )
        return panels._replace(coarse=Coarse()) if 0 < now.mean_cost < _FINEST_IN_INT8 * spread else panels

    def _unstaged(self, staged: np.ndarray) -> np.ndarray:
        scales = self.prepared.rows.space.scales
        centers = staged[:, : len(scales)] * (1 / (scales * self.quantizer.unit))
        centers += self.quantizer.origin
        return centers


def _shrunk(means: np.ndarray, weights: np.ndarray, noise: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """James and Stein's estimate: chance adds `noise` to a sample mean's squared distance from the middle."""
    offsets = means - np.einsum("i,ij->j", weights / weights.sum(), means)
    squares = np.einsum("ij,ij,j->i", offsets, offsets, scales**2)
    shares = np.divide(noise, squares, out=np.zeros(len(means)), where=squares > 0)
    return means - offsets * np.minimum(shares, _MOST_SHRINKAGE)[:, None]
