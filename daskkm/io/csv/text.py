"""Any CSV file as plain UTF-8 on a local disk."""

from __future__ import annotations

import codecs
import csv
import lzma
import posixpath
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from daskkm.io.files.formats import COMPRESSIONS
from daskkm.io.files.scratch import ScratchFile
from daskkm.io.files.storage import File
from daskkm.io.files.urls import without_query

_READ_BYTES = 2**22


@contextmanager
def plain_text(file: File, encoding: str) -> Iterator[str]:
    """The path of the file itself or, if it is remote, compressed or in another encoding, of a copy."""
    compression = COMPRESSIONS.get(posixpath.splitext(without_query(file.path))[1].lower())
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    if is_utf8 and not (compression or file.storage.remote):
        yield file.path
        return
    parts = _contents(file, compression)
    copy = ScratchFile()
    try:
        copy.write_bytes(parts if is_utf8 else map(str.encode, codecs.iterdecode(parts, encoding)))
    except UnicodeError as error:
        raise ValueError(f"{file.name} is not in the encoding {encoding!r}: {error}") from None
    yield copy.path


def numbered_rows(path: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row, with the line on which it starts. It is slow, and only for checks and errors."""
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as text:
        reader, line = csv.reader(text, delimiter=separator), 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error:  # Python takes shorter cells than DuckDB does.
            return


def _contents(file: File, compression: str | None) -> Iterator[bytes]:
    with file.storage.errors(f"Cannot read {file.name}"), ExitStack() as opened:
        stream: Any = opened.enter_context(file.open())
        if compression == "zip":
            archive = opened.enter_context(zipfile.ZipFile(stream))
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
            if len(names := [name for name in names if not name.endswith("/")]) != 1:
                raise OSError(f"it holds {len(names)} files. Unpack it first")
            stream = opened.enter_context(archive.open(names[0]))
        elif compression == "xz":
            stream = opened.enter_context(lzma.open(stream))
        elif compression:
            stream = opened.enter_context(pa.CompressedInputStream(stream, compression))
        yield from iter(partial(stream.read, _READ_BYTES), b"")
