"""NumPy arrays, and whatever turns into one, as a source."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from daskkm.io.chunks import ArrayChunk, Chunk, ChunkGraph, MapEach, map_in_turn
from daskkm.io.source import Request, Source, positional_names


class NotNumbers(ValueError, TypeError):
    """Objects that are not numbers. scikit-learn's protocol wants a TypeError for them."""


class InMemorySource(Source):
    """Rows that are in the driver's memory, as one chunk."""

    in_memory = True
    _chunk: Chunk

    @property
    def n_rows(self) -> int:
        return self._chunk.n_rows

    def chunks(self, map_each: MapEach = map_in_turn) -> ChunkGraph:
        return ChunkGraph.of([self._chunk])


class ArraySource(InMemorySource):
    named = False
    _chunk: ArrayChunk

    def __init__(self, data: Any, request: Request) -> None:
        rows = numeric_array(data, "X")
        check_shape(rows.shape)
        refuse_names(request)
        super().__init__(rows, request)
        weights = None if request.weight is None else row_weights(request.weight, len(rows))
        self._chunk = ArrayChunk(rows, float_type(rows.dtype), weights)

    @property
    def feature_names(self) -> list[str]:
        return positional_names(self.n_features)

    @property
    def n_features(self) -> int:
        return self.data.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self._chunk.dtype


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


def refuse_sparse(values: Any, name: str) -> None:
    if hasattr(type(values), "todense"):
        raise ValueError(f"{name} is sparse, and sparse input is not supported. Pass {name}.toarray().")


def check_numeric(dtype: np.dtype, name: str) -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported. Split {name} into its real and imaginary parts.")
    if not is_real(dtype):
        found = "strings" if dtype.kind in "SUT" else dtype
        raise ValueError(f"{name} must hold numbers, not {found}. Convert them to numbers first.")


def check_shape(shape: tuple[float, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2-D array of rows, got a {len(shape)}-D array of shape {shape}. Reshape your data: "
            "X.reshape(-1, 1) if it has one feature, X.reshape(1, -1) if it is one row, "
            "or X.reshape(len(X), -1) to flatten each row."
        )
    for size, what in zip(shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(f"Found 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")


def refuse_names(request: Request) -> None:
    if isinstance(request.weight, str):
        raise ValueError(f"An array has no column {request.weight!r}. Give sample_weight as an array.")
    if request.keep:
        raise ValueError("An array has no named columns to keep. Join the labels on source_row instead.")


def row_weights(weight: Any, n_rows: int) -> np.ndarray:
    weights = numeric_array(weight, "sample_weight")
    if weights.ndim == 0:
        return np.broadcast_to(weights, n_rows)
    check_weight_shape(weights.shape, n_rows)
    return weights


def check_weight_shape(shape: tuple[float, ...], n_rows: float) -> None:
    if shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {shape}, expected {(n_rows,)}: one weight for each row.")
