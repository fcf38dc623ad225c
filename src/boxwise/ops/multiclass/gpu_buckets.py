"""Sort many candidates roughly, so that each finds its rank among a few: the first step of a sample sort.

A sample of the candidates, in order, splits them into BUCKETS. One pass counts each bucket's candidates, and another
lists their slots, bucket by bucket, as far as those that take part reach. An image with few candidates is left alone.
"""

import triton.language as tl

from boxwise.geometry.boxes import NAN
from boxwise.ops.multiclass.formula import comes_before
from boxwise.ops.multiclass.gpu_filter import segment_starts, slots_of
from boxwise.ops.multiclass.gpu_scratch import (
    CAPACITY,
    PITCH,
    ROOM,
    SEGMENTS,
    bucket_counters_in,
    candidates_in,
    lengths_in,
    order_in,
    scratch_of,
)
from boxwise.runtime.triton.compiler import Block, Int32, Ints, Pointer

SPLITTERS = 16
"""Those that one program puts in place."""

_BLOCK = 256
_SCRAMBLE = 0x9E3779B1


def is_split(total: Int32, BUCKETS: tl.constexpr) -> Block:
    return total > 2 * BUCKETS


def bucket_ends(own: Pointer, BUCKETS: tl.constexpr) -> Block:
    return tl.cumsum(tl.load(bucket_counters_in(own) + tl.arange(0, BUCKETS)), 0)


def _sampled(k: Block, total: Int32, BUCKETS: tl.constexpr) -> Block:
    """One candidate from each of BUCKETS equal runs. Even steps could fall in with the classes."""
    k = k.to(tl.int64)
    return (k * total // BUCKETS).to(tl.int32) + ((k * k * _SCRAMBLE >> 8) & 0x7FFFFFFF).to(tl.int32) % (
        total // BUCKETS
    )


def choose_splitters(scratch: Pointer, scores: Pointer, layout: Ints, BUCKETS: tl.constexpr) -> None:
    """Put the sample in order behind the candidates, and clear the counters of the buckets."""
    image, part = tl.program_id(0) // (BUCKETS // SPLITTERS), tl.program_id(0) % (BUCKETS // SPLITTERS)
    own = scratch_of(scratch, layout, image.to(tl.int64))
    values, places = candidates_in(own, layout, scores)
    starts, total = segment_starts(own, layout)
    if is_split(total, BUCKETS):
        k = part * SPLITTERS + tl.arange(0, SPLITTERS)
        slot = slots_of(starts, layout, _sampled(k, total, BUCKETS))
        others = slots_of(starts, layout, _sampled(tl.arange(0, BUCKETS), total, BUCKETS))
        score, place = tl.load(values + slot), tl.load(places + slot)
        other, at = tl.load(values + others), tl.load(places + others)
        rank = tl.sum(comes_before(other[None, :], at[None, :], score[:, None], place[:, None]).to(tl.int32), 1)
        tl.store(values + layout[ROOM] + rank, score)
        tl.store(places + layout[ROOM] + rank, place)
        tl.store(bucket_counters_in(own) + k, 0)
        tl.store(bucket_counters_in(own) + BUCKETS + k, 0)


def distribute(scratch: Pointer, scores: Pointer, layout: Ints, listing: Int32, BUCKETS: tl.constexpr) -> None:
    """A program has a segment. It counts its candidates into their buckets; or, the second time, is `listing` them."""
    image, segment = tl.program_id(0) // layout[SEGMENTS], tl.program_id(0) % layout[SEGMENTS]
    own = scratch_of(scratch, layout, image)
    values, places = candidates_in(own, layout, scores)
    if is_split(segment_starts(own, layout)[1], BUCKETS):
        counters, first = bucket_counters_in(own), (segment * layout[CAPACITY]).to(tl.int32)
        sizes, end = (
            tl.load(counters + tl.arange(0, BUCKETS), listing != 0, 0),
            first + tl.load(lengths_in(own) + segment),
        )
        starts = tl.cumsum(sizes, 0) - sizes
        for block in range(first, end, _BLOCK):
            slot = block + tl.arange(0, _BLOCK)
            score, place = tl.load(values + slot, slot < end, NAN), tl.load(places + slot, slot < end, 0)
            bucket = tl.zeros((_BLOCK,), tl.int32)
            for halving in tl.static_range(1, 16):
                if BUCKETS >> halving:
                    middle = bucket + (BUCKETS >> halving)
                    splitter = layout[ROOM] + middle
                    beyond = comes_before(tl.load(values + splitter), tl.load(places + splitter), score, place)
                    bucket = tl.where(beyond, middle, bucket)
            start = tl.gather(starts, bucket, 0)
            counted = (slot < end) & (start < layout[PITCH])
            before = tl.atomic_add(counters + listing * BUCKETS + bucket, 1, counted, sem="relaxed")
            tl.store(order_in(own, layout, BUCKETS) + start + before, slot, counted & (listing != 0))
