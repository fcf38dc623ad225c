"""Soft suppression. Each choice depends on the last, so one program makes them all, in the CPU's very order.

Boxes lie in leaves that are close together in space. A step reads each leaf's best box, and updates only the leaves
that the winner touches.
"""

import math

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.boxes import INFINITY
from boxwise.geometry.overlap import IOU, apart, ratio
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.nms.formula import decayed
from boxwise.ops.nms.gpu_ranking import score_keys
from boxwise.runtime.primitives import cast
from boxwise.runtime.triton.compiler import Block, Float, Int, Pointer, compiled
from boxwise.spatial.gpu.order import spatial_order
from boxwise.spatial.gpu.table import envelope_at, figure_at, tabulate
from boxwise.spatial.gpu.tree import level_above

_LEAF = 256
_FEW_LEAVES = 64  # so few are tidier as a rectangular grid than along a curve
_NOBODY = 2**63 - 1


def _best(scores: Block, names: Block) -> tuple[Block, Block]:
    """The highest score and its name: the box's index, then in the low half its place, so the lower index wins."""
    top = tl.max(scores)
    return top, tl.min(tl.where(scores == top, names, _NOBODY))


def _file_best(tops: Pointer, names: Pointer, leaf: Int, scores: Block, indices: Block, places: Block) -> None:
    top, name = _best(scores, indices << 32 | places)
    tl.store(tops + leaf, top)
    tl.store(names + leaf, name)


def _begin(keys: Pointer, order: Pointer, scores: Pointer, tops: Pointer, names: Pointer, count: Int) -> None:
    """A box that is out has the score minus infinity."""
    leaf = tl.program_id(0).to(tl.int64)
    places = leaf * _LEAF + tl.arange(0, _LEAF)
    indices = tl.load(order + places, places < count, 0)
    key = tl.load(keys + indices)
    score = tl.where((places < count) & (key == key), -key, -INFINITY)
    tl.store(scores + places, score, places < count)
    _file_best(tops, names, leaf, score, indices, places)


def _winner(tops: Pointer, names: Pointer, leaves: Int) -> tuple[Block, Block]:
    top, name = tl.load(tops), tl.load(names)
    for first in range(0, leaves, _LEAF):
        ids = first + tl.arange(0, _LEAF)
        own_top, own_name = _best(tl.load(tops + ids, ids < leaves, -INFINITY), tl.load(names + ids, ids < leaves, 0))
        name = tl.where((own_top > top) | ((own_top == top) & (own_name < name)), own_name, name)
        top = tl.maximum(own_top, top)
    return top, name


def _soft_nms(
    table: Pointer, nodes: Pointer, order: Pointer, groups: Pointer, scores: Pointer, tops: Pointer, names: Pointer,
    kept: Pointer, kept_scores: Pointer, kept_count: Pointer, count: Int, leaves: Int, max_keep: Int,
    sigma: Float, threshold: Float, min_score: Float, METHOD: tl.constexpr, NARROW: tl.constexpr,
) -> None:  # fmt: skip
    like = tl.zeros((_LEAF,), tl.float32 if NARROW else tl.float64)
    so_far = tl.zeros((), tl.int64)
    top, name = _winner(tops, names, leaves)
    while (top > -INFINITY) & (so_far < max_keep):
        place = name & 0x7FFFFFFF
        tl.store(kept + so_far, name >> 32)
        tl.store(kept_scores + so_far, top)
        so_far += 1
        figure = figure_at(table, count, place)
        for first in range(0, leaves, _LEAF):
            ids = first + tl.arange(0, _LEAF)
            far = apart(envelope_at(nodes, leaves, ids, ids < leaves), shape.envelope(figure))
            near = (~far & (tl.load(tops + ids, ids < leaves, -INFINITY) > -INFINITY)) | (ids == place // _LEAF)
            leaf = tl.min(tl.where(near, ids, leaves))
            while leaf < leaves:
                places = leaf * _LEAF + tl.arange(0, _LEAF)
                inside = tl.minimum(places, count - 1)
                score, indices = tl.load(scores + places, places < count, -INFINITY), tl.load(order + inside)
                iou = ratio(figure, figure_at(table, count, inside), IOU)
                touched = (iou > 0.0) & ~apart(
                    envelope_at(table, count, places, places < count), shape.envelope(figure)
                )
                if groups is not None:
                    touched &= tl.load(groups + inside) == tl.load(groups + place)
                score = tl.where(touched, decayed(score, iou, METHOD, sigma, threshold, like), score)
                score = tl.where((score > cast(min_score, score)) & (places != place), score, -INFINITY)
                tl.store(scores + places, score, places < count)
                _file_best(tops, names, leaf, score, indices, places)
                leaf = tl.min(tl.where(near & (ids > leaf), ids, leaves))
        tl.debug_barrier()
        top, name = _winner(tops, names, leaves)
    tl.store(kept_count, so_far)


def _slab_order(table: Tensor) -> Tensor:
    """The columns sorted by x, cut into slabs of whole leaves, and sorted by y within each."""
    count = table.shape[1]
    if count <= _LEAF:
        return torch.arange(count, device=table.device)
    slab = _LEAF * math.ceil(math.sqrt(count / _LEAF))
    slab_of = torch.arange(count, dtype=torch.int32, device=table.device) // slab
    slab_of = torch.empty_like(slab_of).scatter_(0, (table[0] + table[2]).argsort(stable=True), slab_of)
    by_y = (table[1] + table[3]).argsort(stable=True)
    return by_y[slab_of[by_y].argsort(stable=True)]


def soft_nms(
    boxes: Tensor, scores: Tensor, groups: Tensor | None,
    fmt: int, shape_code: int, wide: bool, method: int, sigma: float, threshold: float, min_score: float, max_keep: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """See `boxwise.ops.nms.cpu_soft.soft_nms`."""
    count = boxes.shape[0]
    kept, kept_scores = boxes.new_empty(max_keep, dtype=torch.int64), scores.new_empty(max_keep)
    if not max_keep:
        return kept, kept_scores
    table = tabulate(boxes, fmt, shape_code, wide)
    order = spatial_order(table) if count > _FEW_LEAVES * _LEAF else _slab_order(table)
    table = table.index_select(1, order)
    nodes = level_above(table, _LEAF)
    leaves = nodes.shape[1]
    state = scores.new_empty(count), scores.new_empty(leaves), kept.new_empty(leaves)
    compiled(_begin)(leaves, score_keys(boxes, scores, min_score), order, *state, count)
    kept_count = kept.new_empty(1)
    compiled(_soft_nms, (shape, SHAPES[shape_code]))(
        1, table, nodes, order, None if groups is None else groups[order], *state, kept, kept_scores, kept_count,
        count, leaves, max_keep, sigma, threshold, min_score,
        warps=8, METHOD=method, NARROW=boxes.dtype is torch.float32,
    )  # fmt: skip
    length = int(kept_count)
    return kept[:length], kept_scores[:length]
