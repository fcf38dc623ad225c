"""Read and write boxes as rows."""

import triton.language as tl

from boxwise.geometry.boxes import Row, wide_row
from boxwise.runtime.primitives import cast
from boxwise.runtime.triton.compiler import Block, Int, Pointer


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
            row += (cast(0.0, first),)
    return row


def read_working_row(boxes: Pointer, i: Block, mask: Block, WIDTH: tl.constexpr, WIDE: tl.constexpr) -> Row:
    """As `read_row`, but in float64 if WIDE."""
    row = read_row(boxes, i, mask, WIDTH)
    if WIDE:
        row = wide_row(row)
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
