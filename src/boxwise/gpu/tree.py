"""A spatial index: figures sorted by x, cut into slabs and sorted by y within each, with envelopes above them."""

import math

import torch
import triton.language as tl
from torch import Tensor

from boxwise.formulas.boxes import INFINITY
from boxwise.gpu.compiler import Int, Pointer, blocks, compiled
from boxwise.gpu.table import envelope_at


def arranged(table: Tensor, leaf_size: int) -> tuple[Tensor, Tensor]:
    """Return the table in an order in which each run of `leaf_size` lies close together, and that order."""
    count = table.shape[1]
    if count <= leaf_size:
        return table, torch.arange(count, device=table.device)
    slab = leaf_size * math.ceil(math.sqrt(count / leaf_size))
    x, y = table[:2] + table[2:4]
    by_x = x.argsort(stable=True)
    slab_of = torch.empty_like(by_x).scatter_(0, by_x, torch.arange(count, device=table.device) // slab).int()
    by_y = y.argsort(stable=True)
    order = by_y[slab_of[by_y].argsort(stable=True)]
    return table.index_select(1, order), order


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
