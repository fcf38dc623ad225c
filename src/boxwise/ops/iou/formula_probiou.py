"""The gradient of ProbIoU by one of its two boxes, in closed form."""

from boxwise.geometry import shape
from boxwise.geometry.boxes import Row
from boxwise.geometry.grads import over
from boxwise.geometry.probiou import (
    SCALE,
    Gaussian,
    depth_terms,
    gaussian,
    hellinger,
    mean_offset,
    offset_terms,
    plane_terms,
    side_terms,
)
from boxwise.geometry.shape import Figure, MomentGrads, Triple
from boxwise.geometry.shapes.rectangles import COS, HALF_H, HALF_W, SIN, turn
from boxwise.geometry.shapes.solids import HALF_DEPTH
from boxwise.runtime.primitives import Option, Real, cast, divide, where


def _offset_vjp(offset: Triple, own: Gaussian, scale: Real) -> tuple[Real, Real]:
    """From half the sum of the squares of `offset_terms` to the offset."""
    along, across = offset_terms(offset, own, scale)
    along, across = along * (scale * own[HALF_H]), across * (scale * own[HALF_W])
    return along * own[COS] - across * own[SIN], along * own[SIN] + across * own[COS]


def _distance_grads(offset: Triple, a: Gaussian, b: Gaussian) -> MomentGrads:
    """The derivatives of the Bhattacharyya distance by the moments of A."""
    scale = a[SCALE] * b[SCALE]
    apart, unlike = plane_terms(offset, a, b)
    by_squares, by_unlike = divide(1.5, 1.0 + unlike), divide(0.5 - apart, 1.0 + unlike)
    cos, sin = turn(b, a)
    gaps, sums = side_terms(a, b, -1.0), side_terms(a, b, 1.0)
    of_area = by_unlike * gaps[0] * sums[0] - apart
    of_aspect = by_unlike * (cos * cos * gaps[1] * sums[1] + sin * sin * gaps[2] * sums[2])
    along, across = offset_terms(offset, a, scale)
    grad_w, grad_h = (
        of_area + of_aspect + by_squares * across * across,
        of_area - of_aspect + by_squares * along * along,
    )
    stretch = (b[SCALE] * (b[HALF_W] - b[HALF_H])) * (b[SCALE] * (b[HALF_W] + b[HALF_H]))
    grad_shear = -(by_unlike * stretch * cos * sin + by_squares * along * across)
    a_x, a_y = _offset_vjp(offset, a, scale)
    b_x, b_y = _offset_vjp(offset, b, scale)
    grad_z, grad_depth = cast(0.0, apart), cast(0.0, apart)
    if shape.SOLID:
        own, other = a[HALF_DEPTH], b[HALF_DEPTH]
        apart_z, _ = depth_terms(offset[2], own, other)
        both = own * own + other * other
        grad_z = divide(-1.5 * offset[2], both)
        grad_depth = divide(0.5 * (own - other) * (own + other) - 2.0 * apart_z * own * own, both)
    return (-by_squares * (a_x + b_x), -by_squares * (a_y + b_y), grad_z), (grad_w, grad_h, grad_depth), grad_shear


def _times(factor: Real, grad: Real) -> Real:
    """Where ProbIoU is flat, the terms of the distance may not be finite."""
    return where(factor == 0.0, 0.0, factor * grad)


def probiou_gradient(row: Row, fmt: Option, a: Figure, b: Figure, _mode: Option) -> Row:
    """Equal boxes stand on the tip of a cone, and get 0."""
    first, second = gaussian(a), gaussian(b)
    offset = mean_offset(shape.offset(a, b), first, second)
    coefficient, distance = hellinger(offset, first, second)
    factor = over(-0.5 * coefficient, distance)
    of_mean, of_sides, of_shear = _distance_grads(offset, first, second)
    grad_mean = _times(factor, of_mean[0]), _times(factor, of_mean[1]), _times(factor, of_mean[2])
    grad_sides = _times(factor, of_sides[0]), _times(factor, of_sides[1]), _times(factor, of_sides[2])
    return shape.moments_vjp(row, fmt, a, (grad_mean, grad_sides, _times(factor, of_shear)))
