"""The first box that holds each point, through the hashed grid that `cpu_locate.py` describes.

That needs a sort, so the few boxes of a usual scene take the quicker way of `gpu_bins.py`, and few points are
tested against every box.
"""

import math

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.boxes import Extent, same_rows
from boxwise.geometry.shapes import QUADS, SHAPES
from boxwise.ops.points import gpu_bins
from boxwise.ops.points.formula import (
    LEVELS,
    bucket_count,
    bucket_of,
    exponents,
    footprint,
    holds,
    is_somewhere,
    level_of,
    scales_of,
)
from boxwise.ops.points.gpu import all_pairs, read_point, read_region
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Block, Float, Int, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import lowest_bit
from boxwise.spatial.gpu.boxes import read_row, write_row
from boxwise.spatial.gpu.warp import WORD

_BOXES, _KEYS, _POINTS = 128, 512, 64
_FEW_POINTS, _FEW_PAIRS = 256, 1 << 26  # up to either, testing all pairs is quicker than the grid
_FEW_BOXES = 48  # but not for so few boxes an image, which leave most of a tile idle
_QUAD_TESTS = 10  # against quads, a point counts as so many
_UNUSED = (1 << 63) - 1
# One cleared array holds these two sums, a bit for each level that has boxes, and then the heads of the buckets.
_GAPS, _SEEN, _USED = range(3)
_HEADS = _USED + LEVELS // WORD


def _tabulate(
    boxes: Pointer, figures: Pointer, grid: Pointer, total: Int, margin: Float,
    FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    item = tl.program_id(0).to(tl.int64) * _BOXES + tl.arange(0, _BOXES)
    figure = read_region(boxes, item, item < total, FMT, WIDTH, WIDE)
    write_row(figures, item, item < total, figure, 8)
    extent = footprint(figure, margin)
    across, down = exponents(extent, item)
    real = (item < total) & is_somewhere(extent)
    tl.atomic_add(grid + _GAPS, tl.sum(tl.where(real, across - down + LEVELS, 0)), sem="relaxed")
    tl.atomic_add(grid + _SEEN, tl.sum(real.to(tl.int64)), sem="relaxed")


def _stretch(grid: Pointer) -> Block:
    """The typical difference of a box's two `exponents`."""
    seen = tl.maximum(tl.load(grid + _SEEN), 1)
    return (tl.load(grid + _GAPS) + seen // 2) // seen - LEVELS


def _corner_buckets(extent: Extent, level: Block, stretch: Block, buckets: Block) -> tuple[Block, Block, Block, Block]:
    """The buckets of all the cells that an extent meets on its own level, with -1 in place of a repeat."""
    left, top, right, bottom = extent
    scales = scales_of(level, stretch, 1.0)
    a, b = bucket_of(left, top, level, scales, buckets), bucket_of(right, top, level, scales, buckets)
    c, d = bucket_of(left, bottom, level, scales, buckets), bucket_of(right, bottom, level, scales, buckets)
    return a, tl.where(b == a, -1, b), tl.where(c == a, -1, c), tl.where((d == b) | (d == c), -1, d)


def _file_boxes(
    figures: Pointer, grid: Pointer, keys: Pointer, total: Int, count: Int, buckets: Int, margin: Float
) -> None:
    item = tl.program_id(0).to(tl.int64) * _BOXES + tl.arange(0, _BOXES)
    image, j, stretch = item // count, item % count, _stretch(grid) + 0 * item
    figure, follows = read_row(figures, item, item < total, 8), (item < total) & (j > 0)
    extent = footprint(figure, margin)
    real = (
        (item < total) & is_somewhere(extent) & ~(follows & same_rows(figure, read_row(figures, item - 1, follows, 8)))
    )
    across, down = exponents(extent, item)
    level = tl.where(real, level_of(across, down, stretch), 0)
    bit = (level * 0 + 1) << level % WORD
    tl.atomic_or(
        grid + _USED + level // WORD, bit, real & (tl.load(grid + _USED + level // WORD) & bit == 0), sem="relaxed"
    )
    own = _corner_buckets(extent, level, stretch, buckets)
    for corner in tl.static_range(4):
        key = tl.where(real & (own[corner] >= 0), (image * buckets + own[corner]) * count + j, _UNUSED)
        tl.store(keys + corner * total + item, key, item < total)


def _mark_heads(keys: Pointer, grid: Pointer, length: Int, count: Int) -> None:
    place = tl.program_id(0).to(tl.int64) * _KEYS + tl.arange(0, _KEYS)
    key = tl.load(keys + place, place < length, _UNUSED)
    before, bucket = tl.load(keys + place - 1, (place > 0) & (place < length), -1), key // count
    tl.store(grid + _HEADS + bucket, place + 1, (key != _UNUSED) & (before < bucket * count))


def _search(
    points: Pointer, figures: Pointer, keys: Pointer, grid: Pointer, out: Pointer,
    total: Int, rows: Int, count: Int, buckets: Int, length: Int, margin: Float, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    i = tl.program_id(0).to(tl.int64) * _POINTS + tl.arange(0, _POINTS)
    point, image, stretch = read_point(points, i, i < total, WIDE), i // rows, _stretch(grid) + 0 * i
    best = count + 0 * i
    for word in range(LEVELS // WORD):
        used = tl.load(grid + _USED + word).to(tl.int32)
        while used != 0:
            level, used = word * WORD + lowest_bit(used) + 0 * i, used & (used - 1)
            bucket = image * buckets + bucket_of(point[0], point[1], level, scales_of(level, stretch, 1.0), buckets)
            place = tl.load(grid + _HEADS + bucket, i < total, 0) - 1
            j = tl.load(keys + place, place >= 0, _UNUSED) - bucket * count  # past the bucket, no less than `count`
            while tl.max((j < best).to(tl.int32)) != 0:
                going, place = j < best, place + 1
                inside = going & holds(read_row(figures, image * count + j, going, 8), point, margin)
                best = tl.where(inside, j, best)
                j = tl.load(keys + place, going & (place < length), _UNUSED) - bucket * count
    tl.store(out + i, tl.where(best < count, best, -1), i < total)


def locate_points(points: Tensor, boxes: Tensor, fmt: int, shape_code: int, wide: bool, margin: float) -> Tensor:
    """See `boxwise.ops.points.cpu_locate.locate_points`."""
    (*lead, rows, _), (*_, count, width) = points.shape, boxes.shape
    batch, out = math.prod(lead), empty(points, (*lead, rows), torch.int64)
    if not (batch and rows and count):
        return out.fill_(-1)
    if gpu_bins.suits(batch, rows, count):
        gpu_bins.locate(points, boxes, out, batch, rows, count, fmt, shape_code, wide, margin)
        return out
    tests = rows * _QUAD_TESTS if shape_code == QUADS else rows
    if count > _FEW_BOXES and (tests <= _FEW_POINTS or batch * tests * count <= _FEW_PAIRS):
        return all_pairs(points, boxes, out.fill_(-1), fmt, shape_code, wide, margin)
    total, buckets, of_shape = batch * count, bucket_count(count), (shape, SHAPES[shape_code])
    figures = boxes.new_empty((total, 8), dtype=torch.float64 if wide else boxes.dtype)
    grid, keys, programs = out.new_zeros(_HEADS + batch * buckets), out.new_empty(4 * total), blocks(total, _BOXES)
    compiled(_tabulate, of_shape)(programs, boxes, figures, grid, total, margin, FMT=fmt, WIDTH=width, WIDE=wide)
    compiled(_file_boxes, of_shape)(programs, figures, grid, keys, total, count, buckets, margin)
    keys = keys.sort().values
    compiled(_mark_heads)(blocks(4 * total, _KEYS), keys, grid, 4 * total, count)
    compiled(_search, of_shape)(
        blocks(batch * rows, _POINTS), points, figures, keys, grid, out,
        batch * rows, rows, count, buckets, 4 * total, margin, warps=1, WIDE=wide,
    )  # fmt: skip
    return out
