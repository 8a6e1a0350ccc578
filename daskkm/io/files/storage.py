"""Files on any fsspec file system. Credentials stay inside `Storage`; names and errors never show them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

_LOGIN = re.compile(r"(?<=://)([^/:@\s]+):(?!\d+/)([^@\s]*)@")
_SIGNATURE = re.compile(r"(https?://[^?\s]*)\?[^\s'\"]*")
_SECRET_OPTION = re.compile("key|secret|token|pass|credential|auth|connection", re.IGNORECASE)
_STAMP_FIELDS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")

# A remote file of up to this size is fetched in one request, not in one for each column.
SMALL_FILE_BYTES = 2**20


def redact(text: str) -> str:
    """The text without the logins and signatures of the URLs in it."""
    return _SIGNATURE.sub(r"\1", _LOGIN.sub("", text))


class Storage:
    """The file system of a path or URL, and the path within it."""

    def __init__(self, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> None:
        url, options = os.fspath(url), dict(options or {})
        if url.startswith(("s3://", "s3a://")) and (login := _LOGIN.search(url)):
            url, options = redact(url), {"key": unquote(login[1]), "secret": unquote(login[2]), **options}
        self._secrets = list(_secrets(options))
        try:
            with self.errors(f"Cannot open {redact(url)}"):
                self.fs, self.path = url_to_fs(url, **options)
        except ImportError as error:
            raise ValueError(f"Cannot open {redact(url)}: {error}") from None
        self.remote = not isinstance(self.fs, LocalFileSystem)

    def name(self, path: str) -> str:
        """What the user sees of a path."""
        return redact(self.fs.unstrip_protocol(path)) if self.remote else path

    def info(self, path: str) -> dict[str, Any] | None:
        """The present state of a path, or None if nothing is there."""
        self.fs.invalidate_cache(path)
        try:
            return self.fs.info(path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    @contextmanager
    def errors(self, context: str) -> Iterator[None]:
        """Report what fails inside as an OSError that has a context and no credentials."""
        try:
            yield
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # Each store's client has exceptions of its own.
            cause = redact(str(error).strip()) or type(error).__name__
            for secret in self._secrets:
                cause = cause.replace(secret, "***")
            kind = type(error) if type(error) in (FileNotFoundError, PermissionError) else OSError
            raise kind(f"{context}: {cause}") from None


@dataclass(frozen=True)
class File:
    """A file as it was when it was listed."""

    storage: Storage = field(repr=False, compare=False)
    path: str = field(repr=False)
    size: int
    stamp: str

    @classmethod
    def listed(cls, storage: Storage, path: str, info: Mapping[str, Any]) -> File:
        stamp = next((info[key] for key in _STAMP_FIELDS if info.get(key)), "")
        return cls(
            storage, path, info["size"], str(stamp.timestamp() if isinstance(stamp, datetime) else stamp)
        )

    @property
    def name(self) -> str:
        return self.storage.name(self.path)

    def open(self) -> pa.NativeFile:
        if not self.storage.remote:
            return pa.OSFile(self.path)  # Reads without the GIL.
        if self.size <= SMALL_FILE_BYTES:
            return pa.BufferReader(self.storage.fs.cat_file(self.path, start=0, end=self.size))
        return pa.PythonFile(self.storage.fs.open(self.path, cache_type="none"), "r")

    def check(self) -> None:
        with self.storage.errors(f"Cannot reach {self.name}"):
            info = self.storage.info(self.path)
        if info is None:
            raise FileNotFoundError(
                f"{self.name} is gone, or not visible from here. "
                "On a cluster, every worker must be able to read the same path."
            )
        if File.listed(self.storage, self.path, info) != self:
            raise OSError(f"{self.name} has changed since it was opened. Read the data again.")


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and value and _SECRET_OPTION.search(name):
            yield value
