"""Quadrilaterals that do not cross themselves, convex or not, as four corners. Always float64.

Two simple polygons intersect in the area −½ Σ sᵢ sⱼ ∫ |y₁ − y₂| dx, times both winding signs: the sum runs over pairs
of edges, on their common range of x, and s is the direction of an edge along x.

GIoU encloses a pair in its convex hull.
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
    is_convex,
    is_finite,
    length,
    quad_extent,
    row_sum,
    same_rows,
    signed_area,
    untangled,
)
from boxwise.geometry.containment import in_quad
from boxwise.geometry.grads import aspect_vjp, frame_vjp, over, sign
from boxwise.geometry.hull import hull_area, hull_vjp
from boxwise.geometry.quad_moments import quad_moments, quad_moments_vjp
from boxwise.geometry.rounding import quick_clamp
from boxwise.geometry.shape import Figure, Grads, MomentGrads, Triple
from boxwise.runtime.primitives import Flag, Option, Real, absolute, cast, divide, fma, maximum, minimum, where

FIELDS, SOLID, WORTH_SKIPPING = 8, False, True

NOISE = 2.0**-50  # bounds the rounding of the sum, as a share of the region that it covers

Edge = Any
"""From left to right: first x, last x, first y, slope; then the edge's own direction along x."""
Pair = Any
"""A value for each of x and y."""
PerCorner = Any
"""A value for each of the four corners."""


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
    a_start, a_stop, a_y, a_slope, a_direction = a
    b_start, b_stop, b_y, b_slope, b_direction = b
    start, stop = maximum(a_start, b_start), minimum(a_stop, b_stop)
    first = fma(start - a_start, a_slope, a_y) - fma(start - b_start, b_slope, b_y)
    last = fma(stop - a_start, a_slope, a_y) - fma(stop - b_start, b_slope, b_y)
    gaps = absolute(first) + absolute(last)
    # Edges that cross enclose two triangles in place of a trapezium.
    crossed = first * last < 0.0
    gaps = where(crossed, divide(first * first + last * last, where(crossed, gaps, 1.0)), gaps)
    return where(start < stop, a_direction * b_direction * (stop - start) * gaps, 0.0)


def against(a: Edge, b: Figure) -> Real:
    x0, y0, x1, y1, x2, y2, x3, y3 = b
    total = between(a, edge(x0, y0, x1, y1)) + between(a, edge(x1, y1, x2, y2))
    return total + (between(a, edge(x2, y2, x3, y3)) + between(a, edge(x3, y3, x0, y0)))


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
    return where(same_rows(a, b), size(a), where(meet, area, 0.0))


def is_own_hull(a: Figure, b: Figure) -> Flag:
    """Whether the two are one convex quad, which is then both their intersection and their hull."""
    return same_rows(a, b) & is_convex(a)


def enclosure(a: Figure, b: Figure) -> Real:
    return where(is_own_hull(a, b), size(a), hull_area(moved(a, a[0], a[1]), moved(b, a[0], a[1])))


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


def centred(figure: Figure) -> Figure:
    """The quad with the origin at the mean of its corners."""
    quad = moved(figure, figure[0], figure[1])
    return moved(quad, 0.25 * (quad[2] + quad[4] + quad[6]), 0.25 * (quad[3] + quad[5] + quad[7]))


def moments(figure: Figure) -> Figure:
    return quad_moments(centred(figure))


def contains(figure: Figure, point: Triple, margin: Real, closed: Option) -> Flag:
    return in_quad(point[0], point[1], figure, margin, closed)


def crossing(u0: Real, t0: Real, u1: Real, t1: Real) -> tuple[Real, Real]:
    """An edge of B from (t0, u0) to (t1, u1) leads the line u = 0 into B, or out, from some t on.

    Returns ∫ (1 − t) dt and ∫ t dt over the part of [0, 1] past that point, signed likewise.
    """
    t = quick_clamp(t0 + (t1 - t0) * over(u0, u0 - u1), 0.0, 1.0)
    half = 0.25 * (sign(u0) - sign(u1))
    return half * (1.0 - t) * (1.0 - t), half * (1.0 - t * t)


def edge_vjp(
    x0: Real, y0: Real, x1: Real, y1: Real, b: Figure, grad_intersection: Real, grad_size: Real
) -> tuple[Pair, Pair]:
    """The derivatives by the start and by the end of an edge of a quad that runs clockwise, as B does."""
    dx, dy, q = x1 - x0, y1 - y0, moved(b, x0, y0)
    square = dx * dx + dy * dy
    u0, t0 = dx * q[1] - dy * q[0], over(dx * q[0] + dy * q[1], square)
    u1, t1 = dx * q[3] - dy * q[2], over(dx * q[2] + dy * q[3], square)
    u2, t2 = dx * q[5] - dy * q[4], over(dx * q[4] + dy * q[5], square)
    u3, t3 = dx * q[7] - dy * q[6], over(dx * q[6] + dy * q[7], square)
    start0, end0 = crossing(u0, t0, u1, t1)
    start1, end1 = crossing(u1, t1, u2, t2)
    start2, end2 = crossing(u2, t2, u3, t3)
    start3, end3 = crossing(u3, t3, u0, t0)
    start = grad_intersection * (start0 + start1 + start2 + start3) + 0.5 * grad_size
    end = grad_intersection * (end0 + end1 + end2 + end3) + 0.5 * grad_size
    return (start * dy, -start * dx), (end * dy, -end * dx)


def area_vjp(a: Figure, b: Figure, grad_intersection: Real, grad_size: Real) -> Row:
    """From the intersection and A's own area to A's corners, each of which ends one edge and starts the next."""
    x0, y0, x1, y1, x2, y2, x3, y3 = a
    winding = sign(signed_area(a))
    grad_intersection, grad_size = grad_intersection * winding * sign(signed_area(b)), grad_size * winding
    from0, to1 = edge_vjp(x0, y0, x1, y1, b, grad_intersection, grad_size)
    from1, to2 = edge_vjp(x1, y1, x2, y2, b, grad_intersection, grad_size)
    from2, to3 = edge_vjp(x2, y2, x3, y3, b, grad_intersection, grad_size)
    from3, to0 = edge_vjp(x3, y3, x0, y0, b, grad_intersection, grad_size)
    return (
        to0[0] + from0[0], to0[1] + from0[1], to1[0] + from1[0], to1[1] + from1[1],
        to2[0] + from2[0], to2[1] + from2[1], to3[0] + from3[0], to3[1] + from3[1],
    )  # fmt: skip


def extreme_vjp(extreme: Real, grad_extreme: Real, values: PerCorner) -> PerCorner:
    """The corners that tie for an extreme share its derivative."""
    one = cast(1.0, extreme)
    a, b = where(values[0] == extreme, one, 0.0), where(values[1] == extreme, one, 0.0)
    c, d = where(values[2] == extreme, one, 0.0), where(values[3] == extreme, one, 0.0)
    share = over(grad_extreme, a + b + c + d)
    return a * share, b * share, c * share, d * share


def axis_vjp(
    values: PerCorner, low: Real, high: Real, grad_low: Real, grad_high: Real, grad_centre: Real, u: Real, v: Real
) -> PerCorner:
    """Along one axis, from the envelope, the centre and the two midlines (u and v) to the four corners."""
    low0, low1, low2, low3 = extreme_vjp(low, grad_low, values)
    high0, high1, high2, high3 = extreme_vjp(high, grad_high, values)
    each = 0.25 * grad_centre
    return (
        low0 + high0 + each - u - v,
        low1 + high1 + each + u - v,
        low2 + high2 + each + u + v,
        low3 + high3 + each - u + v,
    )


def corners_vjp(row: Row, fmt: Option, corner_grads: Row) -> Row:
    """From the corners of a figure to the stored numbers `row` that it was read from."""
    if fmt == QUAD:
        middle, last = crossings(row)
        row_grads = exchange(corner_grads, middle, last)
    else:
        _, _, w, h, angle = frame_of(row, fmt)
        w, h = maximum(w, 0.0), maximum(h, 0.0)
        cos, sin = heading(angle, fmt)
        ux, uy, vx, vy = midlines(corner_grads)
        grad_x = corner_grads[0] + corner_grads[2] + corner_grads[4] + corner_grads[6]
        grad_y = corner_grads[1] + corner_grads[3] + corner_grads[5] + corner_grads[7]
        grad_w = where(w > 0.0, 0.5 * (ux * cos + uy * sin), 0.0)
        grad_h = where(h > 0.0, 0.5 * (vy * cos - vx * sin), 0.0)
        grad_angle = 0.5 * (w * (uy * cos - ux * sin) - h * (vx * cos + vy * sin))
        row_grads = frame_vjp((grad_x, grad_y, grad_w, grad_h, grad_angle), fmt)
    return row_grads


def vjp(row: Row, fmt: Option, a: Figure, b: Figure, grads: Grads) -> Row:
    grad_intersection, grad_size, grad_low, grad_high, grad_centre, grad_aspect = grads
    x0, y0, x1, y1, x2, y2, x3, y3 = a
    of_areas = area_vjp(a, b, grad_intersection, grad_size)
    ux, uy, vx, vy = midlines(a)
    w, h = sides(a)
    grad_w, grad_h = aspect_vjp(grad_aspect, w, h)
    grad_w, grad_h = over(grad_w, w), over(grad_h, h)
    left, top, right, bottom = quad_extent(a)
    x = axis_vjp((x0, x1, x2, x3), left, right, grad_low[0], grad_high[0], grad_centre[0], grad_w * ux, grad_h * vx)
    y = axis_vjp((y0, y1, y2, y3), top, bottom, grad_low[1], grad_high[1], grad_centre[1], grad_w * uy, grad_h * vy)
    return corners_vjp(row, fmt, row_sum(of_areas, (x[0], y[0], x[1], y[1], x[2], y[2], x[3], y[3])))


def moments_vjp(row: Row, fmt: Option, figure: Figure, grads: MomentGrads) -> Row:
    return corners_vjp(row, fmt, quad_moments_vjp(centred(figure), grads))


def giou_vjp(
    row: Row, fmt: Option, a: Figure, b: Figure, grad_intersection: Real, grad_size: Real, grad_enclosure: Real
) -> Row:
    # Where the hull is the intersection, one formula serves both, so that their derivatives cancel exactly.
    same = is_own_hull(a, b)
    of_areas = area_vjp(a, b, grad_intersection + where(same, grad_enclosure, 0.0), grad_size)
    of_hull = hull_vjp(moved(a, a[0], a[1]), moved(b, a[0], a[1]), where(same, 0.0, grad_enclosure))
    return corners_vjp(row, fmt, row_sum(of_areas, of_hull))
