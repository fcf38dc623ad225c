"""Paint the outline or the interior of one box.

Working out a pixel's place vectorises and storing it does not. So places are listed first, as a path, and a loop that
does nothing else then stores to them, with many cache misses under way at once.
"""

from typing import Any

import numpy as np

from boxwise.geometry.boxes import Row
from boxwise.ops.draw.formula import (
    DEPTH,
    END_U,
    FIRST_U,
    INTERCEPT,
    SLOPE,
    START,
    START_LEAN,
    STEEP,
    STOP,
    STOP_LEAN,
    STROKE_FIELDS,
    U_PER_V,
    Stroke,
    Window,
    between_ends,
    crossing,
    in_order,
    reach_of,
    run_at,
    stroke_of,
)
from boxwise.ops.draw.formula_pixels import Color, blended
from boxwise.runtime.numba.memory import address_of, peek, poke
from boxwise.runtime.numba.primitives import on_stack
from boxwise.runtime.primitives import Real, absolute, fma, maximum, minimum, where, wide

Canvas = tuple[int, int, int, int, int]
"""An image: its address, the bytes from one channel, row and column to the next, and how many channels it has."""

_BIAS = 1.5 * 2.0**52  # added to a whole number, it leaves that in the low bits of a float64
_BIAS_BITS = int(np.float64(_BIAS).view(np.int64))
_PATH, _PIECE, _UNROLLED = 1024, 256, 16
# A column of `sides` holds a stroke, its range of v, and a corner.
_LOW, _HIGH, _X, _Y = range(STROKE_FIELDS, STROKE_FIELDS + 4)
_path, _sides = on_stack(_PATH + _PIECE), on_stack(STROKE_FIELDS + 4, 8)


def _place(path: np.ndarray, k: int) -> int:
    """How many bytes into its image pixel `k` of a path lies."""
    return peek(address_of(path) + 8 * k, k) - _BIAS_BITS


def _put(path: np.ndarray, length: int, canvas: Canvas, pixel_value: Color) -> None:
    address, channel_step, _, column_step, channels = canvas
    if channels == 3 and channel_step < column_step:
        for k in range(length):
            at = address + _place(path, k)
            poke(at, pixel_value[0])
            poke(at + channel_step, pixel_value[1])
            poke(at + 2 * channel_step, pixel_value[2])
    else:
        for channel in range(channels):
            level = pixel_value[channel]
            for k in range(length):
                poke(address + channel * channel_step + _place(path, k), level)


def _misses(stroke: Stroke, u: float, low: float, high: float) -> bool:
    v, _ = run_at(stroke, u)
    return ~((v >= low) & (v < high) & between_ends(stroke, u, v))


def _trace(sides: np.ndarray, count: int, window: Window, line_width: float, fmt: int, units: int) -> None:
    """Work out the strokes as one vector. `count` is four; the compiler would unroll a constant instead."""
    for k in range(count):
        quad = (
            sides[_X, k], sides[_Y, k], sides[_X, k + 1], sides[_Y, k + 1],
            sides[_X, k + 2], sides[_Y, k + 2], sides[_X, k + 3], sides[_Y, k + 3],
        )  # fmt: skip
        stroke = stroke_of(quad, line_width, fmt, units)
        first, low, last, high = reach_of(stroke, window)
        # Most hairlines lose a pixel at an end or none, which a branch would mispredict.
        hairline = absolute(stroke[DEPTH]) == 1.0
        first += where(hairline & _misses(stroke, first, low, high), 1.0, 0.0)
        last -= where(hairline & _misses(stroke, last - 1.0, low, high), 1.0, 0.0)
        sides[STEEP, k], sides[FIRST_U, k], sides[END_U, k] = stroke[STEEP], first, last
        sides[SLOPE, k], sides[INTERCEPT, k], sides[DEPTH, k] = stroke[SLOPE], stroke[INTERCEPT], stroke[DEPTH]
        sides[START, k], sides[START_LEAN, k] = stroke[START], stroke[START_LEAN]
        sides[STOP, k], sides[STOP_LEAN, k], sides[U_PER_V, k] = stroke[STOP], stroke[STOP_LEAN], stroke[U_PER_V]
        sides[_LOW, k], sides[_HIGH, k] = low, high


def paint_outline(
    canvas: Canvas, quad: Row, window: Window, pixel_value: Color, line_width: float, fmt: int, units: int
) -> None:
    """`pixel_value` has the type of the pixels."""
    _address, _channel_step, row_step, column_step, channels = canvas
    sides, path = _sides(line_width), _path(line_width)
    length: Any = np.int64(0)  # a plain 0 would have Numba compile `_put` twice
    for k in range(8):
        sides[_X, k], sides[_Y, k] = quad[2 * k & 7], quad[2 * k + 1 & 7]
    _trace(sides, minimum(4 * channels, 4), window, line_width, fmt, units)
    for k in range(4):
        stroke = (
            sides[STEEP, k], sides[FIRST_U, k], sides[END_U, k], sides[SLOPE, k], sides[INTERCEPT, k], sides[DEPTH, k],
            sides[START, k], sides[START_LEAN, k], sides[STOP, k], sides[STOP_LEAN, k], sides[U_PER_V, k],
        )  # fmt: skip
        steep, first, last = stroke[STEEP] > 0.0, stroke[FIRST_U], stroke[END_U]
        low, high = sides[_LOW, k], sides[_HIGH, k]
        u_step, v_step = wide(where(steep, row_step, column_step)), wide(where(steep, column_step, row_step))
        hairline, v, going = absolute(stroke[DEPTH]) == 1.0, low, True
        # The pixels of a hairline that show follow one another, so only its ends need a test.
        while hairline and first < last:
            if _misses(stroke, first, low, high):
                first += 1.0
            elif _misses(stroke, last - 1.0, low, high):
                last -= 1.0
            else:
                break
        while going:
            if hairline:
                steps = int(minimum(maximum(last - first, 0.0), wide(_PIECE)))
                for j in range((steps + _UNROLLED - 1) & -_UNROLLED):
                    u = first + wide(np.int32(j))
                    start, _ = run_at(stroke, u)
                    path[np.uint64(length + j)] = fma(start, v_step, fma(u, u_step, _BIAS))
                first, length = first + _PIECE, length + steps
            else:
                while first < last and length < _PATH:
                    start, stop = run_at(stroke, first)
                    v, stop = maximum(v, start), minimum(stop, high)
                    while v < stop and length < _PATH:
                        path[np.uint64(length)] = fma(v, v_step, fma(first, u_step, _BIAS))
                        v, length = v + 1.0, length + between_ends(stroke, first, v)
                    if v >= stop:
                        first, v = first + 1.0, low
            going = first < last
            if length >= _PATH or (k == 3 and not going):
                _put(path, length, canvas, pixel_value)
                length = 0


def _spans(quad: Row, y: float) -> tuple[float, float, float, float]:
    """The ends of the two spans of row `y` that lie inside a quad."""
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    a, b = crossing(x0, y0, x1, y1, y), crossing(x1, y1, x2, y2, y)
    return in_order(a, b, crossing(x2, y2, x3, y3, y), crossing(x3, y3, x0, y0, y))


def paint_interior(
    canvas: Canvas, quad: Row, window: Window, pixel_value: Color, opacity: float, pixel_type: int, like: Real
) -> None:
    """`like` has the type of the pixels."""
    address, channel_step, row_step, column_step, channels = canvas
    left, y, right, bottom = window
    path, levels, x, length = _path(opacity), _path(like), left, 0
    while y < bottom:
        a, b, c, d = _spans(quad, y)
        start, stop = (a, b) if maximum(x, a) < b else (c, d)
        x, stop = maximum(x, start), minimum(stop, right)
        steps, line = int(minimum(maximum(stop - x, 0.0), wide(_PIECE))), fma(y, wide(row_step), _BIAS)
        for j in range((steps + _UNROLLED - 1) & -_UNROLLED):
            path[np.uint64(length + j)] = fma(x + wide(np.int32(j)), wide(column_step), line)
        x, length = x + steps, length + steps
        if x >= minimum(d if c < right else b, right):
            x, y = left, y + 1.0
        if length >= _PATH or y >= bottom:
            for channel in range(channels):
                plane, level = address + channel * channel_step, pixel_value[channel]
                for k in range(length):
                    levels[k] = peek(plane + _place(path, k), like)
                for k in range(length):
                    levels[k] = blended(wide(levels[k]), level, opacity, pixel_type)
                for k in range(length):
                    poke(plane + _place(path, k), levels[k])
            length = 0
