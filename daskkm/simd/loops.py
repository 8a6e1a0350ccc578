"""A range for the short inner loops of kernels.

LLVM unrolls a loop of unknown length eight times, and adds loops for the remainder. For a row of one or
two vectors, that scaffolding costs more than the work. It leaves alone a loop whose length it cannot see.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from daskkm.simd.vectors import Typed, intrinsic


class _Strides(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Strides", types.intp)


@register_model(_Strides)
class _StridesModel(models.StructModel):
    def __init__(self, manager: Any, kind: _Strides) -> None:
        fields = [
            ("position", types.EphemeralPointer(types.intp)),
            ("stop", types.intp),
            ("step", types.intp),
        ]
        super().__init__(manager, kind, fields)


@intrinsic
def strides(_: Any, start: Any, stop: Any, step: Any) -> Typed:
    """range(start, stop, step) for a positive step, never unrolled."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        position = cgutils.alloca_once_value(builder, args[0])
        return cgutils.make_anonymous_struct(builder, [position, args[1], args[2]])

    return _Strides()(types.intp, types.intp, types.intp), emit


@lower_builtin("iternext", _Strides)
@iternext_impl(RefType.UNTRACKED)
def _next(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    position, stop, step = cgutils.unpack_tuple(builder, args[0], 3)
    current = builder.load(position)
    result.set_valid(builder.icmp_signed("<", current, stop))
    result.yield_(current)
    # An empty piece of assembly hands the value back unchanged, but opaque.
    identity = ir.FunctionType(current.type, [current.type])
    builder.store(
        builder.asm(identity, "", "=r,0", [builder.add(current, step)], side_effect=False), position
    )
