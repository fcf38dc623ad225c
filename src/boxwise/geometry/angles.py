"""Angle rules: the ways to choose among the equal descriptions of one rotated rectangle."""

import math

from boxwise.geometry.boxes import Frame, in_degrees
from boxwise.runtime.primitives import Flag, Option, Real, cast, divide, floor, where, wide

LE90, LE135, OC, HALF_PI, ANY_ANGLE = range(5)
RULES = {"le90": LE90, "le135": LE135, "oc": OC, "half_pi": HALF_PI}

RIGHT_ANGLE = math.pi / 2


def quarter_turn(fmt: Option, like: Real) -> Real:
    """A right angle in the unit of `fmt`, as a float64."""
    quarter = cast(RIGHT_ANGLE, wide(like))
    if in_degrees(fmt):
        quarter = cast(90.0, quarter)
    return quarter


def wrap(angle: Real, shift: Real, low: Real, period: Real) -> tuple[Real, Flag]:
    """Bring angle + shift into [low, low + period), and tell whether that took an odd number of periods.

    The ends count as `angle`'s precision rounds them, so that a wrapped angle never moves again.
    """
    first, last = cast(low, angle), cast(low + period, angle)
    turned = wide(angle) + shift
    rounded = cast(turned, angle)
    steps = where((rounded >= first) & (rounded < last), 0.0, floor(divide(turned - low, period)))
    steps = where(cast(turned - steps * period, angle) >= last, steps + 1.0, steps)
    wrapped = cast(turned - steps * period, angle)
    return where((wrapped < first) | (wrapped >= last), first, wrapped), steps != 2.0 * floor(0.5 * steps)


def normalized(frame: Frame, fmt: Option, rule: Option, long_side_first: Option) -> Frame:
    """The same rectangle with its angle in the range of `rule`, and if the rule allows it and is asked, w ≥ h."""
    x, y, w, h, angle = frame
    quarter = quarter_turn(fmt, angle)
    zero = cast(0.0, quarter)
    swap = (w < h) & long_side_first
    shift = where(swap, quarter, zero)
    if rule == LE90:
        angle, _ = wrap(angle, shift, -quarter, 2.0 * quarter)
    elif rule == LE135:
        angle, _ = wrap(angle, shift, -0.5 * quarter, 2.0 * quarter)
    elif rule == HALF_PI:
        angle, swap = wrap(angle, zero, zero, quarter)
    elif rule == OC:
        angle, swap = wrap(-angle, zero, -quarter, quarter)
        angle = -angle
    else:
        angle = cast(wide(angle) + shift, angle)
    return x, y, where(swap, h, w), where(swap, w, h), angle


def rounded_le90(frame: Frame, fmt: Option, like: Real) -> Frame:
    """A float64 frame under `le90`, with an angle that stays in that range in the precision of `like`."""
    x, y, w, h, angle = normalized(frame, fmt, LE90, True)
    # Rounding may carry the angle on to the open end of its range.
    _, _, _, _, rounded = normalized((x, y, w, h, cast(angle, like)), fmt, LE90, False)
    return x, y, w, h, wide(rounded)
