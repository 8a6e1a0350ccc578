"""How many bytes rows take once they are decoded."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from pyarrow import types

from daskkm.io.columns import arrow

_OFFSET_BYTES = 8


def fixed_bytes(kind: pa.DataType) -> int | None:
    """The size of a number or a time; None for text, lists and all else that may be large."""
    if types.is_null(kind) or types.is_boolean(kind):
        return 1
    return kind.byte_width if arrow.is_number(kind) or types.is_temporal(kind) else None


def row_bytes(array: pa.Array) -> np.ndarray:
    """About what each value takes. Nothing is copied or decoded to find out."""
    kind = array.type
    if not len(array) or array.null_count == len(array):
        return np.full(len(array), _OFFSET_BYTES)
    if isinstance(array, pa.ExtensionArray):
        return row_bytes(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return row_bytes(array.dictionary).take(arrow.to_numpy(array.indices), mode="clip")
    if types.is_struct(kind):
        return sum((row_bytes(array.field(i)) for i in range(kind.num_fields)), np.ones(len(array), np.int64))
    if types.is_string_view(kind) or types.is_binary_view(kind):
        lengths = np.frombuffer(array.buffers()[1], np.int32, 4 * len(array), 16 * array.offset)[::4]
        return lengths.astype(np.int64) + _OFFSET_BYTES
    if arrow.is_text(kind) or arrow.is_bytes(kind):
        width = 8 if types.is_large_string(kind) or types.is_large_binary(kind) else 4
        offsets = np.frombuffer(array.buffers()[1], f"i{width}", len(array) + 1, width * array.offset)
        return np.diff(offsets).astype(np.int64) + width
    if types.is_fixed_size_list(kind):
        return _list_bytes(array.values, (array.offset + np.arange(len(array) + 1)) * kind.list_size)
    if isinstance(array, pa.ListArray | pa.LargeListArray):
        return _list_bytes(array.values, arrow.to_numpy(array.offsets).astype(np.int64))
    return np.full(len(array), fixed_bytes(kind) or array.nbytes // len(array))


def _list_bytes(values: pa.Array, offsets: np.ndarray) -> np.ndarray:
    if size := fixed_bytes(values.type):
        return np.diff(offsets) * size + _OFFSET_BYTES
    ends = np.r_[0, np.cumsum(row_bytes(values[offsets[0] : offsets[-1]]))]
    return np.diff(ends[offsets - offsets[0]]) + _OFFSET_BYTES


def spans(n_rows: int, sizes: np.ndarray | int, limit: int) -> list[tuple[slice, int]]:
    """Cut rows of these sizes into spans of at most `limit` bytes, or of one row, each with its bytes."""
    total = int(sizes.sum()) if isinstance(sizes, np.ndarray) else sizes * n_rows
    if total <= limit:
        return [(slice(0, n_rows), total)]
    ends = np.r_[0, np.cumsum(np.broadcast_to(sizes, n_rows))]
    found, start = [], 0
    while start < n_rows:
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] + limit, "right")) - 1)
        found.append((slice(start, stop), int(ends[stop] - ends[start])))
        start = stop
    return found
