"""The distribution of each column in a model's fitted rows, to hold new rows against."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

LEVELS = np.array([0, 0.01, 0.05, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.95, 0.99, 1])
MOST_COLUMNS = 4096  # Wider rows have no baseline, as it would outweigh their centres.


class Baseline(NamedTuple):
    """The quantiles of each encoded column that is no category. A fit has them without a pass of its own."""

    quantiles: np.ndarray  # (LEVELS, columns)
    n_rows: np.ndarray  # for each level: of how many rows it is the quantile

    @classmethod
    def of(cls, sampled: np.ndarray, n_sampled: int, extremes: np.ndarray | None, n_rows: int) -> Baseline:
        """From a sample's `quantiles_of` and, if they are known, the least and greatest of all rows."""
        quantiles, counts = sampled.copy(), np.full(len(LEVELS), n_sampled)
        if extremes is not None:
            quantiles[[0, -1]], counts[[0, -1]] = extremes, n_rows
        return cls(quantiles, counts)

    @classmethod
    def from_facts(cls, facts: list[Any] | None, n_columns: int) -> Baseline | None:
        """From a model file's JSON."""
        if facts is None:
            return None
        quantiles, n_rows = (np.array(values, float) for values in facts)
        is_whole = quantiles.shape == (len(LEVELS), n_columns) and n_rows.shape == LEVELS.shape
        if not (is_whole and np.isfinite(quantiles).all() and (n_rows >= 1).all()):
            raise ValueError("it has an impossible baseline")
        return cls(quantiles, n_rows.astype(np.int64))


def quantiles_of(ranked: np.ndarray) -> np.ndarray:
    """At `LEVELS`, from columns that are each sorted."""
    return ranked[np.rint(LEVELS * (len(ranked) - 1)).astype(int)].astype(np.float64)
