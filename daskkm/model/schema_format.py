"""The feature schema as JSON, and the one that a model file of version 1 implies."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from daskkm.io.columns.kinds import KINDS
from daskkm.io.columns.schema import TIMES, Feature, Schema
from daskkm.sparse_rows import MOST_COLUMNS

_OPTIONAL = ("width", "time", "zone", "categories")
_MOST_FEATURES = 2**26


def schema_facts(schema: Schema) -> list[dict[str, Any]]:
    return [
        {"column": feature.column, "kind": feature.kind}
        | {name: value for name in _OPTIONAL if (value := getattr(feature, name)) is not None}
        for feature in schema.features
    ]


def schema_of(facts: Sequence[dict[str, Any]]) -> Schema:
    return Schema(tuple(_feature(**entry) for entry in facts))


def _feature(
    column: str,
    kind: str,
    width: int | None = None,
    time: str | None = None,
    zone: str | None = None,
    categories: list[str | None] | None = None,
) -> Feature:
    feature = Feature(
        column, kind, True, width, time, zone, None if categories is None else tuple(categories)
    )
    if not (
        isinstance(column, str)
        and kind in KINDS
        and (
            width is None
            or (feature.is_measure and 0 < width <= (MOST_COLUMNS if feature.is_plain else _MOST_FEATURES))
        )
        and (time is None or (feature.is_measure and time in TIMES))
        and (categories is not None) == (kind == "category")
        and all(isinstance(text, str | None) for text in (zone, *(categories or ())))
    ):
        raise ValueError("it has an impossible schema")
    return feature


def upgraded(facts: dict[str, Any]) -> dict[str, Any]:
    """From version 1, which had only plain numbers and their names."""
    return facts | {
        "schema": schema_facts(Schema(tuple(_implied_features(facts["features"])))),
        "settings": facts["settings"] | {"features": None, "feature_weights": None},
        "feature_weights": None,
        "medians": None,
        "n_imputed": 0,
    }


def _implied_features(names: Sequence[str]) -> Iterator[Feature]:
    """The names "v[0]", "v[1]" and so on make one vector."""
    start, scalars = 0, set(names)
    while start < len(names):
        first, stop = re.fullmatch(r"(.*)\[0\]", names[start], re.DOTALL), start + 1
        if first and first[1] not in scalars:
            while stop < len(names) and names[stop] == f"{first[1]}[{stop - start}]":
                stop += 1
            yield Feature(first[1], "number", width=stop - start)
        else:
            yield Feature(names[start], "number")
        start = stop
