"""Warp images a cell to a program.

A load costs a cycle for each cache line that a warp touches, so the cell is sheared until the 32 pixels of a warp lie
along a row of the source, whatever the angle. Shared memory then puts the pixels in order, to be stored as words.
"""

from typing import Any

import triton.language as tl

from boxwise.geometry.sampling import BILINEAR_BORDER
from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp import gpu_samples as samples
from boxwise.ops.warp.formula_pixels import CELL
from boxwise.ops.warp.gpu_cells import (
    BLENDED,
    LIST,
    LISTED,
    SHRUNK,
    STEEP,
    TAKEN,
    Note,
    read_cell,
    read_plan,
    samples_of,
)
from boxwise.ops.warp.gpu_samples import offset_of
from boxwise.runtime.triton.compiler import Block, Floats, Int, Int32, Ints, Pointer

Area = Any
"""The top and left of a cell, and the height and width of the output."""


def _shift(lane: Block, note: Note) -> Block:
    return (lane * (note >> 24) + 32) >> 6


def _sheared(note: Note) -> tuple[Block, Block]:
    """The row and column in the cell of each element. The XOR spreads a column over the banks of shared memory."""
    element = tl.arange(0, CELL * CELL)
    line = element // CELL
    lane = (element ^ line) % CELL
    other = (line + _shift(lane, note)) & (CELL - 1)
    return tl.where(note & STEEP != 0, lane, other), tl.where(note & STEEP != 0, other, lane)


def _in_order(values: Block, note: Note) -> Block:
    """Undo `_sheared`."""
    element = tl.arange(0, CELL * CELL)
    i, j = element // CELL, element % CELL
    lane, other = tl.where(note & STEEP != 0, i, j), tl.where(note & STEEP != 0, j, i)
    line = (other - _shift(lane, note)) & (CELL - 1)
    return tl.gather(values, line * CELL + (lane ^ line), 0)


def _places(first: Pointer, area: Area, WIDE: tl.constexpr, STEP: tl.constexpr) -> tuple[Block, Block]:
    """Where each run of WIDE pixels of a cell goes, and whether it lies on the output."""
    top, left, rows, columns = area
    if STEP == 1:  # in two axes, the layout of the store cannot spread back to the loads
        row, column = top + tl.arange(0, CELL)[:, None], left + tl.arange(0, CELL)[None, :]
    else:
        element = tl.arange(0, CELL * CELL // WIDE) * WIDE
        row, column = top + element // CELL, left + element % CELL
    return first + (row.to(tl.int64) * columns + column) * STEP, (row < rows) & (column < columns)


def _store(
    first: Pointer, area: Area, channel_step: Int, values: Block, note: Note, STEP: tl.constexpr, VECTOR: tl.constexpr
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


def blend_cells(
    out: Pointer, images: Pointer, plans: Pointer, notes: Pointer, table: Pointer, steps: Ints,
    fills: Floats, gains: Floats, biases: Floats, bounds: Floats, first: Int32, channels: Int32,
    rows: Int32, vectors: Int32, total: Int, cells: Int32, across: Int32, bits: Ints,
    GROUP: tl.constexpr, RULE: tl.constexpr, PROJECTIVE: tl.constexpr,
    STEP: tl.constexpr, OUT_STEP: tl.constexpr, HUGE: tl.constexpr,
    COPY: tl.constexpr, VECTOR: tl.constexpr, REGISTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Fill a cell of the channels from `first` on, one for each of `fills`. The steps are those between pixels.

    A cell that is to be shrunk is only listed, and given the fill.
    """
    REAL: tl.constexpr = plans.dtype.element_ty
    RESULT: tl.constexpr = out.dtype.element_ty
    output, top, left, own, common = read_cell(notes, tl.program_id(0), cells, across, GROUP)
    i, j = _sheared(common)
    y, x = (top + i).to(REAL), (left + j).to(REAL)
    down, along = samples_of(common)
    cover, sums = tl.zeros_like(y), ()  # type: Block, Block
    for c in tl.static_range(len(fills)):
        sums += (tl.zeros(y.shape, RESULT) + bits[c].to(RESULT) if COPY else cover,)
    for member in range(GROUP):
        note, image = tl.load(own + member * cells.to(tl.int64)), output * GROUP + member
        inverse, size, corner = read_plan(plans, image, GROUP)
        source = samples.read_source(images, table, steps, image, first, size)
        if RULE == BILINEAR_BORDER:
            for q in range(tl.where(note & BLENDED != 0, along, 0)):
                at = x + offset_of(q, along, x)
                terms = samples.column_terms(source, inverse, y, at, down, len(fills), STEP, HUGE)
                sums = samples.with_terms(sums, terms, source)
            sums, cover = samples.where_shown(
                sums, source, inverse, y, x, tl.where(note & BLENDED != 0, down * along, 0)
            )
        else:
            for p in range(tl.where(note & BLENDED != 0, down, 0)):
                for q in range(along):
                    v, u = pixels.source_of(inverse, y + offset_of(p, down, y), x + offset_of(q, along, x), PROJECTIVE)
                    v, u = v - corner[0], u - corner[1]
                    if COPY:
                        sums = samples.picked(sums, source, v, u, STEP, HUGE)
                    else:
                        terms, cover = samples.sample_terms(cover, source, v, u, note, len(fills), RULE, STEP, HUGE)
                        sums = samples.with_terms(sums, terms, source)
    if not COPY:
        sums = samples.finished(sums, cover, common, (fills, gains, biases, bounds), images, out, RULE)
    start, channel_step = samples.first_of(out, output, first, channels, rows, vectors * VECTOR, OUT_STEP)
    _store(start, (top, left, rows, vectors * VECTOR), channel_step, sums, common, OUT_STEP, VECTOR)
    if (common & SHRUNK != 0) & (first == 0):
        tl.store(notes + total + LIST + tl.atomic_add(notes + total + LISTED, 1, sem="relaxed"), tl.program_id(0))
    tl.store(notes + total + TAKEN, 0, tl.program_id(0) == 0)
