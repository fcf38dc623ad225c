"""The backward of RoI sampling without atomics: each tile of a map gathers from the bins that reach it, in box order.

One warp has a tile, and as many of its channels as the registers hold. If the boxes crowd on it, the warp gives up,
and a second launch deals those boxes out to several warps, whose sums are then added in a fixed order.
Where the boxes are many and the channels few, a tile takes its samples from `gpu_sorted` and looks at no box.
"""

import math

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry import sampling
from boxwise.geometry.boxes import Extent
from boxwise.geometry.overlap import apart
from boxwise.ops.roi import formula as roi
from boxwise.ops.roi.formula import END_I, END_J, FIRST_I, FIRST_J, Grid, Span
from boxwise.ops.roi.formula_quads import for_format
from boxwise.ops.roi.gpu_grids import Rois, of_level, plan_of, weights_on
from boxwise.ops.roi.gpu_maps import MIN_CHANNELS, in_format, is_dense
from boxwise.ops.roi.gpu_sorted import Sorted, batch_size, sort_samples, stretches_of, sum_stretches
from boxwise.runtime.primitives import Real
from boxwise.runtime.triton.allocation import Sizes, empty, summing_dtype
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
_SORTED_CHANNELS = 32  # with more, the sums of one sample fill a warp's registers, and sorting does not repay
_CROWD_WARPS = 4  # on one part of a crowded tile's sorted samples
_MIN_BUDGET, _STEPS_A_BIN = 128, 4  # a step is a box or a bin on one tile
_NONE = 2**31 - 1
_UNSORTED = Sorted()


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
            weights = weights_on(y, x, ys, xs, height, width, zero, RULE)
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


def _store(target: Pointer, sums: Block, mask: Block, adds: Block) -> None:
    """Store the sums; or if it `adds`, which may be None, add them to what is there."""
    if adds is not None:
        sums += tl.load(target, mask & adds, 0.0)
    tl.store(target, sums, mask)


def _store_planes(
    target: Pointer, on_map: Block, sums: Block, first: Int32, channels: Int32, area: Int, adds: Block
) -> None:
    """Store every fourth channel at a time: the addresses of all would not fit in the registers."""
    quarter: tl.constexpr = sums.shape[1] // 4
    even, odd = tl.split(tl.reshape(sums, (sums.shape[0], quarter, 2, 2)))
    now, later = tl.split(even)
    then, last = tl.split(odd)
    for n in tl.range(4, loop_unroll_factor=1):
        c = first + n + 4 * tl.arange(0, quarter)[None, :]
        _store(target + c * area, now, on_map & (c < channels), adds)
        now, then, later = then, later, last


def _gather(
    table: Pointer, ledger: Pointer, partial: Pointer, gradient: Pointer, maps: Pointers, heights: Ints, widths: Ints,
    starts: Ints, box_blocks: Int32, tiles: Int32, vectors: Int32, cells: Int32, columns: Int32, budget: Int32,
    slots: Int32, keys: Pointer, order: Pointer, samples: Int32, resumed: Int32,
    FMT: tl.constexpr, RULE: tl.constexpr, INTERLEAVED: tl.constexpr, OUT_INTERLEAVED: tl.constexpr,
    VECTOR: tl.constexpr, CHANNELS: tl.constexpr, HIGH: tl.constexpr, WIDE: tl.constexpr, QUEUED: tl.constexpr,
    LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Take a tile each, and queue it if it is over `budget`; or share out the tiles that are QUEUED.

    `starts` count the tiles before each level. The last levels go first, since their tiles have the most work.
    A queued tile is split only as far as `partial` has `slots` for the sums of its parts.
    If there is an `order`, the table holds the y and x of its samples, and the ledger only the queue.
    """
    pitch, channels = box_blocks.to(tl.int64) * _BOXES, vectors * VECTOR
    queue = ledger + pitch + 2 * box_blocks
    jobs, stride, parts = tl.program_id(0) + 1, 1, 1
    if QUEUED:
        jobs, stride = tl.load(queue), tl.num_programs(0)
        while (jobs <= slots // 2) & (parts < _MAX_PARTS):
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
        if OUT_INTERLEAVED:
            box_step, channel_step, cell_step = cells.to(tl.int64) * channels, 1, channels.to(tl.int64)
        else:
            box_step, channel_step, cell_step = cells.to(tl.int64) * channels, cells.to(tl.int64), 1
        sums, lane, work = tl.zeros((HIGH * WIDE, CHANNELS), zero.dtype), tl.arange(0, _BOXES), job * 0
        if order is None:
            corners = (left.to(real), top.to(real), (left + WIDE).to(real), (top + HIGH).to(real))
            window = roi.catchment(corners, height.to(real), width.to(real), RULE)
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
        else:
            begins, ends = stretches_of(keys, samples, image, top, left, height, width, HIGH, WIDE)
            work = tl.sum(ends - begins)
            if (work > 0) & (work <= budget):
                sums = sum_stretches(
                    table, order, begins, ends, job % parts, parts, gradient + c * channel_step, c < channels,
                    box_step, cell_step, cells, y.to(real), x.to(real), height.to(real), width.to(real), zero,
                    RULE, HIGH, LANES,
                )  # fmt: skip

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
            adds = None if order is None else resumed != 0
            if INTERLEAVED:
                _store(target + place * channels + c, sums, on_map & (c < channels), adds)
            else:
                _store_planes(target + place, on_map, sums, number // tiles * CHANNELS, channels, area, adds)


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


class _Tiles:
    """The tiles of some maps, and the two launches that fill them."""

    def __init__(self, rois: Rois, channels: int, interleaved: bool, out_interleaved: bool, rule: int) -> None:
        _, _, _, (_, images), heights, widths, _ = rois
        high, wide, block = _tiling(channels, interleaved)
        self.count, starts = 0, [0] * len(heights)
        for level in reversed(range(len(heights))):
            starts[level] = self.count
            self.count += images * blocks(heights[level], high) * blocks(widths[level], wide)
        self.groups, self._values = blocks(channels, block), high * wide * block
        self._levels = heights, widths, tuple(starts)
        self.queue_length = 1 + 2 * self.count * self.groups
        self._constants = {
            "RULE": rule, "INTERLEAVED": interleaved, "OUT_INTERLEAVED": out_interleaved,
            "VECTOR": 8 if channels % 8 == 0 else 1, "CHANNELS": block, "HIGH": high, "WIDE": wide,
        }  # fmt: skip

    def shared_sums(self, room: int, dtype: torch.dtype) -> tuple[int, int]:
        """How many parts of crowded tiles can keep their sums in `room` bytes, and the count of those sums."""
        slots = max(1, min(_WARPS, room // (self._values * dtype.itemsize)))
        return slots, slots * self._values

    def fill(
        self, maps: list[Tensor], gradient: Tensor, scratch: list[Tensor], slots: int,
        fmt: int = 0, box_blocks: int = 0, samples: Sorted = _UNSORTED,
    ) -> None:  # fmt: skip
        """From so many blocks of boxes of this format, or else from sorted samples, which are alike in all formats."""
        count, channels, rows, columns = gradient.shape
        # A tile may take as many steps as each warp would, if the boxes were spread evenly.
        budget = min(max(_MIN_BUDGET, _STEPS_A_BIN * count * rows * columns * self.groups // _WARPS), _NONE // 2)
        jobs, lanes = self.count * self.groups, 8 if channels < MIN_CHANNELS else 2
        for programs, allowed, queued in (jobs, budget, False), (max(slots, min(jobs, _WARPS)), _NONE, True):
            warps = _CROWD_WARPS if queued and samples.length else 1
            compiled(_gather, *for_format(fmt))(
                programs, *scratch, gradient, tuple(maps), *self._levels, box_blocks, self.count,
                channels // self._constants["VECTOR"], rows * columns, columns, allowed, slots, *samples, warps=warps,
                FMT=fmt, QUEUED=queued, LANES=lanes * warps, **self._constants,
            )  # fmt: skip


def _by_boxes(tiles: _Tiles, gradient: Tensor, rois: Rois, maps: list[Tensor], options: list[int], room: int) -> None:
    boxes, (count, _, rows, columns), (fmt, rule, ratio) = rois[0], gradient.shape, options
    box_blocks, dtype = blocks(max(count, 1), _BOXES), summing_dtype(gradient.dtype)
    fields, entries = _FIELDS * box_blocks * _BOXES, box_blocks * (_BOXES + 2) + tiles.queue_length
    slots, values = tiles.shared_sums(room - fields * boxes.itemsize - entries * 4, dtype)
    table, ledger, partial = workspace(boxes, (fields, boxes.dtype), (entries, torch.int32), (values, dtype))
    compiled(_tabulate, *for_format(fmt))(
        box_blocks, *rois, table, ledger, rows, columns,
        WIDTH=boxes.shape[1], FMT=fmt, RULE=rule, RATIO=ratio, LEVELS=len(maps),
    )  # fmt: skip
    tiles.fill(maps, gradient, [table, ledger, partial], slots, fmt, box_blocks)


def _by_samples(tiles: _Tiles, gradient: Tensor, rois: Rois, sums: Tensor, options: list[int], room: int) -> bool:
    """Return False, with nothing done, where sorting does not repay.

    It may use as much memory as the table of `_by_boxes` would. Half precision may take what float32 would.
    """
    boxes, (count, _, rows, columns), (fmt, rule, _) = rois[0], gradient.shape, options
    dtype, table = summing_dtype(sums.dtype), count * (_FIELDS * boxes.itemsize + 4)
    room = max(room, table if dtype is sums.dtype else table - sums.nbytes) - 4 * tiles.queue_length
    batch = batch_size(rois, rows * columns, tiles.count, room)
    if not batch:
        return False
    widened = batch < count and dtype is not sums.dtype  # or each batch would round them
    target = torch.empty_like(sums, dtype=dtype) if widened else sums
    queue = empty(boxes, (tiles.queue_length,), torch.int32)
    slots, values = tiles.shared_sums(room // 3, dtype)  # a sort that is done has given back more than that
    for first in range(0, count, batch):
        part = gradient[first : first + batch]
        points, samples = sort_samples(rois, first, part.shape[0], rows, columns, fmt, rule, queue)
        tiles.fill([target], part, [points, queue, empty(boxes, (values,), dtype)], slots, samples=samples)
        del points, samples
    if widened:
        sums.copy_(target)
    return True


def gather(gradient: Tensor, rois: Rois, maps: list[Tensor], interleaved: bool, options: list[int]) -> None:
    """Fill the maps, which are all dense in one memory format, using about as much memory again."""
    channels, (_, rule, ratio), room = gradient.shape[1], options, sum([each.nbytes for each in maps])
    repays = channels >= MIN_CHANNELS and (ratio == 0 or gradient.nbytes >= _FEW_BYTES)
    out_interleaved = is_dense(gradient, True) or (repays and 8 * gradient.nbytes <= 7 * room)
    given, gradient = gradient, in_format(gradient, out_interleaved)
    room -= 0 if gradient is given else gradient.nbytes
    tiles = _Tiles(rois, channels, interleaved, out_interleaved, rule)
    may_sort = rule < sampling.ALIGNED and channels <= _SORTED_CHANNELS
    if not may_sort or not _by_samples(tiles, gradient, rois, maps[0], options, room):
        _by_boxes(tiles, gradient, rois, maps, options, room)
