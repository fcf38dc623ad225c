"""Deformable attention and its gradients.

A program has neighbouring queries of one head, whose pixels then share the cache. A row of its block is one point, and
a thread has 16 bytes of that point's channels. The gradient of the values is added as the others are found, unless
`gpu_sorted` is to find it.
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
    Problem,
    Pyramid,
    as_offset,
    block_of,
    describe,
    level_of_pixel,
    level_of_point,
    pyramid_of,
    read_point,
)
from boxwise.ops.deform.gpu_sorted import add_runs, gather, repays_sorting
from boxwise.runtime.primitives import fma
from boxwise.runtime.triton.compiler import Block, Int, Ints, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import zero_for

_NAN = math.nan
TUNE: dict[str, Any] = {}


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


def _attend(
    locations: Pointer, weights: Pointer, shapes: Pointer, sides: Ints, pixels: Int, queries: Int,
    values: Pointer, out: Pointer,
    ENDS: tl.constexpr, POINTS: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr, HUGE: tl.constexpr,
    QUERIES: tl.constexpr, SLOTS: tl.constexpr, BLOCK: tl.constexpr, RUN: tl.constexpr, STRIP: tl.constexpr,
    UNROLL: tl.constexpr, ORDER: tl.constexpr, REGISTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Take a run of queries: so many QUERIES at a time, with so many SLOTS for the points of each."""
    pyramid, zero = pyramid_of(shapes, sides, pixels, len(ENDS), HUGE), zero_for(values)
    pixels, queries, lane = as_offset(pixels, HUGE), as_offset(queries, HUGE), tl.arange(0, QUERIES * SLOTS)[:, None]
    image, head, start = _program(queries, HEADS, RUN, ORDER)
    values += (image * pixels * HEADS + head) * CHANNELS
    for first in range(start, tl.minimum(start + RUN, queries), QUERIES):
        row = (image * queries + _query(first + lane // SLOTS, queries, pyramid, STRIP)) * HEADS + head
        for channel in range(0, CHANNELS, BLOCK):
            c = channel + tl.arange(0, BLOCK)[None, :]
            in_range, sums = (c < CHANNELS) | (CHANNELS % BLOCK == 0), tl.zeros((QUERIES * SLOTS, BLOCK), zero.dtype)
            for point in tl.range(0, POINTS, SLOTS, loop_unroll_factor=UNROLL):
                present = (point + lane % SLOTS < POINTS) | (POINTS % SLOTS == 0)
                number = tl.where(present, point + lane % SLOTS, POINTS - 1)
                level = level_of_point(pyramid, number, ENDS)
                down, across, weight, live, four = read_point(
                    locations, weights, row * POINTS + number, level, pyramid[SOUND], zero
                )
                shares, added = deform.shares_of(down, across, weight), sums
                for tap in tl.static_range(4):
                    pixel = tl.load(values + c + four[tap] * (HEADS * CHANNELS), in_range)
                    added = fma(shares[tap], pixel.to(zero.dtype), added)
                sums = tl.where(live & present, added, sums)
            result = tl.where(pyramid[SOUND], tl.sum(sums.reshape(QUERIES, SLOTS, BLOCK), 1), _NAN)
            place = first + tl.arange(0, QUERIES)[:, None]
            at = ((image * queries + _query(place, queries, pyramid, STRIP)) * HEADS + head) * CHANNELS
            tl.store(out + at + c, result, (place < queries) & in_range)


def _spread(
    locations: Pointer, weights: Pointer, shapes: Pointer, sides: Ints, pixels: Int, queries: Int,
    values: Pointer, gradient: Pointer, sums: Pointer, grad_locations: Pointer, grad_weights: Pointer,
    ENDS: tl.constexpr, POINTS: tl.constexpr, HEADS: tl.constexpr, CHANNELS: tl.constexpr, HUGE: tl.constexpr,
    QUERIES: tl.constexpr, SLOTS: tl.constexpr, BLOCK: tl.constexpr, RUN: tl.constexpr, STRIP: tl.constexpr,
    UNROLL: tl.constexpr, ORDER: tl.constexpr, REGISTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Find the gradients of the points that `_attend` takes, and add that of the values to `sums`, if there are any."""
    pyramid, zero = pyramid_of(shapes, sides, pixels, len(ENDS), HUGE), zero_for(values)
    pixels, queries, lane = as_offset(pixels, HUGE), as_offset(queries, HUGE), tl.arange(0, QUERIES * SLOTS)[:, None]
    image, head, start = _program(queries, HEADS, RUN, ORDER)
    origin = (image * pixels * HEADS + head) * CHANNELS
    for first in range(start, tl.minimum(start + RUN, queries), QUERIES):
        place = first + lane // SLOTS
        row = (image * queries + _query(place, queries, pyramid, STRIP)) * HEADS + head
        for point in tl.range(0, POINTS, SLOTS, loop_unroll_factor=UNROLL):
            present = (point + lane % SLOTS < POINTS) | (POINTS % SLOTS == 0)
            number = tl.where(present, point + lane % SLOTS, POINTS - 1)
            at, level = row * POINTS + number, level_of_point(pyramid, number, ENDS)
            down, across, weight, live, four = read_point(locations, weights, at, level, pyramid[SOUND], zero)
            shares, present = deform.shares_of(down, across, weight), present & (place < queries)
            dots = (tl.zeros(lane.shape, zero.dtype),) * 4
            for channel in range(0, CHANNELS, BLOCK):
                c = channel + tl.arange(0, BLOCK)[None, :]
                if sums is not None:
                    c = tl.max_contiguous(c, (1, 4))  # half precision too, so that threads add the channels they read
                in_range = (c < CHANNELS) | (CHANNELS % BLOCK == 0)
                own, added = tl.load(gradient + row * CHANNELS + c, in_range, 0.0).to(zero.dtype), ()  # type: Block
                for tap in tl.static_range(4):
                    pixel = tl.load(values + origin + c + four[tap] * (HEADS * CHANNELS), in_range, 0.0)
                    added += (dots[tap] + tl.sum(own * pixel.to(zero.dtype), 1, keep_dims=True),)
                dots = added
                if sums is not None:
                    for tap in tl.static_range(4):
                        target = sums + origin + c + four[tap] * (HEADS * CHANNELS)
                        tl.atomic_add(target, shares[tap] * own, live & present & in_range, sem="relaxed")
            height, width = level[HEIGHT].to(zero.dtype), level[WIDTH].to(zero.dtype)
            of_x, of_y, of_weight = deform.point_vjp(down, across, height, width, weight, dots)
            tl.store(grad_locations + 2 * at, tl.where(pyramid[SOUND], of_x, 0.0), present)
            tl.store(grad_locations + 2 * at + 1, tl.where(pyramid[SOUND], of_y, 0.0), present)
            tl.store(grad_weights + at, tl.where(pyramid[SOUND], of_weight, 0.0), present)


@functools.lru_cache(256)
def _tiling(channels: int, itemsize: int, points: int, encoder: bool, backward: bool) -> dict[str, Any]:
    block, slots = block_of(channels), min(4, 1 << (points - 1).bit_length())
    warps, rows, turns = TUNE.get("warps", 8), TUNE.get("rows", 2), TUNE.get("turns", 4 if encoder else 1)
    slots = TUNE.get("slots", slots)
    threads = min(32, max(1, block * itemsize // 16))  # of a point
    queries = max(1, rows * warps * 32 // threads // slots)
    return {
        "warps": warps, "QUERIES": queries, "SLOTS": slots, "BLOCK": block, "RUN": turns * queries,
        "STRIP": TUNE.get("strip", 8) if encoder else 1, "UNROLL": TUNE.get("unroll", 1),
        "ORDER": TUNE.get("order", 0), "REGISTERS": TUNE.get("registers"),
    }  # fmt: skip


def _launch(kernel: Any, problem: Problem, itemsize: int, *arrays: Tensor | None) -> None:
    encoder = problem.queries == problem.pixels
    tiling = _tiling(problem.channels, itemsize, problem.constants["POINTS"], encoder, kernel is _spread)
    programs = problem.images * problem.heads * blocks(problem.queries, tiling["RUN"])
    compiled(kernel)(programs, *problem.arguments, *arrays, **problem.constants, **tiling)


def attend(
    values: Tensor, locations: Tensor, weights: Tensor, shapes: Tensor | None,
    sides: list[int], points: list[int], deterministic: bool | None,
) -> Tensor:  # fmt: skip
    """See `boxwise.ops.deform.cpu.attend`."""
    problem = describe(values, locations, weights, shapes, sides, points)
    out = values.new_empty(problem.images, problem.queries, problem.heads * problem.channels)
    if not (problem.channels and any(points)):
        return out.zero_()
    _launch(_attend, problem, values.itemsize, values, out)
    return out


def attend_backward(
    gradient: Tensor, values: Tensor, locations: Tensor, weights: Tensor, shapes: Tensor | None,
    sides: list[int], points: list[int], of_values: bool, deterministic: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """See `boxwise.ops.deform.cpu.attend_backward`."""
    problem, gradient = describe(values, locations, weights, shapes, sides, points), gradient.contiguous()
    grad_locations, grad_weights = torch.empty_like(locations), torch.empty_like(weights)
    if not (weights.numel() and problem.channels):
        return values.new_zeros(values.shape if of_values else 0), grad_locations.zero_(), grad_weights.zero_()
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
    itemsize = values.itemsize if unsorted is None else unsorted.itemsize
    _launch(_spread, problem, itemsize, values, gradient, unsorted, grad_locations, grad_weights)
    return sums.to(values.dtype), grad_locations, grad_weights
