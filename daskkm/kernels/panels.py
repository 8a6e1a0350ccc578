"""Centres laid out for the float32 scan: in groups of neighbours, one centre to a vector lane."""

import math
from typing import NamedTuple

import numpy as np

from daskkm.kernels.distance import padded
from daskkm.kernels.jit import kernel
from daskkm.kernels.simd import LANES

# Float32 squares overflow soon after this. Rows and centres that lie further out are compared in float64.
HUGE = 2.0**98
TINY = 2.0**-100  # covers whatever float32 loses to underflow

_FEATURES_PER_BOUND = 64  # the least work in a group that repays keeping a bound for it
_LARGEST_GROUP = 4096  # a centre's place in its group takes up to 12 low bits of its score


class Panels(NamedTuple):
    centers: np.ndarray  # (k, padded d) float64
    scales: np.ndarray  # per column
    origin: np.ndarray  # the float32 scan sees (x − origin) × scales × unit
    unit: float
    error: float  # bounds a score's rounding error, as a share of |x|² + |c|²
    group_size: int
    n_groups: int
    labels: np.ndarray  # the centre at each place; k fills the last panel
    ranks: np.ndarray  # per centre: a tie goes to the lowest
    groups: np.ndarray  # the group of each centre
    values: np.ndarray  # (panels, d, LANES) float32: −2c
    norms: np.ndarray  # per place, float32: |c|² less its share of the error
    slack: np.ndarray  # per centre, float32: its part in how far a score may fall short
    tags: np.ndarray  # int32 0, 1, 2, ...


def group_size(k: int, n_features: int) -> int:
    """Centres that share one lower bound per row. A row's bounds never take much more room than the row."""
    n_panels = -(-k // LANES)
    worthwhile = -(-_FEATURES_PER_BOUND // (n_features + 4)) * 16 // LANES
    affordable = -(-n_panels // max(16, n_features // 2))
    return min(max(worthwhile, affordable) * LANES, n_panels * LANES, _LARGEST_GROUP)


def count_groups(k: int, n_features: int) -> int:
    return -(-k // group_size(k, n_features))


def arrange(centers: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """An order of the centres that puts neighbours in the same group. It bears on speed alone."""
    size = group_size(*centers.shape)

    def bisect(members: np.ndarray) -> list[np.ndarray]:
        if len(members) <= size:
            return [members]
        offsets = centers[members] * scales
        offsets -= offsets.mean(axis=0)
        axis = offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()]
        for _ in range(3):  # power iteration towards the main axis; einsum wakes no BLAS threads
            heights = np.einsum("ij,j->i", offsets, axis / (np.abs(axis).max() or 1.0))
            axis = np.einsum("i,ij->j", heights, offsets)
        members = members[heights.argsort()]
        half = -(-len(members) // size) // 2 * size
        return bisect(members[:half]) + bisect(members[half:])

    return np.concatenate(bisect(np.arange(len(centers), dtype=np.int32)))


def pack(
    centers: np.ndarray, scales: np.ndarray, order: np.ndarray | None = None, ranks: np.ndarray | None = None
) -> Panels:
    """Lay out centres in the given order or, for a scan that keeps no bounds, in the fewest groups."""
    k, n_features = centers.shape
    n_places = k + -k % LANES
    size = min(n_places, _LARGEST_GROUP) if order is None else group_size(k, n_features)
    labels = np.full(n_places, k, np.uint32)
    labels[:k] = np.arange(k) if order is None else order

    # Rounding grows with distance from the origin, so it goes to a median, which far centres do not move.
    few = np.sort(centers[:: -(-k // 15)], axis=0)
    origin = few[len(few) // 2]
    spread = ((few[len(few) * 3 // 4] - few[len(few) // 4]) * scales).max()
    unit = 2.0 ** (-32 * round(max(math.frexp(spread)[1], -900) / 32))

    panels = Panels(
        centers=padded(centers),
        scales=padded(scales),
        origin=padded(origin),
        unit=unit,
        error=(2 * n_features + 12) * 2.0**-24,
        group_size=size,
        n_groups=-(-k // size),
        labels=labels,
        ranks=np.arange(k) if ranks is None else ranks,
        groups=np.zeros(k + 1, np.uint32),
        values=aligned_zeros(n_places * n_features).reshape(-1, n_features, LANES),
        norms=np.full(n_places, HUGE, np.float32),
        slack=np.full(k + 1, np.inf, np.float32),
        tags=np.arange(size, dtype=np.int32),
    )
    _fill(panels)
    return panels


def aligned_zeros(size: int) -> np.ndarray:
    """Float32 zeros that start on a cache line: a vector that straddles two loads at half speed."""
    spare = np.zeros(size + 16, np.float32)
    start = -spare.__array_interface__["data"][0] % 64 // 4
    return spare[start : start + size]


@kernel
def _fill(panels: Panels) -> None:
    for place in range(len(panels.centers)):
        label = panels.labels[place]
        panels.groups[label] = place // panels.group_size
        center, panel, lane = panels.centers[label], panels.values[place // LANES], place % LANES
        norm = 0.0
        for f in range(len(panel)):
            value = (center[f] - panels.origin[f]) * panels.scales[f] * panels.unit
            panel[f, lane] = -2 * value
            norm += value * value
        if norm < 4 * HUGE:
            panels.norms[place] = norm * (1 - panels.error) - TINY
            panels.slack[label] = 2 * (norm * panels.error + TINY)
        else:  # It keeps the score HUGE, a lower bound for any row that the scan accepts.
            for f in range(len(panel)):
                panel[f, lane] = 0.0
