"""The fence that tells wild values from a column's ordinary ones."""

import numpy as np

_TAIL = 0.01  # of the rows lie beyond each of the two percentiles that the fence is measured from
_SPARSE_TAIL = 0.1  # but at most this share of those that differ from the column's median
_WIDTHS = 3.0
_CROWD, _FEWEST_IN_A_CROWD = 0.0025, 3  # rows just beyond a fence, which show that it cuts through a tail
_NONE = np.finfo(np.float64).max / 2


def fence_around(values: np.ndarray, measures: np.ndarray) -> np.ndarray:
    """(2, d): each measure's least and greatest value that is no outlier, judged by a sample of rows."""
    fence = np.repeat([[-_NONE], [_NONE]], len(measures), axis=1)
    if measures.any():
        fence[:, measures] = _fence(values if measures.all() else values[:, measures])
    return fence


def _fence(values: np.ndarray) -> np.ndarray:
    """Wild values lie apart from the rest. Long tails do not, and over many columns they would put a value of
    most rows outside. So the fence doubles its distance for as long as that takes in a crowd of rows.
    """
    halves = (values[::2], values[1::2]) if len(values) > 1 else (values, values)
    # Each half is held against the other's percentiles, as rows outside the sample will be.
    excess = np.concatenate([_excess(half, *_percentiles(other)) for half, other in (halves, halves[::-1])])
    widths, crowd = _WIDTHS, max(_CROWD * len(excess), _FEWEST_IN_A_CROWD)
    while np.count_nonzero((excess > widths) & (excess <= 2 * widths)) > crowd:
        widths *= 2
    low, high = _percentiles(values)
    reach = np.where(high > low, widths * (high - low), _NONE)
    return np.array([low - reach, high + reach])


def is_rounding_noise(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Whether these values differ only as 0.3 does from 0.1 + 0.2. The type that holds them has no say."""
    size = np.maximum(np.abs(low), np.abs(high))
    with np.errstate(over="ignore"):
        were_float32 = (low.astype(np.float32) == low) & (high.astype(np.float32) == high)
    are_counts = (low % 1 == 0) & (high % 1 == 0) & (size < 2**53)
    return (low < high) & (high - low <= size * np.where(were_float32, 2.0**-20, 2.0**-44)) & ~are_counts


def _percentiles(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Equal for a column that has no fence."""
    ranked = np.sort(np.ascontiguousarray(values.T), axis=1)
    low, high = (_quantile(ranked, np.full(len(ranked), share)) for share in (_TAIL, 1 - _TAIL))
    is_flat = (low == high) | is_rounding_noise(low, high)
    tail = np.minimum(_TAIL, _SPARSE_TAIL * (ranked != ranked[:, [len(values) // 2]]).mean(axis=1))
    return np.where(is_flat, low, _quantile(ranked, tail)), np.where(
        is_flat, low, _quantile(ranked, 1 - tail)
    )


def _quantile(ranked: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """One for each line, at that line's own share."""
    places, lines = shares * (ranked.shape[1] - 1), np.arange(len(ranked))
    below, above = (ranked[lines, to(places).astype(int)].astype(np.float64) for to in (np.floor, np.ceil))
    return below + (above - below) * (places % 1)


def _excess(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """For each row, by how many widths its furthest value lies beyond the percentiles."""
    widths = np.where(high > low, high - low, np.inf)
    with np.errstate(over="ignore"):
        return (np.maximum(values - high, low - values) / widths).max(axis=1)
