"""The samples that a tree grows on. They favour far rows, so that those can get leaves of their own."""

from functools import partial

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.search import Clustering
from daskkm.engine.batches import Batch
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import EVERY_ROW, NEARLY_ALL, Sampler, uniform_sampler
from daskkm.model.space import Space
from daskkm.solvers.starts.sampling import importance_sampler
from daskkm.solvers.trees.division import weights_of

_PILOT_ROWS = 1024


class _Unthinned(Sampler):
    def thin(self, batch: Batch, space: Space, squares: np.ndarray | None = None) -> Batch:
        return batch


EVEN_WEIGHTLESS_ROWS = _Unthinned(0)  # Any other sampler leaves those out, but they count for the sizes.


def draw(rows: ShardedRows, size: int, seed: int) -> Points:
    """About `size` rows, or all if there are not many more. None has the weight 0."""
    if rows.executor.n_rows <= NEARLY_ALL * size or rows.statistics.n_weighty <= NEARLY_ALL * size:
        return rows.draw(EVERY_ROW)
    backend, pilot = rows.space.backend, rows.draw(uniform_sampler(rows.statistics, _PILOT_ROWS, seed))
    mean = np.average(rows.space.as_centers(pilot.rows), axis=0, weights=weights_of(pilot))[None]
    nearest = backend.nearest(pilot, backend.pack(mean))
    return rows.draw(favouring_far_rows(rows, pilot, mean, nearest, size, seed + 2**32))


def favouring_far_rows(
    rows: ShardedRows,
    sample: Points,
    centers: np.ndarray,
    nearest: tuple[np.ndarray, np.ndarray],
    size: int,
    seed: int,
) -> Sampler:
    """`nearest` has the sample's labels and squared distances."""
    weights, sums = weights_of(sample), partial(np.bincount, nearest[0], minlength=len(centers))
    clusters = Clustering(centers, centers, sums(), sums(weights), sums(weights * nearest[1]))
    return importance_sampler(rows, clusters, clusters.mean_cost, size, seed)
