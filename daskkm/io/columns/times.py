"""Dates, times and durations as whole nanoseconds, in which they compare exactly whatever their unit."""

from __future__ import annotations

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from daskkm.io.columns import arrow

_DAY = 86_400 * 10**9
_UNITS = {"D": _DAY, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_EPOCH = datetime(1970, 1, 1)
_BEYOND_MICROSECONDS = re.compile(r":\d\d[.,]\d{6}(\d{1,3})")


def tick(kind: pa.DataType) -> int:
    """The nanoseconds in one unit of a column."""
    if types.is_date(kind):
        return _DAY if types.is_date32(kind) else _UNITS["ms"]
    return _UNITS[kind.unit]


def nanoseconds(value: Any, kind: pa.DataType) -> int:
    """A value as a column of this type counts it. A time without a zone is in the column's zone."""
    rest = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)  # pandas has these.
    if isinstance(value, np.datetime64 | np.timedelta64):
        coarse = value.astype(f"{value.dtype.kind}8[us]")
        value, rest = coarse.item(), int((value - coarse) // np.timedelta64(1, "ns"))
    elif isinstance(value, str):
        digits = _BEYOND_MICROSECONDS.search(value)
        rest = int(digits[1].ljust(3, "0")) if digits else 0
        value = (time if types.is_time(kind) else datetime).fromisoformat(value)
    elapsed = _elapsed(value, kind)
    return (elapsed.days * 86_400 + elapsed.seconds) * 10**9 + elapsed.microseconds * 1000 + rest


def _elapsed(value: Any, kind: pa.DataType) -> timedelta:
    if types.is_duration(kind) and isinstance(value, timedelta):
        return value
    if types.is_time(kind) and isinstance(value, time):
        return datetime.combine(_EPOCH, value) - _EPOCH
    if not (isinstance(value, date) and (types.is_timestamp(kind) or types.is_date(kind))):
        raise TypeError(f"{value!r} is no {kind}")
    moment = datetime.combine(value, value.timetz() if isinstance(value, datetime) else time())
    if not getattr(kind, "tz", None):
        return moment - _EPOCH
    if moment.tzinfo is None:
        zone: Any = pa.lib.string_to_tzinfo(kind.tz)
        moment = zone.localize(moment) if hasattr(zone, "localize") else moment.replace(tzinfo=zone)  # pytz
    return moment - _EPOCH.replace(tzinfo=UTC)


def on_the_clock(array: pa.Array) -> np.ndarray:
    """Dates or times in their own unit, as a clock in the column's zone shows them."""
    zone, ticks = getattr(array.type, "tz", None), arrow.to_numpy(array).astype(np.int64, copy=False)
    if not zone or zone == "UTC":
        return ticks
    if zone[0] in "+-":  # Older versions of Arrow know only zones with names.
        offset = pa.lib.string_to_tzinfo(zone).utcoffset(None)
        return ticks + int(offset.total_seconds()) * (_UNITS["s"] // tick(array.type))
    import pyarrow.compute as pc

    return arrow.to_numpy(pc.local_timestamp(array))


def from_text(array: pa.Array, zoned: bool) -> pa.Array:
    """ISO dates and times as instants if `zoned`, else as their clocks show them."""
    import pyarrow.compute as pc

    zone = "UTC" if zoned else None
    if not zoned:
        array = pc.replace_substring_regex(array, r"(:\d\d(?:\.\d+)?)(?:Z|[+-]\d\d(?::?\d\d)?)$", r"\1")
    try:
        return array.cast(pa.timestamp("us", zone))
    except pa.ArrowInvalid:  # Nanoseconds hold fewer years, so they come second.
        return array.cast(pa.timestamp("ns", zone))
