"""What follows from the clusters' totals, about each cluster and each column."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from daskkm.model.fitted import Model

_ROUNDING = 2.0**-50
_LONGEST_VECTOR, _MOST_SCALARS = 12, 64  # that are not taken for an embedding


class Moments(NamedTuple):
    """Of each encoded column. Nothing is squared in the column's own units, which may be very small."""

    means: np.ndarray
    deviations: np.ndarray
    offsets: np.ndarray  # (k, d): each cluster's mean, less that of all rows
    between: np.ndarray  # the part of the deviation that lies between the clusters

    @classmethod
    def of(cls, model: Model) -> Moments:
        shares, means = model.weights / (model.weights.sum() or 1), cluster_means(model)
        origin = means[shares.argmax()]
        offsets = means - origin
        offsets[np.abs(offsets) <= _ROUNDING * np.abs(origin)] = 0  # A constant column stays at exactly 0.
        middle = shares @ offsets
        offsets -= middle
        units = np.abs(offsets).max(axis=0)
        between = units * np.sqrt(shares @ (offsets / np.where(units > 0, units, 1)) ** 2)
        means, shares = origin + middle, (origin + middle).clip(0, 1)
        # A sample can miss the far rows that the centres know of, and a category's rare values.
        spreads = np.where(model.schema.gappy, model.spreads, np.sqrt(shares * (1 - shares)))
        return cls(means, np.maximum(spreads, between), offsets, between)


def legible(model: Model) -> np.ndarray:
    """Which numbers in a row mean something to a reader. The dimensions of an embedding do not."""
    features = model.schema.features
    is_embedding = model.schema.is_plain and len(features) > _MOST_SCALARS
    is_embedding &= model.space.cosine or not model.named
    return model.schema.spread([not is_embedding and (f.width or 1) <= _LONGEST_VECTOR for f in features])


def mean_costs(model: Model) -> np.ndarray:
    """For each cluster, the mean squared distance to its centre, or the mean of 1 − cos. NaN if empty."""
    return model.inertias / np.where(model.weights > 0, model.weights, np.nan)


def cluster_means(model: Model) -> np.ndarray:
    """The centres, except under cosine: a mean of unit vectors is as long as their mean cosine to it."""
    if not model.space.cosine:
        return model.centers
    return model.centers * (1 - np.nan_to_num(mean_costs(model)))[:, None]
