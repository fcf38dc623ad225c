"""The rectangle of least area around points has a side along an edge of their hull.

Both back ends try the upright rectangle, then the edges of the hull from its leftmost corner on, and so break
ties alike.
"""

from boxwise.core.formats import OBB
from boxwise.geometry.angles import rounded_le90
from boxwise.geometry.boxes import Extent, Frame, length
from boxwise.runtime.primitives import Flag, Real, arctan2, divide

_CLEARLY = 1 - 2.0**-36


def direction(dx: Real, dy: Real) -> tuple[Real, Real]:
    side = length(dx, dy)
    return divide(dx, side), divide(dy, side)


def turned(x: Real, y: Real, cos: Real, sin: Real) -> tuple[Real, Real]:
    """A point along a direction, and across it."""
    return x * cos + y * sin, y * cos - x * sin


def is_smaller(area: Real, best: Real) -> Flag:
    """By more than rounding: the three rectangles of an acute triangle, for one, are equally large."""
    return area < _CLEARLY * best


def fitted(x: Real, y: Real, cos: Real, sin: Real, extent: Extent, like: Real) -> Frame:
    """The rectangle that has this extent in axes that start at (x, y) and are `turned`."""
    left, top, right, bottom = extent
    u, v = 0.5 * (left + right), 0.5 * (top + bottom)
    frame = x + (u * cos - v * sin), y + (u * sin + v * cos), right - left, bottom - top, arctan2(sin, cos)
    return rounded_le90(frame, OBB, like)
