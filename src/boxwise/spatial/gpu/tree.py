"""A spatial index: a packed tree, WORD wide, with as many levels as its boxes need.

Its nodes are one table of envelopes. Level 0 holds those of the figures in spatial order, and a figure's column there
is its place. Each further level follows at once, with an envelope for each WORD columns of the one below.
"""

from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.boxes import INFINITY, Extent
from boxwise.geometry.overlap import apart
from boxwise.geometry.shapes import SHAPES
from boxwise.runtime.triton.compiler import Block, Int, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import lowest_bit
from boxwise.spatial.gpu.table import envelope_at, figure_at, put_envelope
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


def _runs() -> tuple[Block, Block]:
    """This program's runs, and the WORD columns of each."""
    run = tl.program_id(0).to(tl.int64) * _RUNS + tl.arange(0, _RUNS)
    return run, run[:, None] * WORD + tl.arange(0, WORD)[None, :]


def _around(envelopes: Extent) -> Extent:
    return tl.min(envelopes[0], 1), tl.min(envelopes[1], 1), tl.max(envelopes[2], 1), tl.max(envelopes[3], 1)


def _fill(table: Pointer, nodes: Pointer, order: Pointer, count: Int, pitch: Int) -> None:
    """Levels 0 and 1."""
    run, place = _runs()
    column = tl.load(order + place, place < count, 0)
    has_area = (place < count) & (shape.size(figure_at(table, count, column)) > 0.0)
    envelopes = or_nowhere(envelope_at(table, count, column, place < count), has_area)
    put_envelope(nodes, pitch, place, place < count, envelopes)
    put_envelope(nodes, pitch, count + run, run * WORD < count, _around(envelopes))


def _enclose(nodes: Pointer, pitch: Int, first: Int, count: Int) -> None:
    """The level above the one that has `count` columns from `first`."""
    run, j = _runs()
    envelopes = or_nowhere(envelope_at(nodes, pitch, first + j, j < count), j < count)
    put_envelope(nodes, pitch, first + count + run, run * WORD < count, _around(envelopes))


def _level_sizes(count: int) -> list[int]:
    sizes = [count, blocks(count, WORD)]
    while sizes[-1] > WORD:
        sizes.append(blocks(sizes[-1], WORD))
    return sizes


def nodes_room(count: int, dtype: torch.dtype) -> tuple[int, torch.dtype]:
    """The part of a workspace that holds the nodes for a table of `count` columns."""
    return 4 * sum(_level_sizes(count)), dtype


def build(nodes: Pointer, table: Pointer, order: Tensor, shape_code: int) -> Tree:
    """Index the columns of a table in their `spatial_order`. Those that are NaN or have no area are never found."""
    first = count = order.shape[0]
    sizes = _level_sizes(count)
    tree = Tree(nodes, order, count, sum(sizes))
    compiled(_fill, (shape, SHAPES[shape_code]))(blocks(count, WORD * _RUNS), table, *tree)
    for size in sizes[1:-1]:
        compiled(_enclose)(blocks(size, WORD * _RUNS), nodes, tree.pitch, first, size)
        first += size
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
    visit: tl.constexpr, arguments: Arguments, state: Arguments, UNTIL_FOUND: tl.constexpr = False,
) -> Arguments:  # fmt: skip
    """In one warp, do `state = visit(columns, near, state, arguments)` for each word of figures that a query meets.

    It keeps to the places from `start` to `stop`, and `meets(envelopes, query)` says which of WORD nodes to enter.
    Those words are dealt into `shares`, up to WORD, of which this takes one.
    With UNTIL_FOUND the state is a number, and the search ends as soon as that is not 0.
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
                    if UNTIL_FOUND:
                        bits, level = tl.where(state != 0, 0, bits), tl.where(state != 0, top + 1, level)
        while (bits == 0) & (level <= top):
            offset += _columns(count, level)
            level, word = level + 1, word >> _SHIFT
            bits = tl.sum(tl.where(lane == level, pending, 0))
        if bits != 0:
            pending = tl.where(lane == level, bits & (bits - 1), pending)
            level, word = level - 1, word * WORD + lowest_bit(bits)
            offset -= _columns(count, level)
    return state
