"""Paint the outline or the interior of one box from its record, with one warp."""

import triton.language as tl

from boxwise.ops.draw.formula import (
    DEPTH,
    STEEP,
    STROKE_FIELDS,
    Window,
    between_ends,
    crossing,
    in_order,
    reach_of,
    run_at,
)
from boxwise.ops.draw.formula_pixels import Color, blended
from boxwise.ops.draw.gpu_table import PIXEL_VALUE, WINDOW, X, Y
from boxwise.runtime.primitives import cast
from boxwise.runtime.triton.compiler import Float, Ints, Pointer
from boxwise.spatial.gpu.boxes import read_fields

_LANES = 32
_FILL_ROWS, _FILL_STEPS = 4, 2


def window_of(record: Pointer) -> Window:
    return read_fields(record + WINDOW, 1, 4)


def paint_interior(
    image: Pointer, steps: Ints, record: Pointer, window: Window, opacity: Float,
    CHANNELS: tl.constexpr, PIXEL_TYPE: tl.constexpr,
) -> None:  # fmt: skip
    """Take several rows at once, each from its own first crossing on."""
    ACROSS: tl.constexpr = _LANES // _FILL_ROWS
    channel_step, row_step, column_step = steps
    left, top, right, bottom = window
    lane = tl.arange(0, _LANES)
    xs, ys = record + X, record + Y
    while top < bottom:
        y = top + (lane // ACROSS).to(tl.float64)
        ends = ()  # type: tuple
        for side in tl.static_range(4):
            after = (side + 1) % 4
            end = crossing(tl.load(xs + side), tl.load(ys + side), tl.load(xs + after), tl.load(ys + after), y)
            ends += (tl.where(y < bottom, tl.minimum(tl.maximum(end, left), right) - left, 0.0).to(tl.int32),)
        a, b, c, d = in_order(ends[0], ends[1], ends[2], ends[3])
        row, x = image + y.to(tl.int64) * row_step + left.to(tl.int64) * column_step, a + lane % ACROSS
        for _ in range(0, tl.max(tl.where(c < d, d, b) - a), ACROSS * _FILL_STEPS):
            old = ()  # type: tuple
            for _step in tl.static_range(_FILL_STEPS):
                mask = (x < b) | ((x >= c) & (x < d))
                for channel in tl.static_range(CHANNELS):
                    pixel = row + x * column_step + channel * channel_step
                    old += ((pixel, mask, tl.load(pixel, mask, 0)),)
                x += ACROSS
            for k in tl.static_range(_FILL_STEPS * CHANNELS):
                pixel_value = cast(tl.load(record + PIXEL_VALUE + k % CHANNELS), y)
                pixel, mask, number = old[k]
                tl.store(pixel, blended(number.to(tl.float64), pixel_value, opacity, PIXEL_TYPE), mask)
        top += _FILL_ROWS


def paint_outline(
    image: Pointer, steps: Ints, record: Pointer, window: Window, pixel_value: Color, CLAIM: tl.constexpr
) -> None:
    """Walk the four strokes of a box side by side, a quarter of the lanes each. To CLAIM is to keep the greater."""
    channel_step, row_step, column_step = steps
    lane = tl.arange(0, _LANES)
    stroke = read_fields(record + lane // (_LANES // 4), 4, STROKE_FIELDS)
    first, low, last, high = reach_of(stroke, window)
    touches = (low < high) & (first < last)
    length = tl.max(tl.where(touches, last - first, 0.0).to(tl.int32))
    depth = tl.max(tl.where(touches, tl.minimum(tl.abs(stroke[DEPTH]), high - low), 0.0).to(tl.int32))
    steep = stroke[STEEP] > 0.0
    u_step, v_step = tl.where(steep, row_step, column_step), tl.where(steep, column_step, row_step)
    u = first + (lane % (_LANES // 4)).to(tl.float64)
    while length > 0:
        start, stop = run_at(stroke, u)
        v, end = tl.maximum(start, low), tl.minimum(stop, high)
        layers = depth
        while layers > 0:
            mask = (u < last) & (v < end) & between_ends(stroke, u, v)
            pixel = image + u.to(tl.int32) * u_step + v.to(tl.int32) * v_step
            if CLAIM:
                tl.atomic_max(pixel, pixel_value[0], mask & (tl.load(pixel, mask, 0) < pixel_value[0]), sem="relaxed")
            else:
                for channel in tl.static_range(len(pixel_value)):
                    tl.store(pixel + channel * channel_step, pixel_value[channel], mask)
            v += 1.0
            layers -= 1
        u += _LANES // 4
        length -= _LANES // 4
