"""Figures as columns, and the test that finds which of them a block of figures may touch.

A table has a row for each side of the envelope and then one for each field of the figure.
"""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.formulas import shape
from boxwise.formulas.boxes import Extent, wide_row
from boxwise.formulas.primitives import like
from boxwise.formulas.shape import Figure
from boxwise.formulas.shapes import SHAPES
from boxwise.gpu.compiler import Block, Int, Pointer, blocks, compiled
from boxwise.gpu.rows import read_row

WORD = 32
"""So many envelopes are tested at a time, one bit each."""

_BOXES = 128


def read_figure(
    boxes: Pointer, i: Block, mask: Block, FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr
) -> Figure:
    row = read_row(boxes, i, mask, WIDTH)
    if WIDE:
        row = wide_row(row)
    return shape.read(row, FMT)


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
            figure += (like(0.0, figure[0]),)
    return figure


def pack(flags: Block) -> Block:
    """(WORD, N) flags to N words."""
    return tl.sum(tl.where(flags, (1 << tl.arange(0, WORD))[:, None], 0), 0)


def pack_near(others: Extent, envelope: Extent) -> Block:
    """For each of a block of envelopes, a word with a bit for each of WORD others that is not `apart` from it.

    The compiler makes twice the code of four comparisons as of this one.
    """
    across = tl.maximum(others[0][:, None] - envelope[2][None, :], envelope[0][None, :] - others[2][:, None])
    down = tl.maximum(others[1][:, None] - envelope[3][None, :], envelope[1][None, :] - others[3][:, None])
    return ~pack(tl.maximum(across, down) > 0.0)


def as_word(flags: Block) -> Block:
    """WORD flags to one word."""
    return tl.sum(tl.where(flags, 1 << tl.arange(0, WORD), 0))


def near_bits(envelope: Extent, table: Pointer, pitch: Int, first: Int, end: Int) -> Block:
    """For each of a block of envelopes, a bit for each column from `first`, short of `end`, that meets it."""
    k = tl.arange(0, WORD)
    count = tl.minimum(end - first, WORD).to(tl.int32)
    others = envelope_at(table + first, pitch, k, k < count)
    return pack_near(others, envelope) & tl.where(count < WORD, (1 << count) - 1, -1)


def _tabulate(
    a: Pointer, b: Pointer, table: Pointer, a_count: Int, pitch: Int,
    A_FMT: tl.constexpr, A_WIDTH: tl.constexpr, B_FMT: tl.constexpr, B_WIDTH: tl.constexpr, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    i = tl.program_id(0).to(tl.int64) * _BOXES + tl.arange(0, _BOXES)
    if tl.program_id(0) < tl.cdiv(a_count, _BOXES):
        put_figure(table, pitch, i, i < a_count, read_figure(a, i, i < a_count, A_FMT, A_WIDTH, WIDE))
    if b is not None:
        mine = (i >= a_count) & (i < pitch)
        put_figure(table, pitch, i, mine, read_figure(b, i - a_count, mine, B_FMT, B_WIDTH, WIDE))


def new_table(boxes: Tensor, kind: int, wide: bool, columns: int) -> Tensor:
    return boxes.new_empty((4 + SHAPES[kind].FIELDS, columns), dtype=torch.float64 if wide else boxes.dtype)


def tabulate(boxes: Tensor, fmt: int, kind: int, wide: bool, more: Tensor | None = None, more_fmt: int = 0) -> Tensor:
    """The table of (..., D) boxes, followed by `more`."""
    width, more_width = boxes.shape[-1], 0 if more is None else more.shape[-1]
    count = boxes.numel() // width
    pitch = count if more is None else count + more.numel() // more_width
    table = new_table(boxes, kind, wide, pitch)
    compiled(_tabulate, (shape, SHAPES[kind]))(
        blocks(pitch, _BOXES), boxes, more, table, count, pitch,
        A_FMT=fmt, A_WIDTH=width, B_FMT=more_fmt, B_WIDTH=more_width, WIDE=wide,
    )  # fmt: skip
    return table
