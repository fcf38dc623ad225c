"""The gradient of an overlap by one of its two boxes, in closed form."""

from boxwise.geometry import shape
from boxwise.geometry.boxes import Row
from boxwise.geometry.grads import over, sign
from boxwise.geometry.overlap import (
    ASPECT_SCALE,
    CIOU,
    DIOU,
    GIOU,
    IOF,
    IOS,
    IOU,
    PROBIOU,
    aspect_gap,
    aspect_terms,
    joint_sides,
    ratio,
    square,
    union,
)
from boxwise.geometry.shape import Figure, Grads, Triple
from boxwise.geometry.spans import joint_length_vjp
from boxwise.ops.iou.formula_probiou import probiou_gradient
from boxwise.runtime.primitives import Option, Real, cast, minimum, where

IOF_OF_OTHER = -1
"""The one mode that is not symmetric, as its second box sees it."""


def scaled(vector: Triple, factor: Real) -> Triple:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


def joint_sides_vjp(a: Figure, b: Figure, grad_sides: Triple) -> tuple[Triple, Triple]:
    """From `joint_sides` to the low and the high corner of A's envelope."""
    dx, dy, dz = shape.offset(a, b)
    a_low, a_high = shape.reach(a)
    b_low, b_high = shape.reach(b)
    low_x, high_x = joint_length_vjp(dx, a_low[0], a_high[0], b_low[0], b_high[0], grad_sides[0])
    low_y, high_y = joint_length_vjp(dy, a_low[1], a_high[1], b_low[1], b_high[1], grad_sides[1])
    low_z, high_z = joint_length_vjp(dz, a_low[2], a_high[2], b_low[2], b_high[2], grad_sides[2])
    return (low_x, low_y, low_z), (high_x, high_y, high_z)


def iou_grads(iou: Real, united: Real) -> tuple[Real, Real]:
    """The derivatives of the IoU by the intersection and by the size of either figure. `united` is the union's size."""
    return over(1.0 + iou, united), over(-iou, united)


def grads_of(a: Figure, b: Figure, mode: Option) -> Grads:
    """The derivatives of IoU, IoF, DIoU or CIoU by what it uses of A."""
    value = ratio(a, b, mode)
    zero = cast(0.0, value)
    grad_intersection, grad_size = iou_grads(value, union(value, a, b))
    grad_low, grad_high, grad_centre, grad_aspect = (zero, zero, zero), (zero, zero, zero), (zero, zero, zero), zero
    if mode == IOF:
        grad_intersection, grad_size = over(1.0 + zero, shape.size(a)), over(-value, shape.size(a))
    elif mode == IOF_OF_OTHER:
        grad_intersection, grad_size = over(1.0 + zero, shape.size(b)), zero
    elif mode >= DIOU:
        diagonal, offset = joint_sides(a, b), shape.offset(a, b)
        per_square = over(2.0 + zero, square(diagonal))
        grad_centre = scaled(offset, per_square)
        grad_sides = scaled(diagonal, 0.5 * square(offset) * per_square * per_square)
        if mode == CIOU:
            gap = aspect_gap(a, b)
            _, weight = aspect_terms(value, gap)
            grad_iou = 1.0 - weight * weight
            grad_intersection, grad_size = grad_intersection * grad_iou, grad_size * grad_iou
            grad_aspect = -2.0 * cast(ASPECT_SCALE, gap) * gap * weight * (2.0 - weight)
        grad_low, grad_high = joint_sides_vjp(a, b, grad_sides)
    return grad_intersection, grad_size, grad_low, grad_high, grad_centre, grad_aspect


def usual_gradient(row: Row, fmt: Option, a: Figure, b: Figure, mode: Option) -> Row:
    return shape.vjp(row, fmt, a, b, grads_of(a, b, mode))


def giou_gradient(row: Row, fmt: Option, a: Figure, b: Figure, _mode: Option) -> Row:
    """GIoU is IoU - 1 + union / enclosure."""
    iou = ratio(a, b, IOU)
    united, enclosure = union(iou, a, b), shape.enclosure(a, b)
    grad_intersection, grad_size = iou_grads(iou, united)
    grad_union = over(cast(1.0, iou), enclosure)
    grad_enclosure = -over(united, enclosure) * grad_union
    return shape.giou_vjp(row, fmt, a, b, grad_intersection - grad_union, grad_size + grad_union, grad_enclosure)


def intersection_gradient(row: Row, fmt: Option, a: Figure, b: Figure, mode: Option) -> Row:
    """For the intersection itself, and for IoS. Figures of one size share the part of the smaller."""
    size_a, size_b, value = shape.size(a), shape.size(b), ratio(a, b, mode)
    zero = cast(0.0, value)
    grad_intersection, grad_size, none = 1.0 + zero, zero, (zero, zero, zero)
    if mode == IOS:
        grad_intersection = over(1.0 + zero, minimum(size_a, size_b))
        grad_size = -0.5 * (1.0 + sign(size_b - size_a)) * value * grad_intersection
    return shape.vjp(row, fmt, a, b, (grad_intersection, grad_size, none, none, none, zero))


def gradient(row: Row, fmt: Option, a: Figure, b: Figure, mode: Option) -> Row:
    """The gradient of an overlap by the stored numbers `row`, whose figure is `a`."""
    if mode == GIOU:
        row_grads = giou_gradient(row, fmt, a, b, mode)
    elif mode == PROBIOU:
        row_grads = probiou_gradient(row, fmt, a, b, mode)
    elif mode > CIOU:
        row_grads = intersection_gradient(row, fmt, a, b, mode)
    else:
        row_grads = usual_gradient(row, fmt, a, b, mode)
    return row_grads


def add_gradient(total: Row, weight: Real, row: Row, fmt: Option, a: Figure, b: Figure, mode: Option) -> Row:
    """Add `weight` times the `gradient` to `total`. A weight of 0 adds 0, even for NaN boxes."""
    row_grads = gradient(row, fmt, a, b, mode)
    used, weight = weight != 0.0, cast(weight, row[0]) + 0.0 * (shape.size(a) + shape.size(b))
    return (
        total[0] + where(used, weight * row_grads[0], 0.0), total[1] + where(used, weight * row_grads[1], 0.0),
        total[2] + where(used, weight * row_grads[2], 0.0), total[3] + where(used, weight * row_grads[3], 0.0),
        total[4] + where(used, weight * row_grads[4], 0.0), total[5] + where(used, weight * row_grads[5], 0.0),
        total[6] + where(used, weight * row_grads[6], 0.0), total[7] + where(used, weight * row_grads[7], 0.0),
    )  # fmt: skip
