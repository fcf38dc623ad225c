"""An image's scratch. Kernels find its parts themselves: to pass each would be a tenth of a small call.

In int32, it holds: the counters; the length of each segment; with buckets, two counters for each; the scores and then
the places of the candidates, with the splitters of the buckets behind them; with buckets, the candidates' slots in
their order; the table; the lists; and the matrix.
"""

from typing import Any

import triton.language as tl

from boxwise.runtime.triton.compiler import Block, Int, Ints, Pointer, blocks
from boxwise.runtime.triton.primitives import zero_for
from boxwise.spatial.gpu.warp import WORD

Layout = Any
"""The numbers below, in a tuple."""
SIZE, ROOM, SEGMENTS, CAPACITY, PITCH, CLASS_COUNT, _VALUES, _PLACES, _TABLE, _LISTS = range(10)
"""The length of an image's scratch; its slots for candidates; its segments, and the slots of each; the most candidates
that take part; the number of classes; and where parts start."""

TAKEN, DONE, SETTLED, RANKED, KEPT, BLOCKING = 0, 32, 64, 96, 97, 98
"""The counters. Those that programs contend for have a cache line each."""
COUNTERS = 128
MAX_SEGMENTS = 256
CHUNK = 512
"""The ranks that settle together."""

Listed = Any
"""The scores and the places of an image's candidates."""
Lists = Any
"""For each rank its slot, its group, and whether an earlier chunk suppresses it; the ranks that may suppress later
chunks; the slots of the detections; and the matrix."""


def layout_of(
    room: int, capacity: int, pitch: int, class_count: int, buckets: int, score_words: int, column_words: int
) -> Layout:
    """A score takes `score_words`, and a column of the table `column_words`. Parts of float64 start at even places."""
    values = COUNTERS + MAX_SEGMENTS + 2 * buckets
    places = values + (room + buckets) * score_words
    table = blocks(places + room + (buckets + room if buckets else 0), WORD) * WORD
    lists = table + column_words * pitch
    size = blocks(lists + 5 * pitch, WORD) * WORD + blocks(min(pitch, CHUNK), WORD) * CHUNK
    return size, room, blocks(room, capacity), capacity, pitch, class_count, values, places, table, lists


def scratch_of(scratch: Pointer, layout: Ints, image: Int) -> Pointer:
    """An image's own scratch, which the functions below take."""
    return scratch + image * layout[SIZE]


def lengths_in(own: Pointer) -> Pointer:
    return own + COUNTERS


def bucket_counters_in(own: Pointer) -> Pointer:
    return own + (COUNTERS + MAX_SEGMENTS)


def candidates_in(own: Pointer, layout: Ints, scores: Pointer) -> Listed:
    """Their scores are in float64 if `scores` are, and else in float32."""
    return (own + layout[_VALUES]).to(tl.pointer_type(zero_for(scores).dtype)), own + layout[_PLACES]


def order_in(own: Pointer, layout: Ints, BUCKETS: tl.constexpr) -> Pointer:
    return own + layout[_PLACES] + layout[ROOM] + BUCKETS


def table_in(own: Pointer, layout: Ints, like: Block) -> Pointer:
    return (own + layout[_TABLE]).to(tl.pointer_type(like.dtype))


def lists_in(own: Pointer, layout: Ints) -> Lists:
    lists, pitch = own + layout[_LISTS], layout[PITCH]
    return lists, lists + pitch, lists + 2 * pitch, lists + 3 * pitch, lists + 4 * pitch, lists + 5 * pitch
