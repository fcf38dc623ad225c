"""The cost of giving a point to a truth in SimOTA: a class term, an IoU term and a prior on where the point lies.

The class term sums over all classes, but only one depends on the truth. So a point keeps its `background`, the sum
were it of no class, and a truth swaps one term of that.

A point is *far* from a truth if neither it nor its predicted box meets the truth's search window. Then their IoU is 0,
so the cost has a lower bound that needs no class and no box. That spares nearly all far pairs.
"""

import math
from typing import Any

from boxwise.geometry import shape
from boxwise.geometry.boxes import NAN, Extent
from boxwise.geometry.scores import probability
from boxwise.geometry.shape import Figure
from boxwise.ops.dynamic_assign.formula import SLACK, Centre, or_nowhere
from boxwise.runtime.primitives import (
    Flag,
    Option,
    Real,
    absolute,
    cast,
    divide,
    exp,
    log,
    maximum,
    minimum,
    negated,
    sqrt,
    where,
)

YOLOX, RTMDET = range(2)
COSTS = {"yolox": YOLOX, "rtmdet": RTMDET}

Place = Any
"""The x, y and stride of a point."""
Weights = Any
"""The radius of the prior in strides, the weight of the IoU term, and that of the class term."""

MARKED = 1
"""A key that picks nothing. It tells a candidate until that has the key of a truth."""
BACKGROUND_ROW, FLOOR_ROW, TABLE_ROWS = range(10, 13)
"""A table of predictions has the `footprint`, the figure, the background and the `far_floor` of each."""
INFINITE_COST = 0x7F800000
"""As the bits of a float32. The rank of a cost is this less its bits, so an infinite one picks nothing."""

_OUTSIDE = 100_000.0  # YOLOX's prior
_TINY_IOU = 1e-7
_MOST_SURPRISE = 100.0  # PyTorch's binary cross-entropy stops here too
_LOG_10 = math.log(10)


def marking_reach(stride: Real, radius: Real, cost: Option) -> Real:
    """How far from a truth a point may lie, and still be made a candidate by it."""
    reach = cast(0.0, stride)
    if cost == YOLOX:
        reach = cast(radius, stride) * absolute(stride)
    return reach


def in_centre(place: Place, centre: Centre, radius: Real) -> Flag:
    """YOLOX's centre region: an upright square, less its outline."""
    x, y, stride = place
    reach = cast(radius, stride) * stride
    return (x > centre[0] - reach) & (x < centre[0] + reach) & (y > centre[1] - reach) & (y < centre[1] + reach)


def marks(place: Place, inside: Flag, centre: Centre, radius: Real, cost: Option) -> Flag:
    """Whether a truth makes a point a candidate, for all truths of the image."""
    if cost == YOLOX:
        inside |= in_centre(place, centre, radius)
    return inside


def surprises(score: Real, logits: Option) -> tuple[Real, Real]:
    """The cross-entropy of a score against a label of 1, and of 0."""
    if logits:
        both = log(1.0 + exp(negated(absolute(score))))
        present, absent = both + maximum(negated(score), 0.0), both + maximum(score, 0.0)
    else:
        chance = probability(score, logits)
        present, absent = negated(log(chance)), negated(log(1.0 - chance))
    return minimum(present, _MOST_SURPRISE), minimum(absent, _MOST_SURPRISE)


def background_term(score: Real, cost: Option, logits: Option) -> Real:
    """What one class adds to a point's background. NaN if the score is."""
    _, term = surprises(score, logits)
    if cost == RTMDET:
        chance = probability(score, logits)
        term = term * (chance * chance)
    return where(score == score, term, NAN)


def class_term(background: Real, score: Real, iou: Real, cost: Option, logits: Option) -> Real:
    """`score` is the point's for the truth's class. RTMDet's label is the IoU, under a quality focal loss."""
    own, absent = surprises(score, logits)
    if cost == RTMDET:
        gap = iou - probability(score, logits)
        own = (iou * own + (1.0 - iou) * absent) * (gap * gap)
    return (background - background_term(score, cost, logits)) + own


def weighted(classes: Real, iou: Real, weights: Weights) -> Real:
    _, iou_weight, class_weight = weights
    return cast(class_weight, classes) * classes - cast(iou_weight, classes) * log(iou + cast(_TINY_IOU, classes))


def soft_prior(dx: Real, dy: Real, stride: Real, radius: Real) -> Real:
    """RTMDet's prior: ten times as much for each stride further from the centre."""
    return exp(cast(_LOG_10, dx) * (divide(sqrt(dx * dx + dy * dy), stride) - cast(radius, dx)))


def pair_cost(
    place: Place, background: Real, score: Real, iou: Real, inside: Flag, centre: Centre,
    weights: Weights, cost: Option, logits: Option,
) -> Real:  # fmt: skip
    """Never below 0. `inside` tells whether the truth holds the point, and `centre` is the truth's."""
    if cost == YOLOX:
        prior = where(inside & in_centre(place, centre, weights[0]), 0.0, cast(_OUTSIDE, background))
    else:
        prior = soft_prior(place[0] - centre[0], place[1] - centre[1], place[2], weights[0])
    return absolute(weighted(class_term(background, score, iou, cost, logits), iou, weights) + prior)


def far_cost(
    place: Place, background: Real, score: Real, centre: Centre, weights: Weights, cost: Option, logits: Option
) -> Real:
    iou = cast(0.0, background)
    return pair_cost(place, background, score, iou, iou > 0.0, centre, weights, cost, logits)


def far_floor(background: Real, largest_term: Real, weights: Weights, cost: Option) -> Real:
    """No truth that is far from the point costs as little as this."""
    least = weighted(background - largest_term, cast(0.0, background), weights)
    if cost == YOLOX:
        least += _OUTSIDE
    return (1.0 - SLACK) * least


def far_bound(envelope: Extent, floor: Real, stride: Real, centre: Centre, radius: Real, cost: Option) -> Real:
    """No far point costs less, of those in an envelope that have at least this floor and at most this stride."""
    if cost == RTMDET:
        dx = maximum(maximum(envelope[0] - centre[0], centre[0] - envelope[2]), 0.0)
        dy = maximum(maximum(envelope[1] - centre[1], centre[1] - envelope[3]), 0.0)
        floor += (1.0 - SLACK) * soft_prior(dx, dy, stride, radius)
    return floor


def is_candidate(place: Place, box: Figure, background: Real) -> Flag:
    """Whether nothing at a point is NaN, and its stride can be divided by."""
    return (place[2] > 0.0) & (0.0 * place[2] + 0.0 * shape.size(box) + 0.0 * background == 0.0)


def footprint(place: Place, box: Figure, candidate: Flag) -> Extent:
    """The envelope of a point and its predicted box."""
    x, y, _ = place
    left, top, right, bottom = shape.envelope(box)
    return or_nowhere((minimum(left, x), minimum(top, y), maximum(right, x), maximum(bottom, y)), candidate)
