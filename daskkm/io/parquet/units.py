"""A filter's values, and a footer's bounds, in the units in which a column holds its own values."""

from __future__ import annotations

import json
import math
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from daskkm.io.columns import arrow, times

DECIMAL_DIGITS = 76

_BEYOND_ALL = 10**DECIMAL_DIGITS - 1
_STORED_TICKS = {"milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}


def in_units(value: Any, kind: pa.DataType) -> int | Fraction | np.floating | bytes:
    """A float, the bytes of text, or a count of the column's units: a fraction if it falls between two."""
    if types.is_temporal(kind):
        count = Fraction(times.nanoseconds(value, kind), times.tick(kind))
    elif types.is_floating(kind):
        return _rounded(_number(value), np.dtype(f"f{kind.byte_width}"))
    elif types.is_decimal(kind):  # A float means the digits that it is written with.
        count = (
            _exact(_number(str(value) if isinstance(value, float) else value)) * Fraction(10) ** kind.scale
        )
    elif arrow.is_number(kind):
        count = _exact(_number(value))
    elif arrow.is_text(kind) or arrow.is_bytes(kind) or types.is_fixed_size_binary(kind):
        return value.encode() if isinstance(value, str) else bytes(memoryview(getattr(value, "bytes", value)))
    else:
        raise TypeError(f"{kind} has no order")
    return max(-_BEYOND_ALL, min(int(count), _BEYOND_ALL)) if count.denominator == 1 else count


def bounds(statistics: Any, kind: pa.DataType) -> tuple[Any, Any] | None:
    """The least and greatest value of a row group, if its statistics can be trusted to give them."""
    if not statistics.has_min_max:
        return None
    low, high = statistics.min_raw, statistics.max_raw
    if isinstance(low, bytes) and arrow.is_number(kind):  # Old writers ordered these wrongly.
        return None
    if types.is_unsigned_integer(kind):
        low, high = statistics.min, statistics.max
    elif types.is_temporal(kind) and not types.is_duration(kind):  # Parquet has fewer units than Arrow.
        unit = json.loads(statistics.logical_type.to_json()).get("timeUnit")
        stored = times.tick(pa.date32()) if types.is_date(kind) else _STORED_TICKS[unit]
        low, high = (Fraction(bound * stored, times.tick(kind)) for bound in (low, high))
    elif types.is_floating(kind):
        low, high = np.float64(low), np.float64(high)
    return (low, high) if low <= high else None


def parsed(array: pa.Array, like: Any) -> pa.Array:
    """Text as the kind of value that it is compared with."""
    if isinstance(like, date | np.datetime64):
        return times.from_text(array, zoned=getattr(like, "tzinfo", None) is not None)
    if isinstance(like, time):
        import pyarrow.compute as pc

        dated = pc.utf8_replace_slice(array, 0, 0, "1970-01-01T")
        return times.from_text(dated, zoned=False).cast(pa.time64("ns"))
    for kind in (pa.bool_(),) if isinstance(like, bool) else (pa.int64(), pa.uint64()):
        with suppress(pa.ArrowInvalid):
            return array.cast(kind)
    return array.cast(pa.float64())


def _number(value: Any) -> int | float | Decimal | Fraction:
    if isinstance(value, str):
        return (
            {"true": 1, "false": 0}[value.lower()] if value.lower() in ("true", "false") else Decimal(value)
        )
    if not isinstance(value, int | float | Decimal | Fraction):
        raise TypeError(f"{value!r} is no number")
    return value


def _exact(number: int | float | Decimal | Fraction) -> Fraction:
    """Sizes that no column holds are cut short, as 1e999999999 has too many digits to work with."""
    if not -_BEYOND_ALL <= number <= _BEYOND_ALL:
        return Fraction(_BEYOND_ALL if number > 0 else -_BEYOND_ALL)
    if number and -1e-99 < float(number) < 1e-99:
        return Fraction(1 if number > 0 else -1, 10**99)
    return Fraction(number)


def _rounded(number: int | float | Decimal | Fraction, dtype: np.dtype) -> np.floating:
    """The number as the column would have stored it, unless that would be infinity or zero."""
    wide = np.float64(float(Decimal(number) if isinstance(number, int) else number))
    if math.isnan(wide):
        raise ValueError("NaN has no order")
    with np.errstate(over="ignore", under="ignore"):
        narrow = wide.astype(dtype)
    return narrow if np.isfinite(narrow) and narrow else wide
