"""A SIMD vector type for Numba. LLVM lowers it to the host's instructions.

A `Vector` is one register or a stack of them. Arithmetic works lane by lane, and repeats a scalar or
a single register to match the other operand. Memory access is unchecked, and indexes arrays as flat.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

_config: Any = config  # Numba's settings are made at run time.
_FEATURES = (_config.CPU_FEATURES or "") if _config.CPU_NAME else binding.get_host_cpu_features().flatten()

LANES = 16 if "+avx512bw" in _FEATURES else 8 if "+avx2" in _FEATURES else 4  # float32 values in a register
HAS_PAIRS = LANES > 4  # whether one instruction multiplies and adds pairs of int16
STACK = 8  # registers in a stack: enough independent sums to hide the latency of two multiply-add units
EXACT_LANES = 8  # float64 sums use this width on every host, so that their order never varies

Emitter = Callable[..., Any]
Typed = tuple[Any, Emitter]  # what Numba asks of an intrinsic: a signature, and code to emit
_INT32 = ir.IntType(32)
intrinsic: Any = extending.intrinsic  # Callers leave out the first parameter, which its types cannot say.


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int, height: int = 1) -> None:
        self.dtype, self.lanes, self.height = dtype, lanes, height
        super().__init__(f"Vector({dtype}, {lanes}, {height})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        register = ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes)
        super().__init__(manager, vector, ir.ArrayType(register, vector.height))


def _shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes)))


def _splat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, _INT32(0))
    return _shuffle(builder, single, single, [0] * lanes)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _call(builder: Any, name: str, *args: Any) -> Any:
    """Call the LLVM intrinsic that maps float registers to one of the same type."""
    kind = args[0].type
    suffix = f"v{kind.count}f{32 if kind.element == ir.FloatType() else 64}"
    signature = ir.FunctionType(kind, [kind] * len(args))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), args
    )


def _as_integers(builder: Any, register: Any) -> Any:
    width = 32 if register.type.element == ir.FloatType() else 64
    return builder.bitcast(register, ir.VectorType(ir.IntType(width), register.type.count))


def _lanewise(emit_register: Emitter, *operands: Any, dtype: Any = None) -> Typed:
    """Apply `emit_register(builder, *registers)` at each level of the tallest operand."""
    tallest = max((kind for kind in operands if isinstance(kind, Vector)), key=lambda kind: kind.height)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def register(kind: Any, value: Any, level: int) -> Any:
            if isinstance(kind, Vector):
                return builder.extract_value(value, level % kind.height)
            return _splat(builder, context.cast(builder, value, kind, tallest.dtype), tallest.lanes)

        pairs = list(zip(operands, values, strict=True))
        levels = range(tallest.height)
        stack = [emit_register(builder, *(register(*pair, level) for pair in pairs)) for level in levels]
        return cgutils.pack_array(builder, stack)

    return Vector(dtype or tallest.dtype, tallest.lanes, tallest.height)(*operands), emit


def _define_operator(symbol: Any, for_floats: str, for_integers: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Typed:
        is_float = isinstance((a if isinstance(a, Vector) else b).dtype, types.Float)
        return _lanewise(getattr(ir.IRBuilder, for_floats if is_float else for_integers), a, b)

    @overload(symbol, jit_options={"forceinline": True})
    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba wants the lambda's exact signature
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: apply(a, b)


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", "sdiv")


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Typed:
    """a × b + c, rounded once."""
    return _lanewise(lambda builder, *registers: _call(builder, "fma", *registers), a, b, c)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Typed:
    """a × b + c, rounded once or twice, whichever the host does faster."""
    return _lanewise(lambda builder, *registers: _call(builder, "fmuladd", *registers), a, b, c)


@intrinsic
def add_pair_products(_: Any, a: Any, b: Any, sums: Any) -> Typed:
    """sums + a₀b₀ + a₁b₁, taking the bits of a and b as pairs of int16, and those of sums as int32."""

    def emit(builder: Any, a: Any, b: Any, sums: Any) -> Any:
        if not HAS_PAIRS:  # Never reached on such a host, but still compiled.
            return sums
        pairs, words = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(_INT32, LANES)
        name = "llvm.x86.avx512.pmaddw.d.512" if LANES == 16 else "llvm.x86.avx2.pmadd.wd"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(words, [pairs] * 2), name)
        products = builder.call(function, [builder.bitcast(a, pairs), builder.bitcast(b, pairs)])
        return builder.bitcast(builder.add(_as_integers(builder, sums), products), sums.type)

    return _lanewise(emit, a, b, sums)


@intrinsic
def from_integers(_: Any, a: Any) -> Typed:
    """The floats nearest to the integers whose bits `a` holds."""
    return _lanewise(lambda builder, a: builder.sitofp(_as_integers(builder, a), a.type), a)


@intrinsic
def as_pairs(_: Any, a: Any) -> Typed:
    """The low 16 bits of each float32 lane, packed into half as many lanes."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        words = _as_integers(builder, builder.extract_value(args[0], 0))
        halves = builder.trunc(words, ir.VectorType(ir.IntType(16), a.lanes))
        return cgutils.pack_array(
            builder, [builder.bitcast(halves, ir.VectorType(ir.FloatType(), a.lanes // 2))]
        )

    return Vector(a.dtype, a.lanes // 2)(a), emit


@intrinsic
def from_pairs(_: Any, a: Any) -> Typed:
    """The int16 halves of each float32 lane, as twice as many floats."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        halves = builder.bitcast(
            builder.extract_value(args[0], 0), ir.VectorType(ir.IntType(16), 2 * a.lanes)
        )
        return cgutils.pack_array(
            builder, [builder.sitofp(halves, ir.VectorType(ir.FloatType(), 2 * a.lanes))]
        )

    return Vector(a.dtype, 2 * a.lanes)(a), emit


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Typed:
    return _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Typed:
    return _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), a, b)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Typed:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _lanewise(emit, a, b, then, otherwise)


@intrinsic
def absolute(_: Any, a: Any) -> Typed:
    return _lanewise(lambda builder, a: _call(builder, "fabs", a), a)


@intrinsic
def root(_: Any, a: Any) -> Typed:
    return _lanewise(lambda builder, a: _call(builder, "sqrt", a), a)


@intrinsic
def bits(_: Any, a: Any) -> Typed:
    """The bit patterns of float64 lanes, as integers."""
    return _lanewise(_as_integers, a, dtype=types.int64)


@intrinsic
def with_low_bits(_: Any, a: Any, mask: Any, tag: Any) -> Typed:
    """Float lanes whose bits under `mask` are replaced by the integers `tag`."""

    def emit(builder: Any, a: Any, mask: Any, tag: Any) -> Any:
        return builder.bitcast(
            builder.or_(builder.and_(_as_integers(builder, a), builder.not_(mask)), tag), a.type
        )

    return _lanewise(emit, a, mask, tag)


@intrinsic(prefer_literal=True)
def splat(_: Any, scalar: Any, lanes: Any) -> Typed:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [_splat(builder, args[0], lanes.literal_value)])

    return Vector(types.unliteral(scalar), lanes.literal_value)(scalar, lanes), emit


@intrinsic
def stacked(_: Any, register: Any) -> Typed:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [builder.extract_value(args[0], 0)] * STACK)

    return Vector(register.dtype, register.lanes, STACK)(register), emit


@intrinsic
def splat_each(_: Any, array: Any, starts: Any, at: Any, offset: Any) -> Typed:
    """A stack whose register r holds array[starts[at + r] + offset] in every lane."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        def register(level: int) -> Any:
            start = builder.load(
                _address(context, builder, starts, args[1], builder.add(args[2], args[2].type(level)))
            )
            row = _address(context, builder, array, args[0], builder.zext(start, args[3].type))
            return _splat(builder, builder.load(builder.gep(row, [args[3]])), LANES)

        return cgutils.pack_array(builder, [register(level) for level in range(STACK)])

    return Vector(array.dtype, LANES, STACK)(array, starts, types.intp, types.intp), emit


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Typed:
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = context.get_value_type(vector).element.as_pointer()
        address = builder.bitcast(_address(context, builder, array, args[0], args[1]), pointer)
        return cgutils.pack_array(builder, [builder.load(address, align=1)])

    return vector(array, types.intp, lanes), emit


@intrinsic
def load_stack(_: Any, array: Any, index: Any) -> Typed:
    vector = Vector(array.dtype, LANES, STACK)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = context.get_value_type(vector).as_pointer()
        return builder.load(builder.bitcast(_address(context, builder, array, *args), pointer), align=1)

    return vector(array, types.intp), emit


@intrinsic
def load_exact(_: Any, array: Any, index: Any, count: Any) -> Typed:
    """Up to EXACT_LANES floats, widened to float64. Lanes from `count` on are zero and touch no memory."""
    vector = Vector(types.float64, EXACT_LANES)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        narrow = ir.VectorType(context.get_value_type(array.dtype), EXACT_LANES)
        address = builder.bitcast(_address(context, builder, array, args[0], args[1]), narrow.as_pointer())
        positions = ir.Constant(ir.VectorType(_INT32, EXACT_LANES), list(range(EXACT_LANES)))
        mask = builder.icmp_signed("<", positions, _splat(builder, args[2], EXACT_LANES))
        operands = [address, _INT32(1), mask, ir.Constant(narrow, None)]
        signature = ir.FunctionType(narrow, [operand.type for operand in operands])
        name = f"llvm.masked.load.v{EXACT_LANES}f{array.dtype.bitwidth}.p0"
        values = builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)
        return cgutils.pack_array(builder, [builder.fpext(values, context.get_value_type(vector).element)])

    return vector(array, types.intp, types.int32), emit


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
def either(_: Any, condition: Any, then: Any, otherwise: Any) -> Typed:
    """A choice between scalars that never becomes a branch, for conditions that cannot be predicted."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        choice = builder.select(*args)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return then(types.boolean, then, then), emit


@intrinsic
def trailing_zeros(_: Any, number: Any) -> Typed:
    return number(number), lambda context, builder, _, args: builder.cttz(args[0], cgutils.false_bit)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Typed:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])  # data to read, into every cache

    return types.void(array, types.intp), emit


@intrinsic
def total(_: Any, vector: Any) -> Typed:
    """The sum of the lanes, taken pairwise."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        sums = builder.extract_value(args[0], 0)
        for step in range(vector.lanes.bit_length() - 1):
            partners = [lane ^ (1 << step) for lane in range(vector.lanes)]
            sums = builder.fadd(sums, _shuffle(builder, sums, sums, partners))
        return builder.extract_element(sums, _INT32(0))

    return vector.dtype(vector), emit


@intrinsic
def not_above(_: Any, a: Any, b: Any) -> Typed:
    """An integer with a bit set for each lane where a ≤ b, or either is NaN."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered("<=", *(builder.extract_value(arg, 0) for arg in args))
        return builder.zext(builder.bitcast(flags, ir.IntType(a.lanes)), ir.IntType(64))

    return types.int64(a, b), emit


@intrinsic
def two_least(_: Any, least: Any, next_least: Any) -> Typed:
    """Given each lane's two least values, those of each whole register: lane r answers for register r."""
    result = Vector(least.dtype, min(LANES, STACK), max(STACK // LANES, 1))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def pick(relation: str, a: Any, b: Any) -> Any:
            return builder.select(builder.fcmp_ordered(relation, a, b), a, b)

        def halve(left: Any, right: Any, lanes: int) -> tuple[Any, Any]:
            evens, odds = (
                [
                    _shuffle(builder, a, b, range(first, 2 * lanes, 2))
                    for a, b in zip(left, right, strict=True)
                ]
                for first in (0, 1)
            )
            loser = pick(">", evens[0], odds[0])
            return pick("<", evens[0], odds[0]), pick("<", loser, pick("<", evens[1], odds[1]))

        stack = [tuple(builder.extract_value(arg, level) for arg in args) for level in range(STACK)]
        while len(stack) > result.height:
            stack = [halve(stack[at], stack[at + 1], LANES) for at in range(0, len(stack), 2)]
        if LANES > STACK:
            stack = [halve(stack[0], stack[0], STACK)]
        packed = [cgutils.pack_array(builder, list(registers)) for registers in zip(*stack, strict=True)]
        return context.make_tuple(builder, signature.return_type, packed)

    return types.UniTuple(result, 2)(least, next_least), emit
