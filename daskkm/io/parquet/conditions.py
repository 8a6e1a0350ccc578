"""One comparison of a column with a value. Rows, statistics and hive keys all get the same answer."""

from __future__ import annotations

import math
import operator
import re
from bisect import bisect_left
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, time
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from daskkm.io.columns import arrow
from daskkm.io.parquet import units

_COMPARISONS = {
    "==": (operator.eq, "equal"),
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
}
_OPERATORS = ["==", "!=", "<", "<=", ">", ">=", "in", "not in", "is", "is not"]
_MISFITS = (pa.ArrowException, ValueError, TypeError, ArithmeticError, LookupError)
_ORDERS = ("<", "<=", ">", ">=")
_TIMES: dict[str, Callable[[str], Any]] = {
    r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+(Z|[+-][\d:]+)?)?": datetime.fromisoformat,
    r"\d\d:\d\d(:\d\d(\.\d+)?)?": time.fromisoformat,
}
_NUMBERS: dict[str, Callable[[str], Any]] = {r"-?\d+(\.\d+)?([eE][+-]?\d+)?": float}


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    value: Any
    _targets: dict[pa.DataType, list[Any]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @classmethod
    def of(cls, term: Any) -> Condition:
        if not (is_term(term) and len(term) == 3):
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

    def test(self, array: pa.Array) -> np.ndarray:
        """Which values pass."""
        try:
            return self._test(array)
        except _MISFITS:
            raise ValueError(
                f"The filter {self} does not fit the column, which is {arrow.plain_type(array.type)}. "
                "Compare it with a value of that type."
            ) from None

    def test_key(self, value: int | str | None, kind: pa.DataType) -> bool:
        """Whether a hive key passes. Times, and the order of numbers, go by value even in quotes."""
        key, texts = pa.array([value], kind), [value, *self._values]
        meanings = _TIMES | _NUMBERS if self.operator in _ORDERS else _TIMES
        for pattern, meaning in meanings.items():
            if self._values and all(isinstance(text, str) and re.fullmatch(pattern, text) for text in texts):
                with suppress(ValueError):
                    key = units.parsed(key, like=meaning(self._values[0]))
        return bool(self.test(key)[0])

    def rules_out(self, statistics: Any, kind: pa.DataType) -> bool:
        """Whether a row group's statistics prove that none of its rows passes."""
        if self.operator == "is":
            return statistics.has_null_count and statistics.null_count == 0
        if self.operator in ("is not", "!=", "not in") or self._lists_null or self._lists_nan:
            return False
        try:
            bounds, targets = units.bounds(statistics, kind), self._targets_in(kind)
        except _MISFITS:  # Bounds that cannot be compared prove nothing.
            return False
        if bounds is None:
            return False
        if self.operator in ("==", "in"):
            first = bisect_left(targets, bounds[0])
            return first == len(targets) or targets[first] > bounds[1]
        compare, _ = _COMPARISONS[self.operator]
        return not any(compare(bound, target) for bound in bounds for target in targets)

    @property
    def _values(self) -> tuple[Any, ...]:
        return self.value if isinstance(self.value, tuple) else (self.value,)

    @cached_property
    def _lists_null(self) -> bool:
        return self.operator.endswith("in") and any(value is None for value in self.value)

    @cached_property
    def _lists_nan(self) -> bool:
        return self.operator.endswith("in") and any(value != value for value in self.value)

    @cached_property
    def _not_text(self) -> Any:
        """A value that makes a text column stand for numbers or times, so that month == 1 finds "01"."""
        return next((value for value in self._values if not isinstance(value, str | bytes | None)), None)

    def _test(self, array: pa.Array) -> np.ndarray:
        if isinstance(array, pa.DictionaryArray):  # Decoded, long text could fill the memory.
            answers = np.append(self._test(array.dictionary), self._test(pa.nulls(1)))
            return answers[np.where(arrow.is_valid(array), arrow.to_numpy(array.indices).astype(np.intp), -1)]
        array = arrow.plain(array)
        valid = arrow.is_valid(array)
        if self.value is None:
            return ~valid if self.operator == "is" else valid
        found = valid if types.is_null(array.type) else self._compare(array) & valid
        if self._lists_null:
            found |= ~valid
        if self.operator == "!=":
            return valid & ~found
        return ~found if self.operator == "not in" else found

    def _compare(self, array: pa.Array) -> np.ndarray:
        """The comparison, or for `!=` and `not in` its opposite."""
        if arrow.is_text(array.type) and self._not_text is not None:
            array = units.parsed(array, like=self._not_text)
        kind, targets = array.type, self._targets_in(array.type)
        compare, function = _COMPARISONS.get(self.operator, _COMPARISONS["=="])
        if types.is_primitive(kind):
            values = arrow.to_numpy(array)
            values = values.view(np.uint8) if values.dtype == bool else values
            found = compare(values, targets[0]) if len(targets) == 1 else _is_among(values, targets)
            return found | np.isnan(values) if self._lists_nan else found
        if types.is_decimal(kind):
            array = array.cast(pa.decimal256(units.DECIMAL_DIGITS, kind.scale))
            targets = [Decimal(f"{target}e{-kind.scale}") for target in targets]
        else:
            array = array.cast(pa.binary() if kind in (pa.string(), pa.binary()) else pa.large_binary())
        import pyarrow.compute as pc  # 45 ms that a read without filters is spared.

        wanted = pa.array(targets, array.type)
        return arrow.to_numpy(
            getattr(pc, function)(array, wanted[0]) if len(wanted) == 1 else pc.is_in(array, wanted)
        )

    def _targets_in(self, kind: pa.DataType) -> list[Any]:
        """What a column of this type is compared with, in order. What nothing can equal is left out."""
        if kind not in self._targets:
            exact = [
                units.in_units(value, kind) for value in self._values if value is not None and value == value
            ]
            if self.operator in _ORDERS:  # For whole numbers, x < 2.5 is x < 3.
                to_whole = math.ceil if self.operator in ("<", ">=") else math.floor
                targets = [to_whole(value) if isinstance(value, Fraction) else value for value in exact]
            else:
                targets = [value for value in exact if not isinstance(value, Fraction)]
            self._targets[kind] = sorted(targets)
        return self._targets[kind]


def is_term(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) > 0 and isinstance(item[0], str)


def _is_among(values: np.ndarray, targets: list[Any]) -> np.ndarray:
    if values.dtype.kind == "f":
        return np.isin(values, np.array(targets, np.float64))
    limits = np.iinfo(values.dtype)
    held = targets[bisect_left(targets, limits.min) : bisect_left(targets, limits.max + 1)]
    return np.isin(values, np.array(held, values.dtype))


def _builtin(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        coarse = value.astype(f"{value.dtype.kind}8[us]")
        return value if coarse != value and not np.isnat(value) else coarse.item()
    if isinstance(value, pa.Scalar):
        return value.as_py()
    return value.item() if isinstance(value, np.generic) else value
