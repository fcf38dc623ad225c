"""Greedy suppression that never leaves the device.

Boxes go in score order, a chunk at a time. One launch compares a chunk with the boxes kept so far, and with itself
into a bit matrix. The next finds the one fixed point of "kept = no kept, better neighbour", which is the greedy answer.
The matrix has a chunk's size, so memory grows only in step with the boxes. Where very many may be kept, a third
launch lets the chunk's kept boxes suppress the later ones that a tree finds near them, and none is compared again.

`live` has, for each rank still to come, the index of its box or -1. The ranks of kept boxes move in from its front.
"""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.boxes import Extent
from boxwise.geometry.overlap import IOU, PROBIOU, exceeds, ratio
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.nms import gpu_small
from boxwise.ops.nms.formula import MEASURES, search_window
from boxwise.ops.nms.gpu_ranking import rank_into, widen_for_probiou
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import count_bits, lowest_bit
from boxwise.runtime.triton.readback import read_count
from boxwise.runtime.triton.workspace import workspace
from boxwise.spatial.gpu.order import spatial_order
from boxwise.spatial.gpu.table import envelope_at, figure_at, table_room
from boxwise.spatial.gpu.tree import Arguments, build, meets_envelope, nodes_room, search
from boxwise.spatial.gpu.warp import WORD, as_words, meet

_COMPARED = 32  # one warp, so that threads wait only for their neighbours
_CHUNK = 2048
_STEP = 256  # boxes that settle together
_KEPT_SLICES = 64  # programs that share the kept boxes, for each block of a chunk
_TREE_FROM = 1 << 15  # boxes that may be kept; with fewer, comparing with them all is quicker
_SEARCHERS = 8192  # warps that search for a chunk's kept boxes
_SHARES = 32  # the most that search for one box, which may be huge


def _pack_near(others: Extent, envelope: Extent) -> Block:
    """For each of a block of envelopes, a word with a bit for each of WORD others that meets it."""
    down = others[0][:, None], others[1][:, None], others[2][:, None], others[3][:, None]
    across = envelope[0][None, :], envelope[1][None, :], envelope[2][None, :], envelope[3][None, :]
    return as_words(meet(down, across), 0)


def _compare(
    table: Pointer, groups: Pointer, live: Pointer, matrix: Pointer, counts: Pointer,
    pitch: Int, count: Int, start: Int, chunk: Int32, slots: Int32, max_keep: Int, threshold: Float,
    NARROW: tl.constexpr,
) -> None:  # fmt: skip
    """A program has a block of the chunk and a slot: one word of the chunk itself, or a slice of the kept boxes."""
    tiles, words = chunk // _COMPARED, chunk // WORD
    slot, strip = tl.program_id(0) % slots, tl.program_id(0) // slots
    image, row = (strip // tiles).to(tl.int64), strip % tiles * _COMPARED
    so_far, against_kept = tl.load(counts + image, start > 0, 0), slot >= words
    first = tl.where(against_kept, (slot - words) * WORD, start + slot * WORD)
    end = tl.where(against_kept, so_far, tl.minimum(first + WORD, tl.minimum(start + row + _COMPARED, count)))
    if (first < end) & (so_far < max_keep) & (start + row < count):
        table, live = table + image * count, live + image * count
        rank = start + row + tl.arange(0, _COMPARED)
        alive = tl.load(live + rank, rank < count, -1) >= 0
        envelope, figure = envelope_at(table, pitch, rank, alive), figure_at(table, pitch, tl.minimum(rank, count - 1))
        alive &= shape.size(figure) > 0.0  # padding often coincides, and none of it is suppressed
        like = tl.zeros((_COMPARED,), tl.float32 if NARROW else tl.float64)
        for word in range(first, end, _KEPT_SLICES * WORD):
            k = word + tl.arange(0, WORD)
            others = tl.where(against_kept, tl.load(live + k, against_kept & (k < end), 0), k)
            bits = _pack_near(envelope_at(table, pitch, others, k < end), envelope)
            if groups is not None:
                own_group = tl.load(groups + image * count + rank, alive, 0)
                bits &= as_words(tl.load(groups + image * count + others, k < end, 0)[:, None] == own_group[None, :], 0)
            better = tl.minimum(tl.maximum(tl.where(against_kept, end, tl.minimum(rank, end)) - word, 0), WORD)
            bits = tl.where(alive, bits & ((1 << better) - 1).to(tl.int32), 0)
            hits = tl.zeros((_COMPARED,), tl.int32)
            for _ in range(tl.max(count_bits(bits))):
                at = word + tl.maximum(lowest_bit(bits), 0)
                other = tl.where(against_kept, tl.load(live + at, against_kept, 0), at)
                wins = exceeds(ratio(figure_at(table, pitch, other), figure, IOU), threshold, like)
                hits |= tl.where(wins, bits & -bits, 0)
                bits = tl.where(wins & against_kept, 0, bits & (bits - 1))
            if against_kept:
                tl.store(live + rank, -1, hits != 0)
                alive &= hits == 0
            else:
                tl.store(matrix + (image * (words + 1) + slot) * chunk + (rank - start), hits)


def _settle(
    live: Pointer, matrix: Pointer, kept: Pointer, counts: Pointer,
    count: Int, start: Int, chunk: Int32, max_keep: Int, padded_to: Int,
) -> None:  # fmt: skip
    """One program an image. The last row of its matrix holds the chunk's kept boxes as bits."""
    image = tl.program_id(0).to(tl.int64)
    chunk = tl.multiple_of(chunk // _STEP * _STEP, _STEP)
    matrix += image * (chunk // WORD + 1) * chunk
    kept_bits, live, kept = matrix + chunk // WORD * chunk, live + image * count, kept + image * max_keep
    so_far = tl.load(counts + image, start > 0, 0)
    size = tl.where(so_far < max_keep, tl.minimum(count - start, chunk), 0).to(tl.int32)
    word, own_word = tl.arange(0, _CHUNK // WORD)[:, None], tl.arange(0, _STEP // WORD)[:, None]
    for first in range(0, size, _STEP):
        column = first + tl.arange(0, _STEP)
        rank, settled = start + column, word < first // WORD
        earlier = tl.load(matrix + word * chunk + column[None, :], settled, 0) & tl.load(kept_bits + word, settled, 0)
        index = tl.load(live + rank, rank < count, -1)
        free = (index >= 0) & (tl.max((earlier != 0).to(tl.int32), 0) == 0)
        suppressors = tl.load(matrix + (first // WORD + own_word) * chunk + column[None, :])
        suppressors = tl.where(first + own_word * WORD <= column[None, :], suppressors, 0)  # the rest is unwritten

        # Each round fixes at least one more box, and most often all that are left.
        keep, bits, changed = free, _step_words(free), tl.full((), 1, tl.int32)
        while changed != 0:
            keep = free & (tl.max((suppressors & bits[:, None] != 0).to(tl.int32), 0) == 0)
            previous, bits = bits, _step_words(keep)
            changed = tl.max((previous != bits).to(tl.int32))
        tl.store(kept_bits + first // WORD + tl.arange(0, _STEP // WORD), bits)
        position = so_far + tl.cumsum(keep.to(tl.int32), 0) - 1
        tl.store(live + position, rank, keep)
        tl.store(kept + position, index, keep & (position < max_keep))
        so_far += tl.sum(count_bits(bits))
        tl.debug_barrier()
    tl.debug_barrier()
    tl.store(counts + image, tl.minimum(so_far, max_keep))
    for spare in range(so_far, padded_to, _CHUNK):
        place = spare + tl.arange(0, _CHUNK)
        tl.store(kept + place, -1, place < padded_to)


def _step_words(flags: Block) -> Block:
    return as_words(tl.reshape(flags, (_STEP // WORD, WORD)), 1)


def _suppress_leaf(ranks: Block, near: Block, total: Int, arguments: Arguments) -> Int:
    figure, table, live, groups, own, count, end, threshold, like = arguments
    near &= tl.load(live + ranks, near & (ranks >= end), -1) >= 0
    if groups is not None:
        near &= tl.load(groups + ranks, near, 0) == tl.load(groups + own)
    if tl.max(near.to(tl.int32)) != 0:
        wins = exceeds(ratio(figure, figure_at(table, count, ranks), IOU), threshold, like)
        tl.store(live + ranks, -1, near & wins)
    return total


def _suppress_later(
    table: Pointer, groups: Pointer, live: Pointer, matrix: Pointer, counts: Pointer,
    nodes: Pointer, order: Pointer, count: Int, pitch: Int, end: Int, max_keep: Int, threshold: Float,
    NARROW: tl.constexpr, BY_IOU: tl.constexpr,
) -> None:  # fmt: skip
    """The programs share the searches of the boxes that a whole chunk, up to rank `end`, has just kept."""
    so_far, like = tl.load(counts), tl.zeros((WORD,), tl.float32 if NARROW else tl.float64)
    kept_bits = tl.load(matrix + _CHUNK // WORD * _CHUNK + tl.arange(0, _CHUNK // WORD))
    new = tl.where(so_far < max_keep, tl.sum(count_bits(kept_bits)), 0)
    shares = tl.minimum(tl.maximum(tl.num_programs(0) // tl.maximum(new, 1), 1), _SHARES)
    for task in range(tl.program_id(0), new * shares, tl.num_programs(0)):
        rank = tl.load(live + (so_far - 1 - task // shares))
        figure = figure_at(table, count, rank)
        if shape.size(figure) > 0.0:
            tree, zero = (nodes, order, count, pitch), tl.zeros((), tl.int64)
            window = search_window(figure, threshold)[0] if BY_IOU else envelope_at(table, count, rank, rank < count)
            arguments = figure, table, live, groups, rank, count, end, threshold, like
            search(tree, zero, count, task % shares, shares, meets_envelope, window, _suppress_leaf, arguments, zero)


def _greedy(
    boxes: Tensor, scores: Tensor, groups: Tensor | None, batch: int, count: int,
    fmt: int, shape_code: int, wide: bool, threshold: float, min_score: float, max_keep: int, padded: bool,
    mode: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Suppress among the best `count` boxes of each image. Unless `padded`, the kept indices are flat."""
    room, chunk = table_room(boxes, batch * count, shape_code, wide), min(blocks(count, _STEP) * _STEP, _CHUNK)
    table, live, matrix, ranked_groups = workspace(
        boxes, room, (batch * count, torch.int32), (batch * (chunk // WORD + 1) * chunk, torch.int32),
        (0 if groups is None else batch * count, torch.int64),
    )  # fmt: skip
    given, groups = (boxes, scores, groups), None if groups is None else ranked_groups
    rank_into(table, live, groups, *given, batch, count, fmt, shape_code, wide, min_score)
    if mode == PROBIOU:
        widen_for_probiou(table, batch * count, shape_code, threshold)
    tree = None
    if batch == 1 and count > _TREE_FROM and max_keep > _TREE_FROM:
        order = spatial_order(boxes, table, count)  # memory peaks in its sort, so the nodes come after
        (nodes,) = workspace(boxes, nodes_room(count, room[1]))
        tree = build(nodes, table, order, shape_code)
    counts, narrow = boxes.new_empty(batch, dtype=torch.int64), boxes.dtype is torch.float32
    kept = counts.new_empty((batch, max_keep) if padded else max_keep)
    compare, settle = compiled(_compare, (shape, SHAPES[shape_code]), *MEASURES[mode]), compiled(_settle)
    for start in range(0, count, chunk):
        slots, last = chunk // WORD + (0 if tree else min(start // WORD, _KEPT_SLICES)), start + chunk >= count
        compare(
            batch * chunk // _COMPARED * slots, table, groups, live, matrix, counts,
            batch * count, count, start, chunk, slots, max_keep, threshold, warps=1, NARROW=narrow,
        )  # fmt: skip
        settle(batch, live, matrix, kept, counts, count, start, chunk, max_keep, max_keep * (padded and last), warps=8)
        if tree and not last:
            compiled(_suppress_later, (shape, SHAPES[shape_code]), *MEASURES[mode])(
                _SEARCHERS, table, groups, live, matrix, counts, *tree, start + chunk, max_keep, threshold,
                warps=1, NARROW=narrow, BY_IOU=mode == IOU,
            )  # fmt: skip
    return kept, counts


def nms_padded(
    boxes: Tensor, scores: Tensor, groups: Tensor | None,
    fmt: int, shape_code: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
    mode: int = IOU,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """See `boxwise.ops.nms.cpu.nms_padded`."""
    batch, total, _ = boxes.shape
    count, options = min(total, top_k), (fmt, shape_code, wide, threshold, min_score, max_keep, True, mode)
    if not (batch and count and max_keep):
        return boxes.new_full((batch, max_keep), -1, dtype=torch.int64), boxes.new_zeros(batch, dtype=torch.int64)
    if gpu_small.is_small(batch, total):
        kept, counts = empty(boxes, (batch, max_keep), torch.int64), empty(boxes, (batch,), torch.int64)
        limits = threshold, min_score, top_k, max_keep, max_keep, mode
        gpu_small.nms_into(counts, kept, boxes, scores, groups, batch, total, fmt, shape_code, wide, *limits)
        return kept, counts
    if batch == 1 or min(count, max_keep) <= _TREE_FROM:
        return _greedy(boxes, scores, groups, batch, count, *options)
    images = zip(boxes, scores, [None] * batch if groups is None else groups, strict=True)
    results = [_greedy(own, own_scores, own_groups, 1, count, *options) for own, own_scores, own_groups in images]
    return torch.cat([kept for kept, _ in results]), torch.cat([counts for _, counts in results])


def nms(
    boxes: Tensor, scores: Tensor, groups: Tensor | None,
    fmt: int, shape_code: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
    mode: int = IOU,
) -> Tensor:  # fmt: skip
    """See `boxwise.ops.nms.cpu.nms`."""
    total = boxes.shape[0]
    count = min(total, top_k)
    if not (count and max_keep):
        return boxes.new_empty(0, dtype=torch.int64)
    if gpu_small.is_small(1, total):
        kept = empty(boxes, (max_keep,), torch.int64)
        options = fmt, shape_code, wide, threshold, min_score, top_k, max_keep, 0, mode
        return kept[: read_count(boxes, gpu_small.nms_into, kept, boxes, scores, groups, 1, total, *options)]
    kept, counts = _greedy(
        boxes, scores, groups, 1, count, fmt, shape_code, wide, threshold, min_score, max_keep, False, mode
    )
    return kept[: counts.item()]
