"""The deterministic backward of RoI sampling: each tile of a map gathers from the bins that reach it, in box order."""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from boxwise.formulas import roi
from boxwise.formulas.overlap import apart
from boxwise.formulas.primitives import Real, like
from boxwise.formulas.roi import Grid, Span, Taps
from boxwise.gpu.compiler import Block, Floats, Int, Int32, Ints, Pointer, Pointers, blocks, compiled
from boxwise.gpu.roi_plan import of_level, plan_of, zero_for
from boxwise.gpu.table import put_envelope

_BOXES = 128
_FIELDS = 4 + roi.GRID_FIELDS + 4  # the envelope, the grid and the span


def _tabulate(
    boxes: Pointer, index: Pointer, levels: Pointer, counts: Ints, heights: Ints, widths: Ints, pyramid: Floats,
    table: Pointer, owners: Pointer, rows: Int32, columns: Int32,
    WIDTH: tl.constexpr, FMT: tl.constexpr, RULE: tl.constexpr, RATIO: tl.constexpr, LEVELS: tl.constexpr,
) -> None:  # fmt: skip
    """A column for each box, and a number for its level and image, which is -1 if it has no samples."""
    count, k = counts[0], tl.program_id(0).to(tl.int64) * _BOXES + tl.arange(0, _BOXES)
    level, image, _, _, grid, span = plan_of(
        boxes, index, levels, counts, heights, widths, pyramid, rows, columns, k, WIDTH, FMT, RULE, RATIO
    )
    tl.store(owners + k, tl.where(span[0] < span[1], image * LEVELS + level, -1), k < count)
    put_envelope(table, count, k, k < count, roi.envelope(grid))
    for field in tl.static_range(roi.GRID_FIELDS):
        tl.store(table + (4 + field) * count + k, grid[field], k < count)
    for field in tl.static_range(4):
        tl.store(table + (4 + roi.GRID_FIELDS + field) * count + k, span[field], k < count)


def _fields(column: Pointer, pitch: Int, mask: Block, FIRST: tl.constexpr, COUNT: tl.constexpr) -> Block:
    values: Block = (tl.load(column + FIRST * pitch, mask),)
    for field in tl.static_range(1, COUNT):
        values += (tl.load(column + (FIRST + field) * pitch, mask),)
    return values


def _weight(taps: Taps, pixels: Block) -> Block:
    return tl.where(pixels == taps[0], taps[1], tl.where(pixels - 1.0 == taps[0], taps[2], 0.0))


def _bin_weights(
    grid: Grid, part: Span, ys: Block, xs: Block, height: Real, width: Real, zero: Real,
    FMT: tl.constexpr, RULE: tl.constexpr,
) -> Block:  # fmt: skip
    """How much the samples of one bin read of each pixel of a tile."""
    weights = tl.zeros(ys.shape, zero.dtype)
    i = part[0]
    while i < part[1]:
        j = part[2]
        while j < part[3]:
            y, x = roi.position(grid, i, j, FMT)
            down, across = _weight(roi.taps(y, height, RULE, zero), ys), _weight(roi.taps(x, width, RULE, zero), xs)
            weights = tl.fma(down, across, weights)
            j += 1.0
        i += 1.0
    return weights


def _gather(
    table: Pointer, owners: Pointer, gradient: Pointer, maps: Pointers, heights: Ints, widths: Ints, starts: Ints,
    steps: Ints, count: Int, tiles: Int32, vectors: Int32, rows: Int32, columns: Int32,
    FMT: tl.constexpr, RULE: tl.constexpr, INTERLEAVED: tl.constexpr, OUT_INTERLEAVED: tl.constexpr,
    VECTOR: tl.constexpr, CHANNELS: tl.constexpr, HIGH: tl.constexpr, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    """`starts` count the tiles before each level. The last levels go first, since their tiles have the most work."""
    tile, channels = tl.program_id(0) % tiles, vectors * VECTOR
    c = (tl.program_id(0) // tiles * CHANNELS + tl.arange(0, CHANNELS))[None, :]
    level = tile * 0
    for other in tl.static_range(len(starts)):
        level += (tile < starts[other]).to(tl.int32)
    height, width = of_level(heights, level).to(tl.int32), of_level(widths, level).to(tl.int32)
    tile -= of_level(starts, level).to(tl.int32)
    down, across = tl.cdiv(height, HIGH), tl.cdiv(width, WIDE)
    image, top, left = (tile // across // down).to(tl.int64), tile // across % down * HIGH, tile % across * WIDE
    pixel = tl.arange(0, HIGH * WIDE)[:, None]
    y, x = top + pixel // WIDE, left + pixel % WIDE

    real: tl.constexpr = table.dtype.element_ty
    zero = zero_for(gradient)
    ys, xs, map_height, map_width = y.to(real), x.to(real), height.to(real), width.to(real)
    corners = (left.to(real), top.to(real), (left + WIDE).to(real), (top + HIGH).to(real))
    window = roi.catchment(corners, map_height, map_width, RULE)
    sums, lane = tl.zeros((HIGH * WIDE, CHANNELS), zero.dtype), tl.arange(0, _BOXES)
    for first in range(0, count, _BOXES):
        near = tl.load(owners + first + lane, first + lane < count, -1) == image * len(starts) + level
        near &= ~apart(_fields(table + first + lane, count, first + lane < count, 0, 4), window)
        hit = tl.min(tl.where(near, lane, _BOXES))
        while hit < _BOXES:
            k = first + hit
            grid = _fields(table + k, count, None, 4, roi.GRID_FIELDS)
            span = roi.narrowed(_fields(table + k, count, None, 4 + roi.GRID_FIELDS, 4), grid, window)
            if (span[0] < span[1]) & (span[2] < span[3]):
                bins, share = roi.bins_of(span, grid), roi.share(grid, zero)
                for row in range(bins[0].to(tl.int32), bins[1].to(tl.int32)):
                    for column in range(bins[2].to(tl.int32), bins[3].to(tl.int32)):
                        if OUT_INTERLEAVED:
                            at = ((k * rows + row) * columns + column) * channels + c
                        else:
                            at = k * steps[0] + row * steps[2] + column * steps[3] + c * steps[1]
                        values = tl.load(gradient + at, c < channels, 0.0).to(zero.dtype)
                        part = roi.in_bin(span, grid, like(row, map_width), like(column, map_width))
                        weights = _bin_weights(grid, part, ys, xs, map_height, map_width, zero, FMT, RULE)
                        weights, values = tl.broadcast(weights, values * share)
                        sums = tl.where(weights != 0.0, tl.fma(weights, values, sums), sums)
            hit = tl.min(tl.where(near & (lane > hit), lane, _BOXES))
    if INTERLEAVED:
        target = ((image * height + y) * width + x) * channels + c
    else:
        target = ((image * channels + c) * height + y) * width + x
    tl.store(of_level(maps, level) + target, sums, (y < height) & (x < width) & (c < channels))


def table_bytes(boxes: Tensor) -> int:
    """The memory that `gather` takes."""
    return boxes.shape[0] * (_FIELDS * boxes.element_size() + 8)


def gather(
    gradient: Tensor, rois: tuple[Any, ...], maps: list[Tensor], interleaved: bool, constants: dict[str, int]
) -> None:
    """Fill the maps, which are all dense in one memory format. `rois` are as `describe` gives them."""
    boxes, _, _, (count, images), heights, widths, _ = rois
    _, channels, rows, columns = gradient.shape
    table, owners = boxes.new_empty((_FIELDS, count)), boxes.new_empty(count, dtype=torch.int64)
    compiled(_tabulate)(blocks(count, _BOXES), *rois, table, owners, rows, columns, **constants, LEVELS=len(maps))
    # One warp has a tile, and as many of its channels as the registers hold.
    high, wide, block = (4, 8, 4) if channels < 16 else (4, 4, 128) if channels <= 128 else (2, 4, 256)
    tiles = [images * blocks(height, high) * blocks(width, wide) for height, width in zip(heights, widths, strict=True)]
    starts = tuple(sum(tiles[level + 1 :]) for level in range(len(tiles)))
    vector = 8 if channels % 8 == 0 else 1
    compiled(_gather)(
        sum(tiles) * blocks(channels, block), table, owners, gradient, tuple(maps), heights, widths, starts,
        gradient.stride(), count, sum(tiles), channels // vector, rows, columns, warps=1,
        FMT=constants["FMT"], RULE=constants["RULE"], INTERLEAVED=interleaved,
        OUT_INTERLEAVED=gradient.is_contiguous(memory_format=torch.channels_last), VECTOR=vector, CHANNELS=block,
        HIGH=high, WIDE=wide,
    )  # fmt: skip
