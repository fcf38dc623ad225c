"""Share the search of a large truth among programs, though the host never learns which truths are large.

A kernel is launched twice. First each truth has one program, which after some turns leaves it in a queue, if that has
room. Then each place of the queue has several programs. They search the truth anew, each in its share of the groups,
and the last to finish merges their lists of keys.

A queue is int64: how many truths asked for a place, then the places, and then the lists of the second launch.
"""

import triton.language as tl

from boxwise.ops.dynamic_assign.formula import LAST_INDEX
from boxwise.ops.dynamic_assign.gpu import keep_best, no_keys
from boxwise.runtime.triton.compiler import Block, Int32, Pointer
from boxwise.spatial.gpu.warp import WORD

QUEUED = -1
"""In place of a count of filled lanes: the truth is left to the second launch."""

_WORTH_SHARING = 1 << 14  # points; with fewer, a second launch costs about as much as it saves
_SHARE = 1024  # the fewest points of the image to a share
_PLACES = 128
_PATIENCE = 24  # turns of a search before its truth is queued
_FINISHED = 1 << 32  # a share adds this to its place, whose low half holds the truth

Grid = int | tuple[int, int]


def sharing(total: int, truths: int, listed: int) -> tuple[tuple[Grid, ...], int, int, int]:
    """For so many points and truths in all: the grid of each launch, the places, the patience, and the queue's size.

    A program lists `listed` keys.
    """
    if total <= _WORTH_SHARING:
        return (truths,), 0, 0, 1
    room, shares = min(truths, _PLACES), min(1 << (total // _SHARE).bit_length() - 1, WORD)
    patience = max(_PATIENCE, total >> 14)  # so that middling truths leave the places to the largest
    return (truths, (room, shares)), room, patience, 1 + room * (1 + shares * listed)


def is_shared() -> Block:
    return tl.num_programs(1) > 1


def own_truth(queue: Pointer) -> tuple[Int32, Block]:
    """This program's truth among those of all images, and whether it has one."""
    own = tl.program_id(0)
    busy = own >= 0
    if is_shared():
        busy = own < tl.load(queue)
        own = (tl.load(queue + 1 + own, busy, 0) & LAST_INDEX).to(tl.int32)
    return own, busy


def own_groups() -> Block:
    """Which of each WORD groups this program searches."""
    return tl.arange(0, WORD) & (tl.num_programs(1) - 1) == tl.program_id(1)


def after_turn(queue: Pointer, room: Int32, patience: Int32, filled: Int32, LANES: tl.constexpr) -> tuple[Int32, Int32]:
    """The patience that is left; and `filled`, or QUEUED."""
    if (patience == 1) & (filled == LANES) & ~is_shared():
        place = tl.atomic_add(queue, 1, sem="relaxed")
        tl.store(queue + 1 + place, tl.program_id(0), place < room)
        filled = tl.where(place < room, QUEUED, filled)
    return patience - 1, filled


def _lists(queue: Pointer, which: Int32, top_k: Int32) -> Pointer:
    """Where the shares of this program's truth put their first list, or their second."""
    room = tl.num_programs(0)
    return queue + 1 + room + (which * room + tl.program_id(0)) * tl.num_programs(1) * top_k


def put_list(queue: Pointer, which: Int32, top_k: Int32, best: Block) -> None:
    slot = tl.arange(0, best.shape[0])
    tl.store(_lists(queue, which, top_k) + tl.program_id(1) * top_k + slot, best, slot < top_k)


def finishes_last(queue: Pointer) -> Block:
    """If so, this program sees the lists of all shares."""
    tl.debug_barrier()
    return tl.atomic_add(queue + 1 + tl.program_id(0), _FINISHED, sem="acq_rel") >> 32 == tl.num_programs(1) - 1


def merged(queue: Pointer, which: Int32, top_k: Int32, SLOTS: tl.constexpr, LANES: tl.constexpr) -> Block:
    best, count = no_keys(top_k, SLOTS), tl.num_programs(1) * top_k
    for start in range(0, count, LANES):
        k = start + tl.arange(0, LANES)
        best = keep_best(best, tl.load(_lists(queue, which, top_k) + k, k < count, 0, cache_modifier=".cg"), k < count)
    return best
