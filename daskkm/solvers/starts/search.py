"""init="auto": find the clusters on samples, so that the iterations over all rows only polish them."""

from functools import partial

import numpy as np

from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import DRIVER_SAMPLE_VALUES, Sampler
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.lloyd import Solution, lloyd
from daskkm.solvers.preparation import Prepared, fair_sampler, importance_sampler
from daskkm.solvers.starts.effort import Effort
from daskkm.solvers.starts.plain import kmeans_plus_plus
from daskkm.solvers.starts.swaps import Swaps
from daskkm.solvers.starts.wide import search_vectors


def search(
    prepared: Prepared,
    effort: Effort,
    generator: np.random.Generator,
    checkpoint: Checkpoint,
    rough: Solution | None = None,
) -> np.ndarray:
    """`rough` can stand in for the sketch."""
    with checkpoint.stage("vectors"):
        if (centers := search_vectors(prepared, effort, effort.rounds, generator, checkpoint)) is not None:
            return centers
    rough = rough or sketch(prepared, effort, generator, checkpoint)
    return _refine(prepared, rough, effort, generator, checkpoint)


def sketch(
    prepared: Prepared, effort: Effort, generator: np.random.Generator, checkpoint: Checkpoint
) -> Solution:
    """Seed, iterate and swap on a uniform sample."""
    rows, k, size = prepared.rows, effort.k, effort.first_sample
    draw_seed, start_seed, swap_seed = generator.integers(2**62, size=3).tolist()

    def compute() -> Solution:
        if size <= effort.driver_sample:
            sample = ShardedRows.on_driver(prepared.subsample(size), rows.space, k)
        elif effort.n_rows <= 2 * size:
            sample = rows
        else:
            sample = rows.sample(fair_sampler(rows.statistics, draw_seed, size))
        few = prepared.subsample(max(32 * effort.n_seeds, 512))
        start = kmeans_plus_plus(few, effort.n_seeds, rows.space, np.random.default_rng(start_seed))
        swaps = Swaps(sample, 3 * effort.tol, swap_seed, checkpoint)
        return swaps.breathe(
            swaps.grow(start, k),
            k // 2,
            effort.breaths(sample.statistics.n_rows),
            patience=5 if k > 10 else 3,
        )

    return checkpoint.once("sketch", Solution, compute)


def _refine(
    prepared: Prepared,
    rough: Solution,
    effort: Effort,
    generator: np.random.Generator,
    checkpoint: Checkpoint,
) -> np.ndarray:
    """Swap and iterate on larger samples that favour the worst-fitted rows, which a uniform one misses."""
    rows, k = prepared.rows, effort.k
    centers = rows.space.as_centers(rough.means)
    large_seed, small_seed, swap_seed = generator.integers(2**62, size=3).tolist()
    if rough.sizes.sum() >= effort.n_rows or not effort.seeks_far_groups:
        return centers

    def by_importance(source: ShardedRows, seed: int, size: int) -> Sampler:
        mean_cost = rough.inertia / rough.weights.sum()
        return importance_sampler(source.statistics, seed, size, rows.space.backend.pack(centers), mean_cost)

    def compute() -> Solution:
        size, fewer = effort.last_sample, 4 * effort.first_sample
        small = large = (
            rows if effort.n_rows <= 3 * size else rows.sample(by_importance(rows, large_seed, size))
        )
        if 2 * fewer < large.statistics.n_rows and fewer * effort.n_features <= DRIVER_SAMPLE_VALUES:
            small = ShardedRows.on_driver(large.draw(by_importance(large, small_seed, fewer)), rows.space, k)
        n_breaths = max(1, effort.breaths(small.statistics.n_rows, share=0.5))
        best = Swaps(small, 3 * effort.tol, swap_seed, checkpoint).breathe(
            centers, k // 4, n_breaths, patience=2
        )
        if large is small or large is rows:
            return best
        start = rows.space.as_centers(best.means)
        return checkpoint.once(
            "polish", Solution, partial(lloyd, large, start, effort.tol / 2, 100, checkpoint)
        )

    return rows.space.as_centers(checkpoint.once("refine", Solution, compute).means)
