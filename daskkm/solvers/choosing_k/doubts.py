"""Reasons to doubt the best k."""

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.engine.rows import ShardedRows
from daskkm.model.space import Space
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.starts.breathing import improve
from daskkm.solvers.starts.effort import Effort, Stage
from daskkm.solvers.starts.lloyd_sample import LloydSample
from daskkm.solvers.starts.plain import greedy_rows

_REFERENCE_ROWS = 2048
_STRUCTURE = 0.9  # clustered data leaves less than this share of what a single blob leaves unexplained
_NEAR_TIE = 0.02  # of the best merit: either of two scores may be off by half of this
_MOST_NAMED = 5


def has_structure(
    few: Points, rivals: list[np.ndarray], space: Space, generator: np.random.Generator
) -> bool:
    """Whether, at the k of any of these centres, the rows split better than a bell and a box like them."""
    flat = Space(space.feature_names)
    offsets = space.coordinates(few.rows[generator.permutation(len(few.rows))[:_REFERENCE_ROWS]])
    middle = offsets.mean(axis=0)
    offsets -= middle
    lengths = np.linalg.svd(offsets, compute_uv=False)
    along_axes = np.pad(lengths, (0, offsets.shape[1] - len(lengths))) / np.sqrt(len(offsets))
    bell = generator.normal(size=offsets.shape) * along_axes
    box = generator.uniform(-(3**0.5), 3**0.5, offsets.shape) * along_axes

    def unexplained(cloud: np.ndarray, start: np.ndarray | int) -> float:
        points = Points.of(cloud)
        if isinstance(start, int):
            start = greedy_rows(points, start, flat, generator)
        effort, checkpoint = Effort(len(start), cloud.shape[1], len(cloud), 1e-3), Checkpoint()
        sample = LloydSample(ShardedRows.on_driver(points, flat, len(start)), effort, 0, checkpoint)
        return float(
            improve(sample, start, None, effort, Stage.REFINING, checkpoint).inertia / cloud.var(axis=0).sum()
        )

    return bool(lengths.any()) and any(
        unexplained(offsets, space.coordinates(centers) - middle)
        < _STRUCTURE * min(unexplained(bell, len(centers)), unexplained(box, len(centers)))
        for centers in rivals
    )


def doubts(ks: list[int], merits: np.ndarray, is_structured: bool) -> list[str]:
    best, notes = int(merits.argmax()), []
    if not is_structured:
        notes.append(
            "The data shows no cluster structure at these k: it splits no better than a single blob would. "
            "Any k is then only a way to divide it."
        )
    least = merits[best] * (1 - _NEAR_TIE * np.sign(merits[best]))
    if close := [ks[i] for i in np.argsort(-merits, kind="stable")[1:] if merits[i] >= least]:
        named = ", ".join(map(str, sorted(close[:_MOST_NAMED]))) + " and more" * (len(close) > _MOST_NAMED)
        notes.append(
            f"The best k is in a near tie with k = {named}: the scores are within {_NEAR_TIE:.0%}, "
            "so another seed may choose otherwise."
        )
    if len(ks) > 1 and best == len(ks) - 1:
        notes.append(
            f"The best k is the largest tried, at the edge of the range. Try values above {ks[best]}."
        )
    elif len(ks) > 1 and ks[best] > 1 and (merits[:best] == -np.inf).all():
        advice = f"Try values below {ks[best]}." if ks[best] > 2 else "Finer clusters may lie within the two."
        notes.append(f"The best k is the smallest tried, at the edge of the range. {advice}")
    return notes
