"""Choosing k. Every k is fitted on one importance sample, and all are measured in one pass over the rows."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.sparse.sums import rough_means
from daskkm.engine.needs import choice_needs
from daskkm.engine.rows import ShardedRows, Tally
from daskkm.io.source import Source
from daskkm.model.fitted import Model
from daskkm.model.settings import CRITERIA, Settings, check_count
from daskkm.solvers.choosing_k.doubts import doubts, has_structure
from daskkm.solvers.choosing_k.fits import Fits
from daskkm.solvers.choosing_k.scores import Score, scores_of
from daskkm.solvers.choosing_k.sparse import has_sparse_structure, search_each
from daskkm.solvers.events import Observer
from daskkm.solvers.fit import Fitter
from daskkm.solvers.starts.effort import Effort
from daskkm.solvers.starts.lloyd_sample import measured
from daskkm.solvers.starts.one_feature import find_optimum, has_optimum
from daskkm.solvers.starts.plain import plain_sample_size
from daskkm.solvers.starts.search import Search

MOST_KS = 1000
_SILHOUETTE_ROWS = 4096  # up to twice as many rows are all used
_KS_PER_TASK = 8  # They share the distances among the rows that silhouettes need.

Criterion = str | Callable[[Score], float]


class Choice(NamedTuple):
    scores: list[Score]  # by ascending k
    best_k: int
    criterion: str
    model: Model  # at best_k, fitted on all rows
    notes: list[str]  # reasons to doubt best_k


def choose_k(
    source: Source, ks: Iterable[int], criterion: Criterion, settings: Settings, observer: Observer
) -> Choice:
    ks = _checked(ks, criterion, settings)
    settings = replace(settings, n_clusters=ks[-1])

    def size(n_features: int, n_rows: int) -> int:
        largest = Effort(ks[-1], n_features, n_rows, settings.tol).driver_sample
        return max(largest, plain_sample_size(ks[-1], n_features))

    with Fitter.open(source, settings, size, observer, choice_needs) as fitter:
        fitter.checkpoint.require_same(ks=ks, criterion=str(getattr(criterion, "__name__", criterion)))
        rows, generator = fitter.prepared.rows, np.random.default_rng(fitter.seed)
        rivals, start_for = _fit_each(fitter, ks)

        observer.phase("Measuring every k")
        sample = fitter.prepared.sample
        is_whole = len(sample.rows) == rows.statistics.n_weighty
        few = fitter.prepared.subsample(_SILHOUETTE_ROWS if is_whole else _SILHOUETTE_ROWS // 2)
        score = partial(scores_of, rows.space, sample, few, _total_squares(rows, sample))
        measured_rivals = list(zip(rivals, rows.tally(rivals), strict=True))
        groups = [measured_rivals[first : first + _KS_PER_TASK] for first in range(0, len(ks), _KS_PER_TASK)]
        scores = list(chain(*rows.executor.map_each("score", score, groups)))
        merits = _merits(scores, criterion)
        best = int(merits.argmax())

        # Another function as `criterion` can pick another k on resuming.
        with fitter.checkpoint.stage(f"best k {ks[best]}"):
            model = fitter.model(fitter.finish(start_for(best)))
        scores[best] = score(
            [(model.centers, Tally(model.sizes, model.inertias / rows.space.cost_per_square))]
        )[0]
        is_structured = has_sparse_structure if rows.space.sparse else has_structure
        notes = doubts(ks, merits, is_structured(few, [rivals[best], rivals[-1]], rows.space, generator))
        name = criterion if isinstance(criterion, str) else getattr(criterion, "__name__", "custom")
        return Choice(scores, ks[best], name, model, notes)


def _checked(ks: Iterable[int], criterion: Criterion, settings: Settings) -> list[int]:
    if not callable(criterion) and criterion not in CRITERIA:
        raise ValueError(
            f"criterion must be a function or one of {', '.join(map(repr, CRITERIA))}; got {criterion!r}."
        )
    if not settings.searches or settings.n_starts > 1:
        raise ValueError("select_k finds its own starts, so it takes neither init nor n_init.")
    if not isinstance(ks, Iterable):
        raise ValueError(f"ks must list the values of k to try, such as range(2, 21); got {ks!r}.")
    listed = [k for k, _ in zip(ks, range(MOST_KS + 1), strict=False)]
    for k in listed:
        check_count("Each k", k)
    if len(listed) > MOST_KS or max(listed, default=0) < 2:
        raise ValueError(f"Give at most {MOST_KS:,} values of k, and at least one that is 2 or more.")
    return sorted(set(map(int, listed)))


def _fit_each(fitter: Fitter, ks: list[int]) -> tuple[list[np.ndarray], Callable[[int], np.ndarray]]:
    """Centres for each k, and what makes a start for all rows out of one of them, given its index."""
    prepared, checkpoint = fitter.prepared, fitter.checkpoint
    if prepared.rows.space.sparse:
        found = search_each(fitter, ks)
        return found, found.__getitem__
    if has_optimum(prepared.rows.space):
        optima = list(map(find_optimum(prepared, ks[-1], checkpoint).centers, ks))
        return optima, optima.__getitem__
    fits = Fits(fitter, ks).by_ascending_k()

    def complete(i: int) -> np.ndarray:
        return Search(prepared, fitter.effort(ks[i]), fitter.seed // 4, checkpoint).complete(fits[i])

    return [found.centers for found in fits], complete


def _total_squares(rows: ShardedRows, sample: Points) -> float:
    """The rows' weighted sum of squares about their mean."""
    weights = sample.weights if sample.weights.size else None
    if rows.space.sparse:
        guess = rough_means(sample, np.zeros(len(sample.rows), int), 1)
    else:
        guess = np.average(rows.space.as_centers(sample.rows), axis=0, weights=weights, keepdims=True)
    whole = measured(rows, guess)
    return whole.inertia - float(
        whole.weights[0] * rows.space.backend.squared_moves(whole.centers, whole.means)[0]
    )


def _merits(scores: list[Score], criterion: Criterion) -> np.ndarray:
    """The highest wins. A score that is not defined, as at k = 1, never does."""
    merits = np.array(
        [
            criterion(score) if callable(criterion) else CRITERIA[criterion] * getattr(score, criterion)
            for score in scores
        ],
        float,
    )
    return np.where(np.isnan(merits), -np.inf, merits)
