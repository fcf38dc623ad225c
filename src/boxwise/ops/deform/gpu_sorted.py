"""The gradient of the values, from points that are sorted by their cell: their image, head and upper left pixel.

Where points far outnumber pixels, a counting sort repays itself: the points of a cell are summed in registers, and
added to memory once. For the same bits on every run the sort is stable, and each pixel gathers from its four cells.
"""

import functools
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from boxwise.ops.deform import formula as deform
from boxwise.ops.deform.formula import FIRST, PIXEL, SECOND, Axis, Four
from boxwise.ops.deform.gpu_points import (
    FIRST_PIXEL,
    SOUND,
    WIDTH,
    Problem,
    as_offset,
    level_of_pixel,
    level_of_point,
    point_of,
    pyramid_of,
    read_point,
)
from boxwise.ops.deform.gpu_slots import apart, corners_of, either, of_slot, plus_times, slots_for, together
from boxwise.runtime.primitives import fma
from boxwise.runtime.triton.compiler import Block, Int, Ints, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import zero_for

_POINTS_A_PIXEL, _LAUNCHES_COST = 2, 2**24  # the latter in channels of points
_BINNED = 256  # points a program


def _bin(
    locations: Pointer, weights: Pointer, shapes: Pointer, sides: Ints, pixels: Int, queries: Int,
    gradient: Pointer, cells: Pointer, counts: Pointer, order: Pointer, images: Int,
    ENDS: tl.constexpr, POINTS: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr, HUGE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Note the points' `cells`; or raise those cells' `counts`; or, given their sums, put the points in `order`."""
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


def _scattered(array: Pointer, at: Block) -> Block:
    """With two axes, Triton would lay this read out down the rows, and then move it through shared memory."""
    return tl.load(array + at.reshape(at.numel)).reshape(at.shape)


def _flush(sums: Pointer, offsets: Four, terms: Four, due: Block, HALVINGS: tl.constexpr) -> None:
    for tap in tl.static_range(4):
        tl.atomic_add(sums + offsets[tap], together(terms[tap], HALVINGS), due & (offsets[0] >= 0), sem="relaxed")


def _add_runs(
    locations: Pointer, weights: Pointer, shapes: Pointer, sides: Ints, pixels: Int, queries: Int,
    gradient: Pointer, order: Pointer, counts: Pointer, sums: Pointer, cells: Int,
    ENDS: tl.constexpr, POINTS: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr, HUGE: tl.constexpr,
    ROWS: tl.constexpr, RUN: tl.constexpr, SLOTS: tl.constexpr, HALVINGS: tl.constexpr, UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    """Each row goes through a run of the points in order, and adds what it has summed whenever their pixels change."""
    pyramid, zero = pyramid_of(shapes, sides, pixels, len(ENDS), HUGE), zero_for(gradient)
    pixels, queries, count = as_offset(pixels, HUGE), as_offset(queries, HUGE), tl.load(counts + cells)
    first = as_offset(tl.program_id(0), HUGE) * (ROWS * RUN)
    c = tl.program_id(1) * (SLOTS << HALVINGS) + tl.arange(0, SLOTS << HALVINGS)[None, :]
    in_range = (c < CHANNELS) | (CHANNELS % (SLOTS << HALVINGS) == 0)
    nothing = (tl.zeros((ROWS, SLOTS), zero.dtype),) * (1 << HALVINGS)
    terms, offsets = (nothing,) * 4, (tl.full((ROWS, 1), -CHANNELS, first.dtype),) * 4
    for step in range(0, tl.minimum(count - first, RUN), SLOTS):
        place = first + step + tl.arange(0, ROWS)[:, None] * RUN + tl.arange(0, SLOTS)[None, :]
        at = tl.load(order + place, place < count, 0)
        x, y, weight = _scattered(locations, 2 * at), _scattered(locations, 2 * at + 1), _scattered(weights, at)
        level = level_of_point(pyramid, at % POINTS, ENDS)
        down, across, weight, _, four = point_of(x, y, weight, level, pyramid[SOUND], zero)
        shares, image = deform.shares_of(down, across, weight), at // (HEADS * POINTS) // queries * pixels
        for slot in tl.range(SLOTS, loop_unroll_factor=UNROLL):
            row = of_slot(at // POINTS, slot)
            own = apart(tl.load(gradient + row * CHANNELS + c, in_range).to(zero.dtype), HALVINGS)
            corners, present = corners_of((image + four[0], image + four[1], image + four[2]), place < count, slot)
            following, added = (), ()  # type: Four, Four
            for tap in tl.static_range(4):
                following += (tl.where(present | (tap > 0), corners[tap] * HEADS + row % HEADS, -1) * CHANNELS,)
            moved = (following[0] != offsets[0]) | (following[3] != offsets[3])
            _flush(sums + c, offsets, terms, moved & in_range, HALVINGS)
            for tap in tl.static_range(4):
                added += (plus_times(either(moved, nothing, terms[tap]), of_slot(shares[tap], slot), own),)
            offsets, terms = following, added
    _flush(sums + c, offsets, terms, in_range, HALVINGS)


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
    width, first_pixel = level[WIDTH], level[FIRST_PIXEL]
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
    return (problem.points - _POINTS_A_PIXEL * _cells(problem)) * problem.channels > _LAUNCHES_COST


def _cells(problem: Problem) -> int:
    return problem.images * problem.heads * problem.pixels


def _index_type(problem: Problem) -> torch.dtype:
    return torch.int64 if problem.constants["HUGE"] else torch.int32


def _launch_bin(problem: Problem, *arrays: Tensor | None) -> None:
    programs = blocks(problem.points, _BINNED)
    compiled(_bin)(programs, *problem.arguments, *arrays, problem.images, **problem.constants, BLOCK=_BINNED)


@functools.lru_cache(256)
def _run_tiling(channels: int, itemsize: int) -> dict[str, Any]:
    (slots, halvings), warps = slots_for(channels, itemsize), 4
    return {"warps": warps, "ROWS": warps * 32 // slots, "RUN": 32, "SLOTS": slots, "HALVINGS": halvings, "UNROLL": 2}


def add_runs(problem: Problem, gradient: Tensor, sums: Tensor) -> None:
    """Add the gradient of the values to `sums`."""
    cells, dtype, tiling = _cells(problem), _index_type(problem), _run_tiling(problem.channels, sums.itemsize)
    counts, order = gradient.new_zeros(cells + 1, dtype=dtype), gradient.new_empty(problem.points, dtype=dtype)
    _launch_bin(problem, gradient, None, counts, None)
    counts = counts.cumsum(0, dtype=dtype)  # the last belongs to no cell, and so keeps the total
    _launch_bin(problem, gradient, None, counts, order)
    points, channels = tiling["ROWS"] * tiling["RUN"], tiling["SLOTS"] << tiling["HALVINGS"]
    grid = blocks(problem.points, points), blocks(problem.channels, channels)
    compiled(_add_runs)(grid, *problem.arguments, gradient, order, counts, sums, cells, **problem.constants, **tiling)


def _gather_tiling(channels: int) -> dict[str, Any]:
    return {"warps": 2, "PIXELS": 4, "SLOTS": 4, "BLOCK": min(1 << (channels - 1).bit_length(), 64)}


def gather(problem: Problem, gradient: Tensor, out: Tensor) -> None:
    """Fill `out` with the gradient of the values."""
    dtype, tiling = _index_type(problem), _gather_tiling(problem.channels)
    cells = gradient.new_empty(problem.points, dtype=dtype)
    _launch_bin(problem, gradient, cells, None, None)
    cells, order = cells.sort(stable=True)
    every = torch.arange(_cells(problem) + 1, dtype=dtype, device=cells.device)
    starts = torch.searchsorted(cells, every, out_int32=dtype is torch.int32)
    programs = problem.images * problem.heads * blocks(problem.pixels, tiling["PIXELS"])
    grid = programs, blocks(problem.channels, tiling["BLOCK"])
    compiled(_gather)(grid, *problem.arguments, gradient, order, starts, out, **problem.constants, **tiling)
