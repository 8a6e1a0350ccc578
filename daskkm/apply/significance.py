"""Whether two sets of rows differ by more than chance, and by enough to matter."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

FALSE_ALARMS = 1e-4  # the chance that any of a call's tests finds noise significant
LEAST_SHARE = 0.005  # A share that changes by less does not matter, however large the factor.

_LARGE_CHANGE, _LARGE_ODDS = 0.1, 2.0


class Shares(NamedTuple):
    """Shares of so many rows. Either may be an array."""

    shares: ArrayLike
    n_rows: ArrayLike


class Judge:
    """Chernoff's bound holds each of `n_tests` to its part of `FALSE_ALARMS`."""

    def __init__(self, n_tests: int) -> None:
        self._threshold = 2 * math.log(2 * n_tests / FALSE_ALARMS)

    def mean_differs(self, change: np.ndarray, deviation: np.ndarray, n_then: int, n_now: int) -> np.ndarray:
        return np.abs(change) > deviation * math.sqrt(self._threshold * (1 / n_then + 1 / n_now))

    def share_differs(self, then: Shares, now: Shares, least: float = LEAST_SHARE) -> np.ndarray:
        """By the G-test. A change matters if it is of ten points, or if the odds double or halve."""
        p, m, q, n = (np.asarray(values, float) for values in (*then, *now))
        p, q = p.clip(0, 1), q.clip(0, 1)
        pooled = (p * m + q * n) / np.maximum(m + n, 1)
        is_significant = 2 * (m * _divergence(p, pooled) + n * _divergence(q, pooled)) > self._threshold
        low, high = np.minimum(p, q), np.maximum(p, q)
        is_multiple = (high * (1 - low) >= _LARGE_ODDS * low * (1 - high)) & (high - low >= least)
        return np.asarray(is_significant & (is_multiple | (high - low >= _LARGE_CHANGE)))

    def share_rose(self, then: Shares, now: Shares, least: float = LEAST_SHARE) -> np.ndarray:
        return np.asarray(self.share_differs(then, now, least) & np.greater(now.shares, then.shares))


def _divergence(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Kullback and Leibler's, between two coins."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(sum(np.where(a > 0, a * np.log(a / b), 0) for a, b in ((p, q), (1 - p, 1 - q))))
