"""Rotated rectangles, as centre, half sides, cosine and sine.

Clamping a closed curve into a rectangle keeps exactly the area that the two share. So the overlap is the area
inside the outline of box A, once that is clamped into box B: the quadrilateral of the four clamped corners, plus
what each clamped edge bulges beyond its chord. There is no vertex list, no sort and no inside test:
a rounding error moves the answer a little and never changes its case.
"""

from boxwise.geometry.boxes import NAN, Extent, Frame, Row, frame_of, half_reach, heading, is_finite
from boxwise.geometry.grads import aspect_vjp, frame_vjp, over, sign, within
from boxwise.geometry.rounding import quick_clamp
from boxwise.geometry.shape import Figure, Grads, Triple
from boxwise.runtime.primitives import (
    Option,
    Real,
    absolute,
    cast,
    fma,
    maximum,
    minimum,
    negated,
    reciprocal,
    saturate,
    where,
)

FIELDS, SOLID, WORTH_SKIPPING = 6, False, True

MARGIN = 1 + 2.0**-20  # covers the rounding of an envelope's reach


def read(row: Row, fmt: Option) -> Figure:
    x, y, w, h, angle = frame_of(row, fmt)
    cos, sin = heading(angle, fmt)
    zero = cast(0.0, x)
    spoilt = where(is_finite(row), zero, NAN)
    return x, y, 0.5 * maximum(w, 0.0) + spoilt, 0.5 * maximum(h, 0.0) + spoilt, cos, sin, zero, zero


def size(figure: Figure) -> Real:
    return 4.0 * (figure[2] * figure[3])


def turn(a: Figure, b: Figure) -> tuple[Real, Real]:
    """The cosine and sine of A's angle, measured from B's."""
    sin = a[5] * b[4] - a[4] * b[5]  # not fused, so that parallel boxes give exactly 0
    cos = fma(a[4], b[4], a[5] * b[5])
    return where((sin == 0.0) & (cos > 0.0), 1.0, cos), sin


def along_axes(x: Real, y: Real, cos: Real, sin: Real) -> tuple[Real, Real]:
    return fma(x, cos, y * sin), fma(y, cos, negated(x * sin))


def bulge(x: Real, y: Real, per_dx: Real, per_dy: Real, box: Extent) -> Real:
    """The area between a clamped edge and its chord, in units of |dx · dy| / 4. It runs from (-x, -y) by (dx, dy).

    As the edge runs from 0 to 1, the clamped x moves between x0 and x1, and the clamped y between y0 and y1.
    The area follows from how much of the one span comes before how much of the other.
    """
    x0, x1 = saturate(fma(box[0], per_dx, x * per_dx)), saturate(fma(box[2], per_dx, x * per_dx))
    y0, y1 = saturate(fma(box[1], per_dy, y * per_dy)), saturate(fma(box[3], per_dy, y * per_dy))
    a, b, c, d = y1 - x0, x0 - y0, x1 - y1, y0 - x1
    return fma(a, absolute(a), fma(b, absolute(b), fma(c, absolute(c), d * absolute(d))))


def clamped_span(half: Real, low: Real, high: Real) -> Real:
    return quick_clamp(half, low, high) - quick_clamp(negated(half), low, high)


def intersection(a: Figure, b: Figure) -> Real:
    # Walking the smaller box keeps a tiny box accurate inside a huge one. From here on, that one is A.
    swap = size(a) > size(b)
    aw, ah = where(swap, b[2], a[2]), where(swap, b[3], a[3])
    bw, bh = where(swap, a[2], b[2]), where(swap, a[3], b[3])
    cos, sin = turn(a, b)
    sin = where(swap, negated(sin), sin)
    # B's centre along its own axes, from A's. Both boxes are symmetric, so the sign does not matter.
    x, y = along_axes(b[0] - a[0], b[1] - a[1], where(swap, a[4], b[4]), where(swap, a[5], b[5]))
    left, top, right, bottom = x - bw, y - bh, x + bw, y + bh

    # A's corners are ±p and ±q.
    px, py = fma(aw, cos, negated(ah * sin)), fma(aw, sin, ah * cos)
    qx, qy = fma(aw, cos, ah * sin), fma(aw, sin, negated(ah * cos))
    twice = clamped_span(px, left, right) * clamped_span(qy, top, bottom)
    twice = fma(clamped_span(py, top, bottom), clamped_span(qx, left, right), negated(twice))

    # Two edges start at -p. The other two do as well, once B is turned half way round A's centre.
    box, turned = (left, top, right, bottom), (negated(right), negated(bottom), negated(left), negated(top))
    tilt = 2.0 * cos * sin  # where it is 0 the bulges are finite nonsense, and count for nothing
    per_w, per_h = reciprocal(aw * tilt), reciprocal(ah * tilt)
    per_dx, per_dy = per_w * sin, per_w * cos
    along_w = bulge(px, py, per_dx, per_dy, box) + bulge(px, py, per_dx, per_dy, turned)
    per_dx, per_dy = negated(per_h * cos), per_h * sin
    along_h = bulge(px, py, per_dx, per_dy, box) + bulge(px, py, per_dx, per_dy, turned)
    twice = fma(absolute(aw * tilt), aw * along_w, fma(absolute(ah * tilt), negated(ah * along_h), twice))

    # A separating axis makes disjoint boxes exactly 0; containment makes a box's overlap with itself exact.
    c, s = absolute(cos), absolute(sin)
    reach_x, reach_y = maximum(absolute(px), absolute(qx)), maximum(absolute(py), absolute(qy))
    u, v = along_axes(x, y, cos, sin)
    x, y = absolute(x) - bw, absolute(y) - bh
    u, v = absolute(u) - aw - fma(bw, c, bh * s), absolute(v) - ah - fma(bw, s, bh * c)
    inside = maximum(x + reach_x, y + reach_y) <= 0.0
    meet = maximum(maximum(x - reach_x, y - reach_y), maximum(u, v)) < 0.0
    return where(inside, minimum(size(a), size(b)), where(meet, 0.5 * twice, 0.0))


def reach(figure: Figure) -> tuple[Triple, Triple]:
    x, y = half_reach(figure[2], figure[3], figure[4], figure[5])
    zero = cast(0.0, x)
    return (-x, -y, zero), (x, y, zero)


def envelope(figure: Figure) -> Extent:
    x, y = half_reach(MARGIN * figure[2], MARGIN * figure[3], figure[4], figure[5])
    return figure[0] - x, figure[1] - y, figure[0] + x, figure[1] + y


def offset(a: Figure, b: Figure) -> Triple:
    return b[0] - a[0], b[1] - a[1], cast(0.0, b[0] - a[0])


def sides(figure: Figure) -> tuple[Real, Real]:
    return figure[2], figure[3]


def slab(at: Real, speed: Real, half: Real, low: Real, high: Real) -> tuple[Real, Real, Real]:
    """The range of |t| ≤ half in which at + t · speed lies in [low, high], and how much that counts."""
    first, last, still = over(low - at, speed), over(high - at, speed), speed == 0.0
    start = where(still, -half, quick_clamp(minimum(first, last), -half, half))
    stop = where(still, half, quick_clamp(maximum(first, last), -half, half))
    return start, stop, where(still, within(at, low, high), 1.0)


def part_inside(distance: Real, half: Real, nx: Real, ny: Real, box: Extent) -> tuple[Real, Real]:
    """The length of an edge inside an upright box, and its moment about the edge's middle. (nx, ny) points out."""
    x_start, x_stop, x_weight = slab(distance * nx, -ny, half, box[0], box[2])
    y_start, y_stop, y_weight = slab(distance * ny, nx, half, box[1], box[3])
    start, stop = maximum(x_start, y_start), minimum(x_stop, y_stop)
    length = maximum(stop - start, 0.0) * x_weight * y_weight
    return length, length * 0.5 * (start + stop)


def frame_grads(a: Figure, b: Figure, grads: Grads) -> Frame:
    grad_intersection, grad_size, grad_low, grad_high, grad_centre, grad_aspect = grads
    aw, ah = a[2], a[3]
    x, y = along_axes(b[0] - a[0], b[1] - a[1], b[4], b[5])
    cos, sin = turn(a, b)
    box = (x - b[2], y - b[3], x + b[2], y + b[3])
    right, left = part_inside(aw, ah, cos, sin, box), part_inside(aw, ah, -cos, -sin, box)
    bottom, top = part_inside(ah, aw, -sin, cos, box), part_inside(ah, aw, sin, -cos, box)
    along, beside = grad_intersection * (right[0] - left[0]), grad_intersection * (bottom[0] - top[0])
    grad_w = grad_intersection * 0.5 * (right[0] + left[0]) + grad_size * 2.0 * ah
    grad_h = grad_intersection * 0.5 * (bottom[0] + top[0]) + grad_size * 2.0 * aw
    grad_angle = -grad_intersection * (right[1] + left[1] + bottom[1] + top[1])

    cos, sin = a[4], a[5]
    grad_reach_x, grad_reach_y = grad_high[0] - grad_low[0], grad_high[1] - grad_low[1]
    by_w, by_h = half_reach(0.5 * grad_reach_x, 0.5 * grad_reach_y, cos, sin)
    grad_angle += sign(sin) * cos * (grad_reach_x * ah + grad_reach_y * aw)
    grad_angle -= sign(cos) * sin * (grad_reach_x * aw + grad_reach_y * ah)
    aspect_w, aspect_h = aspect_vjp(grad_aspect, 2.0 * aw, 2.0 * ah)
    return (
        along * cos - beside * sin + (grad_high[0] + grad_low[0] + grad_centre[0]),
        along * sin + beside * cos + (grad_high[1] + grad_low[1] + grad_centre[1]),
        where(aw > 0.0, grad_w + by_w + aspect_w, 0.0),
        where(ah > 0.0, grad_h + by_h + aspect_h, 0.0),
        grad_angle,
    )


def vjp(row: Row, fmt: Option, a: Figure, b: Figure, grads: Grads) -> Row:
    return frame_vjp(frame_grads(a, b, grads), fmt)
