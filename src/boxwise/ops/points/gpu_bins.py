"""The first of up to 1,024 boxes that holds each point, in two launches.

Each axis is cut into bins of about a third of the typical box, which repeat without end. A bin has a bit for each box
that reaches into it. A point tests only the boxes that have a bit in both of its bins, in their order.
"""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.points.formula import cell_of, exponents, footprint, holds, is_somewhere, scale_of
from boxwise.ops.points.gpu import read_point, read_region
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import lowest_bit
from boxwise.runtime.triton.workspace import workspace
from boxwise.spatial.gpu.boxes import read_row, write_row
from boxwise.spatial.gpu.warp import WORD, as_words

_BINS = 256
_LINE = 16  # words that are read together
_HEADER = 16  # words of an image's bins, of which the first two are the exponents of their sides
_FINER = 2  # a bin is a cell that would hold the typical box, halved so many times
_DOT = 16  # the exponent of a box with no size, such as padding, is less than this
_SAMPLE, _POINTS = 128, 64
_SMALL_BATCH, _MANY_POINTS = 256, 2048  # the bins of an image take the memory of so many points' results


def suits(batch: int, rows: int, count: int) -> bool:
    return count <= WORD * WORD and (batch <= _SMALL_BATCH or rows >= _MANY_POINTS)


def _mark(words: Pointer, pitch: Int32, low: Block, high: Block, real: Block, exponent: Block) -> None:
    """Write one word of each bin of an axis."""
    scale, place = scale_of(exponent), tl.arange(0, _BINS)
    first, last = cell_of(low, scale, exponent), cell_of(high, scale, exponent)
    reach = tl.where(real, tl.minimum(last - first, _BINS), -1).to(tl.int32)
    steps = (place[:, None] - (first & (_BINS - 1)).to(tl.int32)[None, :]) & (_BINS - 1)
    tl.store(words + place * pitch, as_words(steps <= reach[None, :], 1))


def _fill(
    boxes: Pointer, figures: Pointer, bins: Pointer, count: Int32, pitch: Int32, margin: Float,
    FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    """A program has a word of boxes. All those of an image take the same sample of it, for the sides of the bins."""
    image, word = (tl.program_id(0) // pitch).to(tl.int64), tl.program_id(0) % pitch
    bins += image * (_HEADER + 2 * _BINS * pitch)
    sample = image * count + tl.arange(0, _SAMPLE) * count // _SAMPLE
    extent = footprint(read_region(boxes, sample, sample >= 0, FMT, WIDTH, WIDE), margin)
    across, down = exponents(extent, sample)
    real = is_somewhere(extent) & (across > _DOT) & (down > _DOT)
    seen = tl.maximum(tl.sum(real.to(tl.int64)), 1)
    wide_bins = (tl.sum(tl.where(real, across, 0)) + seen // 2) // seen - _FINER
    high_bins = (tl.sum(tl.where(real, down, 0)) + seen // 2) // seen - _FINER
    tl.store(bins + tl.arange(0, 2), tl.where(tl.arange(0, 2) == 0, wide_bins, high_bins), word == 0)

    j = word * WORD + tl.arange(0, WORD)
    figure = read_region(boxes, image * count + j, j < count, FMT, WIDTH, WIDE)
    write_row(figures, image * count + j, j < count, figure, 8)
    own = footprint(figure, margin)
    filed = (j < count) & is_somewhere(own)
    _mark(bins + _HEADER + word, pitch, own[0], own[2], filed, wide_bins)
    _mark(bins + _HEADER + _BINS * pitch + word, pitch, own[1], own[3], filed, high_bins)


def _bin_of(at: Block, exponent: Block) -> Block:
    return (cell_of(at, scale_of(exponent), exponent) & (_BINS - 1)).to(tl.int32)


def _search(
    points: Pointer, figures: Pointer, bins: Pointer, out: Pointer, rows: Int, count: Int32, margin: Float,
    WIDE: tl.constexpr, PITCH: tl.constexpr,
) -> None:  # fmt: skip
    programs = tl.cdiv(rows, _POINTS).to(tl.int32)
    image = (tl.program_id(0) // programs).to(tl.int64)
    i = (tl.program_id(0) % programs).to(tl.int64) * _POINTS + tl.arange(0, _POINTS)
    bins, figures = bins + image * (_HEADER + 2 * _BINS * PITCH), figures + image * count * 8
    point = read_point(points, image * rows + i, i < rows, WIDE)
    column = _HEADER + _bin_of(point[0], tl.load(bins).to(tl.int64)) * PITCH
    row = _HEADER + (_BINS + _bin_of(point[1], tl.load(bins + 1).to(tl.int64))) * PITCH
    every = tl.arange(0, PITCH)[None, :]
    both = tl.load(bins + column[:, None] + every) & tl.load(bins + row[:, None] + every)
    words = tl.where(i < rows, tl.sum(tl.where(both != 0, 1 << every, 0), 1), 0)  # a bit for each that is not empty
    word, bits, found = words * 0, words * 0, words * 0 - 1
    while tl.max(((words | bits) != 0).to(tl.int32)) != 0:
        onward = (bits == 0) & (words != 0)
        word, words = tl.where(onward, lowest_bit(words), word), tl.where(onward, words & (words - 1), words)
        bits |= tl.load(bins + column + word, onward, 0) & tl.load(bins + row + word, onward, 0)
        j = word * WORD + lowest_bit(bits)
        inside = (bits != 0) & holds(read_row(figures, j, bits != 0, 8), point, margin)
        found = tl.where(inside, j, found)
        words, bits = tl.where(inside, 0, words), tl.where(inside, 0, bits & (bits - 1))
    tl.store(out + image * rows + i, found, i < rows)


def locate(
    points: Tensor, boxes: Tensor, out: Tensor, batch: int, rows: int, count: int,
    fmt: int, shape_code: int, wide: bool, margin: float,
) -> None:  # fmt: skip
    pitch, of_shape = _LINE if count <= _LINE * WORD else WORD, (shape, SHAPES[shape_code])
    dtype, words = torch.float64 if wide else boxes.dtype, _HEADER + 2 * _BINS * pitch
    figures, bins = workspace(boxes, (batch * count * 8, dtype), (batch * words, torch.int32))
    compiled(_fill, of_shape)(
        batch * pitch, boxes, figures, bins, count, pitch, margin, FMT=fmt, WIDTH=boxes.shape[-1], WIDE=wide
    )
    compiled(_search, of_shape)(
        batch * blocks(rows, _POINTS), points, figures, bins, out, rows, count, margin,
        warps=1, WIDE=wide, PITCH=pitch,
    )  # fmt: skip
