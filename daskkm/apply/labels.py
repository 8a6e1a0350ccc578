"""Labels as Parquet, written in parallel by whoever reads the rows."""

from __future__ import annotations

import os
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskkm.apply.provenance import numbered_blocks, source_columns
from daskkm.engine.tasks import Run, Span, block_rows, row_tasks
from daskkm.io.chunks import Chunk
from daskkm.io.columns import arrow
from daskkm.io.output.destination import Destination
from daskkm.io.parquet.source import ParquetSource
from daskkm.io.source import Source

# Rows to (cluster as int32, -1 for a row left out; distance as float64; whether an outlier, or None).
LabelFunction = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray | None]]

_GROUP_ROWS = 2**18
_GROUP_BYTES = 2**23
_ROWS_WITH_TEXT = 2**12  # Kept text or lists can be of any size, so fewer rows are held at once.
_FILE_NAME = pa.dictionary(pa.int32(), pa.string())


def check_destination(
    source: Source,
    folder: str | os.PathLike[str],
    overwrite: bool = False,
    *,
    flag_outliers: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Destination:
    """Raise, without writing anything, if `write_labels` would refuse these arguments."""
    _schema(source, flag_outliers)
    destination = Destination(folder, storage_options)
    destination.check(source.catalog.listings if isinstance(source, ParquetSource) else [], overwrite)
    return destination


def write_labels(
    source: Source,
    labeler: LabelFunction,
    folder: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    flag_outliers: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
) -> int:
    """Write a row of labels for each row of the dataset, in order, and return how many.

    Large row groups are cut to keep `threads` busy, by default as many as this machine has.
    """

    def checked() -> Destination:
        return check_destination(
            source, folder, overwrite, flag_outliers=flag_outliers, storage_options=storage_options
        )

    destination = checked()
    chunks = source.chunks()
    with destination.staging() as staging:
        schema = _schema(source, flag_outliers)
        writer = _PartWriter(labeler, flag_outliers, schema, _block_rows(source), destination, staging)
        tasks = row_tasks(chunks, writer, "label", source.n_features, threads=threads)
        parts = {name: n_rows for name, n_rows in dask.compute(*tasks.delayed()) if n_rows}
        if not parts:
            raise ValueError("The data has no rows to label.")
        source.check()
        checked().publish(staging, list(parts))  # The folder may have been filled meanwhile.
    return sum(parts.values())


@dataclass(frozen=True, repr=False)
class _PartWriter:
    labeler: LabelFunction
    flag_outliers: bool
    schema: pa.Schema
    block_rows: int
    destination: Destination
    staging: str

    def __call__(self, run: Run) -> tuple[str, int]:
        """Write one file. Each attempt has a name of its own, so a task that runs twice does no harm."""
        name, n_rows = uuid4().hex, 0
        tables = (table for span, chunk in run for table in self._tables(span, chunk))
        context = f"Cannot write to {self.destination.name} (on a cluster, all workers must share it)"
        errors = self.destination.storage.errors
        with ExitStack() as opened:
            with errors(context):
                writer = self._open(f"{self.staging}/{name}", opened)
            for group in _row_groups(tables):
                with errors(context):
                    writer.write_table(group)
                n_rows += len(group)
            with errors(context):
                opened.close()
        return name, n_rows

    def _open(self, path: str, opened: ExitStack) -> pq.ParquetWriter:
        storage = self.destination.storage
        stream = opened.enter_context(
            storage.fs.open(path, "wb") if storage.remote else pa.OSFile(path, "wb")
        )
        writer = pq.ParquetWriter(
            stream,
            self.schema,
            compression="snappy",
            use_dictionary=["cluster", "source_file", "source_partition"],
            column_encoding={"source_row": "DELTA_BINARY_PACKED"},
            write_statistics=["cluster"],
            write_batch_size=2**13,
            store_schema=False,
        )
        # File names are far cheaper to write as a dictionary, but simpler to join as the text they are.
        as_read = pa.schema(f.with_type(pa.string()) if f.type == _FILE_NAME else f for f in self.schema)
        writer.add_key_value_metadata({"ARROW:schema": b64encode(as_read.serialize())})
        return opened.enter_context(writer)

    def _tables(self, span: Span, chunk: Chunk) -> Iterator[pa.Table]:
        offset = span.start
        for block, positions in numbered_blocks(span, chunk, self.block_rows):
            cluster, distance, outlier = span.apply(self.labeler, block.rows, chunk, offset)
            offset += len(cluster)
            valid = None if cluster.min() >= 0 else cluster >= 0
            columns = [arrow.from_numpy(cluster, valid), arrow.from_numpy(distance, valid)]
            if self.flag_outliers:
                columns.append(arrow.from_numpy(np.zeros(len(cluster), bool) if outlier is None else outlier))
            kept = [] if block.kept is None else block.kept.columns
            source = source_columns(span, chunk, positions).values()
            yield pa.Table.from_arrays([*kept, *columns, *source], schema=self.schema)


def _schema(source: Source, flag_outliers: bool) -> pa.Schema:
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


def _block_rows(source: Source) -> int:
    has_text = not all(pa.types.is_primitive(field.type) for field in source.kept_schema or [])
    return min(block_rows(source.n_features), _ROWS_WITH_TEXT if has_text else _GROUP_ROWS)


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    pending, n_rows, n_bytes = [], 0, 0
    for table in tables:
        pending.append(table)
        n_rows += len(table)
        n_bytes += table.nbytes
        if n_rows >= _GROUP_ROWS or n_bytes >= _GROUP_BYTES:
            yield pa.concat_tables(pending)
            pending, n_rows, n_bytes = [], 0, 0
    if pending:
        yield pa.concat_tables(pending)
