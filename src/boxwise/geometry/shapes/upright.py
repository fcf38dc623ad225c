"""Upright boxes, as an origin and four sides measured from it.

The origin is whichever point the format stores, so that no side is rounded before two boxes meet.
"""

from boxwise.core.formats import CXCYWH, XYWH
from boxwise.geometry.boxes import NAN, Extent, Row, extent_of, is_finite
from boxwise.geometry.containment import in_extent
from boxwise.geometry.grads import aspect_vjp, frame_vjp, over
from boxwise.geometry.shape import Figure, Grads, MomentGrads, Triple
from boxwise.geometry.spans import common_length, joint_length, joint_length_vjp, span_vjp
from boxwise.runtime.primitives import Flag, Option, Real, cast, maximum, where

FIELDS, SOLID, WORTH_SKIPPING = 6, False, False
X, Y, LEFT, TOP, RIGHT, BOTTOM = range(FIELDS)


def read(row: Row, fmt: Option) -> Figure:
    zero = cast(0.0, row[0])
    if fmt == XYWH:
        x, y, left, top, right, bottom = row[0], row[1], zero, zero, row[2], row[3]
    elif fmt == CXCYWH:
        x, y, left, top, right, bottom = row[0], row[1], -0.5 * row[2], -0.5 * row[3], 0.5 * row[2], 0.5 * row[3]
    else:
        x, y = zero, zero
        left, top, right, bottom = extent_of(row, fmt)
    spoilt = where(is_finite(row), zero, NAN)
    right, bottom = maximum(right, left), maximum(bottom, top)
    return x, y, left + spoilt, top + spoilt, right + spoilt, bottom + spoilt, zero, zero


def size(figure: Figure) -> Real:
    return (figure[RIGHT] - figure[LEFT]) * (figure[BOTTOM] - figure[TOP])


def intersection(a: Figure, b: Figure) -> Real:
    across = common_length(b[X] - a[X], a[LEFT], a[RIGHT], b[LEFT], b[RIGHT])
    return across * common_length(b[Y] - a[Y], a[TOP], a[BOTTOM], b[TOP], b[BOTTOM])


def envelope(figure: Figure) -> Extent:
    x, y, left, top, right, bottom, _, _ = figure
    return x + left, y + top, x + right, y + bottom


def offset(a: Figure, b: Figure) -> Triple:
    dx = (b[X] - a[X]) + 0.5 * ((b[LEFT] - a[LEFT]) + (b[RIGHT] - a[RIGHT]))
    dy = (b[Y] - a[Y]) + 0.5 * ((b[TOP] - a[TOP]) + (b[BOTTOM] - a[BOTTOM]))
    return dx, dy, cast(0.0, dx)


def sides(figure: Figure) -> tuple[Real, Real]:
    return figure[RIGHT] - figure[LEFT], figure[BOTTOM] - figure[TOP]


def reach(figure: Figure) -> tuple[Triple, Triple]:
    w, h = sides(figure)
    zero = cast(0.0, w)
    return (-0.5 * w, -0.5 * h, zero), (0.5 * w, 0.5 * h, zero)


def moments(figure: Figure) -> Figure:
    w, h = sides(figure)
    zero = cast(0.0, w)
    return zero, zero, 0.5 * w, 0.5 * h, cast(1.0, w), zero, zero, zero


def contains(figure: Figure, point: Triple, margin: Real, closed: Option) -> Flag:
    x, y, left, top, right, bottom, _, _ = figure
    return in_extent(point[0] - x, point[1] - y, (left, top, right, bottom), margin, closed)


def enclosure_sides(a: Figure, b: Figure) -> tuple[Real, Real]:
    dx, dy, _ = offset(a, b)
    a_low, a_high = reach(a)
    b_low, b_high = reach(b)
    across = joint_length(dx, a_low[0], a_high[0], b_low[0], b_high[0])
    return across, joint_length(dy, a_low[1], a_high[1], b_low[1], b_high[1])


def enclosure(a: Figure, b: Figure) -> Real:
    across, down = enclosure_sides(a, b)
    return across * down


def vjp(row: Row, fmt: Option, a: Figure, b: Figure, grads: Grads) -> Row:
    grad_intersection, grad_size, grad_low, grad_high, grad_centre, grad_aspect = grads
    w, h = sides(a)
    dx, dy = b[X] - a[X], b[Y] - a[Y]
    across = common_length(dx, a[LEFT], a[RIGHT], b[LEFT], b[RIGHT])
    down = common_length(dy, a[TOP], a[BOTTOM], b[TOP], b[BOTTOM])
    grad_x, grad_w = span_vjp(
        dx, a[LEFT], a[RIGHT], b[LEFT], b[RIGHT], grad_intersection * down, grad_size * h, grad_low[0], grad_high[0]
    )
    grad_y, grad_h = span_vjp(
        dy, a[TOP], a[BOTTOM], b[TOP], b[BOTTOM], grad_intersection * across, grad_size * w, grad_low[1], grad_high[1]
    )
    grad_x, grad_y = grad_x + grad_centre[0], grad_y + grad_centre[1]
    aspect_w, aspect_h = aspect_vjp(grad_aspect, w, h)
    # An empty box stands at its low side.
    grad_w = where(w > 0.0, grad_w + aspect_w, -0.5 * grad_x)
    grad_h = where(h > 0.0, grad_h + aspect_h, -0.5 * grad_y)
    return frame_vjp((grad_x, grad_y, grad_w, grad_h, cast(0.0, grad_x)), fmt)


def moments_vjp(row: Row, fmt: Option, figure: Figure, grads: MomentGrads) -> Row:
    grad_mean, grad_sides, _ = grads
    w, h = sides(figure)
    return frame_vjp((grad_mean[0], grad_mean[1], over(grad_sides[0], w), over(grad_sides[1], h), cast(0.0, w)), fmt)


def giou_vjp(
    row: Row, fmt: Option, a: Figure, b: Figure, grad_intersection: Real, grad_size: Real, grad_enclosure: Real
) -> Row:
    dx, dy, zero = offset(a, b)
    a_low, a_high = reach(a)
    b_low, b_high = reach(b)
    across, down = enclosure_sides(a, b)
    grad_left, grad_right = joint_length_vjp(dx, a_low[0], a_high[0], b_low[0], b_high[0], down * grad_enclosure)
    grad_top, grad_bottom = joint_length_vjp(dy, a_low[1], a_high[1], b_low[1], b_high[1], across * grad_enclosure)
    grad_low, grad_high = (grad_left, grad_top, zero), (grad_right, grad_bottom, zero)
    return vjp(row, fmt, a, b, (grad_intersection, grad_size, grad_low, grad_high, (zero, zero, zero), zero))
