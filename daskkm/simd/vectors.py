"""A SIMD vector type for Numba. LLVM lowers it to the host's instructions.

A `Vector` is one register or a stack of them. Arithmetic works lane by lane, and repeats a scalar or
a single register to match the other operand.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from daskkm.simd.cpu import HOST

LANES = HOST.lanes
STACK = 8  # registers in a stack: enough independent sums to hide the latency of two multiply-add units
EXACT_LANES = 8  # float64 sums use this width on every host, so that their order never varies

Emitter = Callable[..., Any]
Typed = tuple[Any, Emitter]  # what Numba asks of an intrinsic: a signature, and code to emit
INT32 = ir.IntType(32)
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


def emit_shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes)))


def emit_splat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, INT32(0))
    return emit_shuffle(builder, single, single, [0] * lanes)


def emit_call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _call(builder: Any, name: str, *args: Any) -> Any:
    """Call the LLVM intrinsic that maps float registers to one of the same type."""
    kind = args[0].type
    suffix = f"v{kind.count}f{32 if kind.element == ir.FloatType() else 64}"
    return emit_call(builder, f"llvm.{name}.{suffix}", kind, *args)


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def as_integers(builder: Any, register: Any) -> Any:
    width = 32 if register.type.element == ir.FloatType() else 64
    return builder.bitcast(register, ir.VectorType(ir.IntType(width), register.type.count))


def lanewise(emit_register: Emitter, *operands: Any, dtype: Any = None) -> Typed:
    """Apply `emit_register(builder, *registers)` at each level of the tallest operand."""
    tallest = max((kind for kind in operands if isinstance(kind, Vector)), key=lambda kind: kind.height)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def register(kind: Any, value: Any, level: int) -> Any:
            if isinstance(kind, Vector):
                return builder.extract_value(value, level % kind.height)
            return emit_splat(builder, context.cast(builder, value, kind, tallest.dtype), tallest.lanes)

        pairs = list(zip(operands, values, strict=True))
        levels = range(tallest.height)
        stack = [emit_register(builder, *(register(*pair, level) for pair in pairs)) for level in levels]
        return cgutils.pack_array(builder, stack)

    return Vector(dtype or tallest.dtype, tallest.lanes, tallest.height)(*operands), emit


def _define_operator(symbol: Any, for_floats: str, for_integers: str) -> None:
    """Unlike an overload, this compiles no function for each pair of types."""

    def typed(a: Any, b: Any) -> Typed:
        is_float = isinstance((a if isinstance(a, Vector) else b).dtype, types.Float)
        return lanewise(getattr(ir.IRBuilder, for_floats if is_float else for_integers), a, b)

    def result_type(a: Any, b: Any) -> Any:
        return typed(a, b)[0].return_type if isinstance(a, Vector) or isinstance(b, Vector) else None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return typed(*signature.args)[1](context, builder, signature, args)

    type_callable(symbol)(lambda _: result_type)
    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(symbol, *operands)(emit)


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", "sdiv")


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Typed:
    """a × b + c, rounded once."""
    return lanewise(lambda builder, *registers: _call(builder, "fma", *registers), a, b, c)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Typed:
    """a × b + c, rounded once or twice, whichever the host does faster."""
    return lanewise(lambda builder, *registers: _call(builder, "fmuladd", *registers), a, b, c)


@intrinsic
def from_integers(_: Any, a: Any) -> Typed:
    """The floats nearest to the integers whose bits `a` holds."""
    return lanewise(lambda builder, a: builder.sitofp(as_integers(builder, a), a.type), a)


@intrinsic(prefer_literal=True)
def packed(_: Any, a: Any, n_bits: Any) -> Typed:
    """The low bits of each float32 lane, packed into fewer lanes."""
    lanes = a.lanes * n_bits.literal_value // 32

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        words = as_integers(builder, builder.extract_value(args[0], 0))
        parts = builder.trunc(words, ir.VectorType(ir.IntType(n_bits.literal_value), a.lanes))
        return cgutils.pack_array(builder, [builder.bitcast(parts, ir.VectorType(ir.FloatType(), lanes))])

    return Vector(a.dtype, lanes)(a, n_bits), emit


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
    return lanewise(_lesser, a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Typed:
    return lanewise(_greater, a, b)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Typed:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return lanewise(emit, a, b, then, otherwise)


@intrinsic
def absolute(_: Any, a: Any) -> Typed:
    return lanewise(lambda builder, a: _call(builder, "fabs", a), a)


@intrinsic
def root(_: Any, a: Any) -> Typed:
    return lanewise(lambda builder, a: _call(builder, "sqrt", a), a)


@intrinsic
def bits(_: Any, a: Any) -> Typed:
    """The bit patterns of float64 lanes, as integers."""
    return lanewise(as_integers, a, dtype=types.int64)


@intrinsic
def with_low_bits(_: Any, a: Any, mask: Any, tag: Any) -> Typed:
    """Float lanes whose bits under `mask` are replaced by the integers `tag`."""

    def emit(builder: Any, a: Any, mask: Any, tag: Any) -> Any:
        return builder.bitcast(
            builder.or_(builder.and_(as_integers(builder, a), builder.not_(mask)), tag), a.type
        )

    return lanewise(emit, a, mask, tag)


@intrinsic(prefer_literal=True)
def splat(_: Any, scalar: Any, lanes: Any) -> Typed:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [emit_splat(builder, args[0], lanes.literal_value)])

    return Vector(types.unliteral(scalar), lanes.literal_value)(scalar, lanes), emit


@intrinsic
def stacked(_: Any, register: Any) -> Typed:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [builder.extract_value(args[0], 0)] * STACK)

    return Vector(register.dtype, register.lanes, STACK)(register), emit


@intrinsic
def registers(_: Any, stack: Any) -> Typed:
    """A stack as a tuple, to loop over."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        singles = [cgutils.pack_array(builder, [one]) for one in cgutils.unpack_tuple(builder, args[0])]
        return context.make_tuple(builder, signature.return_type, singles)

    return types.UniTuple(Vector(stack.dtype, stack.lanes), stack.height)(stack), emit


@intrinsic
def widened(_: Any, a: Any) -> Typed:
    kind = ir.VectorType(ir.DoubleType(), a.lanes)
    return lanewise(lambda builder, a: builder.fpext(a, kind), a, dtype=types.float64)


@intrinsic
def narrowed(_: Any, a: Any) -> Typed:
    kind = ir.VectorType(ir.FloatType(), a.lanes)
    return lanewise(lambda builder, a: builder.fptrunc(a, kind), a, dtype=types.float32)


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
def count_ones(_: Any, number: Any) -> Typed:
    return number(number), lambda context, builder, _, args: builder.ctpop(args[0])


def _folded(vector: Any, combine: Emitter) -> Typed:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        register = builder.extract_value(args[0], 0)
        for step in range(vector.lanes.bit_length() - 1):
            partners = [lane ^ (1 << step) for lane in range(vector.lanes)]
            register = combine(builder, register, emit_shuffle(builder, register, register, partners))
        return builder.extract_element(register, INT32(0))

    return vector.dtype(vector), emit


@intrinsic
def total(_: Any, vector: Any) -> Typed:
    """The sum of the lanes, taken pairwise."""
    return _folded(vector, ir.IRBuilder.fadd)


@intrinsic
def greatest(_: Any, vector: Any) -> Typed:
    return _folded(vector, _greater)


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
    result = Vector(least.dtype, STACK)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def halve(left: Any, right: Any, unit: int, span: int, lanes: int = LANES) -> tuple[Any, Any]:
            """Within each span of lanes, the even units play against the odd ones."""
            starts = [
                first + side + at
                for first in range(0, LANES, span)
                for side in (0, LANES)
                for at in range(0, span, 2 * unit)
            ]
            evens, rates = (
                [
                    emit_shuffle(builder, a, b, [at + odd + i for at in starts for i in range(unit)][:lanes])
                    for a, b in zip(left, right, strict=True)
                ]
                for odd in (0, unit)
            )
            loser, second = _greater(builder, evens[0], rates[0]), _lesser(builder, evens[1], rates[1])
            return _lesser(builder, evens[0], rates[0]), _lesser(builder, loser, second)

        stack = [tuple(builder.extract_value(arg, level) for arg in args) for level in range(STACK)]
        for unit, span in (1, 4), (1, 4), (4, LANES):  # Shuffles within four lanes are the cheapest.
            stack = [halve(stack[at], stack[at + 1], unit, span) for at in range(0, len(stack), 2)]
        if LANES > STACK:
            stack = [halve(stack[0], stack[0], 4, LANES, STACK)]
        both = [cgutils.pack_array(builder, [register]) for register in stack[0]]
        return context.make_tuple(builder, signature.return_type, both)

    return types.UniTuple(result, 2)(least, next_least), emit
