"""Rank and suppress the listed candidates in one launch, in the phases of `gpu_tasks.py`.

First each candidate counts the better ones, and enters a table at that rank. Then, a chunk of ranks at a time, many
tasks compare the chunk with the earlier boxes that may suppress, and with itself into a bit matrix; and one task finds
the fixed point of "kept = no kept, better neighbour", and writes the detections. That ends at `max_keep`.
"""

from typing import Any

import triton.language as tl

from boxwise.geometry import shape
from boxwise.geometry.boxes import NAN, Extent, wide_row
from boxwise.geometry.overlap import IOU, exceeds, ratio
from boxwise.geometry.scores import probability
from boxwise.ops.multiclass.formula import comes_before
from boxwise.ops.multiclass.gpu_head import Boxes, read_box
from boxwise.ops.multiclass.gpu_scratch import candidates_of, table_and_lists, tasks_of
from boxwise.ops.multiclass.gpu_tasks import OVER, OWN, call_off, finish, may_start, take
from boxwise.ops.nms.formula import probiou_envelope
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Ints, Pointer
from boxwise.runtime.triton.primitives import count_bits, lowest_bit, zero_for
from boxwise.spatial.gpu.table import envelope_at, figure_at, put_envelope, put_figure
from boxwise.spatial.gpu.warp import WORD, as_words, meet

CHUNK = 512
MATRIX = CHUNK // WORD * CHUNK
LISTS = 4
"""So many int32 go with each column of the table."""
RANKED = 32
"""The candidates that one task ranks."""

_ROWS = 128  # ranks that one task compares, one to a thread
_COUNTED = 256  # candidates that a rank's count takes in at a time
_TESTED = 8  # envelopes that a thread holds at once
_KEPT, _BLOCKING = OWN, OWN + 1

Ranked = Any
"""An image's table and its pitch; for each rank its slot in the list of candidates, its group, and whether an earlier
chunk suppresses it; the ranks that may suppress later chunks; and the matrix."""
Listed = Any
"""The scores and the places of an image's candidates, and the number of classes."""
Results = Any
"""An image's boxes, scores, classes and indices, and their length."""


def _rank(
    boxes: Boxes, listed: Listed, ranked: Ranked, first: Int32, total: Int32, threshold: Float, by_class: Int32,
    FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr, GAUSSIAN: tl.constexpr,
) -> None:  # fmt: skip
    values, places, class_count = listed
    table, pitch, slots, groups, struck, _, _ = ranked
    i = first + tl.arange(0, RANKED)
    score, place = tl.load(values + i, i < total, NAN), tl.load(places + i, i < total, 0)
    row = read_box(boxes, place // class_count, place % class_count, i < total, WIDTH)
    better = tl.zeros((RANKED, _COUNTED), tl.int32)
    for start in range(0, total, _COUNTED):
        j = start + tl.arange(0, _COUNTED)
        other, at = tl.load(values + j, j < total, NAN), tl.load(places + j, j < total, 0)
        better += comes_before(other[None, :], at[None, :], score[:, None], place[:, None]).to(tl.int32)
    rank = tl.sum(better, 1)
    mine = (i < total) & (rank < pitch)
    if WIDE:
        row = wide_row(row)
    figure = shape.read(row, FMT)
    put_figure(table, pitch, rank, mine, figure)
    if GAUSSIAN:
        tl.debug_barrier()
        put_envelope(table, pitch, rank, mine, probiou_envelope(figure, threshold))
    tl.store(slots + rank, i, mine)
    tl.store(groups + rank, place % class_count * by_class, mine)
    tl.store(struck + rank, 0, mine)


def _near(ranked: Ranked, envelope: Extent, group: Block, base: Int32, end: Int32, earlier: Block) -> Block:
    """For each of a block of boxes, a bit for each of WORD others from `base` that has its group and meets it.

    The others are ranks; or, if `earlier`, places among the blocking. From `end` on, the bits mean nothing.
    """
    table, pitch, _, groups, _, blockers, _ = ranked
    across = envelope[0][None, :], envelope[1][None, :], envelope[2][None, :], envelope[3][None, :]
    bits = tl.zeros((_TESTED, group.shape[0]), tl.int32)
    for first in tl.static_range(0, WORD, _TESTED):
        bit = first + tl.arange(0, _TESTED)[:, None]
        k = tl.minimum(base + bit, end - 1)
        others = tl.where(earlier, tl.load(blockers + k, earlier, 0), k)
        near = meet(envelope_at(table, pitch, others, True), across) & (tl.load(groups + others) == group[None, :])
        bits |= tl.where(near, 1 << bit, 0)
    return tl.sum(bits, 0)


def _compare(
    ranked: Ranked, start: Int32, first: Int32, count: Int32, blocking: Int32, share: Int32, shares: Int32,
    threshold: Float, NARROW: tl.constexpr,
) -> None:  # fmt: skip
    """Compare the ranks from `first` with a share of the words: those of the chunk at `start`, then the blocking."""
    table, pitch, _, groups, struck, blockers, matrix = ranked
    rank = first + tl.arange(0, _ROWS)
    real = rank < count
    envelope, figure = envelope_at(table, pitch, rank, real), figure_at(table, pitch, tl.minimum(rank, count - 1))
    group, alive = tl.load(groups + rank, real, 0), real & (shape.size(figure) > 0.0)
    like = tl.zeros((_ROWS,), tl.float32 if NARROW else tl.float64)
    own_words = tl.cdiv(tl.minimum(first + _ROWS, count) - start, WORD)
    for word in range(share, own_words + tl.cdiv(blocking, WORD), shares):
        earlier = word >= own_words
        base, end = (
            tl.where(earlier, (word - own_words) * WORD, start + word * WORD),
            tl.where(earlier, blocking, count),
        )
        bits = _near(ranked, envelope, group, base, end, earlier)
        better = tl.minimum(tl.maximum(tl.where(earlier, end, rank) - base, 0), WORD).to(tl.int64)
        bits, hits = tl.where(alive, bits & ((1 << better) - 1).to(tl.int32), 0), tl.zeros((_ROWS,), tl.int32)
        for _round in range(tl.max(count_bits(bits))):
            at = base + tl.maximum(lowest_bit(bits), 0)
            other = tl.where(earlier, tl.load(blockers + at, earlier, 0), at)
            wins = exceeds(ratio(figure_at(table, pitch, other), figure, IOU), threshold, like)
            hits |= tl.where(wins, bits & -bits, 0)
            bits &= bits - 1
        tl.store(struck + rank, 1, earlier & (hits != 0))
        tl.store(matrix + word * CHUNK + (rank - start), hits, real & ~earlier)
        alive &= ~earlier | (hits == 0)


def _chunk_words(flags: Block) -> Block:
    return as_words(tl.reshape(flags, (CHUNK // WORD, WORD)), 1)


def _settle(
    boxes: Boxes, listed: Listed, ranked: Ranked, results: Results, tasks: Pointer,
    start: Int32, count: Int32, fast: Int32, logits: Int32, WIDTH: tl.constexpr,
) -> Block:  # fmt: skip
    """Write the detections of the chunk at `start`, and return how many the image has so far."""
    values, places, class_count = listed
    _, _, slots, _, struck, blockers, matrix = ranked
    out_boxes, out_scores, out_classes, out_indices, max_keep = results
    column, word = tl.arange(0, CHUNK), tl.arange(0, CHUNK // WORD)[:, None]
    rank, so_far, blocking = start + column, tl.load(tasks + _KEPT), tl.load(tasks + _BLOCKING)
    real = rank < count
    slot, free = tl.load(slots + rank, real, 0), tl.load(struck + rank, real, 1) == 0
    better = tl.load(matrix + word * CHUNK + column[None, :], real[None, :] & (word * WORD <= column[None, :]), 0)
    score, place = tl.load(values + slot, real, 0.0), tl.load(places + slot, real, 0)

    # The first round is fast NMS. Each further one fixes at least one more box, and most often all that are left.
    keep = free & (tl.max((better != 0).to(tl.int32), 0) == 0)
    bits, changed = _chunk_words(keep), 1 - fast
    while changed != 0:
        keep = free & (tl.max((better & bits[:, None] != 0).to(tl.int32), 0) == 0)
        previous, bits = bits, _chunk_words(keep)
        changed = tl.max((previous != bits).to(tl.int32))
    position, kept = tl.cumsum(keep.to(tl.int32), 0) - 1, tl.sum(count_bits(bits))
    tl.store(blockers + blocking + tl.where(fast != 0, column, position), rank, tl.where(fast != 0, real, keep))

    at, shown = so_far + position, keep & (so_far + position < max_keep)
    row = read_box(boxes, place // class_count, place % class_count, shown, WIDTH)
    for number in tl.static_range(WIDTH):
        tl.store(out_boxes + at * WIDTH + number, row[number], shown)
    if logits != 0:
        score = probability(score, True)
    tl.store(out_scores + at, score, shown)
    tl.store(out_classes + at, place % class_count, shown)
    tl.store(out_indices + at, place // class_count, shown)
    tl.debug_barrier()
    tl.store(tasks + _KEPT, so_far + kept)
    tl.store(tasks + _BLOCKING, blocking + tl.where(fast != 0, CHUNK, kept))
    return tl.minimum(so_far + kept, max_keep)


def _pad(results: Results, count: Int, WIDTH: tl.constexpr) -> None:
    out_boxes, out_scores, out_classes, out_indices, max_keep = results
    for spare in range(count, max_keep, CHUNK):
        at = spare + tl.arange(0, CHUNK)
        for number in tl.static_range(WIDTH):
            tl.store(out_boxes + at * WIDTH + number, 0.0, at < max_keep)
        tl.store(out_scores + at, 0.0, at < max_keep)
        tl.store(out_classes + at, -1, at < max_keep)
        tl.store(out_indices + at, -1, at < max_keep)


def suppress(
    boxes: Pointer, scratch: Pointer,
    out_boxes: Pointer, out_scores: Pointer, out_classes: Pointer, out_indices: Pointer, counts: Pointer,
    layout: Ints, box_steps: Ints, programs: Int32, class_count: Int32, pitch: Int, max_keep: Int, threshold: Float,
    by_class: Int32, fast: Int32, logits: Int32,
    FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr, NARROW: tl.constexpr, GAUSSIAN: tl.constexpr,
) -> None:  # fmt: skip
    """So many `programs` share an image. Its count is that of its candidates, until the work is called off."""
    image = (tl.program_id(0) % (tl.num_programs(0) // programs)).to(tl.int64)
    tasks, first_slot = tasks_of(scratch, layout, image), image * max_keep
    values, places = candidates_of(scratch, layout, image, out_scores)
    table, lists = table_and_lists(scratch, layout, image, tl.zeros((), tl.float64) if WIDE else zero_for(boxes))
    own = boxes + image * box_steps[0], box_steps[1], box_steps[2], box_steps[3]
    listed = values, places, class_count
    ranked = table, pitch, lists, lists + pitch, lists + 2 * pitch, lists + 3 * pitch, lists + LISTS * pitch
    results = (
        out_boxes + first_slot * WIDTH, out_scores + first_slot, out_classes + first_slot, out_indices + first_slot,
        max_keep,
    )  # fmt: skip
    total = tl.atomic_add(counts + image, 0, sem="acquire").to(tl.int32)
    task, count, end = take(tasks), tl.minimum(total, pitch).to(tl.int32), tl.cdiv(total, RANKED).to(tl.int64)
    while task < end:
        first = task.to(tl.int32) * RANKED
        _rank(own, listed, ranked, first, total, threshold, by_class, FMT, WIDTH, WIDE, GAUSSIAN)
        finish(tasks)
        task = take(tasks)
    start = tl.zeros((), tl.int32)
    while (task < OVER) & (start < tl.maximum(count, 1)):
        size, earlier = tl.minimum(count - start, CHUNK), end
        strips = tl.cdiv(size, _ROWS)
        shares = tl.minimum(tl.cdiv(programs, tl.maximum(strips, 1)), tl.cdiv(start + size, WORD))
        end += strips * shares
        while task < end:
            if may_start(tasks, earlier):
                part, blocking = (task - earlier).to(tl.int32), tl.load(tasks + _BLOCKING).to(tl.int32)
                strip = start + part // shares * _ROWS
                _compare(ranked, start, strip, count, blocking, part % shares, shares, threshold, NARROW)
                finish(tasks)
            task = take(tasks)
        if task == end:
            if may_start(tasks, end):
                found = _settle(own, listed, ranked, results, tasks, start, count, fast, logits, WIDTH)
                if (found == max_keep) | (start + CHUNK >= count):
                    _pad(results, found, WIDTH)
                    call_off(tasks)
                    tl.store(counts + image, found)
                else:
                    finish(tasks)
            task = take(tasks)
        start, end = start + CHUNK, end + 1
