"""Rotated rectangles, as centre, half sides, cosine and sine.

Clamping a closed curve into a rectangle keeps exactly the area of their intersection. So that is the area
inside the outline of box A, once that is clamped into box B: the quadrilateral of the four clamped corners, plus
what each clamped edge bulges beyond its chord. There is no vertex list, no sort and no inside test:
a rounding error moves the answer a little and never changes its case.

GIoU encloses a pair in a rectangle along the axes of the one box or of the other, whichever is smaller.
"""

from boxwise.geometry.boxes import NAN, Extent, Frame, Row, frame_of, half_reach, heading, is_finite
from boxwise.geometry.containment import in_span
from boxwise.geometry.grads import aspect_vjp, frame_vjp, over, sign, within
from boxwise.geometry.rounding import quick_clamp
from boxwise.geometry.shape import Figure, Grads, MomentGrads, Triple
from boxwise.geometry.spans import joint_length, joint_length_vjp
from boxwise.runtime.primitives import (
    Flag,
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
X, Y, HALF_W, HALF_H, COS, SIN = range(FIELDS)

MARGIN = 1 + 2.0**-20  # covers the rounding of an envelope's reach


def read(row: Row, fmt: Option) -> Figure:
    x, y, w, h, angle = frame_of(row, fmt)
    cos, sin = heading(angle, fmt)
    zero = cast(0.0, x)
    spoilt = where(is_finite(row), zero, NAN)
    return x, y, 0.5 * maximum(w, 0.0) + spoilt, 0.5 * maximum(h, 0.0) + spoilt, cos, sin, zero, zero


def size(figure: Figure) -> Real:
    return 4.0 * (figure[HALF_W] * figure[HALF_H])


def turn(a: Figure, b: Figure) -> tuple[Real, Real]:
    """The cosine and sine of A's angle, measured from B's."""
    sin = a[SIN] * b[COS] - a[COS] * b[SIN]  # not fused, so that parallel boxes give exactly 0
    cos = fma(a[COS], b[COS], a[SIN] * b[SIN])
    return where((sin == 0.0) & (cos > 0.0), 1.0, cos), sin


def along_axes(x: Real, y: Real, cos: Real, sin: Real) -> tuple[Real, Real]:
    return fma(x, cos, y * sin), fma(y, cos, negated(x * sin))


def bulge(x: Real, y: Real, per_dx: Real, per_dy: Real, box: Extent) -> Real:
    """The area between a clamped edge and its chord, in units of |dx · dy| / 4. It runs from (-x, -y) by (dx, dy).

    As the edge runs from 0 to 1, the clamped x moves between x0 and x1, and the clamped y between y0 and y1.
    The area follows from how much of the one span comes before how much of the other.
    """
    left, top, right, bottom = box
    x0, x1 = saturate(fma(left, per_dx, x * per_dx)), saturate(fma(right, per_dx, x * per_dx))
    y0, y1 = saturate(fma(top, per_dy, y * per_dy)), saturate(fma(bottom, per_dy, y * per_dy))
    a, b, c, d = y1 - x0, x0 - y0, x1 - y1, y0 - x1
    return fma(a, absolute(a), fma(b, absolute(b), fma(c, absolute(c), d * absolute(d))))


def clamped_span(half: Real, low: Real, high: Real) -> Real:
    return quick_clamp(half, low, high) - quick_clamp(negated(half), low, high)


def intersection(a: Figure, b: Figure) -> Real:
    # Walking the smaller box keeps a tiny box accurate inside a huge one. From here on, that one is A.
    swap = size(a) > size(b)
    aw, ah = where(swap, b[HALF_W], a[HALF_W]), where(swap, b[HALF_H], a[HALF_H])
    bw, bh = where(swap, a[HALF_W], b[HALF_W]), where(swap, a[HALF_H], b[HALF_H])
    cos, sin = turn(a, b)
    sin = where(swap, negated(sin), sin)
    # B's centre along its own axes, from A's. Both boxes are symmetric, so the sign does not matter.
    x, y = along_axes(b[X] - a[X], b[Y] - a[Y], where(swap, a[COS], b[COS]), where(swap, a[SIN], b[SIN]))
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
    x, y = half_reach(figure[HALF_W], figure[HALF_H], figure[COS], figure[SIN])
    zero = cast(0.0, x)
    return (-x, -y, zero), (x, y, zero)


def envelope(figure: Figure) -> Extent:
    x, y = half_reach(MARGIN * figure[HALF_W], MARGIN * figure[HALF_H], figure[COS], figure[SIN])
    return figure[X] - x, figure[Y] - y, figure[X] + x, figure[Y] + y


def offset(a: Figure, b: Figure) -> Triple:
    return b[X] - a[X], b[Y] - a[Y], cast(0.0, b[X] - a[X])


def sides(figure: Figure) -> tuple[Real, Real]:
    return figure[HALF_W], figure[HALF_H]


def moments(figure: Figure) -> Figure:
    zero = cast(0.0, figure[X])
    return zero, zero, figure[HALF_W], figure[HALF_H], figure[COS], figure[SIN], zero, zero


def contains(figure: Figure, point: Triple, margin: Real, closed: Option) -> Flag:
    along, across = along_axes(point[0] - figure[X], point[1] - figure[Y], figure[COS], figure[SIN])
    return in_span(along, figure[HALF_W], margin, closed) & in_span(across, figure[HALF_H], margin, closed)


def slab(at: Real, speed: Real, half: Real, low: Real, high: Real) -> tuple[Real, Real, Real]:
    """The range of |t| ≤ half in which at + t · speed lies in [low, high], and how much that counts."""
    first, last, still = over(low - at, speed), over(high - at, speed), speed == 0.0
    start = where(still, -half, quick_clamp(minimum(first, last), -half, half))
    stop = where(still, half, quick_clamp(maximum(first, last), -half, half))
    return start, stop, where(still, within(at, low, high), 1.0)


def part_inside(distance: Real, half: Real, nx: Real, ny: Real, box: Extent) -> tuple[Real, Real]:
    """The length of an edge inside an upright box, and its moment about the edge's middle. (nx, ny) points out."""
    left, top, right, bottom = box
    x_start, x_stop, x_weight = slab(distance * nx, -ny, half, left, right)
    y_start, y_stop, y_weight = slab(distance * ny, nx, half, top, bottom)
    start, stop = maximum(x_start, y_start), minimum(x_stop, y_stop)
    length = maximum(stop - start, 0.0) * x_weight * y_weight
    return length, length * 0.5 * (start + stop)


def area_vjp(a: Figure, b: Figure, grad_intersection: Real, grad_size: Real) -> Frame:
    """From the intersection and A's own area to A's frame."""
    aw, ah = a[HALF_W], a[HALF_H]
    x, y = along_axes(b[X] - a[X], b[Y] - a[Y], b[COS], b[SIN])
    cos, sin = turn(a, b)
    box = (x - b[HALF_W], y - b[HALF_H], x + b[HALF_W], y + b[HALF_H])
    right, right_moment = part_inside(aw, ah, cos, sin, box)
    left, left_moment = part_inside(aw, ah, -cos, -sin, box)
    bottom, bottom_moment = part_inside(ah, aw, -sin, cos, box)
    top, top_moment = part_inside(ah, aw, sin, -cos, box)
    along, beside = grad_intersection * (right - left), grad_intersection * (bottom - top)
    return (
        along * a[COS] - beside * a[SIN],
        along * a[SIN] + beside * a[COS],
        grad_intersection * 0.5 * (right + left) + grad_size * 2.0 * ah,
        grad_intersection * 0.5 * (bottom + top) + grad_size * 2.0 * aw,
        -grad_intersection * (right_moment + left_moment + bottom_moment + top_moment),
    )


def half_reach_vjp(
    figure: Figure, cos: Real, sin: Real, grad_reach_x: Real, grad_reach_y: Real, grad_angle: Real
) -> tuple[Real, Real, Real]:
    """From the `half_reach` of a figure at this angle to its whole sides, and to the angle, added to `grad_angle`."""
    grad_w, grad_h = half_reach(0.5 * grad_reach_x, 0.5 * grad_reach_y, cos, sin)
    grad_angle += sign(sin) * cos * (grad_reach_x * figure[HALF_H] + grad_reach_y * figure[HALF_W])
    grad_angle -= sign(cos) * sin * (grad_reach_x * figure[HALF_W] + grad_reach_y * figure[HALF_H])
    return grad_w, grad_h, grad_angle


def frame_grads(a: Figure, b: Figure, grads: Grads) -> Frame:
    """`vjp` as far as A's frame."""
    grad_intersection, grad_size, grad_low, grad_high, grad_centre, grad_aspect = grads
    grad_x, grad_y, grad_w, grad_h, grad_angle = area_vjp(a, b, grad_intersection, grad_size)
    grad_reach_x, grad_reach_y = grad_high[0] - grad_low[0], grad_high[1] - grad_low[1]
    reach_w, reach_h, grad_angle = half_reach_vjp(a, a[COS], a[SIN], grad_reach_x, grad_reach_y, grad_angle)
    aspect_w, aspect_h = aspect_vjp(grad_aspect, 2.0 * a[HALF_W], 2.0 * a[HALF_H])
    return (
        grad_x + (grad_high[0] + grad_low[0] + grad_centre[0]),
        grad_y + (grad_high[1] + grad_low[1] + grad_centre[1]),
        where(a[HALF_W] > 0.0, grad_w + reach_w + aspect_w, 0.0),
        where(a[HALF_H] > 0.0, grad_h + reach_h + aspect_h, 0.0),
        grad_angle,
    )


def vjp(row: Row, fmt: Option, a: Figure, b: Figure, grads: Grads) -> Row:
    return frame_vjp(frame_grads(a, b, grads), fmt)


def moment_frame_grads(figure: Figure, grads: MomentGrads) -> Frame:
    """`moments_vjp` as far as the frame."""
    grad_mean, grad_sides, grad_shear = grads
    w, h = 2.0 * figure[HALF_W], 2.0 * figure[HALF_H]
    grad_angle = over(grad_shear * (w - h), w) * over(w + h, h)
    return grad_mean[0], grad_mean[1], over(grad_sides[0], w), over(grad_sides[1], h), grad_angle


def moments_vjp(row: Row, fmt: Option, figure: Figure, grads: MomentGrads) -> Row:
    return frame_vjp(moment_frame_grads(figure, grads), fmt)


def seen_from(base: Figure, other: Figure) -> tuple[Real, Real, Real, Real]:
    """Along the axes of `base` and from its centre: the centre of `other`, and how far that box reaches each way."""
    x, y = along_axes(other[X] - base[X], other[Y] - base[Y], base[COS], base[SIN])
    cos, sin = turn(other, base)
    reach_x, reach_y = half_reach(other[HALF_W], other[HALF_H], cos, sin)
    return x, y, reach_x, reach_y


def aligned_sides(base: Figure, other: Figure) -> tuple[Real, Real]:
    """The sides of the rectangle around both boxes that has the axes of `base`."""
    x, y, reach_x, reach_y = seen_from(base, other)
    across = joint_length(x, -base[HALF_W], base[HALF_W], -reach_x, reach_x)
    return across, joint_length(y, -base[HALF_H], base[HALF_H], -reach_y, reach_y)


def aligned_area(base: Figure, other: Figure) -> Real:
    across, down = aligned_sides(base, other)
    return across * down


def enclosure(a: Figure, b: Figure) -> Real:
    return minimum(aligned_area(a, b), aligned_area(b, a))


def aligned_area_vjp(base: Figure, other: Figure, grad_area: Real) -> tuple[Frame, Frame]:
    """From `aligned_area` to the frames of both boxes."""
    x, y, reach_x, reach_y = seen_from(base, other)
    across, down = aligned_sides(base, other)
    grad_across, grad_down = grad_area * down, grad_area * across
    grad_left, grad_right = joint_length_vjp(x, -base[HALF_W], base[HALF_W], -reach_x, reach_x, grad_across)
    grad_top, grad_bottom = joint_length_vjp(y, -base[HALF_H], base[HALF_H], -reach_y, reach_y, grad_down)
    along, beside = grad_right + grad_left, grad_bottom + grad_top
    grad_x, grad_y = along * base[COS] - beside * base[SIN], along * base[SIN] + beside * base[COS]
    grad_w, grad_h = 0.5 * (grad_right - grad_left), 0.5 * (grad_bottom - grad_top)

    # The other box moves whichever sides `base` does not.
    cos, sin = turn(other, base)
    grad_reach_x, grad_reach_y = 2.0 * (grad_across - grad_w), 2.0 * (grad_down - grad_h)
    other_w, other_h, other_angle = half_reach_vjp(other, cos, sin, grad_reach_x, grad_reach_y, cast(0.0, x))
    # To turn `base` is to turn the other box the opposite way, about the centre of `base`.
    grad_angle = beside * x - along * y - other_angle
    return (grad_x, grad_y, grad_w, grad_h, grad_angle), (-grad_x, -grad_y, other_w, other_h, other_angle)


def frame_sum(a: Frame, b: Frame) -> Frame:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4]


def giou_frame_grads(a: Figure, b: Figure, grad_intersection: Real, grad_size: Real, grad_enclosure: Real) -> Frame:
    """`giou_vjp` as far as A's frame."""
    cos, sin = turn(a, b)
    # Where the boxes have the same axes, the two enclosures are one, and only rounding would tell them apart.
    a_wins = where(cos * sin == 0.0, 0.0, sign(aligned_area(b, a) - aligned_area(a, b)))
    along_a, _ = aligned_area_vjp(a, b, grad_enclosure * 0.5 * (1.0 + a_wins))
    _, along_b = aligned_area_vjp(b, a, grad_enclosure * 0.5 * (1.0 - a_wins))
    of_areas = area_vjp(a, b, grad_intersection, grad_size)
    grad_x, grad_y, grad_w, grad_h, grad_angle = frame_sum(of_areas, frame_sum(along_a, along_b))
    return grad_x, grad_y, where(a[HALF_W] > 0.0, grad_w, 0.0), where(a[HALF_H] > 0.0, grad_h, 0.0), grad_angle


def giou_vjp(
    row: Row, fmt: Option, a: Figure, b: Figure, grad_intersection: Real, grad_size: Real, grad_enclosure: Real
) -> Row:
    return frame_vjp(giou_frame_grads(a, b, grad_intersection, grad_size, grad_enclosure), fmt)
