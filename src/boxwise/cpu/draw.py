"""Paint boxes one after another. Threads take bands of rows, so that no pixel has two writers."""

import functools
from typing import Any

import numpy as np

from boxwise.core.images import as_planes
from boxwise.core.threads import parallel
from boxwise.cpu.compiler import compiled
from boxwise.cpu.primitives import on_stack
from boxwise.cpu.rows import read_row
from boxwise.formulas.boxes import Extent, Row
from boxwise.formulas.draw import (
    Stroke,
    Window,
    between_ends,
    crossing,
    outline_of,
    reach_of,
    rolled,
    run_at,
    stroke_of,
)
from boxwise.formulas.ink import FLOAT16, Color, blended, ink_of, loaded, stored
from boxwise.formulas.primitives import maximum, minimum, wide

_BYTE_NS = 0.1
_OUTLINE_NS = 500
_FILL_NS = 10_000
_STEPS = 16
_scratch = on_stack(2, _STEPS)
_NO_INDEX = np.empty(0, np.int64)


def _fill(image: np.ndarray, quad: Row, window: Window, ink: Color, opacity: float, kind: int) -> None:
    x0, y0, x1, y1, x2, y2, x3, y3 = quad
    left, top, right, bottom = window
    for row in range(int(top), int(bottom)):
        y = wide(row)
        a, b = crossing(x0, y0, x1, y1, y), crossing(x1, y1, x2, y2, y)
        c, d = crossing(x2, y2, x3, y3, y), crossing(x3, y3, x0, y0, y)
        a, b, c, d = minimum(a, b), maximum(a, b), minimum(c, d), maximum(c, d)
        a, b, c, d = minimum(a, c), minimum(b, d), maximum(a, c), maximum(b, d)
        for start, stop in ((a, minimum(b, c)), (maximum(b, c), d)):
            for channel in range(len(image)):
                pixels, level = image[channel, row], ink[channel]
                for x in range(int(maximum(start, left)), int(minimum(stop, right))):
                    pixels[np.uint64(x)] = blended(wide(pixels[np.uint64(x)]), level, opacity, kind)


def _shows(stroke: Stroke, u: float, low: float, high: float) -> bool:
    v = run_at(stroke, u)[0]
    return (v >= low) & (v < high) & between_ends(stroke, u, v)


def _hairline(image: np.ndarray, stroke: Stroke, reach: Extent, ink: Color) -> None:
    """Paint a stroke of depth 1 on three channels. The pixels that show follow one another: only ends need a test."""
    first, low, last, high = reach
    while first < last and not _shows(stroke, first, low, high):
        first += 1.0
    while first < last and not _shows(stroke, last - 1.0, low, high):
        last -= 1.0
    red, green, blue = image[0], image[1], image[2]
    path = _scratch(np.int32(0))
    for at in range(int(first), int(last), _STEPS):
        # Repeating the last pixel is cheaper than a loop whose length the processor cannot foresee.
        for k in range(_STEPS):
            u = minimum(wide(at) + wide(k), last - 1.0)
            path[0, k], path[1, k] = np.int32(run_at(stroke, u)[0]), np.int32(u)
        for k in range(_STEPS):
            pixel = np.uint32(path[0, k]), np.uint32(path[1, k])
            red[pixel], green[pixel], blue[pixel] = ink[0], ink[1], ink[2]


def _stroke(image: np.ndarray, stroke: Stroke, window: Window, ink: Color) -> None:
    """Paint on an image whose axes are channel, v and u."""
    first, low, last, high = reach_of(stroke, window)
    if low >= high or stroke[5] == 0.0:
        return
    if abs(stroke[5]) == 1.0 and len(image) == 3:
        _hairline(image, stroke, (first, low, last, high), ink)
        return
    for u in range(int(first), int(last)):
        v, end = run_at(stroke, wide(u))
        v, end = maximum(v, low), minimum(end, high)
        while v < end:
            if between_ends(stroke, wide(u), v):
                i, j = np.uint64(int(v)), np.uint64(u)
                image[0, i, j] = ink[0]
                if len(image) > 1:
                    image[1, i, j], image[2, i, j] = ink[1], ink[2]
                    if len(image) > 3:
                        image[3, i, j] = ink[3]
            v += 1.0


def _paint(
    start: int, stop: int, planes: np.ndarray, swapped: np.ndarray, boxes: np.ndarray, index: np.ndarray,
    colors: np.ndarray, count: int, period: int, numbers: tuple[float, ...], options: tuple[int, ...],
) -> None:  # fmt: skip
    line_width, opacity, low, high = numbers
    fmt, units, kind = options
    _, channels, height, width = planes.shape
    first_image, last_image = start // height, (stop - 1) // height
    first, last = (0, len(index)) if len(index) else (first_image * count, (last_image + 1) * count)
    for k in range(first, last):
        image = index[k] if len(index) else k // count
        if not first_image <= image <= last_image:
            continue
        quad, (left, top, right, bottom) = outline_of(read_row(boxes, 0, k), wide(height), wide(width), fmt, units)
        top, bottom = maximum(top, wide(start - image * height)), minimum(bottom, wide(stop - image * height))
        if left >= right or top >= bottom:
            continue
        window = (left, top, right, bottom)
        color = colors[k % period % len(colors)]
        green, blue = (color[1], color[2]) if len(color) > 1 else (color[0], color[0])
        ink = ink_of((color[0], green, blue, color[3] if len(color) > 3 else 255.0), channels, low, high, kind, units)
        _fill(planes[image], quad, window, ink, opacity, kind)
        ink = (stored(ink[0], kind), stored(ink[1], kind), stored(ink[2], kind), stored(ink[3], kind))
        for _ in range(4):
            stroke = stroke_of(quad, line_width, fmt, units)
            _stroke(swapped[image] if stroke[0] > 0.0 else planes[image], stroke, window, ink)
            quad = rolled(quad, True)


def _no_fill(image: np.ndarray, quad: Row, window: Window, ink: Color, opacity: float, kind: int) -> None:
    return None


def _as_it_is(value: float, kind: int) -> float:
    return value


@functools.cache
def _kernel(fills: bool, halves: bool) -> Any:
    """Most calls need neither, and compile much sooner without them."""
    substitutes: list[tuple[Any, Any]] = [] if fills else [(_fill, _no_fill)]
    return compiled(_paint, *substitutes, *(() if halves else ((stored, _as_it_is), (loaded, _as_it_is))))


def _copy(start: int, stop: int, out: np.ndarray, source: np.ndarray) -> None:
    out[start:stop] = source[start:stop]


def paint(
    out: np.ndarray, source: np.ndarray | None, boxes: np.ndarray, index: np.ndarray | None, colors: np.ndarray | None,
    channels_last: bool, count: int, period: int, palette: list[float], numbers: list[float], options: list[int],
) -> None:  # fmt: skip
    """Copy `source`, if there is one, to the batch `out`, which is not empty, and paint (..., D) boxes on it.

    Without an index there are `count` boxes an image. Box k takes row (k mod `period`) mod L of the (L, 1, 3 or 4)
    `colors`, or else of `palette`, which lists RGBA rows. `numbers` are the line's width, the fill's opacity and
    the range of integer pixels; `options` are the format, the units and the kind of pixel.
    """
    if source is not None:
        if len(out) == 1 or np.may_share_memory(out, source):
            out[...] = source
        else:
            parallel(_copy, len(out), _BYTE_NS * out.nbytes / len(out), out, source)
    if not boxes.size:
        return
    boxes = boxes.reshape(1, -1, boxes.shape[-1])
    planes = as_planes(out, channels_last)
    table = np.array(palette).reshape(-1, 4) if colors is None else np.ascontiguousarray(colors, np.float64)
    rows = len(planes) * planes.shape[2]
    box_ns = _OUTLINE_NS * min(numbers[0], 20) + (_FILL_NS if numbers[1] else 0)
    kernel = _kernel(numbers[1] > 0, options[2] >= FLOAT16)
    parallel(
        kernel, rows, box_ns * boxes.shape[1] / rows, planes, planes.swapaxes(2, 3), boxes,
        _NO_INDEX if index is None else index.ravel(), table, count, period, tuple(numbers), tuple(options),
    )  # fmt: skip
