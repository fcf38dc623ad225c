"""Warp the cells whose pixels have many samples. They may be few and hold all the work, so all programs share them.

A program is one warp, and takes a tile of a few pixels at a time. The lanes of a pixel each read one of its samples,
and then hand the sums from one to the next, so that the samples are added in the same order as anywhere else.
"""

import triton.language as tl

from boxwise.geometry.sampling import BILINEAR_BORDER
from boxwise.ops.warp import formula_pixels as pixels
from boxwise.ops.warp import gpu_samples as samples
from boxwise.ops.warp.formula import Matrix, Size
from boxwise.ops.warp.gpu_cells import read_cell, read_plan, samples_of
from boxwise.ops.warp.gpu_samples import Source, Terms, offset_of
from boxwise.runtime.primitives import wide
from boxwise.runtime.triton.compiler import Block, Floats, Int, Int32, Ints, Pointer

_WARP = 32
_ROUNDING = 2.0**-20  # more than float32 moves a sample, as a share of its distance from the origin


def _touches(
    inverse: Matrix, size: Size, corner: Size, top: Int32, left: Int32, HEIGHT: tl.constexpr, WIDTH: tl.constexpr
) -> Block:
    """Whether any sample of a tile may lie on a source."""
    a, b, c, d, e, f, g, h, i = inverse
    c, f = wide(c) - corner[1], wide(f) - corner[0]
    y, x = wide(top) + 0.5 * HEIGHT, wide(left) + 0.5 * WIDTH
    tile = x, y, 0.5 * WIDTH + _ROUNDING * x, 0.5 * HEIGHT + _ROUNDING * y
    exact = wide(a), wide(b), c, wide(d), wide(e), f, wide(g), wide(h), wide(i)
    return pixels.reach_of(exact, tile, (wide(size[0]), wide(size[1])))[0]


def _of_lane(values: Block, lane: tl.constexpr, LANES: tl.constexpr) -> Block:
    if LANES > 1:
        values = tl.gather(values, tl.arange(0, _WARP) // LANES * LANES + lane, 0)
    return values


def _in_turn(
    sums: Block, cover: Block, terms: Terms, weight: Block, live: Block, source: Source, LANES: tl.constexpr
) -> tuple[Block, Block]:
    """Add the terms of each `live` lane to the sums of its pixel, and its `weight` to the cover."""
    weights = ()  # type: Block
    for k in tl.static_range(len(terms[0])):
        weights += (tl.where(live, terms[0][k], 0.0),)
    for lane in tl.static_range(LANES):
        own, sums = samples.with_terms(sums, (weights, terms[1]), source), ()
        for c in tl.static_range(len(own)):
            sums += (_of_lane(own[c], lane, LANES),)
        cover = _of_lane(cover + tl.where(live, weight, 0.0), lane, LANES)
    return sums, cover


def shrink_cells(
    out: Pointer, images: Pointer, plans: Pointer, notes: Pointer, table: Pointer, steps: Ints,
    fills: Floats, gains: Floats, biases: Floats, bounds: Floats, first: Int32, channels: Int32,
    rows: Int32, columns: Int32, total: Int, cells: Int32, across: Int32, tiles: Int32, tiles_across: Int32,
    GROUP: tl.constexpr, RULE: tl.constexpr, PROJECTIVE: tl.constexpr,
    STEP: tl.constexpr, OUT_STEP: tl.constexpr, HUGE: tl.constexpr,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """Follow `blend_cells`, on the cells that it listed. Each has so many `tiles` of HEIGHT × WIDTH pixels."""
    REAL: tl.constexpr = plans.dtype.element_ty
    LANES: tl.constexpr = _WARP // (HEIGHT * WIDTH)
    pixel, lane = tl.arange(0, _WARP) // LANES, tl.arange(0, _WARP) % LANES
    item, count = tl.program_id(0).to(tl.int64), tl.load(notes + total).to(tl.int64) * tiles
    while item < count:
        cell, tile = tl.load(notes + total + 1 + item // tiles), (item % tiles).to(tl.int32)
        output, top, left, own, common = read_cell(notes, cell, cells, across, GROUP)
        top, left = top + tile // tiles_across * HEIGHT, left + tile % tiles_across * WIDTH
        row, column = top + pixel // WIDTH, left + pixel % WIDTH
        y, x = row.to(REAL), column.to(REAL)
        down, along = samples_of(common)
        cover, sums = tl.zeros_like(y), samples.zeros(y, len(fills))
        for member in range(GROUP):
            note, image = tl.load(own + member * cells.to(tl.int64)), output * GROUP + member
            inverse, size, corner = read_plan(plans, image, GROUP)
            source = samples.read_source(images, table, steps, image, first, size)
            if (
                (note != 0)
                & (top < rows)
                & (left < columns)
                & _touches(inverse, size, corner, top, left, HEIGHT, WIDTH)
            ):
                if RULE == BILINEAR_BORDER:
                    for start in range(0, along, LANES):
                        at = x + offset_of(start + lane, along, x)
                        terms = samples.column_terms(source, inverse, y, at, down, len(fills), STEP, HUGE)
                        sums, _unused = _in_turn(sums, cover, terms, cover, start + lane < along, source, LANES)
                    sums, cover = samples.where_shown(sums, source, inverse, y, x, down * along)
                else:
                    for start in range(0, down * along, LANES):
                        p, q = (start + lane) // along, (start + lane) % along
                        v, u = pixels.source_of(
                            inverse, y + offset_of(p, down, y), x + offset_of(q, along, x), PROJECTIVE
                        )
                        v, u, none = v - corner[0], u - corner[1], tl.zeros_like(y)
                        terms, weight = samples.sample_terms(none, source, v, u, note, len(fills), RULE, STEP, HUGE)
                        sums, cover = _in_turn(sums, cover, terms, weight, p < down, source, LANES)
        values = samples.finished(sums, cover, common, (fills, gains, biases, bounds), images, out, RULE)
        origin, channel_step = samples.first_of(out, output, first, channels, rows, columns, OUT_STEP)
        place = origin + (row.to(tl.int64) * columns + column) * OUT_STEP
        for c in tl.static_range(len(fills)):
            tl.store(place + c * channel_step, values[c], (lane == 0) & (row < rows) & (column < columns))
        item += tl.num_programs(0)
