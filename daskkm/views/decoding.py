"""Centres and rows in the user's columns and units."""

import calendar
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskkm.io.columns.arrow import from_numpy
from daskkm.io.columns.kinds import PERIODS
from daskkm.io.columns.schema import Feature, Schema
from daskkm.views.text import UNDEFINED, label, numbers

_MOST_SHARES, _LEAST_SHARE = 3, 0.05  # of the categories that are named
_LEAST_CONCENTRATION = 0.2  # A centre nearer than this to the middle of its circle points nowhere.
_WIDEST_SECONDS = 6e10  # Python's dates end at the years 1 and 9999.


class Decoded(NamedTuple):
    """One feature of some centres or rows."""

    title: str
    feature: Feature
    encoded: np.ndarray  # (n, feature.size)

    def array(self) -> pa.Array:
        """Measures in their own type, and all else as text."""
        feature = self.feature
        if not feature.is_measure:
            return pa.array(self._texts(), pa.string())
        values = feature.in_units(self.encoded).flatten()
        if feature.time:
            return _times(feature, values)
        return (
            pa.FixedSizeListArray.from_arrays(from_numpy(values), feature.width)
            if feature.width
            else from_numpy(values)
        )

    def values(self) -> list[Any]:
        """For JSON. A category gives each value's share."""
        if self.feature.kind == "category":
            return [dict(_commonest(self.feature, shares)) for shares in self.encoded]
        return self._texts() if self.feature.time else self.array().to_pylist()

    def columns(self) -> Iterator[tuple[str, list[str]]]:
        """Titles and printable cells. A vector gives a column for each element."""
        feature = self.feature
        if feature.is_measure and not feature.time:
            titles = feature.input_names if feature.width else [self.title]
            yield from zip(titles, map(numbers, feature.in_units(self.encoded).T.tolist()), strict=True)
        else:
            yield self.title, self._texts()

    def _texts(self) -> list[str]:
        feature = self.feature
        if feature.kind == "category":
            return [shares_text(_commonest(feature, shares)) for shares in self.encoded]
        if feature.kind in PERIODS:
            return [position(feature.kind, point) or f"any {feature.kind}" for point in self.encoded]
        return time_texts(feature, feature.in_units(self.encoded[:, 0]))


def decoded(schema: Schema, rows: np.ndarray) -> list[Decoded]:
    placed = zip(schema.titles, schema.placed(), strict=True)
    return [Decoded(title, feature, rows[:, place]) for title, (feature, place) in placed]


def readable_names(schema: Schema) -> list[str]:
    """For each number in a row, what a high value of it means."""

    def names(title: str, feature: Feature) -> list[str]:
        if feature.kind in PERIODS:
            return [f"{feature.column} near {position(feature.kind, axis)}" for axis in np.eye(2)]
        return [title] if feature.is_measure and not feature.width else feature.names

    return [name for pair in zip(schema.titles, schema.features, strict=True) for name in names(*pair)]


def position(kind: str, point: np.ndarray) -> str | None:
    """The time of day, day or month that a sine and a cosine point to, if they do."""
    if not np.hypot(*point) >= _LEAST_CONCENTRATION:
        return None
    steps = 24 * 60 if kind == "hour" else PERIODS[kind]
    step = round(np.arctan2(*point) / (2 * np.pi) * steps) % steps
    if kind == "hour":
        return f"{step // 60:02}:{step % 60:02}"
    return calendar.day_name[step] if kind == "weekday" else calendar.month_name[step + 1]


def measure_texts(feature: Feature, encoded: np.ndarray) -> list[str]:
    """A number's or a time's encoded values in its own units."""
    values = feature.in_units(encoded)
    return time_texts(feature, values) if feature.time else numbers(values.tolist())


def time_texts(feature: Feature, seconds: np.ndarray) -> list[str]:
    """To the second, unless they are short durations."""
    if feature.time == "duration" and np.abs(seconds).max(initial=0) < 60:
        return [f"{text} s" for text in numbers(seconds.tolist())]

    def text(value: Any) -> str:
        if isinstance(value, timedelta) and value < timedelta():
            return f"-{-value}"
        return UNDEFINED if value is None else str(value.date() if feature.time == "date" else value)

    return list(map(text, _times(feature, seconds.round()).to_pylist()))


def _times(feature: Feature, seconds: np.ndarray) -> pa.Array:
    valid = np.abs(seconds) < _WIDEST_SECONDS
    microseconds = np.rint(np.where(valid, seconds, 0) * 1e6).astype(np.int64)
    if feature.time == "time":
        return from_numpy(microseconds % (86_400 * 10**6), valid).view(pa.time64("us"))
    kind = pa.duration("us") if feature.time == "duration" else pa.timestamp("us", feature.zone)
    return from_numpy(microseconds, valid).view(kind)


def _commonest(feature: Feature, shares: np.ndarray) -> Sequence[tuple[str, float]]:
    names, order = feature.category_names, np.argsort(-shares, kind="stable")
    return [(names[i], float(shares[i])) for i in order if shares[i] > 0]


def leading(ranked: Sequence[tuple[str, float]]) -> list[tuple[str, float]]:
    """Of a category's values and their shares, the commonest first, those that are worth naming."""
    first = enumerate(ranked[:_MOST_SHARES])
    return [(name, share) for i, (name, share) in first if not i or share >= _LEAST_SHARE]


def shares_text(ranked: Sequence[tuple[str, float]]) -> str:
    return ", ".join(f"{label(name, 24)} ({share:.0%})" for name, share in leading(ranked))
