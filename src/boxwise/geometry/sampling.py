"""Which pixels of a map a sample reads, and with what weights. A pixel with a weight other than zero is on the map."""

from typing import Any

from boxwise.geometry.rounding import quick_clamp
from boxwise.runtime.primitives import Flag, Option, Real, cast, floor, where

# Rules of sampling. The last two are RoIAlign's, whose positions have the pixel centres at whole numbers.
NEAREST_BORDER, NEAREST_ZERO, BILINEAR_BORDER, BILINEAR_ZERO, ALIGNED, UNALIGNED = range(6)

MAX_SIDE = 2**22
"""The most pixels along a map, and samples along a RoI: float32 still tells their centres apart."""

Taps = Any
"""Along one axis: a pixel, its weight, and the weight of the next pixel."""


def within(at: Real, size: Real) -> Flag:
    return (at >= 0.0) & (at < size)


def taps(at: Real, size: Real, rule: Option, like: Real) -> Taps:
    """What a sample reads along an axis of `size` pixels. The weights have the precision of `like`."""
    if rule <= NEAREST_ZERO:
        near = floor(at)
    elif rule <= BILINEAR_ZERO:
        near = at - 0.5
    else:
        near = at
    if rule == BILINEAR_ZERO:
        near = quick_clamp(near, -1.0, size)
    else:
        near = quick_clamp(near, 0.0, size - 1.0)
    pixel = floor(near)
    second = cast(near - pixel, like)
    first = 1.0 - second
    if rule == NEAREST_ZERO:
        first = where(within(at, size), first, 0.0)
    elif rule == BILINEAR_ZERO:
        first, second = where(within(pixel, size), first, 0.0), where(pixel + 1.0 < size, second, 0.0)
    elif rule >= ALIGNED:
        first = where((at >= -1.0) & (at <= size), first, 0.0)  # out there `second` is zero already
    return pixel, first, second
