"""IoU and its relatives, for two figures of any one shape."""

import math

from boxwise.geometry import shape
from boxwise.geometry.boxes import Extent
from boxwise.geometry.probiou import probiou
from boxwise.geometry.shape import Figure, Triple
from boxwise.geometry.spans import joint_length
from boxwise.runtime.primitives import Flag, Option, Real, arctan2, cast, divide, fma, minimum, where

IOU, IOF, GIOU, DIOU, CIOU, INTERSECTION, IOS, PROBIOU = range(8)
MODES = {
    "iou": IOU, "iof": IOF, "giou": GIOU, "diou": DIOU, "ciou": CIOU,
    "intersection": INTERSECTION, "ios": IOS, "probiou": PROBIOU,
}  # fmt: skip

ASPECT_SCALE = 4 / math.pi**2


def is_local(mode: Option) -> Option:
    """Whether this overlap is a `ratio`, and so is 0 for figures that do not meet."""
    return (mode < GIOU) | (mode == INTERSECTION) | (mode == IOS)


def apart(a: Extent, b: Extent) -> Flag:
    """Whether two envelopes do not meet. False if one is NaN, so that such a pair goes on to give NaN."""
    a_left, a_top, a_right, a_bottom = a
    b_left, b_top, b_right, b_bottom = b
    return (a_left > b_right) | (b_left > a_right) | (a_top > b_bottom) | (b_top > a_bottom)


def quotient(part: Real, whole: Real) -> Real:
    """part / whole where both are above zero, else 0."""
    both = (part > 0.0) & (whole > 0.0)
    return where(both, divide(where(both, part, 1.0), whole), 0.0)  # a GPU is slow to divide a zero


def union_or_first(size_a: Real, size_b: Real, intersection: Real, mode: Option) -> Real:
    return where(mode == IOF, size_a, size_a + size_b - intersection)


def smaller(size_a: Real, size_b: Real, _intersection: Real, _mode: Option) -> Real:
    return minimum(size_a, size_b)


def denominator(size_a: Real, size_b: Real, intersection: Real, mode: Option) -> Real:
    """What the intersection is divided by. A kernel that needs only one branch may have that in this place."""
    if mode == INTERSECTION:
        whole = cast(1.0, intersection)
    elif mode == IOS:
        whole = smaller(size_a, size_b, intersection, mode)
    else:
        whole = union_or_first(size_a, size_b, intersection, mode)
    return whole


def ratio_of(intersection: Real, a: Figure, b: Figure, mode: Option) -> Real:
    """`ratio`, given the figures' intersection."""
    size_a, size_b = shape.size(a), shape.size(b)
    intersection = minimum(intersection, minimum(size_a, size_b))
    whole = denominator(size_a, size_b, intersection, mode)
    return fma(0.0, size_a + size_b, quotient(intersection, whole))  # a box that is not finite has size NaN


def ratio(a: Figure, b: Figure, mode: Option) -> Real:
    """The overlap for a mode that `is_local`, and the IoU for any other."""
    return ratio_of(shape.intersection(a, b), a, b, mode)


def exceeds(iou: Real, threshold: Real, like: Real) -> Flag:
    """Compare in the precision of `like`, the boxes' own, just as `iou(...) > threshold` would."""
    return cast(iou, like) > cast(threshold, like)


def joint_sides(a: Figure, b: Figure) -> Triple:
    """The sides of the upright box around both figures."""
    dx, dy, dz = shape.offset(a, b)
    a_low, a_high = shape.reach(a)
    b_low, b_high = shape.reach(b)
    return (
        joint_length(dx, a_low[0], a_high[0], b_low[0], b_high[0]),
        joint_length(dy, a_low[1], a_high[1], b_low[1], b_high[1]),
        joint_length(dz, a_low[2], a_high[2], b_low[2], b_high[2]),
    )


def square(vector: Triple) -> Real:
    return vector[0] * vector[0] + vector[1] * vector[1] + vector[2] * vector[2]


def aspect_gap(a: Figure, b: Figure) -> Real:
    """The angle between the diagonals of the two figures, were both upright."""
    a_w, a_h = shape.sides(a)
    b_w, b_h = shape.sides(b)
    return arctan2(a_w, a_h) - arctan2(b_w, b_h)


def aspect_terms(iou: Real, gap: Real) -> tuple[Real, Real]:
    """CIoU's measure of how unlike the aspects are, and its weight."""
    unlike = cast(ASPECT_SCALE, gap) * gap * gap
    return unlike, quotient(unlike, 1.0 - iou + unlike)


def union(iou: Real, a: Figure, b: Figure) -> Real:
    return divide(shape.size(a) + shape.size(b), 1.0 + iou)


def giou(iou: Real, a: Figure, b: Figure, _mode: Option) -> Real:
    """The IoU less the share of the enclosure that neither figure covers."""
    enclosure = shape.enclosure(a, b)
    return iou - quotient(enclosure - union(iou, a, b), enclosure)


def diou_or_ciou(iou: Real, a: Figure, b: Figure, mode: Option) -> Real:
    """The IoU less a penalty for the distance of the centres and, for CIoU, another for unlike aspects."""
    diagonal = joint_sides(a, b)
    penalty = quotient(square(shape.offset(a, b)), square(diagonal))
    if mode == CIOU:
        unlike, weight = aspect_terms(iou, aspect_gap(a, b))
        penalty += unlike * weight
    return iou - penalty


def penalized(iou: Real, a: Figure, b: Figure, mode: Option) -> Real:
    """GIoU, DIoU or CIoU, from the IoU."""
    if mode == GIOU:
        value = giou(iou, a, b, mode)
    else:
        value = diou_or_ciou(iou, a, b, mode)
    return value


def by_areas(a: Figure, b: Figure, mode: Option) -> Real:
    """Any overlap but ProbIoU."""
    value = ratio(a, b, mode)
    if (mode >= GIOU) & (mode <= CIOU):
        value = penalized(value, a, b, mode)
    return value


def by_gaussians(a: Figure, b: Figure, _mode: Option) -> Real:
    return probiou(a, b)


def overlap(a: Figure, b: Figure, mode: Option) -> Real:
    if mode == PROBIOU:
        value = by_gaussians(a, b, mode)
    else:
        value = by_areas(a, b, mode)
    return value
