"""A model of centres from elsewhere. It has seen no rows."""

from typing import Any

import numpy as np

from daskkm.io.columns.features import listing
from daskkm.io.opening import open_source
from daskkm.model.fitted import Model
from daskkm.model.settings import Settings
from daskkm.model.space import LARGEST_VALUE, Space
from daskkm.sparse_rows import stored_values


def model_of_centers(centers: Any, metric: Any, missing: str) -> Model:
    """`centers` is an array, or a table whose columns name the features."""
    source = open_source(centers, flat=True)
    source = source.densified() if callable(metric) else source
    if not source.in_memory:
        raise ValueError(
            "The centres must be in memory, as an array or a frame. For a file, use daskkm.load."
        )
    if not source.schema.is_plain:
        others = [feature.column for feature in source.schema.features if not feature.is_plain]
        raise ValueError(f"Centres must be numbers, and these columns are not: {listing(others)}.")
    if missing == "impute":
        raise ValueError('missing="impute" cannot be combined with from_centers: only a fit learns medians.')
    (chunk,) = source.chunks().chunks
    values = np.concatenate([block.rows for block in chunk.blocks(0, chunk.n_rows, 2**12)])
    values = values if source.sparse else values.astype(float)
    k = len(values)
    settings = Settings(k, values, metric=metric, missing=missing)
    if not np.abs(stored_values(values)).max(initial=0) <= LARGEST_VALUE:
        raise ValueError(f"A centre holds a value that is null, NaN, infinite or beyond ±{LARGEST_VALUE:g}.")
    space = Space(source.schema.names, metric, missing, sparse=source.sparse)
    if space.cosine and not values.any(axis=1).all():
        raise ValueError("A centre is a zero vector, which has no direction.")
    values = space.as_centers(values)
    return Model(
        source.schema,
        space,
        source.named,
        values,
        sizes=np.zeros(k, np.int64),
        weights=np.zeros(k),
        inertias=np.zeros(k),
        spreads=np.empty(0) if source.sparse else values.std(axis=0),
        history=[],
        converged=True,
        n_passes=0,
        n_missing=0,
        n_outliers=0,
        n_imputed=0,
        seed=0,
        settings=settings.described(),
    )
