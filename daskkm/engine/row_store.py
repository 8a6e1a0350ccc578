"""The one place that keeps decoded rows: in memory while all of them fit, and else on scratch disk."""

from __future__ import annotations

import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from daskkm.io.chunks import ArrayChunk, Block, Chunk
from daskkm.io.files.scratch import scratch_folder
from daskkm.sparse_rows import Rows, SparseRows

_PART_BYTES = 2**23


class ScratchError(OSError):
    """The scratch folder is full, or cannot be written to."""


class RowStore:
    """A cyclic scan gains little from a part in memory, and the room serves rows near a border better."""

    def __init__(self, room: float) -> None:
        self.nbytes = 0  # in memory
        self._room = room
        self._in_memory: list[tuple[list[Chunk], int]] = []  # each part's list, and its place there
        self._scratch: _Scratch | None = None
        self._lock = threading.Lock()

    def add(self, blocks: Iterable[Block]) -> StoredChunk:
        """If this raises ScratchError, the chunks that were added before stay whole."""
        parts: list[Chunk] = []
        for rows, weights, *_ in blocks:
            parts.append(ArrayChunk(rows, rows.dtype, weights))
            with self._lock:
                self._in_memory.append((parts, len(parts) - 1))
                self.nbytes += rows.nbytes + (0 if weights is None else weights.nbytes)
            if self.nbytes > self._room:
                self.spill()
        return StoredChunk(parts)

    def add_chunk(self, row_bytes: int, chunk: Chunk) -> StoredChunk:
        return self.add(chunk.blocks(0, chunk.n_rows, max(1, _PART_BYTES // row_bytes)))

    def spill(self) -> None:
        """Move all rows to disk, those to come too."""
        with self._lock:
            self._room, self._scratch = 0, self._scratch or _Scratch()
            while self._in_memory:
                parts, at = self._in_memory.pop()
                parts[at] = self._scratch.write(next(parts[at].blocks(0, parts[at].n_rows, parts[at].n_rows)))
            self.nbytes = 0


class StoredChunk(Chunk):
    holds_rows = True

    def __init__(self, parts: list[Chunk]) -> None:
        self._parts = parts  # The store replaces them as it spills.
        self._firsts = [0, *accumulate(part.n_rows for part in parts)]

    @property
    def n_rows(self) -> int:
        return self._firsts[-1]

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        while start < stop:
            at = bisect_right(self._firsts, start) - 1
            first, end = self._firsts[at], min(stop, self._firsts[at + 1])
            yield from self._parts[at].blocks(start - first, end - first, block_rows)
            start = end


class _Scratch:
    """A file without a name, so the system removes it however the process ends."""

    def __init__(self) -> None:
        self._folder, self._lock = scratch_folder(), threading.Lock()
        with self._errors():
            self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, block: Block) -> _ScratchChunk:
        rows = block.rows
        with self._errors():
            weights_at = None if block.weights is None else self._append(block.weights)
            arrays = rows.csr if isinstance(rows, SparseRows) else [rows]
            return _ScratchChunk(self, list(map(self._append, arrays)), weights_at, rows.shape, rows.dtype)

    def read(self, position: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        array = np.empty(shape, dtype)
        with self._lock:
            self._file.seek(position)
            if self._file.readinto(array.data) != array.nbytes:
                raise OSError(f"A scratch file in {self._folder} is shorter than what was written to it.")
        return array

    def _append(self, array: np.ndarray) -> int:
        with self._lock:
            position, rest = self._file.seek(0, 2), array.data.cast("B")
            while rest:
                rest = rest[self._file.write(rest) :]
        return position

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ScratchError(
                f"The rows do not fit in memory, and {self._folder} cannot take them: {error.strerror}. "
                "Free some space, or set TMPDIR, or a worker's local directory, to a larger disk."
            ) from None


@dataclass(frozen=True, eq=False)
class _ScratchChunk(Chunk):
    scratch: _Scratch
    rows_at: list[int]  # where dense rows begin, or each of the arrays of sparse ones
    weights_at: int | None
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def n_rows(self) -> int:
        return self.shape[0]

    def blocks(self, start: int, stop: int, block_rows: int) -> Iterator[Block]:
        read = self.scratch.read
        for first in range(start, stop, block_rows):
            count, at = min(block_rows, stop - first), self.weights_at
            yield Block(
                self._rows(first, count),
                None if at is None else read(at + first * 8, (count,), np.dtype(np.float64)),
            )

    def _rows(self, first: int, count: int) -> Rows:
        read, width = self.scratch.read, self.shape[1]
        if len(self.rows_at) == 1:
            return read(self.rows_at[0] + first * width * self.dtype.itemsize, (count, width), self.dtype)
        starts_at, columns_at, values_at = self.rows_at
        starts = read(starts_at + first * 8, (count + 1,), np.dtype(np.int64))
        begin, size = int(starts[0]), (int(starts[-1] - starts[0]),)
        columns = read(columns_at + begin * 4, size, np.dtype(np.int32))
        return SparseRows(starts - begin, columns, read(values_at + begin * 8, size, self.dtype), width)
