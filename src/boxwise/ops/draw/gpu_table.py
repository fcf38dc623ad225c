"""The table from which boxes are painted: a record of each box's strokes, grouped by image."""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.core.formats import WIDTHS
from boxwise.ops.draw.formula import STROKE_FIELDS, Window, outline_of, rolled, stroke_of
from boxwise.ops.draw.formula_pixels import Color, pixel_value_of, white_of
from boxwise.runtime.primitives import cast, wide
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Block, Float, Floats, Int, Int32, Pointer, blocks, compiled
from boxwise.spatial.gpu.boxes import read_row

# A record holds four float64 for each field: one for each side, corner, channel or end of the window.
X, Y, PIXEL_VALUE, WINDOW = range(4 * STROKE_FIELDS, 4 * STROKE_FIELDS + 16, 4)
RECORD = 4 * STROKE_FIELDS + 16

CELL = 4  # pixels; a box's window is kept in cells too, as four uint16
LAST_CELL = 2**16 - 2

HEAD_BYTES, _HEAD_PIECE = 2**24, 2**15
_BOXES, _INDICES, _WARPS = 64, 4096, 8
_MAX_SPLITS, _MAX_GROUPED_SPLITS = 2**15, 16


def parts(table: Pointer, total: Int) -> tuple[Pointer, Pointer, Pointer]:
    """What follows the records: each one's window in cells, each one's box, and each image's first record."""
    cells = (table + total * RECORD).to(tl.pointer_type(tl.int64))
    return cells, cells + total, cells + 2 * total


def _group(index: Pointer, order: Pointer, total: Int, image: Int) -> tuple[Int, Int]:
    """List the boxes of `image`, in their order, after those of earlier images. Return their range in `order`."""
    earlier = tl.full((_INDICES,), 0, tl.int64)
    at = total * 0
    while at < total:
        k = at + tl.arange(0, _INDICES)
        owner = tl.load(index + k, k < total, -1)
        earlier += ((owner >= 0) & (owner < image)).to(tl.int64)
        at += _INDICES
    start = tl.sum(earlier)
    stop, at = start, total * 0
    while at < total:
        k = at + tl.arange(0, _INDICES)
        mine = (tl.load(index + k, k < total, -1) == image).to(tl.int32)
        tl.store(order + stop + tl.cumsum(mine, 0) - 1, k, mine != 0)
        stop += tl.sum(mine)
        at += _INDICES
    tl.debug_barrier()
    return start, stop


def _color(colors: Pointer, palette: Floats, row: Block, mask: Block, white: Float, LEVELS: tl.constexpr) -> Color:
    """LEVELS counts the columns of `colors`, or else the numbers of `palette`."""
    color = ()  # type: Block
    for channel in tl.static_range(4):
        value = tl.zeros(row.shape, tl.float64) + white
        if colors is None:
            for entry in tl.static_range(LEVELS // 4):
                value = tl.where(row == entry, palette[4 * entry + channel], value)
        elif channel < 3 or LEVELS == 4:
            value = tl.load(colors + row * LEVELS + channel % LEVELS, mask, 0).to(tl.float64)
        color += (value,)
    return color


def _pick(values: Window, which: Block) -> Block:
    return tl.where(which < 2, tl.where(which == 0, values[0], values[1]), tl.where(which == 2, values[2], values[3]))


def _copy_head(out: Pointer, source: Pointer, piece: Int32) -> None:
    if piece < HEAD_BYTES // _HEAD_PIECE:
        byte = piece * _HEAD_PIECE + tl.arange(0, _HEAD_PIECE)
        tl.store(out.to(tl.pointer_type(tl.uint8)) + byte, tl.load(source.to(tl.pointer_type(tl.uint8)) + byte))


def _prepare(
    table: Pointer, boxes: Pointer, index: Pointer, colors: Pointer, out: Pointer, source: Pointer,
    splits: Int32, total: Int, count: Int, period: Int, shades: Int,
    height: Float, width: Float, line_width: Float, low: Float, high: Float, palette: Floats,
    FORMAT: tl.constexpr, UNITS: tl.constexpr, PIXEL_TYPE: tl.constexpr, WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr, LEVELS: tl.constexpr,
) -> None:  # fmt: skip
    if out is not None and tl.program_id(1) >= splits:
        _copy_head(out, source, (tl.program_id(1) - splits) * tl.num_programs(0) + tl.program_id(0))
        return
    cells, order, starts = parts(table, total)
    image = tl.program_id(0).to(tl.int64)
    if index is None:
        start, stop = image * count, image * count + count
    else:
        start, stop = _group(index, order, total, image)  # programs that share an image write the same values
    tl.store(starts + image, start)
    tl.store(starts + image + 1, stop)
    lane = tl.arange(0, 4 * _BOXES)
    side = lane % 4
    at = start + tl.program_id(1) * _BOXES
    while at < stop:
        slot = at + lane // 4
        mask = slot < stop
        k = slot
        if index is not None:
            k = tl.load(order + slot, mask, 0)
        row = read_row(boxes, k, mask, WIDTH)
        like = wide(row[0])
        quad, window = outline_of(row, cast(height, like), cast(width, like), FORMAT, UNITS)
        end = _pick(window, side)
        cell = tl.minimum((end.to(tl.uint32) + side // 2 * (CELL - 1)) // CELL, LAST_CELL + side // 2)
        tl.store(cells.to(tl.pointer_type(tl.uint16)) + 4 * slot + side, cell, mask)
        for turn in tl.static_range(3):
            quad = rolled(quad, side > turn)
        pixel_value = pixel_value_of(
            _color(colors, palette, k % period % shades, mask, white_of(high), LEVELS),
            CHANNELS,
            low,
            high,
            PIXEL_TYPE,
            UNITS,
        )
        fields = stroke_of(quad, line_width, FORMAT, UNITS) + (quad[0], quad[1], _pick(pixel_value, side), end)  # noqa: RUF005
        for field in tl.static_range(RECORD // 4):
            tl.store(table + slot * RECORD + 4 * field + side, fields[field], mask)
        at += splits * _BOXES


def make_table(
    boxes: Tensor, index: Tensor | None, colors: Tensor | None, total: int, shape: tuple[int, int, int, int],
    count: int, period: int, palette: list[float], numbers: list[float], options: list[int],
    head: tuple[Tensor, Tensor | None] | None,
) -> Tensor:  # fmt: skip
    """Return the table of `total` boxes on images of `shape`, which is (B, C, H, W). See `boxwise.ops.draw.cpu.paint`.

    The GPU would idle until the next launch, so it also copies the first HEAD_BYTES of `head`, which is `out` and
    its source. That much stays in the cache until it is painted.
    """
    out, source = head or (None, None)
    batch, channels, height, width = shape
    (line_width, _, low, high), (fmt, units, pixel_type) = numbers, options
    shades, levels = (len(palette) // 4, len(palette)) if colors is None else colors.shape
    splits = min(blocks(total, batch * _BOXES), _MAX_SPLITS if index is None else _MAX_GROUPED_SPLITS)
    table = empty(boxes, (total * (RECORD + 2) + batch + 1,), torch.float64)
    compiled(_prepare)(
        (batch, splits if out is None else splits + blocks(HEAD_BYTES // _HEAD_PIECE, batch)),
        table, boxes, index, colors, out, source, splits, total, count, period, shades, float(height), float(width),
        line_width, low, high, tuple(palette) if colors is None else (0.0,),
        warps=_WARPS, FORMAT=fmt, UNITS=units, PIXEL_TYPE=pixel_type, WIDTH=WIDTHS[fmt], CHANNELS=channels,
        LEVELS=levels,
    )  # fmt: skip
    return table
