"""Medians to impute, and quartiles to scale by. They are exact for few rows, and else those of a sample."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.engine.batches import Batch, in_order
from daskkm.engine.cache import CachedShard
from daskkm.engine.executors.interface import Executor
from daskkm.engine.memory import MemoryPlan
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import DRIVER_SAMPLE_VALUES, Sampler
from daskkm.engine.shards import Shard
from daskkm.model.space import LARGEST_VALUE, LARGEST_WEIGHT, Space

_SEED = 0x9A87  # Quantiles belong to the data, so their sample does not follow the fit's seed.
_FEWEST_ROWS = 2048


class Medians(NamedTuple):
    values: np.ndarray
    n_gappy: int  # rows that need one
    fit_float32: bool  # whether float32 holds every value, and so the medians


class Quartiles(NamedTuple):
    """For each measure."""

    low: np.ndarray
    middle: np.ndarray
    high: np.ndarray


class _Gaps(NamedTuple):
    sample: list[Batch]
    n_weighty: int  # rows whose weight is above zero
    n_absent: np.ndarray  # for each column, among those
    n_gappy: int
    fit_float32: bool


def learn_medians(executor: Executor, n_rows: int, names: Sequence[str], wanted: np.ndarray) -> Medians:
    """Of the values that the wanted columns have, in all of the executor's rows."""
    columns = np.flatnonzero(wanted)
    medians, size = np.zeros(len(wanted)), _sample_size(len(columns))
    found: Sequence[_Gaps] = executor.map("medians", partial(_gaps, _sampler(size, n_rows), columns, False))
    if not (n_weighty := sum(part.n_weighty for part in found)):
        return Medians(medians, 0, False)  # The next pass refuses that.
    sample, n_present = _joined(found), n_weighty - np.sum([part.n_absent for part in found], axis=0)
    for i, column in enumerate(columns.tolist()):
        if not n_present[i]:
            raise ValueError(
                f'Column {names[column]!r} has no value at all, so missing="impute" has no median to '
                "fill in. Leave it out of the features."
            )
        values, weights = _present(sample, i)
        if len(values) < min(n_present[i], _FEWEST_ROWS // 32):  # The sample all but missed a sparse column.
            step = partial(_gaps, _sampler(_FEWEST_ROWS, n_present[i]), columns[i : i + 1], True)
            values, weights = _present(_joined(executor.map("medians", step)), 0)
        medians[column] = _median(values, weights)
    return Medians(medians, sum(part.n_gappy for part in found), all(part.fit_float32 for part in found))


def learn_quartiles(rows: ShardedRows, measures: np.ndarray) -> Quartiles:
    """Of the rows that are fitted, with their imputed values."""
    columns = np.flatnonzero(measures)
    sampler = quartile_sampler(len(columns), rows.statistics.n_weighty)
    batches = rows.collect("quartiles", partial(_draw, sampler, columns))
    return quartiles_of(Points.joined([batch.points for batch in batches]))


def quartile_sampler(n_columns: int, n_rows: int) -> Sampler:
    return _sampler(_sample_size(n_columns), n_rows)


def quartiles_of(sample: Points) -> Quartiles:
    shares = np.array([0.25, 0.5, 0.75])
    return Quartiles(
        *np.transpose([_quantiles(*_present(sample, i), shares) for i in range(sample.rows.shape[1])])
    )


def _sample_size(n_columns: int) -> int:
    return max(_FEWEST_ROWS, DRIVER_SAMPLE_VALUES // 2 // n_columns)


def _sampler(size: int, n_rows: int) -> Sampler:
    return Sampler(_SEED, per_row=1.0 if n_rows <= 2 * size else size / n_rows)


def _draw(sampler: Sampler, columns: np.ndarray, shard: CachedShard) -> list[Batch]:
    drawn = (sampler.thin(batch, shard.space) for batch in shard.batches())
    return [
        b._replace(points=Points.of(b.points.rows.take(columns, axis=1), b.points.weights)) for b in drawn
    ]


def _gaps(
    sampler: Sampler, columns: np.ndarray, complete_only: bool, shard: Shard, plan: MemoryPlan
) -> _Gaps:
    sample, n_weighty, n_absent, n_gappy, fit_float32 = [], 0, np.zeros(len(columns), np.int64), 0, True
    for place, block in shard.blocks(plan.block_rows):
        rows, weights = block.rows, block.weights
        rows = rows if len(columns) == rows.shape[1] else rows.take(columns, axis=1)
        if weights is not None:  # Impossible weights are refused in the next pass.
            weights = np.where(weights >= 0, weights, 1).clip(max=LARGEST_WEIGHT)
        gap_rows, gap_columns = np.divmod(np.flatnonzero(~np.isfinite(rows)), len(columns))
        fit_float32 = fit_float32 and _fit_float32(rows)
        n_gappy += int(np.count_nonzero(np.diff(gap_rows, prepend=-1)))
        n_weighty += len(rows) if weights is None else int(np.count_nonzero(weights))
        counted = gap_columns if weights is None else gap_columns[weights[gap_rows] > 0]
        n_absent += np.bincount(counted, minlength=len(columns))
        batch = Batch(Points.of(rows, weights), place.first_row)
        if complete_only:
            batch = batch.take(np.delete(np.arange(len(rows)), gap_rows))
        sample.append(sampler.thin(batch, Space([])))
    return _Gaps(sample, n_weighty, n_absent, n_gappy, fit_float32)


def _joined(found: Sequence[_Gaps]) -> Points:
    batches = [batch for part in found for batch in part.sample]
    return Points.joined([batch.points for batch in in_order(batches) or batches[:1]])


def _present(sample: Points, column: int) -> tuple[np.ndarray, np.ndarray]:
    values = sample.rows[:, column].astype(np.float64)
    present = np.isfinite(values)
    return values[present], sample.weights[present] if sample.weights.size else sample.weights


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    """If float32 holds the values, it holds their median, so that rows need no wider type to take it."""
    values = values.clip(-LARGEST_VALUE, LARGEST_VALUE)  # Larger ones are refused in the next pass.
    (median,) = _quantiles(values, weights, np.array([0.5]))
    return float(np.float32(median) if _fit_float32(values) else median)


def _fit_float32(values: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return not ((values.astype(np.float32) != values) & ~np.isnan(values)).any()


def _quantiles(values: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """NumPy's if all weigh alike. Else the values at these shares of the weight, or midway between two."""
    if not weights.size or weights.min() == weights.max():
        ranked, places = np.sort(values), shares * (len(values) - 1)
        below, above = ranked[np.floor(places).astype(int)], ranked[np.ceil(places).astype(int)]
        return below + (above - below) * (places % 1)
    order = values.argsort(kind="stable")
    ends = weights[order].cumsum()
    below, above = (values[order[ends.searchsorted(shares * ends[-1], side)]] for side in ("left", "right"))
    return (below + above) / 2


def count_gappy(rows: ShardedRows) -> int:
    """In how many rows medians that are known already get filled in."""
    return int(rows.executor.map_reduce("read", _count_gappy, operator.add))


def _count_gappy(shard: Shard, plan: MemoryPlan) -> int:
    blocks = shard.blocks(plan.block_rows)
    return sum(int((~np.isfinite(block.rows)).any(axis=1).sum()) for _, block in blocks)
