"""Paint boxes tile by tile.

Outlines touch few pixels but many memory sectors, so painting after a copy would cost nearly a second copy. Instead
each program copies one tile and paints its boxes, in order, while that tile is still in the cache. A small kernel
runs first, to group the boxes by image and work out their strokes.
"""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.formulas.draw import (
    STROKE_FIELDS,
    Window,
    between_ends,
    crossing,
    outline_of,
    reach_of,
    rolled,
    run_at,
    stroke_of,
)
from boxwise.formulas.ink import Color, blended, ink_of, stored
from boxwise.formulas.primitives import like, wide
from boxwise.gpu.compiler import Block, Float, Floats, Int, Int32, Pointer, blocks, compiled
from boxwise.gpu.rows import read_row

_TILE_ROWS, _TILE_BYTES = 16, 128  # a row of a tile is one cache line of each channel
_LANES = 32  # one warp paints a tile
_CANDIDATES = 128
_VECTOR_BYTES = 16
_BOXES, _INDICES, _PREPARE_WARPS, _MAX_SPLITS = 64, 2048, 8, 16

# A box's record holds four float64 for each field: one for each side, corner or channel.
_X, _Y, _INK = range(STROKE_FIELDS, STROKE_FIELDS + 3)
_RECORD = 4 * (STROKE_FIELDS + 3)


def _parts(table: Pointer, total: Int) -> tuple[Pointer, Pointer, Pointer]:
    """What follows the records: four int32 columns of windows, each record's box, and each image's first record."""
    windows = (table + total * _RECORD).to(tl.pointer_type(tl.int32))
    order = (table + total * (_RECORD + 2)).to(tl.pointer_type(tl.int64))
    return windows, order, order + total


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


def _color(colors: Pointer, palette: Floats, row: Block, mask: Block, LEVELS: tl.constexpr) -> Color:
    """LEVELS counts the columns of `colors`, or else the numbers of `palette`."""
    color = ()  # type: Block
    for channel in tl.static_range(4):
        value = tl.full(row.shape, 255.0, tl.float64)
        if colors is None:
            for entry in tl.static_range(LEVELS // 4):
                value = tl.where(row == entry, palette[4 * entry + channel], value)
        elif channel < 3 or LEVELS == 4:
            value = tl.load(colors + row * LEVELS + channel % LEVELS, mask, 0).to(tl.float64)
        color += (value,)
    return color


def _pick(values: Window, which: Block) -> Block:
    return tl.where(which < 2, tl.where(which == 0, values[0], values[1]), tl.where(which == 2, values[2], values[3]))


def _prepare(
    table: Pointer, boxes: Pointer, index: Pointer, colors: Pointer, total: Int, count: Int, period: Int, shades: Int,
    height: Float, width: Float, line_width: Float, low: Float, high: Float, palette: Floats,
    FORMAT: tl.constexpr, UNITS: tl.constexpr, KIND: tl.constexpr, WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr, LEVELS: tl.constexpr,
) -> None:  # fmt: skip
    windows, order, starts = _parts(table, total)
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
        model = wide(row[0])
        quad, window = outline_of(row, like(height, model), like(width, model), FORMAT, UNITS)
        tl.store(windows + side * total + slot, _pick(window, side).to(tl.int32), mask)
        for turn in tl.static_range(3):
            quad = rolled(quad, side > turn)
        ink = ink_of(_color(colors, palette, k % period % shades, mask, LEVELS), CHANNELS, low, high, KIND, UNITS)
        fields = stroke_of(quad, line_width, FORMAT, UNITS) + (quad[0], quad[1], _pick(ink, side))  # noqa: RUF005
        for field in tl.static_range(_RECORD // 4):
            tl.store(table + slot * _RECORD + 4 * field + side, fields[field], mask)
        at += tl.num_programs(1) * _BOXES


def _copy_tile(
    out: Pointer, source: Pointer, origin: Int, steps: Window, rows: Int32, columns: Int32,
    CHANNELS: tl.constexpr, COLUMNS: tl.constexpr, PLANAR: tl.constexpr,
) -> None:  # fmt: skip
    """Copy a tile as one line of COLUMNS elements for each row and channel, however the channels are interleaved."""
    VECTOR: tl.constexpr = COLUMNS * _VECTOR_BYTES // _TILE_BYTES
    y, x = tl.arange(0, _TILE_ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    # Rounding what is already a multiple of VECTOR lets the compiler see that it is.
    at = origin // VECTOR * VECTOR + y * (steps[1] // VECTOR * VECTOR) + x
    lines = ()  # type: Block
    for part in tl.static_range(CHANNELS):
        if PLANAR:
            offset, length = part * (steps[0] // VECTOR * VECTOR), columns
        else:
            offset, length = part * COLUMNS, columns * CHANNELS - part * COLUMNS
        mask = (y < rows) & (x < length // VECTOR * VECTOR)
        lines += ((offset, mask, tl.load(source + at + offset, mask, eviction_policy="evict_first")),)
    for part in tl.static_range(CHANNELS):
        tl.store(out + at + lines[part][0], lines[part][2], lines[part][1])


def _fill(
    image: Pointer, steps: Window, record: Pointer, window: Window, opacity: Float,
    CHANNELS: tl.constexpr, KIND: tl.constexpr,
) -> None:  # fmt: skip
    left, top, right, bottom = window
    lane = tl.arange(0, _LANES)
    xs, ys = record + 4 * _X, record + 4 * _Y
    y = top
    while y < bottom:
        ends = ()  # type: Block
        for side in tl.static_range(4):
            after = (side + 1) % 4
            ends += (crossing(tl.load(xs + side), tl.load(ys + side), tl.load(xs + after), tl.load(ys + after), y),)
        at = left
        while at < right:
            x = at + lane.to(tl.float64)
            mask = ((ends[0] <= x) ^ (ends[1] <= x) ^ (ends[2] <= x) ^ (ends[3] <= x)) & (x < right)
            pixel = image + y.to(tl.int64) * steps[1] + x.to(tl.int64) * steps[2]
            old = ()  # type: Block
            for channel in tl.static_range(CHANNELS):
                old += (tl.load(pixel + channel * steps[0], mask, 0).to(tl.float64),)
            for channel in tl.static_range(CHANNELS):
                new = blended(old[channel], like(tl.load(record + 4 * _INK + channel), x), opacity, KIND)
                tl.store(pixel + channel * steps[0], new, mask)
            at += _LANES
        y += 1.0


def _strokes(
    image: Pointer, steps: Window, record: Pointer, window: Window,
    CHANNELS: tl.constexpr, KIND: tl.constexpr,
) -> None:  # fmt: skip
    """Walk the four strokes of a box side by side, each with a quarter of the lanes."""
    lane = tl.arange(0, _LANES)
    stroke = ()  # type: Block
    for field in tl.static_range(STROKE_FIELDS):
        stroke += (tl.load(record + 4 * field + lane // (_LANES // 4)),)
    ink = ()  # type: Block
    for channel in tl.static_range(CHANNELS):
        ink += (stored(tl.load(record + 4 * _INK + channel), KIND).to(image.dtype.element_ty),)
    first, low, last, high = reach_of(stroke, window)
    length = tl.max(tl.where((low < high) & (first < last), last - first, 0.0).to(tl.int32))
    depth = tl.max(tl.maximum(tl.minimum(tl.abs(stroke[5]), high - low), 0.0).to(tl.int32))
    u_step, v_step = tl.where(stroke[0] > 0.0, steps[1], steps[2]), tl.where(stroke[0] > 0.0, steps[2], steps[1])
    u = first + (lane % (_LANES // 4)).to(tl.float64)
    while length > 0:
        run = run_at(stroke, u)
        v, end = tl.maximum(run[0], low), tl.minimum(run[1], high)
        layers = depth
        while layers > 0:
            mask = (u < last) & (v < end) & between_ends(stroke, u, v)
            pixel = image + u.to(tl.int32) * u_step + v.to(tl.int32) * v_step
            for channel in tl.static_range(CHANNELS):
                tl.store(pixel + channel * steps[0], ink[channel], mask)
            v += 1.0
            layers -= 1
        u += _LANES // 4
        length -= _LANES // 4


def _paint(
    out: Pointer, source: Pointer, table: Pointer, total: Int, height: Int32, width: Int32,
    image_step: Int, channel_step: Int, row_step: Int, column_step: Int, opacity: Float,
    CHANNELS: tl.constexpr, KIND: tl.constexpr, FILL: tl.constexpr, PLANAR: tl.constexpr,
) -> None:  # fmt: skip
    COLUMNS: tl.constexpr = 8 * _TILE_BYTES // out.dtype.element_ty.primitive_bitwidth
    across, down = tl.cdiv(width, COLUMNS), tl.cdiv(height, _TILE_ROWS)
    band = tl.program_id(0) // across
    image, top, left = band // down, band % down * _TILE_ROWS, tl.program_id(0) % across * COLUMNS
    steps = (channel_step, row_step, column_step)
    windows, _, starts = _parts(table, total)
    at, stop = tl.load(starts + image), tl.load(starts + image + 1)
    if source is not None:
        origin = image * image_step + top * row_step + left * column_step
        columns = tl.minimum(width - left, COLUMNS)
        _copy_tile(out, source, origin, steps, height - top, columns, CHANNELS, COLUMNS, PLANAR)
    lane = tl.arange(0, _CANDIDATES)
    while at < stop:
        slot = at + lane
        near = tl.load(windows + slot, slot < stop, 0) - left < COLUMNS
        near &= tl.load(windows + total + slot, slot < stop, 0) - top < _TILE_ROWS
        near &= tl.load(windows + 2 * total + slot, slot < stop, 0) > left
        near &= tl.load(windows + 3 * total + slot, slot < stop, 0) > top
        waiting = tl.where(near, lane, _CANDIDATES)
        box = tl.min(waiting)
        while box < _CANDIDATES:
            bounds, record = windows + at + box, table + (at + box) * _RECORD
            window = (
                tl.maximum(tl.load(bounds), left).to(tl.float64),
                tl.maximum(tl.load(bounds + total), top).to(tl.float64),
                (tl.minimum(tl.load(bounds + 2 * total) - left, COLUMNS) + left).to(tl.float64),
                (tl.minimum(tl.load(bounds + 3 * total) - top, _TILE_ROWS) + top).to(tl.float64),
            )
            tl.debug_barrier()  # what lies beneath is written first
            if FILL:
                _fill(out + image * image_step, steps, record, window, opacity, CHANNELS, KIND)
                tl.debug_barrier()
            _strokes(out + image * image_step, steps, record, window, CHANNELS, KIND)
            box = tl.min(tl.where(waiting > box, waiting, _CANDIDATES))
        at += _CANDIDATES


def paint(
    out: Tensor, source: Tensor | None, boxes: Tensor, index: Tensor | None, colors: Tensor | None,
    channels_last: bool, count: int, period: int, palette: list[float], numbers: list[float], options: list[int],
) -> None:  # fmt: skip
    """See `boxwise.cpu.draw.paint`."""
    strides = out.stride()
    if channels_last:
        (batch, height, width, channels), (image_step, row_step, column_step, channel_step) = out.shape, strides
    else:
        (batch, channels, height, width), (image_step, channel_step, row_step, column_step) = out.shape, strides
    box_width = boxes.shape[-1]
    total = boxes.numel() // box_width
    size, planar = out.itemsize, column_step == 1
    if source is not None:
        # A tile is copied in vectors, from memory that no other tile writes.
        steps = row_step | image_step | (width | channel_step * (channels > 1) if planar else width * channels)
        regular = steps * size % _VECTOR_BYTES == 0 and (planar or (channel_step == 1 and column_step == channels))
        last = (batch - 1) * image_step + (channels - 1) * channel_step + (height - 1) * row_step
        apart = abs(source.data_ptr() - out.data_ptr()) > (last + (width - 1) * column_step) * size
        if not (regular and apart and total and source.stride() == strides):
            shared = source.untyped_storage().data_ptr() == out.untyped_storage().data_ptr()
            out.copy_(source.clone() if shared else source)
            source = None
    if not total:
        return
    (line_width, opacity, low, high), (fmt, units, kind) = numbers, options
    shades, levels = (len(palette) // 4, len(palette)) if colors is None else colors.shape
    table = out.new_empty(total * (_RECORD + 3) + batch + 1, dtype=torch.float64)
    compiled(_prepare)(
        (batch, min(blocks(total, batch * _BOXES), _MAX_SPLITS)), table, boxes, index, colors, total, count, period,
        shades, float(height), float(width), line_width, low, high, tuple(palette) if colors is None else (0.0,),
        warps=_PREPARE_WARPS, FORMAT=fmt, UNITS=units, KIND=kind, WIDTH=box_width, CHANNELS=channels, LEVELS=levels,
    )  # fmt: skip
    compiled(_paint)(
        batch * blocks(height, _TILE_ROWS) * blocks(width * size, _TILE_BYTES), out, source, table, total,
        height, width, image_step, channel_step, row_step, column_step, opacity,
        warps=1, CHANNELS=channels, KIND=kind, FILL=opacity > 0, PLANAR=planar or source is None,
    )  # fmt: skip
