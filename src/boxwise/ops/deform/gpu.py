"""Deformable attention and its gradients.

A program has consecutive queries of one head, whose pixels then share the cache. The threads of a query divide its
channels and its points among them, as `gpu_slots` describes. The gradient of the values is added as the others are
found, unless `gpu_sorted` or `gpu_gather` is to find it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from boxwise.ops.deform import formula as deform
from boxwise.ops.deform.gpu_gather import gather
from boxwise.ops.deform.gpu_points import (
    HEIGHT,
    SOUND,
    WIDTH,
    Level,
    Point,
    Problem,
    Pyramid,
    as_offset,
    describe,
    is_crowded,
    level_of_point,
    new_sums,
    point_of,
    pyramid_of,
)
from boxwise.ops.deform.gpu_slots import apart, corners_of, dot, either, of_slot, plus_times, slots_for, times, together
from boxwise.ops.deform.gpu_sorted import Tally, add_runs, new_tally, repays_sorting, take_ranks
from boxwise.runtime.primitives import Real
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Block, Int, Ints, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import zero_for

_NAN, _NO_TALLY = math.nan, Tally()


def _rows(queries: Block, HEADS: tl.constexpr, QUERIES: tl.constexpr) -> tuple[Block, Block, Block, Block]:
    """This program's image and head; its rows of the result; and which of those are not repeats of the last."""
    program, runs = tl.program_id(0).to(queries.dtype), tl.cdiv(queries, QUERIES)
    image, head = program // runs // HEADS, program // runs % HEADS
    query = program % runs * QUERIES + tl.arange(0, QUERIES)[:, None]
    return image, head, (image * queries + tl.minimum(query, queries - 1)) * HEADS + head, query < queries


def _read_slots(
    locations: Pointer, weights: Pointer, row: Block, first: Block, pyramid: Pyramid, zero: Real,
    ENDS: tl.constexpr, POINTS: tl.constexpr, SLOTS: tl.constexpr,
) -> tuple[Point, Level]:  # fmt: skip
    """A point of each row for each slot, from the `first` on, and its level."""
    number, half = first + tl.arange(0, SLOTS)[None, :], 2 * first + tl.arange(0, 2 * SLOTS)[None, :]
    x, y = apart(tl.load(locations + 2 * POINTS * row + half, half < 2 * POINTS, 0.0), 1)
    weight = tl.load(weights + POINTS * row + number, number < POINTS, 0.0)
    level = level_of_point(pyramid, number, ENDS)
    return point_of(x, y, weight, level, pyramid[SOUND], zero), level


def _write_slots(target: Pointer, row: Block, first: Block, numbers: Block, wanted: Block, WIDTH: tl.constexpr) -> None:
    column = first + tl.arange(0, numbers.shape[1])[None, :]
    tl.store(target + WIDTH * row + column, numbers, wanted & (column < WIDTH))


def _attend(
    locations: Pointer, weights: Pointer, shapes: Pointer, sides: Ints, pixels: Int, queries: Int,
    values: Pointer, out: Pointer,
    ENDS: tl.constexpr, POINTS: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr, HUGE: tl.constexpr,
    QUERIES: tl.constexpr, SLOTS: tl.constexpr, HALVINGS: tl.constexpr, UNROLL: tl.constexpr, REGISTERS: tl.constexpr,
) -> None:  # fmt: skip
    """To read the pixels of a point that does not count, and not use them, is quicker than to mask the reads."""
    pyramid, zero = pyramid_of(shapes, sides, pixels, len(ENDS), HUGE), zero_for(values)
    image, head, row, wanted = _rows(as_offset(queries, HUGE), HEADS, QUERIES)
    values += (image * as_offset(pixels, HUGE) * HEADS + head) * CHANNELS
    for channel in range(0, CHANNELS, SLOTS << HALVINGS):
        c = channel + tl.arange(0, SLOTS << HALVINGS)[None, :]
        in_range = (c < CHANNELS) | (CHANNELS % (SLOTS << HALVINGS) == 0)
        sums = (tl.zeros((QUERIES, SLOTS), zero.dtype),) * (1 << HALVINGS)
        for first in range(0, POINTS, SLOTS):
            point = _read_slots(locations, weights, row, first, pyramid, zero, ENDS, POINTS, SLOTS)[0]
            down, across, weight, live, four = point
            shares = deform.shares_of(down, across, weight)
            filled = tl.minimum(POINTS - first, SLOTS) if POINTS % SLOTS else SLOTS
            for slot in tl.range(filled, loop_unroll_factor=UNROLL):
                corners, counted = corners_of(four, live, slot)
                added = sums
                for tap in tl.static_range(4):
                    pixel = tl.load(values + c + corners[tap] * (HEADS * CHANNELS), in_range).to(zero.dtype)
                    added = plus_times(added, of_slot(shares[tap], slot), apart(pixel, HALVINGS))
                sums = either(counted, added, sums)
        _write_slots(out, row, channel, tl.where(pyramid[SOUND], together(sums, HALVINGS), _NAN), wanted, CHANNELS)


def _spread(
    locations: Pointer, weights: Pointer, shapes: Pointer, sides: Ints, pixels: Int, queries: Int,
    values: Pointer, gradient: Pointer, grad_locations: Pointer, grad_weights: Pointer,
    sums: Pointer, cells: Pointer, ranks: Pointer, counts: Pointer, planes: Int,
    ENDS: tl.constexpr, POINTS: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr, HUGE: tl.constexpr,
    QUERIES: tl.constexpr, SLOTS: tl.constexpr, HALVINGS: tl.constexpr, UNROLL: tl.constexpr, REGISTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Find the gradients of the points. If asked, also add that of the values to `sums`, or fill a `Tally`."""
    pyramid, zero = pyramid_of(shapes, sides, pixels, len(ENDS), HUGE), zero_for(values)
    image, head, row, wanted = _rows(as_offset(queries, HUGE), HEADS, QUERIES)
    pixels, planes, slots = as_offset(pixels, HUGE), as_offset(planes, HUGE), tl.arange(0, SLOTS)[None, :]
    origin, plane = (image * pixels * HEADS + head) * CHANNELS, image * HEADS + head
    for first in range(0, POINTS, SLOTS):
        point, level = _read_slots(locations, weights, row, first, pyramid, zero, ENDS, POINTS, SLOTS)
        down, across, weight, live, four = point
        live &= wanted & (first + slots < POINTS)
        if cells is not None:
            _write_slots(cells, row, first, tl.where(live, plane * pixels + four[0], planes * pixels), wanted, POINTS)
        if ranks is not None:
            rank = take_ranks(counts, four[0] * planes + plane, live)
        shares, dots = deform.shares_of(down, across, weight), (tl.zeros((QUERIES, SLOTS), zero.dtype),) * 4
        filled = tl.minimum(POINTS - first, SLOTS) if POINTS % SLOTS else SLOTS
        for channel in range(0, CHANNELS, SLOTS << HALVINGS):
            c = channel + tl.arange(0, SLOTS << HALVINGS)[None, :]
            in_range = (c < CHANNELS) | (CHANNELS % (SLOTS << HALVINGS) == 0)
            own = apart(tl.load(gradient + row * CHANNELS + c, in_range, 0.0).to(zero.dtype), HALVINGS)
            for slot in tl.range(filled, loop_unroll_factor=UNROLL):
                corners, _ = corners_of(four, live, slot)
                added = ()  # type: Block
                for tap in tl.static_range(4):
                    pixel = tl.load(values + origin + c + corners[tap] * (HEADS * CHANNELS), in_range, 0.0)
                    added += (dots[tap] + dot(own, apart(pixel.to(zero.dtype), HALVINGS)),)
                dots = either(slots == slot, added, dots)
            if sums is not None:  # in a loop of its own, since no read is moved ahead of an addition
                for slot in tl.range(filled, loop_unroll_factor=2):
                    corners, counted = corners_of(four, live, slot)
                    for tap in tl.static_range(4):
                        terms = together(times(of_slot(shares[tap], slot), own), HALVINGS)
                        target = sums + origin + c + corners[tap] * (HEADS * CHANNELS)
                        tl.atomic_add(target, terms, counted & in_range, sem="relaxed")
        grads = deform.point_vjp(down, across, level[HEIGHT].to(zero.dtype), level[WIDTH].to(zero.dtype), weight, dots)
        of_x, of_y, of_weight = either(pyramid[SOUND], grads, (zero, zero, zero))
        _write_slots(grad_locations, row, 2 * first, together((of_x, of_y), 1), wanted, 2 * POINTS)
        _write_slots(grad_weights, row, first, of_weight, wanted, POINTS)
        if ranks is not None:
            _write_slots(ranks, row, first, rank, wanted, POINTS)


@functools.lru_cache(256)
def _launcher(kernel: Any, problem: Problem, itemsize: int, adds: bool = False) -> Callable[..., None]:
    """Return `kernel` as a function of its arguments, for channels of so many bytes. It `adds` if it gets `sums`."""
    (slots, halvings), warps, unroll, registers = slots_for(problem.channels, itemsize), 4, 2, None
    if kernel is _attend and is_crowded(problem):
        warps = 8
    elif kernel is _attend or adds:  # the pixels come from memory and not from a cache, so ask for many at once
        unroll, registers = 4, 128
    queries = warps * 32 // slots
    return functools.partial(
        compiled(kernel), problem.planes * blocks(problem.queries, queries), warps=warps, **problem.constants,
        QUERIES=queries, SLOTS=slots, HALVINGS=halvings, UNROLL=unroll, REGISTERS=registers,
    )  # fmt: skip


def attend(
    values: Tensor, locations: Tensor, weights: Tensor, shapes: Tensor | None,
    sides: list[int], points: list[int], deterministic: bool | None,
) -> Tensor:  # fmt: skip
    """See `boxwise.ops.deform.cpu.attend`."""
    problem = describe(values.shape, weights.shape[1], tuple(sides), tuple(points))
    out = empty(values, problem.result)
    if not (problem.channels and problem.points):
        return out.zero_()
    _launcher(_attend, problem, values.itemsize)(locations, weights, shapes, *problem.sizes, values, out)
    return out


def attend_backward(
    gradient: Tensor, values: Tensor, locations: Tensor, weights: Tensor, shapes: Tensor | None,
    sides: list[int], points: list[int], of_values: bool, deterministic: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """See `boxwise.ops.deform.cpu.attend_backward`."""
    size, gradient = tuple(weights.shape), gradient.contiguous()
    problem = describe(values.shape, size[1], tuple(sides), tuple(points))
    if not (problem.channels and problem.points):
        return (
            values.new_zeros(values.shape if of_values else 0),
            torch.zeros_like(locations),
            torch.zeros_like(weights),
        )
    sums, tally, itemsize = None, _NO_TALLY, values.itemsize
    if of_values and (deterministic or repays_sorting(problem)):
        tally = new_tally(problem, values, ranked=not deterministic)
    elif of_values:
        sums = new_sums(problem, values)
        itemsize = sums.itemsize  # so that a thread adds the channels that it reads
    inputs, grads = (locations, weights, shapes), (empty(locations, (*size, 2)), empty(weights, size))
    launch = _launcher(_spread, problem, itemsize, sums is not None)
    launch(*inputs, *problem.sizes, values, gradient, *grads, sums, *tally, problem.planes)
    if not of_values:
        sums = values.new_empty(0)
    elif deterministic:
        sums = gather(problem, inputs, values, gradient, tally.cells)
    elif sums is None:
        sums = add_runs(problem, inputs, values, gradient, tally)
    return sums if sums.dtype is values.dtype else sums.to(values.dtype), *grads
