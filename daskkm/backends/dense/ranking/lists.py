"""For each row, a sorted list of the nearest centres found so far, by float64 distances."""

from typing import NamedTuple

import numpy as np
from numba import float32, int64

from daskkm.backends.dense.scans.nearest import ceiling
from daskkm.backends.dense.scans.panels import HUGE, Panels
from daskkm.backends.dense.scans.scores import floor_of, score_one
from daskkm.backends.exact.distance import Points, squared_distance
from daskkm.simd.jit import helper, routine
from daskkm.simd.records import record


@record
class Lists(NamedTuple):
    labels: np.ndarray  # (rows, n): the result
    squares: np.ndarray  # (slots, n), for the rows of one batch
    reaches: np.ndarray  # per slot: no centre beyond this distance can enter the list


@helper
def clear(lists: Lists, i: int, slot: int) -> None:
    lists.reaches[slot] = np.inf
    for rank in range(lists.labels.shape[1]):
        lists.labels[i, rank], lists.squares[slot, rank] = 2**32 - 1, np.inf


@routine
def offer(
    points: Points,
    panels: Panels,
    lists: Lists,
    i: int,
    slot: int,
    staged: np.ndarray,
    places: tuple[int, int],
) -> None:
    """Let a range of centres into the list of row i, which is `staged`, if they belong there."""
    labels, squares = lists.labels[i], lists.squares[slot]
    has_scores = staged[panels.values.shape[1]] < float32(HUGE / 16)  # Further out, they may overflow.
    for j in range(places[0], min(places[1], len(panels.centers))):
        if floor_of(score_one(panels, j, staged, int64(0))) <= lists.reaches[slot]:
            _insert(labels, squares, j, squared_distance(points, i, panels.centers, j, panels.scales))
            if has_scores:
                lists.reaches[slot] = ceiling(squares[len(squares) - 1], panels)


@helper
def _insert(labels: np.ndarray, squares: np.ndarray, label: int, square: float) -> None:
    """A centre that is on the list already stays there once."""
    rank = len(labels)
    while rank and (square < squares[rank - 1] or (square == squares[rank - 1] and label < labels[rank - 1])):
        rank -= 1
    if rank < len(labels) and not (rank and labels[rank - 1] == label):
        for later in range(len(labels) - 1, rank, -1):
            labels[later], squares[later] = labels[later - 1], squares[later - 1]
        labels[rank], squares[rank] = label, square
