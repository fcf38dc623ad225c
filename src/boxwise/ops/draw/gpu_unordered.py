"""Paint very many outlines at once.

They are opaque, so they need no order: each box claims its pixels, and a pixel takes the colour of the last box.
"""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.ops.draw.formula_pixels import stored
from boxwise.ops.draw.gpu_box import paint_outline, window_of
from boxwise.ops.draw.gpu_table import PIXEL_VALUE, RECORD
from boxwise.runtime.triton.compiler import Int, Int32, Pointer, blocks, compiled

_RESOLVED = 512


def _claim(owners: Pointer, table: Pointer, index: Pointer, count: Int, batch: Int, height: Int, width: Int) -> None:
    """Late boxes go first, so that most of the others need only look."""
    k = tl.num_programs(0) - 1 - tl.program_id(0)
    if index is None:
        image = k // count
    else:
        image = tl.load(index + k)
    if (image >= 0) & (image < batch):
        record = table + k.to(tl.int64) * RECORD
        paint_outline(owners + image * height * width, (0, width, 1), record, window_of(record), (k + 1,), True)


def _resolve(
    out: Pointer, owners: Pointer, table: Pointer, height: Int32, width: Int32,
    image_step: Int, channel_step: Int, row_step: Int, column_step: Int,
    CHANNELS: tl.constexpr, PIXEL_TYPE: tl.constexpr,
) -> None:  # fmt: skip
    across = tl.cdiv(width, _RESOLVED)
    row, x = tl.program_id(0) // across, tl.program_id(0) % across * _RESOLVED + tl.arange(0, _RESOLVED)
    k = tl.load(owners + row.to(tl.int64) * width + x, x < width, 0).to(tl.int64) - 1
    pixel = out + row // height * image_step + row % height * row_step + x * column_step
    for channel in tl.static_range(CHANNELS):
        pixel_value = tl.load(table + k * RECORD + PIXEL_VALUE + channel, k >= 0, 0.0)
        tl.store(pixel + channel * channel_step, stored(pixel_value, PIXEL_TYPE), k >= 0)


def paint_unordered(
    out: Tensor, table: Tensor, index: Tensor | None, total: int, count: int,
    shape: tuple[int, int, int, int], steps: tuple[int, int, int, int], pixel_type: int,
) -> None:  # fmt: skip
    """Paint from a table whose record k is that of box k. `shape` and `steps` are those of `out`, as (B, C, H, W)."""
    batch, channels, height, width = shape
    owners = out.new_zeros(batch * height * width, dtype=torch.int32)
    compiled(_claim)(total, owners, table, index, count, batch, height, width, warps=1)
    programs = batch * height * blocks(width, _RESOLVED)
    compiled(_resolve)(programs, out, owners, table, height, width, *steps, CHANNELS=channels, PIXEL_TYPE=pixel_type)
