"""Who takes part in suppression, who suppresses whom, and how a score decays."""

from typing import Any

from boxwise.geometry import shape
from boxwise.geometry.boxes import Extent, Row, is_finite, length
from boxwise.geometry.overlap import IOS, IOU, PROBIOU, by_gaussians, denominator, exceeds, ratio, smaller
from boxwise.geometry.probiou import FAR
from boxwise.geometry.shape import Figure
from boxwise.runtime.primitives import Flag, Option, Real, absolute, cast, divide, exp, log, maximum, sqrt, where, wide

GAUSSIAN, LINEAR = range(2)
METHODS = {"gaussian": GAUSSIAN, "linear": LINEAR}

MODES = {"iou": IOU, "ios": IOS, "probiou": PROBIOU}
MEASURES: dict[int, tuple[Any, ...]] = {IOU: (), IOS: ((denominator, smaller),), PROBIOU: ((ratio, by_gaussians),)}
"""Greedy kernels are written for IoU, and compiled with these substitutes for each mode."""

_MARGIN = 0.01  # an IoU this far below the threshold does not round to above it
_ALMOST = 1 - 2.0**-6  # a ProbIoU of this share of the threshold does not round to above it
_TINY = 2.0**-100  # but for thresholds below this, where float32 has few digits
_ROUNDING, _NARROW_LOSES = 2.0**-21, 2.0**-26  # float32 cannot add the second to 1


def takes_part(row: Row, score: Real, min_score: Real) -> Flag:
    """A `min_score` of NaN stands for none."""
    least = cast(min_score, score)
    return is_finite(row) & (score == score) & ((score > least) | (least != least))


def search_window(figure: Figure, threshold: Real) -> tuple[Extent, tuple[Real, Real]]:
    """For an IoU above `threshold`, another box must meet this window, and have a size in this range.

    It has to cover that share of the figure, and so to reach well into its envelope from every side.
    """
    envelope, size, share = shape.envelope(figure), wide(shape.size(figure)), maximum(threshold - _MARGIN, 0.0)
    left, top, right, bottom = wide(envelope[0]), wide(envelope[1]), wide(envelope[2]), wide(envelope[3])
    slack = 0.5 * _ROUNDING * (absolute(left) + absolute(top) + absolute(right) + absolute(bottom))
    across = maximum(divide(share * size, bottom - top + slack) - slack, 0.0)
    down = maximum(divide(share * size, right - left + slack) - slack, 0.0)
    like = envelope[0]
    window = cast(left + across, like), cast(top + down, like), cast(right - across, like), cast(bottom - down, like)
    return window, (share * size, divide(size, share))


def _widened(low: Real, high: Real, before: Real, after: Real) -> tuple[Real, Real]:
    """A span with its ends moved outwards, and a little more. Where that overflows to NaN, the span itself."""
    is_narrow = cast(1.0, low) + _NARROW_LOSES == 1.0
    slack = where(is_narrow, _ROUNDING, _ROUNDING * _NARROW_LOSES) * (absolute(wide(low)) + absolute(wide(high)))
    first, last = cast(wide(low) - before - slack, low), cast(wide(high) + after + slack, low)
    return where(first <= last, first, low), where(first <= last, last, high)


def probiou_envelope(figure: Figure, threshold: Real) -> Extent:
    """Two figures whose ProbIoU exceeds `threshold`, a float64, have such envelopes that meet.

    The Bhattacharyya distance is then below B = −ln(t (2 − t)). It is no less than that of the Gaussians' projections
    on either axis, so their means lie within 2 √B (σ₁ + σ₂) of each other.
    """
    most = where(threshold > _TINY, -log(_ALMOST * threshold * (2.0 - threshold)), FAR)
    reach = 2.0 * sqrt(divide(most, 3.0))  # in half sides, which are √3 σ
    x, y, half_w, half_h, cos, sin, _, _ = shape.moments(figure)
    across = reach * length(wide(half_w) * wide(cos), wide(half_h) * wide(sin))
    down = reach * length(wide(half_w) * wide(sin), wide(half_h) * wide(cos))
    left, top, right, bottom = shape.envelope(figure)
    low, high = shape.reach(figure)
    left, right = _widened(left, right, across - wide(x - low[0]), across - wide(high[0] - x))
    top, bottom = _widened(top, bottom, down - wide(y - low[1]), down - wide(high[1] - y))
    return left, top, right, bottom


def decayed(score: Real, iou: Real, method: Option, sigma: Real, threshold: Real, like: Real) -> Real:
    """A score after a better box was kept. The factor is taken in float64, where devices agree."""
    overlap = wide(cast(iou, like))
    if method == GAUSSIAN:
        factor = exp(divide(-overlap * overlap, sigma))
    else:
        factor = where(exceeds(iou, threshold, like), 1.0 - overlap, 1.0)
    return cast(wide(score) * factor, score)
