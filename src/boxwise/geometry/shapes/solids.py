"""Boxes in space that turn about z: a rectangle, then the centre and half side along z."""

from boxwise.geometry.boxes import Extent, Row
from boxwise.geometry.shape import Figure, Grads, Triple
from boxwise.geometry.shapes import rectangles
from boxwise.geometry.shapes.upright import common_length, span_vjp
from boxwise.runtime.primitives import Option, Real, maximum, where

FIELDS, SOLID, WORTH_SKIPPING = 8, True, True


def read(row: Row, fmt: Option) -> Figure:
    flat = rectangles.read(row, fmt)
    return flat[0], flat[1], flat[2], flat[3], flat[4], flat[5], row[2], 0.5 * maximum(row[5], 0.0)


def size(figure: Figure) -> Real:
    return rectangles.size(figure) * (2.0 * figure[7])


def intersection(a: Figure, b: Figure) -> Real:
    return rectangles.intersection(a, b) * common_length(b[6] - a[6], -a[7], a[7], -b[7], b[7])


def envelope(figure: Figure) -> Extent:
    return rectangles.envelope(figure)


def offset(a: Figure, b: Figure) -> Triple:
    return b[0] - a[0], b[1] - a[1], b[6] - a[6]


def reach(figure: Figure) -> tuple[Triple, Triple]:
    low, high = rectangles.reach(figure)
    return (low[0], low[1], -figure[7]), (high[0], high[1], figure[7])


def sides(figure: Figure) -> tuple[Real, Real]:
    return rectangles.sides(figure)


def vjp(row: Row, fmt: Option, a: Figure, b: Figure, grads: Grads) -> Row:
    grad_intersection, grad_size, grad_low, grad_high, grad_centre, grad_aspect = grads
    shift = b[6] - a[6]
    depth = common_length(shift, -a[7], a[7], -b[7], b[7])
    flat = (grad_intersection * depth, grad_size * 2.0 * a[7], grad_low, grad_high, grad_centre, grad_aspect)
    grad_x, grad_y, grad_w, grad_h, grad_angle = rectangles.frame_grads(a, b, flat)
    grad_common, grad_length = grad_intersection * rectangles.intersection(a, b), grad_size * rectangles.size(a)
    grad_z, grad_depth = span_vjp(shift, -a[7], a[7], -b[7], b[7], grad_common, grad_length, grad_low[2], grad_high[2])
    return (
        grad_x,
        grad_y,
        grad_z + grad_centre[2],
        grad_w,
        grad_h,
        where(a[7] > 0.0, grad_depth, 0.0),
        grad_angle,
        row[7],
    )
