"""The gradient of the values, with the same bits on every run.

A stable sort orders the points by their cell, and each pixel gathers from the four cells that reach it. A cell with
CROWD points or more would keep one program busy for long, so its points are first summed in stretches of that many.
"""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from boxwise.ops.deform.formula import FIRST, PIXEL, SECOND, Axis
from boxwise.ops.deform.gpu_points import (
    FIRST_PIXEL,
    SOUND,
    WIDTH,
    Inputs,
    Level,
    Problem,
    Pyramid,
    as_offset,
    is_crowded,
    level_of_pixel,
    point_of,
    pyramid_of,
)
from boxwise.runtime.primitives import fma
from boxwise.runtime.triton.allocation import empty, summing_dtype
from boxwise.runtime.triton.compiler import Block, Int, Ints, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import zero_for

Place = Any
"""A pixel's level, and its row and column there."""
Bounds = Any
"""Where in the order the points of a cell's left neighbour begin, where its own begin, and where those end."""


def _place_of(pyramid: Pyramid, pixel: Block) -> Place:
    level = level_of_pixel(pyramid, pixel)
    return level, (pixel - level[FIRST_PIXEL]) // level[WIDTH], (pixel - level[FIRST_PIXEL]) % level[WIDTH]


def _share(axis: Axis, pixel: Block) -> tuple[Block, Block]:
    """Whether a point reads this row or column, and with what weight."""
    is_first = axis[PIXEL] == pixel
    return is_first | (axis[PIXEL] + 1.0 == pixel), tl.where(is_first, axis[FIRST], axis[SECOND])


def _add_point(
    sums: Block, locations: Pointer, weights: Pointer, gradient: Block, in_range: Block, at: Block, wanted: Block,
    level: Level, y: Block, x: Block, sound: Block, POINTS: tl.constexpr, CHANNELS: tl.constexpr,
) -> Block:  # fmt: skip
    """Add to each row of `sums` what the point `at` gives to one pixel. `gradient` points to some first channels."""
    zero = tl.zeros((), sums.dtype)
    own = tl.load(gradient + at // POINTS * CHANNELS, in_range).to(zero.dtype)
    point_x, point_y, weight = tl.load(locations + 2 * at), tl.load(locations + 2 * at + 1), tl.load(weights + at)
    down, across, weight, _, _ = point_of(point_x, point_y, weight, level, sound, zero)
    in_row, of_row = _share(down, y.to(zero.dtype))
    in_column, of_column = _share(across, x.to(zero.dtype))
    return tl.where(wanted & in_row & in_column, fma(weight * of_row * of_column, own, sums), sums)


def _sum_crowds(
    locations: Pointer, weights: Pointer, shapes: Pointer, sides: Ints, pixels: Int, queries: Int,
    gradient: Pointer, order: Pointer, starts: Pointer, crowds: Pointer, cells: Pointer, points: Int, count: Int,
    ENDS: tl.constexpr, POINTS: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr, HUGE: tl.constexpr,
    SLOTS: tl.constexpr, BLOCK: tl.constexpr, CROWD: tl.constexpr,
) -> None:  # fmt: skip
    """Fill `crowds`, which is (stretches, 2, 4, C). `cells` are in order, and there are `count` of them.

    A stretch has at most two crowds: one that holds its first point, and one that holds only its last.
    """
    stretch = tl.program_id(0).to(tl.int64)
    first, last = stretch * CROWD, tl.minimum(stretch * CROWD + CROWD, points) - 1
    for side in range(2):
        cell = tl.load(cells + tl.where(side == 0, first, last))
        start, stop = tl.load(starts + cell), tl.load(starts + tl.minimum(cell + 1, count))
        if (stop - start >= CROWD) & ((side == 0) | (start > first)):
            pyramid = pyramid_of(shapes, sides, pixels, len(ENDS), HUGE)
            lane, c = tl.arange(0, 4 * SLOTS)[:, None], tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
            in_range, end = (c < CHANNELS) | (CHANNELS % BLOCK == 0), tl.minimum(stop, last + 1)
            level, y, x = _place_of(pyramid, cell % as_offset(pixels, HUGE))
            sums = tl.zeros((4 * SLOTS, BLOCK), crowds.dtype.element_ty)
            for turn in range(tl.maximum(start, first), end, SLOTS):
                n = turn + lane % SLOTS
                sums = _add_point(
                    sums, locations, weights, gradient + c, in_range, as_offset(tl.load(order + n, n < end, 0), HUGE),
                    n < end, level, y + lane // SLOTS // 2, x + lane // SLOTS % 2, pyramid[SOUND], POINTS, CHANNELS,
                )  # fmt: skip
            target = crowds + ((2 * stretch + side) * 4 + tl.arange(0, 4)[:, None]) * CHANNELS + c
            tl.store(target, tl.sum(sums.reshape(4, SLOTS, BLOCK), 1), in_range)


def _bounds(starts: Block, x: Block, present: Block) -> Bounds:
    return tl.load(starts - tl.minimum(x, 1), present, 0), tl.load(starts, present, 0), tl.load(starts + 1, present, 0)


def _uncrowded(bounds: Bounds, CROWD: tl.constexpr) -> tuple[Block, Block]:
    """The first of the two cells' points that are in no crowd, and their count."""
    left, middle, right = bounds
    first = tl.where(middle - left < CROWD, left, middle)
    return first, tl.where(right - middle < CROWD, right, middle) - first


def _add_crowd(
    sums: Block, crowds: Block, in_range: Block, start: Block, stop: Block, slot: Block,
    CHANNELS: tl.constexpr, SLOTS: tl.constexpr, CROWD: tl.constexpr,
) -> Block:  # fmt: skip
    """Add the stretches of the cells that lie from `start` to `stop` in the order, if they are crowds."""
    count = tl.where(stop - start < CROWD, 0, (stop - 1) // CROWD - start // CROWD + 1)
    for turn in range(0, tl.max(count), SLOTS):
        stretch = (start // CROWD + turn + slot).to(tl.int64)
        entry = 2 * stretch + (stretch * CROWD < start).to(tl.int64)
        sums += tl.load(crowds + entry * (4 * CHANNELS), (turn + slot < count) & in_range, 0.0)
    return sums


def _gather(
    locations: Pointer, weights: Pointer, shapes: Pointer, sides: Ints, pixels: Int, queries: Int,
    gradient: Pointer, order: Pointer, starts: Pointer, crowds: Pointer, out: Pointer,
    ENDS: tl.constexpr, POINTS: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr, HUGE: tl.constexpr,
    SLOTS: tl.constexpr, BLOCK: tl.constexpr, CROWD: tl.constexpr, PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    """Fill some pixels of one head, each taking so many SLOTS of points at a time. The crowded last levels go first."""
    pyramid, zero = pyramid_of(shapes, sides, pixels, len(ENDS), HUGE), zero_for(gradient)
    pixels, program = as_offset(pixels, HUGE), as_offset(tl.num_programs(0) - 1 - tl.program_id(0), HUGE)
    plane, first = program // tl.cdiv(pixels, PIXELS), program % tl.cdiv(pixels, PIXELS) * PIXELS
    lane, c = tl.arange(0, PIXELS * SLOTS)[:, None], tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    pixel, in_range = tl.minimum(first + lane // SLOTS, pixels - 1), (c < CHANNELS) | (CHANNELS % BLOCK == 0)
    level, y, x = _place_of(pyramid, pixel)
    own = starts + plane * pixels + pixel
    rows = _bounds(own, x, y >= 0), _bounds(own - level[WIDTH], x, y > 0)
    lower, beside = _uncrowded(rows[0], CROWD)
    upper, above = _uncrowded(rows[1], CROWD)
    sums, count = tl.zeros((PIXELS * SLOTS, BLOCK), zero.dtype), above + beside
    for turn in range(0, tl.max(count), SLOTS):
        n = turn + lane % SLOTS
        at = as_offset(tl.load(order + tl.where(n < above, upper + n, lower + n - above), n < count, 0), HUGE)
        sums = _add_point(
            sums, locations, weights, gradient + c, in_range, at, n < count, level, y, x, pyramid[SOUND],
            POINTS, CHANNELS,
        )  # fmt: skip
    if tl.max(rows[0][2] - rows[0][0] + rows[1][2] - rows[1][0] - count) > 0:
        for tap in tl.static_range(4):
            start, stop = rows[tap // 2][1 - tap % 2], rows[tap // 2][2 - tap % 2]
            of_tap = crowds + tap * CHANNELS + c
            sums = _add_crowd(sums, of_tap, in_range, start, stop, lane % SLOTS, CHANNELS, SLOTS, CROWD)
    place = first + tl.arange(0, PIXELS)[:, None]
    target = out + ((plane // HEADS * pixels + place) * HEADS + plane % HEADS) * CHANNELS + c
    tl.store(target, tl.sum(sums.reshape(PIXELS, SLOTS, BLOCK), 1), (place < pixels) & in_range)


def _tiling(problem: Problem) -> tuple[int, int, int]:
    """The pixels of a program, the points that each takes at a time, and the points that make a crowd."""
    return (1, 8, 512) if is_crowded(problem) else (4, 1, 128)


def gather(problem: Problem, inputs: Inputs, values: Tensor, gradient: Tensor, cells: Tensor) -> Tensor:
    """The gradient of the values, given the cell of each point."""
    cells, order = cells.sort(stable=True)
    count = problem.planes * problem.pixels
    every = torch.arange(count + 1, dtype=cells.dtype, device=cells.device)
    starts = torch.searchsorted(cells, every, out_int32=cells.dtype is torch.int32)
    (pixels, slots, crowd), block = _tiling(problem), min(1 << (problem.channels - 1).bit_length(), 64)
    stretches, groups = blocks(problem.points, crowd), blocks(problem.channels, block)
    crowds = empty(values, (stretches, 2, 4, problem.channels), summing_dtype(values.dtype))
    arguments, out = (*inputs, *problem.sizes, gradient, order, starts, crowds), empty(values, problem.values)
    constants = problem.constants | {"warps": 1, "SLOTS": slots, "BLOCK": block, "CROWD": crowd}
    compiled(_sum_crowds)((stretches, groups), *arguments, cells, problem.points, count, **constants)
    grid = problem.planes * blocks(problem.pixels, pixels), groups
    compiled(_gather)(grid, *arguments, out, PIXELS=pixels, **constants)
    return out
