"""From paths, folders and globs to files in order."""

from __future__ import annotations

import os
import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from glob import escape, has_magic
from typing import Any
from urllib.parse import unquote

from fsspec.utils import glob_translate

from daskkm.io.files.formats import has_csv_suffix, has_parquet_suffix
from daskkm.io.files.local import is_within, resolved
from daskkm.io.files.storage import File, Storage
from daskkm.io.files.tables import DELTA_LOG, refuse_tables, refuse_wildcard
from daskkm.io.files.urls import without_query

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_SYSTEM_FILES = ("lost+found", "desktop.ini", "Thumbs.db")


@dataclass(frozen=True)
class Listing:
    """What one path, folder or glob holds."""

    storage: Storage
    root: str = field(repr=False)  # the deepest folder that the path names
    files: list[File]
    is_delta: bool = False  # whether the root is a Delta table, whose log must yet choose among the files

    def would_include(self, path: str) -> bool:
        """Whether a new file at this resolved path would be part of the listing."""
        rest = self.storage.path[len(self.root) :].strip("/") or "**"
        root = (self.root if self.storage.remote else resolved(self.root)).rstrip("/") + "/"
        is_inside = path.startswith(root) if self.storage.remote else is_within(path, root)
        return is_inside and re.match(glob_translate(rest), path[len(root) :]) is not None

    def steps(self, path: str) -> list[str]:
        """The names along a path, as they are spelt on the disk that holds it."""
        if self.storage.is_web:
            return [unquote(step) for step in self.storage.name(path).split("/")]
        return path.split("/")


class Listed(os.PathLike[str]):
    """Paths that have been listed already. It goes wherever paths do, and spares a second listing."""

    def __init__(self, listings: list[Listing]) -> None:
        self.listings = listings

    def __fspath__(self) -> str:
        return self.listings[0].storage.path


def list_paths(paths: Paths, options: Mapping[str, Any] | None) -> list[Listing]:
    if isinstance(paths, Listed):
        return paths.listings
    if isinstance(paths, str | os.PathLike):
        named = [os.fspath(paths)]
    else:  # A shell's wildcard brings the markers along.
        named = [os.fspath(path) for path in paths]
        named = [p for p in named if _has_data_suffix(p) or "://" in p or not _is_hidden(os.path.basename(p))]
    if not named or not all(named):
        raise ValueError("No path was given. Name a file, a folder or a glob.")
    listings = [_list(Storage(path, options)) for path in named]
    if len(listings) > 1 and (tables := [listing for listing in listings if listing.is_delta]):
        raise ValueError(f"{tables[0].storage.name(tables[0].root)} is a Delta table. Pass it alone.")
    if len(local := [listing for listing in listings if not listing.storage.remote]) > 1:
        refuse_wildcard(local[0].storage, {file.path for listing in local for file in listing.files})
    return _named_apart(listings)


def _list(storage: Storage) -> Listing:
    path = storage.path
    context = f"Cannot list {storage.name(path)}"
    with storage.errors(context):
        is_web_glob = storage.is_web and "*" in path and path == without_query(path)
        info = None if is_web_glob else _followed(storage, path, storage.info(path))
        if info and info["type"] != "directory":
            return Listing(
                storage, posixpath.dirname(without_query(path)), [File.listed(storage, path, info)]
            )
        search = _Search(storage)
        if info:
            root = path.rstrip("/") if storage.is_web else path
            search.add_folder(root)
        else:  # Only now is it a pattern, since real names may hold brackets.
            root = _literal_root(storage)
            search.add_matches(root, path[len(root) :].lstrip("/"))
        visible = [name for name in search.files if not any(map(_is_hidden, name[len(root) :].split("/")))]
        visible.sort(key=_natural_order)
        infos = storage.each(storage.info, visible) if storage.is_web else map(search.files.get, visible)
        files = [_file(storage, name, found) for name, found in zip(visible, infos, strict=True)]
    if not (info or search.files):
        raise FileNotFoundError(f"No file matches {storage.name(path)}.{_suggestion(storage)}")
    if info and posixpath.join(root, DELTA_LOG) in search.folders and not storage.is_web:
        return Listing(storage, root, files, is_delta=True)
    refuse_tables(storage, visible, search.seen, covered=root)
    return Listing(storage, root, files)


class _Search:
    """The files in folders or under a pattern. Unlike fsspec's, it does not pass over a folder that fails."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.files: dict[str, Any] = {}
        self.seen: set[str] = set()  # also what is hidden or does not match

    @property
    def folders(self) -> set[str]:
        """What may be one. An object store lists only the files."""
        return self.seen | set(map(posixpath.dirname, self.seen))

    def add_folder(self, folder: str) -> None:
        for path, entry in self._entries(folder, deep=True).items():
            self._add(path, entry)

    def add_matches(self, folder: str, pattern: str) -> None:
        storage = self.storage
        if not has_magic(pattern) or storage.path != without_query(storage.path):
            return
        if not storage.is_object_store:
            if storage.info(folder):
                self._descend(folder, re.split("/+", pattern.rstrip("/")))
            return
        storage.fs.invalidate_cache()
        for path, entry in storage.fs.glob(f"{escape(folder)}/{pattern}", detail=True).items():
            self._add(path, entry)
        below = [path[len(folder) :].split("/") for path in self.files]
        between = {folder + "/".join(steps[:end]) for steps in below for end in range(1, len(steps))}
        storage.each(self._entries, sorted(between))  # A table's log would lie in one of these.

    def _descend(self, folder: str, steps: Sequence[str]) -> None:
        step, *rest = steps
        if step == "**":
            self._descend(folder, rest or ["*"])
        for path, entry in self._entries(folder).items():
            name = posixpath.basename(path)
            if not (fnmatchcase(name, step) or (self.storage.is_web and fnmatchcase(unquote(name), step))):
                continue
            if not rest:
                self._add(path, entry)
            elif not _is_hidden(path) and _followed(self.storage, path, entry)["type"] == "directory":
                self._descend(path, steps if step == "**" else rest)

    def _add(self, path: str, entry: Any) -> None:
        if _is_hidden(path):
            return
        info = _followed(self.storage, path, entry)
        if info["type"] != "directory":
            self.files[path] = info
        elif not path.endswith("/"):  # Some tools stand in for a folder with an empty object.
            self.add_folder(path)

    def _entries(self, folder: str, deep: bool = False) -> dict[str, Any]:
        at_once = deep and self.storage.is_object_store
        entries = self.storage.fs.find(folder, detail=True) if at_once else self.storage.entries(folder)
        self.seen.update(entries)
        return entries


def _file(storage: Storage, path: str, info: Any) -> File:
    if info is None:
        raise FileNotFoundError(f"{storage.name(path)} is listed, but is not there.")
    return File.listed(storage, path, info)


def _named_apart(listings: list[Listing]) -> list[Listing]:
    """Mark the URLs whose query may say which file is meant, as in `get?id=1`."""
    paths = {file.path for listing in listings if listing.storage.is_web for file in listing.files}
    uses = Counter(map(without_query, paths))

    def marked(file: File) -> File:
        bare = without_query(file.path)
        return replace(
            file, named_by_query=bare != file.path and (uses[bare] > 1 or not _has_data_suffix(bare))
        )

    return [
        replace(one, files=list(map(marked, one.files))) if one.storage.is_web else one for one in listings
    ]


def _literal_root(storage: Storage) -> str:
    """The deepest folder of a pattern that has no wildcard, or that exists as it is spelt."""
    root = posixpath.dirname(without_query(storage.path))
    while has_magic(root) and ((storage.is_web and "*" in root) or not storage.info(root)):
        root = posixpath.dirname(root)
    return root


def _followed(storage: Storage, path: str, info: Any) -> Any:
    """A listing describes a link itself, but it is the target that is read."""
    return storage.fs.info(path) if info and (info.get("islink") or info["type"] == "link") else info


def _has_data_suffix(path: str) -> bool:
    return has_parquet_suffix(path) or has_csv_suffix(path)


def _is_hidden(path: str) -> bool:
    name = posixpath.basename(path)
    is_marker = name.startswith(("_", ".")) and "=" not in unquote(name) and name not in (".", "..")
    return is_marker or name in _SYSTEM_FILES


def _natural_order(path: str) -> tuple[list[Any], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", path))], path


def _suggestion(storage: Storage) -> str:
    folder, name = posixpath.split(storage.path)
    if storage.remote or not os.path.isdir(folder):
        return ""
    nearest = get_close_matches(name, os.listdir(folder), n=1)
    return f" Did you mean {posixpath.join(folder, nearest[0])}?" if nearest else ""
