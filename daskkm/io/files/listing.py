"""From paths, folders and globs to files in order, with their hive keys."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from glob import escape, has_magic
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec.utils import glob_translate

from daskkm.io.files.storage import File, Storage

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Keys = dict[str, int | str | None]

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # Not "01", which a number would not give back.
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Listing:
    """What one path, folder or glob holds."""

    storage: Storage
    root: str  # the deepest folder that the path names
    files: list[File]

    def would_include(self, path: str) -> bool:
        """Whether a new file at this resolved path would be part of the listing."""
        rest = self.storage.path[len(self.root) :].strip("/") or "**"
        root = self.root if self.storage.remote else os.path.realpath(self.root)
        inside = path.removeprefix(root.rstrip("/") + "/")
        return inside != path and re.match(glob_translate(rest), inside) is not None


def has_parquet_suffix(path: str) -> bool:
    return path.lower().endswith((".parquet", ".parq", ".pq"))


def list_paths(paths: Paths, options: Mapping[str, Any] | None) -> list[Listing]:
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    else:  # A shell's wildcard brings the markers along.
        paths = [p for p in paths if has_parquet_suffix(str(p)) or not _is_marker(os.path.basename(p))]
    if not paths or not all(map(os.fspath, paths)):
        raise ValueError("No path was given. Name a Parquet file, a folder or a glob.")
    return [_list(Storage(path, options)) for path in paths]


def hive_keys(listings: Sequence[Listing]) -> tuple[dict[str, pa.DataType], list[Keys]]:
    """The types of the `key=value` folders below the paths' common root, and each file's values."""
    levels = zip(*(listing.root.split("/") for listing in listings), strict=False)
    depth = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
    texts = [_folder_keys(file.path.split("/")[depth:-1]) for listing in listings for file in listing.files]
    names = dict.fromkeys(name for found in texts for name in found)
    whole = {name for name in names if all(_INTEGER.fullmatch(found.get(name, "0")) for found in texts)}
    values: list[Keys] = [
        {name: int(text) if name in whole else text for name, text in found.items()} for found in texts
    ]
    return {name: pa.int64() if name in whole else pa.string() for name in names}, values


def _folder_keys(folders: Sequence[str]) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(key): unquote(value) for key, equals, value in pairs if equals and value != _NULL_KEY}


def _list(storage: Storage) -> Listing:
    path = storage.path
    with storage.errors(f"Cannot list {storage.name(path)}"):
        info = _resolved(storage, path, storage.info(path))
        if info and info["type"] != "directory":
            return Listing(storage, posixpath.dirname(path), [File.listed(storage, path, info)])
        if info:
            root, found = path, _find(storage, path)
        else:  # Only now is it a pattern, since real names may hold brackets.
            root = _literal_root(storage)
            storage.fs.invalidate_cache()
            found = _files(storage, storage.fs.glob(escape(root) + path[len(root) :], detail=True))
    if not (info or found):
        raise FileNotFoundError(f"No file matches {storage.name(path)}.{_suggestion(storage)}")
    visible = [name for name in found if not any(map(_is_marker, name[len(root) :].split("/")))]
    files = [File.listed(storage, name, found[name]) for name in sorted(visible, key=_natural_order)]
    return Listing(storage, root, files)


def _literal_root(storage: Storage) -> str:
    """The deepest folder of a pattern that has no wildcard, or that exists as it is spelt."""
    root = posixpath.dirname(storage.path)
    while has_magic(root) and not storage.info(root):
        root = posixpath.dirname(root)
    return root


def _find(storage: Storage, folder: str) -> dict[str, Any]:
    return _files(storage, storage.fs.find(folder, detail=True))


def _files(storage: Storage, entries: Mapping[str, Any]) -> dict[str, Any]:
    """The files among and below these entries."""
    files: dict[str, Any] = {}
    for path, entry in entries.items():
        info = _resolved(storage, path, entry)
        if info["type"] != "directory":
            files[path] = info
        elif not path.endswith("/"):  # Some tools stand in for a folder with an empty object.
            files |= _find(storage, path)
    return files


def _resolved(storage: Storage, path: str, info: Any) -> Any:
    """A listing describes a link itself, but it is the target that is read."""
    return storage.fs.info(path) if info and info.get("islink") else info


def _is_marker(name: str) -> bool:
    return name.startswith(("_", ".")) and "=" not in name and name not in (".", "..")


def _natural_order(path: str) -> tuple[list[Any], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", path))], path


def _suggestion(storage: Storage) -> str:
    folder, name = posixpath.split(storage.path)
    if storage.remote or not os.path.isdir(folder):
        return ""
    nearest = get_close_matches(name, os.listdir(folder), n=1)
    return f" Did you mean {posixpath.join(folder, nearest[0])}?" if nearest else ""
