"""What Parquet data holds: rows, columns, types, nulls and ranges."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from daskkm.io.chunks import KEPT_BYTES, MapEach, map_in_turn
from daskkm.io.columns import arrow, features, sizes, structs
from daskkm.io.columns.layout import common_type
from daskkm.io.columns.proposal import Proposal, propose
from daskkm.io.files.listing import Paths
from daskkm.io.parquet.catalog import Catalog
from daskkm.io.parquet.footers import Footer, statistics_of
from daskkm.io.parquet.scanning import SCAN_ROWS, RowGroup

_SAMPLED_GROUPS, _RUNS, _RUN_ROWS, _SAMPLED_BYTES = 6, 64, 64, 2**18
_MOST_PROPOSED = 200  # columns


@dataclass(frozen=True)
class ColumnInfo:
    name: str
    type: str  # such as "double", or "int64, double" where files differ
    role: str  # "number", "vector", "index", "hive key", "unreadable" or "other"
    nulls: (
        int  # rows that are null, NaN, a vector that is empty or holds one, or in a file without the column
    )
    min: Any  # for a vector, over its elements; None where there is no order or no value
    max: Any
    width: int | None  # the length of the vectors, if they have just one


@dataclass(frozen=True)
class Inspection:
    files: list[str]
    n_bytes: int
    n_rows: int
    n_row_groups: int
    columns: list[ColumnInfo]
    default_columns: list[str] | None  # what a fit uses when no columns are named
    refusal: str | None  # why there is no such default
    proposal: Proposal | None  # how to encode the columns


class _Tally(NamedTuple):
    nulls: int
    bounds: tuple[Any, ...] = ()
    widths: frozenset[int] = frozenset()


def inspect(
    path: Paths, storage_options: Mapping[str, Any] | None = None, map_each: MapEach = map_in_turn
) -> Inspection:
    """Describe Parquet data. Only columns whose footers leave something open are read."""
    catalog = Catalog(path, None, storage_options)
    stored = {name: catalog.leading_type(name) for name in catalog.names if name not in catalog.fields}
    names = [name for name in structs.leaves(stored) if name in catalog.names]
    tallies = map_each("inspect", partial(_tally_file, names), catalog.filled)
    columns = [_describe(catalog, name, _merge(tally[name] for tally in tallies)) for name in names]
    empty = {column.name for column in columns if column.nulls == catalog.n_rows != 0}
    default = refusal = None
    try:
        default = _default_columns(catalog, empty)
    except ValueError as error:
        refusal = str(error)
    files = [footer.reader.file for footer in catalog.footers]
    return Inspection(
        files=[file.name for file in files],
        n_bytes=sum(file.size for file in files),
        n_rows=catalog.n_rows or 0,
        n_row_groups=sum(len(footer.groups) for footer in catalog.footers),
        columns=columns,
        default_columns=default,
        refusal=refusal,
        proposal=propose(_samples(catalog), [column.name for column in columns if column.nulls]),
    )


def _samples(catalog: Catalog) -> dict[str, pa.Array]:
    """Of each column that could be a feature, from a few row groups spread over all."""
    groups = [(footer, group) for footer in catalog.filled for group in footer.groups]
    candidates, samples = structs.leaves(catalog.candidates()), {}
    if not groups or len(candidates) > _MOST_PROPOSED or any(map(arrow.is_vector, candidates.values())):
        return {}
    for name in filter(catalog.has, candidates):
        with suppress(ValueError, pa.ArrowException):  # The files disagree on its type.
            kind, chosen = (
                common_type(name, catalog.types_of(name)),
                groups[:: 1 + len(groups) // _SAMPLED_GROUPS],
            )
            parts = (part for footer, group in chosen for part in _thinned(footer, group, name))
            samples[name] = pa.concat_arrays([part.cast(kind) for part in parts])
    return samples


def _thinned(footer: Footer, group: RowGroup, name: str) -> Iterator[pa.Array]:
    """Short runs of rows from all over a row group, as files are often sorted."""
    n_bytes = 0
    for batch in footer.reader.scan([group], [name], max(_RUN_ROWS, min(group.n_rows // _RUNS, SCAN_ROWS))):
        yield (run := pa.concat_arrays([arrow.plain(batch.columns[name][:_RUN_ROWS])]))
        if (n_bytes := n_bytes + run.nbytes) > _SAMPLED_BYTES:
            return


def _default_columns(catalog: Catalog, empty: Collection[str]) -> list[str]:
    def unusable(names: list[str]) -> list[str]:
        return [name for name in names if name in empty or not catalog.has(name)]

    default = features.default_columns(catalog.candidates(), unusable)
    if left_out := unusable(default):
        raise ValueError(f"A fit cannot use all columns. {features.proposal(default, left_out)}")
    return default


def _describe(catalog: Catalog, name: str, tally: _Tally) -> ColumnInfo:
    kinds = catalog.types_in_files(name)
    roles = {
        "unreadable": any(name in footer.unreadable for footer in catalog.filled),
        "hive key": name in catalog.key_types,
        "index": name in catalog.index,
        "vector": any(map(arrow.is_vector, kinds)),
        "number": any(map(arrow.is_number, kinds)),
        "other": True,
    }
    role = next(role for role, applies in roles.items() if applies)
    type_names = ("Spark vector" if arrow.is_spark_vector(kind) else str(kind) for kind in kinds)
    low, high = tally.bounds or (None, None)
    width = min(tally.widths) if len(tally.widths) == 1 else None
    return ColumnInfo(name, ", ".join(type_names), role, tally.nulls, low, high, width)


def _tally_file(names: Sequence[str], footer: Footer) -> dict[str, _Tally]:
    reader, kinds = footer.reader, footer.columns.types
    with reader.open() as open_file:
        statistics = list(statistics_of(open_file(), set(names) - footer.unreadable.keys()))
    implied = {*reader.keys, *reader.ranges}
    tallies = {}
    for name in names:
        stated: list[Any] = [statistics[group.number].get(name) for group in footer.groups]
        if name in footer.unreadable or footer.type_of(name) is None:
            tallies[name] = _Tally(sum(group.n_rows for group in footer.groups))
        elif name not in implied and all(_is_trusted(s, kinds[name]) for s in stated):
            tallies[name] = _merge(_Tally(s.null_count, (s.min, s.max)) for s in stated)
        else:
            tallies[name] = _merge(map(_tally, _values(footer, name)))
    return tallies


def _is_trusted(statistics: Any, kind: pa.DataType) -> bool:
    """Statistics say nothing of NaN, may cut text short, and order decimals wrongly in old files."""
    complete = statistics is not None and statistics.has_null_count and statistics.has_min_max
    return complete and (types.is_integer(kind) or types.is_boolean(kind))


def _values(footer: Footer, name: str) -> Iterator[pa.Array]:
    batches = (footer.reader.scan([group], [name], SCAN_ROWS) for group in footer.groups)
    for batch in chain.from_iterable(batches):
        array = batch.columns[name]
        spans = sizes.spans(
            len(array), sizes.row_bytes(array), KEPT_BYTES
        )  # A dictionary grows as it is decoded.
        yield from (arrow.plain(array[span]) for span, _ in spans)


def _tally(array: pa.Array) -> _Tally:
    if arrow.is_vector(array.type):
        return _tally_vectors(array)
    if types.is_floating(array.type):
        values = arrow.numbers(array, np.dtype(np.float64))
        return _Tally(int(np.isnan(values).sum()), _float_bounds(values))
    kind = array.type
    ordered = arrow.is_number(kind) or types.is_temporal(kind) or kind in (pa.string(), pa.large_string())
    if not ordered or array.null_count == len(array):
        return _Tally(array.null_count)
    try:
        if types.is_timestamp(kind):  # Python's times have no nanoseconds.
            array = array.cast(pa.timestamp("us", kind.tz), safe=False)
        return _Tally(array.null_count, tuple(bound.as_py() for bound in pc.min_max(array).values()))
    except (OverflowError, ValueError, pa.ArrowNotImplementedError):  # Such as the year 52951.
        return _Tally(array.null_count)


def _tally_vectors(array: pa.Array) -> _Tally:
    lengths = arrow.vector_lengths(array)
    lists = array.flatten()[-1] if arrow.is_spark_vector(array.type) else array
    values = arrow.numbers(lists.flatten(), np.dtype(np.float64))
    stored = arrow.vector_lengths(lists).clip(0)
    missing = lengths <= 0
    missing[np.repeat(np.arange(len(array)), stored)[np.isnan(values)]] = True
    if (stored < lengths).any():  # A sparse vector's other elements are zero.
        values = np.append(values, 0.0)
    widths = frozenset(np.unique(lengths[lengths > 0]).tolist())
    return _Tally(int(missing.sum()), _float_bounds(values), widths)


def _float_bounds(values: np.ndarray) -> tuple[float, ...]:
    values = values[~np.isnan(values)]
    return (float(values.min()), float(values.max())) if len(values) else ()


def _merge(tallies: Iterable[_Tally]) -> _Tally:
    tallies = list(tallies)
    bounds = [bound for tally in tallies for bound in tally.bounds]
    try:
        extremes = (min(bounds), max(bounds)) if bounds else ()
    except TypeError:  # The files disagree on the type, as with text in one and numbers in another.
        extremes = ()
    widths = frozenset(width for tally in tallies for width in tally.widths)
    return _Tally(sum(tally.nulls for tally in tallies), extremes, widths)
