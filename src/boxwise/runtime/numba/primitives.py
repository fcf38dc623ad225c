"""The primitives for Numba, where Python's own spelling would branch or widen."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from boxwise.runtime.numba import trigonometry
from boxwise.runtime.numba.memory import array_over


def _selection(comparison: str) -> Any:
    @intrinsic
    def select(typing: Any, a: Any, b: Any) -> Any:
        common = typing.unify_types(types.unliteral(a), types.unliteral(b))

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            compare = builder.fcmp_ordered if isinstance(common, types.Float) else builder.icmp_signed
            return builder.select(compare(comparison, *args), *args)

        return common(common, common), emit

    return select


def _llvm(name: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[0].type
        function = builder.module.declare_intrinsic(name, [kind], ir.FunctionType(kind, [kind] * len(args)))
        return builder.call(function, args)

    return emit


def _unary(name: str) -> Any:
    return intrinsic(lambda typing, a: (a(a), _llvm(name)))


def _first(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return args[0]


minimum, maximum = _selection("<"), _selection(">")
absolute, floor, sqrt = _unary("llvm.fabs"), _unary("llvm.floor"), _unary("llvm.sqrt")
log = _unary("llvm.log")
sine, cosine = trigonometry.sine, trigonometry.cosine
negated = intrinsic(lambda typing, a: (a(a), lambda context, builder, signature, args: builder.fneg(*args)))


@intrinsic
def exp(typing: Any, a: Any) -> Any:
    """For float32, a series in float64, good to 1e-11 before it is rounded. The C library's cannot run in SIMD."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        real, whole, fused = ir.DoubleType(), ir.IntType(64), _llvm("llvm.fmuladd")
        x = builder.fpext(args[0], real)
        for comparison, limit in ("<", real(-110)), (">", real(90)):  # beyond these lie 0 and infinity
            x = builder.select(builder.fcmp_ordered(comparison, x, limit), limit, x)
        bias = real(1.5 * 2**52 + 1023)  # adding it leaves the exponent of the nearest power of 2 in the lowest bits
        exponent = fused(context, builder, signature, [x, real(1 / math.log(2)), bias])
        rest = fused(context, builder, signature, [builder.fsub(exponent, bias), real(-math.log(2)), x])
        series = real(0)
        for power in range(9, -1, -1):
            series = fused(context, builder, signature, [series, rest, real(1 / math.factorial(power))])
        scale = builder.bitcast(builder.shl(builder.bitcast(exponent, whole), whole(52)), real)
        return builder.fptrunc(builder.fmul(series, scale), args[0].type)

    return a(a), emit if a.bitwidth == 32 else _llvm("llvm.exp")


@intrinsic
def where(typing: Any, test: Any, a: Any, b: Any) -> Any:
    common = typing.unify_types(types.unliteral(a), types.unliteral(b))
    return common(types.boolean, common, common), lambda context, builder, signature, args: builder.select(*args)


@intrinsic
def divide(typing: Any, a: Any, b: Any) -> Any:
    common = typing.unify_types(a, b)
    return common(common, common), lambda context, builder, signature, args: builder.fdiv(*args)


@intrinsic
def reciprocal(typing: Any, a: Any) -> Any:
    return a(a), lambda context, builder, signature, args: builder.fdiv(args[0].type(1), args[0])


@intrinsic
def saturate(typing: Any, a: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        real, whole = args[0].type, ir.IntType(a.bitwidth)
        positive = builder.select(builder.fcmp_ordered(">", args[0], real(0)), args[0], real(0))
        # Positive floats sort as their bits do, and more of the CPU's units compare integers.
        bits, one = builder.bitcast(positive, whole), builder.bitcast(real(1), whole)
        return builder.bitcast(builder.select(builder.icmp_signed("<", bits, one), bits, one), real)

    return a(a), emit


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    common = typing.unify_types(a, b, c)
    return common(common, common, common), _llvm("llvm.fmuladd")


@intrinsic
def wide(typing: Any, a: Any) -> Any:
    return types.float64(types.float64), _first


@intrinsic
def cast(typing: Any, a: Any, like: Any) -> Any:
    return like(like, like), _first


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    """The position of the lowest set bit of a word that is not zero."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


@intrinsic
def bit_count(typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def sortable(typing: Any, value: Any) -> Any:
    """The bits of a float, changed so that they sort as it does when read without a sign."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.IntType(value.bitwidth)
        bits = builder.bitcast(args[0], kind)
        flips = builder.or_(builder.ashr(bits, kind(kind.width - 1)), kind(1 << (kind.width - 1)))
        return builder.zext(builder.xor(bits, flips), ir.IntType(64))

    return types.int64(value), emit


def on_stack(*shape: int) -> Any:
    """Return a function that gives the kernel which calls it an array of `shape`, of the type of its argument.

    The array is not initialised, and lives until that kernel returns.
    """

    @intrinsic
    def allocate(typing: Any, like: Any) -> Any:
        element = types.unliteral(like)
        kind = types.Array(element, len(shape), "C")

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            memory = cgutils.alloca_once(builder, context.get_data_type(element), size=math.prod(shape))
            memory.align = 64
            return array_over(context, builder, kind, memory, [context.get_constant(types.intp, n) for n in shape])

        return kind(element), emit

    return allocate


@intrinsic
def bits_of(typing: Any, a: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fptrunc(args[0], ir.FloatType()), ir.IntType(32))
        return builder.sitofp(bits, ir.DoubleType())

    return types.float64(types.float64), emit


@intrinsic
def from_bits(typing: Any, a: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fpext(builder.bitcast(builder.fptosi(args[0], ir.IntType(32)), ir.FloatType()), ir.DoubleType())

    return types.float64(types.float64), emit
