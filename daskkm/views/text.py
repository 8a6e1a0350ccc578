"""Names and numbers as text. Users' text never acts as anything but text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from daskkm.model.fitted import Model

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

UNDEFINED = "–"


def printable(text: str) -> str:
    """With control characters spelt out, so that a name cannot drive the terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def label(text: str, width: int = 32) -> str:
    """Printable, on one line, and cut in the middle: long names often differ only at one end."""
    line = printable(text).replace("\n", "\\n").replace("\t", "\\t")
    return line if len(line) <= width else f"{line[: width // 2]}…{line[-((width - 1) // 2) :]}"


def excerpt(text: str, width: int) -> str:
    """The start of a text, printable and on one line."""
    line = printable(" ".join(text.split()))
    return line if len(line) <= width else f"{line[: width - 1]}…"


def cluster_title(model: Model, cluster: int) -> str:
    name = model.names.get(cluster)
    return f"{label(name, 60)} (cluster {cluster})" if name else f"Cluster {cluster}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def origin(n_rows: int, files: Sequence[str]) -> str:
    """Some data, in a few words."""
    if len(files) == 1:
        return f"the {counted(n_rows, 'row')} of {label(files[0].rpartition('/')[2], 60)}"
    return f"the {counted(n_rows, 'row')} " + (f"of {len(files):,} given files" if files else "given")


def percent(share: float) -> str:
    if math.isnan(share):
        return UNDEFINED
    return "<0.1%" if 0 < share < 0.001 else f"{share:z.1%}"


def numbers(values: Iterable[float], exact: bool = True) -> list[str]:
    """A column of numbers in one format. If `exact`, with digits to tell them apart at any offset."""
    values = list(values)
    finite = [value for value in values if math.isfinite(value)]
    sizes = sorted(abs(value) for value in finite if value) or [1.0]
    typical = sizes[len(sizes) // 2]
    unit = min(typical, (max(finite, default=0) - min(finite, default=0)) or typical)
    unit = max(unit, typical * 1e-12) if exact else typical  # Below 1e-12 is rounding.
    if unit >= 1e-4 and sizes[-1] < 1e10:
        style = f"z,.{max(0, 2 - math.floor(math.log10(unit)))}f"
    else:
        style = f".{3 + math.ceil(math.log10(typical / unit))}g"
    return [UNDEFINED if math.isnan(value) else format(value, style) for value in values]
