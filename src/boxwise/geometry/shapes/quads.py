"""Quadrilaterals that do not cross themselves, convex or not, as four corners. Always float64.

Two simple polygons share the area −½ Σ sᵢ sⱼ ∫ |y₁ − y₂| dx, times both winding signs: the sum runs over pairs
of edges, on their common range of x, and s is the direction of an edge along x.
"""

from typing import Any

from boxwise.core.formats import QUAD
from boxwise.geometry.boxes import (
    NAN,
    Extent,
    Row,
    corners_of,
    crossings,
    exchange,
    frame_of,
    frame_row,
    heading,
    is_finite,
    length,
    quad_extent,
    signed_area,
    untangled,
)
from boxwise.geometry.grads import aspect_vjp, frame_vjp, over, sign
from boxwise.geometry.rounding import quick_clamp
from boxwise.geometry.shape import Figure, Grads, Triple
from boxwise.runtime.primitives import Flag, Option, Real, absolute, cast, divide, fma, maximum, minimum, where

FIELDS, SOLID, WORTH_SKIPPING = 8, False, True

NOISE = 2.0**-50  # bounds the rounding of the sum, as a share of the region that it covers

Edge = Any
"""From left to right: first x, last x, first y, slope; then the edge's own direction along x."""


def read(row: Row, fmt: Option) -> Figure:
    keep = where(is_finite(row), cast(1.0, row[0]), NAN)
    if fmt != QUAD:
        x, y, w, h, angle = frame_of(row, fmt)
        row = frame_row((x, y, maximum(w, 0.0), maximum(h, 0.0), angle), fmt, row)
    quad = untangled(corners_of(row, fmt))
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    return keep * x0, keep * y0, keep * x1, keep * y1, keep * x2, keep * y2, keep * x3, keep * y3


def size(figure: Figure) -> Real:
    return absolute(signed_area(figure))


def moved(quad: Figure, x: Real, y: Real) -> Figure:
    """The quad with the origin at (x, y)."""
    return quad[0] - x, quad[1] - y, quad[2] - x, quad[3] - y, quad[4] - x, quad[5] - y, quad[6] - x, quad[7] - y


def edge(x0: Real, y0: Real, x1: Real, y1: Real) -> Edge:
    forward = x0 < x1
    slope = divide(y1 - y0, where(x0 == x1, 1.0, x1 - x0))
    return minimum(x0, x1), maximum(x0, x1), where(forward, y0, y1), slope, where(forward, cast(1.0, x0), -1.0)


def between(a: Edge, b: Edge) -> Real:
    """Twice the area between two edges, signed by their directions."""
    start, stop = maximum(a[0], b[0]), minimum(a[1], b[1])
    first = fma(start - a[0], a[3], a[2]) - fma(start - b[0], b[3], b[2])
    last = fma(stop - a[0], a[3], a[2]) - fma(stop - b[0], b[3], b[2])
    gaps = absolute(first) + absolute(last)
    # Edges that cross enclose two triangles in place of a trapezium.
    crossed = first * last < 0.0
    gaps = where(crossed, divide(first * first + last * last, where(crossed, gaps, 1.0)), gaps)
    return where(start < stop, a[4] * b[4] * (stop - start) * gaps, 0.0)


def against(a: Edge, b: Figure) -> Real:
    x0, y0, x1, y1, x2, y2, x3, y3 = b
    total = between(a, edge(x0, y0, x1, y1)) + between(a, edge(x1, y1, x2, y2))
    return total + (between(a, edge(x2, y2, x3, y3)) + between(a, edge(x3, y3, x0, y0)))


def equal(a: Figure, b: Figure) -> Flag:
    first = (a[0] == b[0]) & (a[1] == b[1]) & (a[2] == b[2]) & (a[3] == b[3])
    return first & (a[4] == b[4]) & (a[5] == b[5]) & (a[6] == b[6]) & (a[7] == b[7])


def intersection(a: Figure, b: Figure) -> Real:
    # An origin on the smaller quad keeps it accurate inside a huge one.
    swap = size(a) > size(b)
    x, y = where(swap, b[0], a[0]), where(swap, b[1], a[1])
    first, second = moved(a, x, y), moved(b, x, y)
    x0, y0, x1, y1, x2, y2, x3, y3 = first
    total = against(edge(x0, y0, x1, y1), second) + against(edge(x1, y1, x2, y2), second)
    total += against(edge(x2, y2, x3, y3), second) + against(edge(x3, y3, x0, y0), second)
    area = where((signed_area(a) > 0.0) == (signed_area(b) > 0.0), -0.25 * total, 0.25 * total)

    a_left, a_top, a_right, a_bottom = quad_extent(first)
    b_left, b_top, b_right, b_bottom = quad_extent(second)
    across = minimum(a_right, b_right) - maximum(a_left, b_left)
    down = maximum(a_bottom, b_bottom) - minimum(a_top, b_top)
    meet = (area > NOISE * across * down) & (a_top < b_bottom) & (b_top < a_bottom)
    return where(equal(a, b), size(a), where(meet, area, 0.0))


def envelope(figure: Figure) -> Extent:
    return quad_extent(figure)


def offset(a: Figure, b: Figure) -> Triple:
    dx = 0.25 * ((b[0] - a[0]) + (b[2] - a[2]) + (b[4] - a[4]) + (b[6] - a[6]))
    dy = 0.25 * ((b[1] - a[1]) + (b[3] - a[3]) + (b[5] - a[5]) + (b[7] - a[7]))
    return dx, dy, cast(0.0, dx)


def reach(figure: Figure) -> tuple[Triple, Triple]:
    quad = moved(figure, figure[0], figure[1])
    x, y = 0.25 * (quad[2] + quad[4] + quad[6]), 0.25 * (quad[3] + quad[5] + quad[7])
    left, top, right, bottom = quad_extent(quad)
    zero = cast(0.0, x)
    return (left - x, top - y, zero), (right - x, bottom - y, zero)


def midlines(figure: Figure) -> tuple[Real, Real, Real, Real]:
    """The sum of edges 01 and 32 as vectors, then that of edges 12 and 03."""
    x0, y0, x1, y1, x2, y2, x3, y3 = figure
    return (x1 - x0) + (x2 - x3), (y1 - y0) + (y2 - y3), (x2 - x1) + (x3 - x0), (y2 - y1) + (y3 - y0)


def sides(figure: Figure) -> tuple[Real, Real]:
    ux, uy, vx, vy = midlines(figure)
    return length(ux, uy), length(vx, vy)


def crossing(u0: Real, t0: Real, u1: Real, t1: Real) -> tuple[Real, Real]:
    """An edge of B from (t0, u0) to (t1, u1) leads the line u = 0 into B, or out, from some t on.

    Returns ∫ (1 − t) dt and ∫ t dt over the part of [0, 1] past that point, signed likewise.
    """
    t = quick_clamp(t0 + (t1 - t0) * over(u0, u0 - u1), 0.0, 1.0)
    half = 0.25 * (sign(u0) - sign(u1))
    return half * (1.0 - t) * (1.0 - t), half * (1.0 - t * t)


def edge_vjp(x0: Real, y0: Real, x1: Real, y1: Real, b: Figure, grad_intersection: Real, grad_size: Real) -> Extent:
    """The derivatives by both ends of an edge of a quad that runs clockwise, as B does."""
    dx, dy, q = x1 - x0, y1 - y0, moved(b, x0, y0)
    square = dx * dx + dy * dy
    u0, t0 = dx * q[1] - dy * q[0], over(dx * q[0] + dy * q[1], square)
    u1, t1 = dx * q[3] - dy * q[2], over(dx * q[2] + dy * q[3], square)
    u2, t2 = dx * q[5] - dy * q[4], over(dx * q[4] + dy * q[5], square)
    u3, t3 = dx * q[7] - dy * q[6], over(dx * q[6] + dy * q[7], square)
    c0, c1, c2, c3 = (
        crossing(u0, t0, u1, t1),
        crossing(u1, t1, u2, t2),
        crossing(u2, t2, u3, t3),
        crossing(u3, t3, u0, t0),
    )
    first = grad_intersection * (c0[0] + c1[0] + c2[0] + c3[0]) + 0.5 * grad_size
    last = grad_intersection * (c0[1] + c1[1] + c2[1] + c3[1]) + 0.5 * grad_size
    return first * dy, -first * dx, last * dy, -last * dx


def extreme_vjp(extreme: Real, grad_extreme: Real, values: Extent) -> Extent:
    """The corners that tie for an extreme share its derivative."""
    one = cast(1.0, extreme)
    a, b = where(values[0] == extreme, one, 0.0), where(values[1] == extreme, one, 0.0)
    c, d = where(values[2] == extreme, one, 0.0), where(values[3] == extreme, one, 0.0)
    share = over(grad_extreme, a + b + c + d)
    return a * share, b * share, c * share, d * share


def axis_vjp(
    values: Extent, low: Real, high: Real, grad_low: Real, grad_high: Real, grad_centre: Real, u: Real, v: Real
) -> Extent:
    """Along one axis, from the envelope, the centre and the two midlines (u and v) to the four corners."""
    a, b, each = extreme_vjp(low, grad_low, values), extreme_vjp(high, grad_high, values), 0.25 * grad_centre
    return (
        a[0] + b[0] + each - u - v,
        a[1] + b[1] + each + u - v,
        a[2] + b[2] + each + u + v,
        a[3] + b[3] + each - u + v,
    )


def corner_grads(a: Figure, b: Figure, grads: Grads) -> Figure:
    grad_intersection, grad_size, grad_low, grad_high, grad_centre, grad_aspect = grads
    x0, y0, x1, y1, x2, y2, x3, y3 = a
    winding = sign(signed_area(a))
    grad_intersection, grad_size = grad_intersection * winding * sign(signed_area(b)), grad_size * winding
    e0, e1 = (
        edge_vjp(x0, y0, x1, y1, b, grad_intersection, grad_size),
        edge_vjp(x1, y1, x2, y2, b, grad_intersection, grad_size),
    )
    e2, e3 = (
        edge_vjp(x2, y2, x3, y3, b, grad_intersection, grad_size),
        edge_vjp(x3, y3, x0, y0, b, grad_intersection, grad_size),
    )

    ux, uy, vx, vy = midlines(a)
    w, h = sides(a)
    grad_w, grad_h = aspect_vjp(grad_aspect, w, h)
    grad_w, grad_h = over(grad_w, w), over(grad_h, h)
    left, top, right, bottom = quad_extent(a)
    x = axis_vjp((x0, x1, x2, x3), left, right, grad_low[0], grad_high[0], grad_centre[0], grad_w * ux, grad_h * vx)
    y = axis_vjp((y0, y1, y2, y3), top, bottom, grad_low[1], grad_high[1], grad_centre[1], grad_w * uy, grad_h * vy)
    return (
        e3[2] + e0[0] + x[0], e3[3] + e0[1] + y[0], e0[2] + e1[0] + x[1], e0[3] + e1[1] + y[1],
        e1[2] + e2[0] + x[2], e1[3] + e2[1] + y[2], e2[2] + e3[0] + x[3], e2[3] + e3[1] + y[3],
    )  # fmt: skip


def vjp(row: Row, fmt: Option, a: Figure, b: Figure, grads: Grads) -> Row:
    row_grads = corner_grads(a, b, grads)
    if fmt == QUAD:
        middle, last = crossings(row)
        row_grads = exchange(row_grads, middle, last)
    else:
        frame = frame_of(row, fmt)
        w, h = maximum(frame[2], 0.0), maximum(frame[3], 0.0)
        cos, sin = heading(frame[4], fmt)
        ux, uy, vx, vy = midlines(row_grads)
        row_grads = frame_vjp(
            (
                row_grads[0] + row_grads[2] + row_grads[4] + row_grads[6],
                row_grads[1] + row_grads[3] + row_grads[5] + row_grads[7],
                where(w > 0.0, 0.5 * (ux * cos + uy * sin), 0.0),
                where(h > 0.0, 0.5 * (vy * cos - vx * sin), 0.0),
                0.5 * (w * (uy * cos - ux * sin) - h * (vx * cos + vy * sin)),
            ),
            fmt,
        )
    return row_grads
