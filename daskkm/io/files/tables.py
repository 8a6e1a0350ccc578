"""Table formats whose log decides which files count. Their folders also hold deleted and unfinished rows."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from glob import escape, glob
from typing import NoReturn
from urllib.parse import unquote

from daskkm.io.files.local import resolved
from daskkm.io.files.storage import Storage

_DELTA, DELTA_LOG = "Delta Lake", "_delta_log"

# The folder of each format's log and, where its name is an everyday one, a file that it must hold.
_LOGS = {
    DELTA_LOG: (_DELTA, None),
    ".hoodie": ("Apache Hudi", None),
    "_spark_metadata": ("Spark Structured Streaming", None),
    "metadata": ("Apache Iceberg", re.compile(r".*\.metadata\.json(\.gz)?|version-hint\.text|snap-.*\.avro")),
    "snapshot": ("Apache Paimon", re.compile(r"snapshot-\d+|LATEST|EARLIEST")),
}
# These have their log in a database, and are known by the paths of their files.
_PATHS = {
    "Hive ACID": re.compile(r"(.*?)/(base_\d{7}|(delete_)?delta_\d{7,}_\d{7})[\d_v]*/"),
    "DuckLake": re.compile(r"(.*)/ducklake-[0-9a-f-]{36}[^/]*$"),
}


def refuse_tables(storage: Storage, files: Collection[str], seen: Collection[str], covered: str) -> None:
    """Raise if a file that a folder or glob found belongs to a table.

    `seen` has every entry of those folders of the files that are `covered` or lie below it.
    """
    for path in files:
        for name, pattern in _PATHS.items():
            if match := pattern.match(path):
                _refuse(storage, match[1], name)
    parents = {posixpath.dirname(path) for path in files}
    folders = _with_ancestors(parents if storage.remote else {*parents, *map(resolved, parents)})
    present = _with_ancestors(seen)
    logs = [
        log
        for folder in sorted(folders)
        for log in (posixpath.join(folder, name) for name in _LOGS)
        if log in present or not f"{folder}/".startswith(f"{covered.rstrip('/')}/")
    ]
    for log, is_log in zip(logs, storage.each(partial(_is_log, storage), logs), strict=True):
        if is_log:
            _refuse(storage, posixpath.dirname(log), _LOGS[posixpath.basename(log)][0])
    _refuse_removed_commits(storage, set(files), seen)


def refuse_wildcard(storage: Storage, files: Collection[str]) -> None:
    """Raise for local files that a shell's wildcard took from a Delta table, removed ones included.

    A list is otherwise taken at its word, since that is how a table's current files are read.
    """
    parents = {posixpath.dirname(path) for path in files}
    for table in sorted(_with_ancestors(parents)):
        if (commits := sorted(glob(f"{escape(table)}/{DELTA_LOG}/*.json"))) and all(
            f"{parent}/{name}" in files for parent in parents for name in glob("*.parquet", root_dir=parent)
        ):
            last_actions = {f"{table}/{path}": action for path, action in _delta_actions(commits)}
            if any(last_actions.get(path) == "remove" for path in files):
                _refuse(storage, table, _DELTA)


def _delta_actions(commits: Iterable[str]) -> Iterator[tuple[str, str]]:
    for commit in commits:
        with suppress(OSError, ValueError), open(commit, "rb") as lines:
            entries = [json.loads(line) for line in lines if line.strip()]
            for action in ("remove", "add"):
                yield from (
                    (unquote(entry[action]["path"]), action) for entry in entries if entry.get(action)
                )


def _refuse_removed_commits(storage: Storage, files: Collection[str], seen: Collection[str]) -> None:
    """Databricks notes its commits in most plain folders too, so only files that do not count are refused."""
    notes = {path for path in seen if re.search(r"/_(committed|started)_\d+$", path)}

    def is_stale(note: str) -> bool:
        folder, kind, number = note.rsplit("_", 2)
        if kind == "started":
            is_open = f"{folder}_committed_{number}" not in notes
            return is_open and any(f"-tid-{number}-" in path for path in files)
        with suppress(ValueError):
            return any(folder + name in files for name in json.loads(storage.read(note)).get("removed", []))
        return False

    for note, stale in zip(sorted(notes), storage.each(is_stale, sorted(notes)), strict=True):
        if stale:
            _refuse(storage, posixpath.dirname(note), "Databricks")


def _is_log(storage: Storage, folder: str) -> bool:
    _, pattern = _LOGS[posixpath.basename(folder)]
    try:
        with storage.errors("Cannot list"):
            names = [posixpath.basename(path) for path in storage.entries(folder)]
    except OSError:  # Nothing is there, or the folders above the data are closed to this user.
        return False
    return any(map(pattern.fullmatch, names)) if pattern else bool(names) or not storage.remote


def _with_ancestors(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while path and path not in found and not path.endswith(":"):  # as in "https:"
            found.add(path)
            path = posixpath.dirname(path)
    return found


def _refuse(storage: Storage, table: str, name: str) -> NoReturn:
    first = "the table's own folder alone, with filters for a part of it, or " if name == _DELTA else ""
    raise ValueError(
        f"{storage.name(table)} is a table in the {name} format: its log decides which files count, and the "
        f"others hold deleted or unfinished rows. Pass {first}a list of its current files. If it marks "
        "deleted rows apart from those files, export it to plain Parquet instead."
    )
