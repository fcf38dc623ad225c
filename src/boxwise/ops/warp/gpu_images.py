"""Warp images.

A first kernel inverts the matrices, and notes for each cell of the output how it reads each source. Then a program
takes a cell. A load costs a cycle for each cache line that a warp touches, so the cell is sheared until the 32 pixels of
a warp lie along a row of the source, whatever the angle. Shared memory then puts the pixels in order, to be stored
as words.
"""

import functools
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from boxwise.core.arrays import beside, dtype_name
from boxwise.geometry.rounding import clamp
from boxwise.geometry.sampling import NEAREST_ZERO
from boxwise.ops.warp import formula
from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp.formula_pixels import CELL, CHANNELS
from boxwise.ops.warp.gpu import as_size, read_matrix, read_size
from boxwise.ops.warp.pixel_types import limits, only_copies, summed_as
from boxwise.runtime.primitives import divide, wide
from boxwise.runtime.triton.compiler import Block, Floats, Int, Int32, Ints, Pointer, blocks, compiled
from boxwise.runtime.triton.workspace import workspace
from boxwise.spatial.gpu.boxes import read_fields

Source = Any
"""The first pixel, the steps between channels and between rows, and the height and width."""

_PLANNED = 128  # cells a program
_FIELDS = 11  # of an image's plan: the inverse, the height and the width
# A cell's note on a source has these bits, then a byte each for the samples down and across, and one for the shear.
_TOUCHES, _INSIDE, _STEEP = 1, 2, 4
_RAISED, _RESTORED = 2.0**100, 2.0**49
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
TUNE = {"warps": 8, "PATCH": 0, "REGISTERS": None, "MAGIC": False}


def _plan(
    matrices: Pointer, sizes: Pointer, plans: Pointer, notes: Pointer, size: Ints, output: Ints,
    total: Int, matrix_count: Int, cells: Int32, across: Int32, antialias: Int32, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    k = tl.program_id(0).to(tl.int64) * _PLANNED + tl.arange(0, _PLANNED)
    image, number, mask = k // cells, (k % cells).to(tl.int32), k < total
    inverse = formula.inverted(read_matrix(matrices, matrix_count, image, mask, ROWS))
    own = read_size(sizes, size, image, mask)
    plan = inverse + own
    for field in tl.static_range(_FIELDS):
        tl.store(plans + image * _FIELDS + field, plan[field], mask & (number == 0))
    cell = pixels.cell_at(wide(number // across * CELL), wide(number % across * CELL), as_size(output, own[0]))
    touches, inside = pixels.reach_of(inverse, cell, own)
    down, along = pixels.sample_counts(inverse, cell, antialias != 0)
    _, rise_x, _, rise_y = formula.jacobian(inverse, cell[0], cell[1])
    steep = tl.abs(rise_x) > tl.abs(rise_y)
    slope = clamp(-64.0 * tl.where(steep, rise_y, rise_x) / tl.where(steep, rise_x, rise_y), -64.0, 64.0)
    note = _TOUCHES + tl.where(inside, _INSIDE, 0) + tl.where(steep, _STEEP, 0)
    note += (down.to(tl.int32) << 8) + (along.to(tl.int32) << 16) + (tl.floor(slope + 0.5).to(tl.int32) << 24)
    tl.store(notes + k, tl.where(touches, note, 0), mask)


def _divided(a: Int32, b: Int32) -> tuple[Int32, Int32]:
    quotient = (a.to(tl.uint32) // b.to(tl.uint32)).to(tl.int32)
    return quotient, a - quotient * b


def _shift(lane: Block, note: Int32) -> Block:
    return (lane * (note >> 24) + 32) >> 6


def _sheared(note: Int32, PATCH: tl.constexpr) -> tuple[Block, Block]:
    """The row and column in the cell of each element. The XOR spreads a column over the banks of shared memory."""
    element = tl.arange(0, CELL * CELL)
    if PATCH:
        lane, patch = element % 32, element // 32
        i, j = patch // (32 // PATCH) * (32 // PATCH) + lane // PATCH, patch % (32 // PATCH) * PATCH + lane % PATCH
    else:
        line = element // CELL
        lane = (element ^ line) % CELL
        other = (line + _shift(lane, note)) & (CELL - 1)
        i, j = tl.where(note & _STEEP != 0, lane, other), tl.where(note & _STEEP != 0, other, lane)
    return i, j


def _in_order(values: Block, note: Int32, PATCH: tl.constexpr) -> Block:
    """Undo `_sheared`."""
    if PATCH:
        values = tl.permute(tl.reshape(values, (PATCH, 32 // PATCH, 32 // PATCH, PATCH)), (0, 2, 1, 3))
    else:
        element = tl.arange(0, CELL * CELL)
        i, j = element // CELL, element % CELL
        lane, other = tl.where(note & _STEEP != 0, i, j), tl.where(note & _STEEP != 0, j, i)
        line = (other - _shift(lane, note)) & (CELL - 1)
        values = tl.gather(values, line * CELL + (lane ^ line), 0)
    return tl.reshape(values, (CELL, CELL))


def _source(images: Pointer, table: Pointer, steps: Ints, image: Int, first: Int32, plan: Block) -> Source:
    if table is None:
        start, channel_step, row_step = image * steps[0], steps[1], steps[2]
    else:
        start, channel_step, row_step = read_fields(table + 3 * image, 1, 3)
    return images + (start + first * channel_step), channel_step, row_step, plan[9], plan[10]


def _pixel(source: Source, row: Block, column: Block, STEP: tl.constexpr, HUGE: tl.constexpr) -> Block:
    INDEX: tl.constexpr = tl.int64 if HUGE else tl.int32
    return source[0] + (row.to(tl.int32).to(INDEX) * source[2].to(INDEX) + column.to(tl.int32).to(INDEX) * STEP)


def _picked(values: Block, source: Source, y: Block, x: Block, STEP: tl.constexpr, HUGE: tl.constexpr) -> Block:
    _, channel_step, _, height, width = source
    row, on_row = pixels.nearest_tap(y, height)
    column, on_column = pixels.nearest_tap(x, width)
    pixel, result = _pixel(source, row, column, STEP, HUGE), ()  # type: Block, Block
    for c in tl.static_range(len(values)):
        result += (tl.load(pixel + c * channel_step, on_row & on_column, values[c]),)
    return result


def _blended(
    sums: Block, cover: Block, source: Source, y: Block, x: Block, inside: Block,
    RULE: tl.constexpr, STEP: tl.constexpr, HUGE: tl.constexpr, MAGIC: tl.constexpr,
) -> tuple[Block, Block]:  # fmt: skip
    """Add one sample to each pixel."""
    start, channel_step, row_step, height, width = source
    if inside:
        down, across = pixels.inner_taps(y, height), pixels.inner_taps(x, width)
        cover += 1.0
    else:
        down, across = pixels.edge_taps(y, height, RULE), pixels.edge_taps(x, width, RULE)
        cover += pixels.cover_of(down, across)
    if MAGIC:
        down = down[0], down[1] * _RAISED, down[2] * _RAISED
    weights, pixel = pixels.weights_of(down, across), _pixel(source, down[0], across[0], STEP, HUGE)
    below, result = tl.where(height > 1.0, row_step, 0), ()  # type: Block, Block
    FINITE: tl.constexpr = start.dtype.element_ty.is_int()
    for c in tl.static_range(len(sums)):
        total = sums[c]
        for tap in tl.static_range(4):
            at = pixel + (c * (channel_step if STEP == 1 else 1) + tap // 2 * below)
            value = tl.load(at + tap % 2 * STEP)
            if MAGIC:
                value = value.to(tl.int32).to(tl.float32, bitcast=True)
            total = pixels.added(total, weights[tap], value.to(total.dtype), FINITE)
        result += (total,)
    return result, cover


def _store(place: Block, mask: Block, channel_step: Int, values: Block, note: Int32, PATCH: tl.constexpr) -> None:
    """Bytes go through shared memory four at a time."""
    if values[0].dtype.primitive_bitwidth == 8 and len(values) > 1:
        word = values[0].to(tl.uint8).to(tl.uint32)
        for c in tl.static_range(1, len(values)):
            word |= values[c].to(tl.uint8).to(tl.uint32) << (8 * c)
        word = _in_order(word, note, PATCH)
        for c in tl.static_range(len(values)):
            tl.store(place + c * channel_step, (word >> (8 * c)).to(values[0].dtype), mask)
    else:
        for c in tl.static_range(len(values)):
            tl.store(place + c * channel_step, _in_order(values[c], note, PATCH), mask)


def _warp(
    out: Pointer, images: Pointer, table: Pointer, plans: Pointer, notes: Pointer, steps: Ints,
    fills: Floats, gains: Floats, biases: Floats, bounds: Floats, bits: Ints,
    first: Int32, channels: Int32, rows: Int32, vectors: Int32, cells: Int32, across: Int32,
    GROUP: tl.constexpr, RULE: tl.constexpr, PROJECTIVE: tl.constexpr, COPY: tl.constexpr,
    STEP: tl.constexpr, OUT_STEP: tl.constexpr, VECTOR: tl.constexpr, HUGE: tl.constexpr,
    PATCH: tl.constexpr, REGISTERS: tl.constexpr, MAGIC: tl.constexpr,
) -> None:  # fmt: skip
    """Fill a cell of the channels from `first` on, one for each of `fills`. The steps are those between pixels."""
    REAL: tl.constexpr = plans.dtype.element_ty
    RESULT: tl.constexpr = out.dtype.element_ty
    output, number = _divided(tl.program_id(0), cells)
    top, left = _divided(number, across)
    output, top, left = output.to(tl.int64), top * CELL, left * CELL
    # The sources of one output differ only by a shift, so any that touches the cell tells its shear and its samples.
    notes += output * GROUP * cells + number
    common = tl.load(notes)
    for k in tl.static_range(1, GROUP):
        common |= tl.load(notes + k * cells.to(tl.int64))
    i, j = _sheared(common, PATCH)
    y, x = (top + i).to(REAL), (left + j).to(REAL)
    down, along = tl.maximum(common >> 8 & 255, 1), tl.maximum(common >> 16 & 255, 1)
    cover, sums = tl.zeros_like(y), ()  # type: Block, Block
    for c in tl.static_range(len(fills)):
        sums += (tl.zeros(y.shape, RESULT) + bits[c].to(RESULT) if COPY else cover,)
    for member in range(GROUP):
        note, image = tl.load(notes + member * cells.to(tl.int64)), output * GROUP + member
        plan = read_fields(plans + image * _FIELDS, 1, _FIELDS)
        inverse = plan[0], plan[1], plan[2], plan[3], plan[4], plan[5], plan[6], plan[7], plan[8]
        source, inside = _source(images, table, steps, image, first, plan), (note & _INSIDE != 0) & (RULE != NEAREST_ZERO)
        for p in range(tl.where(note != 0, down, 0)):
            for q in range(along):
                dy = pixels.sample_offset(p + tl.zeros((), REAL), down.to(REAL))
                dx = pixels.sample_offset(q + tl.zeros((), REAL), along.to(REAL))
                v, u = pixels.source_of(inverse, y + dy, x + dx, PROJECTIVE)
                if COPY:
                    sums = _picked(sums, source, v, u, STEP, HUGE)
                else:
                    sums, cover = _blended(sums, cover, source, v, u, inside, RULE, STEP, HUGE, MAGIC)

    values = ()  # type: Block
    samples = (down * along).to(REAL)
    edge = (common & _INSIDE == 0) | (RULE == NEAREST_ZERO)
    for c in tl.static_range(len(fills)):
        value = sums[c]
        if not COPY:
            if MAGIC:
                value *= _RESTORED
            if edge:
                value = pixels.with_fill(value, cover, samples, fills[c].to(REAL))
            value = pixels.normalized(value, divide(1.0, samples), gains[c].to(REAL), biases[c].to(REAL))
            if RESULT.is_int():
                value = pixels.rounded(value, bounds[0].to(REAL), bounds[1].to(REAL))
        values += (value.to(RESULT),)
    columns = vectors * VECTOR
    row, column = top + tl.arange(0, CELL)[:, None], left + tl.arange(0, CELL)[None, :]
    area = rows.to(tl.int64) * columns
    channel_step = area if OUT_STEP == 1 else 1
    place = out + (output * channels * area + first * channel_step) + (row.to(tl.int64) * columns + column) * OUT_STEP
    _store(place, (row < rows) & (column < columns), channel_step, values, common, PATCH)


def _pixel_step(images: Tensor) -> int | None:
    """1 for planes, or the count of channels that are interleaved. None if the kernel cannot read these as they are."""
    _, channel_step, _, step = images.stride()
    return step if step == 1 or (step == images.shape[1] and channel_step == 1) else None


def _span(images: Tensor) -> int:
    """The elements from the first to the last."""
    return sum([(side - 1) * step for side, step in zip(images.shape, images.stride(), strict=True)]) + 1


def _readable(images: Tensor, step: int, out: Tensor) -> Tensor:
    """`images`, or a copy if their pixels are not `step` apart or if `out` would overwrite them."""
    gap = out.data_ptr() - images.data_ptr()
    if images.shape[3] == 1:  # the tap on the right is always read
        images = images.expand(-1, -1, -1, 2)
    elif _pixel_step(images) == step and not -out.nbytes < gap < _span(images) * images.itemsize:
        return images
    return images.clone(memory_format=torch.contiguous_format if step == 1 else torch.channels_last)


@functools.lru_cache(64)
def _bits(fills: tuple[float, ...], dtype: torch.dtype) -> tuple[int, ...]:
    return tuple(torch.tensor(fills, dtype=torch.float64, device="cpu").to(dtype).view(_BITS[dtype.itemsize]).tolist())


def warp_images_into(
    out: Tensor, images: list[Tensor], matrices: Tensor, sizes: Tensor | None, size: list[int],
    fills: list[float], gains: list[float], biases: list[float], group: int, rule: int, antialias: bool,
) -> None:  # fmt: skip
    """See `boxwise.ops.warp.cpu_images.warp_images_into`."""
    outputs, channels, rows, columns = out.shape
    if not out.numel():
        return
    step = _pixel_step(images[0]) or 1
    images = [_readable(each, step, out) for each in images]
    source, table, names = images[0], None, (dtype_name(images[0]), dtype_name(out))
    if len(images) > 1:
        origin, itemsize = source.data_ptr(), source.itemsize
        table = beside(out, [((each.data_ptr() - origin) // itemsize, *each.stride()[1:3]) for each in images], "int64")
    huge = max([each.shape[2] * each.stride(2) + each.shape[3] * step for each in images]) >= 2**31
    across = blocks(columns, CELL)
    cells = blocks(rows, CELL) * across
    total, real = outputs * group * cells, getattr(torch, summed_as(*names))
    plans, notes = workspace(out, (outputs * group * _FIELDS, real), (total, torch.int32))
    matrix_count, matrix_rows, _ = matrices.shape
    compiled(_plan)(
        blocks(total, _PLANNED), matrices, sizes, plans, notes, tuple(size), (rows, columns),
        total, matrix_count, cells, across, int(antialias), ROWS=matrix_rows,
    )  # fmt: skip

    copy, out_step = only_copies(rule, *names, gains, biases), 1 if out.is_contiguous() else channels
    bits = _bits(tuple(fills), out.dtype) if copy else (0,) * channels
    if copy:  # one kernel moves all types of a size
        source, out = source.view(_BITS[out.itemsize]), out.view(_BITS[out.itemsize])
    elif source.dtype is torch.bool:
        source, out = source.view(torch.uint8), out.view(torch.uint8) if out.dtype is torch.bool else out
    vector = 4 if columns % 4 == 0 and out_step == 1 else 1
    for first in range(0, channels, CHANNELS):
        part = slice(first, first + CHANNELS)
        compiled(_warp)(
            outputs * cells, out, source, table, plans, notes, source.stride()[:3],
            tuple(fills[part]), tuple(gains[part]), tuple(biases[part]), limits(names[1]), bits[part],
            first, channels, rows, columns // vector, cells, across,
            GROUP=group, RULE=rule, PROJECTIVE=matrix_rows == 3, COPY=copy,
            STEP=step, OUT_STEP=out_step, VECTOR=vector, HUGE=huge, **TUNE,
        )  # fmt: skip
