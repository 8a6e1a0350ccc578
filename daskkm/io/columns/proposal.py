"""Proposes how to encode a table, from its types and some of its rows."""

from __future__ import annotations

import json
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from daskkm.io.columns import arrow, categories, encoding
from daskkm.io.columns.features import is_id_or_label, words
from daskkm.io.columns.schema import Feature

_MOST_DISTINCT, _MOST_DISTINCT_SHARE = 256, 0.5  # values of a proposed category
_SKEWED = 2.0
_CODE_WORDS = {"type", "code", "recode", "kind", "status", "category"}
_KINDS_OF_TIMES = {"timestamp": ["hour", "weekday"], "date": ["weekday", "month"], "time": ["hour"]}
_NAMED_CIRCLES = {"hour": (0, 24), "month": (1, 12)}


@dataclass(frozen=True)
class Proposal:
    features: dict[str, str | list[str]]
    scale: str
    missing: str

    def _others(self) -> dict[str, str]:
        return {"scale": self.scale} | ({} if self.missing == "error" else {"missing": self.missing})

    def as_arguments(self) -> str:
        arguments = {"features": self.features} | self._others()
        return ", ".join(
            f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items()
        )

    def as_options(self) -> str:
        options = [
            ("feature", f"{column}={kinds if isinstance(kinds, str) else ','.join(kinds)}")
            for column, kinds in self.features.items()
        ]
        return " ".join(
            f"--{name} {shlex.quote(value)}" for name, value in [*options, *self._others().items()]
        )


def propose(samples: Mapping[str, pa.Array], with_nulls: Collection[str]) -> Proposal | None:
    """Ids, labels, free text and constants are left out. A table with vectors is best left to those."""
    if any(arrow.is_vector(arrow.plain_type(sample.type)) for sample in samples.values()):
        return None
    kinds = {name: found for name, sample in samples.items() if (found := _kinds(name, arrow.plain(sample)))}
    has_gaps = any(name in with_nulls and found != ["category"] for name, found in kinds.items())
    features = {name: found if len(found) > 1 else found[0] for name, found in kinds.items()}
    return Proposal(features, "standard", "impute" if has_gaps else "error") if features else None


def _kinds(name: str, sample: pa.Array) -> list[str]:
    last_word = "".join(words(name)[-1:])
    if (time := encoding.time_of(sample.type)) and sample.null_count < len(sample):
        (seconds,) = encoding.float_columns(Feature(name, "number"), sample.drop_null())
        return _KINDS_OF_TIMES.get(time) or [_measure(seconds)]
    if (is_id_or_label(name) and last_word != "category") or not categories.can_hold(sample.type):
        return []
    texts, entries = categories.entries(categories.coded(sample))
    n_distinct = len({texts[entry] for entry in np.unique(entries)} - {None})
    is_few = n_distinct <= min(_MOST_DISTINCT, _MOST_DISTINCT_SHARE * (len(sample) - sample.null_count))
    if n_distinct < 2 or arrow.is_bytes(sample.type):
        return []
    if (
        not arrow.is_number(sample.type)
        or pa.types.is_boolean(sample.type)
        or (last_word in _CODE_WORDS and is_few)
    ):
        return ["category"] * is_few
    values = arrow.numbers(sample, np.dtype(np.float64))
    values = values[np.isfinite(values)]
    if not len(values):
        return []
    first, last = _NAMED_CIRCLES.get(name.lower(), (np.inf, -np.inf))
    return [name.lower() if first <= values.min() and values.max() <= last else _measure(values)]


def _measure(values: np.ndarray) -> str:
    """A logarithm, if it takes away most of a long tail."""
    skew = _skew(values)
    return "log" if skew > _SKEWED and abs(_skew(encoding.signed_log(values))) < skew / 2 else "number"


def _skew(values: np.ndarray) -> float:
    offsets = values / (np.abs(values).max() or 1)
    offsets -= offsets.mean()
    return float((offsets**3).mean() / max((offsets**2).mean() ** 1.5, 1e-300))
