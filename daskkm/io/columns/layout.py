"""How named Arrow columns become a block. Parquet files and frames of every kind share this path."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa

from daskkm.io.chunks import KEPT_BYTES, Block
from daskkm.io.columns import arrow, categories, encoding, sizes, sparse_vectors, times
from daskkm.io.columns.kinds import COUNTED
from daskkm.io.columns.schema import Feature, Schema, as_feature
from daskkm.simd.transpose import interleave
from daskkm.sparse_rows import Rows, sparse_row_bytes

_FLOAT64 = np.dtype(np.float64)
_BATCH_VALUES, _COLUMN_VALUES, _MAX_BATCH_VALUES = 2**19, 2**14, 2**22


@dataclass(frozen=True, eq=False)
class Layout:
    schema: Schema
    dtype: np.dtype
    weight: str | float | None  # a column, or one weight for all rows
    kept: pa.Schema | None
    row_values: float | None = None  # for sparse rows, about how many values each stores

    @cached_property
    def widths(self) -> dict[str, int | None]:
        """The feature columns in order: a vector's length, or None for a scalar."""
        return {feature.column: feature.width for feature in self.schema.features}

    @cached_property
    def n_features(self) -> int:
        return sum(feature.size for feature in self.schema.features)

    @property
    def row_bytes(self) -> int:
        is_dense = self.row_values is None
        return self.n_features * self.dtype.itemsize if is_dense else sparse_row_bytes(self.row_values or 0)

    @cached_property
    def measured(self) -> set[str]:
        """The feature columns whose rows all have one size."""
        vary = [name for name, width in self.widths.items() if width and self.row_values is not None]
        return self.widths.keys() - {*self.categorical, *vary}

    @cached_property
    def categorical(self) -> list[str]:
        """The columns that are best read as dictionaries. Like kept text, their rows can be of any size."""
        return [feature.column for feature in self.schema.features if feature.kind in ("category", COUNTED)]

    @cached_property
    def _counted(self) -> list[str]:
        return [feature.column for feature in self.schema.features if feature.kind == COUNTED]

    @cached_property
    def needed(self) -> list[str]:
        """Every column that a block is made from."""
        weight = [self.weight] if isinstance(self.weight, str) else []
        return list(dict.fromkeys([*self.widths, *weight, *(self.kept.names if self.kept else [])]))

    @property
    def batch_rows(self) -> int:
        """How many rows to convert at once: few enough for the cache, but each column costs some Python."""
        n_values = min(max(_BATCH_VALUES, _COLUMN_VALUES * len(self.widths)), _MAX_BATCH_VALUES)
        n_rows = n_values // self.n_features if self.row_values is None else KEPT_BYTES // 2 // self.row_bytes
        return max(1, min(n_rows, KEPT_BYTES // max(self._fixed_kept_bytes, 1)))

    @cached_property
    def _fixed_kept_bytes(self) -> int:
        return sum(sizes.fixed_bytes(field.type) or 0 for field in self.kept or [])

    @cached_property
    def unsized_kept(self) -> list[str]:
        return [f.name for f in self.kept or [] if sizes.fixed_bytes(f.type) is None] + self._counted

    def spans(self, n_rows: int, row_sizes: Iterable[np.ndarray]) -> list[tuple[slice, int]]:
        """Cut rows into spans whose kept columns fit a block, given the sizes of the `unsized_kept` ones."""
        return sizes.spans(n_rows, sum(row_sizes, self._fixed_kept_bytes), KEPT_BYTES)

    @cached_property
    def _runs(self) -> list[tuple[slice, list[Feature]]]:
        """Each feature with its place. Plain scalars join those before them, to be copied together."""
        runs: list[tuple[slice, list[Feature]]] = []
        for together, placed in groupby(self.schema.placed(), lambda at: at[0].is_plain and not at[0].width):
            for i, (feature, place) in enumerate(placed):
                if together and i:
                    runs[-1][1].append(feature)
                else:
                    runs.append((place, [feature]))
        return runs

    @cached_property
    def _places(self) -> dict[str, dict[str | None, int]]:
        return {
            feature.column: {category: i for i, category in enumerate(feature.categories, place.start)}
            for feature, place in self.schema.placed()
            if feature.categories is not None
        }

    def block(self, columns: Mapping[str, pa.Array], out: np.ndarray | None = None) -> Block:
        """The rows go into `out`. Without it, they may be a view of the columns."""
        rows = self._rows(columns, out)
        weights = kept = None
        if isinstance(self.weight, str):
            weights = arrow.numbers(columns[self.weight], _FLOAT64).copy()
        elif self.weight is not None:
            weights = np.full(len(rows), self.weight, _FLOAT64)
        if self.kept:
            arrays = [_as_type(columns[field.name], field.type) for field in self.kept]
            kept = pa.Table.from_arrays(arrays, schema=self.kept)
        elif self._counted:
            kept = pa.Table.from_arrays([categories.coded(columns[n]) for n in self._counted], self._counted)
        return Block(rows, weights, kept)

    def _rows(self, columns: Mapping[str, pa.Array], out: np.ndarray | None) -> Rows:
        if self.row_values is not None:
            return sparse_vectors.sparse_rows(self.schema, columns)
        first, *others = self.schema.features
        if out is None and first.width and first.is_plain and not others:
            return arrow.vectors(columns[first.column], first.column, first.width, self.dtype)
        rows = np.empty((len(columns[first.column]), self.n_features), self.dtype) if out is None else out
        if self._places:
            rows.fill(0)
            starts = np.arange(0, rows.size, self.n_features)
        for place, run in self._runs:
            feature, column = run[0], columns[run[0].column]
            if feature.width:
                vectors = arrow.vectors(column, feature.column, feature.width, self.dtype)
                rows[:, place] = vectors if feature.is_plain else encoding.signed_log(vectors)
            elif feature.is_plain:
                arrays, fills = [columns[each.column] for each in run], [each.fill for each in run]
                addresses, _held = arrow.addresses(arrays, self.dtype, fills)
                interleave(addresses, rows, place.start)
            elif feature.categories is not None:
                ones = categories.places(column, self._places[feature.column], other=place.stop - 1)
                rows.reshape(-1)[np.add(ones, starts, out=ones)] = 1
            elif feature.kind == "category":
                raise ValueError(f"Column {feature.column!r} is text, which only a fit turns into numbers.")
            elif feature.kind != COUNTED:
                encoded = encoding.float_columns(feature, column)
                interleave(np.array([values.ctypes.data for values in encoded], np.uintp), rows, place.start)
        return rows


def plan_layout(
    features: Sequence[str | Feature],
    weight: str | float | None,
    keep: Sequence[str],
    types_of: Callable[[str], Mapping[pa.DataType, str]],
    batches_of: Callable[[str], Iterable[pa.Array]],
    dense: bool = False,
) -> Layout:
    """Check the columns' types and settle the shape of a block.

    `types_of(column)` gives each type that the column has, with a source that has it.
    `batches_of(column)` streams its values, and is read only as far as a vector's length needs.
    Wide sparse vectors stay sparse unless `dense` is set, or some column needs an encoding.
    """
    wanted = list(map(as_feature, features))
    for uses in (Counter((feature.column, feature.kind) for feature in wanted), Counter(zip(keep))):
        if repeated := [name for (name, *_), count in uses.items() if count > 1]:
            raise ValueError(f"Column {repeated[0]!r} is named twice. Name it once.")
    if isinstance(weight, str):
        for kind, source in types_of(weight).items():
            if not (arrow.is_number(kind) or pa.types.is_null(kind)):
                raise ValueError(f"Weights must be numbers, but column {weight!r} of {source} is {kind}.")
    types = {feature.column: types_of(feature.column) for feature in wanted}
    schema = Schema(tuple(_settled(feature, types[feature.column], batches_of) for feature in wanted))
    numbers = [feature for feature in schema.features if feature.kind not in ("category", COUNTED)]
    dtype = _FLOAT64
    if all(feature.is_plain for feature in numbers):
        dtype = arrow.float_type({kind for f in numbers if not f.fits_float32 for kind in types[f.column]})
    kept = pa.schema([(name, common_type(name, types_of(name))) for name in keep]) if keep else None
    row_values = (
        None if dense or not schema.is_plain else sparse_vectors.row_values(schema, types, batches_of)
    )
    return Layout(schema, dtype if row_values is None else _FLOAT64, weight, kept, row_values)


def common_type(name: str, types: Mapping[pa.DataType, str]) -> pa.DataType:
    """The type that holds a column's values from all of its sources."""
    if len(types) == 1:
        return next(iter(types))
    try:
        schemas = [pa.schema([(name, kind)]) for kind in types]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        raise _conflict(name, types) from None


def _settled(
    feature: Feature, types: Mapping[pa.DataType, str], batches_of: Callable[[str], Iterable[pa.Array]]
) -> Feature:
    """The feature as the column gives it. One that is a model's stays as it is, if the column agrees."""
    name, known = feature.column, {kind: at for kind, at in types.items() if not pa.types.is_null(kind)}
    kind = encoding.kind_for(feature, known)
    found = Feature(name, kind, settled=True)
    if found.is_measure and known:
        if len({(arrow.is_vector(type_), _counted_from(encoding.time_of(type_))) for type_ in known}) > 1:
            raise _conflict(name, known)
        if arrow.is_vector(first := next(iter(known))):
            found = replace(found, width=_width(name, batches_of(name)))
        elif time := encoding.time_of(first):
            found = replace(found, time=time, zone=getattr(first, "tz", None))
    if not feature.settled:
        return found
    if known and _contents(found) != _contents(feature):
        raise ValueError(
            f"Column {name!r} holds {_contents(found)}, but the model was fitted on {_contents(feature)}."
        )
    return feature


def _width(name: str, batches: Iterable[pa.Array]) -> int:
    for batch in batches:
        lengths = arrow.vector_lengths(arrow.plain(batch))
        if (lengths > 0).any():
            return int(lengths[lengths > 0][0])
    raise ValueError(f"Column {name!r} holds no vector: all its rows are null or empty.")


def _conflict(name: str, types: Mapping[pa.DataType, str]) -> ValueError:
    found = " but ".join(f"{kind} in {source}" for kind, source in types.items())
    return ValueError(f"Column {name!r} is {found}. Rewrite the files with one type, or leave it out.")


def _counted_from(time: str | None) -> str | None:
    """Dates and timestamps are both seconds since 1970, so one can stand for the other."""
    return "timestamp" if time == "date" else time


def _contents(feature: Feature) -> str:
    if feature.time:
        return f"{_counted_from(feature.time)}s"
    return "single numbers" if feature.width is None else f"vectors of length {feature.width}"


def _as_type(array: pa.Array, kind: pa.DataType) -> pa.Array:
    array = arrow.plain(array)
    if array.type == kind:
        return array
    if arrow.is_text(array.type) and pa.types.is_timestamp(kind):  # A hive key that other files store.
        array = times.from_text(array, zoned=kind.tz is not None)
    # INT96 times are read as nanoseconds where they fit, even if other rows need a wider range.
    drops_nanoseconds = pa.types.is_timestamp(kind) and getattr(array.type, "unit", None) == "ns"
    return array.cast(kind, safe=not drops_nanoseconds)
