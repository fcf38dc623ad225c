"""Deformable attention and its gradients.

A program has neighbouring queries of one head, whose pixels then share the cache. The threads of a query divide its
channels and its points among them, as `gpu_slots` describes. The gradient of the values is added as the others are
found, unless `gpu_sorted` is to find it.
"""

import functools
import math
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from boxwise.ops.deform import formula as deform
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
    level_of_pixel,
    level_of_point,
    point_of,
    pyramid_of,
)
from boxwise.ops.deform.gpu_slots import apart, corners_of, dot, either, of_slot, plus_times, slots_for, times, together
from boxwise.ops.deform.gpu_sorted import add_runs, gather, repays_sorting
from boxwise.runtime.primitives import Real
from boxwise.runtime.triton.compiler import Block, Int, Ints, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import zero_for

_NAN = math.nan


def _program(queries: Block, HEADS: tl.constexpr, RUN: tl.constexpr, ORDER: tl.constexpr) -> tuple[Block, Block, Block]:
    """The image, the head and the first of the queries."""
    program, runs = tl.program_id(0).to(queries.dtype), tl.cdiv(queries, RUN)
    if ORDER:
        result = program // HEADS // runs, program % HEADS, program // HEADS % runs * RUN
    else:
        result = program // runs // HEADS, program // runs % HEADS, program % runs * RUN
    return result


def _query(place: Block, queries: Block, pyramid: Pyramid, STRIP: tl.constexpr) -> Block:
    """The query whose turn it is. Places past the end repeat the last.

    With a query for each pixel, as in an encoder, they go column by column along strips of so many rows.
    """
    query = tl.minimum(place, queries - 1)
    if STRIP > 1:
        height, width, first = level_of_pixel(pyramid, query)
        strip = (query - first) // STRIP // width
        column = (query - first) // STRIP - strip * width
        turned = first + (strip * STRIP + (query - first) % STRIP) * width + column
        query = tl.where(strip < height // STRIP, turned, query)
    return query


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
    QUERIES: tl.constexpr, SLOTS: tl.constexpr, HALVINGS: tl.constexpr, RUN: tl.constexpr, STRIP: tl.constexpr,
    UNROLL: tl.constexpr, ORDER: tl.constexpr, REGISTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Take a run of queries, so many at a time. To read a pixel and not use it is quicker than to mask the read."""
    pyramid, zero = pyramid_of(shapes, sides, pixels, len(ENDS), HUGE), zero_for(values)
    pixels, queries = as_offset(pixels, HUGE), as_offset(queries, HUGE)
    image, head, start = _program(queries, HEADS, RUN, ORDER)
    values += (image * pixels * HEADS + head) * CHANNELS
    for first in range(start, tl.minimum(start + RUN, queries), QUERIES):
        place = first + tl.arange(0, QUERIES)[:, None]
        row = (image * queries + _query(place, queries, pyramid, STRIP)) * HEADS + head
        for channel in range(0, CHANNELS, SLOTS << HALVINGS):
            c = channel + tl.arange(0, SLOTS << HALVINGS)[None, :]
            in_range = (c < CHANNELS) | (CHANNELS % (SLOTS << HALVINGS) == 0)
            sums = (tl.zeros((QUERIES, SLOTS), zero.dtype),) * (1 << HALVINGS)
            for number in range(0, POINTS, SLOTS):
                point = _read_slots(locations, weights, row, number, pyramid, zero, ENDS, POINTS, SLOTS)[0]
                down, across, weight, live, four = point
                shares = deform.shares_of(down, across, weight)
                filled = tl.minimum(POINTS - number, SLOTS) if POINTS % SLOTS else SLOTS
                for slot in tl.range(filled, loop_unroll_factor=UNROLL):
                    corners, counts = corners_of(four, live, slot)
                    added = sums
                    for tap in tl.static_range(4):
                        pixel = tl.load(values + c + corners[tap] * (HEADS * CHANNELS), in_range).to(zero.dtype)
                        added = plus_times(added, of_slot(shares[tap], slot), apart(pixel, HALVINGS))
                    sums = either(counts, added, sums)
            result = tl.where(pyramid[SOUND], together(sums, HALVINGS), _NAN)
            tl.store(out + row * CHANNELS + c, result, (place < queries) & in_range)


def _spread(
    locations: Pointer, weights: Pointer, shapes: Pointer, sides: Ints, pixels: Int, queries: Int,
    values: Pointer, gradient: Pointer, sums: Pointer, grad_locations: Pointer, grad_weights: Pointer,
    ENDS: tl.constexpr, POINTS: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr, HUGE: tl.constexpr,
    QUERIES: tl.constexpr, SLOTS: tl.constexpr, HALVINGS: tl.constexpr, RUN: tl.constexpr, STRIP: tl.constexpr,
    UNROLL: tl.constexpr, ORDER: tl.constexpr, REGISTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Find the gradients of the points that `_attend` takes, and add that of the values to `sums`, if there are any."""
    pyramid, zero = pyramid_of(shapes, sides, pixels, len(ENDS), HUGE), zero_for(values)
    pixels, queries = as_offset(pixels, HUGE), as_offset(queries, HUGE)
    image, head, start = _program(queries, HEADS, RUN, ORDER)
    origin = (image * pixels * HEADS + head) * CHANNELS
    for first in range(start, tl.minimum(start + RUN, queries), QUERIES):
        place = first + tl.arange(0, QUERIES)[:, None]
        row = (image * queries + _query(place, queries, pyramid, STRIP)) * HEADS + head
        for number in range(0, POINTS, SLOTS):
            point, level = _read_slots(locations, weights, row, number, pyramid, zero, ENDS, POINTS, SLOTS)
            down, across, weight, live, four = point
            shares, dots = deform.shares_of(down, across, weight), (tl.zeros((QUERIES, SLOTS), zero.dtype),) * 4
            filled = tl.minimum(POINTS - number, SLOTS) if POINTS % SLOTS else SLOTS
            for channel in range(0, CHANNELS, SLOTS << HALVINGS):
                c = channel + tl.arange(0, SLOTS << HALVINGS)[None, :]
                in_range = (c < CHANNELS) | (CHANNELS % (SLOTS << HALVINGS) == 0)
                own = apart(tl.load(gradient + row * CHANNELS + c, in_range, 0.0).to(zero.dtype), HALVINGS)
                for slot in tl.range(filled, loop_unroll_factor=UNROLL):
                    corners, counts = corners_of(four, live & (place < queries), slot)
                    added = ()  # type: Block
                    for tap in tl.static_range(4):
                        pixel = tl.load(values + origin + c + corners[tap] * (HEADS * CHANNELS), in_range, 0.0)
                        added += (dots[tap] + dot(own, apart(pixel.to(zero.dtype), HALVINGS)),)
                    dots = either(tl.arange(0, SLOTS)[None, :] == slot, added, dots)
                    if sums is not None:
                        for tap in tl.static_range(4):
                            terms = together(times(of_slot(shares[tap], slot), own), HALVINGS)
                            target = sums + origin + c + corners[tap] * (HEADS * CHANNELS)
                            tl.atomic_add(target, terms, counts & in_range, sem="relaxed")
            height, width = level[HEIGHT].to(zero.dtype), level[WIDTH].to(zero.dtype)
            grads = deform.point_vjp(down, across, height, width, weight, dots)
            of_x, of_y, of_weight = either(pyramid[SOUND], grads, (zero, zero, zero))
            _write_slots(grad_locations, row, 2 * number, together((of_x, of_y), 1), place < queries, 2 * POINTS)
            _write_slots(grad_weights, row, number, of_weight, place < queries, POINTS)


@functools.lru_cache(256)
def _tiling(channels: int, itemsize: int, encoder: bool, backward: bool) -> dict[str, Any]:
    (slots, halvings), warps = slots_for(channels, itemsize), 8
    queries = warps * 32 // slots
    return {
        "warps": warps, "QUERIES": queries, "SLOTS": slots, "HALVINGS": halvings,
        "RUN": queries * (2 if encoder else 1), "STRIP": 8 if encoder else 1, "UNROLL": 2, "ORDER": 0,
        "REGISTERS": None,
    }  # fmt: skip


def _launch(kernel: Any, problem: Problem, itemsize: int, *arrays: Tensor | None) -> None:
    tiling = _tiling(problem.channels, itemsize, problem.queries == problem.pixels, kernel is _spread)
    programs = problem.images * problem.heads * blocks(problem.queries, tiling["RUN"])
    compiled(kernel)(programs, *problem.arguments, *arrays, **problem.constants, **tiling)


def attend(
    values: Tensor, locations: Tensor, weights: Tensor, shapes: Tensor | None,
    sides: list[int], points: list[int], deterministic: bool | None,
) -> Tensor:  # fmt: skip
    """See `boxwise.ops.deform.cpu.attend`."""
    problem = describe(values, locations, weights, shapes, sides, points)
    out = values.new_empty(problem.images, problem.queries, problem.heads * problem.channels)
    if not (problem.channels and problem.points):
        return out.zero_()
    _launch(_attend, problem, values.itemsize, values, out)
    return out


def attend_backward(
    gradient: Tensor, values: Tensor, locations: Tensor, weights: Tensor, shapes: Tensor | None,
    sides: list[int], points: list[int], of_values: bool, deterministic: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """See `boxwise.ops.deform.cpu.attend_backward`."""
    problem, gradient = describe(values, locations, weights, shapes, sides, points), gradient.contiguous()
    if not (problem.channels and problem.points):
        return (
            values.new_zeros(values.shape if of_values else 0),
            torch.zeros_like(locations),
            torch.zeros_like(weights),
        )
    unsorted = None
    if not of_values:
        sums = values.new_empty(0)
    elif deterministic:
        gather(problem, gradient, sums := torch.empty_like(values))
    else:
        sums = torch.zeros_like(values, dtype=torch.float32 if values.itemsize == 2 else None)
        if repays_sorting(problem):
            add_runs(problem, gradient, sums)
        else:
            unsorted = sums
    grad_locations, grad_weights = torch.empty_like(locations), torch.empty_like(weights)
    itemsize = values.itemsize if unsorted is None else unsorted.itemsize  # a thread adds the channels that it reads
    _launch(_spread, problem, itemsize, values, gradient, unsorted, grad_locations, grad_weights)
    return sums.to(values.dtype), grad_locations, grad_weights
