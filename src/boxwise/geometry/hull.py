"""The area of the convex hull of two quads, and its gradient.

Sort the eight corners by x. Of all chains that run through some of them from the first to the last, one half of the
hull is the chain with the most area between it and the x axis; the other half is the same for the mirror image.
Dynamic programming finds that chain by sums and maxima alone. With no test of orientation, collinear and repeated
corners need no case of their own, and a rounding error only ever picks another chain of nearly the same area.
"""

from typing import Any

from boxwise.geometry.boxes import Row, row_sum, zero_row
from boxwise.runtime.primitives import Real, cast, divide, fma, negated, where

Point = Any
"""x and y."""
Points = Any
"""Eight of them."""
Link = Any
"""The end of the best chain found so far to a point: that point, the one before it, and twice the chain's area."""


def _ordered(p: Point, q: Point) -> tuple[Point, Point]:
    px, py = p
    qx, qy = q
    swap = qx < px
    return (where(swap, qx, px), where(swap, qy, py)), (where(swap, px, qx), where(swap, py, qy))


def _merged(p: Point, q: Point, r: Point, s: Point) -> tuple[Point, Point, Point, Point]:
    """Merge p and q, which are in order, with r and s, which are too."""
    p, r = _ordered(p, r)
    q, s = _ordered(q, s)
    q, r = _ordered(q, r)
    return p, q, r, s


def _sorted_corners(quad: Row) -> tuple[Point, Point, Point, Point]:
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    p, q = _ordered((x0, y0), (x1, y1))
    r, s = _ordered((x2, y2), (x3, y3))
    return _merged(p, q, r, s)


def _sorted_points(a: Row, b: Row) -> Points:
    """The corners of both quads from left to right, by Batcher's odd-even merge."""
    a0, a1, a2, a3 = _sorted_corners(a)
    b0, b1, b2, b3 = _sorted_corners(b)
    p0, p2, p4, p6 = _merged(a0, a2, b0, b2)
    p1, p3, p5, p7 = _merged(a1, a3, b1, b3)
    p1, p2 = _ordered(p1, p2)
    p3, p4 = _ordered(p3, p4)
    p5, p6 = _ordered(p5, p6)
    return p0, p1, p2, p3, p4, p5, p6, p7


def _mirrored(quad: Row) -> Row:
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    return x0, negated(y0), x1, negated(y1), x2, negated(y2), x3, negated(y3)


def _extended(link: Link, point: Point) -> Link:
    """The chain that ends in `link`, carried on to `point`."""
    last, _, area = link
    last_x, last_y = last
    x, y = point
    return point, last, fma(x - last_x, y + last_y, area)


def _via(earlier: Link, link: Link) -> Link:
    """The better of `link` and the chain that comes to its point from `earlier`. A tie keeps `link`."""
    point, before, area = link
    _, other, other_area = _extended(earlier, point)
    better = other_area > area
    before = (where(better, other[0], before[0]), where(better, other[1], before[1]))
    return point, before, where(better, other_area, area)


def _best_chains(a: Row, b: Row) -> tuple[Link, Link, Link, Link, Link, Link, Link, Link]:
    """For each corner from left to right, the chain of most area that leads to it from the first."""
    p0, p1, p2, p3, p4, p5, p6, p7 = _sorted_points(a, b)
    c0 = (p0, p0, cast(0.0, p0[0]))
    c1 = _extended(c0, p1)
    c2 = _via(c1, _extended(c0, p2))
    c3 = _via(c2, _via(c1, _extended(c0, p3)))
    c4 = _via(c3, _via(c2, _via(c1, _extended(c0, p4))))
    c5 = _via(c4, _via(c3, _via(c2, _via(c1, _extended(c0, p5)))))
    c6 = _via(c5, _via(c4, _via(c3, _via(c2, _via(c1, _extended(c0, p6))))))
    c7 = _via(c6, _via(c5, _via(c4, _via(c3, _via(c2, _via(c1, _extended(c0, p7)))))))
    return c0, c1, c2, c3, c4, c5, c6, c7


def _half_area(a: Row, b: Row) -> Real:
    _, _, twice = _best_chains(a, b)[7]
    return 0.5 * twice


def hull_area(a: Row, b: Row) -> Real:
    """The area of the hull of two quads, which should lie near the origin."""
    return _half_area(a, b) + _half_area(_mirrored(a), _mirrored(b))


def _at_corners(quad: Row, x: Real, y: Real, for_x: Real, for_y: Real) -> Row:
    """A row with `for_x` and `for_y` at each corner of `quad` that lies at (x, y), and zeros elsewhere."""
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    at0, at1, at2, at3 = (x0 == x) & (y0 == y), (x1 == x) & (y1 == y), (x2 == x) & (y2 == y), (x3 == x) & (y3 == y)
    return (
        where(at0, for_x, 0.0), where(at0, for_y, 0.0), where(at1, for_x, 0.0), where(at1, for_y, 0.0),
        where(at2, for_x, 0.0), where(at2, for_y, 0.0), where(at3, for_x, 0.0), where(at3, for_y, 0.0),
    )  # fmt: skip


Walk = Any
"""A walk back along a chain: the vertex that it looks for, the one that it comes from, and the gradient so far."""


def _step_back(walk: Walk, link: Link, quad: Row) -> Walk:
    """If `link` is the vertex looked for, give its derivatives to the corners of `quad` that lie there, and go on."""
    x, y, after_x, after_y, total = walk
    point, before, _ = link
    before_x, before_y = before
    found = (point[0] == x) & (point[1] == y)
    grad_x, grad_y = where(found, before_y - after_y, 0.0), where(found, after_x - before_x, 0.0)
    return (
        where(found, before_x, x), where(found, before_y, y), where(found, x, after_x), where(found, y, after_y),
        row_sum(total, _at_corners(quad, point[0], point[1], grad_x, grad_y)),
    )  # fmt: skip


def _half_grads(a: Row, b: Row) -> Row:
    """The gradient of twice `_half_area` by `a`, less terms at the chain's two ends that the other half cancels."""
    c0, c1, c2, c3, c4, c5, c6, c7 = _best_chains(a, b)
    x, y = c7[0]
    walk = (x, y, x, y, zero_row(x))
    walk = _step_back(_step_back(_step_back(_step_back(walk, c7, a), c6, a), c5, a), c4, a)
    _, _, _, _, total = _step_back(_step_back(_step_back(_step_back(walk, c3, a), c2, a), c1, a), c0, a)
    return total


def _corners_at(quad: Row, x: Real, y: Real) -> Real:
    one = cast(1.0, x)
    at = _at_corners(quad, x, y, one, one)
    return at[0] + at[2] + at[4] + at[6]


def _share(a: Row, b: Row, x: Real, y: Real, value: Real) -> Real:
    """`value` divided among the corners of both quads that lie at (x, y)."""
    return divide(value, _corners_at(a, x, y) + _corners_at(b, x, y))


def hull_vjp(a: Row, b: Row, grad_area: Real) -> Row:
    """From `hull_area` to the corners of `a`. Corners that coincide share the derivative of their vertex."""
    x0, y0, x1, y1, x2, y2, x3, y3 = a
    twice = row_sum(_half_grads(a, b), _mirrored(_half_grads(_mirrored(a), _mirrored(b))))
    half = 0.5 * grad_area
    share0, share1 = _share(a, b, x0, y0, half), _share(a, b, x1, y1, half)
    share2, share3 = _share(a, b, x2, y2, half), _share(a, b, x3, y3, half)
    return (
        share0 * twice[0], share0 * twice[1], share1 * twice[2], share1 * twice[3],
        share2 * twice[4], share2 * twice[5], share3 * twice[6], share3 * twice[7],
    )  # fmt: skip
