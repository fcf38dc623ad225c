"""The least rectangle around each set of points, by gift wrapping, which needs no sort.

One pass over a set finds the next corner of its hull, and measures the rectangle along the edge that led to the last.
The walk goes along the side of least y with x rising, then along the other with x falling. So it always ends.
"""

import math
from typing import Any

import triton.language as tl
from torch import Tensor

from boxwise.geometry.boxes import INFINITY, NAN, Extent
from boxwise.ops.points.formula_fit import direction, fitted, is_smaller, turned
from boxwise.runtime.triton.compiler import Block, Int, Pointer, blocks, compiled

Sets = Any
"""The first point and the first flag of each set of a program, whether that set exists, and its count of points."""

_TILES = (16, (32, 1, 1)), (128, (1, 32, 1)), (2048, (1, 256, 4)), (math.inf, (1, 2048, 16))
"""For up to so many points a set: the sets of a program, the points that it takes of each at a time, and its warps."""


def _read(points: Pointer, valid: Pointer, sets: Sets, k: Block) -> tuple[Block, Block, Block]:
    first, exists, count = sets
    real = exists & (k < count)
    if valid is not None:
        real &= tl.load(valid + first + k, real, 0) != 0
    point = points + 2 * (first + k)
    return tl.load(point, real, 0.0).to(tl.float64), tl.load(point + 1, real, 0.0).to(tl.float64), real


def _least(values: Block) -> Block:
    return tl.min(values, 1, keep_dims=True)


def _earlier(first: Block, second: Block, best_first: Block, best_second: Block) -> Block:
    return (first < best_first) | ((first == best_first) & (second < best_second))


def _leftmost(points: Pointer, valid: Pointer, sets: Sets, sign: Block, far: Block) -> tuple[Block, Block]:
    """Of the points times `sign`, the one of least x and then least y. It has an x of −∞ if any is not finite."""
    best_x, best_y = far, far
    for start in range(0, sets[2], far.shape[1]):
        x, y, real = _read(points, valid, sets, start + tl.arange(0, far.shape[1])[None, :])
        x, y = tl.where(x * 0.0 + y * 0.0 == 0.0, sign * x, -INFINITY), sign * y
        better = real & _earlier(x, y, best_x, best_y)
        best_x, best_y = tl.where(better, x, best_x), tl.where(better, y, best_y)
    least = _least(best_x)
    return least, _least(tl.where(best_x == least, best_y, INFINITY))


def _sweep(
    points: Pointer, valid: Pointer, sets: Sets, sign: Block, far: Block,
    corner: Any, origin: Any, cos: Block, sin: Block,
) -> tuple[Block, Block, Extent]:  # fmt: skip
    """The corner after `corner` among the points times `sign`, with an x of −∞ if there is none; and their extent."""
    least, next_x, next_y, left, top, right, bottom = far, -far, far, far, far, -far, -far
    for start in range(0, sets[2], far.shape[1]):
        x, y, real = _read(points, valid, sets, start + tl.arange(0, far.shape[1])[None, :])
        u, v = turned(x - origin[0], y - origin[1], cos, sin)
        left, top = tl.where(real, tl.minimum(u, left), left), tl.where(real, tl.minimum(v, top), top)
        right, bottom = tl.where(real, tl.maximum(u, right), right), tl.where(real, tl.maximum(v, bottom), bottom)
        x, y = sign * x, sign * y
        ahead = real & (x > corner[0])
        slope = (y - corner[1]) / tl.where(ahead, x - corner[0], 1.0)
        better = ahead & _earlier(slope, -x, least, -next_x)
        least, next_x, next_y = tl.where(better, slope, least), tl.where(better, x, next_x), tl.where(better, y, next_y)
    on_edge = least == _least(least)
    furthest = -_least(tl.where(on_edge, -next_x, INFINITY))
    extent = _least(left), _least(top), -_least(-right), -_least(-bottom)
    return furthest, _least(tl.where(on_edge & (next_x == furthest), next_y, INFINITY)), extent


def _fit(
    points: Pointer, valid: Pointer, out: Pointer, total: Int, count: Int, SETS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    item = tl.program_id(0).to(tl.int64) * SETS + tl.arange(0, SETS)[:, None]
    sets, far = (item * count, item < total, count), tl.full((SETS, COLUMNS), INFINITY, tl.float64)
    zero = tl.zeros((SETS, 1), tl.float64)
    origin = _leftmost(points, valid, sets, zero + 1.0, far)
    sound = tl.abs(origin[0]) < INFINITY
    best, best_cos, best_sin, left, top, right, bottom = zero + INFINITY, zero + 1.0, zero, zero, zero, zero, zero
    for half in range(2):
        sign = zero + (1 - 2 * half)
        x, y = _leftmost(points, valid, sets, sign, far)
        cos, sin, going = zero + 1.0, zero, sound
        while tl.max(going.to(tl.int32)) != 0:
            next_x, next_y, extent = _sweep(points, valid, sets, sign, far, (x, y), origin, cos, sin)
            area = (extent[2] - extent[0]) * (extent[3] - extent[1])
            wins = going & (is_smaller(area, best) | ((best == INFINITY) & (sin == 0.0)))
            best, best_cos, best_sin = (
                tl.where(wins, area, best),
                tl.where(wins, cos, best_cos),
                tl.where(wins, sin, best_sin),
            )
            left, top = tl.where(wins, extent[0], left), tl.where(wins, extent[1], top)
            right, bottom = tl.where(wins, extent[2], right), tl.where(wins, extent[3], bottom)
            cos, sin = direction(sign * (next_x - x), sign * (next_y - y))
            going &= next_x > x
            x, y = next_x, next_y
    like = tl.zeros((SETS, 1), out.dtype.element_ty)
    frame = fitted(origin[0], origin[1], best_cos, best_sin, (left, top, right, bottom), like)
    for column in tl.static_range(5):
        tl.store(
            out + item * 5 + column, tl.where(sound, frame[column], tl.where(origin[0] > 0.0, zero, NAN)), item < total
        )


def min_area_box(points: Tensor, valid: Tensor | None) -> Tensor:
    """See `boxwise.ops.points.cpu_fit.min_area_box`."""
    *lead, count, _ = points.shape
    total, out = math.prod(lead), points.new_empty((*lead, 5))
    if not count:
        return out.zero_()
    sets, columns, warps = next(tile for most, tile in _TILES if count <= most)
    compiled(_fit)(blocks(total, sets), points, valid, out, total, count, warps=warps, SETS=sets, COLUMNS=columns)
    return out
