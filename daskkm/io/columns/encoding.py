"""Which types each kind of feature takes, and the numbers that it makes of a column."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import numpy as np
import pyarrow as pa
from pyarrow import types

from daskkm.io.chunks import BadRow
from daskkm.io.columns import arrow, categories, times
from daskkm.io.columns.kinds import COUNTED, DEFAULT, PERIODS
from daskkm.io.columns.schema import Feature

_FLOAT64 = np.dtype(np.float64)
_SECOND, _DAY = 10**9, 86_400 * 10**9
_THURSDAY = 3  # the weekday of 1970-01-01

_TIMES = {"hour": ("timestamp", "time"), "weekday": ("timestamp", "date"), "month": ("timestamp", "date")}
# A column of numbers can hold the hour, weekday or month itself: the first, the last, and the steps in one.
_COUNTS = {"hour": (0, 24, 3600), "weekday": (0, 6, 1), "month": (1, 12, 1)}
_TAKES = {
    "number": "numbers, vectors of numbers, times and durations",
    "log": "numbers, vectors of numbers and durations",
    "category": "text, numbers, booleans and dates",
    "hour": "timestamps, times of day, and numbers from 0 to 24",
    "weekday": "timestamps, dates, and numbers from 0 for Monday to 6",
    "month": "timestamps, dates, and numbers from 1 to 12",
}


def time_of(kind: pa.DataType) -> str | None:
    """Which of `schema.TIMES` this type is."""
    tests = {
        "timestamp": types.is_timestamp,
        "date": types.is_date,
        "time": types.is_time,
        "duration": types.is_duration,
    }
    return next((name for name, test in tests.items() if test(kind)), None)


def kind_for(feature: Feature, known: Mapping[pa.DataType, str]) -> str:
    """The feature's kind, if it suits each of the column's types. These come with a source that has them."""
    if feature.kind != DEFAULT:
        for type_, source in known.items():
            if not _suits(feature.kind, type_):
                raise ValueError(
                    f"Column {feature.column!r} of {source} is {type_}, but the kind {feature.kind!r} takes "
                    f"{_TAKES[feature.kind]}. Convert the column, or choose another kind."
                )
        return feature.kind
    if known and all(map(arrow.is_text, known)):
        return "category"
    for type_, source in known.items():
        if not arrow.is_number(arrow.element_type(type_)):
            kind = next((kind for kind in ("hour", "month", "number") if _suits(kind, type_)), None)
            fix = f'say how to encode it, as in features={{"{feature.column}": "{kind}"}}'
            raise ValueError(
                f"Column {feature.column!r} of {source} is {type_}, not numbers or vectors of numbers. "
                f"Leave it out, or {fix if kind else 'convert it to numbers'}."
            )
    return "number"


def _suits(kind: str, type_: pa.DataType) -> bool:
    if kind in ("category", COUNTED):
        return categories.can_hold(type_)
    if kind in PERIODS:
        return arrow.is_number(type_) or time_of(type_) in _TIMES[kind]
    is_time = time_of(type_) is not None if kind == "number" else types.is_duration(type_)
    return is_time or arrow.is_number(arrow.element_type(type_))


def signed_log(values: np.ndarray) -> np.ndarray:
    logs = np.abs(values)
    return np.copysign(np.log1p(logs, out=logs), values, out=logs)


def float_columns(feature: Feature, array: pa.Array) -> list[np.ndarray]:
    """The encoding of a column of single numbers or times, as contiguous float64 with NaN for null."""
    array = arrow.plain(array)
    if feature.kind in PERIODS:
        steps = _steps(feature, array)
        return [wave.take(steps) for wave in _waves(PERIODS[feature.kind])]
    values = _seconds(array) if time_of(array.type) else arrow.numbers(array, _FLOAT64)
    return [signed_log(values) if feature.kind == "log" else values]


def _seconds(array: pa.Array) -> np.ndarray:
    """The same instant gives the same bits in any unit."""
    ticks, tick = arrow.to_numpy(array), times.tick(array.type)
    if tick >= _SECOND:
        seconds = ticks * float(tick // _SECOND)
    else:
        whole = ticks // (per_second := _SECOND // tick)
        seconds = whole + (ticks - whole * per_second) / per_second
    return np.where(arrow.is_valid(array), seconds, np.nan) if array.null_count else seconds


@cache
def _waves(period: int) -> np.ndarray:
    """The sine and cosine of each step, and last a NaN for null."""
    angles = np.append(np.arange(period) * (2 * np.pi / period), np.nan)
    return np.array([np.sin(angles), np.cos(angles)]).round(15)  # Half a turn is 0, not 1e-16.


def _steps(feature: Feature, array: pa.Array) -> np.ndarray:
    """Each row's second of the day, day of the week or month, from 0. Null is -1."""
    if time_of(array.type):
        steps, present = _steps_of_times(feature.kind, array), arrow.is_valid(array)
    else:
        first, last, per_one = _COUNTS[feature.kind]
        values = arrow.numbers(array, _FLOAT64)
        present = np.isfinite(values)
        if (wrong := present & ((values < first) | (values > last))).any():
            row = int(wrong.argmax())
            advice = f"The kind {feature.kind!r} takes {_TAKES[feature.kind]}."
            raise BadRow(row, f"column {feature.column!r} holds {values[row]:g}", advice)
        steps = np.rint(np.where(present, values - first, 0) * per_one).astype(np.int64)
    period = PERIODS[feature.kind]
    steps = steps - steps // period * period  # NumPy divides far faster than it takes remainders.
    return steps if present.all() else np.where(present, steps, -1)


def _steps_of_times(kind: str, array: pa.Array) -> np.ndarray:
    ticks, tick = times.on_the_clock(array), times.tick(array.type)
    if kind == "hour":
        return ticks // (_SECOND // tick)
    days = ticks // (_DAY // tick)
    return days + _THURSDAY if kind == "weekday" else days.view("M8[D]").astype("M8[M]").view(np.int64)
