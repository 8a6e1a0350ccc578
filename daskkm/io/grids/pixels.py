"""The pixels of a box as rows. Those without data are left out, as a filter leaves out rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from daskkm.io import stored_arrays
from daskkm.io.chunks import Block, Chunk
from daskkm.io.columns import numbers
from daskkm.io.grids.boxes import Box, Lengths, Shape, parts_of, shape_of

_STEP_VALUES = 2**18  # They stay in the cache while they are compared and transposed.


@dataclass(frozen=True, eq=False)
class Grid:
    """What all boxes of an array share."""

    shape: Shape  # without the feature axis
    feature_axis: int
    n_features: int
    dtype: np.dtype  # of the rows
    nodata: tuple[float, ...]
    pieces: Lengths  # what is read at once

    def read(self, array: Any, box: Box) -> np.ndarray:
        """(n_features, n_pixels), as the values are stored."""
        parts, planes = parts_of(box, self.pieces), None
        for part in parts:
            key = (*part[: self.feature_axis], slice(None), *part[self.feature_axis :])
            values = np.moveaxis(stored_arrays.read_part(array, key), self.feature_axis, 0)
            if len(parts) == 1:
                return values.reshape(self.n_features, -1)
            if planes is None:
                planes = np.empty((self.n_features, *shape_of(box)), values.dtype)
            within = (slice(p.start - b.start, p.stop - b.start) for p, b in zip(part, box, strict=True))
            planes[:, *within] = values
        assert planes is not None
        return planes.reshape(self.n_features, -1)

    def has_data(self, planes: np.ndarray) -> np.ndarray | None:
        """For each pixel, or None if all have."""
        if not self.nodata:
            return None
        is_empty = np.zeros(planes.shape[1], bool)
        for mark in self.nodata:
            for plane in planes:
                is_empty |= np.isnan(plane) if np.isnan(mark) else plane == mark
        return ~is_empty if is_empty.any() else None

    def count(self, planes: np.ndarray) -> int:
        valid = self.has_data(planes)
        return planes.shape[1] if valid is None else int(np.count_nonzero(valid))

    def count_in(self, array: Any, box: Box) -> int:
        """It holds one piece at a time."""
        return sum(self.count(self.read(array, part)) for part in parts_of(box, self.pieces))


@dataclass(frozen=True, eq=False, repr=False)
class LoadedBox(Chunk):
    grid: Grid
    box: Box
    planes: np.ndarray  # (n_features, n_pixels)
    weights: np.ndarray | None = None  # in the shape of the box

    @classmethod
    def of_block(cls, grid: Grid, box: Box, weights: np.ndarray | None, block: Any) -> LoadedBox:
        """From a chunk of a Dask array."""
        values = np.moveaxis(numbers.numeric_array(block, "The array"), grid.feature_axis, 0)
        if values.shape != (grid.n_features, *shape_of(box)):
            raise ValueError(
                f"A chunk of the Dask array has shape {block.shape}, which the array does not declare. "
                "If it comes from map_blocks or from_delayed, give that the true chunks or shape."
            )
        if numbers.is_masked(type(block)):
            grid = replace(grid, nodata=(*grid.nodata, np.nan))
        return cls(grid, box, values.reshape(grid.n_features, -1), weights)

    @cached_property
    def n_rows(self) -> int:  # type: ignore[override]
        return self.planes.shape[1] if self._valid is None else int(np.count_nonzero(self._valid))

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        origin = int(np.ravel_multi_index([span.start for span in self.box], self.grid.shape))
        for pixels in self._runs(start, stop, block_rows):
            n_rows = pixels.stop - pixels.start if isinstance(pixels, slice) else len(pixels)
            rows = np.empty((n_rows, self.grid.n_features), self.grid.dtype)
            chosen = self.planes[:, pixels] if isinstance(pixels, slice) else self.planes.take(pixels, 1)
            _transpose(chosen, rows)
            weights = None if self.weights is None else self.weights.flat[pixels].astype(np.float64)
            # Positions hold only for a band, and only bands are read for their positions.
            if isinstance(pixels, slice):
                yield Block(rows, weights, None, range(origin + pixels.start, origin + pixels.stop))
            else:
                yield Block(rows, weights, None, origin + pixels)

    def locate(self, row: int) -> str:
        at = row if self._valid is None else np.flatnonzero(self._valid)[row]
        within = np.unravel_index(at, shape_of(self.box))
        return f"pixel {tuple(int(span.start + i) for span, i in zip(self.box, within, strict=True))}"

    def spread(self, results: np.ndarray) -> np.ndarray:
        """A result for each row, in the shape of the box: −1 or NaN where there is no data."""
        if self._valid is not None:
            fill = -1 if results.dtype.kind == "i" else np.nan
            whole = np.full((len(self._valid), *results.shape[1:]), fill, results.dtype)
            whole[self._valid] = results
            results = whole
        return results.reshape(*shape_of(self.box), *results.shape[1:])

    @cached_property
    def _valid(self) -> np.ndarray | None:
        return self.grid.has_data(self.planes)

    def _runs(self, start: int, stop: int, block_rows: int) -> Iterator[slice | np.ndarray]:
        """The pixels of rows start..stop."""
        if self._valid is None:
            yield from (slice(i, min(i + block_rows, stop)) for i in range(start, stop, block_rows))
            return
        row = 0
        for first in range(0, len(self._valid), block_rows):
            pixels = np.flatnonzero(self._valid[first : first + block_rows])
            if len(wanted := pixels[max(start - row, 0) : stop - row]):
                yield wanted + first
            if (row := row + len(pixels)) >= stop:
                return


@dataclass(frozen=True, eq=False, repr=False)
class StoredBox(Chunk):
    grid: Grid
    array: Any
    box: Box
    weights: np.ndarray | None = None
    count: int | None = None  # of the pixels with data, unless all have

    @property
    def n_rows(self) -> int:
        return prod(shape_of(self.box)) if self.count is None else self.count

    def load(self) -> LoadedBox:
        self.check()
        return LoadedBox(self.grid, self.box, self.grid.read(self.array, self.box), self.weights)

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        if (loaded := self.load()).n_rows != self.n_rows:
            raise OSError("The array has changed since its pixels were counted. Call read_array again.")
        return loaded.blocks(start, stop, block_rows)

    def locate(self, row: int) -> str:
        return self.load().locate(row)

    def is_costly(self, start: int, n_rows: int) -> bool:
        return stored_arrays.is_remote(self.array)

    def check(self) -> None:
        stored_arrays.check_reachable(self.array)


def _transpose(planes: np.ndarray, rows: np.ndarray) -> None:
    """NumPy is slow over a short last axis, so few features are copied one by one."""
    step = max(1, _STEP_VALUES // len(planes))
    for first in range(0, len(rows), step):
        span = slice(first, first + step)
        if len(planes) > 8:
            rows[span] = planes[:, span].T
        else:
            for feature, plane in enumerate(planes):
                rows[span, feature] = plane[span]
