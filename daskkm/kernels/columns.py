"""Columns to row-major blocks."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from daskkm.kernels.jit import kernel

_TILE_ROWS = 128


@intrinsic
def _pointer(context: Any, address: Any, like: Any) -> Any:
    """An address as a pointer to the element type of the array `like`."""
    pointer = types.CPointer(like.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(address, like), generate


@kernel
def interleave(addresses: np.ndarray, rows: np.ndarray, offset: int) -> None:
    """Copy contiguous columns of the type of `rows` into it, side by side from column `offset` on.

    Columns come as addresses, since a tuple of arrays would be compiled anew for each length.
    """
    n_rows, n_columns = len(rows), len(addresses)
    in_fours = n_columns - n_columns % 4
    # A tile of rows stays in cache while every column visits it. Unsigned indices skip wrap-around checks.
    for first in range(0, n_rows, _TILE_ROWS):
        start, stop = np.uintp(first), np.uintp(min(first + _TILE_ROWS, n_rows))
        for j in range(0, in_fours, 4):
            a, b = _pointer(addresses[j], rows), _pointer(addresses[j + 1], rows)
            c, d = _pointer(addresses[j + 2], rows), _pointer(addresses[j + 3], rows)
            for i in range(start, stop):
                rows[i, np.uintp(offset + j)] = a[i]
                rows[i, np.uintp(offset + j + 1)] = b[i]
                rows[i, np.uintp(offset + j + 2)] = c[i]
                rows[i, np.uintp(offset + j + 3)] = d[i]
        for j in range(in_fours, n_columns):
            a = _pointer(addresses[j], rows)
            for i in range(start, stop):
                rows[i, np.uintp(offset + j)] = a[i]
