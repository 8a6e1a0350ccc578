"""Which columns are features."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches

import pyarrow as pa

from daskkm.io.columns import arrow

_ELEMENT = re.compile(r"(.*)\[\d+\]", re.DOTALL)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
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


def model_columns(features: Sequence[str], available: Collection[str]) -> list[str]:
    """The columns that hold a model's features."""

    def column_of(feature: str) -> str:
        element = _ELEMENT.fullmatch(feature)
        return element[1] if element and feature not in available else feature

    columns = list(dict.fromkeys(column_of(str(feature)) for feature in features))
    require(columns, available, ", which the model was fitted on")
    return columns


def numeric_columns(types: Mapping[str, pa.DataType]) -> list[str]:
    numeric = [name for name, kind in types.items() if arrow.is_number(arrow.element_type(kind))]
    if not numeric:
        raise ValueError(f"The data has no numeric column to cluster, only {listing(types) or 'keys'}.")
    return numeric


def default_columns(types: Mapping[str, pa.DataType]) -> list[str]:
    """The features when none are named. One id among them ruins a fit without a sign, so doubt refuses."""
    numeric = numeric_columns(types)
    vectors = [name for name in numeric if arrow.is_vector(types[name])]
    floats = [name for name in numeric if arrow.is_fractional(types[name])]
    counts = [name for name in numeric if pa.types.is_integer(types[name]) and not _is_id_or_label(name)]
    if len(vectors) == 1 and not floats:
        return vectors
    if len(types) in (len(floats), len(counts)):
        return numeric
    likely = [name for name in numeric if not _is_id_or_label(name)] or numeric
    doubtful = [name for name in numeric if name not in likely]
    raise ValueError(
        "It is not clear which columns to cluster, and an id or a label among them would spoil the fit. "
        + (f"Named like one: {listing(doubtful)}. Choose from the other" if doubtful else "Choose from the")
        + f" numeric columns: columns={json.dumps(likely, ensure_ascii=False)}, "
        f"or on the command line --columns {shlex.quote(','.join(likely))}"
    )


def _is_id_or_label(name: str) -> bool:
    return any(word.lower() in _ID_WORDS | _LABEL_WORDS for word in _WORD.findall(name))
