"""The gradient of the values, from points that are sorted by their cell: their image, head and upper left pixel.

Where points far outnumber pixels, a counting sort repays itself: the points of a cell are summed in registers, and
added to memory once. For the same bits on every run the sort is stable, and each pixel gathers from its four cells.
"""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from boxwise.ops.deform import formula as deform
from boxwise.ops.deform.formula import FIRST, PIXEL, SECOND, Axis, Four
from boxwise.ops.deform.gpu_points import (
    SOUND,
    Problem,
    as_offset,
    block_of,
    level_of_pixel,
    level_of_point,
    pyramid_of,
    read_point,
)
from boxwise.runtime.primitives import fma
from boxwise.runtime.triton.compiler import Block, Int, Ints, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import zero_for

_POINTS_A_PIXEL, _LAUNCHES_COST = 2, 2**24  # the latter in channels of points
TUNE: dict[str, Any] = {}


def _bin(
    locations: Pointer, weights: Pointer, shapes: Pointer, sides: Ints, pixels: Int, queries: Int,
    gradient: Pointer, cells: Pointer, counts: Pointer, order: Pointer, images: Int,
    ENDS: tl.constexpr, POINTS: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr, HUGE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Note the points' `cells`; or else raise their cells' `counts`; or, given their sums, put the points in `order`."""
    pyramid, zero = pyramid_of(shapes, sides, pixels, len(ENDS), HUGE), zero_for(gradient)
    pixels, queries, images = as_offset(pixels, HUGE), as_offset(queries, HUGE), as_offset(images, HUGE)
    place = as_offset(tl.program_id(0), HUGE) * BLOCK + tl.arange(0, BLOCK)
    at = tl.minimum(place, images * queries * (HEADS * POINTS) - 1)
    level = level_of_point(pyramid, at % POINTS, ENDS)
    _, _, _, live, four = read_point(locations, weights, at, level, pyramid[SOUND], zero)
    cell = (at // (HEADS * POINTS) // queries * HEADS + at // POINTS % HEADS) * pixels + four[0]
    if cells is not None:
        tl.store(cells + place, tl.where(live, cell, images * HEADS * pixels), place == at)
    elif order is None:
        tl.atomic_add(counts + cell, 1, live & (place == at), sem="relaxed")
    else:
        end = tl.atomic_add(counts + cell, -1, live & (place == at), sem="relaxed")
        tl.store(order + end - 1, at, live & (place == at))


def _flush(sums: Pointer, offsets: Four, terms: Four, due: Block) -> None:
    for tap in tl.static_range(4):
        tl.atomic_add(sums + offsets[tap], terms[tap], due & (offsets[0] >= 0), sem="relaxed")


def _add_runs(
    locations: Pointer, weights: Pointer, shapes: Pointer, sides: Ints, pixels: Int, queries: Int,
    gradient: Pointer, order: Pointer, counts: Pointer, sums: Pointer, cells: Int,
    ENDS: tl.constexpr, POINTS: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr, HUGE: tl.constexpr,
    ROWS: tl.constexpr, RUN: tl.constexpr, BLOCK: tl.constexpr, REGISTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Each row goes through a run of the points in order, and adds what it has summed whenever their pixels change."""
    pyramid, zero = pyramid_of(shapes, sides, pixels, len(ENDS), HUGE), zero_for(gradient)
    pixels, queries, count = as_offset(pixels, HUGE), as_offset(queries, HUGE), tl.load(counts + cells)
    first = (as_offset(tl.program_id(0), HUGE) * ROWS + tl.arange(0, ROWS)[:, None]) * RUN
    c = tl.max_contiguous(tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :], (1, 4))
    in_range = (c < CHANNELS) | (CHANNELS % BLOCK == 0)
    terms, offsets = (tl.zeros((ROWS, BLOCK), zero.dtype),) * 4, (tl.full((ROWS, 1), -CHANNELS, first.dtype),) * 4
    following = tl.load(order + first, first < count, 0)
    for step in range(RUN):
        at, following = following, tl.load(order + first + step + 1, first + step + 1 < count, 0)
        own = tl.load(gradient + at // POINTS * CHANNELS + c, in_range).to(zero.dtype)
        level = level_of_point(pyramid, at % POINTS, ENDS)
        down, across, weight, _, four = read_point(locations, weights, at, level, pyramid[SOUND], zero)
        origin = at // (HEADS * POINTS) // queries * pixels * HEADS + at // POINTS % HEADS
        shares, next_offsets, next_terms = deform.shares_of(down, across, weight), (), ()  # type: Block
        for tap in tl.static_range(4):
            next_offsets += (tl.where(first + step < count, origin + four[tap] * HEADS, -1) * CHANNELS,)
        moved = (next_offsets[0] != offsets[0]) | (next_offsets[3] != offsets[3])
        _flush(sums + c, offsets, terms, moved & in_range)
        for tap in tl.static_range(4):
            next_terms += (fma(shares[tap], own, tl.where(moved, 0.0, terms[tap])),)
        offsets, terms = next_offsets, next_terms
    _flush(sums + c, offsets, terms, in_range)


def _share(axis: Axis, pixel: Block) -> tuple[Block, Block]:
    """Whether a point reads this row or column, and with what weight."""
    return (axis[PIXEL] == pixel) | (axis[PIXEL] + 1.0 == pixel), tl.where(
        axis[PIXEL] == pixel, axis[FIRST], axis[SECOND]
    )


def _gather(
    locations: Pointer, weights: Pointer, shapes: Pointer, sides: Ints, pixels: Int, queries: Int,
    gradient: Pointer, order: Pointer, starts: Pointer, out: Pointer,
    ENDS: tl.constexpr, POINTS: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr, HUGE: tl.constexpr,
    PIXELS: tl.constexpr, SLOTS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Fill some pixels of one head, each taking so many SLOTS of points at a time. The crowded last levels go first."""
    pyramid, zero = pyramid_of(shapes, sides, pixels, len(ENDS), HUGE), zero_for(gradient)
    pixels, program = as_offset(pixels, HUGE), as_offset(tl.num_programs(0) - 1 - tl.program_id(0), HUGE)
    plane, first = program // tl.cdiv(pixels, PIXELS), program % tl.cdiv(pixels, PIXELS) * PIXELS
    lane, c = tl.arange(0, PIXELS * SLOTS)[:, None], tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    pixel, in_range = tl.minimum(first + lane // SLOTS, pixels - 1), (c < CHANNELS) | (CHANNELS % BLOCK == 0)
    level = level_of_pixel(pyramid, pixel)
    _, width, first_pixel = level
    y, x, cell = (pixel - first_pixel) // width, (pixel - first_pixel) % width, plane * pixels + pixel
    # The two cells of a row are neighbours in the order.
    upper = tl.load(starts + cell - width - tl.minimum(x, 1), y > 0, 0)
    above = tl.load(starts + cell - width + 1, y > 0, 0) - upper
    lower = tl.load(starts + cell - tl.minimum(x, 1))
    count = above + tl.load(starts + cell + 1) - lower
    sums = tl.zeros((PIXELS * SLOTS, BLOCK), zero.dtype)
    for turn in range(0, tl.max(count), SLOTS):
        n = turn + lane % SLOTS
        at = as_offset(tl.load(order + tl.where(n < above, upper + n, lower + n - above), n < count, 0), HUGE)
        own = tl.load(gradient + at // POINTS * CHANNELS + c, in_range).to(zero.dtype)
        down, across, weight, _, _ = read_point(locations, weights, at, level, pyramid[SOUND], zero)
        in_row, of_row = _share(down, y.to(zero.dtype))
        in_column, of_column = _share(across, x.to(zero.dtype))
        sums = tl.where((n < count) & in_row & in_column, fma(weight * of_row * of_column, own, sums), sums)
    place = first + tl.arange(0, PIXELS)[:, None]
    target = out + ((plane // HEADS * pixels + place) * HEADS + plane % HEADS) * CHANNELS + c
    tl.store(target, tl.sum(sums.reshape(PIXELS, SLOTS, BLOCK), 1), (place < pixels) & in_range)


def repays_sorting(problem: Problem) -> bool:
    spared = problem.queries * problem.constants["POINTS"] - _POINTS_A_PIXEL * problem.pixels
    return problem.images * problem.heads * spared * problem.channels > _LAUNCHES_COST


def _sizes(problem: Problem) -> tuple[int, int, torch.dtype]:
    """How many points and cells there are, and a type for their indices."""
    planes, dtype = problem.images * problem.heads, torch.int64 if problem.constants["HUGE"] else torch.int32
    return planes * problem.queries * problem.constants["POINTS"], planes * problem.pixels, dtype


def _launch_bin(problem: Problem, points: int, *arrays: Tensor | None) -> None:
    block = TUNE.get("bin", 256)
    compiled(_bin)(blocks(points, block), *problem.arguments, *arrays, problem.images, **problem.constants, BLOCK=block)


def add_runs(problem: Problem, gradient: Tensor, sums: Tensor) -> None:
    """Add the gradient of the values to `sums`."""
    points, cells, dtype = _sizes(problem)
    counts, order = gradient.new_zeros(cells + 1, dtype=dtype), gradient.new_empty(points, dtype=dtype)
    _launch_bin(problem, points, gradient, None, counts, None)
    counts = counts.cumsum(0, dtype=dtype)  # the last belongs to no cell, and so keeps the total
    _launch_bin(problem, points, gradient, None, counts, order)
    block, warps, run = block_of(problem.channels), TUNE.get("warps", 4), TUNE.get("run", 32)
    rows = TUNE.get("rows", 1) * warps * 32 // max(1, block // 4)
    compiled(_add_runs)(
        (blocks(points, rows * run), blocks(problem.channels, block)), *problem.arguments,
        gradient, order, counts, sums, cells, warps=warps, **problem.constants, ROWS=rows, RUN=run, BLOCK=block,
        REGISTERS=TUNE.get("registers"),
    )  # fmt: skip


def gather(problem: Problem, gradient: Tensor, out: Tensor) -> None:
    """Fill `out` with the gradient of the values."""
    points, cells, dtype = _sizes(problem)
    keys = gradient.new_empty(points, dtype=dtype)
    _launch_bin(problem, points, gradient, keys, None, None)
    keys, order = keys.sort(stable=True)
    every = torch.arange(cells + 1, dtype=dtype, device=keys.device)
    starts = torch.searchsorted(keys, every, out_int32=dtype is torch.int32)
    block, pixels, slots = block_of(problem.channels), TUNE.get("pixels", 4), TUNE.get("slots", 4)
    compiled(_gather)(
        (problem.images * problem.heads * blocks(problem.pixels, pixels), blocks(problem.channels, block)),
        *problem.arguments, gradient, order, starts, out, warps=TUNE.get("gwarps", 2), **problem.constants,
        PIXELS=pixels, SLOTS=slots, BLOCK=block,
    )  # fmt: skip
