"""Columns of pandas, Polars and Arrow frames as Arrow arrays. They are converted a slice at a time."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from daskkm.io.columns import arrow, sizes
from daskkm.io.columns.numbers import check_numeric, float_type, is_masked, is_real, numeric_array


def type_of(name: str, column: Any) -> pa.DataType:
    if isinstance(column, np.ndarray) and column.dtype.kind == "c":
        check_numeric(column.dtype, f"column {name!r}")
    if not _holds_objects(column):
        return arrow.plain_type(to_arrow(name, column[:0]).type)
    if dtype := _common_float(column):
        return pa.list_(pa.from_numpy_dtype(dtype)) if any(map(np.ndim, column)) else pa.float64()
    with _converting(name):
        return pa.infer_type(column, from_pandas=True)


def to_arrow(name: str, column: Any) -> pa.Array:
    if _is_polars(column):
        column = column.to_arrow()
    elif not isinstance(column, pa.Array | pa.ChunkedArray):
        with _converting(name):
            column = _convertible(name, column)
            column = pa.array(column, from_pandas=column.dtype.kind != "f")
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def field(column: Any, steps: Sequence[str]) -> Any:
    """A field of a column of structs, which is null where the struct is."""
    for step in steps:
        if _holds_objects(column):
            cells = (cell.get(step) if isinstance(cell, dict) else None for cell in column)
            column = np.fromiter(cells, object, len(column))
        elif _is_polars(column):
            column = column.struct.field(step)
        else:
            column = column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column)
            column = column.flatten()[column.type.get_field_index(step)]
    return column


def row_bytes(column: Any) -> np.ndarray:
    """About what each value takes in Arrow, found without converting it."""
    if _is_polars(column):  # At its newest level, Polars shares its text instead of copying it.
        level = sys.modules["polars"].CompatLevel.newest()
        parts = [part.to_arrow(compat_level=level) for part in column.get_chunks()]
    elif hasattr(column, "categories"):
        used = column.remove_unused_categories()
        return np.append(row_bytes(used.categories.array), 0)[used.codes]
    elif isinstance(column, pa.Array | pa.ChunkedArray) or _is_arrow_backed(column):
        column = column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column)
        parts = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    else:
        return np.fromiter(map(_object_bytes, np.asarray(column, object)), np.int64, len(column))
    return np.concatenate([np.empty(0, np.int64), *map(sizes.row_bytes, parts)])


def _object_bytes(cell: Any) -> int:
    if isinstance(cell, str):
        return 8 + (len(cell) if cell.isascii() else len(cell.encode(errors="replace")))
    if isinstance(cell, np.ndarray) and cell.dtype != object:
        return 8 + cell.nbytes
    if isinstance(cell, list | tuple | set | dict | np.ndarray):
        return 8 + sum(map(_object_bytes, cell.values() if isinstance(cell, dict) else cell))
    return 8 + (len(cell) if isinstance(cell, bytes | bytearray) else 0)


def _convertible(name: str, column: Any) -> Any:
    """The same values in types that Arrow knows."""
    if hasattr(column, "categories") and column.categories.dtype == object and len(column):
        return column.remove_unused_categories()  # All of them would be copied for every slice.
    if hasattr(column, "sp_values"):  # one of pandas' sparse columns
        return _convertible(name, np.asarray(column))
    if not isinstance(column, np.ndarray):
        return column
    if not _holds_objects(column):
        native = (
            column.astype(column.dtype.newbyteorder("="), copy=False) if not column.dtype.isnative else column
        )
        return native if _is_known(native.dtype) else native.astype(float_type(native.dtype))
    if not (dtype := _common_float(column)):
        return column
    if not any(map(np.ndim, column)):  # Single numbers, some of them masked.
        return numeric_array(list(column), f"column {name!r}").astype(np.float64)
    cells = (numeric_array(c, f"column {name!r}").astype(dtype) if np.ndim(c) else None for c in column)
    return np.fromiter(cells, object, len(column))


def _common_float(cells: np.ndarray) -> np.dtype | None:
    """The type to convert a column of NumPy vectors to, if Arrow would refuse them or ignore their masks."""
    kinds = [kind for kind in set(map(type, cells)) if issubclass(kind, np.ndarray)]
    dtypes = {cell.dtype for cell in cells if isinstance(cell, np.ndarray)} if kinds else set()
    is_plain = len(dtypes) <= 1 and all(map(_is_known, dtypes)) and not any(map(is_masked, kinds))
    if is_plain or not all(map(is_real, dtypes)):
        return None
    filled = {np.asarray(cell).dtype for cell in cells if np.ndim(cell) and len(cell)}
    return np.result_type(np.float32, *map(float_type, filled))


def _is_known(dtype: np.dtype) -> bool:
    """False for big-endian numbers, long doubles, and types that a library adds, such as bfloat16."""
    is_builtin = issubclass(dtype.type, np.number | np.bool_) and dtype.type is not np.longdouble
    return not is_real(dtype) or (is_builtin and dtype.isnative)


def _holds_objects(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype == object


def _is_polars(column: Any) -> bool:
    return hasattr(column, "get_chunks")


def _is_arrow_backed(column: Any) -> bool:
    return getattr(column.dtype, "storage", None) in ("pyarrow", "pyarrow_numpy")


@contextmanager
def _converting(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise ValueError(
            f"Cannot read column {name!r}: {error}. Give it one type, or leave it out."
        ) from None
