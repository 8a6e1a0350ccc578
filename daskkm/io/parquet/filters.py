"""Row filters in pyarrow's form: a list of (column, operator, value) that all hold, or several such lists."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import reduce
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from daskkm.io.columns import arrow
from daskkm.io.parquet.where import parse_where

_COMPARISONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_OPERATORS = [*_COMPARISONS, "in", "not in", "is", "is not"]

# Whether no value from low to high can pass. A NaN bound makes each of these false, as it must.
_OUT_OF_RANGE: dict[str, Callable[[Any, Any, Any], bool]] = {
    "==": lambda low, high, value: value < low or value > high,
    "<": lambda low, high, value: low >= value,
    "<=": lambda low, high, value: low > value,
    ">": lambda low, high, value: high <= value,
    ">=": lambda low, high, value: high < value,
    "in": lambda low, high, values: all(value < low or value > high for value in values),
}


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    value: Any

    @classmethod
    def of(cls, term: Any) -> Condition:
        if not (_is_term(term) and len(term) == 3):
            raise ValueError(
                f"A filter is (column, operator, value), such as ('fare', '>', 0), not {term!r}."
            )
        column, operator, value = term
        operator = "==" if operator == "=" else str(operator).lower()
        if value is None:
            operator = {"==": "is", "!=": "is not"}.get(operator, operator)
        if operator not in _OPERATORS:
            raise ValueError(f"Unknown operator in filter {term!r}. Use one of: {', '.join(_OPERATORS)}.")
        if operator.startswith("is") != (value is None):
            raise ValueError(f"In filter {term!r}: None goes with 'is' and 'is not', and nothing else does.")
        if operator.endswith("in") != (isinstance(value, Collection) and not isinstance(value, str | bytes)):
            raise ValueError(
                f"In filter {term!r}: a list goes with 'in' and 'not in', and nothing else does."
            )
        if operator.endswith("in"):  # Sorted, since a set's order differs between processes.
            return cls(column, operator, tuple(sorted(map(_builtin, value), key=repr)))
        return cls(column, operator, _builtin(value))

    def __str__(self) -> str:
        return f"{self.column} {self.operator} {'null' if self.value is None else repr(self.value)}"

    def test(self, array: pa.Array) -> pa.BooleanArray:
        """Which values pass. Null counts as false."""
        if self.value is None:
            return array.is_null() if self.operator == "is" else array.is_valid()
        try:
            return self._compare(arrow.plain(array))
        except (pa.ArrowException, ValueError, TypeError, ArithmeticError):
            raise ValueError(
                f"The filter {self} does not fit the column, which is {array.type}. "
                "Compare it with a value of that type."
            ) from None

    def rules_out(self, statistics: Any, kind: pa.DataType) -> bool:
        """Whether a row group's statistics prove that none of its rows passes."""
        if self.operator == "is":
            return statistics.has_null_count and statistics.null_count == 0
        if self.operator not in _OUT_OF_RANGE or not statistics.has_min_max:
            return False
        try:
            return _OUT_OF_RANGE[self.operator](statistics.min, statistics.max, self._value_for(kind))
        except (ValueError, TypeError, ArithmeticError):  # Bounds that cannot be compared prove nothing.
            return False

    def _compare(self, array: pa.Array) -> pa.BooleanArray:
        values = self.value if isinstance(self.value, tuple) else (self.value,)
        is_text = types.is_string(array.type) or types.is_large_string(array.type)
        if types.is_float16(array.type) or (is_text and any(isinstance(value, Number) for value in values)):
            array = array.cast(pa.float64())  # So that month == 1 finds the hive key "01".
        elif types.is_string_view(array.type):
            array = array.cast(pa.large_string())
        value = self._value_for(array.type)
        if self.operator in _COMPARISONS:
            exact = pa.uint64() if types.is_uint64(array.type) and type(value) is int and value >= 0 else None
            return _compute(_COMPARISONS[self.operator], array, pa.scalar(value, exact))
        found = _compute("is_in", array, value_set=pa.array(value, None if value else array.type))
        return found if self.operator == "in" else _compute("invert", found)

    def _value_for(self, kind: pa.DataType) -> Any:
        if isinstance(self.value, tuple):
            return [_coerce(value, kind) for value in self.value]
        return _coerce(self.value, kind)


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
        if _is_term(filters):
            filters = [filters]
        is_flat = any(_is_term(item) or not isinstance(item, list | tuple) for item in filters)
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

    def given(self, keys: Mapping[str, Any], key_types: Mapping[str, pa.DataType]) -> Filter:
        """What is left to test in a file with these hive keys. With no clause left, no row passes."""

        def fails(condition: Condition) -> bool:
            name = condition.column
            return (
                name in key_types
                and not condition.test(pa.array([keys.get(name)], key_types[name])).true_count
            )

        left = Filter(
            tuple(
                tuple(condition for condition in clause if condition.column not in key_types)
                for clause in self.clauses
                if not any(map(fails, clause))
            )
        )
        return Filter() if left.passes_all else left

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
        masks = [
            _fold("and_kleene", [condition.test(columns[condition.column]) for condition in clause])
            for clause in self.clauses
        ]
        return _compute("indices_nonzero", _fold("or_kleene", masks)).to_numpy().astype(np.int64)


def _is_term(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) > 0 and isinstance(item[0], str)


def _builtin(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    return value.item() if isinstance(value, np.generic) else value


def _coerce(value: Any, kind: pa.DataType) -> Any:
    """The value as a column of this type means it: text as a time, a float as a decimal."""
    if types.is_timestamp(kind) and isinstance(value, str | date):
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
        if kind.tz and kind.tz[0] in "+-" and not moment.tzinfo:  # Older pyarrow knows no such zone.
            moment = datetime.fromisoformat(moment.isoformat() + kind.tz)
        if kind.tz and not moment.tzinfo:
            return _compute("assume_timezone", pa.scalar(moment), timezone=kind.tz).as_py()
        return pa.scalar(moment, pa.timestamp("us", kind.tz)).as_py() if moment.tzinfo else moment
    if types.is_date(kind) and isinstance(value, str):
        return date.fromisoformat(value)
    if types.is_decimal(kind) and isinstance(value, int | float):
        return Decimal(str(value))
    if (types.is_string(kind) or types.is_large_string(kind)) and isinstance(value, date):
        return str(value)
    return value


def _fold(function: str, masks: Sequence[pa.Array]) -> pa.Array:
    return reduce(lambda left, right: _compute(function, left, right), masks)


def _compute(function: str, *arguments: Any, **options: Any) -> Any:
    import pyarrow.compute  # 45 ms that a read without filters is spared.

    return getattr(pyarrow.compute, function)(*arguments, **options)
