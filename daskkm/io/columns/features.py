"""Which columns are features."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

import pyarrow as pa

from daskkm.io.columns import arrow, structs
from daskkm.io.columns.schema import Feature, as_feature

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SAVED_INDEX = re.compile(r"__index_level_\d+__")
_ID_WORDS = {"id", "ids", "idx", "index", "key", "pk", "uid", "uuid", "rowid", "userid", "row", "unnamed"}
_LABEL_WORDS = {"label", "labels", "class", "target", "cluster", "category"}


def listing(names: Iterable[str], limit: int = 20) -> str:
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def require(names: Iterable[str], available: Collection[str], purpose: str = "") -> None:
    """Raise for the first name that is not available, and suggest the nearest that is."""
    for name in names:
        if name not in available:
            folded = {other.casefold(): other for other in available}
            nearest = get_close_matches(str(name).casefold(), folded, n=1)
            fix = f"Did you mean {folded[nearest[0]]!r}?" if nearest else f"It has {listing(available)}."
            raise ValueError(f"The data has no column {name!r}{purpose}. {fix}")


def model_columns(features: Sequence[str | Feature], available: Collection[str]) -> list[Feature]:
    """The features, once their columns are known to be there. A vector may come as a column an element."""
    found = []
    for feature in map(as_feature, features):
        if feature.column not in available and all(name in available for name in feature.input_names):
            found += [replace(feature, column=name, width=None) for name in feature.input_names]
        else:
            purpose = ", which the model was fitted on" if feature.settled else " to take as a feature"
            require([feature.column], available, purpose)
            found.append(feature)
    return found


def numeric_columns(types: Mapping[str, pa.DataType]) -> list[str]:
    """Fields of structs count only where nothing else does."""
    if numeric := _numeric(types) or _numeric(structs.leaves(types)):
        return numeric
    raise ValueError(f"The data has no numeric column to cluster, only {listing(types) or 'keys'}.")


def default_columns(
    types: Mapping[str, pa.DataType], unusable: Callable[[list[str]], list[str]]
) -> list[str]:
    """The features when none are named. One id among them ruins a fit without a sign, so doubt refuses.

    `unusable(columns)` gives those that the refusal should not propose.
    """
    numeric_columns(types)
    leaves = structs.leaves(types)
    if chosen := _beyond_doubt(types) or _beyond_doubt(leaves):
        return chosen
    numeric = _numeric(leaves)
    raise ValueError(
        "It is not clear which columns to cluster, and an id or a label among them would spoil the fit. "
        + proposal(numeric, unusable(numeric))
    )


def proposal(numeric: Sequence[str], unusable: Collection[str]) -> str:
    """A selection to paste, and why it leaves columns out."""
    usable = [name for name in numeric if name not in unusable]
    likely = [name for name in usable if not is_id_or_label(name)] or usable
    doubtful = [name for name in usable if name not in likely]
    reasons = f"Named like an id or a label: {listing(doubtful)}. " if doubtful else ""
    reasons += f"Without values, or not readable in every file: {listing(unusable)}. " if unusable else ""
    if not likely:
        return f"{reasons}No other column is numeric."
    return (
        f"{reasons}Choose from the {'other ' if reasons else ''}numeric columns: "
        f"columns={json.dumps(likely, ensure_ascii=False)}, "
        f"or on the command line --columns {shlex.quote(','.join(likely))}"
    )


def refuse_ids(types: Mapping[str, pa.DataType]) -> None:
    """Every column of a frame is a feature, so one that plainly numbers the rows must not be there."""
    named = [
        name for name in types if words(name)[-1:] in (["id"], ["index"]) or _SAVED_INDEX.fullmatch(name)
    ]
    if ids := [name for name in named if pa.types.is_integer(types[name]) or arrow.is_text(types[name])]:
        others = json.dumps([name for name in types if name not in ids], ensure_ascii=False)
        raise ValueError(
            "It is not clear which columns to cluster: every column of a frame is a feature, and an id among "
            f"them would spoil the fit. Columns named like one: {listing(ids)}. "
            f"Select the other columns, {others}, or name the features with features={...}."
        )


def _numeric(types: Mapping[str, pa.DataType]) -> list[str]:
    return [name for name, kind in types.items() if arrow.is_number(arrow.element_type(kind))]


def _beyond_doubt(types: Mapping[str, pa.DataType]) -> list[str]:
    numeric = _numeric(types)
    vectors = [name for name in numeric if arrow.is_vector(types[name])]
    floats = [name for name in numeric if arrow.is_fractional(types[name])]
    counts = [name for name in numeric if pa.types.is_integer(types[name]) and not is_id_or_label(name)]
    if len(vectors) == 1 and not floats:
        return vectors
    return numeric if len(types) in (len(floats), len(counts)) else []


def is_id_or_label(name: str) -> bool:
    return not (_ID_WORDS | _LABEL_WORDS).isdisjoint(words(name))


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
