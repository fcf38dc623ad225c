"""The primitives for Triton."""

import triton.language as tl
from triton.language.extra import libdevice

from boxwise.runtime.primitives import Flag, Real


def where(test: Flag, a: Real, b: Real) -> Real:
    return tl.where(test, a, b)


def minimum(a: Real, b: Real) -> Real:
    return tl.minimum(a, b)


def maximum(a: Real, b: Real) -> Real:
    return tl.maximum(a, b)


def absolute(a: Real) -> Real:
    return tl.abs(a)


def divide(a: Real, b: Real) -> Real:
    top, bottom = tl.where(True, a, b), tl.where(True, b, a)  # one type and shape for both
    if top.dtype == tl.float32:
        quotient = tl.div_rn(top, bottom)
    else:
        quotient = top / bottom
    return quotient


def rough_reciprocal(a: Real) -> Real:
    return tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=f,f", [a], tl.float32, True, 1)


def reciprocal(a: Real) -> Real:
    """One Newton step rounds correctly. `divide` would also test for the cases that this need not serve."""
    if a.dtype == tl.float32:
        rough = rough_reciprocal(a)
        result = fma(rough, fma(negated(a), rough, 1.0), rough)
    else:
        result = 1.0 / a
    return result


def negated(a: Real) -> Real:
    return a * -1.0  # Triton's minus is a subtraction from zero, which costs an instruction


def saturate(a: Real) -> Real:
    if a.dtype == tl.float32:
        result = libdevice.saturatef(a)  # free: it becomes part of the instruction that makes `a`
    else:
        result = tl.where(a > 0.0, tl.minimum(a, 1.0), 0.0)
    return result


def fma(a: Real, b: Real, c: Real) -> Real:
    like = a * b + c
    return libdevice.fma(cast(a, like), cast(b, like), cast(c, like))


def floor(a: Real) -> Real:
    return tl.floor(a)


def sqrt(a: Real) -> Real:
    if a.dtype == tl.float32:
        root = tl.sqrt_rn(a)
    else:
        root = tl.sqrt(a)
    return root


def exp(a: Real) -> Real:
    return libdevice.exp(a)  # tl.exp is a rough approximation


def log(a: Real) -> Real:
    return tl.log(a)


def sine(a: Real) -> Real:
    return tl.sin(a)


def cosine(a: Real) -> Real:
    return tl.cos(a)


def arctan2(y: Real, x: Real) -> Real:
    return libdevice.atan2(y, x)


def wide(a: Real) -> Real:
    return a.to(tl.float64)


def cast(a: Real, like: Real) -> Real:
    return tl.where(True, a, like).to(like.dtype)


def zero_for(maps: Real) -> Real:
    """Zero, in the precision in which the maps at this pointer are summed."""
    if maps.dtype.element_ty == tl.float64:
        zero = tl.zeros((), tl.float64)
    else:
        zero = tl.zeros((), tl.float32)
    return zero


def lowest_bit(word: Real) -> Real:
    """The position of the lowest set bit of an int32, or -1 for zero."""
    return libdevice.ffs(word) - 1


def count_bits(word: Real) -> Real:
    return libdevice.popc(word)


def _lesser(a: Real, a_rank: Real, b: Real, b_rank: Real) -> tuple[Real, Real]:
    first = (a < b) | ((a == b) & (a_rank < b_rank))
    return tl.where(first, a, b), tl.where(first, a_rank, b_rank)


def least_of(values: Real, ranks: Real) -> tuple[Real, Real]:
    """The least of a block with no NaN, and the lowest rank among its equals, in one reduction."""
    return tl.reduce((values, ranks), 0, _lesser)


def bits_of(a: Real) -> Real:
    return a.to(tl.float32).to(tl.int32, bitcast=True).to(tl.float64)


def from_bits(a: Real) -> Real:
    return a.to(tl.int32).to(tl.float32, bitcast=True).to(tl.float64)
