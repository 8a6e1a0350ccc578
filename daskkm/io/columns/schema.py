"""The feature schema: which columns make up a row of numbers, and how each is encoded."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise

import numpy as np

from daskkm.io.columns.kinds import DEFAULT, PERIODS
from daskkm.io.columns.names import UNNAMED, ElementNames

TIMES = ("timestamp", "date", "time", "duration")
NULL, OTHER = "(null)", "(other)"

_WIDEST_LISTED = 2**16  # The elements of a longer vector are named as they are asked for.


@dataclass(frozen=True)
class Feature:
    """One column in one encoding."""

    column: str
    kind: str = DEFAULT
    settled: bool = False  # whether the next three come from data, so that later data must agree
    width: int | None = None  # a vector's length
    time: str | None = None  # for a time that is counted in seconds, which of `TIMES` it is
    zone: str | None = None
    categories: tuple[str | None, ...] | None = None  # once they are learned, the commonest first
    # What a fit knows of its own rows, by which it reads them faster. No model has these.
    fill: float = field(default=math.nan, compare=False)  # what it would impute in a plain scalar column
    fits_float32: bool = False  # whether every value does, whatever the column's type

    @property
    def is_measure(self) -> bool:
        """Whether it has a size, which can be scaled and fenced."""
        return self.kind in ("number", "log")

    @property
    def is_plain(self) -> bool:
        """Whether the rows hold the column's own values."""
        return self.kind == "number" and self.time is None

    @property
    def size(self) -> int:
        """How many numbers it takes in a row."""
        if self.categories is not None:
            return len(self.categories) + 1
        return 2 if self.kind in PERIODS else self.width or 1

    @property
    def input_names(self) -> list[str]:
        return [self.column] if self.width is None else list(ElementNames([(self.column, self.width)]))

    @property
    def category_names(self) -> list[str]:
        return [*(NULL if value is None else value for value in self.categories or ()), OTHER]

    @property
    def names(self) -> list[str]:
        """One for each number that it takes in a row."""
        if self.categories is not None:
            return [f"{self.column}={name}" for name in self.category_names]
        if self.kind in PERIODS:
            return [f"{wave}({self.kind}({self.column}))" for wave in ("sin", "cos")]
        return [f"log({name})" for name in self.input_names] if self.kind == "log" else self.input_names

    def in_units(self, values: np.ndarray) -> np.ndarray:
        """A measure's encoded values, back in the column's units. Those of a time are seconds."""
        return np.copysign(np.expm1(np.abs(values)), values) if self.kind == "log" else values


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]

    @cached_property
    def names(self) -> Sequence[str]:
        """One for each number in a row."""
        return self._unlisted or [name for feature in self.features for name in feature.names]

    @cached_property
    def _unlisted(self) -> ElementNames | None:
        widths = [(feature.column, feature.width) for feature in self.features]
        is_wide = any(width and (width > _WIDEST_LISTED or column == UNNAMED) for column, width in widths)
        return ElementNames(widths) if is_wide and self.is_plain else None

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(feature.column for feature in self.features))

    @cached_property
    def input_names(self) -> Sequence[str]:
        """The columns, with a name for each element of a vector."""
        return self._unlisted or [
            name for feature in {f.column: f for f in self.features}.values() for name in feature.input_names
        ]

    @cached_property
    def is_plain(self) -> bool:
        return all(feature.is_plain for feature in self.features)

    @cached_property
    def titles(self) -> list[str]:
        """What people know each feature by: its column, and its kind too if the column has several."""
        uses = Counter(feature.column for feature in self.features)
        return [f.column if uses[f.column] == 1 else f"{f.column} ({f.kind})" for f in self.features]

    def placed(self) -> Iterator[tuple[Feature, slice]]:
        """Each feature, with its place in a row."""
        ends = accumulate((feature.size for feature in self.features), initial=0)
        return zip(self.features, (slice(*span) for span in pairwise(ends)), strict=True)

    def spread(self, values: Sequence[object]) -> np.ndarray:
        """From a value for each feature to one for each number in a row."""
        if len(values) == 1:  # It may be a vector of millions.
            return np.broadcast_to(np.array(values), self.features[0].size)
        return np.repeat(np.array(values), [feature.size for feature in self.features])

    @cached_property
    def measures(self) -> np.ndarray:
        """Which numbers in a row can be scaled and fenced."""
        return self.spread([feature.is_measure for feature in self.features])

    @cached_property
    def gappy(self) -> np.ndarray:
        """Which numbers in a row can be missing. For a category, null is a value."""
        return self.spread([feature.kind != "category" for feature in self.features])

    def plain_part(self, rows: np.ndarray) -> tuple[Schema, np.ndarray]:
        """The features that hold their columns' own values, and those of these rows."""
        if self.is_plain:
            return self, rows
        plain = Schema(tuple(feature for feature in self.features if feature.is_plain))
        return plain, rows[:, self.spread([feature.is_plain for feature in self.features])]

    @cached_property
    def unlearned(self) -> list[str]:
        """The columns whose categories are not known yet."""
        return [f.column for f in self.features if f.kind == "category" and f.categories is None]

    def with_categories(self, learned: Mapping[str, Sequence[str | None]]) -> Schema:
        return Schema(
            tuple(
                replace(feature, categories=tuple(learned[feature.column]))
                if feature.kind == "category" and feature.column in learned
                else feature
                for feature in self.features
            )
        )


@lru_cache(4)  # For wide arrays, making one takes much of a small fit.
def schema_of_numbers(names: tuple[str, ...]) -> Schema:
    return Schema(tuple(Feature(name, "number", settled=True) for name in names))


def schema_of_positions(width: int) -> Schema:
    """For a sparse matrix, whose columns are one vector."""
    return Schema((Feature(UNNAMED, "number", settled=True, width=width),))


def as_feature(wanted: str | Feature) -> Feature:
    return wanted if isinstance(wanted, Feature) else Feature(str(wanted))
