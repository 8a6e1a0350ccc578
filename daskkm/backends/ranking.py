"""Each row's few nearest centres, in order. A tie goes to the lowest index."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from daskkm.backends.exact.distance import Points

ROOM_BYTES = 2**22  # the most that a ranker works in, beside its results

_LARGEST_MATRIX = ROOM_BYTES // 16


class Ranker(Protocol):
    def labels(self, points: Points) -> np.ndarray:
        """(rows, n) as uint32, the nearest first."""

    def nearest(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """The same, and the squares of the distances to those centres."""


@dataclass(frozen=True, eq=False)
class MatrixRanker:
    """For any back end: it measures every pair, a few rows at a time."""

    squared_distances: Callable[[Points, Any], np.ndarray]
    centers: Any  # as that function takes them
    k: int
    n: int

    def labels(self, points: Points) -> np.ndarray:
        return self.nearest(points)[0]

    def nearest(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        shape = len(points.rows), self.n
        labels, squares = np.empty(shape, np.uint32), np.empty(shape)
        for chosen in self._slices(len(labels)):
            matrix = self.squared_distances(points.take(chosen), self.centers)
            labels[chosen] = order = matrix.argsort(axis=1, kind="stable")[:, : self.n]
            squares[chosen] = np.take_along_axis(matrix, order, axis=1)
        return labels, squares

    def _slices(self, n_rows: int) -> Iterator[np.ndarray]:
        step = max(1, _LARGEST_MATRIX // self.k)
        return (np.arange(start, min(start + step, n_rows)) for start in range(0, n_rows, step))
