"""The columns of label files, and the writing of one."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq

from daskkm.io.output.destination import Destination
from daskkm.io.source import Source

GROUP_BYTES = 2**22

_GROUP_ROWS = 2**18
_FILE_NAME = pa.dictionary(pa.int32(), pa.string())


def label_schema(source: Source, flag_outliers: bool) -> pa.Schema:
    added = {"cluster": pa.int32(), "distance": pa.float64()}
    if flag_outliers:
        added["outlier"] = pa.bool_()
    if source.files:
        added["source_file"] = _FILE_NAME
    elif source.n_rows is None:
        added["source_partition"] = pa.int64()
    added["source_row"] = pa.int64()
    kept = list(source.kept_schema or [])
    for field in kept:
        if field.name in added:
            raise ValueError(
                f"Cannot keep column {field.name!r}: the labels have a column of that name. "
                "Leave it out, and join on source_row instead."
            )
    # A column that cannot be null is cheaper to write.
    fields = (pa.field(name, kind, nullable=not name.startswith("source_")) for name, kind in added.items())
    return pa.schema([*kept, *fields])


def write_part(destination: Destination, path: str, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Only the errors of writing are blamed on the destination, not those of making the tables."""
    errors = destination.storage.errors
    context = f"Cannot write to {destination.name} (on a cluster, all workers must share it)"
    with ExitStack() as opened:
        with errors(context):
            writer = _open(destination, path, schema, opened)
        for group in _row_groups(tables):
            with errors(context):
                writer.write_table(group)
        with errors(context):
            opened.close()


def _open(destination: Destination, path: str, schema: pa.Schema, opened: ExitStack) -> pq.ParquetWriter:
    storage = destination.storage
    stream = opened.enter_context(storage.fs.open(path, "wb") if storage.remote else pa.OSFile(path, "wb"))
    writer = pq.ParquetWriter(
        stream,
        schema,
        compression="snappy",
        use_dictionary=["cluster", "source_file", "source_partition"],
        column_encoding={"source_row": "DELTA_BINARY_PACKED"},
        write_statistics=["cluster"],
        write_batch_size=2**13,
        store_schema=False,
    )
    # File names are far cheaper to write as a dictionary, but simpler to join as the text they are.
    as_read = pa.schema(f.with_type(pa.string()) if f.type == _FILE_NAME else f for f in schema)
    writer.add_key_value_metadata({"ARROW:schema": b64encode(as_read.serialize())})
    return opened.enter_context(writer)


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    pending, n_rows, n_bytes = [], 0, 0
    for table in tables:
        pending.append(table)
        n_rows += len(table)
        n_bytes += table.nbytes
        if n_rows >= _GROUP_ROWS or n_bytes >= GROUP_BYTES:
            yield pa.concat_tables(pending)
            pending, n_rows, n_bytes = [], 0, 0
    if pending:
        yield pa.concat_tables(pending)
