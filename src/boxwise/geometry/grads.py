"""Pieces of the chain rule that all shapes use.

`grad_x` is the derivative of the final value by x. A function named `f_vjp` (vector-Jacobian product) takes such
derivatives by the results of `f`, and returns those by its inputs.
"""

from boxwise.core.formats import OBB, XYWH, XYXY, YXYX
from boxwise.geometry.boxes import Frame, Row, change_unit, frame_row, zero_row
from boxwise.runtime.primitives import Option, Real, cast, divide, where


def sign(value: Real) -> Real:
    return where(value > 0.0, cast(1.0, value), where(value < 0.0, cast(-1.0, value), 0.0))


def within(value: Real, low: Real, high: Real) -> Real:
    """1 inside the range, ½ on an end, 0 outside."""
    return 0.5 * (sign(value - low) + sign(high - value))


def over(value: Real, divisor: Real) -> Real:
    """The quotient, or 0 for a divisor of 0."""
    return where(divisor == 0.0, 0.0, divide(value, where(divisor == 0.0, 1.0, divisor)))


def aspect_vjp(grad_aspect: Real, w: Real, h: Real) -> tuple[Real, Real]:
    """From arctan(w / h) to w and h."""
    scale = over(grad_aspect, w * w + h * h)
    return scale * h, -scale * w


def frame_vjp(frame_grads: Frame, fmt: Option) -> Row:
    """From a frame, with its angle in radians, to the stored numbers of a format."""
    x, y, w, h, angle = frame_grads
    zero = cast(0.0, x)
    if fmt == XYXY:
        row = (0.5 * x - w, 0.5 * y - h, 0.5 * x + w, 0.5 * y + h, zero, zero, zero, zero)
    elif fmt == YXYX:
        row = (0.5 * y - h, 0.5 * x - w, 0.5 * y + h, 0.5 * x + w, zero, zero, zero, zero)
    elif fmt == XYWH:
        row = (x, y, w + 0.5 * x, h + 0.5 * y, zero, zero, zero, zero)
    else:
        row = frame_row((x, y, w, h, change_unit(angle, fmt, OBB)), fmt, zero_row(x))
    return row
