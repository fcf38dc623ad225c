"""Warp images.

A first kernel inverts the matrices, and notes for each cell of the output how it reads each source. Then a program
takes a cell. A load costs a cycle for each cache line that a warp touches, so the cell is sheared until the 32 pixels
of a warp lie along a row of the source, whatever the angle. Shared memory then puts the pixels in order, to be stored
as words.
"""

import functools
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from boxwise.core.arrays import beside
from boxwise.geometry.rounding import clamp
from boxwise.geometry.sampling import BILINEAR_BORDER, NEAREST_ZERO
from boxwise.ops.warp import formula
from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp.formula import Matrix
from boxwise.ops.warp.formula_pixels import CELL, CHANNELS
from boxwise.ops.warp.gpu import as_size, read_matrix, read_size
from boxwise.ops.warp.pixel_types import limits, only_copies, summed_as
from boxwise.runtime.primitives import divide, wide
from boxwise.runtime.triton.compiler import Block, Floats, Int, Int32, Ints, Pointer, blocks, compiled
from boxwise.runtime.triton.workspace import workspace
from boxwise.spatial.gpu.boxes import read_fields

Source = Any
"""The first pixel, the steps between channels and between rows, and the height and width."""
Area = Any
"""The top and left of a cell, the height and width of the output, and how many programs share the cell."""
Pass = Any
"""The arguments of `_warp` from `fills` to `first`."""

_PLANNED = 128  # cells a program
_ENOUGH = 256  # programs to occupy a GPU
_SHRUNK = 64  # pixels of a source to one of the output
_FIELDS = 13  # of an image's plan: the inverse, the height and width, and the top and left on a mosaic's canvas
# A cell's note on a source has these bits, then a byte each for the samples down and across, and one for the shear.
_TOUCHES, _INSIDE, _STEEP = 1, 2, 4
# A byte, read as a float32, is its value × 2⁻¹⁴⁹. To scale its weight and the sum costs less than to convert it.
_RAISED, _RESTORED = 2.0**100, 2.0**49
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _plan(
    matrices: Pointer, sizes: Pointer, plans: Pointer, notes: Pointer, size: Ints, output: Ints,
    total: Int, matrix_count: Int, cells: Int32, across: Int32, antialias: Int32,
    ROWS: tl.constexpr, GROUP: tl.constexpr,
) -> None:  # fmt: skip
    k = tl.program_id(0).to(tl.int64) * _PLANNED + tl.arange(0, _PLANNED)
    image, number, mask = k // cells, (k % cells).to(tl.int32), k < total
    inverse = formula.inverted(read_matrix(matrices, matrix_count, image, mask, ROWS))
    own = read_size(sizes, size, image, mask)
    if GROUP > 1:
        last = formula.inverted(read_matrix(matrices, matrix_count, image | (GROUP - 1), mask, ROWS))
        most = as_size(size, own[0])
        plan = formula.canvas_of(last, most) + own + formula.corner_on_canvas(image, own, most)
    else:
        plan = inverse + own
    for field in tl.static_range(len(plan)):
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


def _is_ours(row: Block, parts: Int32) -> Block:
    """Programs that share a cell take its rows in turn."""
    return row & (parts - 1) == tl.program_id(1)


def _sheared(note: Int32) -> tuple[Block, Block]:
    """The row and column in the cell of each element. The XOR spreads a column over the banks of shared memory."""
    element = tl.arange(0, CELL * CELL)
    line = element // CELL
    lane = (element ^ line) % CELL
    other = (line + _shift(lane, note)) & (CELL - 1)
    return tl.where(note & _STEEP != 0, lane, other), tl.where(note & _STEEP != 0, other, lane)


def _in_order(values: Block, note: Int32) -> Block:
    """Undo `_sheared`."""
    element = tl.arange(0, CELL * CELL)
    i, j = element // CELL, element % CELL
    lane, other = tl.where(note & _STEEP != 0, i, j), tl.where(note & _STEEP != 0, j, i)
    line = (other - _shift(lane, note)) & (CELL - 1)
    return tl.gather(values, line * CELL + (lane ^ line), 0)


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


def _tap(pixel: Block, tap: tl.constexpr, c: tl.constexpr, source: Source, STEP: tl.constexpr) -> Block:
    """One channel of one of the four pixels from `pixel` on. A byte comes as a tiny float."""
    _, channel_step, row_step, height, _ = source
    offset = c * (channel_step if STEP == 1 else 1) + tap // 2 * tl.where(height > 1.0, row_step, 0)
    value = tl.load(pixel + offset + tap % 2 * STEP)
    if value.dtype == tl.uint8 and height.dtype == tl.float32:
        value = value.to(tl.int32).to(tl.float32, bitcast=True)
    return value.to(height.dtype)


def _blended(
    sums: Block, cover: Block, source: Source, y: Block, x: Block, inside: Block,
    RULE: tl.constexpr, STEP: tl.constexpr, HUGE: tl.constexpr, BYTES: tl.constexpr,
) -> tuple[Block, Block]:  # fmt: skip
    """Add one sample to each pixel."""
    start, _, _, height, width = source
    if inside:
        down, across = pixels.inner_taps(y, height), pixels.inner_taps(x, width)
    else:
        down, across = pixels.edge_taps(y, height, RULE), pixels.edge_taps(x, width, RULE)
        cover += pixels.cover_of(down, across)
    if BYTES:
        down = down[0], down[1] * _RAISED, down[2] * _RAISED
    weights, pixel = pixels.weights_of(down, across), _pixel(source, down[0], across[0], STEP, HUGE)
    result = ()  # type: Block
    FINITE: tl.constexpr = start.dtype.element_ty.is_int()
    for c in tl.static_range(len(sums)):
        total = sums[c]
        for tap in tl.static_range(4):
            total = pixels.added(total, weights[tap], _tap(pixel, tap, c, source, STEP), FINITE)
        result += (total,)
    return result, cover


def _resized(
    sums: Block, source: Source, inverse: Matrix, y: Block, x: Block, down: Int32, along: Int32,
    STEP: tl.constexpr, HUGE: tl.constexpr, BYTES: tl.constexpr,
) -> tuple[Block, Block]:  # fmt: skip
    """All samples of each pixel and their cover, summed down and then across, as the CPU resizes."""
    start, _, _, height, width = source
    FINITE: tl.constexpr = start.dtype.element_ty.is_int()
    for q in range(along):
        column, left, right = pixels.resized_taps(inverse[0], inverse[2], x + _offset(q, along, height), width)
        sides = ()  # type: Block
        for _side in tl.static_range(2 * len(sums)):
            sides += (tl.zeros_like(y),)
        for p in range(down):
            row, upper, lower = pixels.resized_taps(inverse[4], inverse[5], y + _offset(p, down, height), height)
            if BYTES:
                upper, lower = upper * _RAISED, lower * _RAISED
            pixel, longer = _pixel(source, row, column, STEP, HUGE), ()  # type: Block, Block
            for k in tl.static_range(2 * len(sums)):
                side = pixels.added(sides[k], upper, _tap(pixel, k % 2, k // 2, source, STEP), FINITE)
                longer += (pixels.added(side, lower, _tap(pixel, 2 + k % 2, k // 2, source, STEP), FINITE),)
            sides = longer
        result = ()  # type: Block
        for c in tl.static_range(len(sums)):
            result += (
                pixels.added(pixels.added(sums[c], left, sides[2 * c], FINITE), right, sides[2 * c + 1], FINITE),
            )
        sums = result
    shown = pixels.shows(inverse[0], inverse[2], x, width) & pixels.shows(inverse[4], inverse[5], y, height)
    kept = ()  # type: Block
    for c in tl.static_range(len(sums)):
        kept += (tl.where(shown, sums[c], 0.0),)
    return kept, tl.where(shown, (down * along).to(y.dtype), 0.0)


def _offset(k: Int32, count: Int32, like: Block) -> Block:
    return pixels.sample_offset(k + tl.zeros((), like.dtype), count.to(like.dtype))


def _places(first: Pointer, area: Area, WIDE: tl.constexpr, STEP: tl.constexpr) -> tuple[Block, Block]:
    """Where each run of WIDE pixels of a cell goes, and whether this program stores it."""
    top, left, rows, columns, parts = area
    if STEP == 1:  # in two axes, the layout of the store cannot spread back to the loads
        row, column = top + tl.arange(0, CELL)[:, None], left + tl.arange(0, CELL)[None, :]
    else:
        element = tl.arange(0, CELL * CELL // WIDE) * WIDE
        row, column = top + element // CELL, left + element % CELL
    shown = (row < rows) & (column < columns) & _is_ours(row, parts)
    return first + (row.to(tl.int64) * columns + column) * STEP, shown


def _store(
    first: Pointer, area: Area, channel_step: Int, values: Block, note: Int32, STEP: tl.constexpr, VECTOR: tl.constexpr
) -> None:
    """Bytes go through shared memory four at a time, and four pixels of three bytes are stored as three words."""
    place, mask = _places(first, area, 1, STEP)
    if values[0].dtype.primitive_bitwidth == 8 and len(values) > 1:
        word = values[0].to(tl.uint8).to(tl.uint32)
        for c in tl.static_range(1, len(values)):
            word |= values[c].to(tl.uint8).to(tl.uint32) << (8 * c)
        word = _in_order(word, note)
        if STEP == 3 and VECTOR == 4:
            even, odd = tl.split(tl.reshape(word, (CELL * CELL // 4, 2, 2)))
            p0, p2 = tl.split(even)
            p1, p3 = tl.split(odd)
            runs, shown = _places(first, area, 4, STEP)
            words = runs.to(tl.pointer_type(tl.uint32))
            tl.store(words, p0 | p1 << 24, shown)
            tl.store(words + 1, p1 >> 8 | p2 << 16, shown)
            tl.store(words + 2, p2 >> 16 | p3 << 8, shown)
        else:
            for c in tl.static_range(len(values)):
                tl.store(place + c * channel_step, (tl.reshape(word, mask.shape) >> (8 * c)).to(values[0].dtype), mask)
    else:
        for c in tl.static_range(len(values)):
            tl.store(place + c * channel_step, tl.reshape(_in_order(values[c], note), mask.shape), mask)


def _warp(
    out: Pointer, images: Pointer, table: Pointer, plans: Pointer, notes: Pointer, steps: Ints,
    fills: Floats, gains: Floats, biases: Floats, bounds: Floats, bits: Ints,
    first: Int32, channels: Int32, rows: Int32, vectors: Int32, cells: Int32, across: Int32, parts: Int32,
    GROUP: tl.constexpr, RULE: tl.constexpr, PROJECTIVE: tl.constexpr, COPY: tl.constexpr,
    STEP: tl.constexpr, OUT_STEP: tl.constexpr, VECTOR: tl.constexpr, HUGE: tl.constexpr,
    SHARED: tl.constexpr, REGISTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Fill a cell of the channels from `first` on, one for each of `fills`. The steps are those between pixels."""
    REAL: tl.constexpr = plans.dtype.element_ty
    RESULT: tl.constexpr = out.dtype.element_ty
    BYTES: tl.constexpr = images.dtype.element_ty == tl.uint8 and tl.float32 == REAL
    output, number = _divided(tl.program_id(0), cells)
    top, left = _divided(number, across)
    output, top, left = output.to(tl.int64), top * CELL, left * CELL
    # The sources of one output differ only by a shift, so any that touches the cell tells its shear and its samples.
    notes += output * GROUP * cells + number
    common = tl.load(notes)
    for k in tl.static_range(1, GROUP):
        common |= tl.load(notes + k * cells.to(tl.int64))
    i, j = _sheared(common)
    if SHARED:  # the pixels of the others all read one line
        i, j = tl.where(_is_ours(i, parts), i, 0), tl.where(_is_ours(i, parts), j, 0)
    y, x = (top + i).to(REAL), (left + j).to(REAL)
    down, along = tl.maximum(common >> 8 & 255, 1), tl.maximum(common >> 16 & 255, 1)
    cover, sums = tl.zeros_like(y), ()  # type: Block, Block
    for c in tl.static_range(len(fills)):
        sums += (tl.zeros(y.shape, RESULT) + bits[c].to(RESULT) if COPY else cover,)
    for member in range(GROUP):
        note, image = tl.load(notes + member * cells.to(tl.int64)), output * GROUP + member
        plan = read_fields(plans + image * _FIELDS, 1, _FIELDS if GROUP > 1 else _FIELDS - 2)
        inverse = plan[0], plan[1], plan[2], plan[3], plan[4], plan[5], plan[6], plan[7], plan[8]
        source = _source(images, table, steps, image, first, plan)
        inside = (note & _INSIDE != 0) & (RULE != NEAREST_ZERO)
        if RULE == BILINEAR_BORDER:
            sums, cover = _resized(sums, source, inverse, y, x, down, tl.where(note != 0, along, 0), STEP, HUGE, BYTES)
        else:
            for p in range(tl.where(note != 0, down, 0)):
                for q in range(along):
                    v, u = pixels.source_of(inverse, y + _offset(p, down, y), x + _offset(q, along, x), PROJECTIVE)
                    if GROUP > 1:
                        v, u = v - plan[11], u - plan[12]
                    if COPY:
                        sums = _picked(sums, source, v, u, STEP, HUGE)
                    else:
                        sums, cover = _blended(sums, cover, source, v, u, inside, RULE, STEP, HUGE, BYTES)

    values = ()  # type: Block
    share = divide(1.0, (down * along).to(REAL))
    edge = (common & _INSIDE == 0) | (RULE == NEAREST_ZERO)
    for c in tl.static_range(len(fills)):
        value = sums[c]
        if not COPY:
            if BYTES:
                value *= _RESTORED
            value *= share
            if edge:
                value = pixels.with_fill(value, cover * share, fills[c].to(REAL))
            if RESULT.is_int():
                value = pixels.rounded(value, bounds[0].to(REAL), bounds[1].to(REAL))
            else:
                value = pixels.normalized(value, gains[c].to(REAL), biases[c].to(REAL))
        values += (value.to(RESULT),)
    columns = vectors * VECTOR
    plane = rows.to(tl.int64) * columns
    channel_step = plane if OUT_STEP == 1 else 1
    start = out + (output * channels * plane + first * channel_step)
    _store(start, (top, left, rows, columns, parts if SHARED else 1), channel_step, values, common, OUT_STEP, VECTOR)


def _pixel_step(images: Tensor) -> int | None:
    """1 for planes, or the count of channels that are interleaved. None if the kernel cannot read these as they are."""
    _, channel_step, _, step = images.stride()
    return step if step == 1 or (step == images.shape[1] and channel_step == 1) else None


def _readable(images: Tensor, step: int, out: Tensor) -> Tensor:
    """`images`, or a copy if their pixels are not `step` apart or if `out` would overwrite them."""
    count, channels, height, width = images.shape
    if width == 1:  # the tap on the right is always read
        images = images.expand(-1, -1, -1, 2)
    elif _pixel_step(images) == step:
        image_step, channel_step, row_step, _ = images.stride()
        span = (count - 1) * image_step + (channels - 1) * channel_step + (height - 1) * row_step + (width - 1) * step
        if not -out.nbytes < out.data_ptr() - images.data_ptr() < (span + 1) * images.itemsize:
            return images
    return images.clone(memory_format=torch.contiguous_format if step == 1 else torch.channels_last)


@functools.lru_cache(64)
def _passes(
    source: torch.dtype, result: torch.dtype, rule: int, *values: float
) -> tuple[torch.dtype, bool, list[Pass]]:
    """The type of the sums, whether pixels are only copied, and the passes. `values` has fills, gains and biases."""
    names, channels = [str(dtype).removeprefix("torch.") for dtype in (source, result)], len(values) // 3
    fills, gains, biases = values[:channels], values[channels:-channels], values[-channels:]
    copy, bits = only_copies(rule, names[0], names[1], gains, biases), (0,) * channels
    if copy:
        exact = torch.tensor(fills, dtype=torch.float64, device="cpu")
        bits = tuple(exact.to(result).view(_BITS[result.itemsize]).tolist())
    parts = [slice(first, first + CHANNELS) for first in range(0, channels, CHANNELS)]
    passes = [(fills[part], gains[part], biases[part], limits(names[1]), bits[part], part.start) for part in parts]
    return getattr(torch, summed_as(*names)), copy, passes


def _parts(cells: int) -> int:
    """How many programs share a cell, where an image shrinks so much that each lane reads a cache line of its own."""
    return min(1 << (max(_ENOUGH // cells, 1).bit_length() - 1), CELL)


def _warps_and_registers(rule: int, real: torch.dtype, copy: bool, step: int) -> tuple[int, int | None]:
    """Left to itself, the assembler waits for each load in turn, with registers to spare."""
    if copy:
        return 4, None
    if real is torch.float64:
        return 8, None
    return (4, 168) if step == 1 and rule != BILINEAR_BORDER else (8, 64)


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
    source, table = images[0], None
    if len(images) > 1:
        origin, itemsize = source.data_ptr(), source.itemsize
        table = beside(out, [((each.data_ptr() - origin) // itemsize, *each.stride()[1:3]) for each in images], "int64")
    huge = size[0] * max([each.stride(2) for each in images]) + (size[1] + 1) * step >= 2**31
    real, copy, passes = _passes(source.dtype, out.dtype, rule, *fills, *gains, *biases)
    across = blocks(columns, CELL)
    cells = blocks(rows, CELL) * across
    total = outputs * group * cells
    plans, notes = workspace(out, (outputs * group * _FIELDS, real), (total, torch.int32))
    matrix_count, matrix_rows, _ = matrices.shape
    compiled(_plan)(
        blocks(total, _PLANNED), matrices, sizes, plans, notes, tuple(size), (rows, columns),
        total, matrix_count, cells, across, int(antialias), ROWS=matrix_rows, GROUP=group,
    )  # fmt: skip

    if copy:  # one kernel moves all types of a size
        source, out = source.view(_BITS[out.itemsize]), out.view(_BITS[out.itemsize])
    elif source.dtype is torch.bool:
        source, out = source.view(torch.uint8), out.view(torch.uint8) if out.dtype is torch.bool else out
    out_step = 1 if out.is_contiguous() else channels
    vector = 4 if columns % 4 == 0 and out.data_ptr() % 4 == 0 else 1
    parts = _parts(outputs * cells) if antialias and size[0] * size[1] >= _SHRUNK * rows * columns else 1
    warps, registers = _warps_and_registers(rule, real, copy, step)
    for each in passes:
        compiled(_warp)(
            (outputs * cells, parts), out, source, table, plans, notes, source.stride()[:3], *each,
            channels, rows, columns // vector, cells, across, parts, warps=warps,
            GROUP=group, RULE=rule, PROJECTIVE=matrix_rows == 3, COPY=copy,
            STEP=step, OUT_STEP=out_step, VECTOR=vector, HUGE=huge,
            SHARED=parts > 1, REGISTERS=registers,
        )  # fmt: skip
