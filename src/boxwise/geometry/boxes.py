"""Read and write one box in any format."""

import math
from typing import Any

from boxwise.core.formats import BOX3D, CXCYWH, OBB, OBB_CCW, OBB_DEG, OBB_DEG_CCW, QUAD, XYWH, XYXY, YXYX
from boxwise.runtime.primitives import (
    Flag,
    Option,
    Real,
    absolute,
    cast,
    cosine,
    floor,
    maximum,
    minimum,
    sine,
    sqrt,
    where,
    wide,
)

Row = Any
"""A box as it is stored, padded with zeros to a tuple of eight."""
Extent = Any
"""Left, top, right and bottom."""
Frame = Any
"""Centre x and y, width, height, and the clockwise angle in the unit of the box's format."""

NAN, INFINITY = math.nan, math.inf
RADIANS_A_DEGREE, DEGREES_A_RADIAN = math.pi / 180, 180 / math.pi


def row_like(row: Row, like: Real) -> Row:
    """`row` in the precision of `like`."""
    return (
        cast(row[0], like), cast(row[1], like), cast(row[2], like), cast(row[3], like),
        cast(row[4], like), cast(row[5], like), cast(row[6], like), cast(row[7], like),
    )  # fmt: skip


def wide_row(row: Row) -> Row:
    return row_like(row, wide(row[0]))


def zero_row(like: Real) -> Row:
    zero = cast(0.0, like)
    return zero, zero, zero, zero, zero, zero, zero, zero


def row_sum(a: Row, b: Row) -> Row:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5], a[6] + b[6], a[7] + b[7]


def same_rows(a: Row, b: Row) -> Flag:
    first = (a[0] == b[0]) & (a[1] == b[1]) & (a[2] == b[2]) & (a[3] == b[3])
    return first & (a[4] == b[4]) & (a[5] == b[5]) & (a[6] == b[6]) & (a[7] == b[7])


def is_finite(row: Row) -> Flag:
    first = row[0] * 0.0 + row[1] * 0.0 + row[2] * 0.0 + row[3] * 0.0
    return first + row[4] * 0.0 + row[5] * 0.0 + row[6] * 0.0 + row[7] * 0.0 == 0.0


def in_degrees(fmt: Option) -> Option:
    return (fmt == OBB_DEG) | (fmt == OBB_DEG_CCW)


def counter_clockwise(fmt: Option) -> Option:
    return (fmt == OBB_CCW) | (fmt == OBB_DEG_CCW)


def change_unit(angle: Real, src: Option, dst: Option) -> Real:
    """An angle in the unit of format `src`, in the unit of `dst`."""
    if in_degrees(src) != in_degrees(dst):
        if in_degrees(src):
            angle = cast(wide(angle) * RADIANS_A_DEGREE, angle)
        else:
            angle = cast(wide(angle) * DEGREES_A_RADIAN, angle)
    return angle


def frame_of(row: Row, fmt: Option) -> Frame:
    """The frame of a box in any format but `quad`."""
    x, y, w, h, angle = row[0], row[1], row[2], row[3], row[4]
    if fmt == XYXY:
        x, y, w, h = 0.5 * x + 0.5 * w, 0.5 * y + 0.5 * h, w - x, h - y
    elif fmt == YXYX:
        x, y, w, h = 0.5 * y + 0.5 * h, 0.5 * x + 0.5 * w, h - y, w - x
    elif fmt == XYWH:
        x, y = x + 0.5 * w, y + 0.5 * h
    elif fmt == BOX3D:
        w, h, angle = row[3], row[4], row[6]
    elif counter_clockwise(fmt):
        angle = 0.0 - angle
    return x, y, w, h, angle


def frame_row(frame: Frame, fmt: Option, source: Row) -> Row:
    """Store a frame in any format but `quad`. Upright formats drop the angle; `box3d` takes z from `source`."""
    x, y, w, h, angle = frame
    zero = cast(0.0, x)
    row = (x, y, w, h, angle, zero, zero, zero)
    if fmt < CXCYWH:
        left, top = x - 0.5 * w, y - 0.5 * h
        row = (left, top, w, h, zero, zero, zero, zero)
        if fmt != XYWH:
            row = extent_row((left, top, x + 0.5 * w, y + 0.5 * h), fmt)
    elif fmt == BOX3D:
        row = (x, y, source[2], w, h, source[5], angle, zero)
    elif counter_clockwise(fmt):
        row = (x, y, w, h, 0.0 - angle, zero, zero, zero)
    return row


def extent_row(extent: Extent, fmt: Option) -> Row:
    """Store an extent in an upright format."""
    left, top, right, bottom = extent
    zero = cast(0.0, left)
    row = (left, top, right, bottom, zero, zero, zero, zero)
    if fmt == YXYX:
        row = (top, left, bottom, right, zero, zero, zero, zero)
    elif fmt == XYWH:
        row = (left, top, right - left, bottom - top, zero, zero, zero, zero)
    elif fmt == CXCYWH:
        row = (0.5 * left + 0.5 * right, 0.5 * top + 0.5 * bottom, right - left, bottom - top, zero, zero, zero, zero)
    return row


def heading(angle: Real, fmt: Option) -> tuple[Real, Real]:
    """Cosine and sine of a frame's angle, computed in float64. Quarter turns in degrees are exact."""
    cos, sin = cast(1.0, angle), cast(0.0, angle)
    if fmt >= OBB:
        radians = wide(angle)
        quarters = cast(0.0, radians)
        if in_degrees(fmt):
            quarters = floor(radians * (1 / 90) + 0.5)
            radians = (radians - 90.0 * quarters) * RADIANS_A_DEGREE
        cos, sin = cast(cosine(radians), angle), cast(sine(radians), angle)
        if in_degrees(fmt):
            quarters = quarters - 4.0 * floor(0.25 * quarters)
            odd = (quarters == 1.0) | (quarters == 3.0)
            cos, sin = where(odd, -sin, cos), where(odd, cos, sin)
            cos, sin = where(quarters >= 2.0, -cos, cos), where(quarters >= 2.0, -sin, sin)
    return cos, sin


def length(x: Real, y: Real) -> Real:
    """The length of a vector, with a finite derivative at zero."""
    square = x * x + y * y
    return where(square == 0.0, 0.0, sqrt(where(square == 0.0, 1.0, square)))


def half_reach(half_w: Real, half_h: Real, cos: Real, sin: Real) -> tuple[Real, Real]:
    """How far a turned rectangle reaches from its centre along x and along y."""
    c, s = absolute(cos), absolute(sin)
    return half_w * c + half_h * s, half_w * s + half_h * c


def quad_extent(quad: Row) -> Extent:
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    return (
        minimum(minimum(x0, x1), minimum(x2, x3)),
        minimum(minimum(y0, y1), minimum(y2, y3)),
        maximum(maximum(x0, x1), maximum(x2, x3)),
        maximum(maximum(y0, y1), maximum(y2, y3)),
    )


def extent_of(row: Row, fmt: Option) -> Extent:
    """The upright envelope of a box in any format."""
    left, top, right, bottom = row[0], row[1], row[2], row[3]
    if fmt == YXYX:
        left, top, right, bottom = top, left, bottom, right
    elif fmt == XYWH:
        right, bottom = left + right, top + bottom
    elif fmt == QUAD:
        left, top, right, bottom = quad_extent(row)
        spoilt = where(is_finite(row), cast(0.0, left), NAN)
        left, top, right, bottom = left + spoilt, top + spoilt, right + spoilt, bottom + spoilt
    elif fmt != XYXY:
        x, y, w, h, angle = frame_of(row, fmt)
        reach_x, reach_y = 0.5 * w, 0.5 * h
        if fmt != CXCYWH:
            cos, sin = heading(angle, fmt)
            reach_x, reach_y = half_reach(reach_x, reach_y, cos, sin)
        left, top, right, bottom = x - reach_x, y - reach_y, x + reach_x, y + reach_y
    return left, top, right, bottom


def corners_of(row: Row, fmt: Option) -> Row:
    """The corners of a box in any format. A rectangle's run clockwise on screen from its own top left."""
    quad = row
    if fmt < OBB:
        left, top, right, bottom = extent_of(row, fmt)
        quad = (left, top, right, top, right, bottom, left, bottom)
    elif fmt != QUAD:
        x, y, w, h, angle = frame_of(row, fmt)
        cos, sin = heading(angle, fmt)
        ux, uy, vx, vy = 0.5 * w * cos, 0.5 * w * sin, -0.5 * h * sin, 0.5 * h * cos
        quad = (
            x - (ux + vx), y - (uy + vy), x + (ux - vx), y + (uy - vy),
            x + (ux + vx), y + (uy + vy), x - (ux - vx), y - (uy - vy),
        )  # fmt: skip
    return quad


def signed_area(quad: Row) -> Real:
    """The area of a quad that does not cross itself: positive if it runs clockwise on screen."""
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    return 0.5 * ((x2 - x0) * (y3 - y1) - (y2 - y0) * (x3 - x1))


def corner_turns(quad: Row) -> tuple[Real, Real, Real, Real]:
    """At each corner, the cross product of the edges that meet there: positive where the outline turns clockwise."""
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    at0 = (x0 - x3) * (y1 - y0) - (y0 - y3) * (x1 - x0)
    at1 = (x1 - x0) * (y2 - y1) - (y1 - y0) * (x2 - x1)
    at2 = (x2 - x1) * (y3 - y2) - (y2 - y1) * (x3 - x2)
    at3 = (x3 - x2) * (y0 - y3) - (y3 - y2) * (x0 - x3)
    return at0, at1, at2, at3


def is_convex(quad: Row) -> Flag:
    at0, at1, at2, at3 = corner_turns(quad)
    least, most = minimum(minimum(at0, at1), minimum(at2, at3)), maximum(maximum(at0, at1), maximum(at2, at3))
    return (least >= 0.0) | (most <= 0.0)


def crossings(quad: Row) -> tuple[Flag, Flag]:
    """Whether edge 01 crosses edge 23, and whether edge 12 crosses edge 30."""
    at0, at1, at2, at3 = corner_turns(quad)
    # An edge is crossed where the outline turns opposite ways at its two ends.
    return (at0 * at1 < 0.0) & (at2 * at3 < 0.0) & (at1 * at2 > 0.0), (
        (at1 * at2 < 0.0) & (at3 * at0 < 0.0) & (at0 * at1 > 0.0)
    )


def exchange(quad: Row, middle: Flag, last: Flag) -> Row:
    """Exchange corners 1 and 2 if `middle`, or else 2 and 3 if `last`."""
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    return (
        x0, y0, where(middle, x2, x1), where(middle, y2, y1),
        where(middle, x1, where(last, x3, x2)), where(middle, y1, where(last, y3, y2)),
        where(last, x2, x3), where(last, y2, y3),
    )  # fmt: skip


def untangled(quad: Row) -> Row:
    """A self-crossing quad in the corner order of largest area; any other as it is."""
    middle, last = crossings(quad)
    return exchange(quad, middle, last)
