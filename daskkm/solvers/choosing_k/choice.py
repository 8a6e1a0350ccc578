"""Choosing k. Every k is fitted on one shared sample, and all are measured in one pass over the rows."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.engine.rows import ShardedRows, Tally
from daskkm.io.source import Source
from daskkm.model.fitted import Model
from daskkm.model.settings import CRITERIA, Settings, check_count
from daskkm.model.space import Space
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.choosing_k.scores import Score, scores_of
from daskkm.solvers.events import Observer
from daskkm.solvers.fit import Fitter
from daskkm.solvers.lloyd import Solution, lloyd
from daskkm.solvers.starts.effort import Effort
from daskkm.solvers.starts.plain import kmeans_plus_plus, plain_sample_size
from daskkm.solvers.starts.search import search, sketch
from daskkm.solvers.starts.swaps import Swaps
from daskkm.solvers.starts.wide import search_vectors

MOST_KS = 1000
_SILHOUETTE_ROWS = 4096  # up to twice as many rows are all used
_REFERENCE_ROWS = 2048
_STRUCTURE = 0.9  # clustered data leaves less than this share of what a single blob leaves unexplained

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

    def size(n_rows: int) -> int:
        largest = Effort(ks[-1], source.n_features, n_rows, settings.tol).driver_sample
        return max(largest, plain_sample_size(ks[-1], source.n_features))

    with Fitter.open(source, settings, size, observer) as fitter:
        fitter.checkpoint.require_same(ks=ks, criterion=str(getattr(criterion, "__name__", criterion)))
        rows, generator = fitter.prepared.rows, np.random.default_rng(fitter.seed)
        is_whole = len(fitter.prepared.sample.rows) == rows.statistics.n_weighty
        solutions = [_fit_sample(fitter, k, 0 if is_whole else settings.tol) for k in ks]
        rivals = [solution.centers for solution in solutions]

        observer.phase("Measuring every k")
        sample = fitter.prepared.sample
        few = fitter.prepared.subsample(_SILHOUETTE_ROWS if is_whole else _SILHOUETTE_ROWS // 2)
        score = partial(scores_of, rows.space, sample, few, _total_squares(rows, solutions[0]))
        scores = score(rivals, rows.tally(rivals))
        best = _best(scores, criterion)

        start = rivals[best]
        if not is_whole:
            start = search(
                fitter.prepared, fitter.effort(ks[best]), generator, fitter.checkpoint, solutions[best]
            )
        model = fitter.model(fitter.finish(start))
        scores[best] = score(
            [model.centers], [Tally(model.sizes, model.inertias / rows.space.cost_per_square)]
        )[0]
        notes = _doubts(ks, best, _has_structure(few, rivals, best, rows.space, generator))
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


def _fit_sample(fitter: Fitter, k: int, tol: float) -> Solution:
    fitter.observer.phase(f"Fitting k = {k}")
    prepared, checkpoint = fitter.prepared, fitter.checkpoint
    effort = fitter.effort(k)
    generator = np.random.default_rng([fitter.seed, k])
    with checkpoint.stage(f"k {k} vectors"):
        start = search_vectors(prepared, effort, effort.sketch_rounds, generator, checkpoint)
    if start is None:
        with checkpoint.stage(f"k {k}"):
            start = sketch(prepared, effort, generator, checkpoint).centers
    sample = ShardedRows.on_driver(prepared.sample, prepared.rows.space, k)
    return lloyd(sample, start, tol, fitter.settings.max_iter, Checkpoint())


def _total_squares(rows: ShardedRows, rough: Solution) -> float:
    """The rows' weighted sum of squares about their mean."""
    guess = (rough.means * rough.weights[:, None]).sum(axis=0, keepdims=True) / rough.weights.sum()
    whole = lloyd(rows, guess, 0, 0, Checkpoint())
    return whole.inertia - float(
        whole.weights[0] * rows.space.backend.squared_moves(whole.centers, whole.means)[0]
    )


def _best(scores: list[Score], criterion: Criterion) -> int:
    """The first of the highest merit. A score that is not defined, as at k = 1, never wins."""
    merits = [
        criterion(score) if callable(criterion) else CRITERIA[criterion] * getattr(score, criterion)
        for score in scores
    ]
    return int(np.nan_to_num(np.array(merits, float), nan=-np.inf).argmax())


def _has_structure(
    few: Points, rivals: list[np.ndarray], best: int, space: Space, generator: np.random.Generator
) -> bool:
    """Whether the rows split better than a bell and a box of their shape, at the best k or the largest."""
    real = few.take(generator.permutation(len(few.rows))[:_REFERENCE_ROWS])
    flat = Space(space.feature_names)
    offsets = space.coordinates(real.rows)
    offsets -= offsets.mean(axis=0)
    lengths = np.linalg.svd(offsets, compute_uv=False)
    along_axes = np.pad(lengths, (0, offsets.shape[1] - len(lengths))) / np.sqrt(len(offsets))
    bell = generator.normal(size=offsets.shape) * along_axes
    box = generator.uniform(-(3**0.5), 3**0.5, offsets.shape) * along_axes

    def unexplained(cloud: np.ndarray, start: np.ndarray | int) -> float:
        points = Points.of(cloud)
        if isinstance(start, int):
            start = kmeans_plus_plus(points, start, flat, generator)
        swaps = Swaps(ShardedRows.on_driver(points, flat, len(start)), 1e-4, 0, Checkpoint())
        return (
            swaps.breathe(start, len(start) // 2, most_breaths=4, patience=2).inertia
            / cloud.var(axis=0).sum()
        )

    middle = space.coordinates(real.rows).mean(axis=0)
    return bool(lengths.any()) and any(
        unexplained(offsets, space.coordinates(centers) - middle)
        < _STRUCTURE * min(unexplained(bell, len(centers)), unexplained(box, len(centers)))
        for centers in (rivals[best], rivals[-1])
    )


def _doubts(ks: list[int], best: int, has_structure: bool) -> list[str]:
    notes = []
    if not has_structure:
        notes.append(
            "The data shows no cluster structure at these k: it splits no better than a single blob would. "
            "Any k is then only a way to divide it."
        )
    if len(ks) > 1 and best == len(ks) - 1:
        notes.append(
            f"The best k is the largest tried, at the edge of the range. Try values above {ks[best]}."
        )
    elif len(ks) > 1 and best == 0:
        advice = f"Try values below {ks[0]}." if ks[0] > 2 else "Finer clusters may lie within the two."
        notes.append(f"The best k is the smallest tried, at the edge of the range. {advice}")
    return notes
