"""Arrays in files, such as Zarr, HDF5, netCDF and memory maps. They are read a band of rows at a time."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskkm.io import arrays
from daskkm.io.chunks import ArrayChunk, Block, Chunk, ChunkGraph, MapEach, map_in_turn
from daskkm.io.columns import numbers
from daskkm.io.columns.features import listing
from daskkm.io.files.storage import Storage
from daskkm.io.source import Request, Source, positional_names

_LARGEST_BAND = 2**26  # bytes
_TILES_AT_ONCE = 10  # that Zarr decodes


@dataclass(frozen=True, eq=False)
class _SlicedChunk(Chunk):
    """A whole array, which can be entered at any row."""

    array: Any
    dtype: np.dtype
    weights: np.ndarray | None
    band_rows: int  # A read covers whole bands, so that no stored tile is decompressed twice.

    @property
    def n_rows(self) -> int:
        return int(self.array.shape[0])

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        self.check()
        step = max(1, block_rows // self.band_rows) * self.band_rows
        while start < stop:
            span = slice(start, min(stop, start - start % self.band_rows + step))
            band = ArrayChunk(
                read_part(self.array, span).reshape(span.stop - start, -1),
                self.dtype,
                None if self.weights is None else self.weights[span],
            )
            for block in band.blocks(0, band.n_rows, block_rows):  # A view would keep the whole band alive.
                yield block._replace(rows=block.rows.copy()) if band.n_rows > block_rows else block
            start, band = span.stop, None  # type: ignore[assignment]

    def is_costly(self, start: int, n_rows: int) -> bool:
        return is_remote(self.array)

    def check(self) -> None:
        check_reachable(self.array)


class StoredArraySource(Source):
    named = False

    def __init__(self, data: Any, request: Request) -> None:
        is_flat = len(data.shape) == 1  # and so one feature
        arrays.check_shape(shape := (*data.shape, 1) if is_flat else data.shape)
        numbers.check_numeric(dtype := np.dtype(data.dtype), "X")
        arrays.refuse_names(request)
        super().__init__(data, request)
        self.in_memory = not can_be_sent(data)
        n_rows, width = shape
        self._width = width
        tile_rows, tile_width = (*tile_shape(data), 1)[:2]
        band_rows = max(1, min(tile_rows, n_rows, _LARGEST_BAND // (width * dtype.itemsize)))
        at_once = min(_TILES_AT_ONCE if _is_zarr(data) else 1, -(-width // tile_width))
        self._reader_bytes = (
            band_rows * width + 2 * at_once * min(tile_rows, n_rows) * tile_width
        ) * dtype.itemsize
        weights = None if request.weight is None else arrays.row_weights(request.weight, n_rows)
        self._chunk = _SlicedChunk(data, numbers.float_type(dtype), weights, band_rows)

    @property
    def feature_names(self) -> list[str]:
        return positional_names(self._width)

    @property
    def dtype(self) -> np.dtype:
        return self._chunk.dtype

    @property
    def n_rows(self) -> int:
        return self._chunk.n_rows

    @property
    def reader_bytes(self) -> int:
        return self._reader_bytes

    def chunks(self, map_each: MapEach = map_in_turn) -> ChunkGraph:
        return ChunkGraph.of([self._chunk])

    def check(self) -> None:
        self._chunk.check()


def open_stored_array(path: str | os.PathLike[str]) -> Any:
    """A .npy file as a memory map, and anything else as a Zarr array."""
    storage = Storage(path)
    name = storage.name(storage.path)
    if name.lower().endswith(".npy"):
        if storage.remote:
            raise ValueError(f"{name} must be on a local disk. Copy it there, or store the array as Zarr.")
        try:
            return np.lib.format.open_memmap(storage.path, mode="r")
        except (ValueError, EOFError) as error:
            raise ValueError(f"{name} is not a whole .npy file of numbers: {error}") from None
    try:
        import zarr
    except ImportError:
        raise ValueError(f"To read {name} as Zarr, pip install 'daskkm[zarr]'.") from None
    with storage.errors(f"Cannot open {name}"):
        found = zarr.open(storage.fs.get_mapper(storage.path) if storage.remote else storage.path, mode="r")
        if isinstance(found, zarr.Array):
            return found
        inside = listing(sorted(found.keys()))
    raise ValueError(f"{name} is a Zarr group. Add the name of one of its arrays to the path: {inside}.")


def read_part(array: Any, key: Any) -> np.ndarray:
    if not (isinstance(array, np.memmap) and (pages := getattr(array, "_mmap", None))):
        return numbers.numeric_array(array[key], "X")
    part = np.array(array[key], order="C")
    # Mapped pages count as the process's memory until they are handed back. In mode "c" they hold its edits.
    if array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        pages.madvise(mmap.MADV_DONTNEED)
    return part


def tile_shape(array: Any) -> tuple[int, ...]:
    """What the file compresses as one."""
    encoding = getattr(array, "encoding", {})  # xarray's
    tile: Any = getattr(array, "chunks", None) or encoding.get("chunksizes") or encoding.get("chunks") or ()
    return tuple(map(int, tile)) if len(tile) == len(array.shape) else (1,) * len(array.shape)


def can_be_sent(array: Any) -> bool:
    """An open file cannot be sent to another process."""
    return _is_zarr(array)


def is_remote(array: Any) -> bool:
    return _is_zarr(array) and type(array.store).__name__ not in ("LocalStore", "MemoryStore")


def check_reachable(array: Any) -> None:
    """Where its store is absent, Zarr would give the fill value for every row."""
    if _is_zarr(array):
        import zarr

        try:
            zarr.open_array(array.store, path=array.path, mode="r")
        except (OSError, ValueError):
            raise FileNotFoundError("The Zarr array is gone, or not visible from here.") from None


def _is_zarr(array: Any) -> bool:
    return type(array).__module__.partition(".")[0] == "zarr"
