"""What every attention kernel first works out about a point: its level, and its four pixels there.

The heads, their channels and the points on each level belong to a model, and are compiled in. Offsets are 32-bit
unless HUGE.
"""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import triton.language as tl
from torch import Tensor

from boxwise.geometry.sampling import MAX_SIDE
from boxwise.ops.deform import formula as deform
from boxwise.runtime.primitives import Real
from boxwise.runtime.triton.allocation import Sizes, empty, summing_dtype
from boxwise.runtime.triton.compiler import Block, Int, Ints, Pointer

Level = Any
"""A height, a width and a first pixel."""
Pyramid = Any
"""The levels, and whether they agree with the values. If not, each is the first pixel alone."""
Point = Any
"""Its `Axis` down and across, its weight, whether it counts, and its four pixels, counted through one image."""

HEIGHT, WIDTH, FIRST_PIXEL = range(3)
LEVELS, SOUND = range(2)

_HUGE = 2**30 - 2**20  # leaves room for the lanes of a last block, and for the sum of two offsets


Inputs = tuple[Tensor, Tensor, Tensor | None]
"""The locations, weights and shapes, with which a kernel's arguments begin."""


@dataclass(frozen=True, eq=False)
class Problem:
    """All that follows from the sizes of a call."""

    sizes: tuple[Any, ...]
    """The next arguments of a kernel: the sides, and the counts of pixels and queries."""
    constants: dict[str, Any]
    values: Sizes
    result: Sizes
    planes: int
    """The heads of all images."""
    pixels: int
    queries: int
    channels: int
    points: int
    """Of all queries."""


@functools.lru_cache(256)
def describe(values: tuple[int, ...], queries: int, sides: tuple[int, ...], points: tuple[int, ...]) -> Problem:
    """The problem for `values` of this shape."""
    (images, pixels, heads, channels), ends = values, tuple(itertools.accumulate(points))
    planes, result = images * heads, (images, queries, heads * channels)
    huge = planes * max(pixels * channels, queries * max(channels, ends[-1])) >= _HUGE
    constants = {"ENDS": ends, "POINTS": ends[-1], "HEADS": heads, "CHANNELS": channels, "HUGE": huge}
    sizes = sides or (0,), pixels, queries
    count = planes * queries * ends[-1]
    return Problem(sizes, constants, tuple(values), result, planes, pixels, queries, channels, count)


def is_crowded(problem: Problem) -> bool:
    """Whether points far outnumber pixels, as in an encoder."""
    return problem.points > 2 * problem.planes * problem.pixels


def new_sums(problem: Problem, values: Tensor) -> Tensor:
    """Zeros, to which the gradient of the values can be added."""
    return empty(values, problem.values, summing_dtype(values.dtype)).zero_()


def as_offset(count: Block, HUGE: tl.constexpr) -> Block:
    return count.to(tl.int64 if HUGE else tl.int32)


def pyramid_of(shapes: Pointer, sides: Ints, pixels: Int, COUNT: tl.constexpr, HUGE: tl.constexpr) -> Pyramid:
    """The host has checked `sides`, and nothing has checked `shapes`."""
    sound = tl.full((), 1, tl.int1)
    if shapes is not None:
        total = pixels * 0
        for level in tl.static_range(COUNT):
            height, width = tl.load(shapes + 2 * level), tl.load(shapes + 2 * level + 1)
            sound &= (tl.minimum(height, width) > 0) & (tl.maximum(height, width) <= MAX_SIDE)
            total += height * width
        sound &= total == pixels
    levels = ()  # type: Block
    first = as_offset(pixels * 0, HUGE)
    for level in tl.static_range(COUNT):
        if shapes is None:
            rows, columns = as_offset(sides[2 * level], HUGE), as_offset(sides[2 * level + 1], HUGE)
        else:
            rows = as_offset(tl.where(sound, tl.load(shapes + 2 * level), 1), HUGE)
            columns = as_offset(tl.where(sound, tl.load(shapes + 2 * level + 1), 1), HUGE)
        levels += ((rows, columns, first),)
        first += tl.where(sound, rows * columns, 0)
    return levels, sound


def _either(test: Block, one: Level, other: Level) -> Level:
    return tl.where(test, one[0], other[0]), tl.where(test, one[1], other[1]), tl.where(test, one[2], other[2])


def level_of_point(pyramid: Pyramid, number: Block, ENDS: tl.constexpr) -> Level:
    """The level of a query's point of this `number`."""
    level = _either(number < 0, pyramid[LEVELS][0], pyramid[LEVELS][0])
    for other in tl.static_range(1, len(ENDS)):
        level = _either(number >= ENDS[other - 1], pyramid[LEVELS][other], level)
    return level


def level_of_pixel(pyramid: Pyramid, pixel: Block) -> Level:
    level = _either(pixel < 0, pyramid[LEVELS][0], pyramid[LEVELS][0])
    for other in tl.static_range(1, len(pyramid[LEVELS])):
        level = _either(pixel >= pyramid[LEVELS][other][FIRST_PIXEL], pyramid[LEVELS][other], level)
    return level


def point_of(x: Block, y: Block, weight: Block, level: Level, sound: Block, zero: Real) -> Point:
    rows, columns, first = level
    height, width = rows.to(zero.dtype), columns.to(zero.dtype)
    down, across = deform.axis_of(y.to(zero.dtype), height), deform.axis_of(x.to(zero.dtype), width)
    top, bottom = deform.pixels_of(down, height)
    left, right = deform.pixels_of(across, width)
    upper, lower = first + top.to(tl.int32) * columns, first + bottom.to(tl.int32) * columns
    near, far = left.to(tl.int32), right.to(tl.int32)
    pixels = upper + near, upper + far, lower + near, lower + far
    return down, across, weight.to(zero.dtype), deform.is_live(down, across) & sound, pixels
