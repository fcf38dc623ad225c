"""Warp the cells whose pixels have many samples. They may be few and hold all the work, so all programs share them.

A program is one warp, and takes a tile of a few pixels at a time. The lanes of a pixel each read one of its samples,
and then hand the sums from one to the next, so that the samples are added in the same order as anywhere else.
"""

import triton.language as tl

from boxwise.geometry.sampling import BILINEAR_BORDER
from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp import gpu_samples as samples
from boxwise.ops.warp.formula import Matrix, Size
from boxwise.ops.warp.gpu_cells import LIST, LISTED, TAKEN, Note, read_cell, read_plan, samples_of
from boxwise.ops.warp.gpu_samples import Source, Terms, offset_of
from boxwise.runtime.primitives import wide
from boxwise.runtime.triton.compiler import Block, Floats, Int, Int32, Ints, Pointer

TILE = 2
"""Pixels along a side of a tile."""

_WARP = 32
_LANES = _WARP // (TILE * TILE)  # to a pixel
_ROUNDING = 2.0**-20  # more than float32 moves a sample, as a share of its distance from the origin


def _touches(inverse: Matrix, size: Size, corner: Size, top: Int32, left: Int32) -> Block:
    """Whether any sample of a tile may lie on a source."""
    a, b, c, d, e, f, g, h, i = inverse
    c, f = wide(c) - corner[1], wide(f) - corner[0]
    y, x = wide(top) + 0.5 * TILE, wide(left) + 0.5 * TILE
    tile = x, y, 0.5 * TILE + _ROUNDING * x, 0.5 * TILE + _ROUNDING * y
    exact = wide(a), wide(b), c, wide(d), wide(e), f, wide(g), wide(h), wide(i)
    return pixels.reach_of(exact, tile, (wide(size[0]), wide(size[1])))[0]


def _in_turn(sums: Block, terms: Terms, live: Block, source: Source) -> Block:
    """Add the terms of each `live` lane to the sums of its pixel."""
    weights = ()  # type: Block
    for k in tl.static_range(len(terms[0])):
        weights += (tl.where(live, terms[0][k], 0.0),)
    for lane in tl.static_range(_LANES):
        own, sums = samples.with_terms(sums, (weights, terms[1]), source), ()
        for c in tl.static_range(len(own)):
            sums += (_of_lane(own[c], lane),)
    return sums


def _of_lane(values: Block, lane: tl.constexpr) -> Block:
    return tl.gather(values, tl.arange(0, _WARP) // _LANES * _LANES + lane, 0)


def _resized(
    sums: Block, source: Source, inverse: Matrix, y: Block, x: Block, note: Note,
    STEP: tl.constexpr, HUGE: tl.constexpr,
) -> tuple[Block, Block]:  # fmt: skip
    """The sums and the cover of a letterbox. Each lane sums a whole column of samples."""
    down, along = samples_of(note)
    for start in range(0, along, _LANES):
        q = start + tl.arange(0, _WARP) % _LANES
        terms = samples.column_terms(source, inverse, y, x + offset_of(q, along, x), down, len(sums), STEP, HUGE)
        sums = _in_turn(sums, terms, q < along, source)
    return samples.where_shown(sums, source, inverse, y, x, down * along)


def _blended(
    sums: Block, cover: Block, source: Source, inverse: Matrix, corner: Size, y: Block, x: Block, note: Note,
    RULE: tl.constexpr, PROJECTIVE: tl.constexpr, STEP: tl.constexpr, HUGE: tl.constexpr,
) -> tuple[Block, Block]:  # fmt: skip
    """The sums and the cover with all samples of a source."""
    down, along = samples_of(note)
    for start in range(0, down * along, _LANES):
        k = start + tl.arange(0, _WARP) % _LANES
        p, q = k // along, k % along
        v, u = pixels.source_of(inverse, y + offset_of(p, down, y), x + offset_of(q, along, x), PROJECTIVE)
        v, u = v - corner[0], u - corner[1]
        terms, weight = samples.sample_terms(tl.zeros_like(y), source, v, u, note, len(sums), RULE, STEP, HUGE)
        sums, weight = _in_turn(sums, terms, p < down, source), tl.where(p < down, weight, 0.0)
        for lane in tl.static_range(_LANES):
            cover += _of_lane(weight, lane)
    return sums, cover


def shrink_cells(
    out: Pointer, images: Pointer, plans: Pointer, notes: Pointer, table: Pointer, steps: Ints,
    fills: Floats, gains: Floats, biases: Floats, bounds: Floats, first: Int32, channels: Int32,
    rows: Int32, columns: Int32, total: Int, cells: Int32, across: Int32, tiles: Int32, tiles_across: Int32,
    GROUP: tl.constexpr, RULE: tl.constexpr, PROJECTIVE: tl.constexpr,
    STEP: tl.constexpr, OUT_STEP: tl.constexpr, HUGE: tl.constexpr,
) -> None:  # fmt: skip
    """Follow `blend_cells`, on the cells that it listed. Each has so many `tiles`."""
    REAL: tl.constexpr = plans.dtype.element_ty
    pixel, lane = tl.arange(0, _WARP) // _LANES, tl.arange(0, _WARP) % _LANES
    item, count = tl.program_id(0), tl.load(notes + total + LISTED) * tiles
    while item < count:
        cell, tile = tl.load(notes + total + LIST + item // tiles), item % tiles
        output, top, left, own, common = read_cell(notes, cell, cells, across, GROUP)
        top, left = top + tile // tiles_across * TILE, left + tile % tiles_across * TILE
        row, column = top + pixel // TILE, left + pixel % TILE
        y, x, on_output = row.to(REAL), column.to(REAL), (top < rows) & (left < columns)
        cover, sums = tl.zeros_like(y), samples.zeros(y, len(fills))
        for member in range(GROUP):
            note, image = tl.load(own + member * cells.to(tl.int64)), output * GROUP + member
            inverse, size, corner = read_plan(plans, image, GROUP)
            source = samples.read_source(images, table, steps, image, first, size)
            if (note != 0) & on_output & _touches(inverse, size, corner, top, left):
                if RULE == BILINEAR_BORDER:
                    sums, cover = _resized(sums, source, inverse, y, x, note, STEP, HUGE)
                else:
                    sums, cover = _blended(
                        sums, cover, source, inverse, corner, y, x, note, RULE, PROJECTIVE, STEP, HUGE
                    )
        values = samples.finished(sums, cover, common, (fills, gains, biases, bounds), images, out, RULE)
        origin, channel_step = samples.first_of(out, output, first, channels, rows, columns, OUT_STEP)
        place = origin + (row.to(tl.int64) * columns + column) * OUT_STEP
        for c in tl.static_range(len(fills)):
            tl.store(place + c * channel_step, values[c], (lane == 0) & (row < rows) & (column < columns))
        item = tl.num_programs(0) + tl.atomic_add(notes + total + TAKEN, 1, sem="relaxed")
