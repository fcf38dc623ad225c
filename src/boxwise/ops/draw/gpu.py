"""Paint boxes tile by tile.

Outlines touch few pixels but many memory sectors, so painting after a copy would cost nearly a second copy. Instead
each program copies one tile and paints its boxes, in order, while that tile is still in the cache.
"""

import triton.language as tl
from torch import Tensor

from boxwise.core.formats import WIDTHS
from boxwise.core.images import in_plane_order
from boxwise.ops.draw.formula_pixels import stored
from boxwise.ops.draw.gpu_box import paint_interior, paint_outline, window_of
from boxwise.ops.draw.gpu_table import CELL, HEAD_BYTES, LAST_CELL, PIXEL_VALUE, RECORD, make_table, parts
from boxwise.ops.draw.gpu_unordered import paint_unordered
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Ints, Pointer, blocks, compiled

# Rows, and bytes of each channel. Fills do best in small tiles, and ragged rows with few ends.
_TILE, _FILLED_TILE, _RAGGED_TILE = (16, 128), (8, 128), (4, 512)
_CHANNEL, _ROW = range(2)  # of the steps
_CANDIDATES = 128
_VECTOR_BYTES = 16
# Painting as a crowd costs as much as so many boxes on one tile, and one more for each so many pixels.
_UNORDERED_BOXES, _UNORDERED_PIXELS = 512, 2**15


def _line(
    origin: Int, steps: Ints, columns: Int32, part: Int32,
    CHANNELS: tl.constexpr, COLUMNS: tl.constexpr, PLANAR: tl.constexpr,
) -> tuple[Int, Int32]:  # fmt: skip
    """The start and length of one of the CHANNELS lines that make up a tile's first row, in either layout."""
    if PLANAR:
        line = origin + part * steps[_CHANNEL], columns
    else:
        line = origin + part * COLUMNS, tl.minimum(columns * CHANNELS - part * COLUMNS, COLUMNS)
    return line


def _copy_tile(
    out: Pointer, source: Pointer, origin: Int, steps: Ints, rows: Int32, columns: Int32,
    CHANNELS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, PLANAR: tl.constexpr, RAGGED: tl.constexpr,
) -> None:  # fmt: skip
    """Copy in aligned vectors. RAGGED lines have ends that are none, and those go element by element."""
    VECTOR: tl.constexpr = 8 * _VECTOR_BYTES // out.dtype.element_ty.primitive_bitwidth
    y, x = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    lines = ()  # type: Block
    for part in tl.static_range(CHANNELS):
        start, length = _line(origin, steps, columns, part, CHANNELS, COLUMNS, PLANAR)
        if RAGGED:
            start += y * steps[_ROW]
            head = -start.to(tl.int32) & (VECTOR - 1)
            at, length = (start + head) // VECTOR * VECTOR + x, length - head
        else:  # rounding what is already a multiple of VECTOR lets the compiler see that it is
            at = start // VECTOR * VECTOR + y * (steps[_ROW] // VECTOR * VECTOR) + x
        mask = (y < rows) & (x < length // VECTOR * VECTOR)
        lines += ((at, mask, tl.load(source + at, mask)),)
    for part in tl.static_range(CHANNELS):
        places, wanted, values = lines[part]
        tl.store(out + places, values, wanted)
    if RAGGED:
        lane = tl.arange(0, ROWS * VECTOR)
        for turn in range(tl.where(columns < COLUMNS, 2, 1) * CHANNELS):  # the ends of a whole line make one vector
            first, count = _line(origin, steps, columns, turn % CHANNELS, CHANNELS, COLUMNS, PLANAR)
            line = first + lane // VECTOR * steps[_ROW]
            skip, k = -line.to(tl.int32) & (VECTOR - 1), lane % VECTOR + turn // CHANNELS * VECTOR
            k = tl.where(k < skip, k, k + (tl.maximum(count - skip, 0) & -VECTOR))
            inside = (lane // VECTOR < rows) & (k < count)
            tl.store(out + line + k, tl.load(source + line + k, inside), inside)


def _waiting(
    cells: Pointer, at: Int, stop: Int, left: Int32, top: Int32, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> Block:
    """For each record from `at` on, its distance from there if its box may touch the tile, and else _CANDIDATES."""
    lane = tl.arange(0, _CANDIDATES)
    ends = tl.load(cells + at + lane, lane < stop - at, 0)
    first, last = ends.to(tl.uint32), (ends >> 32).to(tl.uint32)
    x, y = tl.minimum(left // CELL, LAST_CELL), tl.minimum(top // CELL, LAST_CELL)
    near = (first & 0xFFFF < x + COLUMNS // CELL) & (first >> 16 < y + ROWS // CELL)
    return tl.where(near & (last & 0xFFFF > x) & (last >> 16 > y), lane, _CANDIDATES)


def _paint(
    out: Pointer, source: Pointer, table: Pointer, total: Int, height: Int32, width: Int32,
    image_step: Int, channel_step: Int, row_step: Int, column_step: Int, copied: Int32, opacity: Float,
    CHANNELS: tl.constexpr, PIXEL_TYPE: tl.constexpr, FILL: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    PLANAR: tl.constexpr, RAGGED: tl.constexpr,
) -> None:  # fmt: skip
    across, down = tl.cdiv(width, COLUMNS), tl.cdiv(height, ROWS)
    band = tl.program_id(0) // across
    image, top, left = band // down, band % down * ROWS, tl.program_id(0) % across * COLUMNS
    steps = (channel_step, row_step, column_step)
    cells, _, starts = parts(table, total)
    at, stop = tl.load(starts + image), tl.load(starts + image + 1)
    if source is not None and image >= copied:
        origin = image * image_step + top * row_step + left * column_step
        columns = tl.minimum(width - left, COLUMNS)
        _copy_tile(out, source, origin, steps, height - top, columns, CHANNELS, ROWS, COLUMNS, PLANAR, RAGGED)
    x, y = left.to(tl.float64), top.to(tl.float64)
    while at < stop:
        waiting = _waiting(cells, at, stop, left, top, ROWS, COLUMNS)
        box = tl.min(waiting)
        while box < _CANDIDATES:
            record = table + (at + box) * RECORD
            box_left, box_top, box_right, box_bottom = window_of(record)
            window = (
                tl.maximum(box_left, x), tl.maximum(box_top, y),
                tl.minimum(box_right, x + COLUMNS), tl.minimum(box_bottom, y + ROWS),
            )  # fmt: skip
            tl.debug_barrier()  # what lies beneath is written first
            if FILL:
                paint_interior(out + image * image_step, steps, record, window, opacity, CHANNELS, PIXEL_TYPE)
                tl.debug_barrier()
            pixel_value = ()  # type: Block
            for channel in tl.static_range(CHANNELS):
                pixel_value += (stored(tl.load(record + PIXEL_VALUE + channel), PIXEL_TYPE).to(out.dtype.element_ty),)
            paint_outline(out + image * image_step, steps, record, window, pixel_value, False)
            box = tl.min(tl.where(waiting > box, waiting, _CANDIDATES))
        at += _CANDIDATES


def paint(
    out: Tensor, source: Tensor | None, boxes: Tensor, index: Tensor | None, colors: Tensor | None,
    channels_last: bool, count: int, period: int, palette: list[float], numbers: list[float], options: list[int],
) -> None:  # fmt: skip
    """See `boxwise.ops.draw.cpu.paint`."""
    strides, shape = out.stride(), in_plane_order(out.shape, channels_last, 1)
    steps = in_plane_order(strides, channels_last, 0)
    (batch, channels, height, width), (image_step, channel_step, row_step, column_step) = shape, steps
    (_, opacity, _, _), (fmt, _, pixel_type) = numbers, options
    total, pixels = boxes.numel() // WIDTHS[fmt], batch * height * width
    if not pixels:
        return
    unordered = total > batch * (_UNORDERED_BOXES + pixels // _UNORDERED_PIXELS) and not opacity
    size, planar, copied = out.itemsize, column_step == 1, 0
    if source is not None:
        # A tile is copied in lines, from memory that no other tile writes.
        last = (batch - 1) * image_step + (channels - 1) * channel_step + (height - 1) * row_step
        apart = abs(source.data_ptr() - out.data_ptr()) > (last + (width - 1) * column_step) * size
        in_lines = source.stride() == strides and (planar or (channel_step == 1 and column_step == channels))
        if unordered or not (total and apart and in_lines):
            shared = source.untyped_storage().data_ptr() == out.untyped_storage().data_ptr()
            out.copy_(source.clone() if shared else source)
            source = None
        elif pixels * channels * size > HEAD_BYTES and out.is_contiguous():
            copied = HEAD_BYTES // (channels * height * width * size)
    if not total:
        return
    if unordered:
        table = make_table(boxes, None, colors, total, (1, *shape[1:]), total, period, palette, numbers, options, None)
        paint_unordered(out, table, index, total, count, shape, steps, pixel_type)
        return
    head = (out, source) if copied else None
    table = make_table(boxes, index, colors, total, shape, count, period, palette, numbers, options, head)
    lengths = row_step | image_step | (width | channel_step * (channels > 1) if planar else width * channels)
    ragged = source is not None and lengths * size % _VECTOR_BYTES != 0
    rows, line = _RAGGED_TILE if ragged else _FILLED_TILE if opacity else _TILE
    compiled(_paint)(
        batch * blocks(height, rows) * blocks(width * size, line), out, source, table, total, height, width,
        image_step, channel_step, row_step, column_step, copied, opacity, warps=1,
        CHANNELS=channels, PIXEL_TYPE=pixel_type, FILL=opacity > 0, ROWS=rows, COLUMNS=line // size,
        PLANAR=planar or source is None, RAGGED=ragged,
    )  # fmt: skip
