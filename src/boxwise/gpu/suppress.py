"""Greedy suppression that never leaves the device.

Boxes go in score order, a chunk at a time. One launch compares a chunk with the boxes kept so far, and with itself
into a bit matrix. The next finds the one fixed point of "kept = no kept, better neighbour", which is the greedy answer.
The matrix has a chunk's size, so memory grows only in step with the boxes.
"""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.formulas import shape
from boxwise.formulas.boxes import NAN
from boxwise.formulas.overlap import IOU, apart, ratio
from boxwise.formulas.shapes import SHAPES
from boxwise.formulas.suppress import exceeds, takes_part
from boxwise.gpu.compiler import Block, Float, Int, Int32, Pointer, blocks, compiled
from boxwise.gpu.primitives import count_bits, lowest_bit
from boxwise.gpu.rows import read_row
from boxwise.gpu.table import WORD, across, down, envelope_at, figure_at, new_table, pack, put_figure, read_figure

_BOXES = 128
_COMPARED = 32  # one warp, so that threads wait only for their neighbours
_CHUNK = 2048
_STEP = 256  # boxes that settle together
_KEPT_SLICES = 64  # programs that share the kept boxes, for each block of a chunk
_COUNTED_PAIRS = 1 << 28  # up to here, counting the better boxes is quicker than sorting
_RANKED, _RIVALS = 16, 512


def _image_and_boxes(count: Int, SIZE: tl.constexpr) -> tuple[Int, Block]:
    per_image = tl.cdiv(count, SIZE).to(tl.int32)
    first = (tl.program_id(0) % per_image).to(tl.int64) * SIZE
    return (tl.program_id(0) // per_image).to(tl.int64), first + tl.arange(0, SIZE)


def _score_keys(
    boxes: Pointer, scores: Pointer, keys: Pointer, order: Pointer, total: Int, min_score: Float, WIDTH: tl.constexpr
) -> None:
    """A key sorts the best box first, and is NaN for one that takes no part."""
    i = tl.program_id(0).to(tl.int64) * _BOXES + tl.arange(0, _BOXES)
    score = tl.load(scores + i, i < total, 0.0)
    wanted = takes_part(read_row(boxes, i, i < total, WIDTH), score, min_score)
    tl.store(keys + i, tl.where(wanted, 0.0 - score, NAN), i < total)
    if order is not None:
        tl.store(order + i, -1, i < total)


def score_keys(boxes: Tensor, scores: Tensor, min_score: float, order: Tensor | None = None) -> Tensor:
    """Return the keys of (B, N) scores, and fill `order` with -1."""
    keys, total = torch.empty_like(scores), scores.numel()
    compiled(_score_keys)(blocks(total, _BOXES), boxes, scores, keys, order, total, min_score, WIDTH=boxes.shape[-1])
    return keys


def _count_better(keys: Pointer, order: Pointer, total: Int32) -> None:
    image, i = _image_and_boxes(total, _RANKED)
    i = i.to(tl.int32)
    keys += image * total
    key = tl.load(keys + i, i < total, NAN)[:, None]
    better = tl.zeros((_RANKED, _RIVALS), tl.int32)
    for first in range(0, total, _RIVALS):
        j = first + tl.arange(0, _RIVALS)[None, :]
        other = tl.load(keys + j, j < total, NAN)
        better += tl.where(j < i[:, None], other <= key, other < key).to(tl.int32)
    tl.store(order + image * total + tl.sum(better, 1)[:, None], i[:, None], key == key)


def _tabulate_ranked(
    boxes: Pointer, keys: Pointer, order: Pointer, groups: Pointer, table: Pointer, ranked_groups: Pointer,
    dead: Pointer, kept: Pointer, counts: Pointer, total: Int, count: Int, pitch: Int, max_keep: Int,
    FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    """Put the first `count` boxes of each image into the table in score order, and clear the results."""
    image, rank = _image_and_boxes(tl.maximum(count, max_keep), _BOXES)
    tl.store(kept + image * max_keep + rank, -1, rank < max_keep)
    tl.store(counts + image + 0 * rank, 0, rank == 0)
    mine, place = rank < count, image * count + rank
    i = tl.load(order + image * total + rank, mine, -1)
    key = tl.load(keys + image * total + i, i >= 0, NAN)
    put_figure(table, pitch, place, mine, read_figure(boxes, image * total + i, key == key, FMT, WIDTH, WIDE))
    tl.store(dead + place, key != key, mine)
    if groups is not None:
        tl.store(ranked_groups + place, tl.load(groups + image * total + i, i >= 0, 0), mine)


def _compare(
    table: Pointer, groups: Pointer, dead: Pointer, matrix: Pointer, kept_ranks: Pointer, counts: Pointer,
    pitch: Int, count: Int, start: Int, chunk: Int32, slots: Int32, max_keep: Int, threshold: Float,
    NARROW: tl.constexpr,
) -> None:  # fmt: skip
    """A program has a block of the chunk and a slot: one word of the chunk itself, or a slice of the kept boxes."""
    tiles, words = chunk // _COMPARED, chunk // WORD
    slot, strip = tl.program_id(0) % slots, tl.program_id(0) // slots
    image, row = (strip // tiles).to(tl.int64), strip % tiles * _COMPARED
    so_far, against_kept = tl.load(counts + image), slot >= words
    first = tl.where(against_kept, (slot - words) * WORD, start + slot * WORD)
    end = tl.where(against_kept, so_far, tl.minimum(first + WORD, tl.minimum(start + row + _COMPARED, count)))
    if (first < end) & (so_far < max_keep) & (start + row < count):
        table, dead, kept_ranks = table + image * count, dead + image * count, kept_ranks + image * count
        rank = start + row + tl.arange(0, _COMPARED)
        alive = tl.load(dead + rank, rank < count, 1) == 0
        envelope, figure = envelope_at(table, pitch, rank, alive), figure_at(table, pitch, tl.minimum(rank, count - 1))
        alive &= shape.size(figure) > 0.0  # padding often coincides, and none of it is suppressed
        model = tl.zeros((_COMPARED,), tl.float32 if NARROW else tl.float64)
        for word in range(first, end, _KEPT_SLICES * WORD):
            k = word + tl.arange(0, WORD)
            others = tl.where(against_kept, tl.load(kept_ranks + k, against_kept & (k < end), 0), k)
            skipped = apart(down(envelope_at(table, pitch, others, k < end)), across(envelope))
            if groups is not None:
                own_group = tl.load(groups + image * count + rank, alive, 0)
                skipped |= tl.load(groups + image * count + others, k < end, 0)[:, None] != own_group[None, :]
            better = tl.minimum(tl.maximum(tl.where(against_kept, end, tl.minimum(rank, end)) - word, 0), WORD)
            bits = tl.where(alive, ~pack(skipped) & ((1 << better) - 1).to(tl.int32), 0)
            hits = tl.zeros((_COMPARED,), tl.int32)
            for _ in range(tl.max(count_bits(bits))):
                at = word + tl.maximum(lowest_bit(bits), 0)
                other = tl.where(against_kept, tl.load(kept_ranks + at, against_kept, 0), at)
                wins = exceeds(ratio(figure_at(table, pitch, other), figure, IOU), threshold, model)
                hits |= tl.where(wins, bits & -bits, 0)
                bits = tl.where(wins & against_kept, 0, bits & (bits - 1))
            if against_kept:
                tl.store(dead + rank, 1, hits != 0)
                alive &= hits == 0
            else:
                tl.store(matrix + (image * (words + 1) + slot) * chunk + (rank - start), hits)


def _settle(
    dead: Pointer, matrix: Pointer, order: Pointer, kept_ranks: Pointer, kept: Pointer, counts: Pointer,
    total: Int, count: Int, start: Int, chunk: Int32, max_keep: Int,
) -> None:  # fmt: skip
    """One program an image. The last row of its matrix holds the chunk's kept boxes as bits."""
    image = tl.program_id(0).to(tl.int64)
    chunk = tl.multiple_of(chunk // _STEP * _STEP, _STEP)
    matrix += image * (chunk // WORD + 1) * chunk
    kept_bits = matrix + chunk // WORD * chunk
    so_far = tl.load(counts + image)
    size = tl.where(so_far < max_keep, tl.minimum(count - start, chunk), 0).to(tl.int32)
    word, own_word = tl.arange(0, _CHUNK // WORD)[:, None], tl.arange(0, _STEP // WORD)[:, None]
    for first in range(0, size, _STEP):
        column = first + tl.arange(0, _STEP)
        rank, settled = start + column, word < first // WORD
        earlier = tl.load(matrix + word * chunk + column[None, :], settled, 0) & tl.load(kept_bits + word, settled, 0)
        free = (tl.load(dead + image * count + rank, rank < count, 1) == 0) & (
            tl.max((earlier != 0).to(tl.int32), 0) == 0
        )
        index = tl.load(order + image * total + rank, rank < count, 0)
        rivals = tl.load(matrix + (first // WORD + own_word) * chunk + column[None, :])
        rivals = tl.where(first + own_word * WORD <= column[None, :], rivals, 0)  # the rest was never written

        # Each round fixes at least one more box, and most often all that are left.
        keep, bits, changed = free, _as_words(free), tl.full((), 1, tl.int32)
        while changed != 0:
            keep = free & (tl.max((rivals & bits[:, None] != 0).to(tl.int32), 0) == 0)
            previous, bits = bits, _as_words(keep)
            changed = tl.max((previous != bits).to(tl.int32))
        tl.store(kept_bits + first // WORD + tl.arange(0, _STEP // WORD), bits)
        position = so_far + tl.cumsum(keep.to(tl.int32), 0) - 1
        tl.store(kept_ranks + image * count + position, rank, keep)
        tl.store(kept + image * max_keep + position, index, keep & (position < max_keep))
        so_far += tl.sum(count_bits(bits))
        tl.debug_barrier()
    tl.store(counts + image, tl.minimum(so_far, max_keep))


def _as_words(flags: Block) -> Block:
    return tl.sum(tl.reshape(flags.to(tl.int32) << (tl.arange(0, _STEP) % WORD), (_STEP // WORD, WORD)), 1)


def nms_padded(
    boxes: Tensor, scores: Tensor, groups: Tensor | None,
    fmt: int, kind: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """See `boxwise.cpu.suppress.nms_padded`."""
    batch, total, width = boxes.shape
    count = min(total, top_k)
    if not (count and max_keep):
        return boxes.new_full((batch, max_keep), -1, dtype=torch.int64), boxes.new_zeros(batch, dtype=torch.int64)
    if batch * total * total <= _COUNTED_PAIRS:
        order = boxes.new_empty((batch, total), dtype=torch.int64)
        keys = score_keys(boxes, scores, min_score, order)
        compiled(_count_better)(batch * blocks(total, _RANKED), keys, order, total)
    else:
        keys = score_keys(boxes, scores, min_score)
        order = keys.sort(dim=1, stable=True).indices

    kept, counts = order.new_empty((batch, max_keep)), order.new_empty(batch)
    table, ranked_groups = new_table(boxes, kind, wide, batch * count), None
    if groups is not None:
        ranked_groups = order.new_empty(batch * count)
    dead = boxes.new_empty(batch * count, dtype=torch.int32)
    compiled(_tabulate_ranked, (shape, SHAPES[kind]))(
        batch * blocks(max(count, max_keep), _BOXES),
        boxes, keys, order, groups, table, ranked_groups, dead, kept, counts,
        total, count, batch * count, max_keep, FMT=fmt, WIDTH=width, WIDE=wide,
    )  # fmt: skip

    chunk = min(blocks(count, _STEP) * _STEP, _CHUNK)
    matrix, kept_ranks = dead.new_empty((batch, chunk // WORD + 1, chunk)), dead.new_empty(batch * count)
    compare, settle = compiled(_compare, (shape, SHAPES[kind])), compiled(_settle)
    for start in range(0, count, chunk):
        slots = chunk // WORD + min(start // WORD, _KEPT_SLICES)
        compare(
            batch * chunk // _COMPARED * slots, table, ranked_groups, dead, matrix, kept_ranks, counts,
            batch * count, count, start, chunk, slots, max_keep, threshold,
            warps=1, NARROW=boxes.dtype is torch.float32,
        )  # fmt: skip
        settle(batch, dead, matrix, order, kept_ranks, kept, counts, total, count, start, chunk, max_keep, warps=8)
    return kept, counts


def nms(
    boxes: Tensor, scores: Tensor, groups: Tensor | None,
    fmt: int, kind: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
) -> Tensor:  # fmt: skip
    """See `boxwise.cpu.suppress.nms`."""
    kept, counts = nms_padded(boxes[None], scores[None], groups, fmt, kind, wide, threshold, min_score, top_k, max_keep)
    return kept[0, : counts.item()]
