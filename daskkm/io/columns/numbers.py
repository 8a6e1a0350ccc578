"""Whatever NumPy can convert, as an array of real numbers."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np


class NotNumbers(ValueError, TypeError):
    """Objects that are not numbers. scikit-learn's protocol wants a TypeError for them."""


def float_type(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def numeric_array(values: Any, name: str) -> np.ndarray:
    """An array of real numbers, without a copy if `values` is one. Masked values and None become NaN."""
    if type(values) is not np.ndarray:
        refuse_sparse(values, name)
    if isinstance(values, Sequence) and any(map(is_masked, set(map(type, values)))):
        values = [_unmasked(row) for row in values]
    try:
        array = np.asarray(_unmasked(np.asanyarray(values)))
    except ValueError:
        array = _with_gaps(values, name)
    if array.dtype == object:
        try:
            array = array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise NotNumbers(f"{name} must hold numbers: {error}") from None
    check_numeric(array.dtype, name)
    return array


def _with_gaps(rows: Any, name: str) -> np.ndarray:
    """Rows of one length, among which an empty row or None is missing."""
    with suppress(TypeError, ValueError):
        (width,) = {len(row) for row in rows if row is not None} - {0}
        return np.array([[np.nan] * width if row is None or not len(row) else row for row in rows])
    raise ValueError(f"The rows of {name} differ in length. Give every row the same features.") from None


def is_masked(kind: type) -> bool:
    """Whether this is a class of masked arrays: NumPy's, one derived from it, or one like it."""
    return issubclass(kind, np.ndarray) and hasattr(kind, "mask")


def _unmasked(values: Any) -> Any:
    if is_masked(type(values)) and (values.dtype == object or is_real(values.dtype)):
        return np.where(np.asarray(values.mask), np.nan, np.asarray(values))
    return values


def is_real(dtype: np.dtype) -> bool:
    """NumPy's own real numbers, and those that a library adds, such as bfloat16."""
    return dtype.kind in "biuf" or np.can_cast(dtype, np.float32)


def is_sparse(values: Any) -> bool:
    return hasattr(type(values), "todense")


def refuse_sparse(values: Any, name: str) -> None:
    if is_sparse(values):
        raise ValueError(f"{name} is sparse, which only a matrix of rows may be. Pass {name}.todense().")


def check_numeric(dtype: np.dtype, name: str) -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported. Split {name} into its real and imaginary parts.")
    if not is_real(dtype):
        found = "strings" if dtype.kind in "SUT" else dtype
        raise ValueError(f"{name} must hold numbers, not {found}. Convert them to numbers first.")
