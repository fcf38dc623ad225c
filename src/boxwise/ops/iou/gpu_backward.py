"""The backward pass of overlap. One program sums each row, so the result has the same bits on every run."""

import triton.language as tl
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.boxes import wide_row, zero_row
from boxwise.geometry.overlap import apart, is_local
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.iou.formula import add_gradient
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Int, Pointer, blocks, compiled
from boxwise.spatial.gpu.boxes import read_row
from boxwise.spatial.gpu.table import read_figure

_PAIRS = 128


def _sum_rows(
    weights: Pointer, a: Pointer, b: Pointer, out: Pointer, count: Int, rows: Int, columns: Int,
    image_step: Int, row_step: Int, column_step: Int,
    A_FMT: tl.constexpr, A_WIDTH: tl.constexpr, B_FMT: tl.constexpr, B_WIDTH: tl.constexpr,
    WIDE: tl.constexpr, MODE: tl.constexpr, LOCAL: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    item = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    image, lanes = item // rows, tl.arange(0, COLUMNS)[None, :]
    weights += image * image_step + (item - image * rows) * row_step
    row = read_row(a, item, item < count, A_WIDTH)
    if WIDE:
        row = wide_row(row)
    figure, total = shape.read(row, A_FMT), zero_row(row[0] + 0 * lanes)
    for first in range(0, columns, COLUMNS):
        j = first + lanes
        mine = (item < count) & (j < columns)
        weight = tl.load(weights + j * column_step, mine, 0.0)
        other = read_figure(b, image * columns + j, mine, B_FMT, B_WIDTH, WIDE)
        if LOCAL:
            weight = tl.where(apart(shape.envelope(figure), shape.envelope(other)), 0.0, weight)
        if tl.max((weight != 0.0).to(tl.int32)) != 0:
            total = add_gradient(total, weight, row, A_FMT, figure, other, MODE)
    for column in tl.static_range(A_WIDTH):
        tl.store(out + item * A_WIDTH + column, tl.sum(total[column], 1, keep_dims=True), item < count)


def iou_gradient(
    weights: Tensor, a: Tensor, b: Tensor, a_fmt: int, b_fmt: int, shape_code: int, wide: bool, mode: int
) -> Tensor:
    """See `boxwise.ops.iou.cpu_backward.iou_gradient`."""
    (batch, rows, columns), a_width = weights.shape, a.shape[2]
    out, deep = empty(a, (batch, rows, a_width)), _PAIRS if columns < _PAIRS // 4 else 1
    compiled(_sum_rows, (shape, SHAPES[shape_code]))(
        blocks(batch * rows, deep), weights, a, b, out, batch * rows, rows, columns, *weights.stride(),
        A_FMT=a_fmt, A_WIDTH=a_width, B_FMT=b_fmt, B_WIDTH=b.shape[2], WIDE=wide, MODE=mode,
        LOCAL=is_local(mode), ROWS=deep, COLUMNS=_PAIRS // deep,
    )  # fmt: skip
    return out
