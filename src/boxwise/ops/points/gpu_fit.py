"""The least rectangle around each set of points, by gift wrapping, which needs no sort.

One pass over a set finds the next corner of its hull, and measures the rectangle along the edge that led to the last.
The walk goes along the side of least y with x rising, then along the other with x falling. So it always ends.
A few large sets would leave the card idle for as many passes as they have corners. So their hulls are cut into arcs,
at evenly spread directions; a program walks each arc, and a second launch chooses among their rectangles.
"""

import math
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry.boxes import INFINITY, NAN, Extent
from boxwise.ops.points.formula_fit import direction, fitted, is_smaller, turned
from boxwise.runtime.triton.compiler import Block, Int, Int32, Pointer, blocks, compiled
from boxwise.runtime.triton.workspace import workspace

Sets = Any
"""The first point and the first flag of each set of a program, whether that set exists, and its count of points."""

_TILES = (16, (32, 1, 1)), (128, (1, 32, 1)), (2048, (1, 256, 4)), (math.inf, (1, 2048, 16))
"""For up to so many points a set: the sets of a program, the points that it takes of each at a time, and its warps."""
_LARGE = 32  # points, beyond which a set repays a second launch
_ARCS = 256  # of all the sets of a call, if their hulls are cut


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


def _corner(points: Pointer, valid: Pointer, sets: Sets, sign: Block, far: Block, tilt: Block) -> tuple[Block, Block]:
    """Of the points times `sign`, a corner of the side of least y: from the leftmost to the rightmost, by `tilt`.

    That runs from −1 to 1. On ties the least x wins, and then the least y. If any point is not finite, x is −∞.
    """
    lowest, best_x, best_y = far, far, far
    for start in range(0, sets[2], far.shape[1]):
        x, y, real = _read(points, valid, sets, start + tl.arange(0, far.shape[1])[None, :])
        finite, x, y = x * 0.0 + y * 0.0 == 0.0, sign * x, sign * y
        height = tl.where(finite, turned(x, y, 0.5 - 0.5 * tilt * tilt, tilt)[1], -INFINITY)
        x = tl.where(finite, x, -INFINITY)
        better = real & ((height < lowest) | ((height == lowest) & _earlier(x, y, best_x, best_y)))
        lowest = tl.where(better, height, lowest)
        best_x, best_y = tl.where(better, x, best_x), tl.where(better, y, best_y)
    best_x = tl.where(lowest == _least(lowest), best_x, INFINITY)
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
    points: Pointer, valid: Pointer, out: Pointer, areas: Pointer, total: Int, count: Int, arcs: Int32,
    SETS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """With `areas`, a program has one arc, and a row of `out` for it. Without, it has both of two arcs."""
    row = tl.program_id(0).to(tl.int64) * SETS + tl.arange(0, SETS)[:, None]
    item = row if areas is None else row // arcs
    sets, far = (item * count, item < total, count), tl.full((SETS, COLUMNS), INFINITY, tl.float64)
    zero = tl.zeros((SETS, 1), tl.float64)
    origin = _corner(points, valid, sets, zero + 1.0, far, zero - 1.0)
    sound = tl.abs(origin[0]) < INFINITY
    best, best_cos, best_sin, left, top, right, bottom = zero + INFINITY, zero + 1.0, zero, zero, zero, zero, zero
    for turn in range(2 if areas is None else 1):
        arc, per_side = turn if areas is None else row % arcs, arcs // 2
        sign, place = zero + (1 - 2 * (arc // per_side)), zero + arc % per_side
        x, y = _corner(points, valid, sets, sign, far, 2.0 * place / (zero + per_side) - 1.0)
        end = zero + INFINITY
        if areas is not None:
            end, _ = _corner(points, valid, sets, sign, far, 2.0 * (place + 1.0) / (zero + per_side) - 1.0)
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
            going &= (next_x > x) & (x < end)
            x, y = next_x, next_y
    like = tl.zeros((SETS, 1), out.dtype.element_ty)
    frame = fitted(origin[0], origin[1], best_cos, best_sin, (left, top, right, bottom), like)
    for column in tl.static_range(5):
        value = tl.where(sound, frame[column], tl.where(origin[0] > 0.0, zero, NAN))
        tl.store(out + row * 5 + column, value, item < total)
    if areas is not None:
        tl.store(areas + row, best, item < total)


def _choose(boxes: Pointer, areas: Pointer, out: Pointer, arcs: Int32) -> None:
    """Take the box of a set's first arc than which none is smaller."""
    item, arc, column = tl.program_id(0), tl.arange(0, _ARCS), tl.arange(0, 8)
    own = tl.load(areas + item * arcs + arc, arc < arcs, INFINITY)
    first = tl.min(tl.where(is_smaller(tl.min(own), own), arcs - 1, arc))
    tl.store(out + item * 5 + column, tl.load(boxes + (item * arcs + first) * 5 + column, column < 5), column < 5)


def min_area_box(points: Tensor, valid: Tensor | None) -> Tensor:
    """See `boxwise.ops.points.cpu_fit.min_area_box`."""
    *lead, count, _ = points.shape
    total, out = math.prod(lead), points.new_empty((*lead, 5))
    if not count:
        return out.zero_()
    sets, columns, warps = next(tile for most, tile in _TILES if count <= most)
    tile = {"warps": warps, "SETS": sets, "COLUMNS": columns}
    if count <= _LARGE or not 0 < 4 * total <= _ARCS:
        compiled(_fit)(blocks(total, sets), points, valid, out, None, total, count, 2, **tile)
        return out
    arcs = _ARCS // total // 2 * 2
    boxes, areas = workspace(points, (total * arcs * 5, points.dtype), (total * arcs, torch.float64))
    compiled(_fit)(blocks(total * arcs, sets), points, valid, boxes, areas, total, count, arcs, **tile)
    compiled(_choose)(total, boxes, areas, out, arcs, warps=1)
    return out
