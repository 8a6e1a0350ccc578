"""Picks the way to rank, and lays out the centres and the room for it."""

import numpy as np

from daskkm.backends.dense.ranking.by_groups import Leaders, rank_by_groups
from daskkm.backends.dense.ranking.by_tiles import PER_SCAN, rank_by_tiles
from daskkm.backends.dense.ranking.lists import Lists
from daskkm.backends.dense.scans.coarse import with_coarse
from daskkm.backends.dense.scans.panels import Panels, Quantizer, pack
from daskkm.backends.dense.scans.workspace import Workspace
from daskkm.backends.exact.distance import Points, aligned_zeros, distances_to_own
from daskkm.backends.ranking import ROOM_BYTES
from daskkm.simd.vectors import LANES

_MOST_IN_TILES = 1024  # centres; the tags of more would blur their scores
_WORK_FOR_INTEGERS = 16_000  # k × (d + 4), from which a scan of groups in int16 beats tiles in float32
_GROUPS_PER_RANK, _MOST_GROUPS = 16, 256  # so that two of a row's nearest centres seldom share a group
_LARGEST_GROUP = 4096  # as each bit of a tag is lost to the score
_WORK_PER_GROUP = 128  # the fewest vector operations that repay finding a group's leader


class DenseRanker:
    def __init__(self, centers: np.ndarray, scales: np.ndarray, n: int) -> None:
        k, n_features = centers.shape
        quantizer, n_panels = Quantizer.around(centers, scales), -(-k // LANES)
        integers_pay = quantizer.paired and k * (n_features + 4) >= _WORK_FOR_INTEGERS
        self._n, self._by_tiles = n, k <= _MOST_IN_TILES and not integers_pay
        if self._by_tiles:
            quantizer, size = quantizer._replace(paired=False), n_panels * LANES
        else:
            n_groups = min(_GROUPS_PER_RANK * n, _MOST_GROUPS)
            worthwhile = -(-2 * _WORK_PER_GROUP // (n * (n_features + 4)))
            size = min(max(-(-n_panels // n_groups), worthwhile) * LANES, _LARGEST_GROUP)
        self._panels = _regrouped(with_coarse(pack(centers, scales, quantizer=quantizer)), size)

    def labels(self, points: Points) -> np.ndarray:
        panels, n, work = self._panels, self._n, Workspace.of(self._panels.n_features)
        size = max(LANES, min(work.size, ROOM_BYTES // (24 * (n + panels.n_groups)) // LANES * LANES))
        work, width = work._replace(size=size), size + LANES
        lists = Lists(np.empty((len(points.rows), n), np.uint32), np.empty((size, n)), _floats(width))
        if self._by_tiles:
            rank_by_tiles(points, panels, work, _floats(PER_SCAN * (n // PER_SCAN + 1), width), lists)
            return lists.labels
        scanned = panels.coarsened() if panels.coarse.values.size else panels
        staged = np.empty_like(work.staged) if scanned.in_fours else work.staged
        groups = panels.n_groups
        leaders = Leaders(_floats(groups, width), _floats(2, groups, width), _floats(n, width), staged)
        rank_by_groups(points, panels, scanned, work, leaders, lists)
        return lists.labels

    def nearest(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        labels, panels = self.labels(points), self._panels
        squares = np.empty(labels.shape[::-1])
        for own, out in zip(labels.T, squares, strict=True):
            distances_to_own(points, np.ascontiguousarray(own), panels.centers, panels.scales, out)
        return labels, np.ascontiguousarray(squares.T)


def _regrouped(panels: Panels, size: int) -> Panels:
    """For scans that keep no bounds, and so need only the tags to fit the groups."""
    mask = 2 ** (size - 1).bit_length() - 1
    error = panels.tag_error + (mask - panels.tag_mask) * float(np.finfo(np.float32).eps)
    n_groups = -(-len(panels.centers) // size)
    return panels._replace(group_size=size, n_groups=n_groups, tag_mask=mask, tag_error=error)


def _floats(*shape: int) -> np.ndarray:
    return aligned_zeros(shape, np.float32)
