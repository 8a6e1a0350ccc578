"""Moving vectors between registers and arrays. Access is unchecked, and indexes arrays as flat."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from daskkm.simd.cpu import HOST
from daskkm.simd.vectors import (
    INT32,
    LANES,
    STACK,
    Typed,
    Vector,
    emit_call,
    emit_shuffle,
    emit_splat,
    intrinsic,
)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.data_model_manager[array_type].get(builder, array, "data"), [index])


def _listed(context: Any, builder: Any, kinds: Any, args: Any, count: int) -> list[Any]:
    """For the arguments (array, indices, at): the addresses of array[indices[at]] and the next ones."""
    array, indices, at = args[:3]
    first = _address(context, builder, kinds[1], indices, at)
    loaded = [builder.zext(builder.load(builder.gep(first, [INT32(i)])), at.type) for i in range(count)]
    return [_address(context, builder, kinds[0], array, index) for index in loaded]


def _load(builder: Any, first: Any, lanes: int) -> Any:
    address = builder.bitcast(first, ir.VectorType(first.type.pointee, lanes).as_pointer())
    return cgutils.pack_array(builder, [builder.load(address, align=1)])


def _splat_run(builder: Any, first: Any) -> Any:
    scalars = [builder.load(builder.gep(first, [INT32(level)])) for level in range(STACK)]
    return cgutils.pack_array(builder, [emit_splat(builder, scalar, LANES) for scalar in scalars])


def _masked_load(builder: Any, address: Any, count: Any, element: Any, lanes: int) -> Any:
    kind = ir.VectorType(element, lanes)
    positions = ir.Constant(ir.VectorType(INT32, lanes), list(range(lanes)))
    mask = builder.icmp_signed("<", positions, emit_splat(builder, count, lanes))
    operands = [builder.bitcast(address, kind.as_pointer()), INT32(1), mask, ir.Constant(kind, None)]
    name = f"llvm.masked.load.v{lanes}f{32 if element == ir.FloatType() else 64}.p0"
    if HOST.has("avx"):
        return emit_call(builder, name, kind, *operands)
    # With no such instruction, LLVM tests and loads each lane apart. Only the end of a row needs that.
    result = cgutils.alloca_once(builder, kind)
    with builder.if_else(builder.icmp_signed(">=", count, count.type(lanes))) as (whole, partial):
        with whole:
            builder.store(builder.load(operands[0], align=1), result)
        with partial:
            builder.store(emit_call(builder, name, kind, *operands), result)
    return builder.load(result)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Typed:
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _load(builder, _address(context, builder, array, args[0], args[1]), vector.lanes)

    return vector(array, types.intp, lanes), emit


@intrinsic(prefer_literal=True)
def load_first(_: Any, array: Any, index: Any, count: Any, lanes: Any) -> Typed:
    """Like `load`, but lanes from `count` on are zero and touch no memory."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _address(context, builder, array, *args[:2])
        element = context.get_value_type(array.dtype)
        return cgutils.pack_array(
            builder, [_masked_load(builder, address, args[2], element, lanes.literal_value)]
        )

    return Vector(array.dtype, lanes.literal_value)(array, types.intp, types.int32, lanes), emit


@intrinsic
def load_stack(_: Any, array: Any, index: Any) -> Typed:
    vector = Vector(array.dtype, LANES, STACK)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = context.get_value_type(vector).as_pointer()
        return builder.load(builder.bitcast(_address(context, builder, array, *args), pointer), align=1)

    return vector(array, types.intp), emit


@intrinsic
def splat_run(_: Any, array: Any, index: Any) -> Typed:
    """A stack whose register r holds array[index + r] in every lane."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _splat_run(builder, _address(context, builder, array, *args))

    return Vector(array.dtype, LANES, STACK)(array, types.intp), emit


@intrinsic
def splat_each(_: Any, array: Any, starts: Any, at: Any, offset: Any) -> Typed:
    """A stack whose register r holds array[starts[at + r] + offset] in every lane."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        rows = _listed(context, builder, (array, starts), args, STACK)
        scalars = [builder.load(builder.gep(row, [args[3]])) for row in rows]
        return cgutils.pack_array(builder, [emit_splat(builder, scalar, LANES) for scalar in scalars])

    return Vector(array.dtype, LANES, STACK)(array, starts, types.intp, types.intp), emit


@intrinsic
def take(_: Any, table: Any, indices: Any, at: Any) -> Typed:
    """A register whose lane i holds table[indices[at + i]]. Gather instructions are slower on many chips."""
    vector = Vector(table.dtype, LANES)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        register = ir.Constant(context.get_value_type(vector).element, None)
        for lane, address in enumerate(_listed(context, builder, (table, indices), args, LANES)):
            register = builder.insert_element(register, builder.load(address), INT32(lane))
        return cgutils.pack_array(builder, [register])

    return vector(table, indices, types.intp), emit


@intrinsic
def load_beside(_: Any, values: Any, array: Any, index: Any) -> Typed:
    """The entries of `array` that belong to a run of features: one per lane or, for a stack, per register."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first = _address(context, builder, array, *args[1:])
        return _splat_run(builder, first) if values.height > 1 else _load(builder, first, LANES)

    return Vector(array.dtype, LANES, values.height)(values, array, types.intp), emit


@intrinsic
def load_columns(_: Any, array: Any, starts: Any, at: Any, offset: Any, count: Any) -> Typed:
    """A stack whose register r holds array[starts[at + i] + offset + r] in lane i, if r < count."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        element = context.get_value_type(array.dtype)
        stack = [
            _masked_load(builder, builder.gep(row, [args[3]]), args[4], element, STACK)
            for row in _listed(context, builder, (array, starts), args, LANES)
        ]
        if LANES > STACK:
            stack = [emit_shuffle(builder, stack[r], stack[r + STACK], range(LANES)) for r in range(STACK)]
        for bit in (1, 2, 4):  # To transpose, exchange each bit of the lane's number with the register's.
            stack = [
                emit_shuffle(
                    builder,
                    stack[r & ~bit],
                    stack[r | bit],
                    [(lane & ~bit | r & bit) + LANES * bool(lane & bit) for lane in range(LANES)],
                )
                for r in range(STACK)
            ]
        return cgutils.pack_array(builder, stack)

    return Vector(array.dtype, LANES, STACK)(array, starts, types.intp, types.intp, types.int32), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Typed:
    """Write all registers in order. Float64 lanes are rounded if the array is float32."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        kind = ir.VectorType(context.get_value_type(array.dtype), vector.lanes)
        for level in range(vector.height):
            index = builder.add(args[1], args[1].type(level * vector.lanes))
            address = builder.bitcast(_address(context, builder, array, args[0], index), kind.as_pointer())
            builder.store(builder.fptrunc(builder.extract_value(args[2], level), kind), address, align=1)

    return types.void(array, types.intp, vector), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Typed:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        manner = INT32(0), INT32(3), INT32(1)  # data to read, into every cache
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *manner)

    return types.void(array, types.intp), emit


@intrinsic
def reinterpreted(_: Any, array: Any, kind: Any) -> Typed:
    """`array.view(kind)` for a kind of the same size. Numba's own is slow to compile."""
    assert kind.dtype.bitwidth == array.dtype.bitwidth
    result = array.copy(dtype=kind.dtype)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        model = context.data_model_manager[result]
        fields = cgutils.unpack_tuple(builder, args[0], model.field_count)
        at = model.get_field_position("data")
        fields[at] = builder.bitcast(fields[at], model.get_value_type().elements[at])
        return cgutils.make_anonymous_struct(builder, fields)

    return result(array, kind), emit
