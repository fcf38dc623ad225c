"""Read and write boxes as rows, and apply a formula to each."""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.formulas.boxes import Row
from boxwise.formulas.primitives import like
from boxwise.formulas.rows import FORMULAS, formula, row_counts
from boxwise.gpu.compiler import Block, Float, Floats, Int, Pointer, blocks, compiled

_ROWS = 128


def read_fields(first: Pointer, pitch: Int, COUNT: tl.constexpr) -> Block:
    """A tuple of COUNT numbers or blocks that lie `pitch` apart."""
    values = (tl.load(first),)  # type: Block
    for field in tl.static_range(1, COUNT):
        values += (tl.load(first + field * pitch),)
    return values


def read_row(boxes: Pointer, i: Block, mask: Block, WIDTH: tl.constexpr) -> Row:
    """Boxes `i` of a contiguous array with WIDTH columns; zeros where `mask` is false."""
    box = boxes + i * WIDTH
    first = tl.load(box, mask, 0.0)
    row = (first,)  # type: Row
    for column in tl.static_range(1, 8):
        if column < WIDTH:
            row += (tl.load(box + column, mask, 0.0),)
        else:
            row += (like(0.0, first),)
    return row


def write_row(boxes: Pointer, i: Block, mask: Block, row: Row, WIDTH: tl.constexpr) -> None:
    """Store the first WIDTH numbers of `row`. As one tile, so that neighbouring threads write neighbouring numbers."""
    if WIDTH == 1:
        tl.store(boxes + i, row[0], mask)
    else:
        even = tl.join(tl.join(row[0], row[4]), tl.join(row[2], row[6]))
        odd = tl.join(tl.join(row[1], row[5]), tl.join(row[3], row[7]))
        column = tl.arange(0, 8)[None, :]
        tile = tl.reshape(tl.join(even, odd), (i.shape[0], 8))
        tl.store(boxes + i[:, None] * WIDTH + column, tile, mask[:, None] & (column < WIDTH))


def _map(
    rows: Pointer, anchors: Pointer, sizes: Pointer, out: Pointer, count: Int, anchors_an_image: Int, repeats: Int,
    height: Float, width: Float, numbers: Floats,
    OPTIONS: tl.constexpr, WIDTH: tl.constexpr, ANCHOR_WIDTH: tl.constexpr, OUT_WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    per_image = tl.cdiv(count, _ROWS).to(tl.int32)
    image = (tl.program_id(0) // per_image).to(tl.int64)
    first, i = (tl.program_id(0) % per_image).to(tl.int64) * _ROWS, tl.arange(0, _ROWS)
    mask = i < tl.minimum(count - first, _ROWS).to(tl.int32)
    row = read_row(rows + (image * count + first) * WIDTH, i, mask, WIDTH)
    anchor = row
    if anchors is not None:
        anchors += image * anchors_an_image * ANCHOR_WIDTH
        if repeats == 1:
            anchor = read_row(anchors + first * ANCHOR_WIDTH, i, mask, ANCHOR_WIDTH)
        else:
            anchor = read_row(anchors, (first + i) // repeats, mask, ANCHOR_WIDTH)
    if sizes is None:
        size = (like(height, row[0]), like(width, row[0]))
    else:
        size = (like(tl.load(sizes + 2 * image), row[0]), like(tl.load(sizes + 2 * image + 1), row[0]))
    out += (image * count + first) * OUT_WIDTH
    write_row(out, i, mask, formula(row, anchor, size, numbers, *OPTIONS), OUT_WIDTH)


def map_rows(
    rows: Tensor, anchors: Tensor | None, sizes: Tensor | None,
    name: str, row_width: int, width: int, size: list[float], numbers: list[float], options: list[int],
) -> Tensor:  # fmt: skip
    """See `boxwise.cpu.rows.map_rows`."""
    shape = tuple(rows.shape)
    batch, count, repeats = row_counts(shape, row_width)
    out = torch.empty_like(rows) if width == row_width else rows.new_empty((*shape[:-1], repeats * width))
    anchor_width = own_anchors = 0
    if anchors is not None:
        anchor_width, own_anchors = anchors.shape[-1], anchors.ndim == len(shape)
    compiled(_map, (formula, FORMULAS[name]))(
        batch * blocks(count, _ROWS), rows, anchors, sizes, out,
        count, count // repeats if own_anchors and count else 0, repeats, *size, tuple(numbers),
        OPTIONS=tuple(options), WIDTH=row_width, ANCHOR_WIDTH=anchor_width, OUT_WIDTH=width,
    )  # fmt: skip
    return out
