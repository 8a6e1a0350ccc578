"""The parts of choosing k that differ for sparse rows."""

from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.model.space import Space
from daskkm.solvers.fit import Fitter
from daskkm.solvers.starts.sparse_effort import SparseEffort
from daskkm.solvers.starts.sparse_search import far_sample, search_sample
from daskkm.sparse_rows import Rows, SparseRows, canonical

_STRUCTURE = 1.15  # clustered rows gain more than this many times what shuffled ones gain


class _Found(NamedTuple):
    centers: SparseRows


def search_each(fitter: Fitter, ks: list[int]) -> list[Rows]:
    """Centres for each k, all from the sample that the largest calls for."""
    rows, tol, found = fitter.prepared.rows, fitter.settings.tol, []
    sample = far_sample(rows, SparseEffort.of(rows, ks[-1], tol), np.random.default_rng(fitter.seed))
    for k in ks:
        fitter.observer.phase(f"Fitting k = {k}")
        with fitter.checkpoint.stage(f"fit of k {k}"):
            if (record := fitter.checkpoint.recall(_Found)) is None:
                effort, generator = SparseEffort.of(rows, k, tol), np.random.default_rng([fitter.seed, k])
                record = fitter.checkpoint.note(_Found(search_sample(sample, rows.space, effort, generator)))
        found.append(record.centers)
    return found


def has_sparse_structure(
    few: Points, rivals: list[Rows], space: Space, generator: np.random.Generator
) -> bool:
    """Whether the rows split better than they do with their values dealt out among them at random."""
    flat = Space(space.feature_names, sparse=True)
    rows = space.coordinates(few.rows)
    order = generator.permutation(len(rows.values))
    # A column that lands twice in a row keeps one value, or the row would stand out.
    places, firsts = np.unique(rows.owners * rows.shape[1] + rows.columns[order], return_index=True)
    starts = places.searchsorted(np.arange(len(rows) + 1) * rows.shape[1])
    shuffled = canonical(starts, places % rows.shape[1], rows.values[order[firsts]], rows.shape[1])

    def explained(cloud: SparseRows, k: int) -> float:
        points, inertias = Points.of(cloud), []
        for count in 1, min(k, len(cloud)):
            centers = search_sample(
                points, flat, SparseEffort(count, len(cloud), len(cloud.values), 1e-3), generator
            )
            inertias.append(flat.backend.nearest(points, flat.backend.pack(centers))[1].sum())
        return float(1 - inertias[1] / inertias[0]) if inertias[0] else 0.0

    ks = sorted({len(centers) for centers in rivals})
    return any(explained(rows, k) > _STRUCTURE * explained(shuffled, k) for k in ks)
