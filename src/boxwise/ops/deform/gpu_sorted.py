"""The gradient of the values, from points that are sorted by their cell: their image, head and upper left pixel.

Where points far outnumber pixels, a counting sort repays itself: the points of a cell are summed in registers, and
added to memory once.
"""

import functools
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from boxwise.ops.deform import formula as deform
from boxwise.ops.deform.formula import Four
from boxwise.ops.deform.gpu_points import (
    SOUND,
    Inputs,
    Problem,
    as_offset,
    level_of_point,
    new_sums,
    point_of,
    pyramid_of,
)
from boxwise.ops.deform.gpu_slots import apart, corners_of, either, of_slot, plus_times, slots_for, together
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Block, Int, Ints, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import zero_for

_POINTS_A_PIXEL, _LAUNCHES_COST = 2, 2**24  # the latter in channels of points
_PLACED = 512  # points a program


class Tally(NamedTuple):
    """What the backward kernel notes about the points, for sorting them."""

    cells: Any = None
    """Each point's cell, or the count of cells if it lies off its level."""
    ranks: Any = None
    """How many points of its cell came before it."""
    counts: Any = None
    """The points of each cell, as (pixels, planes). Side by side, the counts of a small level would make a queue."""


def take_ranks(counts: Pointer, at: Block, live: Block) -> Block:
    """Count some points, and give their ranks. The block is flattened as in `_scattered`."""
    return tl.atomic_add(counts + at.reshape(at.numel), 1, live.reshape(at.numel), sem="relaxed").reshape(at.shape)


def _place(
    cells: Pointer, ranks: Pointer, ends: Pointer, order: Pointer, points: Int, count: Int, BLOCK: tl.constexpr
) -> None:
    """Put the points that lie on their level in `order`, given where each of so many cells `ends` in it."""
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    cell, rank = tl.load(cells + at, at < points), tl.load(ranks + at, at < points)
    live = (at < points) & (cell < count)
    tl.store(order + tl.load(ends + cell, live) - 1 - rank, at, live)


def _scattered(array: Pointer, at: Block) -> Block:
    """With two axes, Triton would lay this read out down the rows, and then move it through shared memory."""
    return tl.load(array + at.reshape(at.numel)).reshape(at.shape)


def _flush(sums: Pointer, offsets: Four, terms: Four, due: Block, HALVINGS: tl.constexpr) -> None:
    for tap in tl.static_range(4):
        tl.atomic_add(sums + offsets[tap], together(terms[tap], HALVINGS), due & (offsets[0] >= 0), sem="relaxed")


def _add_runs(
    locations: Pointer, weights: Pointer, shapes: Pointer, sides: Ints, pixels: Int, queries: Int,
    gradient: Pointer, order: Pointer, ends: Pointer, sums: Pointer, cells: Int,
    ENDS: tl.constexpr, POINTS: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr, HUGE: tl.constexpr,
    ROWS: tl.constexpr, RUN: tl.constexpr, SLOTS: tl.constexpr, HALVINGS: tl.constexpr, UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    """Each row goes through a run of the points in order, and adds what it has summed whenever their pixels change."""
    pyramid, zero = pyramid_of(shapes, sides, pixels, len(ENDS), HUGE), zero_for(gradient)
    pixels, queries, count = as_offset(pixels, HUGE), as_offset(queries, HUGE), tl.load(ends + cells - 1)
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


def repays_sorting(problem: Problem) -> bool:
    return (problem.points - _POINTS_A_PIXEL * problem.planes * problem.pixels) * problem.channels > _LAUNCHES_COST


def new_tally(problem: Problem, like: Tensor, ranked: bool) -> Tally:
    cells = empty(like, (problem.points,), torch.int64 if problem.constants["HUGE"] else torch.int32)
    if not ranked:
        return Tally(cells)
    return Tally(cells, empty(cells, (problem.points,)), empty(cells, (problem.pixels, problem.planes)).zero_())


@functools.lru_cache(256)
def _run_tiling(channels: int, itemsize: int) -> dict[str, Any]:
    (slots, halvings), warps = slots_for(channels, itemsize), 4
    return {"warps": warps, "ROWS": warps * 32 // slots, "RUN": 32, "SLOTS": slots, "HALVINGS": halvings, "UNROLL": 2}


def add_runs(problem: Problem, inputs: Inputs, values: Tensor, gradient: Tensor, tally: Tally) -> Tensor:
    """The gradient of the values, from a tally with ranks."""
    cells, ranks, counts = tally
    ends, count = counts.T.flatten().cumsum(0, dtype=counts.dtype), counts.numel()
    order = empty(cells, (problem.points,))
    compiled(_place)(blocks(problem.points, _PLACED), cells, ranks, ends, order, problem.points, count, BLOCK=_PLACED)
    sums = new_sums(problem, values)
    tiling = _run_tiling(problem.channels, sums.itemsize)
    points, channels = tiling["ROWS"] * tiling["RUN"], tiling["SLOTS"] << tiling["HALVINGS"]
    grid, constants = (blocks(problem.points, points), blocks(problem.channels, channels)), problem.constants | tiling
    compiled(_add_runs)(grid, *inputs, *problem.sizes, gradient, order, ends, sums, count, **constants)
    return sums
