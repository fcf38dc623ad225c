"""Upright boxes, as an origin and four sides measured from it.

The origin is whichever point the format stores, so that no side is rounded before two boxes meet.
"""

from boxwise.core.formats import CXCYWH, XYWH
from boxwise.formulas.boxes import NAN, Extent, Row, extent_of, is_finite
from boxwise.formulas.primitives import Option, Real, like, maximum, minimum, where
from boxwise.formulas.shape import Figure, Pulls, Triple
from boxwise.formulas.slopes import aspect_slopes, pull_frame, within

FIELDS, SOLID, WORTH_SKIPPING = 6, False, False


def read(row: Row, fmt: Option) -> Figure:
    zero = like(0.0, row[0])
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


def shared(a: Figure, b: Figure) -> Real:
    return common_length(b[0] - a[0], a[2], a[4], b[2], b[4]) * common_length(b[1] - a[1], a[3], a[5], b[3], b[5])


def envelope(figure: Figure) -> Extent:
    x, y = figure[0], figure[1]
    return x + figure[2], y + figure[3], x + figure[4], y + figure[5]


def offset(a: Figure, b: Figure) -> Triple:
    dx = (b[0] - a[0]) + 0.5 * ((b[2] - a[2]) + (b[4] - a[4]))
    dy = (b[1] - a[1]) + 0.5 * ((b[3] - a[3]) + (b[5] - a[5]))
    return dx, dy, like(0.0, dx)


def sides(figure: Figure) -> tuple[Real, Real]:
    return figure[4] - figure[2], figure[5] - figure[3]


def reach(figure: Figure) -> tuple[Triple, Triple]:
    w, h = sides(figure)
    zero = like(0.0, w)
    return (-0.5 * w, -0.5 * h, zero), (0.5 * w, 0.5 * h, zero)


def pull_span(
    shift: Real, a_low: Real, a_high: Real, b_low: Real, b_high: Real,
    on_common: Real, on_length: Real, on_low: Real, on_high: Real,
) -> tuple[Real, Real]:  # fmt: skip
    """The derivatives by the centre and the length of the first of two spans."""
    high = on_common * within(a_high, shift + b_low, shift + b_high) + on_length + on_high
    low = on_low - (on_common * within(a_low, shift + b_low, shift + b_high) + on_length)
    return high + low, 0.5 * (high - low)


def pull(row: Row, fmt: Option, a: Figure, b: Figure, pulls: Pulls) -> Row:
    on_shared, on_size, on_low, on_high, on_centre, on_aspect = pulls
    w, h = sides(a)
    dx, dy = b[0] - a[0], b[1] - a[1]
    across, down = common_length(dx, a[2], a[4], b[2], b[4]), common_length(dy, a[3], a[5], b[3], b[5])
    on_x, on_w = pull_span(dx, a[2], a[4], b[2], b[4], on_shared * down, on_size * h, on_low[0], on_high[0])
    on_y, on_h = pull_span(dy, a[3], a[5], b[3], b[5], on_shared * across, on_size * w, on_low[1], on_high[1])
    on_x, on_y = on_x + on_centre[0], on_y + on_centre[1]
    by_w, by_h = aspect_slopes(on_aspect, w, h)
    # An empty box stands at its low side.
    on_w, on_h = where(w > 0.0, on_w + by_w, -0.5 * on_x), where(h > 0.0, on_h + by_h, -0.5 * on_y)
    return pull_frame((on_x, on_y, on_w, on_h, like(0.0, on_x)), fmt)
