"""Sample RoIs, and scatter their gradients.

A program has one box and a block of its bins and channels. All boxes take their turn at the first channels before any
goes on to the next, so that the part of the maps in use stays in the cache.
"""

import operator
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from boxwise.core.formats import OBB
from boxwise.core.strides import is_interleaved
from boxwise.formulas import roi
from boxwise.formulas.primitives import Real, fma, like
from boxwise.formulas.roi import Grid, Span
from boxwise.gpu.compiler import Block, Floats, Int, Int32, Ints, Pointer, Pointers, blocks, compiled
from boxwise.gpu.roi_gather import gather, table_bytes
from boxwise.gpu.roi_plan import describe, of_level, plan_of, span_in_bins, zero_for

_RUN = 256  # bins a program
_TILE = 64
_MIN_CHANNELS = 16  # with fewer, interleaving gains little
_READ_COST, _ADD_COST = 2, 16  # of a sample on planes, in pixels transposed
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _visit(
    image: Pointer, live: Block, values: Block, grid: Grid, part: Span, i: Block, j: Block,
    height: Int32, width: Int32, step: Int32, zero: Real,
    FMT: tl.constexpr, RULE: tl.constexpr, BACKWARD: tl.constexpr,
) -> Block:  # fmt: skip
    """Add one sample of each bin to `values`; or backward, add `values` to the pixels of that sample."""
    y, x = roi.position(grid, i, j, FMT)
    down, across = roi.taps(y, like(height, y), RULE, zero), roi.taps(x, like(width, x), RULE, zero)
    pitch = width.to(tl.int64) * step
    corner = image + (down[0].to(tl.int32).to(tl.int64) * pitch + across[0].to(tl.int32).to(tl.int64) * step)
    live &= (i < part[1]) & (j < part[3])
    for tap in tl.static_range(1 if RULE <= roi.NEAREST_ZERO else 4):
        weight = down[1 + tap // 2] * across[1 + tap % 2]
        pixel, mask = corner + tap // 2 * pitch + tap % 2 * step, live & (weight != 0.0)
        if BACKWARD:
            tl.atomic_add(pixel, values * weight, mask, sem="relaxed")
        elif RULE <= roi.NEAREST_ZERO:
            values = tl.load(pixel, mask, 0)
        else:
            values = fma(weight, tl.load(pixel, mask, 0.0).to(zero.dtype), values)
    return values


def _pool(
    boxes: Pointer, index: Pointer, levels: Pointer, counts: Ints, heights: Ints, widths: Ints, pyramid: Floats,
    maps: Pointers, out: Pointer, vectors: Int32, rows: Int32, columns: Int32,
    WIDTH: tl.constexpr, FMT: tl.constexpr, RULE: tl.constexpr, RATIO: tl.constexpr,
    INTERLEAVED: tl.constexpr, OUT_INTERLEAVED: tl.constexpr, BACKWARD: tl.constexpr,
    VECTOR: tl.constexpr, BINS: tl.constexpr, CHANNELS: tl.constexpr, GROUPS: tl.constexpr,
) -> None:  # fmt: skip
    """Fill `out` from the maps; or backward, add it to them."""
    cells, channels, count = rows * columns, vectors * VECTOR, counts[0].to(tl.int32)
    runs = tl.cdiv(cells, _RUN)
    start, k = tl.program_id(0) % runs * _RUN, (tl.program_id(0) // runs % count).to(tl.int64)
    # Channels along the last axis fall to one thread, which works out their samples once.
    channel = tl.program_id(0) // runs // count * (GROUPS * CHANNELS)
    c = channel + tl.arange(0, GROUPS)[None, None, :] * CHANNELS + tl.arange(0, CHANNELS)[None, :, None]
    level, number, height, width, grid, span = plan_of(
        boxes, index, levels, counts, heights, widths, pyramid, rows, columns, k, WIDTH, FMT, RULE, RATIO
    )
    area = height.to(tl.int64) * width
    image = of_level(maps, level) + number * area * channels
    if INTERLEAVED:
        image, step = image + c, channels
    else:
        image, step = image + c * area, 1
    zero = zero_for(out)
    share = roi.share(grid, zero)
    for first in range(start, tl.minimum(start + _RUN, cells), BINS):
        bins = (first + tl.arange(0, BINS))[:, None, None]
        part, live = span_in_bins(span, grid, bins, columns), (c < channels) & (bins < cells)
        if OUT_INTERLEAVED:
            cell = out + (k * cells + bins) * channels + c
        else:
            cell = out + (k * channels + c) * cells + bins
        if BACKWARD:
            values = tl.load(cell, live, 0.0).to(zero.dtype) * share
        else:
            values = tl.zeros((BINS, CHANNELS, GROUPS), zero.dtype)
        if RATIO == 1 or RATIO == 2:
            for i in tl.static_range(RATIO):
                for j in tl.static_range(RATIO):
                    values = _visit(
                        image, live, values, grid, part, part[0] + i, part[2] + j, height, width, step, zero,
                        FMT, RULE, BACKWARD,
                    )  # fmt: skip
        else:
            for i in range(tl.minimum(grid[6], span[1] - span[0]).to(tl.int32)):
                for j in range(tl.minimum(grid[7], span[3] - span[2]).to(tl.int32)):
                    values = _visit(
                        image, live, values, grid, part, part[0] + i, part[2] + j, height, width, step, zero,
                        FMT, RULE, BACKWARD,
                    )  # fmt: skip
        if not BACKWARD:
            if RATIO != 1:
                values *= share
            tl.store(cell, values, live)


def _mark(
    boxes: Pointer, index: Pointer, levels: Pointer, counts: Ints, heights: Ints, widths: Ints, pyramid: Floats,
    mask: Pointer, rows: Int32, columns: Int32, WIDTH: tl.constexpr, FMT: tl.constexpr,
) -> None:  # fmt: skip
    cells = rows * columns
    runs = tl.cdiv(cells, _RUN)
    k, bins = (tl.program_id(0) // runs).to(tl.int64), tl.program_id(0) % runs * _RUN + tl.arange(0, _RUN)
    _, _, height, width, grid, span = plan_of(
        boxes, index, levels, counts, heights, widths, pyramid, rows, columns, k, WIDTH, FMT, roi.NEAREST_ZERO, 1
    )
    part = span_in_bins(span, grid, bins, columns)
    y, x = roi.position(grid, part[0], part[2], FMT)
    inside = (part[0] < part[1]) & roi.within(y, like(height, y)) & roi.within(x, like(width, x))
    tl.store(mask + k * cells + bins, inside, bins < cells)


def _transpose(source: Pointer, target: Pointer, down: Int, across: Int, VECTOR: tl.constexpr) -> None:
    """(N, A, B) to (N, B, A), where A and B are `down` and `across` vectors."""
    rows, columns = down * VECTOR, across * VECTOR
    high, wide, tile = tl.cdiv(rows, _TILE).to(tl.int32), tl.cdiv(columns, _TILE).to(tl.int32), tl.program_id(0)
    a = ((tile // wide % high).to(tl.int64) * _TILE + tl.arange(0, _TILE))[:, None]
    b = ((tile % wide).to(tl.int64) * _TILE + tl.arange(0, _TILE))[None, :]
    image, mask = tile // wide // high * rows * columns, (a < rows) & (b < columns)
    tl.store(target + image + b * rows + a, tl.load(source + image + a * columns + b, mask), mask)


def _new(model: Tensor, shape: Any, interleaved: bool, dtype: torch.dtype | None = None) -> Tensor:
    _, channels, height, width = shape
    if interleaved:
        strides = (height * width * channels, 1, width * channels, channels)
        return model.new_empty_strided(shape, strides, dtype=dtype)
    return model.new_empty(shape, dtype=dtype)


def _in_format(maps: Tensor, interleaved: bool, dtype: torch.dtype) -> Tensor:
    """`maps` dense in one memory format and of one type, copied only if need be."""
    planar, woven = maps.is_contiguous(), maps.is_contiguous(memory_format=torch.channels_last)
    if woven if interleaved else planar:
        return maps if maps.dtype is dtype else maps.to(dtype)
    result = _new(maps, maps.shape, interleaved, dtype)
    images, channels, height, width = maps.shape
    if not (planar or woven) or channels < _MIN_CHANNELS:
        return result.copy_(maps)
    a, b = (channels, height * width) if planar else (height * width, channels)
    vector = 4 if a % 4 == b % 4 == 0 else 1
    tiles = images * blocks(a, _TILE) * blocks(b, _TILE)
    compiled(_transpose)(tiles, maps, result, a // vector, b // vector, warps=8, VECTOR=vector)
    return result


def _repays_interleaving(rois: tuple[Any, ...], shape: Any, ratio: int, pixels_a_sample: int) -> bool:
    """Whether a transposed copy costs less than working on planes, at a price of `pixels_a_sample`."""
    _, _, _, (count, images), heights, widths, _ = rois
    samples = count * shape[2] * shape[3] * (ratio or 2) ** 2  # a guess, for adaptive sampling
    return shape[1] >= _MIN_CHANNELS and pixels_a_sample * samples > images * sum(map(operator.mul, heights, widths))


def _constants(boxes: Tensor, options: list[int]) -> dict[str, int]:
    return {"WIDTH": boxes.shape[1], "FMT": options[0], "RULE": options[1], "RATIO": options[2]}


def _launch(
    rois: tuple[Any, ...], maps: list[Tensor], interleaved: bool, out: Tensor, out_interleaved: bool,
    options: list[int], backward: bool,
) -> None:  # fmt: skip
    count, channels, rows, columns = out.shape
    vector = 8 if channels % 8 == 0 and (interleaved or out_interleaved) else 1
    if channels < _MIN_CHANNELS:
        bins, block, groups, warps = 64, 1, 4, 2
    elif interleaved:
        bins, block, groups, warps = 16, 32, 1 if backward or channels <= 32 else 2, 4
    else:
        bins, block, groups, warps = 64, 1, 8, 2
    compiled(_pool)(
        count * blocks(rows * columns, _RUN) * blocks(channels, block * groups), *rois, tuple(maps), out,
        channels // vector, rows, columns, warps=warps, **_constants(rois[0], options),
        INTERLEAVED=interleaved, OUT_INTERLEAVED=out_interleaved, BACKWARD=backward,
        VECTOR=vector, BINS=bins, CHANNELS=block, GROUPS=groups,
    )  # fmt: skip


def pool_rois(
    maps: list[Tensor], boxes: Tensor, index: Tensor | None, levels: Tensor | None,
    scales: list[float], canonical: list[float], size: list[int], options: list[int],
    interleaved: bool, deterministic: bool | None,
) -> Tensor:  # fmt: skip
    """See `boxwise.cpu.roi.pool_rois`."""
    images, channels, _, _ = maps[0].shape
    heights, widths = [each.shape[2] for each in maps], [each.shape[3] for each in maps]
    rois = describe(boxes, index, levels, scales, canonical, images, heights, widths)
    shape = (boxes.shape[0], channels, *size)
    along_channels = interleaved or _repays_interleaving(rois, shape, options[2], _READ_COST)
    maps = [_in_format(each, along_channels, each.dtype) for each in maps]
    # Writing planes starves the longest form of the kernel of registers: it is quicker to transpose its result.
    woven = interleaved or (along_channels and options[0] >= OBB and options[2] == 2)
    out = target = _new(maps[0], shape, woven)
    if options[1] <= roi.NEAREST_ZERO:  # one kernel moves all types of a size
        bits = _BITS[out.element_size()]
        maps, target = [each.view(bits) for each in maps], out.view(bits)
    _launch(rois, maps, along_channels, target, woven, options, False)
    del maps
    return out if woven == interleaved else _in_format(out, False, out.dtype)


def pool_rois_backward(
    gradient: Tensor, boxes: Tensor, index: Tensor | None, levels: Tensor | None,
    scales: list[float], canonical: list[float], images: int, heights: list[int], widths: list[int],
    options: list[int], interleaved: list[bool], deterministic: bool,
) -> list[Tensor]:  # fmt: skip
    """See `boxwise.cpu.roi.pool_rois_backward`."""
    rois = describe(boxes, index, levels, scales, canonical, images, heights, widths)
    shapes = [(images, gradient.shape[1], height, width) for height, width in zip(heights, widths, strict=True)]
    if deterministic:
        sums = [_new(gradient, shape, interleaved[0]) for shape in shapes]
        room = sum(each.nbytes for each in sums) - table_bytes(boxes)
        if gradient.shape[1] >= _MIN_CHANNELS and gradient.nbytes <= room:  # quicker to read, if there is room
            gradient = _in_format(gradient, True, gradient.dtype)
        gather(gradient, rois, sums, interleaved[0], _constants(boxes, options))
    else:
        along_channels = interleaved[0] or _repays_interleaving(rois, gradient.shape, options[2], _ADD_COST)
        dtype = torch.promote_types(gradient.dtype, torch.float32)
        sums = [_new(gradient, shape, along_channels, dtype).zero_() for shape in shapes]
        woven = is_interleaved(gradient, interleaved[0])
        _launch(rois, sums, along_channels, _in_format(gradient, woven, gradient.dtype), woven, options, True)
    return [_in_format(each, form, gradient.dtype) for each, form in zip(sums, interleaved, strict=True)]


def mask_rois(
    boxes: Tensor, index: Tensor | None, images: int, height: int, width: int, size: list[int], fmt: int
) -> Tensor:
    """See `boxwise.cpu.roi.mask_rois`."""
    rois = describe(boxes, index, None, [1.0], [1.0, 1.0], images, [height], [width])
    mask = boxes.new_empty((boxes.shape[0], *size), dtype=torch.bool)
    programs = boxes.shape[0] * blocks(size[0] * size[1], _RUN)
    compiled(_mark)(programs, *rois, mask, *size, WIDTH=boxes.shape[1], FMT=fmt)
    return mask
