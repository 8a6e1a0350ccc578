"""Arrays in files, such as Zarr, HDF5, netCDF and memory maps. They are read a band of rows at a time."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskkm.io import arrays
from daskkm.io.chunks import ArrayChunk, Block, Chunk, ChunkGraph, MapEach, map_in_turn
from daskkm.io.columns import numbers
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
        step = max(1, block_rows // self.band_rows) * self.band_rows
        while start < stop:
            span = slice(start, min(stop, start - start % self.band_rows + step))
            band = ArrayChunk(
                self._read(span), self.dtype, None if self.weights is None else self.weights[span]
            )
            for block in band.blocks(0, band.n_rows, block_rows):  # A view would keep the whole band alive.
                yield block._replace(rows=block.rows.copy()) if band.n_rows > block_rows else block
            start, band = span.stop, None  # type: ignore[assignment]

    def _read(self, span: slice) -> np.ndarray:
        return numbers.numeric_array(self.array[span], "X")


class _MappedChunk(_SlicedChunk):
    def _read(self, span: slice) -> np.ndarray:
        """Mapped pages count as the process's memory until they are handed back."""
        rows = np.array(self.array[span], self.dtype, order="C")
        if self.array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):  # That mode's edits are in those pages.
            self.array._mmap.madvise(mmap.MADV_DONTNEED)
        return rows


class _ZarrChunk(_SlicedChunk):
    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        self.check()
        return super().blocks(start, stop, block_rows)

    def is_costly(self, start: int, n_rows: int) -> bool:
        return type(self.array.store).__name__ not in ("LocalStore", "MemoryStore")

    def check(self) -> None:
        """Where the store is absent, Zarr would give its fill value for every row."""
        import zarr

        try:
            zarr.open_array(self.array.store, path=self.array.path, mode="r")
        except (OSError, ValueError):
            raise FileNotFoundError("The Zarr array is gone, or not visible from here.") from None


_CHUNKS = {"zarr": _ZarrChunk, "numpy": _MappedChunk}


class StoredArraySource(Source):
    named = False

    def __init__(self, data: Any, request: Request) -> None:
        arrays.check_shape(data.shape)
        numbers.check_numeric(dtype := np.dtype(data.dtype), "X")
        arrays.refuse_names(request)
        super().__init__(data, request)
        library = "numpy" if isinstance(data, np.memmap) else type(data).__module__.partition(".")[0]
        self.in_memory = library != "zarr"  # An open file cannot be sent to another process.
        n_rows, width = data.shape
        tile_rows, tile_width = _tile_shape(data)
        band_rows = max(1, min(tile_rows, n_rows, _LARGEST_BAND // (width * dtype.itemsize)))
        at_once = min(_TILES_AT_ONCE if library == "zarr" else 1, -(-width // tile_width))
        self._reader_bytes = (
            band_rows * width + 2 * at_once * min(tile_rows, n_rows) * tile_width
        ) * dtype.itemsize
        weights = None if request.weight is None else arrays.row_weights(request.weight, n_rows)
        self._chunk = _CHUNKS.get(library, _SlicedChunk)(data, numbers.float_type(dtype), weights, band_rows)

    @property
    def feature_names(self) -> list[str]:
        return positional_names(self.data.shape[1])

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


def _tile_shape(array: Any) -> tuple[int, int]:
    """What the file compresses as one."""
    encoding = getattr(array, "encoding", {})  # xarray's
    tile: Any = getattr(array, "chunks", None) or encoding.get("chunksizes") or encoding.get("chunks") or ()
    return (int(tile[0]), int(tile[1])) if len(tile) == 2 else (1, array.shape[1])
