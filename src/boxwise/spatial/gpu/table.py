"""Figures as columns.

A table has a row for each side of the envelope and then one for each field of the figure.
"""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.boxes import Extent
from boxwise.geometry.shape import Figure
from boxwise.geometry.shapes import SHAPES
from boxwise.runtime.primitives import cast
from boxwise.runtime.triton.compiler import Block, Int, Pointer, blocks, compiled
from boxwise.spatial.gpu.boxes import read_working_row

_BOXES = 128


def read_figure(
    boxes: Pointer, i: Block, mask: Block, FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr
) -> Figure:
    return shape.read(read_working_row(boxes, i, mask, WIDTH, WIDE), FMT)


def put_envelope(table: Pointer, pitch: Int, j: Block, mask: Block, envelope: Extent) -> None:
    for side in tl.static_range(4):
        tl.store(table + side * pitch + j, envelope[side], mask)


def put_figure(table: Pointer, pitch: Int, j: Block, mask: Block, figure: Figure) -> None:
    put_envelope(table, pitch, j, mask, shape.envelope(figure))
    for field in tl.static_range(shape.FIELDS):
        tl.store(table + (4 + field) * pitch + j, figure[field], mask)


def envelope_at(table: Pointer, pitch: Int, j: Block, mask: Block) -> Extent:
    return (
        tl.load(table + j, mask, 0.0), tl.load(table + pitch + j, mask, 0.0),
        tl.load(table + 2 * pitch + j, mask, 0.0), tl.load(table + 3 * pitch + j, mask, 0.0),
    )  # fmt: skip


def figure_at(table: Pointer, pitch: Int, j: Block) -> Figure:
    """The figures in columns `j`, which must all lie in the table."""
    figure = (tl.load(table + 4 * pitch + j),)  # type: Figure
    for field in tl.static_range(1, 8):
        if field < shape.FIELDS:
            figure += (tl.load(table + (4 + field) * pitch + j),)
        else:
            figure += (cast(0.0, figure[0]),)
    return figure


def _tabulate(
    boxes: Pointer, table: Pointer, count: Int, FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr
) -> None:
    i = tl.program_id(0).to(tl.int64) * _BOXES + tl.arange(0, _BOXES)
    put_figure(table, count, i, i < count, read_figure(boxes, i, i < count, FMT, WIDTH, WIDE))


def table_room(boxes: Tensor, count: int, shape_code: int, wide: bool) -> tuple[int, torch.dtype]:
    """The part of a workspace that holds a table of `count` such boxes."""
    return (4 + SHAPES[shape_code].FIELDS) * count, torch.float64 if wide else boxes.dtype


def tabulate(table: Pointer, boxes: Tensor, count: int, fmt: int, shape_code: int, wide: bool) -> None:
    """Fill the table of (..., D) boxes, which are `count` in all."""
    kernel = compiled(_tabulate, (shape, SHAPES[shape_code]))
    kernel(blocks(count, _BOXES), boxes, table, count, FMT=fmt, WIDTH=boxes.shape[-1], WIDE=wide)
