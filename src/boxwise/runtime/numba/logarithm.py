"""A logarithm that can run in SIMD, unlike the C library's. A kernel has it in the place of the primitive `log`."""

import math
import struct
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

_REAL, _WHOLE = ir.FloatType(), ir.IntType(32)
_FRACTION_BITS = 23
_SQRT_HALF = struct.unpack("i", struct.pack("f", math.sqrt(0.5)))[0]
_LOG_2_HIGH = round(math.log(2) * 2**15) / 2**15  # short enough that its product with an exponent is exact
_LEAST_NORMAL = 2.0**-126


def _of_float32(builder: Any, x: Any) -> Any:
    """With x = 2ᵏ (1 + f) and s = f / (2 + f), log x = k log 2 + 2 (s + s³/3 + s⁵/5 + ...)."""
    add, subtract, times, compare = builder.fadd, builder.fsub, builder.fmul, builder.fcmp_ordered
    fused = builder.module.declare_intrinsic("llvm.fmuladd", [_REAL], ir.FunctionType(_REAL, [_REAL] * 3))
    denormal = compare("<", x, _REAL(_LEAST_NORMAL))
    bits = builder.bitcast(times(x, builder.select(denormal, _REAL(2**_FRACTION_BITS), _REAL(1))), _WHOLE)
    exponent = builder.ashr(builder.sub(bits, _WHOLE(_SQRT_HALF)), _WHOLE(_FRACTION_BITS))
    f = subtract(builder.bitcast(builder.sub(bits, builder.shl(exponent, _WHOLE(_FRACTION_BITS))), _REAL), _REAL(1))
    k = subtract(builder.sitofp(exponent, _REAL), builder.select(denormal, _REAL(_FRACTION_BITS), _REAL(0)))
    s = builder.fdiv(f, add(f, _REAL(2)))
    square, series = times(s, s), _REAL(2 / 9)
    for power in 7, 5, 3:
        series = builder.call(fused, [series, square, _REAL(2 / power)])
    # 2s is f − f²/2 + s f²/2. The exact f is added last, so that only small terms are rounded before.
    half_square = times(times(f, f), _REAL(0.5))
    rest = builder.call(fused, [series, square, half_square])
    rest = builder.call(fused, [s, rest, times(k, _REAL(math.log(2) - _LOG_2_HIGH))])
    value = builder.call(fused, [k, _REAL(_LOG_2_HIGH), add(subtract(rest, half_square), f)])
    value = builder.select(compare("<", x, _REAL(math.inf)), value, x)
    not_positive = builder.select(compare("==", x, _REAL(0)), _REAL(-math.inf), _REAL(math.nan))
    return builder.select(compare(">", x, _REAL(0)), value, not_positive)


@intrinsic
def inline_log(typing: Any, a: Any) -> Any:
    """For float32, to within one unit in the last place. A float64 still goes to the C library."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if a.bitwidth == 32:
            return _of_float32(builder, args[0])
        return builder.call(builder.module.declare_intrinsic("llvm.log", [args[0].type]), args)

    return a(a), emit
