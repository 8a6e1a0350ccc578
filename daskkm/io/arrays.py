"""NumPy arrays, and whatever turns into one, as a source."""

from __future__ import annotations

from typing import Any

import numpy as np

from daskkm.io.chunks import ArrayChunk, Chunk, ChunkGraph, MapEach, map_in_turn
from daskkm.io.columns.numbers import float_type, numeric_array
from daskkm.io.source import Request, Source, positional_names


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


def check_shape(shape: tuple[float, ...]) -> None:
    if len(shape) > 2:
        raise ValueError(
            f"Expected a 2-D array of rows, got a {len(shape)}-D array of shape {shape}. To cluster the "
            "pixels of an image or a cube, pass daskkm.read_array(X, feature_axis=-1). Reshape your data to "
            "cluster whole images: X.reshape(len(X), -1)."
        )
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2-D array of rows, got a {len(shape)}-D array of shape {shape}. Reshape your data: "
            "X.reshape(-1, 1) if it has one feature, or X.reshape(1, -1) if it is one row."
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
