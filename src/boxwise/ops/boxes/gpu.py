"""Apply a formula to each box."""

import triton.language as tl
from torch import Tensor

from boxwise.ops.boxes.rows import FORMULAS, formula, row_counts
from boxwise.runtime.primitives import cast
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Float, Floats, Int, Pointer, blocks, compiled
from boxwise.spatial.gpu.boxes import read_row, write_row

_ROWS = 128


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
        size = (cast(height, row[0]), cast(width, row[0]))
    else:
        size = (cast(tl.load(sizes + 2 * image), row[0]), cast(tl.load(sizes + 2 * image + 1), row[0]))
    out += (image * count + first) * OUT_WIDTH
    write_row(out, i, mask, formula(row, anchor, size, numbers, *OPTIONS), OUT_WIDTH)


def map_rows(
    rows: Tensor, anchors: Tensor | None, sizes: Tensor | None,
    name: str, row_width: int, width: int, size: list[float], numbers: list[float], options: list[int],
) -> Tensor:  # fmt: skip
    """See `boxwise.ops.boxes.cpu.map_rows`."""
    shape = tuple(rows.shape)
    batch, count, repeats = row_counts(shape, row_width)
    out = empty(rows, (*shape[:-1], repeats * width))
    anchor_width = own_anchors = 0
    if anchors is not None:
        anchor_width, own_anchors = anchors.shape[-1], anchors.ndim == len(shape)
    compiled(_map, (formula, FORMULAS[name]))(
        batch * blocks(count, _ROWS), rows, anchors, sizes, out,
        count, count // repeats if own_anchors and count else 0, repeats, *size, tuple(numbers),
        OPTIONS=tuple(options), WIDTH=row_width, ANCHOR_WIDTH=anchor_width, OUT_WIDTH=width,
    )  # fmt: skip
    return out
