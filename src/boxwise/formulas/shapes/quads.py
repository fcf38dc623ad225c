"""Quadrilaterals that do not cross themselves, convex or not, as four corners. Always float64.

Two simple polygons share the area −½ Σ sᵢ sⱼ ∫ |y₁ − y₂| dx, times both winding signs: the sum runs over pairs
of edges, on their common range of x, and s is the direction of an edge along x.
"""

from typing import Any

from boxwise.core.formats import QUAD
from boxwise.formulas.boxes import (
    NAN,
    Extent,
    Row,
    corners_of,
    frame_of,
    is_finite,
    quad_extent,
    signed_area,
    untangled,
)
from boxwise.formulas.primitives import Flag, Option, Real, absolute, divide, fma, like, maximum, minimum, sqrt, where
from boxwise.formulas.shape import Figure, Triple

FIELDS, SOLID, WORTH_SKIPPING = 8, False, True

NOISE = 2.0**-50  # bounds the rounding of the sum, as a share of the region that it covers

Edge = Any
"""From left to right: first x, last x, first y, slope; then the edge's own direction along x."""


def read(row: Row, fmt: Option) -> Figure:
    quad = untangled(corners_of(row, fmt))
    keep = like(1.0, row[0])
    if fmt != QUAD:
        frame = frame_of(row, fmt)
        keep = where((frame[2] > 0.0) & (frame[3] > 0.0), keep, 0.0)
    keep = where(is_finite(row), keep, NAN)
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
    return minimum(x0, x1), maximum(x0, x1), where(forward, y0, y1), slope, where(forward, like(1.0, x0), -1.0)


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


def shared(a: Figure, b: Figure) -> Real:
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
    return dx, dy, like(0.0, dx)


def reach(figure: Figure) -> tuple[Triple, Triple]:
    quad = moved(figure, figure[0], figure[1])
    x, y = 0.25 * (quad[2] + quad[4] + quad[6]), 0.25 * (quad[3] + quad[5] + quad[7])
    left, top, right, bottom = quad_extent(quad)
    zero = like(0.0, x)
    return (left - x, top - y, zero), (right - x, bottom - y, zero)


def midlines(figure: Figure) -> tuple[Real, Real, Real, Real]:
    """The sum of edges 01 and 32 as vectors, then that of edges 12 and 03."""
    x0, y0, x1, y1, x2, y2, x3, y3 = figure
    return (x1 - x0) + (x2 - x3), (y1 - y0) + (y2 - y3), (x2 - x1) + (x3 - x0), (y2 - y1) + (y3 - y0)


def sides(figure: Figure) -> tuple[Real, Real]:
    ux, uy, vx, vy = midlines(figure)
    return sqrt(ux * ux + uy * uy), sqrt(vx * vx + vy * vy)
