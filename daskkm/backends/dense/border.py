"""The rows nearest a border between clusters, which are all that a streamed shard keeps in memory."""

from typing import NamedTuple

import numpy as np

from daskkm.backends.dense.scans.bounds import DOWN, Bounds, Drift
from daskkm.backends.dense.scans.panels import Panels
from daskkm.backends.exact.distance import Points, distances_to_all

_KEPT_WHEN_FULL = 0.9
_PROBES = 4096
_WORKING_BYTES = 12  # per row: its lifetime while collecting, and then the list of moves
_N_SWIFT = 8  # centres that get a pace of their own
_LEAST_PACE = 0.3  # of the mean move, since a centre at rest may start again


class BoundedRows(NamedTuple):
    points: Points
    bounds: Bounds
    staged: np.ndarray | None = None  # the rows as the scan reads them, if there is room

    @property
    def n_rows(self) -> int:
        return len(self.points.rows)

    def by_row(self) -> list[np.ndarray]:
        """Every array that has an entry for each row, with the rows on its first axis."""
        return [*(array for array in self.points if array.size), *self.bounds[:2], *self.bounds.lower]


class Forecast:
    """How fast each centre may move from here. It is only a guess: a wrong one costs a pass, no more.

    A row's lifetime is how long its label is sure to last, if no centre exceeds its pace.
    """

    def __init__(self, panels: Panels, earlier_centers: np.ndarray | None) -> None:
        self._panels = panels
        k = len(panels.centers)
        moves = np.zeros(k) if earlier_centers is None else _moves(earlier_centers, panels)
        is_telling = 0 < moves.max() < np.inf
        paces = moves / moves.mean() + _LEAST_PACE if is_telling else np.ones(k)
        self._slow_pace = np.sort(paces)[-_N_SWIFT - 1 :][0]
        self._paces = np.maximum(paces, self._slow_pace)
        self._swift = np.flatnonzero(paces > self._slow_pace)

    def shorter_lived(self, part: BoundedRows, span: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose label may not outlast `span`, and their lifetimes."""
        labels, upper, lower = (array[..., : part.n_rows] for array in part.bounds)
        gaps = lower.min(axis=0) * DOWN - upper
        near = np.flatnonzero(gaps * DOWN <= span * 2 * self._paces.max())
        labels, upper = labels[near], upper[near]
        paces = self._paces[labels]
        lifetimes = gaps[near] / (paces + self._slow_pace)
        if len(self._swift):
            panels, n_features = self._panels, part.points.rows.shape[1]
            centers = panels.centers[self._swift, :n_features]
            squares = distances_to_all(part.points.take(near), centers, panels.scales)
            for j, distances in zip(
                self._swift, np.sqrt(squares.T) * (panels.unit * float(DOWN)), strict=True
            ):
                caught = (distances - upper) / (paces + self._paces[j])
                np.minimum(lifetimes, caught, out=lifetimes, where=labels != j)
        lifetimes = np.minimum(lifetimes, 1e30).astype(np.float32)
        return near[lifetimes <= span], lifetimes[lifetimes <= span]

    def covers(self, panels: Panels, span: float) -> bool:
        """Whether, at these centres, every label with a lifetime above `span` still holds."""
        # A row changes sides only if its own centre and one other have together used up their allowance.
        excess = _moves(self._panels.centers, panels) - self._paces * (float(span) * float(DOWN) ** 2)
        return bool(np.sort(excess)[-2:].sum() < 0)


def _moves(old_centers: np.ndarray, panels: Panels) -> np.ndarray:
    return Drift.between(old_centers, panels).by_center.astype(np.float64)


class Border:
    """Collects the shortest-lived rows in one buffer, so that no memory is lost to fragments."""

    def __init__(self, like: BoundedRows, room: int, forecast: Forecast) -> None:
        self.span = np.inf  # every row that was left out has a longer lifetime
        row_bytes = sum(array[:1].nbytes for array in like.by_row()) + _WORKING_BYTES
        capacity = max(1, min(room // row_bytes, 2**31))
        arrays = (np.empty((capacity if a.size else 0, *a.shape[1:]), a.dtype) for a in like.points)
        self._buffer = BoundedRows(Points(*arrays), Bounds.blank(capacity, len(like.bounds.lower)))
        self._lifetimes = np.empty(capacity, np.float32)
        self._forecast, self._filled, self._step = forecast, 0, max(like.n_rows, _PROBES)
        self.nbytes = capacity * row_bytes

    def part(self) -> BoundedRows:
        return BoundedRows(
            Points.of(*(array[: self._filled] for array in self._buffer.points)), self._buffer.bounds
        )

    def offer(self, part: BoundedRows) -> None:
        near, lifetimes = self._forecast.shorter_lived(part, self.span)
        while self._filled + len(near) > self._buffer.n_rows:
            stride = 1 + (self._filled + len(near)) // _PROBES
            self._narrow(np.concatenate([self._lifetimes[: self._filled : stride], lifetimes[::stride]]))
            near, lifetimes = near[lifetimes <= self.span], lifetimes[lifetimes <= self.span]
        self._append(part, near, lifetimes)

    def _narrow(self, probes: np.ndarray) -> None:
        # Strictly below the cut, so that rows with equal lifetimes cannot fill the buffer for good.
        cut = np.nextafter(np.sort(probes)[int(len(probes) * _KEPT_WHEN_FULL)], np.float32(-np.inf))
        self.span = cut if cut > 0 else np.nan  # NaN keeps no row, and covers no move.
        filled, self._filled = self._filled, 0
        for start in range(0, filled, self._step):
            kept = start + np.flatnonzero(self._lifetimes[start:filled][: self._step] <= self.span)
            self._append(self._buffer, kept, self._lifetimes[kept])

    def _append(self, source: BoundedRows, indices: np.ndarray, lifetimes: np.ndarray) -> None:
        free = slice(self._filled, self._filled + len(indices))
        for target, array in zip(self._buffer.by_row(), source.by_row(), strict=True):
            target[free] = array.take(indices, axis=0)
        self._lifetimes[free], self._filled = lifetimes, free.stop
