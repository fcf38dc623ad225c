"""Suppress the ranked candidates in one launch, a chunk of ranks in each of the steps of `gpu_tasks.py`.

Many tasks compare the chunk with the earlier boxes that may suppress, and with itself into a bit matrix. Then one
program finds the fixed point of "kept = no kept, better neighbour", and lists those. That ends at `max_keep`.
"""

from typing import Any

import triton.language as tl

from boxwise.geometry import shape
from boxwise.geometry.boxes import Extent
from boxwise.geometry.overlap import IOU, exceeds, ratio
from boxwise.ops.multiclass.gpu_scratch import (
    BLOCKING,
    CHUNK,
    KEPT,
    PITCH,
    RANKED,
    Lists,
    lists_in,
    scratch_of,
    table_in,
)
from boxwise.ops.multiclass.gpu_tasks import OVER, allow, finish, may_start, take
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Ints, Pointer
from boxwise.runtime.triton.primitives import count_bits, lowest_bit
from boxwise.spatial.gpu.table import envelope_at, figure_at
from boxwise.spatial.gpu.warp import WORD, as_words, meet

ROWS = 128
"""The ranks that one task compares, one to a thread."""

_TESTED = 8  # envelopes that a thread holds at once

Table = Any
"""An image's table and its pitch."""


def _near(table: Table, lists: Lists, envelope: Extent, group: Block, base: Int32, end: Int32, earlier: Block) -> Block:
    """For each of a block of boxes, a bit for each of WORD others from `base` that has its group and meets it.

    The others are ranks; or, if `earlier`, places among the blocking. From `end` on, the bits mean nothing.
    """
    _, groups, _, blockers, _, _ = lists
    across = envelope[0][None, :], envelope[1][None, :], envelope[2][None, :], envelope[3][None, :]
    bits = tl.zeros((_TESTED, group.shape[0]), tl.int32)
    for first in tl.static_range(0, WORD, _TESTED):
        bit = first + tl.arange(0, _TESTED)[:, None]
        k = tl.minimum(base + bit, end - 1)
        others = tl.where(earlier, tl.load(blockers + k, earlier, 0), k)
        near = meet(envelope_at(table[0], table[1], others, True), across)
        bits |= tl.where(near & (tl.load(groups + others) == group[None, :]), 1 << bit, 0)
    return tl.sum(bits, 0)


def _compare(
    table: Table, lists: Lists, start: Int32, first: Int32, count: Int32, blocking: Int32, share: Int32, shares: Int32,
    threshold: Float, fast: Int32, NARROW: tl.constexpr,
) -> None:  # fmt: skip
    """Compare the ranks from `first` with a share of the words: those of the chunk at `start`, then the blocking."""
    columns, pitch = table
    _, groups, struck, blockers, _, matrix = lists
    rank = first + tl.arange(0, ROWS)
    real = rank < count
    envelope, figure = envelope_at(columns, pitch, rank, real), figure_at(columns, pitch, tl.minimum(rank, count - 1))
    group, alive = tl.load(groups + rank, real, 0), real & (shape.size(figure) > 0.0)
    like = tl.zeros((ROWS,), tl.float32 if NARROW else tl.float64)
    own_words = tl.cdiv(tl.minimum(first + ROWS, count) - start, WORD)
    word, words = share, own_words + tl.cdiv(blocking, WORD)
    while word < words:
        earlier = word >= own_words
        base, end = (
            tl.where(earlier, (word - own_words) * WORD, start + word * WORD),
            tl.where(earlier, blocking, count),
        )
        bits = _near(table, lists, envelope, group, base, end, earlier)
        better = tl.minimum(tl.maximum(tl.where(earlier, end, rank) - base, 0), WORD).to(tl.int64)
        bits, hits = tl.where(alive, bits & ((1 << better) - 1).to(tl.int32), 0), tl.zeros((ROWS,), tl.int32)
        left = tl.max(tl.where(bits != 0, 2, alive.to(tl.int32)))  # 2 while a pair is left, and 1 while a box is
        while left == 2:
            at = base + tl.maximum(lowest_bit(bits), 0)
            other = tl.where(earlier, tl.load(blockers + at, earlier, 0), at)
            wins = exceeds(ratio(figure_at(columns, pitch, other), figure, IOU), threshold, like)
            hits |= tl.where(wins, bits & -bits, 0)
            alive &= (hits == 0) | ~(earlier | (fast != 0))
            bits = tl.where(alive, bits & (bits - 1), 0)
            left = tl.max(tl.where(bits != 0, 2, alive.to(tl.int32)))
        tl.store(struck + rank, 1, earlier & (hits != 0))
        if earlier & (fast != 0) & (left != 0):  # all earlier boxes block, so heed what the other shares have found
            alive &= tl.atomic_or(struck + rank, 0, alive, sem="relaxed") == 0
        tl.store(matrix + word * CHUNK + (rank - start), hits, real & ~earlier)
        word, words = word + shares, tl.where(left == 0, own_words, words)


def _chunk_words(flags: Block) -> Block:
    return as_words(tl.reshape(flags, (CHUNK // WORD, WORD)), 1)


def _settle(counters: Pointer, lists: Lists, start: Int32, count: Int32, blocking: Int32, fast: Int32) -> Block:
    """List the detections of the chunk at `start`, and return how many the image has so far."""
    slots, _, struck, blockers, detections, matrix = lists
    column, word = tl.arange(0, CHUNK), tl.arange(0, CHUNK // WORD)[:, None]
    rank, so_far = start + column, tl.load(counters + KEPT)
    real = rank < count
    slot, free = tl.load(slots + rank, real, 0), tl.load(struck + rank, real, 1) == 0
    better = tl.load(matrix + word * CHUNK + column[None, :], real[None, :] & (word * WORD <= column[None, :]), 0)

    # The first round is fast NMS. Each further one fixes at least one more box, and most often all that are left.
    keep = free & (tl.max((better != 0).to(tl.int32), 0) == 0)
    bits, changed = _chunk_words(keep), 1 - fast
    while changed != 0:
        keep = free & (tl.max((better & bits[:, None] != 0).to(tl.int32), 0) == 0)
        previous, bits = bits, _chunk_words(keep)
        changed = tl.max((previous != bits).to(tl.int32))
    position, kept = tl.cumsum(keep.to(tl.int32), 0) - 1, tl.sum(count_bits(bits))
    tl.store(blockers + blocking + tl.where(fast != 0, column, position), rank, tl.where(fast != 0, real, keep))
    tl.store(detections + so_far + position, slot, keep)
    tl.debug_barrier()
    tl.store(counters + KEPT, so_far + kept)
    tl.store(counters + BLOCKING, blocking + tl.where(fast != 0, CHUNK, kept))
    return so_far + kept


def suppress(
    scratch: Pointer, layout: Ints, programs: Int32, max_keep: Int, threshold: Float, fast: Int32,
    DOUBLE: tl.constexpr, NARROW: tl.constexpr,
) -> None:  # fmt: skip
    """So many `programs` share an image. The table is DOUBLE or in float32, and NARROW boxes compare in float32."""
    own = scratch_of(scratch, layout, (tl.program_id(0) % (tl.num_programs(0) // programs)).to(tl.int64))
    table = table_in(own, layout, tl.zeros((), tl.float64 if DOUBLE else tl.float32)), layout[PITCH]
    lists, count = lists_in(own, layout), tl.load(own + RANKED)
    task, start, end = take(own), tl.zeros((), tl.int32), tl.zeros((), tl.int32)
    while (task != OVER) & (start < count):
        size, earlier = tl.minimum(count - start, CHUNK), end
        strips = tl.cdiv(size, ROWS)
        shares = tl.minimum(tl.cdiv(programs, strips), tl.cdiv(start + size, WORD))
        end += strips * shares
        while task < end:
            part, task = task - earlier, tl.full((), OVER, tl.int32)
            if may_start(own, start):
                strip, blocking = start + part // shares * ROWS, tl.load(own + BLOCKING)
                _compare(table, lists, start, strip, count, blocking, part % shares, shares, threshold, fast, NARROW)
                is_over = tl.zeros((), tl.int1)
                if finish(own) == end:
                    is_over = (_settle(own, lists, start, count, blocking, fast) >= max_keep) | (start + CHUNK >= count)
                    if count > CHUNK:
                        allow(own, tl.where(is_over, OVER, start + CHUNK))
                if ~is_over:
                    task = take(own)
        start += CHUNK
