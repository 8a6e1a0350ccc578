"""The textbook algorithm in float64, with no care for speed, and data to try it on."""

import math
from fractions import Fraction

import numpy as np


def squared_distances(rows, centers):
    return np.stack([((np.asarray(rows, float) - center) ** 2).sum(axis=1) for center in centers], axis=1)


def nearest(rows, centers):
    return squared_distances(rows, centers).argmin(axis=1)


def inertia(rows, centers, weights=1.0):
    return math.fsum(squared_distances(rows, centers).min(axis=1) * weights)


def exact_mean(rows, weights):
    """Rounded once, from rational arithmetic."""
    weights = [Fraction(float(weight)) for weight in weights]
    sums = [sum(Fraction(float(x)) * w for x, w in zip(column, weights, strict=True)) for column in rows.T]
    return np.array([float(total / sum(weights)) for total in sums])


def lloyd(rows, start, weights=None, tol=0.0, max_iter=300):
    """Centres, labels and the number of iterations; None if a cluster runs empty."""
    rows, centers = np.asarray(rows, float), np.array(start, float)
    weights = np.ones(len(rows)) if weights is None else weights
    for iteration in range(1, max_iter + 1):  # noqa: B007
        labels, shifts = nearest(rows, centers), []
        for j, old in enumerate(centers.copy()):
            own, own_weights = rows[labels == j], weights[labels == j]
            if not own_weights.sum():
                return None
            sums = [math.fsum(column * own_weights) for column in own.T]
            centers[j] = own[0] if len(own) == 1 else np.array(sums) / math.fsum(own_weights)
            spread = inertia(own, [old], own_weights)
            shifts.append(own_weights.sum() * ((centers[j] - old) ** 2).sum() / spread if spread else 0)
        if np.mean(shifts) <= tol:
            break
    return centers, nearest(rows, centers), iteration


def blobs(n_rows, n_features, k, spread=1.0, seed=0, dtype=np.float32):
    generator = np.random.default_rng(seed)
    centers = generator.normal(size=(k, n_features)) * 3
    rows = centers[generator.integers(k, size=n_rows)] + generator.normal(size=(n_rows, n_features)) * spread
    return rows.astype(dtype)


def bits(model):
    """All that must repeat exactly."""
    return model.cluster_centers_.tobytes(), model.inertia_, model.cluster_sizes_.tolist(), model.history_


def write_parquet(path, rows, row_group_size=None, **extra):
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {f"x{i}": np.ascontiguousarray(column) for i, column in enumerate(rows.T)}
    pq.write_table(pa.table(columns | extra), path, row_group_size=row_group_size)
    return path
