"""Bring a number into a range, or to a whole number."""

from boxwise.formulas.primitives import Real, floor, minimum, where


def clamp(a: Real, low: Real, high: Real) -> Real:
    """`a` brought into [low, high]. NaN becomes `low`."""
    return where(a > low, minimum(a, high), low)


def ceil(a: Real) -> Real:
    return -floor(-a)


def truncate(a: Real) -> Real:
    return where(a < 0.0, ceil(a), floor(a))
