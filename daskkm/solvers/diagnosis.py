"""What a user should be warned of when a fit ends."""

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import Sampler
from daskkm.model.fitted import Model
from daskkm.solvers.lloyd import ROUNDING_SQUARED

_PROBE_ROWS = 512
_FEWEST_MEMBERS = 8
_POOR_CENTER = 3  # times the cost about the cluster's best row; for Euclid, a mean's is never above it


def warning_for(model: Model, rows: ShardedRows) -> str | None:
    k, n_filled = len(model.centers), np.count_nonzero(model.weights)
    if callable(model.space.metric) and _means_do_harm(model, rows):
        return (
            "Means do not suit this metric: by it, a cluster's mean lies far from its rows, as happens "
            "to angles that wrap around. Centres are always means, so give the rows coordinates in which "
            'those make sense, such as unit vectors for places on a globe, with metric="cosine".'
        )
    if not model.converged:
        return (
            f"The centres were still moving after max_iter={len(model.history)} iterations. "
            "Raise max_iter, or raise tol."
        )
    if n_filled < k and model.inertia <= ROUNDING_SQUARED * model.weights.sum():
        return (
            f"The data has only {n_filled} distinct points, so {k - n_filled} of the {k} clusters are empty."
        )
    return None


def _means_do_harm(model: Model, rows: ShardedRows) -> bool:
    """Whether moves to the means kept raising the inertia, or some row is a far better centre."""
    inertias = np.array([step.inertia for step in model.history])
    if not model.converged and np.count_nonzero(np.diff(inertias) > 0) > len(inertias) // 8 + 1:
        return True
    backend, sample = (
        model.space.backend,
        rows.draw(Sampler(model.seed, _PROBE_ROWS / rows.statistics.n_weighty)),
    )
    labels, squares = backend.nearest(sample, backend.pack(model.centers))
    for cluster in np.flatnonzero(np.bincount(labels) >= _FEWEST_MEMBERS):
        members = sample.take(labels == cluster)
        weights = members.weights if members.weights.size else np.ones(len(members.rows))
        about_rows = weights @ backend.squared_distances(Points.of(members.rows), members.rows)
        rounding = ROUNDING_SQUARED * weights.sum()
        if (
            weights @ squares[labels == cluster] > _POOR_CENTER * about_rows.min() + rounding
            and about_rows.min()
        ):
            return True
    return False
