"""The writing of one label file."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq

from daskkm.apply.label_columns import REPEATED_TEXT, LabelColumns
from daskkm.io.columns import arrow
from daskkm.io.output.destination import Destination

GROUP_BYTES = 2**22

_GROUP_ROWS = 2**18


def write_part(
    destination: Destination, path: str, columns: LabelColumns, tables: Iterable[pa.Table]
) -> None:
    """Only the errors of writing are blamed on the destination, not those of making the tables."""
    with ExitStack() as opened:
        with destination.task_errors():
            writer = _open(destination, path, columns, opened)
        for group in _row_groups(tables):
            with destination.task_errors():
                writer.write_table(group)
        with destination.task_errors():
            opened.close()


def _open(destination: Destination, path: str, columns: LabelColumns, opened: ExitStack) -> pq.ParquetWriter:
    schema, prefix = columns.in_files, columns.options.prefix
    stream = opened.enter_context(destination.open(path))
    texts = [field.name for field in schema if arrow.is_text(field.type)]
    writer = pq.ParquetWriter(
        stream,
        schema,
        compression="snappy",
        use_dictionary=[prefix + name for name in ("cluster", "source_file", "source_partition")] + texts,
        column_encoding={f"{prefix}source_row": "DELTA_BINARY_PACKED"},
        write_statistics=[f"{prefix}cluster"],
        write_batch_size=2**13,
        store_schema=False,
    )
    # File names are simpler to join as the text they are.
    as_read = pa.schema(f.with_type(pa.string()) if f.type == REPEATED_TEXT else f for f in schema)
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
