"""Columns to row-major blocks."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from daskkm.simd.jit import kernel

_TILE_ROWS = 32


def _transposer(n_rows: int, n_columns: int) -> Any:
    """An intrinsic that moves a small patch through vector registers: a load per column, a store per row."""

    def typed(typing_context: Any, addresses: Any, column: Any, row: Any, rows: Any, offset: Any) -> Any:
        return types.none(addresses, types.intp, types.intp, rows, types.intp), generate

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = context.make_array(signature.args[0])(context, builder, arguments[0])
        rows = context.make_array(signature.args[3])(context, builder, arguments[3])
        column, row, offset = arguments[1], arguments[2], arguments[4]
        element, width = rows.data.type.pointee, builder.extract_value(rows.shape, 1)

        def vector_at(pointer: Any, index: Any, length: int) -> Any:
            return builder.bitcast(builder.gep(pointer, [index]), ir.VectorType(element, length).as_pointer())

        loaded = []
        for j in range(n_columns):
            address = builder.load(builder.gep(addresses.data, [builder.add(column, column.type(j))]))
            values = builder.inttoptr(address, rows.data.type)
            loaded.append(builder.load(vector_at(values, row, n_rows), align=1))
        for i in range(n_rows):
            line = ir.VectorType(element, n_columns)(ir.Undefined)
            for j, values in enumerate(loaded):  # LLVM turns these into shuffles.
                line = builder.insert_element(line, builder.extract_element(values, row.type(i)), row.type(j))
            start = builder.mul(builder.add(row, row.type(i)), width)
            target = vector_at(rows.data, builder.add(start, builder.add(offset, column)), n_columns)
            builder.store(line, target, align=1)
        return context.get_dummy_value()

    return intrinsic(typed)


_move_4x4, _move_4x2, _move_4x1 = _transposer(4, 4), _transposer(4, 2), _transposer(4, 1)
_move_1x1 = _transposer(1, 1)


@kernel
def interleave(addresses: np.ndarray, rows: np.ndarray, offset: int) -> None:
    """Copy contiguous columns of the type of `rows` into it, side by side from column `offset` on.

    Columns come as addresses, since a tuple of arrays would be compiled anew for each length.
    """
    n_rows, n_columns = len(rows), len(addresses)
    patched_rows, patched_columns = n_rows - n_rows % 4, n_columns - n_columns % 4
    # A tile of rows stays in cache while every column visits it.
    for start in range(0, patched_rows, _TILE_ROWS):
        stop = min(start + _TILE_ROWS, patched_rows)
        for column in range(0, patched_columns, 4):
            for row in range(start, stop, 4):
                _move_4x4(addresses, column, row, rows, offset)
        if n_columns & 2:
            for row in range(start, stop, 4):
                _move_4x2(addresses, patched_columns, row, rows, offset)
        if n_columns & 1:
            for row in range(start, stop, 4):
                _move_4x1(addresses, n_columns - 1, row, rows, offset)
    for row in range(patched_rows, n_rows):
        for column in range(n_columns):
            _move_1x1(addresses, column, row, rows, offset)
