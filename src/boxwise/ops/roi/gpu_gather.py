"""The backward of RoI sampling without atomics: each tile of a map gathers from the bins that reach it, in box order.

One warp has a tile, and as many of its channels as the registers hold. If the boxes crowd on it, the warp gives up,
and a second launch deals those boxes out to several warps, whose sums are then added in a fixed order.
"""

import math

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry import sampling
from boxwise.geometry.boxes import Extent
from boxwise.geometry.overlap import apart
from boxwise.geometry.sampling import Taps
from boxwise.ops.roi import formula as roi
from boxwise.ops.roi.formula import END_I, END_J, FIRST_I, FIRST_J, Grid, Span
from boxwise.ops.roi.formula_quads import for_format
from boxwise.ops.roi.gpu_grids import Rois, of_level, plan_of
from boxwise.ops.roi.gpu_maps import MIN_CHANNELS, in_format, is_dense
from boxwise.runtime.primitives import Real
from boxwise.runtime.triton.allocation import Sizes, summing_dtype
from boxwise.runtime.triton.compiler import Block, Floats, Int, Int32, Ints, Pointer, Pointers, blocks, compiled
from boxwise.runtime.triton.primitives import zero_for
from boxwise.runtime.triton.workspace import workspace
from boxwise.spatial.gpu.boxes import read_fields

_BOXES = 128  # tested against a tile at once
_MANY = 6  # of them near the tile repay a closer test of all
_PLAN = 16  # room for a grid and a span
_FIELDS = 4 + _PLAN
_DOWN, _ACROSS = 4, 8  # samples weighed at once
_FEW_VALUES = 2**21  # smaller maps have too few tiles to fill the card
_FEW_BYTES = 2**23  # a smaller gradient does not repay the launch that transposes it, unless sampling is adaptive
_WARPS = 2048  # about as many as run at once
_MAX_PARTS = 128
_MIN_BUDGET, _STEPS_A_BIN = 128, 4  # a step is a box or a bin on one tile
_NONE = 2**31 - 1


def _tabulate(
    boxes: Pointer, index: Pointer, levels: Pointer, counts: Ints, heights: Ints, widths: Ints, pyramid: Floats,
    table: Pointer, ledger: Pointer, rows: Int32, columns: Int32,
    WIDTH: tl.constexpr, FMT: tl.constexpr, RULE: tl.constexpr, RATIO: tl.constexpr, LEVELS: tl.constexpr,
) -> None:  # fmt: skip
    """Fill the table with four columns of envelopes, and then a row for each box's grid and span.

    The ledger gets each box's owner, a number for its image and level, or -1 if it has no samples; then the least and
    the greatest owner of each block of boxes; and then the length of the queue of crowded tiles, which follows.
    """
    block, pitch = tl.program_id(0).to(tl.int64), tl.num_programs(0).to(tl.int64) * _BOXES
    k = block * _BOXES + tl.arange(0, _BOXES)
    level, image, _, _, grid, span = plan_of(
        boxes, index, levels, counts, heights, widths, pyramid, rows, columns, k, WIDTH, FMT, RULE, RATIO
    )
    owner = tl.where((k < counts[0]) & (span[FIRST_I] < span[END_I]), image * LEVELS + level, -1).to(tl.int32)
    tl.store(ledger + k, owner)
    tl.store(ledger + pitch + 2 * block, tl.min(tl.where(owner < 0, _NONE, owner)))
    tl.store(ledger + pitch + 2 * block + 1, tl.max(owner))
    tl.store(ledger + pitch + 2 * tl.num_programs(0), 0, block == 0)
    envelope = roi.envelope(grid)
    for field in tl.static_range(4):
        tl.store(table + field * pitch + k, envelope[field])
        tl.store(table + 4 * pitch + k * _PLAN + roi.GRID_FIELDS + field, span[field])
    for field in tl.static_range(roi.GRID_FIELDS):
        tl.store(table + 4 * pitch + k * _PLAN + field, grid[field])


def _blocks_of(owner: Int32, ranges: Pointer, count: Int32) -> tuple[Int32, Int32]:
    """The first of the blocks of boxes that may hold an owner's, and the last."""
    first, last = count, count * 0 - 1
    for start in range(0, count, 32):
        block = start + tl.arange(0, 32)
        least = tl.load(ranges + 2 * block, block < count, 0)
        greatest = tl.load(ranges + 2 * block + 1, block < count, -1)
        holds = (least <= owner) & (owner <= greatest)
        first = tl.minimum(first, tl.min(tl.where(holds, block, count)))
        last = tl.maximum(last, tl.max(tl.where(holds, block, -1)))
    return first, last


def _samples_in(plan: Pointer, window: Extent) -> tuple[Grid, Span]:
    grid = read_fields(plan, 1, roi.GRID_FIELDS)
    return grid, roi.narrowed(read_fields(plan + roi.GRID_FIELDS, 1, 4), grid, window)


def _reaching(plans: Pointer, window: Extent) -> Block:
    """Which of a block of boxes may have a sample in `window`. The envelope of a large or a thin box says little."""
    reaching = tl.zeros((_BOXES // 4, 4), tl.int32)
    for quarter in tl.range(4, loop_unroll_factor=1):
        _, span = _samples_in(plans + (4 * tl.arange(0, _BOXES // 4)[:, None] + quarter) * _PLAN, window)
        has_samples = (span[FIRST_I] < span[END_I]) & (span[FIRST_J] < span[END_J])
        reaching |= (has_samples & (tl.arange(0, 4)[None, :] == quarter)).to(tl.int32)
    return tl.reshape(reaching, (_BOXES,)) != 0


def _weight(taps: Taps, pixels: Block) -> Block:
    pixel, weight, next_weight = taps
    return tl.where(pixels == pixel, weight, tl.where(pixels - 1.0 == pixel, next_weight, 0.0))


def _row_sums(terms: Block) -> Block:
    """Halve all rows together, so that their shuffles overlap; `tl.sum` would finish one row before the next."""
    for _ in tl.static_range(5):
        terms = tl.sum(tl.reshape(terms, (terms.shape[0], terms.shape[1] // 2, 2)), 2)
    return terms


def _add_box(
    sums: Block, work: Int32, gradient: Block, live: Block, cell_step: Int, columns: Int32, grid: Grid, span: Span,
    ys: Block, xs: Block, height: Real, width: Real, zero: Real,
    FMT: tl.constexpr, RULE: tl.constexpr,
) -> tuple[Block, Int32]:  # fmt: skip
    """Weigh a warp's worth of samples against every pixel of the tile; then add each bin that has any weight."""
    lane, share = tl.arange(0, _DOWN * _ACROSS), roi.share(grid, zero)
    for top in range(span[FIRST_I].to(tl.int32), span[END_I].to(tl.int32), _DOWN):
        for left in range(span[FIRST_J].to(tl.int32), span[END_J].to(tl.int32), _ACROSS):
            i, j = (top + lane // _ACROSS).to(ys.dtype), (left + lane % _ACROSS).to(ys.dtype)
            y, x = roi.position(grid, i[None, :], j[None, :], FMT)
            weights = _weight(sampling.taps(y, height, RULE, zero), ys) * _weight(
                sampling.taps(x, width, RULE, zero), xs
            )
            row, column = roi.bin_of(grid, i, j)
            row, column = row.to(tl.int32), column.to(tl.int32)
            weighs = (tl.max(weights, 0) > 0.0) & (i < span[END_I]) & (j < span[END_J])
            bins = tl.where(weighs, row * columns + column, _NONE)
            cell = tl.min(bins)
            while cell != _NONE:
                values = tl.load(gradient + cell * cell_step, live, 0.0).to(zero.dtype)
                weight = _row_sums(tl.where(bins[None, :] == cell, weights, 0.0))
                weight, values = tl.broadcast(weight, values * share)
                sums = tl.where(weight != 0.0, tl.fma(weight, values, sums), sums)
                cell, work = tl.min(tl.where(bins > cell, bins, _NONE)), work + 1
    return sums, work


def _store_planes(target: Pointer, on_map: Block, sums: Block, first: Int32, channels: Int32, area: Int) -> None:
    """Store every fourth channel at a time: the addresses of all would not fit in the registers."""
    quarter: tl.constexpr = sums.shape[1] // 4
    even, odd = tl.split(tl.reshape(sums, (sums.shape[0], quarter, 2, 2)))
    now, later = tl.split(even)
    then, last = tl.split(odd)
    for n in tl.range(4, loop_unroll_factor=1):
        c = first + n + 4 * tl.arange(0, quarter)[None, :]
        tl.store(target + c * area, now, on_map & (c < channels))
        now, then, later = then, later, last


def _gather(
    table: Pointer, ledger: Pointer, partial: Pointer, gradient: Pointer, maps: Pointers, heights: Ints, widths: Ints,
    starts: Ints, box_blocks: Int32, tiles: Int32, vectors: Int32, cells: Int32, columns: Int32, budget: Int32,
    FMT: tl.constexpr, RULE: tl.constexpr, INTERLEAVED: tl.constexpr, OUT_INTERLEAVED: tl.constexpr,
    VECTOR: tl.constexpr, CHANNELS: tl.constexpr, HIGH: tl.constexpr, WIDE: tl.constexpr, QUEUED: tl.constexpr,
) -> None:  # fmt: skip
    """Take a tile each, and queue it if it is over `budget`; or share out the tiles that are QUEUED.

    `starts` count the tiles before each level. The last levels go first, since their tiles have the most work.
    """
    pitch, channels = box_blocks.to(tl.int64) * _BOXES, vectors * VECTOR
    queue = ledger + pitch + 2 * box_blocks
    jobs, stride, parts = tl.program_id(0) + 1, 1, 1
    if QUEUED:
        jobs, stride = tl.load(queue), tl.num_programs(0)
        while (jobs <= tl.num_programs(0) // 2) & (parts < _MAX_PARTS):
            jobs, parts = 2 * jobs, 2 * parts
    for job in range(tl.program_id(0), jobs, stride):
        entry, number = queue + 1 + 2 * (job // parts), job
        if QUEUED:
            number = tl.load(entry)
        tile, c = number % tiles, (number // tiles * CHANNELS + tl.arange(0, CHANNELS))[None, :]
        level = tile * 0
        for other in tl.static_range(len(starts)):
            level += (tile < starts[other]).to(tl.int32)
        height, width = of_level(heights, level).to(tl.int32), of_level(widths, level).to(tl.int32)
        tile -= of_level(starts, level).to(tl.int32)
        down, across = tl.cdiv(height, HIGH), tl.cdiv(width, WIDE)
        image, top, left = tile // across // down, tile // across % down * HIGH, tile % across * WIDE
        pixel = tl.arange(0, HIGH * WIDE)[:, None]
        y, x = top + pixel // WIDE, left + pixel % WIDE

        real: tl.constexpr = table.dtype.element_ty
        zero, owner = zero_for(gradient), image * len(starts) + level
        corners = (left.to(real), top.to(real), (left + WIDE).to(real), (top + HIGH).to(real))
        window = roi.catchment(corners, height.to(real), width.to(real), RULE)
        if OUT_INTERLEAVED:
            box_step, channel_step, cell_step = cells.to(tl.int64) * channels, 1, channels.to(tl.int64)
        else:
            box_step, channel_step, cell_step = cells.to(tl.int64) * channels, cells.to(tl.int64), 1
        sums, lane, work = tl.zeros((HIGH * WIDE, CHANNELS), zero.dtype), tl.arange(0, _BOXES), job * 0
        block, last = _blocks_of(owner, ledger + pitch, box_blocks)
        while (block <= last) & (work <= budget):
            first = block.to(tl.int64) * _BOXES
            near = (tl.load(ledger + first + lane) == owner) & ((lane ^ job) & (parts - 1) == 0)
            near &= ~apart(read_fields(table + first + lane, pitch, 4), window)
            if tl.sum(near.to(tl.int32)) > _MANY:
                near &= _reaching(table + 4 * pitch + first * _PLAN, window)
            hit = tl.min(tl.where(near, lane, _BOXES))
            while (hit < _BOXES) & (work <= budget):
                grid, span = _samples_in(table + 4 * pitch + (first + hit) * _PLAN, window)
                sums, work = _add_box(
                    sums, work + 1, gradient + (first + hit) * box_step + c * channel_step, c < channels, cell_step,
                    columns, grid, span, y.to(real), x.to(real), height.to(real), width.to(real), zero, FMT, RULE,
                )  # fmt: skip
                hit = tl.min(tl.where(near & (lane > hit), lane, _BOXES))
            block += 1

        done = work <= budget
        if not QUEUED and work > budget:
            entry = queue + 1 + 2 * tl.atomic_add(queue, 1, sem="relaxed")
            tl.store(entry, number)
            tl.store(entry + 1, 0)
        if QUEUED and parts > 1:  # the last part to finish adds them all
            size: tl.constexpr = HIGH * WIDE * CHANNELS
            slot = partial + pixel * CHANNELS + tl.arange(0, CHANNELS)[None, :]
            tl.store(slot + job * size, sums)
            tl.debug_barrier()
            done = tl.atomic_add(entry + 1, 1) == parts - 1
            if done:
                sums = tl.zeros_like(sums)
                for part in range(parts):
                    sums += tl.load(slot + (job // parts * parts + part) * size, cache_modifier=".cg")
        if done:
            area, on_map = height.to(tl.int64) * width, (y < height) & (x < width)
            target, place = of_level(maps, level) + image * area * channels, y.to(tl.int64) * width + x
            if INTERLEAVED:
                tl.store(target + place * channels + c, sums, on_map & (c < channels))
            else:
                _store_planes(target + place, on_map, sums, number // tiles * CHANNELS, channels, area)


def _tiling(channels: int, interleaved: bool) -> tuple[int, int, int]:
    """The height, width and channels of a tile. Planes are written quickly only in rows of 32 bytes."""
    if channels > 128:
        return (2, 4, 256) if interleaved else (1, 8, 256)
    return 2, 8, 4 if channels < MIN_CHANNELS else 32 if channels <= 32 else 128


def gathers_quickly(gradient: Tensor, shapes: list[Sizes], ratio: int) -> bool:
    """Whether `gather` beats atomic additions: it needs many channels and tiles, and bins of several samples."""
    values = sum(map(math.prod, shapes))
    if ratio == 1 or gradient.shape[1] <= 128 or values < _FEW_VALUES:
        return False
    # Reading planes halves its speed, which only adaptive sampling makes up for.
    return ratio == 0 or 8 * gradient.numel() <= 7 * values or is_dense(gradient, True)


def gather(gradient: Tensor, rois: Rois, maps: list[Tensor], interleaved: bool, options: list[int]) -> None:
    """Fill the maps, which are all dense in one memory format, using about as much memory again."""
    boxes, _, _, (count, images), heights, widths, _ = rois
    (_, channels, rows, columns), (fmt, rule, ratio) = gradient.shape, options
    high, wide, block = _tiling(channels, interleaved)
    tiles, starts = 0, [0] * len(maps)
    for level in reversed(range(len(maps))):
        starts[level] = tiles
        tiles += images * blocks(heights[level], high) * blocks(widths[level], wide)
    groups, box_blocks = blocks(channels, block), blocks(max(count, 1), _BOXES)

    room, dtype = sum([each.nbytes for each in maps]), summing_dtype(gradient.dtype)
    repays = channels >= MIN_CHANNELS and (ratio == 0 or gradient.nbytes >= _FEW_BYTES)
    out_interleaved = is_dense(gradient, True) or (repays and 8 * gradient.nbytes <= 7 * room)
    given, gradient = gradient, in_format(gradient, out_interleaved)
    fields, entries = _FIELDS * box_blocks * _BOXES, box_blocks * (_BOXES + 2) + 1 + 2 * tiles * groups
    room -= fields * boxes.itemsize + entries * 4 + (0 if gradient is given else gradient.nbytes)
    slots = max(1, min(_WARPS, room // (high * wide * block * dtype.itemsize)))
    table, ledger, partial = workspace(
        boxes, (fields, boxes.dtype), (entries, torch.int32), (slots * high * wide * block, dtype)
    )
    compiled(_tabulate, *for_format(fmt))(
        box_blocks, *rois, table, ledger, rows, columns,
        WIDTH=boxes.shape[1], FMT=fmt, RULE=rule, RATIO=ratio, LEVELS=len(maps),
    )  # fmt: skip

    # A tile may take as many steps as each warp would, if the boxes were spread evenly.
    budget = min(max(_MIN_BUDGET, _STEPS_A_BIN * count * rows * columns * groups // _WARPS), _NONE // 2)
    vector = 8 if channels % 8 == 0 else 1
    for programs, allowed, queued in (tiles * groups, budget, False), (slots, _NONE, True):
        compiled(_gather, *for_format(fmt))(
            programs, table, ledger, partial, gradient, tuple(maps), heights, widths, tuple(starts), box_blocks, tiles,
            channels // vector, rows * columns, columns, allowed, warps=1,
            FMT=fmt, RULE=rule, INTERLEAVED=interleaved, OUT_INTERLEAVED=out_interleaved,
            VECTOR=vector, CHANNELS=block, HIGH=high, WIDE=wide, QUEUED=queued,
        )  # fmt: skip
