"""Overlap of every pair, and of boxes that are paired already."""

import math

import triton.language as tl
from torch import Tensor

from boxwise.formulas import shape
from boxwise.formulas.overlap import GIOU, overlap, ratio
from boxwise.formulas.shapes import SHAPES
from boxwise.gpu.compiler import Int, Int32, Pointer, blocks, compiled
from boxwise.gpu.primitives import count_bits, lowest_bit
from boxwise.gpu.table import WORD, envelope_at, figure_at, near_bits, read_figure, tabulate

_COLUMNS = 128
_NEAR_COLUMNS = 64  # one warp, so that threads wait only for their neighbours
_ONE_LAUNCH_PAIRS = 1 << 20  # up to here, the launches that make tables cost more than they save
_DENSE_FROM = 24  # near rows of a word, from which it is quicker to take them all


def _place(rows: Int, columns: Int, depth: Int32, COLUMNS: tl.constexpr) -> tuple[Int, Int, Int]:
    """This program's image, first row and first column, for tiles `depth` rows deep."""
    wide, deep = tl.cdiv(columns, COLUMNS).to(tl.int32), tl.cdiv(rows, depth).to(tl.int32)
    strip = tl.program_id(0) // wide
    first_column = (tl.program_id(0) % wide).to(tl.int64) * COLUMNS
    return (strip // deep).to(tl.int64), (strip % deep).to(tl.int64) * depth, first_column


def _every_pair(
    a: Pointer, b: Pointer, out: Pointer, rows: Int, columns: Int, depth: Int32,
    A_FMT: tl.constexpr, A_WIDTH: tl.constexpr, B_FMT: tl.constexpr, B_WIDTH: tl.constexpr,
    WIDE: tl.constexpr, MODE: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    image, first, j = _place(rows, columns, depth, COLUMNS)
    j += tl.arange(0, COLUMNS)
    column = read_figure(b, image * columns + j, j < columns, B_FMT, B_WIDTH, WIDE)
    for i in range(image * rows + first, image * rows + tl.minimum(first + depth, rows)):
        row = read_figure(a, i, first < rows, A_FMT, A_WIDTH, WIDE)
        tl.store(out + i * columns + j, overlap(row, column, MODE), j < columns)


def _near_pairs(
    table: Pointer, out: Pointer, pitch: Int, first_b: Int, rows: Int, columns: Int,
    MODE: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Each thread owns a column, notes its near rows as the bits of a word, and visits only those."""
    image, first, j = _place(rows, columns, WORD, COLUMNS)
    j += tl.arange(0, COLUMNS)
    mine = j < columns
    depth = tl.minimum(rows - first, WORD).to(tl.int32)
    a, b = table + (image * rows + first), table + (first_b + image * columns)
    out += (image * rows + first) * columns + j
    bits = tl.where(mine, near_bits(envelope_at(b, pitch, j, mine), a, pitch, 0, depth), 0)
    most = tl.max(count_bits(bits))
    if most < tl.minimum(_DENSE_FROM, depth):
        zeros = out
        for _ in range(depth):
            tl.store(zeros, 0.0, mine)
            zeros += columns
        tl.debug_barrier()
        if most > 0:
            column = figure_at(b, pitch, tl.minimum(j, columns - 1))
            for _ in range(most):
                k = tl.maximum(lowest_bit(bits), 0)
                tl.store(out + k * columns, ratio(figure_at(a, pitch, k), column, MODE), bits != 0)
                bits &= bits - 1
    else:
        column = figure_at(b, pitch, tl.minimum(j, columns - 1))
        for i in range(depth):
            tl.store(out, ratio(figure_at(a, pitch, i), column, MODE), mine)
            out += columns


def iou_matrix(a: Tensor, b: Tensor, a_fmt: int, b_fmt: int, kind: int, wide: bool, mode: int) -> Tensor:
    """See `boxwise.cpu.overlap.iou_matrix`."""
    (*lead, rows, a_width), (*_, columns, b_width) = a.shape, b.shape
    batch, out = math.prod(lead), a.new_empty((*lead, rows, columns))
    strips, small = batch * blocks(columns, _COLUMNS), batch * rows * columns <= _ONE_LAUNCH_PAIRS
    if small or mode >= GIOU or not SHAPES[kind].WORTH_SKIPPING:
        depth = 1 if small else 16
        compiled(_every_pair, (shape, SHAPES[kind]))(
            strips * blocks(rows, depth), a, b, out, rows, columns, depth,
            A_FMT=a_fmt, A_WIDTH=a_width, B_FMT=b_fmt, B_WIDTH=b_width, WIDE=wide, MODE=mode, COLUMNS=_COLUMNS,
        )  # fmt: skip
    else:
        each = _NEAR_COLUMNS // 2 if wide else _NEAR_COLUMNS  # two float64 columns a thread would spill
        compiled(_near_pairs, (shape, SHAPES[kind]))(
            batch * blocks(columns, each) * blocks(rows, WORD),
            tabulate(a, a_fmt, kind, wide, b, b_fmt), out,
            batch * (rows + columns), batch * rows, rows, columns, warps=1, MODE=mode, COLUMNS=each,
        )  # fmt: skip
    return out


def _paired(
    a: Pointer, b: Pointer, out: Pointer, count: Int,
    A_FMT: tl.constexpr, A_WIDTH: tl.constexpr, B_FMT: tl.constexpr, B_WIDTH: tl.constexpr,
    WIDE: tl.constexpr, MODE: tl.constexpr,
) -> None:  # fmt: skip
    i = tl.program_id(0).to(tl.int64) * _COLUMNS + tl.arange(0, _COLUMNS)
    first, second = (
        read_figure(a, i, i < count, A_FMT, A_WIDTH, WIDE),
        read_figure(b, i, i < count, B_FMT, B_WIDTH, WIDE),
    )
    tl.store(out + i, overlap(first, second, MODE), i < count)


def iou_paired(a: Tensor, b: Tensor, a_fmt: int, b_fmt: int, kind: int, wide: bool, mode: int) -> Tensor:
    """See `boxwise.cpu.overlap.iou_paired`."""
    *lead, a_width = a.shape
    count, out = math.prod(lead), a.new_empty(lead)
    compiled(_paired, (shape, SHAPES[kind]))(
        blocks(count, _COLUMNS), a, b, out, count,
        A_FMT=a_fmt, A_WIDTH=a_width, B_FMT=b_fmt, B_WIDTH=b.shape[-1], WIDE=wide, MODE=mode,
    )  # fmt: skip
    return out
