"""Boxes in space that turn about z: a rectangle, then the centre and half side along z."""

from boxwise.geometry.boxes import Extent, Frame, Row
from boxwise.geometry.containment import in_span
from boxwise.geometry.grads import over
from boxwise.geometry.shape import Figure, Grads, MomentGrads, Triple
from boxwise.geometry.shapes import rectangles
from boxwise.geometry.shapes.rectangles import X, Y
from boxwise.geometry.spans import common_length, joint_length, joint_length_vjp, span_vjp
from boxwise.runtime.primitives import Flag, Option, Real, maximum, where

FIELDS, SOLID, WORTH_SKIPPING = 8, True, True
Z, HALF_DEPTH = range(rectangles.FIELDS, FIELDS)


def read(row: Row, fmt: Option) -> Figure:
    x, y, half_w, half_h, cos, sin, _, _ = rectangles.read(row, fmt)
    z, depth = row[2], row[5]
    return x, y, half_w, half_h, cos, sin, z, 0.5 * maximum(depth, 0.0)


def size(figure: Figure) -> Real:
    return rectangles.size(figure) * (2.0 * figure[HALF_DEPTH])


def common_depth(a: Figure, b: Figure) -> Real:
    return common_length(b[Z] - a[Z], -a[HALF_DEPTH], a[HALF_DEPTH], -b[HALF_DEPTH], b[HALF_DEPTH])


def joint_depth(a: Figure, b: Figure) -> Real:
    return joint_length(b[Z] - a[Z], -a[HALF_DEPTH], a[HALF_DEPTH], -b[HALF_DEPTH], b[HALF_DEPTH])


def intersection(a: Figure, b: Figure) -> Real:
    return rectangles.intersection(a, b) * common_depth(a, b)


def enclosure(a: Figure, b: Figure) -> Real:
    return rectangles.enclosure(a, b) * joint_depth(a, b)


def envelope(figure: Figure) -> Extent:
    return rectangles.envelope(figure)


def offset(a: Figure, b: Figure) -> Triple:
    return b[X] - a[X], b[Y] - a[Y], b[Z] - a[Z]


def reach(figure: Figure) -> tuple[Triple, Triple]:
    low, high = rectangles.reach(figure)
    return (low[0], low[1], -figure[HALF_DEPTH]), (high[0], high[1], figure[HALF_DEPTH])


def sides(figure: Figure) -> tuple[Real, Real]:
    return rectangles.sides(figure)


def moments(figure: Figure) -> Figure:
    x, y, half_w, half_h, cos, sin, z, _ = rectangles.moments(figure)
    return x, y, half_w, half_h, cos, sin, z, figure[HALF_DEPTH]


def contains(figure: Figure, point: Triple, margin: Real, closed: Option) -> Flag:
    in_depth = in_span(point[2] - figure[Z], figure[HALF_DEPTH], margin, closed)
    return rectangles.contains(figure, point, margin, closed) & in_depth


def depth_vjp(
    a: Figure, b: Figure, grad_intersection: Real, grad_size: Real, grad_low: Real, grad_high: Real
) -> tuple[Real, Real]:
    """From both volumes and A's two ends along z, to its centre and side along z."""
    grad_common, grad_length = grad_intersection * rectangles.intersection(a, b), grad_size * rectangles.size(a)
    a_half, b_half = a[HALF_DEPTH], b[HALF_DEPTH]
    grad_z, grad_depth = span_vjp(
        b[Z] - a[Z], -a_half, a_half, -b_half, b_half, grad_common, grad_length, grad_low, grad_high
    )
    return grad_z, where(a_half > 0.0, grad_depth, 0.0)


def box3d_row(footprint: Frame, z: Real, depth: Real, padding: Real) -> Row:
    x, y, w, h, angle = footprint
    return x, y, z, w, h, depth, angle, padding


def vjp(row: Row, fmt: Option, a: Figure, b: Figure, grads: Grads) -> Row:
    grad_intersection, grad_size, grad_low, grad_high, grad_centre, grad_aspect = grads
    grad_common, grad_area = grad_intersection * common_depth(a, b), grad_size * 2.0 * a[HALF_DEPTH]
    footprint = rectangles.frame_grads(a, b, (grad_common, grad_area, grad_low, grad_high, grad_centre, grad_aspect))
    grad_z, grad_depth = depth_vjp(a, b, grad_intersection, grad_size, grad_low[2], grad_high[2])
    return box3d_row(footprint, grad_z + grad_centre[2], grad_depth, row[7])


def moments_vjp(row: Row, fmt: Option, figure: Figure, grads: MomentGrads) -> Row:
    grad_mean, grad_sides, _ = grads
    grad_depth = over(grad_sides[2], 2.0 * figure[HALF_DEPTH])
    return box3d_row(rectangles.moment_frame_grads(figure, grads), grad_mean[2], grad_depth, row[7])


def giou_vjp(
    row: Row, fmt: Option, a: Figure, b: Figure, grad_intersection: Real, grad_size: Real, grad_enclosure: Real
) -> Row:
    a_half, b_half = a[HALF_DEPTH], b[HALF_DEPTH]
    grad_common, grad_area = grad_intersection * common_depth(a, b), grad_size * 2.0 * a_half
    footprint = rectangles.giou_frame_grads(a, b, grad_common, grad_area, grad_enclosure * joint_depth(a, b))
    grad_joint = grad_enclosure * rectangles.enclosure(a, b)
    grad_low, grad_high = joint_length_vjp(b[Z] - a[Z], -a_half, a_half, -b_half, b_half, grad_joint)
    grad_z, grad_depth = depth_vjp(a, b, grad_intersection, grad_size, grad_low, grad_high)
    return box3d_row(footprint, grad_z, grad_depth, row[7])
