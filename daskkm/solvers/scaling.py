"""What each column is shifted and divided by."""

from dataclasses import replace

import numpy as np

from daskkm.engine.statistics import Statistics
from daskkm.model.space import Space
from daskkm.solvers.fence import is_rounding_noise
from daskkm.solvers.quantiles import Quartiles

_NARROWEST_BOX = 2.0**-100  # of a column's range. Scaled by less, its squares could overflow.


def scaled(
    space: Space,
    statistics: Statistics,
    measures: np.ndarray,
    means: np.ndarray,
    spreads: np.ndarray,
    quartiles: Quartiles | None,
) -> Space:
    """By the quartiles if they are given, and else to z-scores. Only the `measures` are scaled."""
    # A constant column keeps its units, unless its rounding noise would then count.
    units = np.where(statistics.least < statistics.greatest, np.maximum(np.abs(means), 1), 1)
    origins, deviations = np.where(measures, means, 0), np.where(spreads > 0, spreads, units)
    if quartiles is not None:
        # A column that is mostly one value has no box. In its own units it could outweigh all others.
        low, origins[measures], high = quartiles
        narrowest = _NARROWEST_BOX * (statistics.greatest - statistics.least)[measures]
        has_box = (high - low > narrowest) & ~is_rounding_noise(low, high)
        deviations[measures] = np.where(has_box, high - low, deviations[measures])
    return replace(space, means=origins, deviations=np.where(measures, deviations, 1))
