"""Every point against every box. A thread owns a box, and neighbouring threads write neighbouring bytes."""

import math

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.shape import Figure, Triple
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.points.formula import holds, region
from boxwise.runtime.primitives import cast
from boxwise.runtime.triton.compiler import Block, Float, Int, Pointer, blocks, compiled
from boxwise.spatial.gpu.boxes import read_working_row

_FEW = 48
_NARROW, _WIDE = (16, 8), (8, 128)  # the points and boxes that a program tests at a time, for few boxes and for more
_STEPS = 32


def read_region(
    boxes: Pointer, j: Block, mask: Block, FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr
) -> Figure:
    return region(read_working_row(boxes, j, mask, WIDTH, WIDE), FMT)


def read_point(points: Pointer, i: Block, mask: Block, WIDE: tl.constexpr) -> Triple:
    point = points + i * (2 + shape.SOLID)
    x, y = tl.load(point, mask, 0.0), tl.load(point + 1, mask, 0.0)
    if WIDE:
        x, y = x.to(tl.float64), y.to(tl.float64)
    z = cast(0.0, x)
    if shape.SOLID:
        z = tl.load(point + 2, mask, 0.0)
    return x, y, z


def _matrix(
    points: Pointer, boxes: Pointer, out: Pointer, rows: Int, columns: Int, margin: Float,
    FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """An `out` of int64 is no matrix: it keeps the least box of each point. Unsigned, its -1 is above all."""
    across, down = tl.cdiv(columns, COLUMNS), tl.cdiv(rows, ROWS * _STEPS)
    strip, left = tl.program_id(0) // across, tl.program_id(0) % across * COLUMNS
    image, start, j = strip // down, strip % down * (ROWS * _STEPS), left + tl.arange(0, COLUMNS)[None, :]
    figure = read_region(boxes, image * columns + j, j < columns, FMT, WIDTH, WIDE)
    for first in range(start, tl.minimum(start + ROWS * _STEPS, rows), ROWS):
        i = first + tl.arange(0, ROWS)[:, None]
        inside = holds(figure, read_point(points, image * rows + i, i < rows, WIDE), margin)
        if out.dtype.element_ty == tl.int64:
            lane = tl.min(tl.where(inside & (j < columns), tl.arange(0, COLUMNS)[None, :], COLUMNS), 1)[:, None]
            least = (out + image * rows + i).to(tl.pointer_type(tl.uint64))
            tl.atomic_min(least, (left + lane).to(tl.uint64), (i < rows) & (lane < COLUMNS), sem="relaxed")
        else:
            tl.store(out + (image * rows + i) * columns + j, inside, (i < rows) & (j < columns))


def all_pairs(
    points: Tensor, boxes: Tensor, out: Tensor, fmt: int, shape_code: int, wide: bool, margin: float
) -> Tensor:
    """Fill and return `out`: a matrix of booleans, or an index for each point, which must start as -1."""
    (*lead, rows, _), (*_, columns, width) = points.shape, boxes.shape
    deep, each = _NARROW if columns <= _FEW else _WIDE
    compiled(_matrix, (shape, SHAPES[shape_code]))(
        math.prod(lead) * blocks(rows, deep * _STEPS) * blocks(columns, each),
        points, boxes, out, rows, columns, margin, FMT=fmt, WIDTH=width, WIDE=wide, ROWS=deep, COLUMNS=each,
    )  # fmt: skip
    return out


def points_in_boxes(points: Tensor, boxes: Tensor, fmt: int, shape_code: int, wide: bool, margin: float) -> Tensor:
    """See `boxwise.ops.points.cpu.points_in_boxes`."""
    out = points.new_empty((*points.shape[:-1], boxes.shape[-2]), dtype=torch.bool)
    return all_pairs(points, boxes, out, fmt, shape_code, wide, margin)
