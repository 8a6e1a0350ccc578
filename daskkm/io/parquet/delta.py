"""The files that make up a Delta table now. `deltalake` reads the log, and the rows are plain Parquet."""

from __future__ import annotations

import json
import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from urllib.parse import unquote

import pyarrow as pa

from daskkm.io.files.hive import Keys
from daskkm.io.files.listing import Listing
from daskkm.io.files.scratch import scratch_folder
from daskkm.io.files.storage import File
from daskkm.io.files.tables import DELTA_LOG

# Reader features that leave the rows of a file as they are stored, or whose use is checked below.
_KNOWN_FEATURES = {
    *("timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening", "variantType"),
    *("deletionVectors", "columnMapping"),
}


class Snapshot(NamedTuple):
    listing: Listing  # of the current files, in the order in which deltalake reads them
    types: dict[str, pa.DataType]  # of all columns; one that a file lacks was added later, and is null there
    key_types: dict[str, pa.DataType]  # of the partition columns
    keys: list[Keys]  # for each file


def current_snapshot(listing: Listing) -> Snapshot:
    storage, name = listing.storage, listing.storage.name(listing.root)
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise ValueError(f"{name} is a Delta table. To read it, pip install 'daskkm[deltalake]'.") from None
    with storage.errors(f"Cannot read the log of the Delta table {name}"), _with_local_log(listing) as root:
        table = DeltaTable(root)
        features, metadata = set(table.protocol().reader_features or ()), table.metadata()
        types = {field.name: field.type for field in pa.schema(table.schema().to_arrow())}
        added = pa.table(table.get_add_actions(flatten=False))
    if unknown := sorted(features - _KNOWN_FEATURES):
        _refuse(name, f"the table feature {unknown[0]}")
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        _refuse(name, "column mapping")
    if "deletionVectors" in features and any(_column(added, "deletion_vector", True)):
        _refuse(name, "deletion vectors")
    paths = [unquote(path) for path in _column(added, "path")]
    if any(re.match(r"/|[a-z0-9+]+:/|(.*/)?\.\./", path) for path in paths):
        _refuse(name, "files outside its folder, as a shallow clone does")
    if not paths:
        raise ValueError(f"There are no rows in the Delta table {name}.")
    return Snapshot(
        replace(listing, files=_files(listing, paths)),
        types,
        {key: types[key] for key in metadata.partition_columns},
        _column(added, "partition", {}),
    )


def _column(actions: pa.Table, name: str, default: Any = None) -> list[Any]:
    return actions[name].to_pylist() if name in actions.column_names else [default] * len(actions)


def _files(listing: Listing, paths: list[str]) -> list[File]:
    storage, listed = listing.storage, {file.path: file for file in listing.files}

    def find(path: str) -> File:
        if path in listed:
            return listed[path]
        with storage.errors(f"Cannot reach {storage.name(path)}"):
            info = storage.info(path)  # It may have been committed since the listing.
        if info is None:
            raise FileNotFoundError(f"{storage.name(path)} is in the Delta table's log, but is not there.")
        return File.listed(storage, path, info)

    return [find(posixpath.join(listing.root, path)) for path in paths]


@contextmanager
def _with_local_log(listing: Listing) -> Iterator[str]:
    """A remote log is copied from its last checkpoint on, so that it needs no credentials but fsspec's."""
    storage, log = listing.storage, posixpath.join(listing.root, DELTA_LOG)
    if not storage.remote:
        yield listing.root
        return
    names = [path[len(log) + 1 :] for path, entry in storage.entries(log).items() if entry["type"] == "file"]
    first = (
        json.loads(storage.read(f"{log}/_last_checkpoint"))["version"] if "_last_checkpoint" in names else 0
    )
    needed = [name for name in names if name[:20].isdecimal() and int(name[:20]) >= first]
    with tempfile.TemporaryDirectory(prefix="daskkm-", dir=scratch_folder()) as root:
        (copy := Path(root, DELTA_LOG)).mkdir()
        storage.each(lambda name: (copy / name).write_bytes(storage.read(f"{log}/{name}")), needed)
        yield root


def _refuse(table: str, what: str) -> NoReturn:
    raise ValueError(
        f"The Delta table {table} uses {what}, so its files cannot be read as they are. "
        "Pass a stream of its rows instead, such as polars.scan_delta(path), or export it to plain Parquet."
    )
