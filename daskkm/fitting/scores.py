"""Measures of how well a set of centres fits, for comparing one k with another."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskkm.engine.rows import Tally
from daskkm.kernels.distance import Points, add_by_label
from daskkm.space import Space

_COLUMNS = 64  # of the distance matrix at a time


class Score(NamedTuple):
    k: int
    inertia: float
    variance_explained: float
    calinski_harabasz: float  # higher is better
    davies_bouldin: float  # lower is better
    silhouette: float  # higher is better
    smallest_cluster: int  # rows

    @classmethod
    def of(cls, centers: np.ndarray, tally: Tally, total: float, silhouette: float, space: Space) -> "Score":
        """`total` is the rows' sum of squares about their mean."""
        k, within = len(centers), float(tally.squares.sum())
        filled = tally.weights > 0
        between = max(total - within, 0.0)
        ratio = between * (int(tally.sizes.sum()) - k) / (within * (k - 1)) if within and k > 1 else np.inf
        return cls(
            k,
            within * space.cost_per_square,
            between / total if total else 0.0,
            ratio if k > 1 else np.nan,
            _davies_bouldin(centers[filled], tally.distances[filled] / tally.weights[filled], space),
            silhouette,
            int(tally.sizes.min()),
        )


def _davies_bouldin(centers: np.ndarray, radii: np.ndarray, space: Space) -> float:
    if len(centers) < 2:
        return np.nan
    worst = []
    for j in range(len(centers)):
        apart = space.distances(Points.of(centers[j : j + 1]), centers)[0]
        apart = np.sqrt(2 * apart) if space.cosine else apart  # as the radii are: along the chord
        apart[j] = np.inf
        worst.append(((radii[j] + radii) / np.where(apart > 0, apart, np.inf)).max())
    return float(np.mean(worst))


def silhouettes(points: Points, rivals: Sequence[np.ndarray], space: Space) -> list[float]:
    """The mean silhouette of the points under each set of centres. All sets share each slab of distances."""
    n_rows = len(points.rows)
    weights = points.weights.copy() if points.weights.size else np.ones(n_rows)
    labels = [space.labels(points, space.pack(centers)) for centers in rivals]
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
