"""The rows nearest a border between clusters, which are all that a streamed shard keeps in memory."""

from typing import NamedTuple

import numpy as np

from daskkm.kernels.bounds import DOWN, Bounds
from daskkm.kernels.distance import Points

_KEPT_WHEN_FULL = 0.85
_PROBES = 4096
_WORKING_BYTES = 12  # per row, for listing suspects and moves


class Segment(NamedTuple):
    points: Points
    bounds: Bounds

    @property
    def n_rows(self) -> int:
        return len(self.points.rows)

    def gaps(self, span: slice) -> np.ndarray:
        """How much further than its own centre every other centre is from each row, at least."""
        return np.asarray(self.bounds.lower[:, span].min(axis=0) * DOWN - self.bounds.upper[span])

    def by_row(self) -> list[np.ndarray]:
        """Every array that has an entry for each row, with the rows on its first axis."""
        return [*(array for array in self.points if array.size), *self.bounds[:2], *self.bounds.lower]


class Border:
    """Collects the rows with the smallest gaps in one buffer, so that no memory is lost to fragments."""

    def __init__(self, like: Segment, room: int) -> None:
        self.margin = np.inf  # every row that was left out has a larger gap
        row_bytes = sum(array[:1].nbytes for array in like.by_row()) + _WORKING_BYTES
        capacity = max(1, min(room // row_bytes, 2**31))
        arrays = (np.empty((capacity if a.size else 0, *a.shape[1:]), a.dtype) for a in like.points)
        self._buffer = Segment(Points(*arrays), Bounds.blank(capacity, len(like.bounds.lower)))
        self._filled, self._step = 0, like.n_rows
        self.nbytes = capacity * row_bytes

    def segment(self) -> Segment:
        return Segment(
            Points.of(*(array[: self._filled] for array in self._buffer.points)), self._buffer.bounds
        )

    def offer(self, segment: Segment) -> None:
        gaps = segment.gaps(slice(segment.n_rows))
        while self._filled + len(near := np.flatnonzero(gaps <= self.margin)) > self._buffer.n_rows:
            stride = 1 + (self._filled + len(near)) // _PROBES
            self._narrow(
                np.concatenate([self._buffer.gaps(slice(0, self._filled, stride)), gaps[near[::stride]]])
            )
        self._append(segment, near)

    def _narrow(self, probes: np.ndarray) -> None:
        # Strictly below the cut, so that rows with equal gaps cannot fill the buffer for good.
        cut = np.nextafter(np.sort(probes)[int(len(probes) * _KEPT_WHEN_FULL)], np.float32(-np.inf))
        self.margin = cut if cut > 0 else np.nan  # NaN keeps no row, and covers no move.
        filled, self._filled = self._filled, 0
        for start in range(0, filled, step := max(self._step, _PROBES)):
            gaps = self._buffer.gaps(slice(start, min(start + step, filled)))
            self._append(self._buffer, start + np.flatnonzero(gaps <= self.margin))

    def _append(self, source: Segment, indices: np.ndarray) -> None:
        for target, array in zip(self._buffer.by_row(), source.by_row(), strict=True):
            target[self._filled : self._filled + len(indices)] = array.take(indices, axis=0)
        self._filled += len(indices)
