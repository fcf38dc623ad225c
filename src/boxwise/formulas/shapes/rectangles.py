"""Rotated rectangles, as centre, half sides, cosine and sine.

Clamping a closed curve into a rectangle keeps exactly the area that the two share.
So the overlap is the integral of clamp(x) d clamp(y) along the four edges of box A,
taken in the frame of box B. There is no vertex list, no sort and no inside test:
a rounding error moves the answer a little and never changes its case.
"""

from boxwise.formulas.boxes import NAN, Extent, Frame, Row, frame_of, half_reach, heading, is_finite
from boxwise.formulas.primitives import Flag, Option, Real, absolute, divide, fma, like, maximum, minimum, where
from boxwise.formulas.shape import Figure, Pulls, Triple
from boxwise.formulas.slopes import aspect_slopes, over, pull_frame, sign, within

FIELDS, SOLID, WORTH_SKIPPING = 6, False, True

TINY = 2.0**-60  # tilts parallel edges, so that nothing is divided by zero
MARGIN = 1 + 2.0**-20  # covers the rounding of an envelope's reach


def read(row: Row, fmt: Option) -> Figure:
    x, y, w, h, angle = frame_of(row, fmt)
    cos, sin = heading(angle, fmt)
    zero = like(0.0, x)
    spoilt = where(is_finite(row), zero, NAN)
    return x, y, 0.5 * maximum(w, 0.0) + spoilt, 0.5 * maximum(h, 0.0) + spoilt, cos, sin, zero, zero


def size(figure: Figure) -> Real:
    return 4.0 * (figure[2] * figure[3])


def clamp(value: Real, low: Real, high: Real) -> Real:
    return minimum(maximum(value, low), high)


def pose(a: Figure, b: Figure) -> tuple[Real, Real, Real, Real]:
    """Along B's axes: B's centre as seen from A's, and the cosine and sine of A's angle."""
    dx, dy, a_cos, a_sin, b_cos, b_sin = b[0] - a[0], b[1] - a[1], a[4], a[5], b[4], b[5]
    sin = a_sin * b_cos - a_cos * b_sin  # not fused, so that parallel boxes give exactly 0
    cos = fma(a_cos, b_cos, a_sin * b_sin)
    cos = where((sin == 0.0) & (cos > 0.0), 1.0, cos)
    return fma(dx, b_cos, dy * b_sin), fma(dy, b_cos, -dx * b_sin), cos, sin


def either(test: Flag, a: Figure, b: Figure) -> Figure:
    return (
        where(test, a[0], b[0]), where(test, a[1], b[1]), where(test, a[2], b[2]),
        where(test, a[3], b[3]), where(test, a[4], b[4]), where(test, a[5], b[5]),
    )  # fmt: skip


def edge_integral(
    x: Real, y: Real, dx: Real, per_dx: Real, per_dy: Real, half: Real, left: Real, right: Real, top: Real, bottom: Real
) -> Real:
    """Integrate clamp(x) dt along (x, y) + t · (dx, dy) for |t| ≤ half, while y lies in range. dy is positive."""
    start = clamp((top - y) * per_dy, -half, half)
    stop = clamp((bottom - y) * per_dy, -half, half)
    # clamp(x) is flat, then a ramp, then flat: the same area as one step at the ramp's middle.
    ends = clamp((left - x) * per_dx, start, stop) + clamp((right - x) * per_dx, start, stop)
    origin = clamp(0.0, left, right)
    before = clamp(fma(start, dx, x), left, right) - origin
    after = clamp(fma(stop, dx, x), left, right) - origin
    return fma(before, fma(0.5, ends, -start), after * fma(-0.5, ends, stop))


def shared(a: Figure, b: Figure) -> Real:
    # Walking the smaller box keeps a tiny box accurate inside a huge one.
    swap = size(a) > size(b)
    small, large = either(swap, b, a), either(swap, a, b)
    aw, ah, bw, bh = small[2], small[3], large[2], large[3]
    x, y, cos, sin = pose(small, large)
    # A mirror image has the same overlap: take the one in which A's angle lies in the first quadrant.
    x, c, s = where(cos * sin < 0.0, -x, x), absolute(cos), absolute(sin)
    cos, sin = maximum(c, TINY), maximum(s, TINY)
    per_both = divide(1.0, cos * sin)
    per_cos, per_sin = per_both * sin, per_both * cos

    # The two edges that run upwards are the other two, with B turned half way round A's centre.
    left, right, top, bottom = x - bw, x + bw, y - bh, y + bh
    along_w = edge_integral(ah * s, -ah * c, cos, per_cos, per_sin, aw, left, right, top, bottom)
    along_w += edge_integral(ah * s, -ah * c, cos, per_cos, per_sin, aw, -right, -left, -bottom, -top)
    along_h = edge_integral(aw * c, aw * s, -sin, -per_sin, per_cos, ah, left, right, top, bottom)
    along_h += edge_integral(aw * c, aw * s, -sin, -per_sin, per_cos, ah, -right, -left, -bottom, -top)
    area = fma(sin, along_w, cos * along_h)

    # A separating axis makes disjoint boxes exactly 0; containment makes a box's overlap with itself exact.
    reach_x, reach_y = fma(aw, c, ah * s), fma(aw, s, ah * c)
    inside = (absolute(x) + reach_x <= bw) & (absolute(y) + reach_y <= bh)
    meet = (absolute(x) - bw < reach_x) & (absolute(y) - bh < reach_y)
    meet &= absolute(fma(x, c, y * s)) - aw < fma(bw, c, bh * s)
    meet &= absolute(fma(y, c, -x * s)) - ah < fma(bw, s, bh * c)
    return where(inside, minimum(size(a), size(b)), where(meet, area, 0.0))


def reach(figure: Figure) -> tuple[Triple, Triple]:
    x, y = half_reach(figure[2], figure[3], figure[4], figure[5])
    zero = like(0.0, x)
    return (-x, -y, zero), (x, y, zero)


def envelope(figure: Figure) -> Extent:
    x, y = half_reach(MARGIN * figure[2], MARGIN * figure[3], figure[4], figure[5])
    return figure[0] - x, figure[1] - y, figure[0] + x, figure[1] + y


def offset(a: Figure, b: Figure) -> Triple:
    return b[0] - a[0], b[1] - a[1], like(0.0, b[0] - a[0])


def sides(figure: Figure) -> tuple[Real, Real]:
    return figure[2], figure[3]


def slab(at: Real, speed: Real, half: Real, low: Real, high: Real) -> tuple[Real, Real, Real]:
    """The range of |t| ≤ half in which at + t · speed lies in [low, high], and how much that counts."""
    first, last, still = over(low - at, speed), over(high - at, speed), speed == 0.0
    start = where(still, -half, clamp(minimum(first, last), -half, half))
    stop = where(still, half, clamp(maximum(first, last), -half, half))
    return start, stop, where(still, within(at, low, high), 1.0)


def part_inside(distance: Real, half: Real, nx: Real, ny: Real, box: Extent) -> tuple[Real, Real]:
    """The length of an edge inside an upright box, and its moment about the edge's middle. (nx, ny) points out."""
    x_start, x_stop, x_weight = slab(distance * nx, -ny, half, box[0], box[2])
    y_start, y_stop, y_weight = slab(distance * ny, nx, half, box[1], box[3])
    start, stop = maximum(x_start, y_start), minimum(x_stop, y_stop)
    length = maximum(stop - start, 0.0) * x_weight * y_weight
    return length, length * 0.5 * (start + stop)


def frame_slopes(a: Figure, b: Figure, pulls: Pulls) -> Frame:
    on_shared, on_size, on_low, on_high, on_centre, on_aspect = pulls
    aw, ah = a[2], a[3]
    x, y, cos, sin = pose(a, b)
    box = (x - b[2], y - b[3], x + b[2], y + b[3])
    right, left = part_inside(aw, ah, cos, sin, box), part_inside(aw, ah, -cos, -sin, box)
    bottom, top = part_inside(ah, aw, -sin, cos, box), part_inside(ah, aw, sin, -cos, box)
    along, beside = on_shared * (right[0] - left[0]), on_shared * (bottom[0] - top[0])
    on_w = on_shared * 0.5 * (right[0] + left[0]) + on_size * 2.0 * ah
    on_h = on_shared * 0.5 * (bottom[0] + top[0]) + on_size * 2.0 * aw
    on_angle = -on_shared * (right[1] + left[1] + bottom[1] + top[1])

    cos, sin = a[4], a[5]
    on_reach_x, on_reach_y = on_high[0] - on_low[0], on_high[1] - on_low[1]
    by_w, by_h = half_reach(0.5 * on_reach_x, 0.5 * on_reach_y, cos, sin)
    on_angle += sign(sin) * cos * (on_reach_x * ah + on_reach_y * aw)
    on_angle -= sign(cos) * sin * (on_reach_x * aw + on_reach_y * ah)
    aspect_w, aspect_h = aspect_slopes(on_aspect, 2.0 * aw, 2.0 * ah)
    return (
        along * cos - beside * sin + (on_high[0] + on_low[0] + on_centre[0]),
        along * sin + beside * cos + (on_high[1] + on_low[1] + on_centre[1]),
        where(aw > 0.0, on_w + by_w + aspect_w, 0.0),
        where(ah > 0.0, on_h + by_h + aspect_h, 0.0),
        on_angle,
    )


def pull(row: Row, fmt: Option, a: Figure, b: Figure, pulls: Pulls) -> Row:
    return pull_frame(frame_slopes(a, b, pulls), fmt)
