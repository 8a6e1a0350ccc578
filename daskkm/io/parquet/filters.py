"""Row filters in pyarrow's form: a list of (column, operator, value) that all hold, or several such lists."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from daskkm.io.parquet.conditions import Condition, is_term
from daskkm.io.parquet.where import parse_where

# A file's hive keys, each with its value and its type.
TypedKeys = Mapping[str, tuple[Any, pa.DataType]]


@dataclass(frozen=True)
class Filter:
    """A row passes if it meets all conditions of any one clause. By default every row does."""

    clauses: tuple[tuple[Condition, ...], ...] = ((),)

    @classmethod
    def of(cls, filters: Any) -> Filter:
        if isinstance(filters, str):
            filters = parse_where(filters)
        if not isinstance(filters, Sequence | None):
            raise ValueError("Give filters as a list of tuples, such as [('fare', '>', 0)].")
        if not filters:
            return cls()
        if is_term(filters):
            filters = [filters]
        is_flat = any(is_term(item) or not isinstance(item, list | tuple) for item in filters)
        return cls(tuple(tuple(map(Condition.of, terms)) for terms in ([filters] if is_flat else filters)))

    def __str__(self) -> str:
        return " or ".join(" and ".join(map(str, clause)) for clause in self.clauses)

    @property
    def passes_all(self) -> bool:
        return () in self.clauses

    @property
    def conditions(self) -> list[Condition]:
        return [condition for clause in self.clauses for condition in clause]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(condition.column for condition in self.conditions))

    def given(self, keys: TypedKeys) -> Filter:
        """What is left to test in a file with these hive keys. With no clause left, no row passes."""

        def fails(condition: Condition) -> bool:
            return condition.column in keys and not condition.test_key(*keys[condition.column])

        left = Filter(
            tuple(
                tuple(condition for condition in clause if condition.column not in keys)
                for clause in self.clauses
                if not any(map(fails, clause))
            )
        )
        return Filter() if left.passes_all else left

    def fails_in(self, keys: TypedKeys) -> bool:
        """Whether these hive keys let no row pass. A key that does not fit its condition proves nothing."""
        try:
            return not self.given(keys).clauses
        except ValueError:
            return False

    def rules_out(self, statistics: Mapping[str, Any], column_types: Mapping[str, pa.DataType]) -> bool:
        """Whether a row group with these statistics, by column, can be skipped."""
        return all(
            any(
                condition.rules_out(statistics[condition.column], column_types[condition.column])
                for condition in clause
                if statistics.get(condition.column) is not None
            )
            for clause in self.clauses
        )

    def passing(self, columns: Mapping[str, pa.Array]) -> np.ndarray:
        """The indices of the rows that pass."""
        masks = (
            reduce(np.logical_and, (condition.test(columns[condition.column]) for condition in clause))
            for clause in self.clauses
        )
        return np.flatnonzero(reduce(np.logical_or, masks))
