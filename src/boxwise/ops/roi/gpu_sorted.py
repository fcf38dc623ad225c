"""Samples in the order of their cell, which is their image and upper left pixel, for the tiles of `gpu_gather`.

A tile then finds its samples at once, however many boxes pass over it. The sort is stable, so the order of a sum is
fixed. It takes much memory, so the boxes are sorted and added in batches. It serves `roi_sample` only.
"""

from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry import sampling
from boxwise.ops.roi import formula as roi
from boxwise.ops.roi.formula import END_I, FIRST_I, FIRST_J
from boxwise.ops.roi.formula_quads import for_format
from boxwise.ops.roi.gpu_grids import Rois, plan_of, span_in_bins, weights_on
from boxwise.runtime.primitives import Real, cast
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Block, Floats, Int, Int32, Ints, Pointer, blocks, compiled

_LOCATED = 128  # samples a program
_TURNS = 2  # reads that a lane has under way
_NO_CELL = 2**31 - 1
_MOST_SAMPLES = 2**24  # of a batch
_SORT_BYTES = 40  # a sample: PyTorch keeps three copies of its cell and of its number
_BATCH_COST, _TESTS_A_SAMPLE = 50_000, 64  # the former in samples that a tile adds box by box


class Sorted(NamedTuple):
    """The samples of a batch."""

    keys: Any = None
    """Their cells, in order. Those that read no pixel come last."""
    order: Any = None
    """Their numbers, in that order."""
    length: int = 0
    resumed: int = 0
    """Whether the map holds the sums of earlier batches."""


def _locate(
    boxes: Pointer, index: Pointer, levels: Pointer, counts: Ints, heights: Ints, widths: Ints, pyramid: Floats,
    points: Pointer, keys: Pointer, queue: Pointer, first: Int, samples: Int32, rows: Int32, columns: Int32,
    WIDTH: tl.constexpr, FMT: tl.constexpr, RULE: tl.constexpr,
) -> None:  # fmt: skip
    """Find the y, the x and the cell of so many samples, from box `first` on. Also empty the queue of crowded tiles."""
    at, cells = tl.program_id(0) * _LOCATED + tl.arange(0, _LOCATED), rows * columns
    _, image, height, width, grid, span = plan_of(
        boxes, index, levels, counts, heights, widths, pyramid, rows, columns, first + at // cells, WIDTH, FMT, RULE, 1
    )
    part = span_in_bins(span, grid, at % cells, columns)
    y, x = roi.position(grid, part[FIRST_I], part[FIRST_J], FMT)
    top, upper, lower = sampling.taps(y, cast(height, y), RULE, y)
    left, near, far = sampling.taps(x, cast(width, x), RULE, x)
    live = (part[FIRST_I] < part[END_I]) & (upper + lower > 0.0) & (near + far > 0.0)
    cell = (image.to(tl.int32) * height + tl.maximum(top, 0.0).to(tl.int32)) * width + tl.maximum(left, 0.0).to(
        tl.int32
    )
    tl.store(keys + at, tl.where(live, cell, _NO_CELL), at < samples)
    tl.store(points + 2 * at, y, at < samples)
    tl.store(points + 2 * at + 1, x, at < samples)
    tl.store(queue, 0, tl.program_id(0) == 0)


def _count_below(keys: Pointer, count: Int32, wanted: Block) -> Block:
    """How many of the sorted `keys` are less than each of `wanted`."""
    below, left = tl.zeros_like(wanted), count
    while left > 1:
        middle = below + left // 2
        below, left = tl.where(tl.load(keys + middle - 1) < wanted, middle, below), left - left // 2
    return below + (tl.load(keys + below) < wanted).to(tl.int32)


def stretches_of(
    keys: Pointer, count: Int32, image: Int32, top: Int32, left: Int32, height: Int32, width: Int32,
    HIGH: tl.constexpr, WIDE: tl.constexpr,
) -> tuple[Block, Block]:  # fmt: skip
    """Where in the order each row of the cells that reach a tile starts, and where it stops."""
    row, is_end = top - 1 + tl.arange(0, 2 * HIGH)[:, None], tl.arange(0, 2)[None, :] == 1
    column = tl.where(is_end, tl.minimum(left + WIDE, width), tl.maximum(left - 1, 0))
    reaches = (row >= 0) & (row < tl.minimum(top + HIGH, height))
    return tl.split(_count_below(keys, count, tl.where(reaches, (image * height + row) * width + column, 0)))


def sum_stretches(
    points: Pointer, order: Pointer, begins: Block, ends: Block, part: Int32, parts: Int32,
    gradient: Block, live: Block, box_step: Int, cell_step: Int, cells: Int32,
    ys: Block, xs: Block, height: Real, width: Real, zero: Real,
    RULE: tl.constexpr, HIGH: tl.constexpr, LANES: tl.constexpr,
) -> Block:  # fmt: skip
    """The (pixels, channels) sums of one of so many `parts` of a tile's samples, of which LANES go side by side."""
    sums = tl.zeros((LANES, ys.shape[0], gradient.shape[1]), zero.dtype)
    lane, step = tl.arange(0, LANES)[:, None, None], LANES * _TURNS
    for row in range(HIGH + 1):
        own = tl.arange(0, 2 * HIGH) == row
        begin, end = tl.sum(tl.where(own, begins, 0)), tl.sum(tl.where(own, ends, 0))
        for first in range(begin + part * step, end, parts * step):
            samples = ()  # type: Block
            for turn in tl.static_range(_TURNS):  # all reads first, so that they wait together
                at = tl.load(order + tl.minimum(first + turn * LANES + lane, end - 1)).to(tl.uint32)
                box, cell = (at // cells.to(tl.uint32)).to(tl.int64), (at % cells.to(tl.uint32)).to(tl.int64)
                point = points + 2 * at.to(tl.int32)
                values = tl.load(gradient[None, :, :] + (box * box_step + cell * cell_step), live[None, :, :], 0.0)
                samples += ((tl.load(point), tl.load(point + 1), values),)
            for turn in tl.static_range(_TURNS):
                y, x, values = samples[turn]
                weight = weights_on(y, x, ys[None, :, :], xs[None, :, :], height, width, zero, RULE)
                weight = tl.where(first + turn * LANES + lane < end, weight, 0.0)
                weight, terms = tl.broadcast(weight, values.to(zero.dtype))
                sums = tl.where(weight != 0.0, tl.fma(weight, terms, sums), sums)
    return tl.sum(sums, 0)


def batch_size(rois: Rois, cells: int, tiles: int, room: int) -> int:
    """How many boxes to sort at once in `room` bytes; or 0, if that does not repay the launches.

    The other way, each of the `tiles` of a box's image may have to test it.
    """
    boxes, _, _, (count, images), heights, widths, _ = rois
    size = min(room // (_SORT_BYTES + 2 * boxes.itemsize), _MOST_SAMPLES) // cells
    if size <= 0 or not 0 < images * heights[0] * widths[0] < _NO_CELL:
        return 0
    repays = blocks(count, size) * _BATCH_COST < count * (cells + tiles // images // _TESTS_A_SAMPLE)
    return size if repays else 0


def sort_samples(
    rois: Rois, first: int, count: int, rows: int, columns: int, fmt: int, rule: int, queue: Tensor
) -> tuple[Tensor, Sorted]:
    """The y and x of each sample of `count` boxes from the `first` on, and their order."""
    boxes, samples = rois[0], count * rows * columns
    points, keys = empty(boxes, (samples, 2)), empty(boxes, (samples,), torch.int32)
    compiled(_locate, *for_format(fmt))(
        blocks(samples, _LOCATED), *rois, points, keys, queue, first, samples, rows, columns,
        WIDTH=boxes.shape[1], FMT=fmt, RULE=rule,
    )  # fmt: skip
    return points, Sorted(*keys.sort(stable=True), samples, int(first > 0))
