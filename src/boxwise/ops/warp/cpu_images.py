"""Choose the kernel for a warp of images, and run it. Pixels go by address, so that one kernel serves all strides."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from boxwise.core.strides import is_interleaved
from boxwise.core.threads import AWAITED_NS, parallel
from boxwise.geometry.sampling import BILINEAR_BORDER
from boxwise.ops.warp import cpu_blend, cpu_resize, cpu_strips
from boxwise.ops.warp.cpu import NO_SIZES
from boxwise.ops.warp.cpu_cells import BIAS, FILL, FOR_INTEGERS, GAIN
from boxwise.ops.warp.formula_pixels import CELL, CHANNELS
from boxwise.ops.warp.pixel_types import limits, only_copies, summed_as
from boxwise.runtime.numba.addresses import data_address
from boxwise.runtime.numba.compiler import compiled

Pass = tuple[int, int, Callable[..., None], tuple[Any, ...]]
"""The first of some channels, their count, their kernel, and its arguments for the colours and the types."""

_CELL_NS, _SAMPLE_NS, _ROW_NS, _ELEMENT_NS = 200, 2.5, 20, 0.3
_SHORT_LINE = 15  # elements; a letterbox of many such lines is quicker by cells
_LONGEST_STEP = 2**31 - 1
_NO_TABLE = np.zeros((0, 5), np.int64)


@functools.lru_cache(64)
def _passes(source: np.dtype, result: np.dtype, rule: int, by_lines: bool, *values: float) -> list[Pass]:
    """The `values` are the fills, then the gains, and then the biases."""
    real, channels = np.dtype(summed_as(source.name, result.name)), len(values) // 3
    exact = np.reshape([*values, *np.repeat(limits(result.name), channels)], (-1, channels))
    rounding = [FOR_INTEGERS] * (result.kind != "f")
    pixel, stored = (np.zeros(1, np.uint8 if each.kind == "b" else each) for each in (source, result))
    if by_lines:
        kernel = compiled(cpu_resize.resize, *rounding)
        return [(0, channels, kernel, (exact.astype(real), pixel, stored))]
    passes: list[Pass] = []
    reading = [cpu_strips.FOR_BYTES] * (pixel.dtype == np.uint8) + [cpu_strips.FOR_RESIZING] * (rule == BILINEAR_BORDER)
    copy = only_copies(rule, source.name, result.name, exact[GAIN].tolist(), exact[BIAS].tolist())
    for first in range(0, channels, CHANNELS):
        colors = exact[:, first : first + CHANNELS]
        if copy:
            bits = colors[FILL].astype(result).view(f"u{result.itemsize}")
            passes.append((first, len(bits), compiled(cpu_blend.copy), (bits, np.zeros(1, real))))
        else:
            kernel = compiled(cpu_blend.blend, *reading, *rounding)
            passes.append((first, colors.shape[1], kernel, (rule, colors.astype(real, "C"), pixel, stored)))
    return passes


def _readable(images: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`images`, or a copy if the kernels cannot step through them or if `out` would overwrite them."""
    _, _, row_step, step = images.strides
    too_long = abs(row_step) > _LONGEST_STEP or abs(step) > _LONGEST_STEP
    return images.copy() if too_long or np.may_share_memory(images, out) else images


def warp_images_into(
    out: np.ndarray, images: list[np.ndarray], matrices: np.ndarray, sizes: np.ndarray | None, size: list[int],
    fills: list[float], gains: list[float], biases: list[float], group: int, rule: int, antialias: bool,
) -> None:  # fmt: skip
    """Fill (B, C, h, w) `out`, which is dense in either memory format, each image of it from `group` sources in turn.

    `images` holds one (N, C, H, W) batch, or N batches of one image. They have `size`, or the smaller `sizes`, and N
    matrices or one for all. Each channel has a fill, and a gain and a bias that follow if `out` holds floats.
    The `group` is 1 or that of a mosaic. The rule with a border is for `letterbox`, whose matrices never turn.
    """
    if not out.size:
        return
    source, table = _readable(images[0], out), _NO_TABLE
    if len(images) > 1:
        images = [source] + [_readable(each, out) for each in images[1:]]
        table = np.array([(data_address(each), *each.strides) for each in images], np.int64)
    (outputs, channels, rows, columns), (height, width) = out.shape, size
    (image_step, channel_step, row_step, _), steps = out.strides, source.strides
    step = out.itemsize * (1 if out.flags.c_contiguous else channels)  # that of a single column would mean nothing
    matrices, sizes = np.asarray(matrices, np.float64), NO_SIZES if sizes is None else sizes
    woven = channels if rule == BILINEAR_BORDER and is_interleaved(source) else 1
    by_lines = rule == BILINEAR_BORDER and ((width + columns) * woven > 2 * _SHORT_LINE or rows * columns < CELL)
    for first, count, kernel, colors in _passes(source.dtype, out.dtype, rule, by_lines, *fills, *gains, *biases):
        if first:
            table[:, 0] += CHANNELS * table[:, 2]
        address, batch = data_address(out) + first * channel_step, (data_address(source) + first * steps[1], *steps)
        target = address, image_step, channel_step, row_step, step, count, rows, columns
        sources = batch, table, matrices, sizes, (height, width, group, int(antialias))
        if by_lines:
            lines = height / rows if antialias and height > rows else 1
            cost = min(_ROW_NS + _ELEMENT_NS * channels * (columns + width * lines), AWAITED_NS)
            parallel(cpu_resize.with_scratch, outputs * rows, cost, kernel, target, sources, woven, *colors)
        else:
            cells = outputs * ((rows + CELL - 1) // CELL) * ((columns + CELL - 1) // CELL)
            samples = outputs * max(rows * columns, antialias * group * height * width)
            parallel(kernel, cells, min(_CELL_NS + _SAMPLE_NS * samples / cells, AWAITED_NS), target, sources, *colors)
