"""A spatial index: a packed tree, WORD wide, with as many levels as its boxes need.

Its nodes are one table of envelopes. Level 0 holds those of the figures in spatial order, and a figure's column there
is its place. Each further level follows at once, with an envelope for each WORD columns of the one below.
"""

from typing import Any, NamedTuple

import triton.language as tl
from torch import Tensor

from boxwise.geometry.boxes import INFINITY, Extent
from boxwise.geometry.overlap import apart
from boxwise.runtime.triton.compiler import Block, Int, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import lowest_bit
from boxwise.spatial.gpu.order import spatial_order
from boxwise.spatial.gpu.table import envelope_at, put_envelope
from boxwise.spatial.gpu.warp import WORD, as_words

Arguments = Any
"""A value, or a tuple of them, that `search` hands on."""

_SHIFT = 5  # WORD is 2 to this power
_RUNS = 8  # that one program encloses


class Tree(NamedTuple):
    """A kernel takes these as four arguments, and gives them to `search` as a tuple."""

    nodes: Pointer
    order: Pointer
    """For each place, the figure's column in the table that the tree was built of."""
    count: Int
    pitch: Int


def or_nowhere(envelope: Extent, wanted: Block) -> Extent:
    """Where it is not `wanted` or is NaN, an envelope that meets nothing and adds nothing to an enclosure."""
    wanted &= envelope[0] == envelope[0]
    return (
        tl.where(wanted, envelope[0], INFINITY), tl.where(wanted, envelope[1], INFINITY),
        tl.where(wanted, envelope[2], -INFINITY), tl.where(wanted, envelope[3], -INFINITY),
    )  # fmt: skip


def _enclose(
    below: Pointer, order: Pointer, above: Pointer, below_pitch: Int, pitch: Int,
    source: Int, count: Int, target: Int, FAN: tl.constexpr,
) -> None:  # fmt: skip
    """Enclose each FAN of `count` columns from `source`. With an `order`, they are taken in it and copied as well."""
    run = tl.program_id(0).to(tl.int64) * _RUNS + tl.arange(0, _RUNS)
    j = run[:, None] * FAN + tl.arange(0, FAN)[None, :]
    column = source + j if order is None else tl.load(order + j, j < count, 0)
    envelope = or_nowhere(envelope_at(below, below_pitch, column, j < count), j < count)
    if order is not None:
        put_envelope(above, pitch, j, j < count, envelope)
    around = tl.min(envelope[0], 1), tl.min(envelope[1], 1), tl.max(envelope[2], 1), tl.max(envelope[3], 1)
    put_envelope(above, pitch, target + run, run * FAN < count, around)


def level_above(table: Tensor, fan: int) -> Tensor:
    """The envelope of each run of `fan` columns, less those that are NaN."""
    count = table.shape[1]
    runs = blocks(count, fan)
    above = table.new_empty((4, runs))
    compiled(_enclose)(blocks(runs, _RUNS), table, None, above, count, runs, 0, count, 0, FAN=fan)
    return above


def build(table: Tensor, images: int = 1) -> Tree:
    """Index the columns of a table, which has as many for each of its `images`. Those that are NaN are never found."""
    counts = [table.shape[1], blocks(table.shape[1], WORD)]
    while counts[-1] > WORD:
        counts.append(blocks(counts[-1], WORD))
    in_space, pitch, enclose, source = spatial_order(table, images), sum(counts), compiled(_enclose), 0
    tree = Tree(table.new_empty((4, pitch)), in_space, counts[0], pitch)
    for count in counts[:-1]:
        below, order = (tree.nodes, None) if source else (table, tree.order)
        places = below.shape[1], pitch, source, count, source + count
        enclose(blocks(count, WORD * _RUNS), below, order, tree.nodes, *places, FAN=WORD)
        source += count
    return tree


def meets_envelope(nodes: Extent, envelope: Extent) -> Block:
    return ~apart(nodes, envelope)


def _columns(count: Int, level: Int) -> Int:
    return ((count - 1) >> _SHIFT * level) + 1


def _near(level: Pointer, pitch: Int, j: Block, first: Int, last: Int, meets: tl.constexpr, query: Arguments) -> Block:
    inside = (j >= first) & (j <= last)
    envelopes = envelope_at(level, pitch, j, inside)
    return inside & (envelopes[0] <= envelopes[2]) & meets(envelopes, query)


def search(
    tree: Arguments, start: Int, stop: Int, share: Int, shares: Int, meets: tl.constexpr, query: Arguments,
    visit: tl.constexpr, arguments: Arguments, state: Arguments,
) -> Arguments:  # fmt: skip
    """In one warp, do `state = visit(columns, near, state, arguments)` for each word of figures that a query meets.

    It keeps to the places from `start` to `stop`, and `meets(envelopes, query)` says which of WORD nodes to enter.
    Those words are dealt into `shares`, up to WORD, of which this takes one.
    """
    nodes, order, count, pitch = tree
    lane, last, top, offset = tl.arange(0, WORD), stop - 1, tl.full((), 1, tl.int64), count
    while (start ^ last) >> _SHIFT * (top + 1) != 0:  # up to the level at which one word holds the range
        offset += _columns(count, top)
        top += 1
    level, word, own = top, start >> _SHIFT * (top + 1), as_words(lane % shares == share, 0)
    pending = tl.zeros((WORD,), tl.int32)  # a lane for each level: the nodes of its word that are still to enter
    while level <= top:
        shift = _SHIFT * level
        j = word * WORD + lane
        bits = as_words(_near(nodes + offset, pitch, j, start >> shift, last >> shift, meets, query), 0)
        if level == 1:
            bits &= own
            while bits != 0:
                places = (word * WORD + lowest_bit(bits)) * WORD + lane
                columns = tl.load(order + places, places < count, 0)
                near, bits = _near(nodes, pitch, places, start, last, meets, query), bits & (bits - 1)
                if as_words(near, 0) != 0:
                    state = visit(columns, near, state, arguments)
        while (bits == 0) & (level <= top):
            offset += _columns(count, level)
            level, word = level + 1, word >> _SHIFT
            bits = tl.sum(tl.where(lane == level, pending, 0))
        if bits != 0:
            pending = tl.where(lane == level, bits & (bits - 1), pending)
            level, word = level - 1, word * WORD + lowest_bit(bits)
            offset -= _columns(count, level)
    return state
