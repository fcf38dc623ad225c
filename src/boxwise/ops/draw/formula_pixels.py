"""From a colour to the value of a pixel. Pixels of every type are handled as float64; halves as their 16 bits."""

from typing import Any

from boxwise.geometry.boxes import NAN
from boxwise.geometry.rounding import clamp, truncate
from boxwise.ops.draw.formula import TENSORFLOW
from boxwise.runtime.primitives import Option, Real, absolute, bits_of, cast, divide, floor, from_bits, where

INTEGER, FLOAT, FLOAT16, BFLOAT16 = range(4)
"""The types of pixel."""

Color = Any
"""Red, green, blue and alpha."""

_SIGN = 32768.0


def luma(color: Color) -> Real:
    red, green, blue, _ = color
    return divide(299.0 * red + 587.0 * green + 114.0 * blue, 1000.0)


def white_of(high: Real) -> Real:
    """The brightest level of a colour, on an image whose integers end at `high`. Only 16 bits have their own scale."""
    return where((high > 255.0) & (high < 65536.0), high, 255.0)


def _level(value: Real, low: Real, high: Real, pixel_type: Option, units: Option) -> Real:
    if pixel_type == INTEGER:
        if units != TENSORFLOW:
            value = floor(value + 0.5)
        value = where(value == value, clamp(truncate(value), low, high), 0.0)
    elif units != TENSORFLOW:
        value = divide(value, 255.0)
    return value


def pixel_value_of(color: Color, channels: Option, low: Real, high: Real, pixel_type: Option, units: Option) -> Color:
    """A colour from 0 to `white_of` in the scale of the image, whose integers end at `low` and `high`.

    TensorFlow's colours are in that scale already.
    """
    red, green, blue, alpha = color
    if units != TENSORFLOW:
        white = white_of(high)
        red, green = clamp(red, 0.0, white), clamp(green, 0.0, white)
        blue, alpha = clamp(blue, 0.0, white), clamp(alpha, 0.0, white)
        if channels == 1:
            red = luma((red, green, blue, alpha))
    return (
        _level(red, low, high, pixel_type, units), _level(green, low, high, pixel_type, units),
        _level(blue, low, high, pixel_type, units), _level(alpha, low, high, pixel_type, units),
    )  # fmt: skip


def _half_format(pixel_type: Option, like: Real) -> tuple[Real, Real, Real]:
    """A half is the leading bits of a scaled float32: that scale, the worth of its last bit, and its infinity."""
    scale, unit, infinity = cast(1.0, like), cast(65536.0, like), cast(32640.0, like)
    if pixel_type == FLOAT16:
        scale, unit, infinity = cast(2.0**-112, like), cast(8192.0, like), cast(31744.0, like)
    return scale, unit, infinity


def stored(value: Real, pixel_type: Option) -> Real:
    """The number to store for `value`: itself, or the bits of the nearest half as an int16."""
    if pixel_type >= FLOAT16:
        scale, unit, infinity = _half_format(pixel_type, value)
        exact = divide(bits_of(absolute(value) * scale), unit)
        bits = floor(exact + 0.5)
        bits = where(bits - exact == 0.5, 2.0 * floor(0.5 * bits), bits)  # ties go to even
        bits = where(value == value, clamp(bits, 0.0, infinity), _SIGN - 1.0)
        value = where(value < 0.0, bits - _SIGN, bits)
    return value


def loaded(number: Real, pixel_type: Option) -> Real:
    """Undo `stored`, but for an infinite half, which becomes NaN."""
    if pixel_type >= FLOAT16:
        scale, unit, infinity = _half_format(pixel_type, number)
        bits = where(number < 0.0, number + _SIGN, number)
        size = where(bits < infinity, divide(from_bits(bits * unit), scale), NAN)
        number = where(number < 0.0, -size, size)
    return number


def blended(number: Real, pixel_value: Real, opacity: Real, pixel_type: Option) -> Real:
    """The number to store where a colour tints a stored one. Only full opacity changes a pixel that is not finite."""
    value = loaded(number, pixel_type)
    mixed = value + (pixel_value - value) * opacity
    if pixel_type == INTEGER:
        mixed = floor(mixed + 0.5)
    return where(
        opacity == 1.0, stored(pixel_value, pixel_type), where(mixed == mixed, stored(mixed, pixel_type), number)
    )
