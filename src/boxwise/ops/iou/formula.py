"""The gradient of an overlap by one of its two boxes, in closed form."""

from boxwise.geometry import shape
from boxwise.geometry.boxes import Row
from boxwise.geometry.grads import over, sign
from boxwise.geometry.overlap import (
    ASPECT_SCALE,
    CIOU,
    GIOU,
    IOF,
    aspect_gap,
    aspect_terms,
    content,
    enclosure,
    ratio,
    square,
    union,
)
from boxwise.geometry.shape import Figure, Grads, Triple
from boxwise.runtime.primitives import Option, Real, cast, where

IOF_OF_OTHER = -1
"""The one mode that is not symmetric, as its second box sees it."""


def scaled(vector: Triple, factor: Real) -> Triple:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


def outermost(grad_sides: Triple, own: Triple, other: Triple, offset: Triple, outwards: Real) -> Triple:
    """A side of the enclosure moves with the figure that reaches further; a tie is shared."""
    return (
        grad_sides[0] * 0.5 * (outwards + sign(own[0] - (offset[0] + other[0]))),
        grad_sides[1] * 0.5 * (outwards + sign(own[1] - (offset[1] + other[1]))),
        grad_sides[2] * 0.5 * (outwards + sign(own[2] - (offset[2] + other[2]))),
    )


def grads_of(a: Figure, b: Figure, mode: Option) -> Grads:
    value = ratio(a, b, mode)
    zero, united = cast(0.0, value), union(value, a, b)
    grad_intersection, grad_size = over(1.0 + value, united), over(-value, united)
    grad_low, grad_high, grad_centre, grad_aspect = (zero, zero, zero), (zero, zero, zero), (zero, zero, zero), zero
    if mode == IOF:
        grad_intersection, grad_size = over(1.0 + zero, shape.size(a)), over(-value, shape.size(a))
    elif mode == IOF_OF_OTHER:
        grad_intersection, grad_size = over(1.0 + zero, shape.size(b)), zero
    elif mode >= GIOU:
        around, offset = enclosure(a, b), shape.offset(a, b)
        if mode == GIOU:
            per_content = over(1.0 + zero, content(around))
            grad_intersection, grad_size = grad_intersection - per_content, grad_size + per_content
            grad_sides = (around[1], around[0], zero)
            if shape.SOLID:
                grad_sides = (around[1] * around[2], around[0] * around[2], around[0] * around[1])
            grad_sides = scaled(grad_sides, -over(united, content(around)) * per_content)
        else:
            per_square = over(2.0 + zero, square(around))
            grad_centre, grad_sides = (
                scaled(offset, per_square),
                scaled(around, 0.5 * square(offset) * per_square * per_square),
            )
            if mode == CIOU:
                gap = aspect_gap(a, b)
                weight = aspect_terms(value, gap)[1]
                grad_intersection, grad_size = (
                    grad_intersection * (1.0 - weight * weight),
                    grad_size * (1.0 - weight * weight),
                )
                grad_aspect = -2.0 * cast(ASPECT_SCALE, gap) * gap * weight * (2.0 - weight)
        a_low, a_high = shape.reach(a)
        b_low, b_high = shape.reach(b)
        grad_low, grad_high = (
            outermost(grad_sides, a_low, b_low, offset, -1.0),
            outermost(grad_sides, a_high, b_high, offset, 1.0),
        )
    return grad_intersection, grad_size, grad_low, grad_high, grad_centre, grad_aspect


def add_gradient(total: Row, weight: Real, row: Row, fmt: Option, a: Figure, b: Figure, mode: Option) -> Row:
    """Add `weight` times the gradient by `row`, whose figure is `a`. A weight of 0 adds 0, even for NaN boxes."""
    row_grads = shape.vjp(row, fmt, a, b, grads_of(a, b, mode))
    used, weight = weight != 0.0, cast(weight, row[0]) + 0.0 * (shape.size(a) + shape.size(b))
    return (
        total[0] + where(used, weight * row_grads[0], 0.0), total[1] + where(used, weight * row_grads[1], 0.0),
        total[2] + where(used, weight * row_grads[2], 0.0), total[3] + where(used, weight * row_grads[3], 0.0),
        total[4] + where(used, weight * row_grads[4], 0.0), total[5] + where(used, weight * row_grads[5], 0.0),
        total[6] + where(used, weight * row_grads[6], 0.0), total[7] + where(used, weight * row_grads[7], 0.0),
    )  # fmt: skip
