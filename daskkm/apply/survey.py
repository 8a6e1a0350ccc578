"""One pass that labels the rows, and shows them to any number of tallies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from daskkm.apply.labeler import Labeler
from daskkm.engine.memory import MemoryLimit, MemoryPlan
from daskkm.engine.needs import pass_needs
from daskkm.engine.one_pass import one_pass
from daskkm.engine.shards import Shard
from daskkm.io.chunks import Block
from daskkm.io.source import Source
from daskkm.model.fitted import Model
from daskkm.model.space import Space
from daskkm.model.terms import busiest_columns

_ROW_BYTES, _VALUE_BYTES = 64, 16  # a row's label and cost, and float64 copies of its values
_WATCHED_TERMS = 64
_COPIES = 4  # of a tally: the task's own, and two that are being merged into a third


class Seen(NamedTuple):
    """The rows of a block that have a cluster."""

    values: np.ndarray  # float64, encoded and imputed; under cosine, of unit length
    clusters: np.ndarray
    costs: np.ndarray  # the squared distance to the centre, or 1 − cos
    outliers: np.ndarray
    usable: np.ndarray | None  # which of the block's rows these are, unless they are all of them
    block: Block

    def column(self, name: str) -> pa.Array:
        """A kept column, for all rows of the block."""
        assert self.block.kept is not None
        return self.block.kept[name].combine_chunks()

    def own(self, values: np.ndarray) -> np.ndarray:
        """From a value for each row of the block, those of these rows."""
        return values if self.usable is None else values[self.usable]


class Tally(ABC):
    """Its result depends on the rows alone, never on their order or on how they were split."""

    @abstractmethod
    def add(self, seen: Seen) -> None: ...

    @abstractmethod
    def absorb(self, other: Self) -> None:
        """Take in another's rows. Attributes are replaced and never changed in place, as tasks can rerun."""


class Question(NamedTuple):
    """A tally that each task makes for itself."""

    start: Callable[[], Tally]
    n_bytes: int  # the most that it holds
    columns: Sequence[str] = ()  # that blocks must carry along


def survey(model: Model, source: Source, questions: Sequence[Question], limit: MemoryLimit) -> list[Any]:
    """Each question's tally of all rows."""
    source = model.match(source, keep=dict.fromkeys(name for each in questions for name in each.columns))
    source, watched = source if model.space.sparse else source.densified(), watched_columns(model)
    row_bytes = _ROW_BYTES + _VALUE_BYTES * (source.n_features if watched is None else len(watched))
    task_bytes = _COPIES * sum(question.n_bytes for question in questions)
    look = partial(_look, Labeler(model), model.space, watched)
    step = partial(_survey_shard, look, [question.start for question in questions])
    with one_pass(
        source, partial(pass_needs, source, len(model.centers), row_bytes, task_bytes), limit
    ) as run:
        tallies = run.map_reduce("describe", step, _merged)
    if tallies is None:
        raise ValueError("The data has no rows.")
    return list(tallies)


def watched_columns(model: Model) -> np.ndarray | None:
    """Of sparse rows, the few columns that `Seen.values` has."""
    return busiest_columns(model, _WATCHED_TERMS) if model.space.sparse else None


def _survey_shard(
    look: Callable[[Block], Seen], starts: Sequence[Callable[[], Tally]], shard: Shard, plan: MemoryPlan
) -> list[Tally] | None:
    tallies = None
    for place, block in shard.blocks(plan.block_rows):
        seen = place.apply(look, block)
        for tally in (tallies := tallies or [start() for start in starts]):
            tally.add(seen)
    return tallies


def _look(labeler: Labeler, space: Space, watched: np.ndarray | None, block: Block) -> Seen:
    points, usable, _ = space.admit(block.rows)
    values = points.rows if watched is None else points.rows.dense_columns(watched)
    if not len(points.rows):
        return Seen(
            np.empty(values.shape), np.empty(0, np.int32), np.empty(0), np.empty(0, bool), usable, block
        )
    clusters, distances, outliers = labeler.label(points.rows)
    values = values * points.factors[:, None] if space.cosine else values.astype(float, copy=False)
    outliers = np.zeros(len(values), bool) if outliers is None else outliers
    return Seen(values, clusters, distances if space.cosine else distances**2, outliers, usable, block)


def _merged(a: list[Tally], b: list[Tally]) -> list[Tally]:
    merged = list(map(copy, a))
    for tally, other in zip(merged, b, strict=True):
        tally.absorb(other)
    return merged
