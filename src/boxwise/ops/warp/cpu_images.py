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

_SAMPLE_NS, _ELEMENT_NS = 2.5, 0.3
_LONGEST_STEP = 2**31 - 1


@functools.lru_cache(64)
def _passes(source: np.dtype, result: np.dtype, rule: int, *values: float) -> list[Pass]:
    """The `values` are the fills, then the gains, and then the biases."""
    exact, real, bounds = (
        np.reshape(values, (3, -1)),
        np.dtype(summed_as(source.name, result.name)),
        limits(result.name),
    )
    channels, rounding = exact.shape[1], [FOR_INTEGERS] * (result.kind != "f")
    pixel, stored = (np.zeros(1, np.uint8 if each.kind == "b" else each) for each in (source, result))
    if rule == BILINEAR_BORDER:
        kernel = compiled(cpu_resize.resize, *rounding)
        return [(0, channels, kernel, (exact.astype(real), bounds, pixel, stored))]
    passes: list[Pass] = []
    copy = only_copies(rule, source.name, result.name, exact[GAIN].tolist(), exact[BIAS].tolist())
    for first in range(0, channels, CHANNELS):
        colors = exact[:, first : first + CHANNELS]
        if copy:
            bits = colors[FILL].astype(result).view(f"u{result.itemsize}")
            passes.append((first, len(bits), compiled(cpu_blend.copy), (bits, np.zeros(1, real))))
        else:
            kernel = compiled(cpu_blend.blend, *[cpu_strips.FOR_BYTES] * (pixel.dtype == np.uint8), *rounding)
            passes.append((first, colors.shape[1], kernel, (rule, colors.astype(real, "C"), bounds, pixel, stored)))
    return passes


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
    readable, listed = [], []
    for each in images:
        _, _, row_step, step = each.strides
        copied = abs(row_step) > _LONGEST_STEP or abs(step) > _LONGEST_STEP or np.may_share_memory(each, out)
        readable.append(each.copy() if copied else each)
        listed.append((data_address(readable[-1]), *readable[-1].strides))
    (outputs, channels, rows, columns), (height, width), table = out.shape, size, np.array(listed, np.int64)
    sizes = NO_SIZES if sizes is None else sizes
    sources = table, np.asarray(matrices, np.float64), sizes, (height, width), group, antialias
    image_step, channel_step, row_step, _ = out.strides
    step = out.itemsize * (1 if out.flags.c_contiguous else channels)  # that of a single column would mean nothing
    for first, count, kernel, colors in _passes(images[0].dtype, out.dtype, rule, *fills, *gains, *biases):
        target = (
            data_address(out) + first * channel_step,
            image_step,
            channel_step,
            row_step,
            step,
            count,
            rows,
            columns,
        )
        if first:
            table[:, 0] += CHANNELS * table[:, 2]
        if rule == BILINEAR_BORDER:
            woven = channels if is_interleaved(readable[0]) else 1
            cost = min(_ELEMENT_NS * channels * (columns + width * max(1, antialias * height / rows)), AWAITED_NS)
            parallel(cpu_resize.with_scratch, outputs * rows, cost, kernel, target, sources, woven, *colors)
        else:
            cells = -(-rows // CELL) * -(-columns // CELL)
            cost = min(_SAMPLE_NS * max(CELL * CELL, antialias * group * height * width / cells), AWAITED_NS)
            parallel(kernel, outputs * cells, cost, target, sources, *colors)
