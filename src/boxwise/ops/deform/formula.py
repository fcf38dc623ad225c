"""The four pixels that a point reads, their shares of it, and its gradient.

All four lie on the level wherever the point is. In place of one off the level stands its neighbour, with no share.
"""

from typing import Any

from boxwise.geometry.sampling import BILINEAR_ZERO, taps
from boxwise.runtime.primitives import Flag, Real, cast, fma, maximum, minimum, where

Axis = Any
"""Along one axis: whether a point reaches the level; the pixel before it, which may be -1; and the weights of that
pixel and of the next."""
Four = Any
"""One number for each pixel of a point: upper left, upper right, lower left and lower right."""

REACHES, PIXEL, FIRST, SECOND = range(4)


def axis_of(location: Real, size: Real) -> Axis:
    at = location * size
    reaches = (at >= -0.5) & (at < size + 0.5)
    pixel, first, second = taps(where(reaches, at, 0.0), size, BILINEAR_ZERO, at)
    return reaches, pixel, first, second


def is_live(down: Axis, across: Axis) -> Flag:
    """Whether a point counts. If not, the other numbers here are finite, but mean nothing."""
    return down[REACHES] & across[REACHES]


def pixels_of(axis: Axis, size: Real) -> tuple[Real, Real]:
    return maximum(axis[PIXEL], 0.0), minimum(axis[PIXEL] + 1.0, size - 1.0)


def shares_of(down: Axis, across: Axis, weight: Real) -> Four:
    upper, lower = weight * down[FIRST], weight * down[SECOND]
    return upper * across[FIRST], upper * across[SECOND], lower * across[FIRST], lower * across[SECOND]


def _blend(axis: Axis, first: Real, second: Real) -> Real:
    return fma(axis[FIRST], first, axis[SECOND] * second)


def _slope(axis: Axis, size: Real, first: Real, second: Real) -> Real:
    """On the centre of a pixel it is the slope towards the next."""
    return size * (where(axis[PIXEL] + 1.0 < size, second, 0.0) - where(axis[PIXEL] >= 0.0, first, 0.0))


def point_vjp(down: Axis, across: Axis, height: Real, width: Real, weight: Real, dots: Four) -> tuple[Real, Real, Real]:
    """The gradients of x, y and the weight. `dots` are those of each pixel's channels with the result's gradient."""
    upper_left, upper_right, lower_left, lower_right = dots
    upper, lower = _blend(across, upper_left, upper_right), _blend(across, lower_left, lower_right)
    left, right = _blend(down, upper_left, lower_left), _blend(down, upper_right, lower_right)
    live, zero = is_live(down, across), cast(0.0, weight)
    return (
        where(live, weight * _slope(across, width, left, right), zero),
        where(live, weight * _slope(down, height, upper, lower), zero),
        where(live, _blend(down, upper, lower), zero),
    )
