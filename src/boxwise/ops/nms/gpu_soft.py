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
from boxwise.ops.nms.formula import decayed, takes_part
from boxwise.runtime.primitives import cast
from boxwise.runtime.triton.compiler import Block, Float, Int, Pointer, blocks, compiled
from boxwise.runtime.triton.workspace import workspace
from boxwise.spatial.gpu.boxes import read_row
from boxwise.spatial.gpu.order import spatial_order
from boxwise.spatial.gpu.table import (
    envelope_at,
    figure_at,
    put_envelope,
    put_figure,
    read_figure,
    table_room,
    tabulate,
)
from boxwise.spatial.gpu.tree import or_nowhere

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


def _begin(
    boxes: Pointer, given_scores: Pointer, given_groups: Pointer, given_order: Pointer,
    table: Pointer, nodes: Pointer, order: Pointer, groups: Pointer, scores: Pointer, tops: Pointer, names: Pointer,
    count: Int, leaves: Int, min_score: Float, FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    """Fill a leaf, in the given order if there is one. A box that is out has the score minus infinity."""
    leaf = tl.program_id(0).to(tl.int64)
    places = leaf * _LEAF + tl.arange(0, _LEAF)
    inside = places < count
    indices = places if given_order is None else tl.load(given_order + places, inside, 0)
    score, figure = tl.load(given_scores + indices, inside, 0.0), read_figure(boxes, indices, inside, FMT, WIDTH, WIDE)
    wanted = inside & takes_part(read_row(boxes, indices, inside, WIDTH), score, min_score)
    score = tl.where(wanted, score, -INFINITY)
    put_figure(table, count, places, inside, figure)
    tl.store(order + places, indices, inside)
    tl.store(scores + places, score, inside)
    if groups is not None:
        tl.store(groups + places, tl.load(given_groups + indices, inside, 0), inside)
    left, top, right, bottom = or_nowhere(shape.envelope(figure), wanted & (shape.size(figure) > 0.0))
    put_envelope(nodes, leaves, leaf, leaf < leaves, (tl.min(left), tl.min(top), tl.max(right), tl.max(bottom)))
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
    leaves, order, (size, dtype) = blocks(count, _LEAF), None, table_room(boxes, count, shape_code, wide)
    table, nodes, indices, own_groups, *rest = workspace(
        boxes, (size, dtype), (4 * leaves, dtype), (count, torch.int64), (0 if groups is None else count, torch.int64),
        (count, scores.dtype), (leaves, scores.dtype), (leaves, torch.int64),
    )  # fmt: skip
    if leaves > 1:
        tabulate(table, boxes, count, fmt, shape_code, wide)
        order = spatial_order(boxes, table, count) if leaves > _FEW_LEAVES else _slab_order(table.view(-1, count))
    state, of_shape = (
        (table, nodes, indices, None if groups is None else own_groups, *rest),
        (shape, SHAPES[shape_code]),
    )
    compiled(_begin, of_shape)(
        leaves, boxes, scores, groups, order, *state, count, leaves, min_score,
        FMT=fmt, WIDTH=boxes.shape[1], WIDE=wide,
    )  # fmt: skip
    kept_count = kept.new_empty(1)
    compiled(_soft_nms, of_shape)(
        1, *state, kept, kept_scores, kept_count, count, leaves, max_keep, sigma, threshold, min_score,
        warps=8, METHOD=method, NARROW=boxes.dtype is torch.float32,
    )  # fmt: skip
    length = int(kept_count)
    return kept[:length], kept_scores[:length]
