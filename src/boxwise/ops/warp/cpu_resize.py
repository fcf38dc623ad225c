"""The letterbox of bytes, one axis after the other: whole rows are blended in SIMD, and then each pixel's channels.

A line is a row of all channels if those are interleaved, and else of one.
"""

from typing import Any

import numpy as np

from boxwise.core.threads import AWAITED_NS, parallel
from boxwise.geometry.sampling import BILINEAR_BORDER, Taps
from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp.cpu_cells import BIAS, FILL, GAIN, Sources, Target, plan_of, stored
from boxwise.ops.warp.cpu_strips import Source
from boxwise.ops.warp.formula import Matrix
from boxwise.runtime.numba.compiler import compiled
from boxwise.runtime.numba.lanes import LANES, fused, load_lanes, repeated, store_lanes
from boxwise.runtime.numba.memory import address_of, bytes_at, copy_bytes, poke
from boxwise.runtime.primitives import Real, cast, divide, maximum, minimum

_ELEMENT_NS = 0.4


def _taps(inverse: Matrix, pixel: int, k: int, count: Real, size: Real, axis: int) -> Taps:
    at = cast(pixel, size) + pixels.sample_offset(cast(k, size), count)
    return pixels.edge_taps(pixels.source_of(inverse, at, at, False)[axis], size, BILINEAR_BORDER)


def _list_columns(
    offsets: np.ndarray, weights: np.ndarray, cover: np.ndarray, inverse: Matrix, width: Real, across: Real, woven: int
) -> tuple[int, int]:
    """List the samples of the columns that show the image. Returns the first of those, and the one after them."""
    first, end, listed, columns = 0, 0, 0, len(cover) // woven
    for j in range(columns):
        total = cast(0.0, width)
        for q in range(int(across) if listed + across <= len(offsets) else 0):
            column, left, right = _taps(inverse, j, q, across, width, 1)
            offsets[listed + q], weights[listed + q, 0], weights[listed + q, 1] = int(column) * woven, left, right
            total += left + right
        for c in range(woven):
            cover[j * woven + c] = total
        if total > 0.0:
            first, end, listed = first if listed else j, j + 1, listed + int(across)
    return first, end


def _blend_rows(line: np.ndarray, source: Source, count: int, inverse: Matrix, i: int, down: Real) -> Real:
    """Sum the samples down a row of the output into `count` elements. Returns their cover."""
    address, _, row_step, _, height, _ = source
    cover = cast(0.0, down)
    for p in range(int(down) if height > 0.0 else 0):
        row, upper, lower = _taps(inverse, i, p, down, height, 0)
        above, fresh = bytes_at(address + int(row) * row_step), cover == 0.0
        below = bytes_at(address + (int(row) + (lower > 0.0)) * row_step)
        for k in range(count if upper + lower > 0.0 else 0):
            total = pixels.added(0.0 if fresh else line[k], upper, cast(above[k], down), True)
            line[k] = pixels.added(total, lower, cast(below[k], down), True)
        cover += upper + lower
    return cover


def _blend_columns(
    sums: np.ndarray, line: np.ndarray, offsets: np.ndarray, weights: np.ndarray, first: int, end: int, across: int,
    woven: int,
) -> None:  # fmt: skip
    """Each store spills into the pixels that follow, which come later."""
    zeros = repeated(cast(0.0, line[0]))
    for j in range(end - first):
        total = zeros
        for q in range(across):
            n = np.uint64(j * across + q)
            total = fused(repeated(weights[n, 0]), load_lanes(line, offsets[n]), total)
            total = fused(repeated(weights[n, 1]), load_lanes(line, offsets[n] + woven), total)
        store_lanes(sums, (first + j) * woven, total)
    store_lanes(sums, end * woven, zeros)


def _write(target: Target, start: int, values: np.ndarray, woven: int) -> None:
    _, _, channel_step, _, step, _, _, columns = target
    if step == woven * values.itemsize:
        copy_bytes(start, address_of(values), columns * step)
    else:
        for c in range(woven):
            for j in range(columns):
                poke(start + c * channel_step + j * step, values[np.uint64(j * woven + c)])


def _resize(
    start: int, stop: int, target: Target, sources: Sources, antialias: bool, woven: int, colors: np.ndarray,
    bounds: tuple[float, float], line: np.ndarray, sums: np.ndarray, offsets: np.ndarray, weights: np.ndarray,
    cover: np.ndarray, values: np.ndarray,
) -> None:  # fmt: skip
    """Fill some rows, counted through all images. `colors` has a line of fills, gains and biases for each plane."""
    zero, rows = cast(0.0, line[0]), target[6]
    low, high = cast(bounds[0], zero), cast(bounds[1], zero)
    for image in range(start // rows, (stop + rows - 1) // rows):
        source, inverse, _, _, down, across = plan_of(target, sources, (image, 0, 0), 0, antialias, zero)
        address, channel_step, row_step, step, height, width = source
        first, end = _list_columns(offsets, weights, cover, inverse, width, across, woven)
        samples, share = down * across, divide(1.0, down * across)
        for plane in range(len(colors)):
            own, blank = (address + plane * channel_step, channel_step, row_step, step, height, width), False
            fills, gains, biases = colors[plane, FILL], colors[plane, GAIN], colors[plane, BIAS]
            for i in range(maximum(start - image * rows, 0), minimum(stop - image * rows, rows)):
                covered = _blend_rows(line, own, int(width) * woven, inverse, i, down)
                if covered > 0.0 or not blank:  # or else the last line was all fill too
                    blank = covered == 0.0
                    if blank or i == maximum(start - image * rows, 0):
                        for k in range(len(sums)):
                            sums[k] = 0.0
                    if not blank and across == 1.0:
                        _blend_columns(sums, line, offsets, weights, first, end, 1, woven)
                    elif not blank:
                        _blend_columns(sums, line, offsets, weights, first, end, int(across), woven)
                    for k in range(len(values)):
                        total = pixels.with_fill(sums[k], covered * cover[k], samples, fills[k])
                        values[k] = stored(pixels.normalized(total, share, gains[k], biases[k]), low, high)
                _write(target, target[0] + image * target[1] + plane * target[2] + i * target[3], values, woven)


def interleaves(images: np.ndarray) -> int:
    """The channels in a line of (B, C, H, W) images, or 0 if their rows are not dense."""
    channels, (_, channel_step, _, step) = images.shape[1], images.strides
    return 1 if step == 1 else channels if step == channels <= LANES and channel_step == 1 else 0


def resize(
    outputs: int, target: Target, sources: Sources, antialias: bool, woven: int, colors: np.ndarray,
    bounds: tuple[float, float], result: np.dtype, substitutes: list[Any],
) -> None:  # fmt: skip
    """Fill the target from sources that have `woven` channels in a line."""
    *_, channels, rows, columns = target
    height, width = sources[3]
    lines = np.tile(colors.reshape(3, -1, woven).transpose(1, 0, 2), columns).copy()
    kernel, listed, real = compiled(_resize, *substitutes), 2 * width + columns + 256, colors.dtype

    def some(start: int, stop: int) -> None:
        kernel(
            start, stop, target, sources, antialias, woven, lines, bounds,
            np.zeros((width + 1) * woven + LANES, real), np.empty(columns * woven + LANES, real),
            np.empty(listed, np.int64), np.empty((listed, 2), real), np.empty(columns * woven, real),
            np.empty(columns * woven, result),
        )  # fmt: skip

    cost = _ELEMENT_NS * channels * (columns + width * max(1, antialias * height / rows))
    parallel(some, outputs * rows, min(cost, AWAITED_NS))
