"""Dot products of small integers, in each CPU's own instructions. All give the same sums."""

from typing import Any

from llvmlite import ir

from daskkm.simd.cpu import HOST, IS_ARM
from daskkm.simd.vectors import INT32, LANES, Typed, as_integers, emit_call, emit_shuffle, intrinsic, lanewise

HAS_PAIRS, HAS_QUADS = HOST.has_pairs, HOST.has_quads
QUAD_OFFSET = 0 if IS_ARM else 128  # x86 takes one side unsigned, so this is added to each of its bytes

_WORDS, _PAIRS = ir.VectorType(INT32, LANES), ir.VectorType(ir.IntType(16), 2 * LANES)
_NEON_WORDS, _NEON_BYTES = ir.VectorType(INT32, 4), ir.VectorType(ir.IntType(8), 16)


@intrinsic
def add_pair_products(_: Any, a: Any, b: Any, sums: Any) -> Typed:
    """sums + a₀b₀ + a₁b₁, taking the bits of a and b as pairs of int16, and those of sums as int32."""
    return _on_words(_neon_pairs if IS_ARM else _x86_pairs if HAS_PAIRS else _plain_pairs, a, b, sums)


@intrinsic
def add_quad_products(_: Any, signed: Any, offset: Any, sums: Any) -> Typed:
    """The same for fours of int8, of which the second have had QUAD_OFFSET added."""
    return _on_words(
        (_neon_quads if IS_ARM else _x86_quads) if HAS_QUADS else _no_quads, signed, offset, sums
    )


def _on_words(add_products: Any, *operands: Any) -> Typed:
    def emit(builder: Any, *registers: Any) -> Any:
        words = [as_integers(builder, register) for register in registers]
        return builder.bitcast(add_products(builder, *words), registers[-1].type)

    return lanewise(emit, *operands)


def _x86_pairs(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    name = "llvm.x86.avx512.pmaddw.d.512" if LANES == 16 else "llvm.x86.avx2.pmadd.wd"
    return builder.add(sums, emit_call(builder, name, _WORDS, *(builder.bitcast(x, _PAIRS) for x in (a, b))))


def _x86_quads(builder: Any, signed: Any, unsigned: Any, sums: Any) -> Any:
    return emit_call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", _WORDS, sums, unsigned, signed)


def _neon_pairs(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    """A widening multiply-add for the first of each pair, and one for the second."""
    a, b = builder.bitcast(a, _PAIRS), builder.bitcast(b, _PAIRS)
    halves = _halves(builder, sums)
    for half in (0, 1):
        for first in (8 * half, 8 * half + 1):
            sides = [emit_shuffle(builder, x, x, range(first, first + 8, 2)) for x in (a, b)]
            products = emit_call(builder, "llvm.aarch64.neon.smull.v4i32", _NEON_WORDS, *sides)
            halves[half] = builder.add(halves[half], products)
    return emit_shuffle(builder, halves[0], halves[1], range(LANES))


def _neon_quads(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    low, high = (
        emit_call(
            builder,
            "llvm.aarch64.neon.sdot.v4i32.v16i8",
            _NEON_WORDS,
            held,
            *(builder.bitcast(side, _NEON_BYTES) for side in sides),
        )
        for held, *sides in zip(*(_halves(builder, words) for words in (sums, a, b)), strict=True)
    )
    return emit_shuffle(builder, low, high, range(LANES))


def _halves(builder: Any, words: Any) -> list[Any]:
    """The two NEON registers that a vector takes."""
    return [emit_shuffle(builder, words, words, range(first, first + 4)) for first in (0, 4)]


def _plain_pairs(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    """A driver on another CPU can still ask for pairs."""
    wide = ir.VectorType(INT32, 2 * LANES)
    each = builder.mul(*(builder.sext(builder.bitcast(side, _PAIRS), wide) for side in (a, b)))
    firsts, seconds = (emit_shuffle(builder, each, each, range(i, 2 * LANES, 2)) for i in (0, 1))
    return builder.add(sums, builder.add(firsts, seconds))


def _no_quads(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    """Panels in fours neither arise nor arrive on such a CPU, but their scan is still compiled."""
    return sums
