"""From a colour to the value of a pixel. Pixels of every type are handled as float64; halves as their 16 bits."""

from typing import Any

from boxwise.formulas.boxes import NAN
from boxwise.formulas.draw import TENSORFLOW
from boxwise.formulas.primitives import Option, Real, absolute, bits_of, divide, floor, from_bits, like, where
from boxwise.formulas.rounding import clamp, truncate

INTEGER, FLOAT, FLOAT16, BFLOAT16 = range(4)
"""The kinds of pixel."""

Color = Any
"""Red, green, blue and alpha."""

_SIGN = 32768.0


def luma(color: Color) -> Real:
    return divide(299.0 * color[0] + 587.0 * color[1] + 114.0 * color[2], 1000.0)


def _level(value: Real, low: Real, high: Real, kind: Option, units: Option) -> Real:
    if kind == INTEGER:
        if units != TENSORFLOW:
            value = floor(value + 0.5)
        value = where(value == value, clamp(truncate(value), low, high), 0.0)
    elif units != TENSORFLOW:
        value = divide(value, 255.0)
    return value


def ink_of(color: Color, channels: Option, low: Real, high: Real, kind: Option, units: Option) -> Color:
    """A colour from 0 to 255 in the scale of the image, whose integers end at `low` and `high`.

    TensorFlow's colours are in that scale already.
    """
    red, green, blue, alpha = color
    if units != TENSORFLOW:
        red, green = clamp(red, 0.0, 255.0), clamp(green, 0.0, 255.0)
        blue, alpha = clamp(blue, 0.0, 255.0), clamp(alpha, 0.0, 255.0)
        if channels == 1:
            red = luma((red, green, blue, alpha))
    return (
        _level(red, low, high, kind, units), _level(green, low, high, kind, units),
        _level(blue, low, high, kind, units), _level(alpha, low, high, kind, units),
    )  # fmt: skip


def _half_format(kind: Option, model: Real) -> tuple[Real, Real, Real]:
    """A half is the leading bits of a scaled float32: that scale, the worth of its last bit, and its infinity."""
    scale, unit, infinity = like(1.0, model), like(65536.0, model), like(32640.0, model)
    if kind == FLOAT16:
        scale, unit, infinity = like(2.0**-112, model), like(8192.0, model), like(31744.0, model)
    return scale, unit, infinity


def stored(value: Real, kind: Option) -> Real:
    """The number to store for `value`: itself, or the bits of the nearest half as an int16."""
    if kind >= FLOAT16:
        scale, unit, infinity = _half_format(kind, value)
        exact = divide(bits_of(absolute(value) * scale), unit)
        bits = floor(exact + 0.5)
        bits = where(bits - exact == 0.5, 2.0 * floor(0.5 * bits), bits)  # ties go to even
        bits = where(value == value, clamp(bits, 0.0, infinity), _SIGN - 1.0)
        value = where(value < 0.0, bits - _SIGN, bits)
    return value


def loaded(number: Real, kind: Option) -> Real:
    """Undo `stored`, but for an infinite half, which becomes NaN."""
    if kind >= FLOAT16:
        scale, unit, infinity = _half_format(kind, number)
        bits = where(number < 0.0, number + _SIGN, number)
        size = where(bits < infinity, divide(from_bits(bits * unit), scale), NAN)
        number = where(number < 0.0, -size, size)
    return number


def blended(number: Real, ink: Real, opacity: Real, kind: Option) -> Real:
    """The number to store where `ink` tints a stored one. Only full opacity changes a pixel that is not finite."""
    value = loaded(number, kind)
    mixed = value + (ink - value) * opacity
    if kind == INTEGER:
        mixed = floor(mixed + 0.5)
    return where(opacity == 1.0, stored(ink, kind), where(mixed == mixed, stored(mixed, kind), number))
