"""Labels, distances and inertia for any source. The estimator and the command line both come here."""

import operator
from functools import partial
from typing import Any

import numpy as np

from daskkm.apply.labeler import Labeler, labeler_of
from daskkm.apply.ranking import NearestCenters
from daskkm.backends.exact.means import total_cost
from daskkm.backends.exact.sums import COUNT, SUMS
from daskkm.backends.ranking import ROOM_BYTES
from daskkm.engine.executors.interface import NeedsOf
from daskkm.engine.memory import MemoryLimit, MemoryPlan
from daskkm.engine.needs import pass_needs
from daskkm.engine.one_pass import one_pass, per_row
from daskkm.engine.shards import Shard
from daskkm.io.source import Source
from daskkm.model.fitted import Model


def predict(model: Model, source: Source, memory_limit: MemoryLimit = None) -> Any:
    empty = np.empty(0, np.int32)
    return per_row(
        source, labeler_of(model, source).labels, empty, _needs(model, source, empty.itemsize), memory_limit
    )


def predict_nearest(model: Model, source: Source, n: int, memory_limit: MemoryLimit = None) -> Any:
    nearest = NearestCenters(model, source, n)
    needs = _needs(model, source, 2 * 4 * n, ROOM_BYTES)
    return per_row(source, nearest.clusters, np.empty((0, n), np.int32), needs, memory_limit)


def transform(model: Model, source: Source, memory_limit: MemoryLimit = None) -> Any:
    empty = np.empty((0, len(model.centers)))
    needs = _needs(model, source, len(model.centers) * empty.itemsize)
    return per_row(source, labeler_of(model, source).distances, empty, needs, memory_limit)


def inertia(model: Model, source: Source, memory_limit: MemoryLimit = None) -> float:
    """A row beyond the fence counts as if it lay on it, so that broken data never scores better."""
    k = len(model.centers)
    with one_pass(source, _needs(model, source, 8, k * SUMS * 8), memory_limit) as executor:
        totals = executor.map_reduce("assign", partial(_costs, labeler_of(model, source), k), operator.add)
    if totals is None or not totals[:, COUNT].any():
        raise ValueError("The data has no rows that are free of missing values.")
    return float(np.sum(list(map(total_cost, totals)))) * model.space.cost_per_square


def _needs(model: Model, source: Source, result_bytes: int, task_bytes: int = 0) -> NeedsOf:
    return partial(pass_needs, source, len(model.centers), result_bytes, task_bytes)


def _costs(labeler: Labeler, k: int, shard: Shard, plan: MemoryPlan) -> np.ndarray:
    totals = np.zeros((k, SUMS), np.int64)
    for place, block in shard.blocks(plan.block_rows):
        place.apply(labeler.add_costs, totals, block.rows, block.weights)
    return totals
