"""Each candidate counts the better ones, and enters a table at that rank. With buckets, it looks only into its own."""

import triton.language as tl

from boxwise.geometry import shape
from boxwise.geometry.boxes import NAN, wide_row
from boxwise.ops.multiclass.formula import comes_before
from boxwise.ops.multiclass.gpu_buckets import bucket_ends, is_split
from boxwise.ops.multiclass.gpu_filter import segment_starts, slots_of
from boxwise.ops.multiclass.gpu_head import boxes_of, read_box
from boxwise.ops.multiclass.gpu_scratch import (
    CLASS_COUNT,
    COUNTERS,
    PITCH,
    RANKED,
    candidates_in,
    lists_in,
    order_in,
    scratch_of,
    table_in,
)
from boxwise.ops.nms.formula import probiou_envelope
from boxwise.runtime.triton.compiler import Block, Float, Int32, Ints, Pointer
from boxwise.runtime.triton.primitives import zero_for
from boxwise.spatial.gpu.table import put_envelope, put_figure

BLOCK = 32
"""The candidates that a program ranks at a time."""

_COUNTED = 512  # candidates that they are compared with at a time
_LANES = 128


def _slots(
    own: Pointer, layout: Ints, starts: Block, total: Int32, k: Block, end: Int32, BUCKETS: tl.constexpr
) -> Block:
    """The slots of the candidates `k`, which are numbered through the buckets if the image has any."""
    if BUCKETS:
        if is_split(total, BUCKETS):
            slot = tl.load(order_in(own, layout, BUCKETS) + k, k < end, 0)
        else:
            slot = slots_of(starts, layout, k)
    else:
        slot = slots_of(starts, layout, k)
    return slot


def _by_lanes(others: Block) -> Block:
    """In this shape a thread adds up its own comparisons, and holds few sums."""
    return tl.reshape(others, (1, _COUNTED // _LANES, _LANES))


def rank_candidates(
    scratch: Pointer, scores: Pointer, boxes: Pointer, layout: Ints, box_steps: Ints,
    programs: Int32, threshold: Float, by_class: Int32,
    FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr, GAUSSIAN: tl.constexpr, BUCKETS: tl.constexpr,
) -> None:  # fmt: skip
    """So many `programs` share an image. The first also sets its counters."""
    image, program = (tl.program_id(0) // programs).to(tl.int64), tl.program_id(0) % programs
    own, head = scratch_of(scratch, layout, image), boxes_of(boxes, box_steps, image)
    pitch, class_count = layout[PITCH], layout[CLASS_COUNT].to(tl.int32)
    values, places = candidates_in(own, layout, scores)
    table = table_in(own, layout, tl.zeros((), tl.float64) if WIDE else zero_for(boxes))
    slots, groups, struck, _, _, _ = lists_in(own, layout)
    starts, total = segment_starts(own, layout)
    if program == 0:
        counter = tl.arange(0, COUNTERS)
        tl.store(own + counter, tl.where(counter == RANKED, tl.minimum(total, pitch), 0).to(tl.int32))
    listed = total
    if BUCKETS:
        ends = tl.zeros((BUCKETS,), tl.int32) + total
        if is_split(total, BUCKETS):
            ends = bucket_ends(own, BUCKETS)
        listed = tl.min(tl.where(ends >= pitch, ends, total))
    lane = tl.arange(0, _LANES)  # of a block with fewer than the threads, Triton would have each compute all
    for first in range(program * BLOCK, listed, programs * BLOCK):
        k, low, high = first + lane, tl.zeros((), tl.int32), listed
        if BUCKETS:
            low, high = tl.max(tl.where(ends <= first, ends, 0)), tl.min(tl.where(ends >= first + BLOCK, ends, listed))
            high = tl.minimum(high, listed)
        slot, real = _slots(own, layout, starts, total, k, listed, BUCKETS), (lane < BLOCK) & (k < listed)
        score, place = tl.load(values + slot, real, NAN), tl.load(places + slot, real, 0)
        row = read_box(head, place // class_count, place % class_count, real, WIDTH)
        own_score, own_place = tl.gather(score, tl.arange(0, BLOCK), 0), tl.gather(place, tl.arange(0, BLOCK), 0)
        better = tl.zeros((BLOCK, _LANES), tl.int32)
        for start in range(low, high, _COUNTED):
            j = start + tl.arange(0, _COUNTED)
            others = _slots(own, layout, starts, total, j, high, BUCKETS)
            other, at = tl.load(values + others, j < high, NAN), tl.load(places + others, j < high, 0)
            before = comes_before(_by_lanes(other), _by_lanes(at), own_score[:, None, None], own_place[:, None, None])
            better += tl.sum(before.to(tl.int32), 1)
        rank = low + tl.gather(tl.sum(better, 1), lane % BLOCK, 0)
        mine = real & (rank < pitch)
        if WIDE:
            row = wide_row(row)
        figure = shape.read(row, FMT)
        put_figure(table, pitch, rank, mine, figure)
        if GAUSSIAN:
            tl.debug_barrier()
            put_envelope(table, pitch, rank, mine, probiou_envelope(figure, threshold))
        tl.store(slots + rank, slot, mine)
        tl.store(groups + rank, place % class_count * by_class, mine)
        tl.store(struck + rank, 0, mine)
