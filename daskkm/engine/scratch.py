"""Decoded rows on local disk, for sources that are dear to read twice."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import dask
import numpy as np

from daskkm.io.chunks import Block, Chunk


class Scratch:
    """A file without a name, so the system removes it however the process ends."""

    def __init__(self) -> None:
        self.folder = dask.config.get("temporary_directory", None) or tempfile.gettempdir()
        self._file = tempfile.TemporaryFile(dir=self.folder, buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def write(self, block: Block) -> "ScratchChunk":
        """Raises OSError if the disk is full. Chunks written before stay whole."""
        try:
            weights_at = None if block.weights is None else self._append(block.weights)
            n_rows, n_features = block.rows.shape
            return ScratchChunk(
                self, self._append(block.rows), weights_at, n_rows, n_features, block.rows.dtype
            )
        except OSError as error:
            raise OSError(
                f"The rows do not fit in memory, and writing them to {self.folder} failed: "
                f"{error.strerror}. Free some space, or set TMPDIR to a larger disk."
            ) from None

    def read(self, position: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        array = np.empty(shape, dtype)
        with self._lock:
            self._file.seek(position)
            if self._file.readinto(array.data) != array.nbytes:
                raise OSError(f"A scratch file in {self.folder} is shorter than what was written to it.")
        return array

    def _append(self, array: np.ndarray) -> int:
        with self._lock:
            position, rest = self._file.seek(0, 2), array.data.cast("B")
            while rest:
                rest = rest[self._file.write(rest) :]
        return position


@dataclass(frozen=True, eq=False)
class ScratchChunk(Chunk):
    scratch: Scratch
    rows_at: int
    weights_at: int | None
    length: int
    n_features: int
    dtype: np.dtype

    @property
    def n_rows(self) -> int:
        return self.length

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        for first in range(start, stop, block_rows):
            count, row_bytes = min(block_rows, stop - first), self.n_features * self.dtype.itemsize
            rows = self.scratch.read(self.rows_at + first * row_bytes, (count, self.n_features), self.dtype)
            if self.weights_at is None:
                yield Block(rows)
            else:
                yield Block(
                    rows, self.scratch.read(self.weights_at + first * 8, (count,), np.dtype(np.float64))
                )
