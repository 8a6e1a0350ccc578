"""A whole fit of a tree. It prepares the rows and makes its model as a flat fit does."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskkm.backends.trees.tree import Tree
from daskkm.io.source import Source
from daskkm.model.fitted import Model
from daskkm.model.settings import Settings
from daskkm.solvers.events import Event, Observer
from daskkm.solvers.fit import Fitted, Fitter
from daskkm.solvers.lloyd import ROUNDING_SQUARED, Solution
from daskkm.solvers.trees.bounded import grow_bounded
from daskkm.solvers.trees.cells import grow
from daskkm.solvers.trees.effort import TreeEffort, tree_needs


class _Restart(NamedTuple):
    """A `Tree` and its `Totals`, as a checkpoint can hold them."""

    depths: np.ndarray
    inner: np.ndarray
    leaves: np.ndarray
    prices: np.ndarray
    sizes: np.ndarray
    weights: np.ndarray
    inertias: np.ndarray
    labels: np.ndarray


def fit_tree(source: Source, settings: Settings, observer: Observer) -> Fitted:
    with Fitter.open(source, settings, lambda *_: 0, observer, partial(tree_needs, settings)) as fitter:
        run = partial(fitter.checkpoint.once, kind=_Restart)
        restarts = (run(f"tree {i}", compute=partial(_restart, fitter, i)) for i in range(settings.n_starts))
        best = min(restarts, key=lambda restart: restart.inertias.sum())
        return Fitted(_model(fitter, best), best.labels if best.labels.size else None)


def _restart(fitter: Fitter, number: int) -> _Restart:
    rows, effort = fitter.prepared.rows, TreeEffort.of(fitter.settings, fitter.source.n_features)
    fitter.observer.phase("Growing the tree")
    seed = int(np.random.default_rng([fitter.seed, number]).integers(2**61))
    with_labels, max_size = fitter.can_label and not fitter.checkpoint.path, fitter.settings.max_size
    if max_size is None:
        tree, totals = grow(rows, effort, seed, with_labels)
    else:
        tree, totals = grow_bounded(rows, effort, seed, with_labels, max_size)
    inertia = float((totals.inertias * rows.space.cost_per_square).sum())
    centers = np.broadcast_to(tree.leaves, tree.leaves.shape)  # read-only, without a copy
    fitter.observer.iteration(Event(1, centers, inertia, 0.0, number))
    return _Restart(*tree, *totals)


def _model(fitter: Fitter, best: _Restart) -> Model:
    """For want of distinct rows, the last clusters may be empty. They repeat a centre, outside the tree."""
    k, n_leaves = fitter.settings.n_clusters, len(best.leaves)
    centers = best.leaves if n_leaves == k else np.pad(best.leaves, [(0, k - n_leaves), (0, 0)], "edge")
    sizes, weights, inertias = (np.pad(totals, (0, k - n_leaves)) for totals in best[4:7])
    history = np.array([[inertias.sum(), 0.0]])
    model = fitter.model(
        Solution(centers, centers, np.arange(k), history, True, sizes, weights, centers, inertias)
    )
    if n_leaves < k and model.inertia > ROUNDING_SQUARED * model.weights.sum():
        fitter.observer.warn(
            f"Some nodes had too few distinct rows, so {k - n_leaves:,} of the {k:,} leaves are empty. "
            "Drop repeated rows, and give their counts as weights."
        )
    return replace(
        model,
        tree=Tree(best.depths, best.inner, model.centers if n_leaves == k else best.leaves, best.prices),
    )
