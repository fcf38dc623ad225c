"""What both assigners ask of a truth, and the task-aligned metric."""

from typing import Any

from boxwise.geometry import shape
from boxwise.geometry.boxes import INFINITY, Extent, Row, frame_of, frame_row, half_reach, is_finite
from boxwise.geometry.rounding import at_least
from boxwise.geometry.scores import power, probability
from boxwise.geometry.shape import Figure
from boxwise.geometry.shapes.rectangles import along_axes
from boxwise.runtime.primitives import Flag, Option, Real, absolute, cast, divide, maximum, negated, saturate, where

Centre = Any
"""The x and y of a truth."""

BACKGROUND = -1

LAST_INDEX = 0x7FFFFFFF
"""A key is an int64: a rank in its high half, and this less an index in its low half. So the largest key has the
highest rank, and among those the lowest index. A rank is the bits of a float32 that is not negative."""
LEAST_KEY = 1 << 32
"""A key below this has a rank of 0, and picks nothing."""

SLACK = 2.0**-20
"""A share by which a bound gives way, so that no rounding takes a value past it."""

_ANGLE_ROUNDING = 2.0**-23  # of a float32 up to 4
_TINY_METRIC = 1e-9


def index_of(key: Real) -> Real:
    return LAST_INDEX - (key & LAST_INDEX)


def takes_part(row: Row, fmt: Option, label: Real, class_count: Real) -> Flag:
    _, _, w, h, _ = frame_of(row, fmt)
    return is_finite(row) & (w >= 0.0) & (h >= 0.0) & (label >= 0) & (label < class_count)


def centre_of(row: Row, fmt: Option) -> Centre:
    x, y, _, _, _ = frame_of(row, fmt)
    return x, y


def with_min_side(row: Row, fmt: Option, min_side: Real) -> Row:
    """The box with each side raised to `min_side`, about its centre."""
    x, y, w, h, angle = frame_of(row, fmt)
    side = cast(min_side, w)
    return frame_row((x, y, at_least(w, side), at_least(h, side), angle), fmt, row)


def holds(figure: Figure, x: Real, y: Real, margin: Real, closed: Option) -> Flag:
    """An angle is rounded, even a right one. So a point within that rounding of a turned outline lies on it."""
    _, _, half_w, half_h, _, sin, _, _ = shape.moments(figure)
    blur = where(sin == 0.0, 0.0, _ANGLE_ROUNDING * (half_w + half_h))
    return shape.contains(figure, (x, y, x), cast(margin, blur) + where(closed, blur, negated(blur)), closed)


def search_window(figure: Figure, margin: Real) -> Extent:
    """An envelope of the figure, and of every point that it `holds`."""
    left, top, right, bottom = shape.envelope(figure)
    more = 1.5 * maximum(cast(margin, left), 0.0) + SLACK * ((right - left) + (bottom - top))
    return left - more, top - more, right + more, bottom + more


def is_beside(envelope: Extent, figure: Figure, centre: Centre) -> Flag:
    """Whether one of the figure's own axes parts it from an envelope. Much of a turned figure's window is empty."""
    left, top, right, bottom = envelope
    _, _, half_w, half_h, cos, sin, _, _ = shape.moments(figure)
    x, y = 0.5 * (left + right), 0.5 * (top + bottom)
    along, across = along_axes(x - centre[0], y - centre[1], cos, sin)
    reach_along, reach_across = half_reach(right - x, bottom - y, cos, sin)
    reach_along, reach_across = reach_along + half_w, reach_across + half_h
    slack = SLACK * (absolute(x) + absolute(y) + reach_along + reach_across)
    return (absolute(along) > reach_along + slack) | (absolute(across) > reach_across + slack)


def or_nowhere(envelope: Extent, wanted: Flag) -> Extent:
    """Where it is not `wanted`, an envelope that meets nothing and adds nothing to an enclosure."""
    far = cast(INFINITY, envelope[0])
    return (
        where(wanted, envelope[0], far), where(wanted, envelope[1], far),
        where(wanted, envelope[2], -far), where(wanted, envelope[3], -far),
    )  # fmt: skip


def is_somewhere(envelope: Extent) -> Flag:
    return envelope[0] <= envelope[2]


def around(x: Real, y: Real, reach: Real) -> Extent:
    """The square that reaches so far from a point; nowhere if that is not finite."""
    return or_nowhere((x - reach, y - reach, x + reach, y + reach), 0.0 * x + 0.0 * y + 0.0 * reach == 0.0)


def alignment(score: Real, overlap: Real, alpha: Real, beta: Real, logits: Option) -> Real:
    """The task-aligned metric, and 0 if the score or the overlap is NaN."""
    metric = power(probability(score, logits), alpha) * power(saturate(overlap), beta)
    return where((score == score) & (overlap == overlap), metric, 0.0)


def quality_of(metric: Real, best_metric: Real, best_overlap: Real) -> Real:
    return divide(metric * best_overlap, best_metric + cast(_TINY_METRIC, metric))
