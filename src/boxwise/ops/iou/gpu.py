"""Overlap of every pair, and of boxes that are paired already."""

import math

import torch
import triton.language as tl
from torch import Tensor

from boxwise.core.memory import NO_MATRIX
from boxwise.geometry import shape
from boxwise.geometry.overlap import PROBIOU, is_local, overlap
from boxwise.geometry.probiou import gaussian, gaussian_probiou
from boxwise.geometry.shapes import SHAPES, UPRIGHT
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Int, Int32, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import count_bits, lowest_bit
from boxwise.spatial.gpu.table import read_figure
from boxwise.spatial.gpu.warp import WORD, last_first, near_rows, picked

_PAIRS = 128
_PROGRAMS = 2048  # a small matrix is cut into shallow tiles, so as to have this many
_DENSE_FROM = 29  # near rows of a tile, from which it is quicker to take them all


def _matrix(
    a: Pointer, b: Pointer, out: Pointer, rows: Int, columns: Int, depth: Int32,
    A_FMT: tl.constexpr, A_WIDTH: tl.constexpr, B_FMT: tl.constexpr, B_WIDTH: tl.constexpr,
    WIDE: tl.constexpr, MODE: tl.constexpr, LOCAL: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """One warp has a tile of at most WORD rows. A thread owns columns, and visits only the rows near them."""
    across, down = tl.cdiv(columns, COLUMNS).to(tl.int32), tl.cdiv(rows, depth).to(tl.int32)
    strip, first = tl.program_id(0) // down, (tl.program_id(0) % down).to(tl.int64) * depth
    image = (strip // across).to(tl.int64)
    j = last_first(strip, across) * COLUMNS + tl.arange(0, COLUMNS)
    depth, i, mine = tl.minimum(rows - first, depth).to(tl.int32), tl.arange(0, WORD), j < columns
    row = read_figure(a, image * rows + first + i, i < depth, A_FMT, A_WIDTH, WIDE)
    column = read_figure(b, image * columns + j, mine, B_FMT, B_WIDTH, WIDE)
    out += (image * rows + first) * columns + j
    if shape.WORTH_SKIPPING and LOCAL:
        bits = tl.where(mine, near_rows(shape.envelope(row), shape.envelope(column), depth), 0)
        most = tl.max(count_bits(bits))
        if most < tl.minimum(_DENSE_FROM, depth):
            zeros = out
            for _ in range(depth):
                tl.store(zeros, 0.0, mine)
                zeros += columns
            tl.debug_barrier()
            for _ in range(most):
                k = tl.maximum(lowest_bit(bits), 0)
                tl.store(out + k * columns, overlap(picked(row, k, shape.FIELDS), column, MODE), bits != 0)
                bits &= bits - 1
            depth -= depth  # no row is left for the loop below
    if MODE == PROBIOU:
        of_rows, of_column = gaussian(row), gaussian(column)
    for each in range(depth):
        at = tl.full((1,), each, tl.int32)
        figure = picked(row, at, shape.FIELDS)
        if MODE == PROBIOU:
            value = gaussian_probiou(shape.offset(figure, column), picked(of_rows, at, 8), of_column)
        else:
            value = overlap(figure, column, MODE)
        tl.store(out, value, mine)
        out += columns


def iou_matrix(a: Tensor, b: Tensor, a_fmt: int, b_fmt: int, shape_code: int, wide: bool, mode: int) -> Tensor:
    """See `boxwise.ops.iou.cpu.iou_matrix`."""
    (*lead, rows, a_width), (*_, columns, b_width) = a.shape, b.shape
    try:
        out, kernel = empty(a, (*lead, rows, columns)), compiled(_matrix, (shape, SHAPES[shape_code]))
    except torch.OutOfMemoryError as error:
        raise torch.OutOfMemoryError(f"No room for the IoU matrix. {NO_MATRIX} {error}") from None
    # As many columns a thread as its registers hold.
    each = WORD if wide or a.dtype is torch.float64 else 4 * WORD if shape_code == UPRIGHT else 2 * WORD
    strips = math.prod(lead) * blocks(columns, each)
    depth = min(strips * rows // _PROGRAMS + 1, WORD)
    kernel(
        strips * blocks(rows, depth), a, b, out, rows, columns, depth,
        warps=1, A_FMT=a_fmt, A_WIDTH=a_width, B_FMT=b_fmt, B_WIDTH=b_width, WIDE=wide,
        MODE=mode, LOCAL=is_local(mode), COLUMNS=each,
    )  # fmt: skip
    return out


def _paired(
    a: Pointer, b: Pointer, out: Pointer, count: Int,
    A_FMT: tl.constexpr, A_WIDTH: tl.constexpr, B_FMT: tl.constexpr, B_WIDTH: tl.constexpr,
    WIDE: tl.constexpr, MODE: tl.constexpr,
) -> None:  # fmt: skip
    i = tl.program_id(0).to(tl.int64) * _PAIRS + tl.arange(0, _PAIRS)
    first = read_figure(a, i, i < count, A_FMT, A_WIDTH, WIDE)
    second = read_figure(b, i, i < count, B_FMT, B_WIDTH, WIDE)
    tl.store(out + i, overlap(first, second, MODE), i < count)


def iou_paired(a: Tensor, b: Tensor, a_fmt: int, b_fmt: int, shape_code: int, wide: bool, mode: int) -> Tensor:
    """See `boxwise.ops.iou.cpu.iou_paired`."""
    *lead, a_width = a.shape
    count, out = math.prod(lead), empty(a, tuple(lead))
    compiled(_paired, (shape, SHAPES[shape_code]))(
        blocks(count, _PAIRS), a, b, out, count,
        A_FMT=a_fmt, A_WIDTH=a_width, B_FMT=b_fmt, B_WIDTH=b.shape[-1], WIDE=wide, MODE=mode,
    )  # fmt: skip
    return out
