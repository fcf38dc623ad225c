"""Upright boxes, as an origin and four sides measured from it.

The origin is whichever point the format stores, so that no side is rounded before two boxes meet.
"""

from boxwise.core.formats import CXCYWH, XYWH
from boxwise.geometry.boxes import NAN, Extent, Row, extent_of, is_finite
from boxwise.geometry.grads import aspect_vjp, frame_vjp, within
from boxwise.geometry.shape import Figure, Grads, Triple
from boxwise.runtime.primitives import Option, Real, cast, maximum, minimum, where

FIELDS, SOLID, WORTH_SKIPPING = 6, False, False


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
    return (figure[4] - figure[2]) * (figure[5] - figure[3])


def common_length(shift: Real, a_low: Real, a_high: Real, b_low: Real, b_high: Real) -> Real:
    """The length that two spans share, when the origin of the second lies `shift` further on."""
    return maximum(minimum(a_high, shift + b_high) - maximum(a_low, shift + b_low), 0.0)


def intersection(a: Figure, b: Figure) -> Real:
    return common_length(b[0] - a[0], a[2], a[4], b[2], b[4]) * common_length(b[1] - a[1], a[3], a[5], b[3], b[5])


def envelope(figure: Figure) -> Extent:
    x, y = figure[0], figure[1]
    return x + figure[2], y + figure[3], x + figure[4], y + figure[5]


def offset(a: Figure, b: Figure) -> Triple:
    dx = (b[0] - a[0]) + 0.5 * ((b[2] - a[2]) + (b[4] - a[4]))
    dy = (b[1] - a[1]) + 0.5 * ((b[3] - a[3]) + (b[5] - a[5]))
    return dx, dy, cast(0.0, dx)


def sides(figure: Figure) -> tuple[Real, Real]:
    return figure[4] - figure[2], figure[5] - figure[3]


def reach(figure: Figure) -> tuple[Triple, Triple]:
    w, h = sides(figure)
    zero = cast(0.0, w)
    return (-0.5 * w, -0.5 * h, zero), (0.5 * w, 0.5 * h, zero)


def span_vjp(
    shift: Real, a_low: Real, a_high: Real, b_low: Real, b_high: Real,
    grad_common: Real, grad_length: Real, grad_low: Real, grad_high: Real,
) -> tuple[Real, Real]:  # fmt: skip
    """The derivatives by the centre and the length of the first of two spans."""
    high = grad_common * within(a_high, shift + b_low, shift + b_high) + grad_length + grad_high
    low = grad_low - (grad_common * within(a_low, shift + b_low, shift + b_high) + grad_length)
    return high + low, 0.5 * (high - low)


def vjp(row: Row, fmt: Option, a: Figure, b: Figure, grads: Grads) -> Row:
    grad_intersection, grad_size, grad_low, grad_high, grad_centre, grad_aspect = grads
    w, h = sides(a)
    dx, dy = b[0] - a[0], b[1] - a[1]
    across, down = common_length(dx, a[2], a[4], b[2], b[4]), common_length(dy, a[3], a[5], b[3], b[5])
    grad_x, grad_w = span_vjp(
        dx, a[2], a[4], b[2], b[4], grad_intersection * down, grad_size * h, grad_low[0], grad_high[0]
    )
    grad_y, grad_h = span_vjp(
        dy, a[3], a[5], b[3], b[5], grad_intersection * across, grad_size * w, grad_low[1], grad_high[1]
    )
    grad_x, grad_y = grad_x + grad_centre[0], grad_y + grad_centre[1]
    by_w, by_h = aspect_vjp(grad_aspect, w, h)
    # An empty box stands at its low side.
    grad_w, grad_h = where(w > 0.0, grad_w + by_w, -0.5 * grad_x), where(h > 0.0, grad_h + by_h, -0.5 * grad_y)
    return frame_vjp((grad_x, grad_y, grad_w, grad_h, cast(0.0, grad_x)), fmt)
