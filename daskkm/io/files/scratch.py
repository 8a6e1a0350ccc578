"""Rows that are costly or impossible to read twice, kept as plain Parquet on scratch disk."""

from __future__ import annotations

import os
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from typing import Any

import dask
import pyarrow as pa

_GROUP_BYTES = 2**23
_PAGE_BYTES = 2**16  # A reader holds a page of each column.


def scratch_folder() -> str:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return str(distributed.get_worker().local_directory)
    return str(dask.config.get("temporary_directory", None) or tempfile.gettempdir())


class ScratchFile:
    """A private file that lasts as long as this object does, in the process that made it."""

    def __init__(self) -> None:
        self._folder = scratch_folder()
        with self._errors():
            descriptor, self.path = tempfile.mkstemp(prefix="daskkm-", dir=self._folder)
        os.close(descriptor)
        weakref.finalize(self, _remove, self.path, os.getpid())

    def write_bytes(self, parts: Iterable[bytes]) -> None:
        with open(self.path, "wb", buffering=0) as file:
            for part in parts:
                with self._errors():
                    while part:
                        part = part[file.write(part) :]

    def write_rows(self, batches: Iterable[pa.RecordBatch]) -> tuple[int, ...]:
        """Gives the length of each row group. There must be a batch, if only an empty one."""
        import pyarrow.parquet as pq  # Every fit imports this module, for its folder.

        batches, lengths = iter(batches), []
        first = next(batches)
        options: dict[str, Any] = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        options |= {"data_page_size": _PAGE_BYTES, "write_batch_size": _PAGE_BYTES // 16}
        with ExitStack() as opened:
            with self._errors():
                writer = pq.ParquetWriter(self.path, first.schema, **options)
                opened.enter_context(writer)
            for group in _row_groups(chain([first], batches)):
                with self._errors():
                    writer.write_table(group, row_group_size=len(group))
                lengths.append(len(group))
                del group
            with self._errors():
                opened.close()
        return tuple(lengths)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                f"The rows are copied to scratch disk, and {self._folder} cannot take them: "
                f"{error.strerror or error}. Free some space, or set TMPDIR to a larger disk."
            ) from None


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    pending, n_bytes = [], 0
    for batch in filter(len, batches):
        pending.append(batch)
        if (n_bytes := n_bytes + batch.nbytes) >= _GROUP_BYTES:
            yield pa.Table.from_batches(pending)
            pending, n_bytes = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child inherits the finalizer.
        with suppress(OSError):
            os.remove(path)
