"""The fields of struct columns, under names such as `pos.x`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import pyarrow as pa

from daskkm.io.columns import arrow


def has_fields(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and kind.num_fields > 0 and not arrow.is_spark_vector(kind)


def fields(name: str, kind: pa.DataType) -> Iterator[tuple[str, tuple[str, ...], pa.DataType]]:
    """Each field at any depth, with its full name, the steps to it and its type."""
    for field in kind if has_fields(kind) else ():
        yield f"{name}.{field.name}", (field.name,), field.type
        for inner, steps, inner_kind in fields(f"{name}.{field.name}", field.type):
            yield inner, (field.name, *steps), inner_kind


def leaves(types: Mapping[str, pa.DataType]) -> dict[str, pa.DataType]:
    """The columns, with each struct replaced by its innermost fields."""
    found: dict[str, pa.DataType] = {}
    for name, kind in types.items():
        if has_fields(kind):
            inner = {full: of for full, _, of in fields(name, kind) if not has_fields(of)}
            found |= {full: arrow.plain_type(of) for full, of in inner.items() if full not in types}
        else:
            found[name] = kind
    return found


def without(types: Mapping[str, pa.DataType], field: object) -> dict[str, pa.DataType]:
    """The columns without one field: the struct that holds it is replaced by its other fields."""
    found: dict[str, pa.DataType] = {}
    for name, kind in types.items():
        inner = leaves({name: kind})
        found |= (
            {other: of for other, of in inner.items() if other != field} if field in inner else {name: kind}
        )
    return found


def select(columns: Mapping[str, pa.Array], name: str) -> pa.Array | None:
    """A column or field by name. A field is null where its struct is, and a column of its name wins."""
    if name in columns:
        return columns[name]
    for parent, array in columns.items():
        if name.startswith(f"{parent}.") and pa.types.is_struct(array.type):
            children = {field.name: child for field, child in zip(array.type, array.flatten(), strict=True)}
            if (found := select(children, name[len(parent) + 1 :])) is not None:
                return found
    return None
