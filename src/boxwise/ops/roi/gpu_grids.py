"""What every RoI kernel first works out about a box: its map, its grid, and the samples that count."""

from typing import Any

import triton.language as tl
from torch import Tensor

from boxwise.geometry import sampling
from boxwise.geometry.boxes import is_finite
from boxwise.geometry.sampling import Taps
from boxwise.ops.roi import formula as roi
from boxwise.ops.roi.formula import Grid, Span
from boxwise.runtime.primitives import Real, cast
from boxwise.runtime.triton.compiler import Block, Floats, Int32, Ints, Pointer
from boxwise.spatial.gpu.boxes import read_row

Rois = tuple[Any, ...]
"""The arguments with which every RoI kernel begins."""
Plan = Any
"""The level, the image, the height and width of the map, the grid, and its span."""


def of_level(values: Ints, level: Block) -> Block:
    chosen = values[0]
    for other in tl.static_range(1, len(values)):
        chosen = tl.where(level == other, values[other], chosen)
    return chosen


def plan_of(
    boxes: Pointer, index: Pointer, levels: Pointer, counts: Ints, heights: Ints, widths: Ints, pyramid: Floats,
    rows: Int32, columns: Int32, k: Block,
    WIDTH: tl.constexpr, FMT: tl.constexpr, RULE: tl.constexpr, RATIO: tl.constexpr,
) -> Plan:  # fmt: skip
    """The plan of box `k`, or of a block of them. The arguments before `rows` are those that `describe` gives."""
    count, images = counts
    row = read_row(boxes, k, k < count, WIDTH)
    like = row[0]
    if index is None:
        image = k // (count // tl.maximum(images, 1))
    else:
        image = tl.load(index + k, k < count, 0)
    if levels is None:
        level = k * 0
        for other in tl.static_range(1, len(heights)):
            level = tl.where(roi.in_band(row, FMT, pyramid[3 * other + 1], pyramid[3 * other + 2]), other, level)
    else:
        level = tl.load(levels + k, k < count, 0)
    scale = pyramid[0]
    for other in tl.static_range(1, len(heights)):
        scale = tl.where(level == other, pyramid[3 * other], scale)
    usable = is_finite(row) & (image >= 0) & (image < images) & (level >= 0) & (level < len(heights))
    height, width = of_level(heights, level).to(tl.int32), of_level(widths, level).to(tl.int32)
    grid = roi.grid_of(row, cast(scale, like), cast(rows, like), cast(columns, like), FMT, RULE, RATIO)
    span = roi.span_of(grid, usable, cast(height, like), cast(width, like), RATIO)
    return level, tl.where(usable, image, 0), height, width, grid, span


def span_in_bins(span: Span, grid: Grid, bins: Block, columns: Int32) -> Span:
    """The part of `span` in each of a block of bins, which are counted row by row. Those past the end get none."""
    row = bins.to(tl.uint32) // columns.to(tl.uint32)
    column = bins - row.to(tl.int32) * columns
    return roi.in_bin(span, grid, row.to(span[roi.FIRST_I].dtype), column.to(span[roi.FIRST_I].dtype))


def _weight(taps: Taps, pixels: Block) -> Block:
    pixel, weight, next_weight = taps
    return tl.where(pixels == pixel, weight, tl.where(pixels - 1.0 == pixel, next_weight, 0.0))


def weights_on(
    y: Block, x: Block, ys: Block, xs: Block, height: Real, width: Real, zero: Real, RULE: tl.constexpr
) -> Block:
    """The weights of the samples at `y`, `x` on the pixels at `ys`, `xs`."""
    return _weight(sampling.taps(y, height, RULE, zero), ys) * _weight(sampling.taps(x, width, RULE, zero), xs)


def describe(
    boxes: Tensor, index: Tensor | None, levels: Tensor | None, scales: list[float], canonical: list[float],
    count: int, images: int, heights: tuple[int, ...], widths: tuple[int, ...],
) -> Rois:  # fmt: skip
    pyramid = roi.pyramid(tuple(scales), *canonical)
    return boxes, index, levels, (count, images), heights, widths, pyramid
