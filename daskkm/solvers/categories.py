"""Learns the commonest values of each category column, in bounded memory.

The counts are Misra–Gries summaries. With few enough distinct values they are exact, and one pass does. With
more, they still hold every value above a fixed share of the rows, however the rows were split, and a second
pass counts those exactly.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daskkm.engine.memory import MemoryLimit, MemoryPlan
from daskkm.engine.needs import pass_needs
from daskkm.engine.one_pass import one_pass
from daskkm.engine.shards import Shard
from daskkm.io.columns import categories
from daskkm.io.columns.kinds import COUNTED
from daskkm.io.columns.schema import Feature
from daskkm.io.source import Request, Source

MOST_CATEGORIES = 256
LONGEST_CATEGORY = 256  # characters; longer text is one of "all others"
COUNT_BYTES = 160  # for each distinct value in a summary

_MOST_COUNTED = 2**13
_SUMMARY_BYTES = COUNT_BYTES * _MOST_COUNTED
_NEARLY_ALL = 0.9  # of the rows
_FEW = 8  # Up to so many values are categories even if each is there once.
_LEAST_COVERED = 0.05  # of the rows


class Counts(NamedTuple):
    """Of one column, in the rows of weight above zero."""

    values: Counter[Any]
    n_null: int = 0
    n_present: int = 0
    is_exact: bool = True  # If not, each count is too low by at most n_present / most.
    most: int = _MOST_COUNTED  # distinct values

    def merge(self, other: Counts) -> Counts:
        values, is_exact = self.values + other.values, self.is_exact and other.is_exact
        if len(values) > self.most:
            cut, is_exact = heapq.nlargest(self.most + 1, values.values())[-1], False
            values = Counter({value: count - cut for value, count in values.items() if count > cut})
        return Counts(
            values, self.n_null + other.n_null, self.n_present + other.n_present, is_exact, self.most
        )

    def common(self) -> Counts:
        """The values that every summary holds. Which rarer ones it has depends on the order of the merges."""
        common = {value: n for value, n in self.values.items() if n * self.most > self.n_present}
        return self._replace(values=Counter(common))


class Learned(NamedTuple):
    categories: dict[str, list[str | None]]
    n_passes: int


def learn_categories(source: Source, memory_limit: MemoryLimit) -> Learned:
    """For the columns of the source that have none yet. Only those, and the weights, are read."""
    counts = _count(source, dict.fromkeys(source.schema.unlearned), memory_limit)
    rough = {column: set(found.values) for column, found in counts.items() if not found.is_exact}
    for column, found in (_count(source, rough, memory_limit) if any(rough.values()) else {}).items():
        counts[column] = found.common()
    learned = {column: _commonest(column, found) for column, found in counts.items()}
    return Learned(learned, 1 + any(rough.values()))


def _count(
    source: Source, among: Mapping[str, Collection[str] | None], memory_limit: MemoryLimit
) -> dict[str, Counts]:
    """Count these columns: all of their values, or the given ones."""
    source = source.select(Request(features=[Feature(column, COUNTED) for column in among]))
    needs_of = partial(pass_needs, source, 1, 16 * len(among), (len(among) + 2) * _SUMMARY_BYTES)
    with one_pass(source, needs_of, memory_limit) as executor:
        counts = executor.map_reduce("categories", partial(_count_shard, list(among.values())), _merged)
    if counts is None:
        raise ValueError("The data has no rows.")
    return dict(zip(among, counts, strict=True))


def _count_shard(
    among: Sequence[Collection[str] | None], shard: Shard, plan: MemoryPlan
) -> list[Counts] | None:
    totals = None
    for _, block in shard.blocks(plan.block_rows):
        assert block.kept is not None
        totals, start = totals or [Counts(Counter(), most=_MOST_COUNTED)] * len(among), 0
        for batch in block.kept.to_batches():
            weighty = None if block.weights is None else block.weights[start : start + len(batch)] > 0
            for i, (column, wanted) in enumerate(zip(batch.columns, among, strict=True)):
                texts, entries = categories.entries(column)
                sizes = np.bincount(entries if weighty is None else entries[weighty], minlength=len(texts))
                totals[i] = totals[i].merge(counts_of(texts, sizes.tolist(), wanted))
            start += len(batch)
    return totals


def counts_of(
    texts: Sequence[str | None], sizes: Sequence[int], wanted: Collection[str] | None = None
) -> Counts:
    values: Counter[str] = Counter()
    n_null = 0
    for text, size in zip(texts, sizes, strict=True):
        if text is None:
            n_null += size
        elif len(text) <= LONGEST_CATEGORY and (wanted is None or text in wanted):
            values[text] += size
    return Counts(+values, n_null, sum(sizes) - n_null)


def _merged(a: list[Counts], b: list[Counts]) -> list[Counts]:
    return list(map(Counts.merge, a, b))


def _commonest(column: str, counts: Counts) -> list[str | None]:
    """Among equals, null comes first, and then the order is that of the text."""
    ranked = sorted(counts.values.items(), key=lambda entry: (-entry[1], entry[0]))[:MOST_CATEGORIES]
    covered, n_distinct = sum(count for _, count in ranked), len(counts.values)
    if n_distinct > max(_FEW, _NEARLY_ALL * counts.n_present):
        problem = f"it has {n_distinct:,} distinct values in {counts.n_present:,} rows"
    elif covered < _LEAST_COVERED * counts.n_present:
        problem = f"under {_LEAST_COVERED:.0%} of its {counts.n_present:,} rows have a short and common value"
    else:
        null = [(None, counts.n_null)] * bool(counts.n_null)
        return [value for value, _ in sorted([*null, *ranked], key=lambda entry: -entry[1])][:MOST_CATEGORIES]
    raise ValueError(
        f"Column {column!r} is nearly all distinct, as ids and free text are, so it cannot be a category: "
        f"{problem}. Leave it out of the features. To have it beside the labels, name it in keep."
    )
