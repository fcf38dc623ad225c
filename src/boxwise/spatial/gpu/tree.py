"""A spatial index: figures sorted by x, cut into slabs and sorted by y within each, with envelopes above them."""

import math
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry.boxes import INFINITY, Extent
from boxwise.geometry.overlap import apart
from boxwise.runtime.triton.compiler import Block, Int, Pointer, blocks, compiled
from boxwise.runtime.triton.primitives import lowest_bit
from boxwise.spatial.gpu.table import envelope_at
from boxwise.spatial.gpu.warp import WORD, as_words

Tree = Any
"""The envelopes in their order, those of each WORD of them (leaves), those of each WORD of leaves, and that order."""
Arguments = Any
"""A tuple that `search` hands on."""


def arrangement(table: Tensor, leaf_size: int) -> Tensor:
    """An order of the columns in which each run of `leaf_size` lies close together."""
    count = table.shape[1]
    if count <= leaf_size:
        return torch.arange(count, device=table.device)
    slab = leaf_size * math.ceil(math.sqrt(count / leaf_size))
    slab_of = torch.arange(count, dtype=torch.int32, device=table.device) // slab
    slab_of = torch.empty_like(slab_of).scatter_(0, (table[0] + table[2]).argsort(stable=True), slab_of)
    by_y = (table[1] + table[3]).argsort(stable=True)
    slab_of = slab_of[by_y]
    return by_y[slab_of.argsort(stable=True)]


def _enclose(below: Pointer, above: Pointer, count: Int, nodes: Int, FAN: tl.constexpr) -> None:
    node = tl.program_id(0).to(tl.int64)
    j = node * FAN + tl.arange(0, FAN)
    envelope = envelope_at(below, count, j, j < count)
    real = (j < count) & (envelope[0] == envelope[0])
    for axis in tl.static_range(2):
        tl.store(above + axis * nodes + node, tl.min(tl.where(real, envelope[axis], INFINITY)))
        tl.store(above + (axis + 2) * nodes + node, tl.max(tl.where(real, envelope[axis + 2], -INFINITY)))


def level_above(table: Tensor, fan: int) -> Tensor:
    """The envelope of each run of `fan` columns, less those that are NaN."""
    count = table.shape[1]
    nodes = blocks(count, fan)
    above = table.new_empty((4, nodes))
    compiled(_enclose)(nodes, table, above, count, nodes, warps=1, FAN=fan)
    return above


def build(table: Tensor) -> Tree:
    order = arrangement(table, WORD)
    envelopes = table[:4].index_select(1, order)
    leaves = level_above(envelopes, WORD)
    return envelopes, leaves, level_above(leaves, WORD), order


def _near(envelope: Extent, level: Pointer, count: Int, first: Int, step: Int) -> Block:
    """A bit for each of WORD columns, `step` apart, that meets one envelope."""
    j = first + step * tl.arange(0, WORD)
    return as_words((j < count) & ~apart(envelope_at(level, count, j, j < count), envelope), 0)


def search(
    tree: Tree, count: Int, envelope: Extent, share: Int, shares: Int, visit: tl.constexpr, arguments: Arguments
) -> Int:
    """In one warp, call `visit(columns, near, total, arguments)` for each leaf with columns that meet `envelope`.

    `total` is what the last visit returned, and the result. The branches are dealt into `shares`; this takes one.
    """
    envelopes, leaves, branches, order = tree
    leaf_count, total = tl.cdiv(count, WORD), tl.zeros((), tl.int64)
    branch_count = tl.cdiv(leaf_count, WORD)
    for top in range(share, branch_count, WORD * shares):
        near_branches = _near(envelope, branches, branch_count, top, shares)
        while near_branches != 0:
            first = (top + shares * lowest_bit(near_branches)) * WORD
            near_branches &= near_branches - 1
            near_leaves = _near(envelope, leaves, leaf_count, first, 1)
            while near_leaves != 0:
                j = (first + lowest_bit(near_leaves)) * WORD + tl.arange(0, WORD)
                near_leaves &= near_leaves - 1
                columns = tl.load(order + j, j < count, 0)
                near = (j < count) & ~apart(envelope_at(envelopes, count, j, j < count), envelope)
                if as_words(near, 0) != 0:
                    total = visit(columns, near, total, arguments)
    return total
