"""The operations that formulas are made of. Each back end has a module of the same name that replaces them."""

import math
import struct
from typing import Any

Real = Any
"""A float32 or float64: a scalar on the CPU, a block of them on the GPU."""
Flag = Any
"""A truth value that depends on data."""
Option = Any
"""An integer or truth value that is the same for a whole call. The GPU compiles it in."""


def where(test: Flag, a: Real, b: Real) -> Real:
    return a if test else b


def minimum(a: Real, b: Real) -> Real:
    return a if a < b else b


def maximum(a: Real, b: Real) -> Real:
    return a if a > b else b


def absolute(a: Real) -> Real:
    return abs(a)


def divide(a: Real, b: Real) -> Real:
    """The correctly rounded quotient."""
    return a / b


def reciprocal(a: Real) -> Real:
    """The correctly rounded 1 / a if both are normal numbers; otherwise anything, even NaN."""
    return 1.0 / a


def negated(a: Real) -> Real:
    """Minus `a`, at no cost. Where the sign of a zero matters, write `0.0 - a`."""
    return -a


def saturate(a: Real) -> Real:
    """`a` clamped to [0, 1], and 0 for NaN."""
    return minimum(maximum(a, 0.0), 1.0)


def fma(a: Real, b: Real, c: Real) -> Real:
    """a × b + c, rounded once where the hardware can."""
    return a * b + c


def floor(a: Real) -> Real:
    return a // 1.0


def sqrt(a: Real) -> Real:
    return math.sqrt(a)


def exp(a: Real) -> Real:
    return math.exp(a)


def log(a: Real) -> Real:
    return math.log(a)


def sine(a: Real) -> Real:
    return math.sin(a)


def cosine(a: Real) -> Real:
    return math.cos(a)


def arctan2(y: Real, x: Real) -> Real:
    return math.atan2(y, x)


def wide(a: Real) -> Real:
    """`a` as a float64."""
    return float(a)


def cast(a: Real, like: Real) -> Real:
    """`a`, which may be a constant, in the precision of `like` and in at least its shape."""
    return type(like)(a)


def bits_of(a: Real) -> Real:
    """The bits of the float32 nearest to a float64, read as an int32 and given as a float64."""
    return float(struct.unpack("i", struct.pack("f", a))[0])


def from_bits(a: Real) -> Real:
    """Undo `bits_of`."""
    return struct.unpack("f", struct.pack("i", int(a)))[0]
