"""Bring a number into a range, or to a whole number."""

from boxwise.runtime.primitives import Real, floor, maximum, minimum, where


def clamp(a: Real, low: Real, high: Real) -> Real:
    """`a` brought into [low, high]. NaN becomes `low`."""
    return where(a > low, minimum(a, high), low)


def quick_clamp(a: Real, low: Real, high: Real) -> Real:
    """`clamp` in fewer instructions, where it does not matter what NaN becomes."""
    return minimum(maximum(a, low), high)


def at_most(a: Real, limit: Real) -> Real:
    """The smaller of the two. NaN stays NaN."""
    return where(a > limit, limit, a)


def at_least(a: Real, limit: Real) -> Real:
    """The greater of the two. NaN stays NaN."""
    return where(a < limit, limit, a)


def ceil(a: Real) -> Real:
    return -floor(-a)


def truncate(a: Real) -> Real:
    return where(a < 0.0, ceil(a), floor(a))
