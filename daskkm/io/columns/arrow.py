"""Arrow types and arrays as numbers.

Arrays cross between Arrow and NumPy through their buffers, as `to_numpy` and `pa.array` import pandas.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from pyarrow import types

from daskkm.io.chunks import BadRow

_FLOATS = {np.dtype(np.float32): pa.float32(), np.dtype(np.float64): pa.float64()}
_EXACT_IN_FLOAT32 = {
    *(pa.null(), pa.bool_(), pa.float16(), pa.float32()),
    *(pa.int8(), pa.uint8(), pa.int16(), pa.uint16()),
}
BEHIND_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values behind a dictionary or an extension."""
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    return kind.value_type if isinstance(kind, pa.DictionaryType) else kind


def plain(array: pa.Array) -> pa.Array:
    """The values behind a dictionary or an extension."""
    if isinstance(array, pa.ExtensionArray):
        return array.storage
    return array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array


def without_views(schema: pa.Schema) -> pa.Schema:
    """The same columns in types that Arrow can take rows of, which views of text and bytes are not."""

    def owning(field: pa.Field) -> pa.Field:
        kind = field.type
        if types.is_struct(kind):
            return field.with_type(pa.struct(map(owning, kind)))
        if types.is_list(kind) or types.is_large_list(kind):
            of_items = pa.list_ if types.is_list(kind) else pa.large_list
            return field.with_type(of_items(owning(kind.value_field)))
        return field.with_type(BEHIND_VIEWS.get(kind, kind))

    return pa.schema(map(owning, schema))


def is_text(kind: pa.DataType) -> bool:
    return types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)


def is_bytes(kind: pa.DataType) -> bool:
    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)


def is_fractional(kind: pa.DataType) -> bool:
    return types.is_floating(kind) or types.is_decimal(kind)


def is_number(kind: pa.DataType) -> bool:
    return is_fractional(kind) or types.is_integer(kind) or types.is_boolean(kind)


def is_spark_vector(kind: pa.DataType) -> bool:
    return types.is_struct(kind) and [field.name for field in kind] == ["type", "size", "indices", "values"]


def is_vector(kind: pa.DataType) -> bool:
    return element_type(kind) != kind and is_number(element_type(kind))


def element_type(kind: pa.DataType) -> pa.DataType:
    """The type of a vector's elements. Any other type is its own."""
    if is_spark_vector(kind):
        kind = kind.field("values").type
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return plain_type(kind.value_type) if is_list else kind


def float_type(kinds: Iterable[pa.DataType]) -> np.dtype:
    """float32 if it keeps every value of these columns, else float64."""
    exact = all(element_type(kind) in _EXACT_IN_FLOAT32 for kind in kinds)
    return np.dtype(np.float32 if exact else np.float64)


def from_numpy(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """A contiguous array of numbers or booleans, null where not `valid`."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [validity, pa.py_buffer(data)])


def to_numpy(array: pa.Array) -> np.ndarray:
    """Numbers or booleans as they are, and times as counts of their unit. A null gives any value."""
    kind = array.type
    if types.is_boolean(kind):
        return _bits(array, 1)
    code = "f" if types.is_floating(kind) else "u" if types.is_unsigned_integer(kind) else "i"
    return _view(array, np.dtype(f"{code}{kind.byte_width}"))


def is_valid(array: pa.Array) -> np.ndarray:
    if 0 < array.null_count < len(array):
        return _bits(array, 0)
    return np.full(len(array), not array.null_count)


def from_text(text: str) -> pa.Array:
    """An array of one string."""
    data = text.encode(errors="backslashreplace")
    offsets = np.array([0, len(data)], np.int32)
    return pa.Array.from_buffers(pa.string(), 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def numbers(array: pa.Array, dtype: np.dtype, fill: float = np.nan) -> np.ndarray:
    """A column of numbers as contiguous floats, with `fill` for null: a view if it already is that."""
    if array.type != _FLOATS[dtype]:
        array = plain(array)
        if types.is_decimal(array.type):
            array = array.cast(pa.string())  # Arrow's direct cast can miss the nearest float.
        array = array.cast(_FLOATS[dtype], safe=False)
    values = _view(array, dtype)
    return np.where(is_valid(array), values, dtype.type(fill)) if array.null_count else values


def addresses(
    arrays: Iterable[pa.Array], dtype: np.dtype, fills: Iterable[float]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Where each column's `numbers` are in memory, and the copies that must be held while that is used."""
    kind, found, copies = _FLOATS[dtype], [], []
    for array, fill in zip(arrays, fills, strict=True):
        if array.type.equals(kind) and not array.null_count:  # A view would cost more than the copying.
            found.append(array.buffers()[1].address + array.offset * dtype.itemsize)
        else:
            copies.append(numbers(array, dtype, fill))
            found.append(copies[-1].ctypes.data)
    return np.array(found, np.uintp), copies


def has_values(array: pa.Array) -> bool:
    """Whether a column of numbers or vectors has a row that is not null, NaN or empty."""
    array = plain(array)
    if is_vector(array.type):
        return bool((vector_lengths(array) > 0).any())
    if types.is_floating(array.type):
        return bool((is_valid(array) & ~np.isnan(to_numpy(array))).any())
    return array.null_count < len(array)


def vector_lengths(array: pa.Array) -> np.ndarray:
    """The length of each vector, and -1 for a null."""
    if types.is_null(array.type):
        return np.full(len(array), -1)
    if is_spark_vector(array.type):
        sizes = to_numpy(array.field("size"))
        lengths = np.where(is_sparse(array), sizes, vector_lengths(array.field("values")))
    elif types.is_fixed_size_list(array.type):
        lengths = np.full(len(array), array.type.list_size)
    else:
        lengths = np.diff(to_numpy(array.offsets))
    return np.where(is_valid(array), lengths, -1) if array.null_count else lengths


def present_vectors(array: pa.Array, name: str, width: int) -> np.ndarray:
    """Which vectors are neither null nor empty. Those must have this width."""
    lengths = vector_lengths(array)
    if (ragged := (lengths > 0) & (lengths != width)).any():
        row = int(ragged.argmax())
        problem = f"column {name!r} has {lengths[row]} values where earlier rows have {width}"
        raise BadRow(row, problem, "All vectors of a column must have one length.")
    return lengths > 0


def vectors(array: pa.Array, name: str, width: int, dtype: np.dtype) -> np.ndarray:
    """A column of vectors as a matrix, with a row of NaN for a null or empty one: a view if it can be."""
    array = plain(array)
    if not (present := present_vectors(array, name, width)).any():
        return np.full((len(array), width), np.nan, dtype)
    if is_spark_vector(array.type):
        return _spark_vectors(array, name, present, width, dtype)
    values = numbers(array.flatten(), dtype).reshape(-1, width)  # Flattening leaves out the nulls.
    if len(values) == len(array):
        return values
    matrix = np.full((len(array), width), np.nan, dtype)
    matrix[present] = values
    return matrix


def _spark_vectors(
    array: pa.StructArray, name: str, present: np.ndarray, width: int, dtype: np.dtype
) -> np.ndarray:
    if present.all() and not is_sparse(array).any():
        return numbers(array.flatten()[3].flatten(), dtype).reshape(-1, width)
    counts, places, values = spark_entries(array, name, width, dtype)
    matrix = np.zeros((len(array), width), dtype)
    np.add.at(matrix.reshape(-1), np.repeat(np.arange(len(array)) * width, counts) + places, values)
    matrix[~present] = np.nan
    return matrix


def spark_entries(
    array: pa.StructArray, name: str, width: int, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How many values each vector stores, and all their places and values. A dense vector stores all."""
    _, _, index_lists, value_lists = array.flatten()
    values, counts = numbers(value_lists.flatten(), dtype), vector_lengths(value_lists).clip(0)
    indices, n_indices = to_numpy(index_lists.flatten()), vector_lengths(index_lists).clip(0)
    if len(indices) and indices.dtype.kind not in "iu":
        raise ValueError(f"The sparse vectors in {name!r} have indices that are not whole numbers.")
    sparse = is_sparse(array) & is_valid(array)
    broken = n_indices != counts * sparse
    if len(indices) and not 0 <= indices.min() <= indices.max() < width:
        broken[np.repeat(np.arange(len(array)), n_indices)[(indices < 0) | (indices >= width)]] = True
    if broken.any():
        raise BadRow(int(broken.argmax()), f"the indices of the sparse vector in {name!r} do not fit it")
    if len(indices) == len(values):
        return counts, indices, values
    places = np.arange(len(values)) - np.repeat(counts.cumsum() - counts, counts)
    places[np.repeat(sparse, counts)] = indices
    return counts, places, values


def is_sparse(spark_vectors: pa.StructArray) -> np.ndarray:
    return to_numpy(spark_vectors.field("type")) == 0


def _view(array: pa.Array, dtype: np.dtype) -> np.ndarray:
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)


def _bits(array: pa.Array, buffer: int) -> np.ndarray:
    bits = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)[array.offset // 8 :]
    skipped = array.offset % 8
    return np.unpackbits(bits, count=skipped + len(array), bitorder="little")[skipped:].view(bool)
