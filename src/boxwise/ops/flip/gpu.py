"""Flip boxes."""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.core.formats import WIDTHS
from boxwise.ops.flip.formula import HORIZONTAL, VERTICAL, mirror_box
from boxwise.runtime.primitives import cast
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Pointer, blocks, compiled
from boxwise.spatial.gpu.boxes import read_row, write_row

_BOXES = 256


def read_image(index: Pointer, i: Block, mask: Block, count: Int, batch: Int) -> tuple[Block, Block]:
    """The image of boxes `i`, and whether it is in the batch. Without `index`, each image has `count` boxes."""
    if index is None:
        image = i // count
    else:
        image = tl.load(index + i, mask, -1)
    return image, mask & (image >= 0) & (image < batch)


def _flip_boxes(
    out: Pointer, boxes: Pointer, index: Pointer, which: Pointer, sizes: Pointer, height: Float, width: Float,
    total: Int, count: Int, batch: Int, direction: Int32, FMT: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    i = tl.program_id(0).to(tl.int64) * _BOXES + tl.arange(0, _BOXES)
    mask = i < total
    row = read_row(boxes, i, mask, WIDTH)
    image, chosen = read_image(index, i, mask, count, batch)
    if which is not None:
        chosen &= tl.load(which + image, chosen, False)
    if sizes is None:
        h, w = cast(height, row[0]), cast(width, row[0])
    else:
        h, w = cast(tl.load(sizes + 2 * image, chosen), row[0]), cast(tl.load(sizes + 2 * image + 1, chosen), row[0])
    across, down = chosen & (direction & HORIZONTAL != 0), chosen & (direction & VERTICAL != 0)
    write_row(out, i, mask, mirror_box(row, h, w, across, down, FMT), WIDTH)


def flip_boxes(
    boxes: Tensor, index: Tensor | None, which: Tensor | None, sizes: Tensor | None,
    size: list[float], count: int, batch: int, direction: int, fmt: int,
) -> Tensor:  # fmt: skip
    """See `boxwise.ops.flip.cpu.flip_boxes`."""
    total, out = boxes.numel() // WIDTHS[fmt], torch.empty_like(boxes)
    compiled(_flip_boxes)(
        blocks(total, _BOXES), out, boxes, index, which, sizes, *size, total, count, batch, direction,
        FMT=fmt, WIDTH=WIDTHS[fmt],
    )  # fmt: skip
    return out
