"""Sine and cosine of a float64 to within one unit in the last place, inline and with no branch on the quadrant.

The C library's take longer than all else that is done for a box, and serve only for angles of many turns.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_REAL, _WHOLE = ir.DoubleType(), ir.IntType(64)
_RIGHT_ANGLE = 0x1921FB54442D18469898CC51701B839A2  # × 2¹²⁸
# The first two parts have 33 bits at most, so their products with a count of quarter turns are exact.
_PARTS = (_RIGHT_ANGLE >> 96) / 2**32, (_RIGHT_ANGLE >> 64) % 2**32 / 2**64, _RIGHT_ANGLE % 2**64 / 2**128
_LIMIT = 2.0**9  # up to here, the third part stays below the last place of the result
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits


def _series(builder: Any, square: Any, first: int) -> Any:
    """1/first! − square/(first + 2)! + ..., far enough for angles up to π/4."""
    fma = builder.module.declare_intrinsic("llvm.fmuladd", [_REAL], ir.FunctionType(_REAL, [_REAL] * 3))
    *terms, total = (_REAL((-1) ** k / math.factorial(n)) for k, n in enumerate(range(first, 18, 2)))
    for term in reversed(terms):
        total = builder.call(fma, [total, square, term])
    return total


def _sine_after(builder: Any, angle: Any, quarters: int) -> Any:
    """The sine, `quarters` quarter turns on. LLVM merges what two calls have in common."""
    add, subtract, times, one = builder.fadd, builder.fsub, builder.fmul, _REAL(1)
    rounded = add(times(angle, _REAL(2 / math.pi)), _REAL(_ROUNDER))
    count = subtract(rounded, _REAL(_ROUNDER))
    high, middle, low = (times(count, _REAL(part)) for part in _PARTS)
    rough = subtract(angle, high)
    rest = subtract(rough, middle)
    tail = subtract(subtract(subtract(rough, rest), middle), low)  # what `rest` lacks
    square = times(rest, rest)
    half = times(square, _REAL(0.5))
    head = subtract(one, half)
    sine = add(rest, subtract(times(tail, head), times(times(rest, square), _series(builder, square, 3))))
    lost = subtract(subtract(one, head), half)
    higher = subtract(times(times(square, square), _series(builder, square, 4)), times(rest, tail))
    cosine = add(head, add(lost, higher))

    # Bit masks, since a choice between floats may become a branch.
    quadrant = builder.add(builder.bitcast(rounded, _WHOLE), _WHOLE(quarters))
    sine, cosine = builder.bitcast(sine, _WHOLE), builder.bitcast(cosine, _WHOLE)
    odd = builder.neg(builder.and_(quadrant, _WHOLE(1)))
    chosen = builder.xor(sine, builder.and_(builder.xor(sine, cosine), odd))
    return builder.bitcast(builder.xor(chosen, builder.shl(builder.lshr(quadrant, _WHOLE(1)), _WHOLE(63))), _REAL)


def _is_far(builder: Any, angle: Any) -> Any:
    return builder.fcmp_ordered(">", builder.fmul(angle, angle), _REAL(_LIMIT**2))


def _of_float64(emit: Any) -> Any:
    return intrinsic(lambda typing, angle: (types.float64(types.float64), emit))


def _for_near_angles(quarters: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(_is_far(builder, args[0]), _REAL(math.nan), _sine_after(builder, args[0], quarters))

    return _of_float64(emit)


def _for_any_angle(name: str, quarters: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = cgutils.alloca_once_value(builder, _sine_after(builder, args[0], quarters))
        with builder.if_then(_is_far(builder, args[0]), likely=False):
            library = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_REAL, [_REAL]), name)
            builder.store(builder.call(library, args), result)
        return builder.load(result)

    return _of_float64(emit)


sine, cosine = _for_any_angle("sin", 0), _for_any_angle("cos", 1)
near_sine, near_cosine = _for_near_angles(0), _for_near_angles(1)
"""These give the same bits, but NaN for an angle of many turns. With no call to the C library, they run in SIMD."""
