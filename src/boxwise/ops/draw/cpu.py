"""Paint boxes one after another. Threads take bands of rows, so that no pixel has two writers."""

import functools
from typing import Any

import numpy as np

from boxwise.core.formats import OBB, QUAD
from boxwise.core.images import in_plane_order
from boxwise.core.threads import AWAITED_NS, MAX_WORK, get_num_threads, in_order, parallel
from boxwise.geometry.boxes import Row, frame_of, wide_row
from boxwise.ops.draw.cpu_box import Canvas, paint_interior, paint_outline
from boxwise.ops.draw.formula import PIXELS, Window, outline_of
from boxwise.ops.draw.formula_pixels import FLOAT16, Color, loaded, pixel_value_of, stored, white_of
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.memory import address_of
from boxwise.runtime.primitives import Real, cast, maximum, minimum, wide
from boxwise.spatial.cpu.boxes import as_one_image, read_row

_BYTE_NS, _OUTLINE_NS, _FILL_NS = 0.1, 600, 10_000
_SHARED_NS = 200_000  # less work than this is not worth sharing out
# By rank, the first element of images: an array of one type, whatever their strides.
_CORNERS: dict[int, Any] = {2: np.s_[0, :1], 3: np.s_[0, 0, :1], 4: np.s_[0, 0, 0, :1]}
_NO_INDEX = np.empty(0, np.int64)


def _is_far(row: Row, top: float, bottom: float, fmt: int, units: int) -> bool:
    """Tell, without a sine, that a rotated box cannot reach these rows."""
    _, y, w, h, _ = frame_of(wide_row(row), fmt)
    return OBB <= fmt < QUAD and units == PIXELS and maximum(top - y, y - bottom) > 0.5 * (w + h) + 2.0


def _paint(
    first: int, last: int, start: int, stop: int, bands: int,
    corner: np.ndarray, boxes: np.ndarray, index: np.ndarray, colors: np.ndarray, levels: int, count: int, period: int,
    channels: int, height: int, width: int, image_step: int, channel_step: int, row_step: int, column_step: int,
    line_width: float, opacity: float, low: float, high: float, fmt: int, units: int, pixel_type: int,
) -> int:  # fmt: skip
    """Paint boxes `first` to `last` on a range of bands, or as many as make a turn's work. Returns the next box.

    The batch begins with `corner`, and each image has so many `bands`. `colors` has `levels` numbers for each.
    """
    like, shades, pixels = corner[0], len(colors) // levels, wide(0)
    first_image, last_image, white = start // bands, (stop - 1) // bands, white_of(high)
    for k in range(first, last):
        if pixels > MAX_WORK:
            return k
        image = index[k] if len(index) else k // count
        if not first_image <= image <= last_image:
            continue
        row, upper, lower = read_row(boxes, 0, k), wide(0), wide(height)
        if bands > 1:
            upper = wide((start - image * bands) * height // bands)
            lower = wide((stop - image * bands) * height // bands)
            if _is_far(row, upper, lower, fmt, units):
                continue
        quad, (left, top, right, bottom) = outline_of(row, wide(height), wide(width), fmt, units)
        top, bottom = maximum(top, upper), minimum(bottom, lower)
        if left >= right or top >= bottom:
            continue
        window = (left, top, right, bottom)
        canvas = (address_of(corner) + image * image_step, channel_step, row_step, column_step, channels)
        at, step = k % period % shades * levels, minimum(levels - 1, 1)
        color = (colors[at], colors[at + step], colors[at + 2 * step], colors[at + 3] if levels > 3 else white)
        pixel_value = pixel_value_of(color, channels, low, high, pixel_type, units)
        paint_interior(canvas, quad, window, pixel_value, opacity, pixel_type, like)
        pixel = (
            cast(stored(pixel_value[0], pixel_type), like), cast(stored(pixel_value[1], pixel_type), like),
            cast(stored(pixel_value[2], pixel_type), like), cast(stored(pixel_value[3], pixel_type), like),
        )  # fmt: skip
        paint_outline(canvas, quad, window, pixel, line_width, fmt, units)
        across, down = right - left, bottom - top
        pixels += across * down if opacity > 0.0 else minimum(across * down, 2.0 * (across + down) * line_width)
    return last


def _no_fill(
    canvas: Canvas, quad: Row, window: Window, pixel_value: Color, opacity: float, pixel_type: int, like: Real
) -> None:
    return None


def _as_it_is(value: float, pixel_type: int) -> float:
    return value


@functools.cache
def _kernel(fills: bool, halves: bool) -> Any:
    """Most calls need neither, and compile much sooner without them."""
    substitutes: list[tuple[Any, Any]] = [] if fills else [(paint_interior, _no_fill)]
    return compiled(_paint, *substitutes, *(() if halves else ((stored, _as_it_is), (loaded, _as_it_is))))


def _copy_range(start: int, stop: int, out: np.ndarray, source: np.ndarray) -> None:
    out[start:stop] = source[start:stop]


def _copy(out: np.ndarray, source: np.ndarray) -> None:
    if out.nbytes * _BYTE_NS < _SHARED_NS or np.may_share_memory(out, source):
        out[...] = source
        return
    if out.flags.c_contiguous and source.flags.c_contiguous:
        out, source = out.ravel(), source.ravel()
    parallel(_copy_range, len(out), min(_BYTE_NS * out.nbytes / len(out), AWAITED_NS), out, source)


def paint(
    out: np.ndarray, source: np.ndarray | None, boxes: np.ndarray, index: np.ndarray | None, colors: np.ndarray | None,
    channels_last: bool, count: int, period: int, palette: list[float], numbers: list[float], options: list[int],
) -> None:  # fmt: skip
    """Copy `source`, if there is one, to `out`, a batch or one image, and paint (..., D) boxes on it.

    Without an index there are `count` boxes an image. Box k takes row (k mod `period`) mod L of the (L, 1, 3 or 4)
    `colors`, or else of `palette`, which lists RGBA rows. `numbers` are the line's width, the fill's opacity and
    the range of integer pixels; `options` are the format, the units and the type of pixel.
    """
    if source is not None:
        _copy(out, source)
    if not (out.size and boxes.size):
        return
    batch, channels, height, width = in_plane_order(out.shape, channels_last, 1)
    boxes = as_one_image(boxes)
    table, levels = (np.array(palette), 4) if colors is None else (colors.astype(np.float64).ravel(), colors.shape[1])
    owners = _NO_INDEX if index is None else index.ravel()
    line_width, opacity, low, high = numbers
    fmt, units, pixel_type = options
    image_step, channel_step, row_step, column_step = in_plane_order(out.strides, channels_last, 0)
    kernel = _kernel(opacity > 0, pixel_type >= FLOAT16)
    arguments = (
        out[_CORNERS[out.ndim]], boxes, owners, table, levels, count, period, channels, height, width,
        image_step, channel_step, row_step, column_step, line_width, opacity, low, high, fmt, units, pixel_type,
    )  # fmt: skip
    total, box_ns = boxes.shape[1], _OUTLINE_NS * min(line_width + 0.1, 20) + (_FILL_NS if opacity else 0)
    if total * box_ns < _SHARED_NS:
        if (reached := kernel(0, total, 0, batch, 1, *arguments)) < total:
            in_order(kernel, reached, total, box_ns, 0, batch, 1, *arguments)
        return
    # Each band looks at all the boxes of its image, so there are no more bands than threads need.
    bands = -(-get_num_threads() // batch)

    def paint_bands(start: int, stop: int) -> None:
        first, last = (0, total) if len(owners) else (start // bands * count, -(-stop // bands) * count)
        in_order(kernel, first, last, box_ns, start, stop, bands, *arguments)

    parallel(paint_bands, batch * bands, min(total * box_ns / (batch * bands), AWAITED_NS))
