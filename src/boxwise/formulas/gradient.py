"""The gradient of an overlap by one of its two boxes, in closed form."""

from boxwise.formulas import shape
from boxwise.formulas.boxes import Row
from boxwise.formulas.overlap import (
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
from boxwise.formulas.primitives import Option, Real, like, where
from boxwise.formulas.shape import Figure, Pulls, Triple
from boxwise.formulas.slopes import over, sign

IOF_OF_OTHER = -1
"""The one mode that is not symmetric, as its second box sees it."""


def scaled(vector: Triple, factor: Real) -> Triple:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


def outermost(on_sides: Triple, own: Triple, other: Triple, offset: Triple, outwards: Real) -> Triple:
    """A side of the enclosure moves with the figure that reaches further; a tie is shared."""
    return (
        on_sides[0] * 0.5 * (outwards + sign(own[0] - (offset[0] + other[0]))),
        on_sides[1] * 0.5 * (outwards + sign(own[1] - (offset[1] + other[1]))),
        on_sides[2] * 0.5 * (outwards + sign(own[2] - (offset[2] + other[2]))),
    )


def pulls_of(a: Figure, b: Figure, mode: Option) -> Pulls:
    value = ratio(a, b, mode)
    zero, united = like(0.0, value), union(value, a, b)
    on_shared, on_size = over(1.0 + value, united), over(-value, united)
    on_low, on_high, on_centre, on_aspect = (zero, zero, zero), (zero, zero, zero), (zero, zero, zero), zero
    if mode == IOF:
        on_shared, on_size = over(1.0 + zero, shape.size(a)), over(-value, shape.size(a))
    elif mode == IOF_OF_OTHER:
        on_shared, on_size = over(1.0 + zero, shape.size(b)), zero
    elif mode >= GIOU:
        around, offset = enclosure(a, b), shape.offset(a, b)
        if mode == GIOU:
            per_content = over(1.0 + zero, content(around))
            on_shared, on_size = on_shared - per_content, on_size + per_content
            on_sides = (around[1], around[0], zero)
            if shape.SOLID:
                on_sides = (around[1] * around[2], around[0] * around[2], around[0] * around[1])
            on_sides = scaled(on_sides, -over(united, content(around)) * per_content)
        else:
            per_square = over(2.0 + zero, square(around))
            on_centre, on_sides = (
                scaled(offset, per_square),
                scaled(around, 0.5 * square(offset) * per_square * per_square),
            )
            if mode == CIOU:
                gap = aspect_gap(a, b)
                weight = aspect_terms(value, gap)[1]
                on_shared, on_size = on_shared * (1.0 - weight * weight), on_size * (1.0 - weight * weight)
                on_aspect = -2.0 * like(ASPECT_SCALE, gap) * gap * weight * (2.0 - weight)
        a_low, a_high = shape.reach(a)
        b_low, b_high = shape.reach(b)
        on_low, on_high = (
            outermost(on_sides, a_low, b_low, offset, -1.0),
            outermost(on_sides, a_high, b_high, offset, 1.0),
        )
    return on_shared, on_size, on_low, on_high, on_centre, on_aspect


def add_gradient(total: Row, weight: Real, row: Row, fmt: Option, a: Figure, b: Figure, mode: Option) -> Row:
    """Add `weight` times the gradient by `row`, whose figure is `a`. A weight of 0 adds 0, even for NaN boxes."""
    slopes = shape.pull(row, fmt, a, b, pulls_of(a, b, mode))
    used, weight = weight != 0.0, like(weight, row[0]) + 0.0 * (shape.size(a) + shape.size(b))
    return (
        total[0] + where(used, weight * slopes[0], 0.0), total[1] + where(used, weight * slopes[1], 0.0),
        total[2] + where(used, weight * slopes[2], 0.0), total[3] + where(used, weight * slopes[3], 0.0),
        total[4] + where(used, weight * slopes[4], 0.0), total[5] + where(used, weight * slopes[5], 0.0),
        total[6] + where(used, weight * slopes[6], 0.0), total[7] + where(used, weight * slopes[7], 0.0),
    )  # fmt: skip
