"""What the GPU kernels of both assigners share: the search for points, and lists of the best keys.

A head's points come in rows, so neighbours in the array lie together. The search has two levels of envelopes, its
nodes: one for each RUN of points, and then one for each GROUP of runs. A large call does not rely on that. It takes the
points in an `order` along a curve, and has a third level, with a node for each WORD groups.

A point's position in the search is its *column*. Keys hold its index, so any order gives the same result.
"""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry.boxes import Extent, Row
from boxwise.ops.dynamic_assign.formula import (
    BACKGROUND,
    LAST_INDEX,
    LEAST_KEY,
    around,
    index_of,
    is_somewhere,
    takes_part,
)
from boxwise.ops.dynamic_assign.formula_simota import YOLOX, marking_reach
from boxwise.runtime.primitives import absolute, cast
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import count_bits, lowest_bit
from boxwise.spatial.gpu.boxes import read_row
from boxwise.spatial.gpu.order import spatial_order
from boxwise.spatial.gpu.table import envelope_at, put_envelope
from boxwise.spatial.gpu.warp import WORD, as_words, meet

Cursor = Any
"""Where a search stands: the next group to test; a bit for each of the last WORD that is still to enter; the group
that was entered last, a bit for each of its runs that is wanted, and how many of those are taken."""
Query = Any
"""Whatever tells a search which nodes are wanted."""
Scores = Any
"""The scores of one image, and the steps from one point and from one class to the next."""

RUN = 8
GROUP = RUN * WORD
POINTS = 128
"""Those of a program that has a thread for each."""
NODE_FLOOR, NODE_STRIDE, NODE_ROWS = range(4, 7)
"""After its envelope, a node of SimOTA has its lowest floor and its largest stride."""

_MANY_POINTS, _MANY_PAIRS = 1 << 18, 1 << 26  # of an image; past either, the points are put in order
_SPECK = 2.0**-16  # of a point's distance from the origin
_VOTE = 1 << 32  # a pick adds this and its truth to the votes of a point
_CLOSED = 0x7FFFFFFF << 32  # the key of a slot that is not in use
_LIMIT = 1 << 30


def node_count(total: int) -> int:
    return blocks(total, GROUP) * (WORD + 2)


def slots_for(top_k: int) -> int:
    return max(WORD, 1 << (top_k - 1).bit_length())


def head_of(scores: Tensor) -> tuple[Any, ...]:
    """The scores and their strides."""
    return scores.view(torch.bfloat16) if scores.dtype is torch.int16 else scores, *scores.stride()


def points_of(total: Int32) -> tuple[Int, Block]:
    """The image and the points of this program."""
    per_image = tl.cdiv(total, POINTS)
    return (tl.program_id(0) // per_image).to(tl.int64), tl.program_id(0) % per_image * POINTS + tl.arange(0, POINTS)


def group_of(total: Int32) -> tuple[Int, Int32, Block]:
    """The image and the group of this program, and its columns as WORD runs."""
    groups = tl.cdiv(total, GROUP)
    group = tl.program_id(0) % groups
    i = group * GROUP + tl.arange(0, WORD)[:, None] * RUN + tl.arange(0, RUN)[None, :]
    return (tl.program_id(0) // groups).to(tl.int64), group, i


def node_pitch(total: Int32) -> Int32:
    return tl.cdiv(total, GROUP) * (WORD + 2)


def put_least(row: Pointer, total: Int32, group: Int32, values: Block) -> None:
    """Store the least of a group's values for each of its runs, and for itself."""
    of_runs = tl.min(values, 1)
    tl.store(row + group * WORD + tl.arange(0, WORD), of_runs)
    tl.store(row + tl.cdiv(total, GROUP) * WORD + group, tl.min(of_runs))


def put_most(row: Pointer, total: Int32, group: Int32, values: Block) -> None:
    of_runs = tl.max(values, 1)
    tl.store(row + group * WORD + tl.arange(0, WORD), of_runs)
    tl.store(row + tl.cdiv(total, GROUP) * WORD + group, tl.max(of_runs))


def put_nodes(nodes: Pointer, total: Int32, group: Int32, envelopes: Extent) -> None:
    for side in tl.static_range(2):
        put_least(nodes + side * node_pitch(total), total, group, envelopes[side])
        put_most(nodes + (side + 2) * node_pitch(total), total, group, envelopes[side + 2])


def point_at(points: Pointer, i: Block, mask: Block) -> tuple[Block, Block]:
    return tl.load(points + 2 * i, mask, 0.0), tl.load(points + 2 * i + 1, mask, 0.0)


def index_at(order: Pointer, column: Block, mask: Block) -> Block:
    if order is not None:
        column = tl.load(order + column, mask, 0).to(tl.int32)
    return column


def _squares(points: Pointer, strides: Pointer, table: Pointer, total: Int32) -> None:
    """The curve takes its scale from the sizes of figures. A speck gives it one that suits any unit."""
    _, i = points_of(total)
    x, y = point_at(points, i, i < total)
    reach = _SPECK * (absolute(x) + absolute(y))
    if strides is not None:
        reach = tl.load(strides + i, i < total, 0.0)
    put_envelope(table, total.to(tl.int64), i, i < total, around(x, y, reach))


def order_of(points: Tensor, strides: Tensor | None, images: int, total: int, count: int) -> Tensor | None:
    """The point of each column, or None if the call is small. With `strides`, each level stays together."""
    if max(total, images * count) > _LIMIT:
        came = f"{total:,} and {images * count:,}"
        raise ValueError(f"on a GPU, points and all truths must each be at most {_LIMIT:,}, got {came}")
    if (total <= _MANY_POINTS and total * count <= _MANY_PAIRS) or not images * count:
        return None
    table = empty(points, (4 * total,))
    compiled(_squares)(blocks(total, POINTS), points, strides, table, total)
    return spatial_order(points, table, total, by_size=strides is not None)


def _enclose_groups(nodes: Pointer, total: Int32) -> None:
    groups = tl.cdiv(total, GROUP)
    words = tl.cdiv(groups, WORD)
    row, word = tl.program_id(0) // words, tl.program_id(0) % words
    of_groups = nodes + row.to(tl.int64) * node_pitch(total) + groups * WORD
    values = tl.load(of_groups + tl.minimum(word * WORD + tl.arange(0, WORD), groups - 1))
    is_least = (row % NODE_ROWS < 2) | (row % NODE_ROWS == NODE_FLOOR)
    tl.store(of_groups + groups + word, tl.where(is_least, tl.min(values), tl.max(values)))


def enclose_groups(nodes: Tensor, rows: int, total: int) -> None:
    """Fill the third level, in so many rows."""
    compiled(_enclose_groups)(rows * blocks(total, GROUP * WORD), nodes, total, warps=1)


def _begin(
    points: Pointer, strides: Pointer, order: Pointer, nodes: Pointer, votes: Pointer, keys: Pointer, total: Int32,
    queue_at: Int, radius: Float,
) -> None:  # fmt: skip
    image, group, i = group_of(total)
    tl.store(votes + image * total + i, 0, i < total)
    tl.store(keys + image * total + i, 0, i < total)
    if image == 0:
        tl.store(keys + queue_at, 0, group == 0)
        point = index_at(order, tl.minimum(i, total - 1), i >= 0)
        x, y = point_at(points, point, i >= 0)
        reach = cast(0.0, x)
        if strides is not None:
            reach = marking_reach(tl.load(strides + point), radius, YOLOX)
        put_nodes(nodes, total, group, around(x, y, reach))


def begin(
    points: Tensor, strides: Tensor | None, order: Tensor | None, nodes: Tensor, votes: Tensor, keys: Tensor,
    queue_at: int, radius: float,
) -> None:  # fmt: skip
    """Clear the votes, the keys and the queue, and fill the nodes. With `strides`, those enclose YOLOX's regions."""
    images, total = votes.shape
    compiled(_begin)(images * blocks(total, GROUP), points, strides, order, nodes, votes, keys, total, queue_at, radius)
    if order is not None:
        enclose_groups(nodes, 4, total)


def truth_at(
    truths: Pointer, classes: Pointer, valid: Pointer, j: Block, mask: Block, class_count: Int,
    FMT: tl.constexpr, WIDTH: tl.constexpr,
) -> tuple[Row, Block, Block]:  # fmt: skip
    """A truth's box and class, and whether it takes part."""
    row, label = read_row(truths, j, mask, WIDTH), tl.load(classes + j, mask, -1)
    real = takes_part(row, FMT, label, class_count)
    if valid is not None:
        real &= tl.load(valid + j, mask, 0) != 0
    return row, label, real


def score_at(scores: Scores, i: Block, label: Block, mask: Block, like: Block) -> Block:
    first, point_step, class_step = scores
    return tl.load(first + i * point_step + label * class_step, mask, 0.5).to(like.dtype)


def meets_window(nodes: Pointer, pitch: Int32, j: Block, mask: Block, window: Query) -> Block:
    envelope = envelope_at(nodes, pitch, j, mask)
    return mask & is_somewhere(envelope) & meet(envelope, window)


def new_cursor() -> Cursor:
    zero = tl.zeros((), tl.int32)
    return zero, zero, zero, zero, zero


def _nth_bit(word: Int32, n: Block) -> Block:
    """The position of the set bit that has `n` below it."""
    position = tl.zeros(n.shape, tl.int32)
    for step in tl.static_range(5):
        trial = position + (16 >> step)
        position = tl.where(count_bits(word & ((1 << trial) - 1)) <= n, trial, position)
    return position


def _skip_words(nodes: Pointer, total: Int32, group: Int32, wanted: tl.constexpr, query: Query) -> Int32:
    """The first group of the next word that the third level wants; past the last if there is none."""
    groups, lane, bits = tl.cdiv(total, GROUP), tl.arange(0, WORD), tl.zeros((), tl.int32)
    while (bits == 0) & (group < groups):
        j = groups * (WORD + 1) + group // WORD + lane
        bits = as_words(wanted(nodes, node_pitch(total), j, group + lane * WORD < groups, query), 0)
        group += WORD * tl.where(bits == 0, WORD, lowest_bit(bits))
    return group


def next_points(
    nodes: Pointer, order: Pointer, total: Int32, cursor: Cursor, among: Block, wanted: tl.constexpr, query: Query,
    LANES: tl.constexpr,
) -> tuple[Block, Block, Int32, Cursor]:  # fmt: skip
    """The next runs for which `wanted(nodes, pitch, j, mask, query)`, as for the nodes above them.

    `among` tells which of each WORD groups to search.
    Returns LANES columns, which are real, how many lanes were filled, and the cursor. All but the last are full.
    """
    tested, group_bits, group, run_bits, taken = cursor
    groups, pitch, lane, slot = tl.cdiv(total, GROUP), node_pitch(total), tl.arange(0, WORD), tl.arange(0, LANES)
    runs, filled = tl.zeros((LANES,), tl.int32), tl.zeros((), tl.int32)
    while (filled < LANES // RUN) & ((taken < count_bits(run_bits)) | (group_bits != 0) | (tested < groups)):
        if taken == count_bits(run_bits):
            while (group_bits == 0) & (tested < groups):
                if order is not None:
                    tested = _skip_words(nodes, total, tested, wanted, query)
                near = wanted(nodes, pitch, groups * WORD + tested + lane, among & (tested + lane < groups), query)
                tested, group_bits = tested + WORD, as_words(near, 0)
            if group_bits != 0:
                group, group_bits = tested - WORD + lowest_bit(group_bits), group_bits & (group_bits - 1)
                run_bits, taken = as_words(wanted(nodes, pitch, group * WORD + lane, lane >= 0, query), 0), taken * 0
        more, turn = tl.minimum(count_bits(run_bits) - taken, LANES // RUN - filled), slot // RUN - filled
        runs = tl.where(turn >= 0, group * WORD + _nth_bit(run_bits, taken + turn), runs)
        filled, taken = filled + more, taken + more
    i = runs * RUN + slot % RUN
    return i, (slot < filled * RUN) & (i < total), filled * RUN, (tested, group_bits, group, run_bits, taken)


def rank_of(value: Block) -> Block:
    return value.to(tl.float32).to(tl.int32, bitcast=True)


def value_of(rank: Block) -> Block:
    return rank.to(tl.int32).to(tl.float32, bitcast=True)


def key_of(rank: Block, index: Block) -> Block:
    return rank.to(tl.int64) << 32 | (LAST_INDEX - index).to(tl.int64)


def largest(keys: Block) -> Block:
    """Half by half, since a warp reduces int32 in one instruction."""
    ranks = (keys >> 32).to(tl.int32)
    rank = tl.max(ranks)
    return rank.to(tl.int64) << 32 | tl.max(tl.where(ranks == rank, keys.to(tl.int32), 0)).to(tl.int64)


def smallest(keys: Block) -> Block:
    ranks = (keys >> 32).to(tl.int32)
    rank = tl.min(ranks)
    return rank.to(tl.int64) << 32 | tl.min(tl.where(ranks == rank, keys.to(tl.int32), LAST_INDEX)).to(tl.int64)


def no_keys(count: Int32, SLOTS: tl.constexpr) -> Block:
    """A list with room for the best `count` keys, in no order. Its empty slots all differ, as keys do."""
    slot = tl.arange(0, SLOTS).to(tl.int64)
    return tl.where(slot < count, slot, _CLOSED)


def is_key(best: Block) -> Block:
    return (best >= LEAST_KEY) & (best < _CLOSED)


def keep_best(best: Block, keys: Block, mask: Block) -> Block:
    keys = tl.where(mask & (keys >= LEAST_KEY), keys, 0)
    top, worst = largest(keys), smallest(best)
    while top > worst:
        best, keys = tl.where(best == worst, top, best), tl.where(keys == top, 0, keys)
        top, worst = largest(keys), smallest(best)
    return best


def without_worst(best: Block, count: Int32) -> Block:
    """The list, with room for `count` keys fewer."""
    for _ in range(count):
        best = tl.where(best == smallest(best), _CLOSED, best)
    return best


def claim(votes: Pointer, best: Block, truth: Int32) -> None:
    """Let a truth pick the points of its `best` keys."""
    tl.atomic_add(votes + index_of(best), truth.to(tl.int64) + _VOTE, is_key(best), sem="relaxed")


def count_votes(votes: Block) -> tuple[Block, Block]:
    """The truth that picked a point, or BACKGROUND; and whether there were several, which makes that meaningless."""
    return tl.where(votes == 0, BACKGROUND, votes & LAST_INDEX), votes >> 32 > 1
