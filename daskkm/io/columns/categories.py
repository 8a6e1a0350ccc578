"""A column's values as categories. A category is known by its text, so 1, 1.0 and "1" are the same one."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from daskkm.io.columns import arrow


def can_hold(kind: pa.DataType) -> bool:
    tests = (arrow.is_text, arrow.is_bytes, arrow.is_number, types.is_date, types.is_fixed_size_binary)
    return any(test(kind) for test in tests)


def coded(array: pa.Array) -> pa.DictionaryArray:
    """With a dictionary that is no longer than the array."""
    if isinstance(array, pa.DictionaryArray) and len(array.dictionary) <= len(array):
        return array
    array = arrow.plain(array)
    if types.is_float16(array.type) or types.is_null(array.type):  # Arrow cannot code these rightly.
        array = array.cast(pa.float32())
    return array.dictionary_encode()


def entries(array: pa.DictionaryArray) -> tuple[list[str | None], np.ndarray]:
    """The text of each entry, and each row's entry. The last entry is that of null."""
    texts, indices = [*map(_text, array.dictionary.to_pylist()), None], arrow.to_numpy(array.indices)
    if array.indices.null_count:
        indices = np.where(arrow.is_valid(array.indices), indices, np.intp(len(texts) - 1))
    return texts, indices


def places(array: pa.Array, known: Mapping[str | None, int], other: int) -> np.ndarray:
    """For each row, the place that `known` gives its category, or else `other`."""
    texts, indices = entries(coded(array))
    return np.array([known.get(text, other) for text in texts], np.intp).take(indices)


def _text(value: Any) -> str | None:
    if isinstance(value, str | None):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float | Decimal):
        return None if value != value else str(int(value) if float(value).is_integer() else float(value))
    return str(value)
