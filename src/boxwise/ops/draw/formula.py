"""Which pixels a box paints.

Every box becomes four corners, and every side a stroke that lies on the side's inner face. A stroke is walked
along its longer axis, u, and at each step paints a short run along the other, v. All is float64, with pixel centres
at whole numbers.
"""

from typing import Any

from boxwise.core.formats import OBB, QUAD
from boxwise.geometry.boxes import (
    Extent,
    Row,
    corners_of,
    frame_of,
    is_finite,
    quad_extent,
    signed_area,
    untangled,
    wide_row,
)
from boxwise.geometry.rounding import ceil, clamp, truncate
from boxwise.runtime.primitives import Flag, Option, Real, absolute, cast, divide, floor, maximum, minimum, sqrt, where

PIXELS, NORMALIZED, TENSORFLOW = range(3)
"""The units of boxes. TensorFlow's are normalised `yxyx` in float32, and name the first and last pixel."""

Stroke = Any
"""Steepness (1 if u is y, else 0); the first u and the one just after the last; the slope and intercept of the side's
line; its depth in pixels (negative if it lies towards lesser v); the position and lean of each end; and the steps of u
that one of v takes."""
Window = Any
"""The first column and row of a block of pixels, and those just after it."""

STROKE_FIELDS = 11
STEEP, FIRST_U, END_U, SLOPE, INTERCEPT, DEPTH, START, START_LEAN, STOP, STOP_LEAN, U_PER_V = range(STROKE_FIELDS)

_FAR = 2.0**40  # within this, no product overflows and a pixel is still many steps of float64
_TINY = 2.0**-40
_SLACK = 2.0**-7  # more than rounding moves a line by, within _FAR
_GRID = 256.0  # rounding to this many steps a pixel hides the last bit of a sine, in which devices may differ


def _snap(a: Real) -> Real:
    return floor(clamp(a, -_FAR, _FAR) * _GRID + 0.5) * (1.0 / _GRID) - 0.5


def _tensorflow_corners(row: Row, height: Real, width: Real) -> tuple[Row, Flag]:
    last_row, last_column = cast(height - 1.0, row[0]), cast(width - 1.0, row[0])
    top, left, bottom, right = row[0] * last_row, row[1] * last_column, row[2] * last_row, row[3] * last_column
    top, left = truncate(cast(top, height)), truncate(cast(left, height))
    bottom, right = truncate(cast(bottom, height)), truncate(cast(right, height))
    visible = (top <= bottom) & (left <= right)
    return (left, top, right + 1.0, top, right + 1.0, bottom + 1.0, left, bottom + 1.0), visible


def _corners(row: Row, fmt: Option, scale_x: Real, scale_y: Real) -> tuple[Row, Flag]:
    visible = is_finite(row)
    x0, y0, x1, y1, x2, y2, x3, y3 = corners_of(row, fmt)
    if fmt < OBB:
        visible = visible & (x0 <= x2) & (y0 <= y2)
    elif fmt != QUAD:
        _, _, w, h, _ = frame_of(row, fmt)
        visible = visible & (w >= 0.0) & (h >= 0.0)
    return (
        x0 * scale_x, y0 * scale_y, x1 * scale_x, y1 * scale_y, x2 * scale_x, y2 * scale_y, x3 * scale_x, y3 * scale_y,
    ), visible  # fmt: skip


def _kept_visible(quad: Row) -> Row:
    """A box so small or thin that it could miss every pixel centre becomes its envelope, at least a pixel each way."""
    left, top, right, bottom = quad_extent(quad)
    w, h = right - left, bottom - top
    small = (minimum(w, h) < 1.0) | (maximum(w, h) < 2.0)
    grow_x, grow_y = 0.5 * maximum(1.0 - w, 0.0), 0.5 * maximum(1.0 - h, 0.0)
    left, top, right, bottom = left - grow_x, top - grow_y, right + grow_x, bottom + grow_y
    return (
        where(small, left, quad[0]), where(small, top, quad[1]),
        where(small, right, quad[2]), where(small, top, quad[3]),
        where(small, right, quad[4]), where(small, bottom, quad[5]),
        where(small, left, quad[6]), where(small, bottom, quad[7]),
    )  # fmt: skip


def outline_of(row: Row, height: Real, width: Real, fmt: Option, units: Option) -> tuple[Row, Window]:
    """The corners of a box, and the pixels of the image to which it is confined: none if it is not to be drawn."""
    if units == TENSORFLOW:
        quad, visible = _tensorflow_corners(row, height, width)
    elif units == NORMALIZED:
        quad, visible = _corners(wide_row(row), fmt, width, height)
    else:
        quad, visible = _corners(wide_row(row), fmt, cast(1.0, width), cast(1.0, width))
    quad = (
        _snap(quad[0]), _snap(quad[1]), _snap(quad[2]), _snap(quad[3]),
        _snap(quad[4]), _snap(quad[5]), _snap(quad[6]), _snap(quad[7]),
    )  # fmt: skip
    if fmt == QUAD:
        quad = untangled(quad)
    quad = _kept_visible(quad)
    left, top, right, bottom = quad_extent(quad)
    left, right = clamp(ceil(left), 0.0, width), where(visible, clamp(ceil(right), 0.0, width), 0.0)
    return quad, (left, clamp(ceil(top), 0.0, height), right, clamp(ceil(bottom), 0.0, height))


def rolled(quad: Row, roll: Flag) -> Row:
    """If `roll`, the same quad from its next corner on."""
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    return (
        where(roll, x1, x0), where(roll, y1, y0), where(roll, x2, x1), where(roll, y2, y1),
        where(roll, x3, x2), where(roll, y3, y2), where(roll, x0, x3), where(roll, y0, y3),
    )  # fmt: skip


def _join(cross: Real, dot: Real) -> tuple[Real, Real]:
    """How a stroke ends at a corner, from the products of the two sides' directions. Both are per pixel of depth.

    It leans back at a sharp corner, so as to stay inside, and runs on at a hollow one, to meet its neighbour.
    """
    lean = where((cross > 0.0) & (dot < 0.0), divide(-dot, maximum(cross, _TINY)), 0.0)
    half_turn = divide(-cross, maximum(sqrt(cross * cross + dot * dot) + maximum(dot, 0.0), _TINY))
    return lean, where(cross < 0.0, where(dot > 0.0, half_turn, 1.0), 0.0)


def stroke_of(quad: Row, line_width: Real, fmt: Option, units: Option) -> Stroke:
    """The stroke of the side from corner 0 to corner 1."""
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    winding = where(signed_area(quad) < 0.0, -1.0, cast(1.0, x0))
    dx, dy = x1 - x0, y1 - y0
    lean0 = cast(0.0, x0)
    lean1, over0, over1 = lean0, lean0, lean0
    if (fmt == QUAD) | ((fmt >= OBB) & (units == NORMALIZED)):  # other corners are right angles
        # A corner that is given twice makes a triangle, whose neighbouring side is the one after.
        twice = (x3 == x0) & (y3 == y0)
        ax, ay = x0 - where(twice, x2, x3), y0 - where(twice, y2, y3)
        twice = (x2 == x1) & (y2 == y1)
        bx, by = where(twice, x3, x2) - x1, where(twice, y3, y2) - y1
        lean0, over0 = _join(winding * (ax * dy - ay * dx), ax * dx + ay * dy)
        lean1, over1 = _join(winding * (dx * by - dy * bx), dx * bx + dy * by)

    steep = absolute(dy) > absolute(dx)
    u0, u1, u2, u3 = where(steep, y0, x0), where(steep, y1, x1), where(steep, y2, x2), where(steep, y3, x3)
    v0, v1, v2, v3 = where(steep, x0, y0), where(steep, x1, y1), where(steep, x2, y2), where(steep, x3, y3)
    rising, empty = u1 > u0, u1 == u0
    slope = divide(v1 - v0, where(empty, 1.0, u1 - u0))
    inward = where(rising == steep, -winding, winding)
    room = maximum(inward * (v2 - v0 - slope * (u2 - u0)), inward * (v3 - v0 - slope * (u3 - u0)))
    depth = minimum(floor(line_width * sqrt(1.0 + slope * slope) + 0.5), maximum(floor(room), 1.0))
    depth = where(empty, 0.0, depth)
    lean0, lean1 = where(depth > 1.0, lean0, 0.0), where(depth > 1.0, lean1, 0.0)  # a hairline reaches the very tip

    along0, along1 = u0 + slope * v0, u1 + slope * v1
    before, after = depth * where(rising, over0, over1), depth * where(rising, over1, over0)
    slant = depth * absolute(slope)
    return (
        where(steep, 1.0, cast(0.0, x0)),
        ceil(minimum(u0, u1) - before - slant), ceil(maximum(u0, u1) + after + slant),
        slope, v0 - slope * u0, inward * depth,
        minimum(along0, along1) - before, where(rising, lean0, lean1),
        maximum(along0, along1) + after, where(rising, lean1, lean0),
        divide(1.0, where(slope == 0.0, _TINY, slope)),
    )  # fmt: skip


def reach_of(stroke: Stroke, window: Window) -> Extent:
    """The part of `window` that a stroke may paint, as the first u and v and those just after."""
    left, top, right, bottom = window
    steep = stroke[STEEP] > 0.0
    low, high = where(steep, left, top), where(steep, right, bottom)
    # Where the side's line comes near enough for a run to touch the window.
    one = (low - maximum(stroke[DEPTH], 0.0) - _SLACK - stroke[INTERCEPT]) * stroke[U_PER_V]
    other = (high - 1.0 - minimum(stroke[DEPTH], 0.0) + _SLACK - stroke[INTERCEPT]) * stroke[U_PER_V]
    first = maximum(maximum(stroke[FIRST_U], where(steep, top, left)), ceil(minimum(one, other)))
    last = minimum(minimum(stroke[END_U], where(steep, bottom, right)), ceil(maximum(one, other)))
    return first, low, last, high


def run_at(stroke: Stroke, u: Real) -> tuple[Real, Real]:
    """The first v of the run at step `u`, and the one just after it."""
    side, depth = ceil(stroke[SLOPE] * u + stroke[INTERCEPT]), stroke[DEPTH]
    return side + minimum(depth, 0.0), side + maximum(depth, 0.0)


def between_ends(stroke: Stroke, u: Real, v: Real) -> Flag:
    """Whether a pixel of the run at step `u` lies between the two ends of the stroke."""
    along, deep = u + stroke[SLOPE] * v, absolute(v - (stroke[SLOPE] * u + stroke[INTERCEPT]))
    after_start = along - stroke[START_LEAN] * deep >= stroke[START]
    return after_start & (along + stroke[STOP_LEAN] * deep < stroke[STOP])


def crossing(x0: Real, y0: Real, x1: Real, y1: Real, y: Real) -> Real:
    """The first column at or after the point where a side crosses row `y`; far to the right if it does not.

    A pixel is inside a quad if an odd number of the four crossings lie at or before it.
    """
    crosses = (y0 <= y) != (y1 <= y)
    return where(crosses, ceil(x0 + divide((y - y0) * (x1 - x0), where(crosses, y1 - y0, 1.0))), 2.0 * _FAR)


def in_order(a: Real, b: Real, c: Real, d: Real) -> tuple[Real, Real, Real, Real]:
    """Four crossings from left to right: the inside lies between the first two, and between the last two."""
    a, b, c, d = minimum(a, b), maximum(a, b), minimum(c, d), maximum(c, d)
    a, b, c, d = minimum(a, c), minimum(b, d), maximum(a, c), maximum(b, d)
    return a, minimum(b, c), maximum(b, c), d
