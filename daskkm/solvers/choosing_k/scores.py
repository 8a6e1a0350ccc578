"""Measures of how well a set of centres fits, for comparing one k with another."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.distance import Points, add_by_label
from daskkm.engine.rows import Tally
from daskkm.model.space import Space

_COLUMNS = 64  # of the distance matrix at a time


class Score(NamedTuple):
    k: int
    inertia: float
    variance_explained: float
    calinski_harabasz: float  # higher is better
    davies_bouldin: float  # lower is better
    silhouette: float  # higher is better
    smallest_cluster: int  # rows


def scores_of(
    space: Space,
    sample: Points,
    few: Points,
    total: float,
    rivals: Sequence[tuple[np.ndarray, Tally]],
) -> list[Score]:
    """The tallies and `total`, the sum of squares about the mean, are of all rows. The rest is estimated."""
    scores, silhouettes = [], _silhouettes(few, [centers for centers, _ in rivals], space)
    for (centers, tally), silhouette in zip(rivals, silhouettes, strict=True):
        k, within = len(centers), float(tally.squares.sum())
        between = max(total - within, 0.0)
        ratio = between * (int(tally.sizes.sum()) - k) / (within * (k - 1)) if within and k > 1 else np.inf
        scores.append(
            Score(
                k,
                inertia=within * space.cost_per_square,
                variance_explained=between / total if total else 0.0,
                calinski_harabasz=ratio if k > 1 else np.nan,
                davies_bouldin=_davies_bouldin(sample, centers, space),
                silhouette=silhouette,
                smallest_cluster=int(tally.sizes.min()),
            )
        )
    return scores


def _davies_bouldin(points: Points, centers: np.ndarray, space: Space) -> float:
    labels, squares = space.backend.nearest(points, space.backend.pack(centers))
    weights = points.weights if points.weights.size else np.ones(len(labels))
    masses, lengths = (
        np.bincount(labels, values, len(centers)) for values in (weights, weights * squares**0.5)
    )
    centers, radii = centers[masses > 0], lengths[masses > 0] / masses[masses > 0]
    if len(centers) < 2:
        return np.nan
    worst = []
    for start in range(0, len(centers), _COLUMNS):
        span = np.arange(start, min(start + _COLUMNS, len(centers)))
        apart = space.distances(Points.of(centers), centers[span])
        apart = np.sqrt(2 * apart) if space.cosine else apart  # as the radii are: along the chord
        apart[span, span - start] = np.inf
        worst.append(((radii[:, None] + radii[span]) / np.where(apart > 0, apart, np.inf)).max(axis=0))
    return float(np.concatenate(worst).mean())


def _silhouettes(points: Points, rivals: Sequence[np.ndarray], space: Space) -> list[float]:
    """The mean silhouette of the points under each set of centres. All sets share each slab of distances."""
    n_rows = len(points.rows)
    weights = points.weights.copy() if points.weights.size else np.ones(n_rows)
    labels = [space.backend.labels(points, space.backend.pack(centers)) for centers in rivals]
    masses = [
        np.bincount(own, weights, len(centers))[:, None] for own, centers in zip(labels, rivals, strict=True)
    ]
    sums = np.zeros(len(rivals))
    for start in range(0, n_rows, _COLUMNS):
        span = np.arange(start, min(start + _COLUMNS, n_rows))
        slab = space.distances(points, space.as_centers(points.rows[span]))
        for i, (own, mass) in enumerate(zip(labels, masses, strict=True)):
            by_cluster = np.zeros((len(mass), len(span)))
            add_by_label(slab, weights, own, by_cluster)
            home = own[span], span - start
            with np.errstate(divide="ignore", invalid="ignore"):  # A row alone in its cluster scores 0.
                inside = by_cluster[home] / (mass[own[span], 0] - weights[span])
                by_cluster[home] = np.inf
                outside = np.where(mass > 0, by_cluster / mass, np.inf).min(axis=0)
                sums[i] += (
                    np.nan_to_num((outside - inside) / np.maximum(inside, outside)) * weights[span]
                ).sum()
    return [
        float(total / weights.sum()) if len(c) > 1 else np.nan for total, c in zip(sums, rivals, strict=True)
    ]
