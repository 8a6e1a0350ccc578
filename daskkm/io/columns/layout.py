"""How named Arrow columns become a block. Parquet files and frames of every kind share this path."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa

from daskkm.io.chunks import KEPT_BYTES, Block
from daskkm.io.columns import arrow, sizes, times
from daskkm.simd.transpose import interleave

_FLOAT64 = np.dtype(np.float64)
_BATCH_VALUES, _COLUMN_VALUES, _MAX_BATCH_VALUES = 2**19, 2**14, 2**22


@dataclass(frozen=True, eq=False)
class Layout:
    widths: dict[str, int | None]  # the feature columns in order: a vector's length, or None for a scalar
    dtype: np.dtype
    weight: str | float | None  # a column, or one weight for all rows
    kept: pa.Schema | None

    @property
    def feature_names(self) -> list[str]:
        return [
            feature
            for name, width in self.widths.items()
            for feature in ([name] if width is None else [f"{name}[{i}]" for i in range(width)])
        ]

    @cached_property
    def n_features(self) -> int:
        return sum(width or 1 for width in self.widths.values())

    @cached_property
    def needed(self) -> list[str]:
        """Every column that a block is made from."""
        weight = [self.weight] if isinstance(self.weight, str) else []
        return list(dict.fromkeys([*self.widths, *weight, *(self.kept.names if self.kept else [])]))

    @property
    def batch_rows(self) -> int:
        """How many rows to convert at once: few enough for the cache, but each column costs some Python."""
        n_values = min(max(_BATCH_VALUES, _COLUMN_VALUES * len(self.widths)), _MAX_BATCH_VALUES)
        return max(1, min(n_values // self.n_features, KEPT_BYTES // max(self._fixed_kept_bytes, 1)))

    @cached_property
    def _fixed_kept_bytes(self) -> int:
        return sum(sizes.fixed_bytes(field.type) or 0 for field in self.kept or [])

    @cached_property
    def unsized_kept(self) -> list[str]:
        return [field.name for field in self.kept or [] if sizes.fixed_bytes(field.type) is None]

    def spans(self, n_rows: int, row_sizes: Iterable[np.ndarray]) -> list[tuple[slice, int]]:
        """Cut rows into spans whose kept columns fit a block, given the sizes of the `unsized_kept` ones."""
        return sizes.spans(n_rows, sum(row_sizes, self._fixed_kept_bytes), KEPT_BYTES)

    @cached_property
    def _runs(self) -> list[tuple[int | None, list[str]]]:
        return [(width, list(names)) for width, names in groupby(self.widths, self.widths.get)]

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
        return Block(rows, weights, kept)

    def _rows(self, columns: Mapping[str, pa.Array], out: np.ndarray | None) -> np.ndarray:
        first, first_width = next(iter(self.widths.items()))
        if out is None and first_width and len(self.widths) == 1:
            return arrow.vectors(columns[first], first, first_width, self.dtype)
        rows = np.empty((len(columns[first]), self.n_features), self.dtype) if out is None else out
        offset = 0
        for width, names in self._runs:
            if width is None:
                addresses, _held = arrow.addresses(map(columns.__getitem__, names), self.dtype)
                interleave(addresses, rows, offset)
                offset += len(names)
            else:
                for name in names:
                    rows[:, offset : offset + width] = arrow.vectors(columns[name], name, width, self.dtype)
                    offset += width
        return rows

    def check_matches(self, features: Sequence[str]) -> None:
        """Raise unless the columns, chosen by a model's feature names, have the model's vector lengths."""
        if self.feature_names == list(features):
            return
        for name, width in self.widths.items():
            wanted = sum(feature.startswith(f"{name}[") for feature in features) or None
            if wanted != width:
                raise ValueError(
                    f"Column {name!r} holds {_contents(width)}, "
                    f"but the model was fitted on {_contents(wanted)}."
                )


def plan_layout(
    features: Sequence[str],
    weight: str | float | None,
    keep: Sequence[str],
    types_of: Callable[[str], Mapping[pa.DataType, str]],
    batches_of: Callable[[str], Iterable[pa.Array]],
) -> Layout:
    """Check the columns' types and settle the shape of a block.

    `types_of(column)` gives each type that the column has, with a source that has it.
    `batches_of(column)` streams its values, and is read only as far as a vector's length needs.
    """
    if repeated := [name for names in (features, keep) if len(set(names)) < len(names) for name in names]:
        raise ValueError(f"Column {max(repeated, key=repeated.count)!r} is named twice. Name it once.")
    if isinstance(weight, str):
        for kind, source in types_of(weight).items():
            if not (arrow.is_number(kind) or pa.types.is_null(kind)):
                raise ValueError(f"Weights must be numbers, but column {weight!r} of {source} is {kind}.")
    types = {name: types_of(name) for name in features}
    widths = {
        name: _width(name, batches_of(name)) if _holds_vectors(name, types[name]) else None
        for name in features
    }
    dtype = arrow.float_type({kind for kinds in types.values() for kind in kinds})
    kept = pa.schema([(name, common_type(name, types_of(name))) for name in keep]) if keep else None
    return Layout(widths, dtype, weight, kept)


def common_type(name: str, types: Mapping[pa.DataType, str]) -> pa.DataType:
    """The type that holds a column's values from all of its sources."""
    if len(types) == 1:
        return next(iter(types))
    try:
        schemas = [pa.schema([(name, kind)]) for kind in types]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        raise _conflict(name, types) from None


def _holds_vectors(name: str, types: Mapping[pa.DataType, str]) -> bool:
    known = {kind: source for kind, source in types.items() if not pa.types.is_null(kind)}
    for kind, source in known.items():
        if not arrow.is_number(arrow.element_type(kind)):
            raise ValueError(
                f"Column {name!r} of {source} is {kind}, not numbers or vectors of numbers. "
                "Leave it out, or convert it to numbers."
            )
    shapes = {arrow.is_vector(kind) for kind in known}
    if len(shapes) > 1:
        raise _conflict(name, known)
    return True in shapes


def _width(name: str, batches: Iterable[pa.Array]) -> int:
    for batch in batches:
        lengths = arrow.vector_lengths(arrow.plain(batch))
        if (lengths > 0).any():
            return int(lengths[lengths > 0][0])
    raise ValueError(f"Column {name!r} holds no vector: all its rows are null or empty.")


def _conflict(name: str, types: Mapping[pa.DataType, str]) -> ValueError:
    found = " but ".join(f"{kind} in {source}" for kind, source in types.items())
    return ValueError(f"Column {name!r} is {found}. Rewrite the files with one type, or leave it out.")


def _contents(width: int | None) -> str:
    return "single numbers" if width is None else f"vectors of length {width}"


def _as_type(array: pa.Array, kind: pa.DataType) -> pa.Array:
    array = arrow.plain(array)
    if array.type == kind:
        return array
    if arrow.is_text(array.type) and pa.types.is_timestamp(kind):  # A hive key that other files store.
        array = times.from_text(array, zoned=kind.tz is not None)
    # INT96 times are read as nanoseconds where they fit, even if other rows need a wider range.
    drops_nanoseconds = pa.types.is_timestamp(kind) and getattr(array.type, "unit", None) == "ns"
    return array.cast(kind, safe=not drops_nanoseconds)
