"""Lloyd's algorithm. The same loop serves threads and clusters, memory and disk, a sample and the whole."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.means import ClusterSums
from daskkm.backends.interface import Packed
from daskkm.engine.rows import ShardedRows
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.sparse_rows import Rows, SparseRows

# Inertia is a difference of sums about the anchors. Past this ratio it has lost too many digits.
_MOST_CANCELLATION = 2.0**16
_MOST_RENUMBERINGS = 32
# Normalising and users' metrics round, so a row this near a centre is that centre.
ROUNDING_SQUARED = 1e-28


class Solution(NamedTuple):
    """Centres, what their clusters add up to, and how the loop got there."""

    centers: np.ndarray
    anchors: np.ndarray  # earlier centres, from which the shards measure their rows
    ranks: np.ndarray  # the number that each cluster will go by; a tie goes to the lowest
    history: np.ndarray  # per iteration: inertia and shift
    converged: bool
    sizes: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    inertias: np.ndarray
    prices: np.ndarray = np.empty(0)  # if the sizes are bounded

    @property
    def inertia(self) -> float:
        return float(self.inertias.sum())


def lloyd(
    rows: ShardedRows,
    start: np.ndarray,
    tol: float,
    max_iter: int,
    checkpoint: Checkpoint,
    *,
    largest_first: bool = False,
    spare_last_move: bool = False,
    on_iteration: Callable[[Solution], None] | None = None,
) -> Solution:
    assign = _Assigner(rows, largest_first)
    now = checkpoint.recall(Solution) or checkpoint.note(assign(start))
    while not now.converged and len(now.history) < max_iter:
        centers = rows.space.as_centers(now.means)
        relocated = relocate_empty(rows, centers, now)
        shift = shift_of(rows.space.backend.squared_moves(now.centers, centers), now)
        converged = shift <= tol and not relocated
        if not (converged and spare_last_move):
            now = assign(centers, now)
        history = np.append(now.history, [[now.inertia, shift]], axis=0)
        now = checkpoint.note(now._replace(history=history, converged=converged))
        if on_iteration:
            on_iteration(now)
    # The last assignment may have changed the clusters' order, and with it the way that ties fall.
    for _ in range(_MOST_RENUMBERINGS * largest_first):
        if (assign.ranks(now) == now.ranks).all():
            break
        now = assign(now.centers, now)
    return now


def shift_of(squared_moves: np.ndarray, before: Solution) -> float:
    """The centres' moves, each against its own cluster's spread."""
    gains = before.weights * squared_moves
    return float(
        np.divide(gains, before.inertias, out=np.zeros(len(gains)), where=before.inertias > 0).mean()
    )


def relocate_empty(rows: ShardedRows, centers: np.ndarray, before: Solution) -> bool:
    """Move the centres of empty clusters, in place, to the rows that the others fit worst."""
    is_empty = before.weights == 0
    if rows.space.cosine:
        is_empty |= ~centers.any(axis=1)  # Its rows cancel out, so it has no direction.
    if not is_empty.any():
        return False
    empty = np.flatnonzero(is_empty)
    others = before.centers if is_empty.all() else centers[~is_empty]
    worst, squares = rows.worst_fitted(others, 2 * len(empty) + 256)
    misfits = worst.points.rows[squares > (0 if rows.space.metric == "euclidean" else ROUNDING_SQUARED)]
    candidates = distinct(rows.space.as_centers(misfits))[: len(empty)]
    centers[empty] = others[[0] * len(empty)]  # for want of distinct rows
    centers[empty[: len(candidates)]] = candidates
    return len(candidates) > 0


def distinct(rows: Rows) -> Rows:
    """Without repeats, in the order of first appearance."""
    firsts: dict[bytes, int] = {}
    plain = rows if isinstance(rows, SparseRows) else rows + 0.0  # which turns −0 into 0
    for i in range(len(rows)):
        firsts.setdefault(plain[i : i + 1].tobytes(), i)
    return rows[list(firsts.values())]


class _Assigner:
    """The assignment step, with what it carries from one iteration to the next."""

    def __init__(self, rows: ShardedRows, largest_first: bool) -> None:
        self._rows, self._largest_first = rows, largest_first
        self._packed: Packed | None = None

    def ranks(self, before: Solution) -> np.ndarray:
        return np.lexsort((before.ranks, -before.weights)).argsort() if self._largest_first else before.ranks

    def __call__(self, centers: np.ndarray, before: Solution | None = None) -> Solution:
        anchors, ranks = (
            (before.anchors, self.ranks(before)) if before else (centers, np.arange(len(centers)))
        )
        self._packed = self._rows.space.backend.pack_moving(centers, ranks, self._packed)
        sums = self._rows.assign(centers, self._packed, anchors)
        if _has_cancelled(sums):
            anchors = centers
            sums = self._rows.assign(centers, self._packed, anchors)
        history, converged = (before.history, before.converged) if before else (np.empty((0, 2)), False)
        return Solution(centers, anchors, ranks, history, converged, *sums[:4])


def _has_cancelled(sums: ClusterSums) -> bool:
    return bool(((sums.costs > _MOST_CANCELLATION * sums.inertia) & (sums.sizes > 1)).any())
