"""A folder of labels that appears whole or not at all."""

from __future__ import annotations

import os
import posixpath
import re
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from glob import escape, glob
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa

from daskkm.io.files.atomic import copy_access
from daskkm.io.files.listing import Listing
from daskkm.io.files.local import is_within, move, resolved
from daskkm.io.files.storage import Storage

MARKER = "_DASKKM_LABELS"
# Not Parquet, but named like it: while it is there, every reader of the folder fails.
INCOMPLETE = "incomplete.parquet"

_STAGING = "_daskkm-staging-"
_LITTER = (".DS_Store", "desktop.ini", "Thumbs.db")  # which file managers leave behind
_PARTITION = re.compile(r"\w*cluster=-?\d+")
_PART = re.compile(rf"({_PARTITION.pattern}/)?part-\d{{5,}}\.parquet")


class Destination:
    """Tasks write into a staging folder under names of their own, and the driver publishes the result."""

    def __init__(self, folder: str | os.PathLike[str], storage_options: Mapping[str, Any] | None) -> None:
        if not os.fspath(folder):
            raise ValueError("The folder for the labels has no name.")
        self.storage = Storage(folder, storage_options)
        path = self.storage.path.rstrip("/")
        self.path = path if self.storage.remote else resolved(self.storage.path)
        self.name = self.storage.name(self.path)

    def check(self, inputs: Sequence[Listing], overwrite: bool) -> None:
        """Raise unless labels may be written here."""
        if any(map(self._overlaps, inputs)):
            raise ValueError(f"{self.name} is, holds or lies within the input. Write the labels elsewhere.")
        with self.storage.errors(f"Cannot write to {self.name}"):
            info = self.storage.info(self.path)
            names = self._contents() if info and info["type"] == "directory" else {}
        if info and info["type"] != "directory":
            raise FileExistsError(f"{self.name} is a file. Labels are written as a folder: name a new one.")
        is_ours = MARKER in names or INCOMPLETE in names
        if foreign := sorted(name for name in names if not (is_ours and _is_output(name, names[name]))):
            raise FileExistsError(
                f"{self.name} holds files that daskkm did not write, such as {foreign[0]!r}, "
                "and those are never replaced. Name a new or empty folder."
            )
        if names and not overwrite:
            raise FileExistsError(
                f"{self.name} holds earlier labels. "
                "Name another folder, or replace them with overwrite=True (--overwrite)."
            )
        if not self.storage.remote:
            self._check_replaceable()

    @contextmanager
    def staging(self) -> Iterator[str]:
        """A folder for the tasks' files, which is removed however the block ends."""
        staging = self._staging_prefix + uuid4().hex
        with self.storage.errors(f"Cannot write to {self.name}"):
            if not self.storage.remote:
                is_public = all(path.stat().st_mode & stat.S_IROTH for path in self._earlier())
                os.makedirs(staging, 0o777 if is_public else 0o700)
            elif self.storage.is_object_store:  # It has no folders; this finds out early if writing works.
                self.storage.fs.pipe_file(f"{staging}/{MARKER}", b"")
            else:
                self.storage.fs.makedirs(staging)
        try:
            yield staging
        finally:
            self._remove(staging)

    def open(self, path: str) -> Any:
        """A staged file, for writing."""
        return self.storage.fs.open(path, "wb") if self.storage.remote else pa.OSFile(path, "wb")

    def task_errors(self) -> AbstractContextManager[None]:
        return self.storage.errors(f"Cannot write to {self.name} (on a cluster, all workers must share it)")

    def publish(self, staging: str, files: Mapping[str, str]) -> None:
        """Make the staged files the folder's only parts. `files` gives each part's path its staged name."""
        parts = {path: f"{staging}/{file}" for path, file in files.items()}
        with self.storage.errors(f"Cannot write to {self.name}"):
            if self.storage.remote:
                self._copy_in(parts)
            else:
                self._rename_in(Path(staging), parts)
            for leftover in self._stagings():  # This run's, and those of runs that were killed.
                self._remove(leftover)

    def _rename_in(self, staging: Path, parts: Mapping[str, str]) -> None:
        new, old = staging / "new", staging / "old"
        new.mkdir()
        for name, staged in parts.items():
            (new / name).parent.mkdir(exist_ok=True)
            move(staged, new / name)
        (new / MARKER).touch()
        if earlier := self._earlier():
            folder, *files = earlier
            if files:
                strictest = min(files, key=lambda file: (file.stat().st_mode & 0o77, file.name == MARKER))
                for name in (*parts, MARKER):
                    copy_access(strictest, new / name)
            for each in {new, *((new / name).parent for name in parts)}:
                copy_access(folder, each)
        try:
            with suppress(FileNotFoundError):
                move(self.path, old)
            move(new, self.path)
        finally:
            if old.exists() and new.exists():  # Stopped between the two renames.
                move(old, self.path)

    def _copy_in(self, parts: Mapping[str, str]) -> None:
        fs, folder = self.storage.fs, self.path
        fs.pipe_file(f"{folder}/{INCOMPLETE}", b"daskkm has not finished writing this folder.\n")
        stale = [name for name in self._contents() if _PART.fullmatch(name) and name not in parts]
        self.storage.each(lambda name: self.storage.fs.rm_file(f"{folder}/{name}"), stale)
        if not self.storage.is_object_store:
            partitions = {posixpath.dirname(name) for name in parts} - {""}
            for name in set(map(posixpath.dirname, stale)) - partitions - {""}:
                fs.rmdir(f"{folder}/{name}")
            for name in partitions:
                fs.makedirs(f"{folder}/{name}", exist_ok=True)
        self.storage.each(lambda name: self._put(parts[name], f"{folder}/{name}"), list(parts))
        fs.pipe_file(f"{folder}/{MARKER}", b"")
        fs.rm_file(f"{folder}/{INCOMPLETE}")

    def _put(self, staged: str, path: str) -> None:
        fs = self.storage.fs
        (fs.cp_file if self.storage.is_object_store else fs.mv)(staged, path)

    def _earlier(self) -> list[Path]:
        """The local folder that is replaced, if there is one, and then its files."""
        folder = Path(self.path)
        return [folder, *(folder / name for name in self._contents())] if folder.is_dir() else []

    @property
    def _staging_prefix(self) -> str:
        """Beside a local folder, which is renamed into place; inside a remote one, where we may write."""
        if self.storage.remote:
            return f"{self.path}/{_STAGING}"
        parent, name = posixpath.split(self.path)
        return posixpath.join(parent, f".{name}{_STAGING}")

    def _stagings(self) -> list[str]:
        if self.storage.remote:
            return [path for path in self.storage.entries(self.path) if path.startswith(self._staging_prefix)]
        return glob(escape(self._staging_prefix) + "*")

    def _remove(self, staging: str) -> None:
        """A failure here must not hide the outcome of the run, and the next run tries again."""
        if not self.storage.remote:
            shutil.rmtree(staging, ignore_errors=True)
            return
        with suppress(OSError), self.storage.errors(f"Cannot clean up {self.name}"):
            for path in self.storage.fs.find(staging):
                self.storage.fs.rm_file(path)
            if not self.storage.is_object_store:
                self.storage.fs.rmdir(staging)

    def _contents(self) -> dict[str, Any]:
        """What is in the folder, by name. A cluster's own folder gives what is in it instead."""
        found = self._entries(self.path)
        partitions = [name for name in found if _PARTITION.fullmatch(name) and _is_folder(found[name])]
        listed = self.storage.each(self._entries, [f"{self.path}/{name}" for name in partitions])
        for partition, entries in zip(partitions, listed, strict=True):
            del found[partition]
            found |= {f"{partition}/{name}": info for name, info in entries.items()}
        return found

    def _entries(self, folder: str) -> dict[str, Any]:
        named = {posixpath.basename(path): info for path, info in self.storage.entries(folder).items()}
        return {name: named[name] for name in named if not name.startswith(_STAGING) and name not in _LITTER}

    def _overlaps(self, listing: Listing) -> bool:
        if listing.storage.fs.protocol != self.storage.fs.protocol:
            return False
        if self.storage.remote:
            holds_input = any(f"{file.path}/".startswith(f"{self.path}/") for file in listing.files)
        else:
            holds_input = any(is_within(resolved(file.path), self.path) for file in listing.files)
        return holds_input or listing.would_include(f"{self.path}/part-00000.parquet")

    def _check_replaceable(self) -> None:
        if os.path.ismount(self.path) or is_within(resolved("."), self.path):
            raise OSError(f"{self.name} cannot be replaced as a whole. Name a new folder inside it.")
        parent = next(parent for parent in Path(self.path).parents if parent.exists())
        if not (parent.is_dir() and os.access(parent, os.W_OK)):
            raise PermissionError(f"Cannot write {self.name}: {parent} is not a writable folder.")


def numbered_parts(files: Sequence[str]) -> dict[str, str]:
    """Equal widths, since pyarrow sorts names as text and Dask as numbers."""
    digits = max(5, len(str(len(files))))
    return {f"part-{i:0{digits}}.parquet": file for i, file in enumerate(files)}


def partition_part(column: str, cluster: int) -> str:
    """A cluster's file in Hive's layout. Rows without one have −1, as pandas fails on Hive's null."""
    return f"{column}={cluster}/part-00000.parquet"


def _is_folder(info: Mapping[str, Any]) -> bool:
    return info["type"] == "directory" and not info.get("islink")


def _is_output(name: str, info: Mapping[str, Any]) -> bool:
    return info["type"] == "file" and (name in (MARKER, INCOMPLETE) or _PART.fullmatch(name) is not None)
