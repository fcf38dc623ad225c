"""Sample RoIs, and scatter their gradients unless `gpu_gather` is to gather them.

A program has one box and a block of its bins and channels. All boxes take their turn at the first channels before any
goes on to the next, so that the part of the maps in use stays in the cache.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import torch
import triton.language as tl
from torch import Tensor

from boxwise.core.formats import OBB, WIDTHS
from boxwise.core.strides import is_interleaved
from boxwise.geometry import sampling
from boxwise.ops.roi import formula as roi
from boxwise.ops.roi.formula_quads import for_format
from boxwise.ops.roi.gpu_gather import gather, gathers_quickly
from boxwise.ops.roi.gpu_grids import Rois, describe, of_level, plan_of, span_in_bins
from boxwise.ops.roi.gpu_maps import MIN_CHANNELS, in_format, new_maps
from boxwise.runtime.primitives import Real, cast, fma
from boxwise.runtime.triton.allocation import Sizes, empty, summing_dtype
from boxwise.runtime.triton.compiler import Block, Floats, Int32, Ints, Pointer, Pointers, blocks, compiled
from boxwise.runtime.triton.primitives import zero_for

_RUN = 256  # bins a program
_FILLS_THE_CARD = 2**22  # values
_READ_COSTS, _ADD_COST = (0.75, 1.5), 8  # of a sample on planes, upright and rotated, in pixels transposed
_LAUNCH_COST = 2**22  # in values transposed
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SHAPE = operator.attrgetter("shape")

Crop = tuple[int, int, int]
"""The channels, rows and columns of the result for one box."""


def _axis(at: Block, size: Int32, step: Int32, zero: Real, RULE: tl.constexpr) -> Block:
    """The offsets of the two pixels that a sample reads along one axis, both on the map, and their weights."""
    pixel, first, second = sampling.taps(at, cast(size, at), RULE, zero)
    near = pixel.to(tl.int32)
    far = tl.minimum(near + 1, size - 1)
    if RULE == sampling.BILINEAR_ZERO:
        near = tl.minimum(tl.maximum(near, 0), size - 1)
    return (near * step, far * step), (first, second)


def _visit(
    image: Pointer, in_range: Block, values: Block, point: Block, counts: Block,
    height: Int32, width: Int32, step: Int32, zero: Real, RULE: tl.constexpr, BACKWARD: tl.constexpr,
) -> Block:  # fmt: skip
    """Add one sample of each bin, if it `counts`, to `values`; or backward, add `values` to the pixels of that sample.

    To read a pixel and not use it takes fewer instructions than to mask the read.
    """
    y, x = point
    rows, row_weights = _axis(y, height, width * step, zero, RULE)
    columns, column_weights = _axis(x, width, step, zero, RULE)
    for tap in tl.static_range(1 if RULE <= sampling.NEAREST_ZERO else 4):
        weight = row_weights[tap // 2] * column_weights[tap % 2]
        pixel, used = image + (rows[tap // 2] + columns[tap % 2]), counts & (weight != 0.0)
        if BACKWARD:
            tl.atomic_add(pixel, values * weight, used & in_range, sem="relaxed")
        elif RULE <= sampling.NEAREST_ZERO:
            values = tl.load(pixel, used & in_range, 0)
        else:
            values = tl.where(used, fma(weight, tl.load(pixel, in_range).to(zero.dtype), values), values)
    return values


def _pool(
    boxes: Pointer, index: Pointer, levels: Pointer, counts: Ints, heights: Ints, widths: Ints, pyramid: Floats,
    maps: Pointers, out: Pointer, vectors: Int32, rows: Int32, columns: Int32, run: Int32,
    WIDTH: tl.constexpr, FMT: tl.constexpr, RULE: tl.constexpr, RATIO: tl.constexpr,
    INTERLEAVED: tl.constexpr, OUT_INTERLEAVED: tl.constexpr, BACKWARD: tl.constexpr, HUGE: tl.constexpr,
    VECTOR: tl.constexpr, BINS: tl.constexpr, CHANNELS: tl.constexpr, GROUPS: tl.constexpr, REGISTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Fill `out` from the maps; or backward, add it to them. Offsets within one image are 32-bit unless HUGE."""
    cells, channels, count = rows * columns, vectors * VECTOR, counts[0].to(tl.int32)
    runs = tl.cdiv(cells, run)
    start, k = tl.program_id(0) % runs * run, (tl.program_id(0) // runs % count).to(tl.int64)
    # Channels along the last axis fall to one thread, which works out their samples once.
    channel = tl.program_id(0) // runs // count * (GROUPS * CHANNELS)
    c = channel + tl.arange(0, GROUPS)[None, None, :] * CHANNELS + tl.arange(0, CHANNELS)[None, :, None]
    in_range = (c < channels) | (VECTOR == GROUPS * CHANNELS)
    level, number, height, width, grid, span = plan_of(
        boxes, index, levels, counts, heights, widths, pyramid, rows, columns, k, WIDTH, FMT, RULE, RATIO
    )
    image = of_level(maps, level) + number * height * width * channels
    if HUGE:
        c, channels = c.to(tl.int64), channels.to(tl.int64)
    if INTERLEAVED:
        image, step = image + c, channels
    else:
        image, step = image + c * height * width, cast(1, channels)
    zero = zero_for(out)
    share = roi.share(grid, zero)
    out += k * cells * channels
    for first in range(start, tl.minimum(start + run, cells), BINS):
        bins = (first + tl.arange(0, BINS))[:, None, None]
        # Bins past the end repeat the last, whose pixels are in the cache anyway.
        part, live = span_in_bins(span, grid, tl.minimum(bins, cells - 1), columns), bins < cells
        if OUT_INTERLEAVED:
            cell = out + (bins * channels + c)
        else:
            cell = out + (c * cells + bins)
        if BACKWARD:
            values = tl.load(cell, live & in_range, 0.0).to(zero.dtype) * share
        elif RULE <= sampling.NEAREST_ZERO:
            values = tl.zeros((BINS, CHANNELS, GROUPS), out.dtype.element_ty)
        else:
            values = tl.zeros((BINS, CHANNELS, GROUPS), zero.dtype)
        if RATIO == 1 or RATIO == 2:
            if span[roi.FIRST_I] < span[roi.END_I]:
                points = ()  # type: Block
                for n in tl.static_range(RATIO * RATIO):  # first, since a division branches, and no read passes that
                    points += (roi.position(grid, part[roi.FIRST_I] + n // RATIO, part[roi.FIRST_J] + n % RATIO, FMT),)
                for n in tl.static_range(RATIO * RATIO):
                    values = _visit(image, in_range, values, points[n], live, height, width, step, zero, RULE, BACKWARD)
        else:
            down, across = (
                (part[roi.END_I] - part[roi.FIRST_I]).to(tl.int32),
                (part[roi.END_J] - part[roi.FIRST_J]).to(tl.int32),
            )
            live_down = tl.where(live & (across > 0), down, 0)
            most_across = tl.max(tl.where(live_down > 0, across, 0))
            for i in range(tl.max(live_down)):
                for j in range(most_across):
                    point, inside = (
                        roi.position(grid, part[roi.FIRST_I] + i, part[roi.FIRST_J] + j, FMT),
                        (i < live_down) & (j < across),
                    )
                    values = _visit(image, in_range, values, point, inside, height, width, step, zero, RULE, BACKWARD)
        if not BACKWARD:
            if RATIO != 1:
                values *= share
            tl.store(cell, values, live & in_range, cache_modifier=".cs" if OUT_INTERLEAVED else "")


def _mark(
    boxes: Pointer, index: Pointer, levels: Pointer, counts: Ints, heights: Ints, widths: Ints, pyramid: Floats,
    mask: Pointer, rows: Int32, columns: Int32, WIDTH: tl.constexpr, FMT: tl.constexpr,
) -> None:  # fmt: skip
    cells = rows * columns
    runs = tl.cdiv(cells, _RUN)
    k, bins = (tl.program_id(0) // runs).to(tl.int64), tl.program_id(0) % runs * _RUN + tl.arange(0, _RUN)
    _, _, height, width, grid, span = plan_of(
        boxes, index, levels, counts, heights, widths, pyramid, rows, columns, k, WIDTH, FMT, sampling.NEAREST_ZERO, 1
    )
    part = span_in_bins(span, grid, bins, columns)
    y, x = roi.position(grid, part[roi.FIRST_I], part[roi.FIRST_J], FMT)
    inside = (
        (part[roi.FIRST_I] < part[roi.END_I]) & sampling.within(y, cast(height, y)) & sampling.within(x, cast(width, x))
    )
    tl.store(mask + k * cells + bins, inside, bins < cells)


def _break_even(crop: Crop, pixels: int, ratio: int, pixels_a_sample: float) -> float:
    """The count of boxes past which their samples, at `pixels_a_sample` each, save more than a pass over the maps."""
    channels, rows, columns = crop
    samples = rows * columns * (ratio or 3) ** 2  # a guess, for adaptive sampling
    return (_LAUNCH_COST / channels + pixels) / (pixels_a_sample * samples) if channels >= MIN_CHANNELS else math.inf


@functools.lru_cache(256)
def _tiling(
    crop: Crop, area: int, interleaved: bool, out_interleaved: bool, narrow: bool,
    fmt: int, rule: int, ratio: int, backward: bool,
) -> Callable[..., None]:  # fmt: skip
    """Return `_pool` as a function of the RoIs, the maps and `out`.

    `area` is that of all levels of one image, and `narrow` says that boxes and maps are float32.
    """
    channels, rows, columns = crop
    bins, block, groups, warps, registers = 64, 1, 4, 2, None
    if interleaved and channels >= MIN_CHANNELS:
        bins, block, groups, warps = 16, 32, 1 if backward or channels <= 32 else 2, 4
        if ratio == 2 and groups == 2 and narrow:
            registers = 64 if out_interleaved else 96  # more warps at once; or, between barriers, more reads a warp
    elif channels >= MIN_CHANNELS and ratio == 2 and narrow and not backward:
        registers = 128  # few boxes wait for memory, so let all their reads start at once
    wide, cells = block * groups, rows * columns
    vector = wide if channels % wide == 0 else 8 if channels % 8 == 0 and (interleaved or out_interleaved) else 1
    vectors, width, huge = channels // vector, WIDTHS[fmt], channels * (area + cells) >= 2**31
    # Long runs share a box's plan and its cached pixels; short ones spread few or uneven boxes over the card.
    short, long = ((run, blocks(cells, run) * blocks(channels, wide)) for run in (bins, _RUN if ratio else bins))
    pool = compiled(_pool, *for_format(fmt))

    def launch(rois: Rois, maps: Sequence[Tensor], out: Tensor) -> None:
        boxes, index, levels, counts, heights, widths, pyramid = rois
        run, programs = long if counts[0] * cells * channels > _FILLS_THE_CARD else short
        pool(
            counts[0] * programs, boxes, index, levels, counts, heights, widths, pyramid, tuple(maps), out, vectors,
            rows, columns, run, warps=warps, WIDTH=width, FMT=fmt, RULE=rule, RATIO=ratio, INTERLEAVED=interleaved,
            OUT_INTERLEAVED=out_interleaved, BACKWARD=backward, HUGE=huge, VECTOR=vector, BINS=bins, CHANNELS=block,
            GROUPS=groups, REGISTERS=registers,
        )  # fmt: skip

    return launch


@functools.lru_cache(256)
def _pooling(
    shapes: tuple[torch.Size, ...], scales: tuple[float, ...], canonical_size: float, canonical_scale: float,
    rows: int, columns: int, fmt: int, rule: int, ratio: int, interleaved: bool, narrow: bool,
) -> Callable[..., Tensor]:  # fmt: skip
    """Return `pool_rois` for maps of these shapes, with all settled that the boxes do not change."""
    (images, *_), (channels, *_), heights, widths = zip(*shapes, strict=True)
    crop, area = (channels, rows, columns), sum(map(operator.mul, heights, widths))
    pyramid = roi.pyramid(scales, canonical_size, canonical_scale)
    many = _break_even(crop, images * area, ratio, _READ_COSTS[fmt >= OBB])
    launches = [_tiling(crop, area, woven, interleaved, narrow, fmt, rule, ratio, False) for woven in (False, True)]

    def pool(maps: list[Tensor], boxes: Tensor, index: Tensor | None, levels: Tensor | None) -> Tensor:
        count = boxes.shape[0]
        along_channels = interleaved or count > many
        sources = maps
        if along_channels or not all(map(Tensor.is_contiguous, maps)):
            sources = [in_format(each, along_channels) for each in maps]
        out = target = new_maps(maps[0], (count, channels, rows, columns), interleaved)
        if rule <= sampling.NEAREST_ZERO:  # one kernel moves all types of a size
            bits = _BITS[out.element_size()]
            sources, target = [each.view(bits) for each in sources], out.view(bits)
        launches[along_channels]((boxes, index, levels, (count, images), heights, widths, pyramid), sources, target)
        return out

    return pool


def pool_rois(
    maps: list[Tensor], boxes: Tensor, index: Tensor | None, levels: Tensor | None,
    scales: list[float], canonical: list[float], size: list[int], options: list[int],
    interleaved: bool, deterministic: bool | None,
) -> Tensor:  # fmt: skip
    """See `boxwise.ops.roi.cpu.pool_rois`."""
    narrow = maps[0].dtype is boxes.dtype is torch.float32
    pool = _pooling(tuple(map(_SHAPE, maps)), tuple(scales), *canonical, *size, *options, interleaved, narrow)
    return pool(maps, boxes, index, levels)


@functools.lru_cache(256)
def _spreading(
    shape: torch.Size, images: int, heights: tuple[int, ...], widths: tuple[int, ...],
    fmt: int, rule: int, ratio: int, interleaved: bool, woven: bool, narrow: bool,
) -> tuple[list[Sizes], bool, Callable[..., None]]:  # fmt: skip
    """For a gradient of this `shape`: the shapes of the maps, whether its boxes are many, and the way to add it."""
    count, channels, rows, columns = shape
    crop, area = (channels, rows, columns), sum(map(operator.mul, heights, widths))
    shapes: list[Sizes] = [(images, channels, height, width) for height, width in zip(heights, widths, strict=True)]
    many = count > _break_even(crop, images * area, ratio, 1 if interleaved else _ADD_COST)
    return shapes, many, _tiling(crop, area, interleaved or many, woven, narrow, fmt, rule, ratio, True)


def pool_rois_backward(
    gradient: Tensor, boxes: Tensor, index: Tensor | None, levels: Tensor | None,
    scales: list[float], canonical: list[float], images: int, heights: list[int], widths: list[int],
    options: list[int], interleaved: list[bool], deterministic: bool,
) -> list[Tensor]:  # fmt: skip
    """See `boxwise.ops.roi.cpu.pool_rois_backward`."""
    shape, dtype, sides, form = gradient.shape, gradient.dtype, (tuple(heights), tuple(widths)), interleaved[0]
    woven, narrow = is_interleaved(gradient, form), dtype is boxes.dtype is torch.float32
    shapes, many, spread = _spreading(shape, images, *sides, *options, form, woven, narrow)
    rois = describe(boxes, index, levels, scales, canonical, shape[0], images, *sides)
    # To gather takes more launches than to add, but it needs no zeros and no transposed maps, and no atomics.
    if deterministic or (many and gathers_quickly(gradient, shapes, options[2])):
        sums = [new_maps(gradient, each, form) for each in shapes]
        gather(gradient, rois, sums, form, options)
    else:
        sums = [new_maps(gradient, each, form or many, summing_dtype(dtype)).zero_() for each in shapes]
        spread(rois, sums, in_format(gradient, woven))
    return [in_format(each, own, dtype) for each, own in zip(sums, interleaved, strict=True)]


def mask_rois(
    boxes: Tensor, index: Tensor | None, images: int, height: int, width: int, size: list[int], fmt: int
) -> Tensor:
    """See `boxwise.ops.roi.cpu.mask_rois`."""
    rois = describe(boxes, index, None, [1.0], [1.0, 1.0], boxes.shape[0], images, (height,), (width,))
    mask = empty(boxes, (boxes.shape[0], *size), torch.bool)
    programs = boxes.shape[0] * blocks(size[0] * size[1], _RUN)
    compiled(_mark, *for_format(fmt))(programs, *rois, mask, *size, WIDTH=boxes.shape[1], FMT=fmt)
    return mask
