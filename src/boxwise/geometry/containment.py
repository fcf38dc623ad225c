"""Whether a point lies in a box. Each shape's `contains` is made of these.

A `margin` moves every side outwards by that much, or inwards if it is negative. If `closed`, the outline is inside.
NaN is in nothing and holds nothing. Whole numbers are decided exactly in quads, and in boxes that are not turned.
"""

from boxwise.geometry.boxes import Extent, Row
from boxwise.runtime.primitives import Flag, Option, Real, absolute, cast, maximum, where


def within_margin(beyond: Real, margin: Real, closed: Option) -> Flag:
    """Whether a point that lies so far `beyond` a side counts as inside it."""
    if closed:
        inside = beyond <= cast(margin, beyond)
    else:
        inside = beyond < cast(margin, beyond)
    return inside


def in_extent(x: Real, y: Real, extent: Extent, margin: Real, closed: Option) -> Flag:
    left, top, right, bottom = extent
    across = within_margin(left - x, margin, closed) & within_margin(x - right, margin, closed)
    return across & within_margin(top - y, margin, closed) & within_margin(y - bottom, margin, closed)


def in_span(offset: Real, half: Real, margin: Real, closed: Option) -> Flag:
    """Along one of a box's own axes, from its centre."""
    return within_margin(absolute(offset) - half, margin, closed)


def _against_edge(x: Real, y: Real, x0: Real, y0: Real, x1: Real, y1: Real, margin: Real) -> tuple[Flag, Flag, Flag]:
    """Whether the edge passes to the right of the point; is nearer than the margin; and is no further than that.

    Distance counts along the edge or across it, whichever is more, so that a rectangle grows to a rectangle.
    """
    dx, dy, px, py = x1 - x0, y1 - y0, x - x0, y - y0
    across, along, square = dx * py - dy * px, dx * px + dy * py, dx * dx + dy * dy
    beyond = maximum(absolute(across), maximum(-along, along - square))
    distance = where(square == 0.0, px * px + py * py, beyond * beyond + across * 0.0)
    limit = margin * margin * where(square == 0.0, 1.0, square)
    passes = ((y0 <= y) & (y < y1) & (across > 0.0)) | ((y1 <= y) & (y < y0) & (across < 0.0))
    return passes, distance < limit, distance <= limit


def in_quad(x: Real, y: Real, quad: Row, margin: Real, closed: Option) -> Flag:
    """For a quad that does not cross itself: convex or not, in either winding."""
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    reach = cast(margin, x - x0)
    passes0, near0, touches0 = _against_edge(x, y, x0, y0, x1, y1, reach)
    passes1, near1, touches1 = _against_edge(x, y, x1, y1, x2, y2, reach)
    passes2, near2, touches2 = _against_edge(x, y, x2, y2, x3, y3, reach)
    passes3, near3, touches3 = _against_edge(x, y, x3, y3, x0, y0, reach)
    odd = passes0 ^ passes1 ^ passes2 ^ passes3
    near, touches = near0 | near1 | near2 | near3, touches0 | touches1 | touches2 | touches3
    if closed:
        inside = where(reach >= 0.0, odd | touches, odd & ~near)
    else:
        inside = where(reach > 0.0, odd | near, odd & ~touches)
    return inside
