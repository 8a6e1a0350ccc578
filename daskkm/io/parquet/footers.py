"""What the footer of one Parquet file says."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskkm.io.columns import arrow, sizes, structs
from daskkm.io.files.storage import File
from daskkm.io.parquet.column_chunks import ColumnChunks
from daskkm.io.parquet.filters import Filter, TypedKeys
from daskkm.io.parquet.scanning import FileReader, RowGroup, leaves_of

MODEL_KEY = b"daskkm.model"  # in the metadata of a model file


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns that a file stores. Files with the same schema share one of these."""

    types: dict[str, pa.DataType]  # with the fields of structs
    fields: frozenset[str]
    repeated: frozenset[str]
    bulky: frozenset[str]  # those whose decoded rows can be of any size

    @classmethod
    def of(cls, schema: pa.Schema) -> Columns:
        top = {field.name: field.type for field in schema}
        inner = [(name, kind) for f in schema for name, _, kind in structs.fields(f.name, f.type)]
        fields = {name: kind for name, kind in inner if name not in top}
        counts = Counter([*schema.names, *(name for name, _ in inner if name in fields)])
        stored = top | fields
        return cls(
            {name: arrow.plain_type(kind) for name, kind in stored.items()},
            frozenset(fields),
            frozenset(name for name, count in counts.items() if count > 1),
            frozenset(
                n
                for n, kind in stored.items()
                if not (sizes.fixed_bytes(kind) or pa.types.is_dictionary(kind))
            ),
        )


@dataclass(frozen=True, eq=False)
class Footer:
    reader: FileReader
    columns: Columns
    index: tuple[str, ...]  # the columns of a saved pandas index
    unreadable: dict[str, str]  # columns that the file names but cannot give, each with the reason
    groups: tuple[RowGroup, ...]  # those with rows that the statistics do not rule out
    largest_group_bytes: int
    n_bytes: int
    writer: str
    is_model: bool

    def type_of(self, name: str) -> pa.DataType | None:
        """The type of a stored or implied column, or None if the file has no such column."""
        if name in self.reader.keys:
            return self.reader.keys[name][1]
        return pa.int64() if name in self.reader.ranges else self.columns.types.get(name)


def read_footer(
    file: File, keys: TypedKeys, row_filter: Filter, schemas: dict[bytes, Columns], required: bool
) -> Footer | None:
    """None for a file that is no data: an empty part, or a note beside the parts."""
    if file.size == 0:
        return None
    context = f"Cannot read {file.name}"
    with file.storage.errors(context), file.open() as stream:
        starts_as_parquet, parquet = False, None
        try:
            parquet = pq.ParquetFile(stream, pre_buffer=False, coerce_int96_timestamp_unit="us")
        except pa.ArrowInvalid:
            starts_as_parquet = stream.read_at(4, 0) == b"PAR1"
        else:
            schema, encrypted = parquet.schema_arrow, _encrypted(parquet, stream)
            signature = schema.remove_metadata().serialize().to_pybytes()
            columns = schemas.get(signature) or schemas.setdefault(signature, Columns.of(schema))
    if parquet is not None:
        keys = {name: key for name, key in keys.items() if name not in columns.types}  # What is stored wins.
        row_filter = row_filter.given(keys)
        with file.storage.errors(context):
            return _summarise(file, parquet, schema.metadata or {}, columns, encrypted, keys, row_filter)
    if starts_as_parquet:
        raise OSError(f"{file.name} is truncated or damaged: it has no valid footer. Write or copy it again.")
    if required:
        raise ValueError(
            f"{file.name} is not a Parquet file. If it is CSV, open it with daskkm.read_csv or name it .csv. "
            "Else convert it first."
        )
    return None


def statistics_of(parquet: pq.ParquetFile, names: Collection[str]) -> Iterator[dict[str, Any]]:
    """For each row group, the statistics of those of these columns that have any of use."""
    metadata, paths = parquet.metadata, parquet.reader.column_paths
    dotted = list(map(".".join, paths))
    counts = Counter(dotted)
    leaves = {
        name: i
        for i, name in enumerate(dotted)
        if name in names and counts[name] == 1 and _has_plain_bounds(metadata.schema.column(i))
    }
    column_chunks = ColumnChunks(metadata)
    for group in range(metadata.num_row_groups):
        chunks = column_chunks.of(group, leaves.values())
        yield {name: chunks[i].statistics for name, i in leaves.items()}


def _has_plain_bounds(leaf: pq.ColumnSchema) -> bool:
    """Not so in a list, nor for types that writers have ordered in different ways."""
    return not leaf.max_repetition_level and leaf.physical_type not in ("INT96", "FIXED_LEN_BYTE_ARRAY")


def _summarise(
    file: File,
    parquet: pq.ParquetFile,
    notes: Mapping[bytes, bytes],
    columns: Columns,
    encrypted: Collection[int],
    keys: TypedKeys,
    row_filter: Filter,
) -> Footer:
    metadata = parquet.metadata
    unreadable = {
        name: "is encrypted. Leave it out, or write a copy without encryption"
        for name in (columns.types if encrypted else ())
        if any(leaf in encrypted for leaf in leaves_of(parquet, [name]))
    }
    tested = {name for name in row_filter.columns if name in columns.types and name not in unreadable}
    statistics = statistics_of(parquet, tested) if tested else None
    groups, n_rows, largest = [], 0, 0
    for number in range(metadata.num_row_groups):  # The file's own row count can disagree with these.
        group = metadata.row_group(number)
        if group.num_rows < 0:
            raise OSError("its footer is damaged")
        ruled_out = row_filter.rules_out(next(statistics) if statistics else {}, columns.types)
        if group.num_rows and not ruled_out:
            groups.append(RowGroup(number, n_rows, group.num_rows))
            largest = max(largest, group.total_byte_size)
        n_rows += group.num_rows

    stored_index, ranges = _pandas_index(notes)
    ranges = {name: span for name, span in ranges.items() if name not in columns.types and name not in keys}
    for name, span in ranges.items():
        if len(span) != n_rows:  # Each part of a frame that was split gets the range of the whole.
            unreadable[name] = (
                "was a pandas RangeIndex, and the file holds only some of its rows, so the values are lost. "
                "Write the data again with index=True, or after reset_index()"
            )
    starts = {name: (span.start, span.step) for name, span in ranges.items()}
    reader = FileReader(file, keys, starts, row_filter, columns.bulky, _int96_times(parquet, columns, notes))
    return Footer(
        reader,
        columns,
        (*stored_index, *ranges),
        unreadable,
        tuple(groups),
        largest,
        metadata.serialized_size,
        metadata.created_by,
        MODEL_KEY in notes,
    )


def _pandas_index(notes: Mapping[bytes, bytes]) -> tuple[list[str], dict[str, range]]:
    """The levels that are stored as columns, and those that are only described."""
    with suppress(ValueError, LookupError, TypeError):
        levels = json.loads(notes[b"pandas"])["index_columns"]
        ranges = {
            level["name"]: range(level["start"], level["stop"], level["step"])
            for level in levels
            if isinstance(level, dict) and isinstance(level["name"], str)
        }
        return [level for level in levels if isinstance(level, str)], ranges
    return [], {}


def _int96_times(parquet: pq.ParquetFile, columns: Columns, notes: Mapping[bytes, bytes]) -> tuple[str, ...]:
    """The INT96 columns that may hold nanoseconds, which Spark's never do."""
    times = {name for name, kind in columns.types.items() if isinstance(kind, pa.TimestampType)}
    if not times or any(note.startswith(b"org.apache.spark") for note in notes):
        return ()
    return tuple(leaf.path for leaf in parquet.schema if leaf.physical_type == "INT96" and leaf.path in times)


def _encrypted(parquet: pq.ParquetFile, stream: pa.NativeFile) -> set[int]:
    """The leaves that are encrypted. Only a file whose footer ends in a signature has any."""
    metadata = parquet.metadata
    is_signed = int.from_bytes(stream.read_at(4, stream.size() - 8), "little") > metadata.serialized_size
    if not (is_signed and metadata.num_row_groups):
        return set()
    column_chunks = ColumnChunks(metadata)
    return {leaf for leaf in range(metadata.num_columns) if not column_chunks.are_readable(leaf)}
