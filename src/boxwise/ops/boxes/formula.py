"""Convert, measure, clip and normalise one box."""

from typing import Any

from boxwise.core.formats import BOX3D, CXCYWH, OBB, QUAD, XYWH
from boxwise.geometry.angles import normalized, quarter_turn, rounded_le90, wrap
from boxwise.geometry.boxes import (
    NAN,
    Frame,
    Row,
    change_unit,
    corners_of,
    extent_of,
    extent_row,
    frame_of,
    frame_row,
    is_finite,
    length,
    quad_extent,
    row_like,
    signed_area,
    untangled,
    wide_row,
)
from boxwise.geometry.rounding import at_least, at_most
from boxwise.runtime.primitives import Option, Real, absolute, arctan2, cast, divide, where, wide

Size = Any
"""An image's height and width."""
Numbers = Any
"""A tuple of float64 that is the same for a whole call."""
_Fit = Any
"""A rectangle as its area, the direction of its width, its width and height, and its centre."""

_AREA = 0

# Within one degree, and the rounding of one degree to float32 radians.
_UPRIGHT_WITHIN = (1 + 1e-5) / 90


def _fit_along(quad: Row, dx: Real, dy: Real) -> _Fit:
    """The smallest rectangle around a quad that has a side along (dx, dy)."""
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    side = length(dx, dy)
    cos, sin = where(side > 0.0, divide(dx, side), 1.0), where(side > 0.0, divide(dy, side), 0.0)
    x1, y1, x2, y2, x3, y3 = x1 - x0, y1 - y0, x2 - x0, y2 - y0, x3 - x0, y3 - y0
    zero = cast(0.0, x0)
    turned = (
        zero, zero, x1 * cos + y1 * sin, y1 * cos - x1 * sin,
        x2 * cos + y2 * sin, y2 * cos - x2 * sin, x3 * cos + y3 * sin, y3 * cos - x3 * sin,
    )  # fmt: skip
    left, top, right, bottom = quad_extent(turned)
    w, h, u, v = right - left, bottom - top, 0.5 * (left + right), 0.5 * (top + bottom)
    return w * h, cos, sin, w, h, x0 + (u * cos - v * sin), y0 + (u * sin + v * cos)


def smaller(a: _Fit, b: _Fit) -> _Fit:
    second = b[_AREA] < a[_AREA]
    return (
        where(second, b[0], a[0]), where(second, b[1], a[1]), where(second, b[2], a[2]), where(second, b[3], a[3]),
        where(second, b[4], a[4]), where(second, b[5], a[5]), where(second, b[6], a[6]),
    )  # fmt: skip


def least_rectangle(quad: Row) -> Frame:
    """The rectangle of least area around four points: one of its sides runs through two of them."""
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    best = smaller(_fit_along(quad, x1 - x0, y1 - y0), _fit_along(quad, x2 - x1, y2 - y1))
    best = smaller(best, smaller(_fit_along(quad, x3 - x2, y3 - y2), _fit_along(quad, x0 - x3, y0 - y3)))
    best = smaller(best, smaller(_fit_along(quad, x2 - x0, y2 - y0), _fit_along(quad, x3 - x1, y3 - y1)))
    _, cos, sin, w, h, x, y = best
    spoilt = where(is_finite(quad), cast(0.0, x0), NAN)
    return x + spoilt, y + spoilt, w + spoilt, h + spoilt, arctan2(sin, cos) + spoilt


def without_negative_sides(row: Row, fmt: Option) -> Row:
    """An empty rectangle with a side of zero instead, since corners in the wrong order would still enclose an area."""
    a, b, c, d, e, f, g, h = row
    zero = cast(0.0, a)
    if fmt < XYWH:
        c, d = at_least(c, a), at_least(d, b)
    elif fmt == BOX3D:
        d, e = at_least(d, zero), at_least(e, zero)
    else:
        c, d = at_least(c, zero), at_least(d, zero)
    return a, b, c, d, e, f, g, h


def convert(row: Row, _anchor: Row, _size: Size, _numbers: Numbers, src: Option, dst: Option) -> Row:
    box = wide_row(row)
    if src == dst:
        result = box
    elif dst == QUAD:
        result = corners_of(without_negative_sides(box, src), src)
    elif (dst < OBB) & ((src >= OBB) | (dst < XYWH) | (src < XYWH)):
        if (src >= OBB) & (src != QUAD):  # an upright box stays inverted, and so empty
            box = without_negative_sides(box, src)
        result = extent_row(extent_of(box, src), dst)
    elif src == QUAD:
        x, y, w, h, angle = least_rectangle(box)
        result = frame_row(rounded_le90((x, y, w, h, change_unit(angle, OBB, dst)), dst, row[0]), dst, box)
    else:
        x, y, w, h, angle = frame_of(box, src)
        result = frame_row((x, y, w, h, change_unit(angle, src, dst)), dst, box)
    return row_like(result, row[0])


def area(row: Row, _anchor: Row, _size: Size, _numbers: Numbers, fmt: Option) -> Row:
    if fmt == QUAD:
        value = cast(absolute(signed_area(untangled(wide_row(row)))), row[0])
    else:
        _, _, w, h, _ = frame_of(row, fmt)
        value = where((w > 0.0) & (h > 0.0), w * h, 0.0)
    value = where(is_finite(row), value, NAN)
    return value, value, value, value, value, value, value, value


def _confine(value: Real, limit: Real) -> Real:
    """Clamp into [0, limit]; NaN stays NaN."""
    return where(value < 0.0, 0.0, at_most(value, limit))


def _confine_span(centre: Real, span: Real, limit: Real) -> tuple[Real, Real]:
    """Clip a span, which keeps its very numbers if it already fits."""
    start, stop = centre - 0.5 * span, centre + 0.5 * span
    low, high = _confine(start, limit), _confine(stop, limit)
    fits = (low == start) & (high == stop)
    return where(fits, centre, 0.5 * (low + high)), where(fits, span, high - low)


def clip(row: Row, _anchor: Row, size: Size, _numbers: Numbers, fmt: Option) -> Row:
    height, width = size
    if fmt < CXCYWH:
        left, top, right, bottom = extent_of(row, fmt)
        new_left, new_top = _confine(left, width), _confine(top, height)
        new_right, new_bottom = _confine(right, width), _confine(bottom, height)
        result = extent_row((new_left, new_top, new_right, new_bottom), fmt)
        if fmt == XYWH:  # a side that was not cut keeps its very number
            w = where((new_left == left) & (new_right == right), row[2], result[2])
            h = where((new_top == top) & (new_bottom == bottom), row[3], result[3])
            result = (new_left, new_top, w, h, result[4], result[5], result[6], result[7])
    else:
        x, y, w, h, angle = frame_of(row, fmt)
        quarter = quarter_turn(fmt, angle)
        tilt, on_end = wrap(wide(angle), 0.0 * quarter, -0.5 * quarter, quarter)
        new_x, across = _confine_span(x, where(on_end, h, w), width)
        new_y, down = _confine_span(y, where(on_end, w, h), height)
        upright = absolute(tilt) <= quarter * _UPRIGHT_WITHIN
        x, y = where(upright, new_x, x), where(upright, new_y, y)
        w, h = where(upright, where(on_end, down, across), w), where(upright, where(on_end, across, down), h)
        result = frame_row((x, y, w, h, angle), fmt, row)
    return result


def normalize_angle(row: Row, _anchor: Row, _size: Size, _numbers: Numbers, fmt: Option, rule: Option) -> Row:
    return frame_row(normalized(frame_of(row, fmt), fmt, rule, True), fmt, row)
