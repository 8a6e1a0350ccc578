"""Files on any fsspec file system. Credentials stay inside `Storage`; names and errors never show them."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import unquote
from uuid import uuid4

import pyarrow as pa
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from daskkm.io.files import web
from daskkm.io.files.urls import LOGIN, is_web, redact, secrets_in, without_query

T = TypeVar("T")

_VERSION_FIELDS = ("ETag", "etag", "generation")
_TIME_FIELDS = ("mtime", "LastModified", "last_modified", "Last-Modified", "modify", "created")
_ONE_CONNECTION = {"SFTPFileSystem", "FTPFileSystem"}

# A remote file of up to this size is fetched in one request, not in one for each column.
SMALL_FILE_BYTES = 2**20


class Storage:
    """The file system of a path or URL, and the path within it."""

    def __init__(self, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> None:
        url, options = os.fspath(url), dict(options or {})
        if url.startswith(("s3://", "s3a://")) and (login := LOGIN.search(url)):
            url, options = redact(url), {"key": unquote(login[1]), "secret": unquote(login[2]), **options}
        query = url.removeprefix(without_query(url))
        self._secrets = [*secrets_in(options), *filter(None, [query])]
        try:
            with self.errors(f"Cannot open {redact(without_query(url))}"):
                self._fs, self.path = url_to_fs(url, **options)
        except ImportError as error:
            raise ValueError(f"Cannot open {redact(without_query(url))}: {error}") from None
        self.remote = not isinstance(self._fs, LocalFileSystem)
        self.is_web = is_web(self.path)
        self.is_object_store = self._fs.async_impl and not self.is_web  # so without real folders
        self.token = uuid4().hex  # the same in every process that this is sent to

    @property
    def fs(self) -> Any:
        fs = self._fs
        if type(fs).__name__ in _ONE_CONNECTION:  # Threads cannot share it, and fsspec keeps one for each.
            return type(fs)(*fs.storage_args, **fs.storage_options)
        return fs

    @property
    def n_threads(self) -> int:
        """How many small requests to make at once."""
        return 2 if not self.remote else 4 if type(self._fs).__name__ in _ONE_CONNECTION else 32

    def each(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Map a small request over many items, in parallel."""
        if len(items) <= 1:
            return list(map(function, items))
        with ThreadPoolExecutor(self.n_threads) as pool:
            return list(pool.map(function, items))

    def name(self, path: str) -> str:
        """What the user sees of a path."""
        return redact(without_query(self._fs.unstrip_protocol(path))) if self.remote else path

    def info(self, path: str) -> dict[str, Any] | None:
        """The present state of a path, or None if nothing is there."""
        self.fs.invalidate_cache(path)
        try:
            return web.info(self.fs, path) if self.is_web else self.fs.info(path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def entries(self, folder: str) -> dict[str, Any]:
        """What is now in a folder, by path."""
        if self.is_web:
            return web.entries(self.fs, folder)
        self.fs.invalidate_cache(folder)
        found = {entry["name"].rstrip("/"): entry for entry in self.fs.ls(folder, detail=True)}
        found.pop(folder.rstrip("/"), None)  # Some tools stand in for a folder with an empty object.
        return found

    def read(self, path: str, size: int | None = None) -> bytes:
        if self.is_web:
            return web.request(self.fs.cat_file, path)
        return self.fs.cat_file(path, start=0, end=size)

    @contextmanager
    def errors(self, context: str) -> Iterator[None]:
        """Report what fails inside as an OSError that has a context and no credentials."""
        try:
            yield
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # Each store's client has exceptions of its own.
            cause = str(error).strip() or type(error).__name__
            for secret in self._secrets:
                cause = cause.replace(secret, "***")
            kind = type(error) if type(error) in (FileNotFoundError, PermissionError) else OSError
            raise kind(f"{context}: {redact(cause)}") from None


@dataclass(frozen=True)
class File:
    """A file as it was when it was listed."""

    storage: Storage = field(repr=False, compare=False)
    path: str = field(repr=False)
    size: int
    stamp: str
    stamp_field: str
    named_by_query: bool = False  # whether the URL's query tells it from other files

    @classmethod
    def listed(cls, storage: Storage, path: str, info: Mapping[str, Any]) -> File:
        stamp_field = next((key for key in (*_VERSION_FIELDS, *_TIME_FIELDS) if info.get(key)), "")
        return cls(storage, path, info["size"], _stamp(info, stamp_field), stamp_field)

    @property
    def name(self) -> str:
        name = self.storage.name(self.path)
        if not self.named_by_query:
            return name
        query = self.path.removeprefix(without_query(self.path))  # It may hold secrets.
        return f"{name}#{hashlib.sha256(query.encode()).hexdigest()[:12]}"

    @property
    def is_identified(self) -> bool:
        """Whether the name, size and stamp stand for the contents. A server's times are too coarse."""
        has_version = self.stamp_field in _VERSION_FIELDS and not self.stamp.startswith("W/")
        return not self.storage.remote or (has_version and self.path == without_query(self.path))

    def open(self) -> pa.NativeFile:
        storage = self.storage
        if not storage.remote:
            return pa.OSFile(self.path)  # Reads without the GIL.
        if self.size <= SMALL_FILE_BYTES:
            return pa.BufferReader(storage.read(self.path, self.size))
        if storage.is_web:
            return pa.PythonFile(web.Stream(storage.fs, self.path, self.size), "r")
        return pa.PythonFile(storage.fs.open(self.path, cache_type="none"), "r")

    def check(self) -> None:
        with self.storage.errors(f"Cannot reach {self.name}"):
            info = self.storage.info(self.path)
        if info is None:
            raise FileNotFoundError(
                f"{self.name} is gone, or not visible from here. "
                "On a cluster, every worker must be able to read the same path."
            )
        # Some clients quote an ETag for one file but not in a listing.
        if (info["size"], _stamp(info, self.stamp_field).strip('"')) != (self.size, self.stamp.strip('"')):
            raise OSError(f"{self.name} has changed since it was opened. Read the data again.")


def _stamp(info: Mapping[str, Any], stamp_field: str) -> str:
    stamp = info.get(stamp_field, "")
    return str(stamp.timestamp() if isinstance(stamp, datetime) else stamp)
