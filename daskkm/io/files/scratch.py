"""Rows that are costly or impossible to read twice, kept on scratch disk."""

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

_PAGE_BYTES = 2**16  # A reader holds a page of each column.


def scratch_folder() -> str:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return str(distributed.get_worker().local_directory)
    return str(dask.config.get("temporary_directory", None) or tempfile.gettempdir())


@contextmanager
def scratch_errors(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            f"The rows are copied to scratch disk, and {folder} cannot take them: "
            f"{error.strerror or error}. Free some space, or set TMPDIR to a larger disk."
        ) from None


class ScratchFile:
    """A private file that lasts as long as this object does, in the process that made it."""

    def __init__(self) -> None:
        self._folder = scratch_folder()
        with scratch_errors(self._folder):
            descriptor, self.path = tempfile.mkstemp(prefix="daskkm-", dir=self._folder)
        os.close(descriptor)
        weakref.finalize(self, _remove, self.path, os.getpid())

    def write_bytes(self, parts: Iterable[bytes]) -> None:
        with open(self.path, "wb", buffering=0) as file:
            for part in parts:
                with scratch_errors(self._folder):
                    while part:
                        part = part[file.write(part) :]

    def write_rows(self, batches: Iterable[pa.RecordBatch], group_rows: int) -> int:
        """As plain Parquet, whose bytes do not depend on the sizes of the batches. Gives the rows written.

        There must be a batch, if only an empty one.
        """
        import pyarrow.parquet as pq  # Every fit imports this module, for its folder.

        batches, n_rows = iter(batches), 0
        first = next(batches)
        texts = [field.name for field in first.schema if field.type == pa.string()]
        options: dict[str, Any] = {"compression": "none", "write_statistics": False}
        options |= {"use_dictionary": texts, "dictionary_pagesize_limit": _PAGE_BYTES}
        options |= {"data_page_size": _PAGE_BYTES, "write_batch_size": _PAGE_BYTES // 16}
        with ExitStack() as opened:
            with scratch_errors(self._folder):
                writer = opened.enter_context(pq.ParquetWriter(self.path, first.schema, **options))
            for group in _row_groups(chain([first], batches), group_rows):
                with scratch_errors(self._folder):
                    writer.write_table(group, row_group_size=group_rows)
                n_rows += len(group)
                del group
            with scratch_errors(self._folder):
                opened.close()
        return n_rows


def _row_groups(batches: Iterable[pa.RecordBatch], group_rows: int) -> Iterator[pa.Table]:
    pending: list[pa.RecordBatch] = []
    room = group_rows
    for batch in batches:
        while len(batch) >= room:
            yield pa.Table.from_batches([*pending, batch[:room]]).combine_chunks()
            batch, pending, room = batch[room:], [], group_rows
        pending.append(batch)
        room -= len(batch)
    if room < group_rows:
        yield pa.Table.from_batches(pending).combine_chunks()


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child inherits the finalizer.
        with suppress(OSError):
            os.remove(path)
