"""Fast NMS of very many candidates. None waits for another: a warp searches a tree for each, until it finds a better
one that suppresses it.

In a pile, the best candidates would search longest, and they have the fewest betters. So they compare with all those.
"""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.overlap import IOU, PROBIOU, exceeds, ratio
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.nms.formula import MEASURES, search_window
from boxwise.ops.nms.gpu_ranking import widen_for_probiou
from boxwise.runtime.triton.compiler import Block, Float, Int, Pointer, compiled
from boxwise.runtime.triton.workspace import workspace
from boxwise.spatial.gpu.order import spatial_order
from boxwise.spatial.gpu.table import envelope_at, figure_at, table_room, tabulate
from boxwise.spatial.gpu.tree import Arguments, build, meets_envelope, nodes_room, search
from boxwise.spatial.gpu.warp import WORD

_BEST = 4096  # ranks that do without the tree


def _any_suppresses(others: Block, near: Block, found: Int, arguments: Arguments) -> Int:
    figure, table, labels, own, count, by_class, threshold, like = arguments
    near &= others < own
    near &= (tl.load(labels + others, near, 0) - tl.load(labels + own)) * by_class == 0
    if tl.max(near.to(tl.int32)) != 0:
        wins = exceeds(ratio(figure_at(table, count, others), figure, IOU), threshold, like)
        found = tl.max((near & wins).to(tl.int32))
    return found


def _decide(
    table: Pointer, labels: Pointer, keep: Pointer, nodes: Pointer, order: Pointer, count: Int, pitch: Int,
    length: Int, best: Int, by_class: Int, threshold: Float, NARROW: tl.constexpr, BY_IOU: tl.constexpr,
) -> None:  # fmt: skip
    """A program has a place of the tree. The table has `length` columns for each image, best first."""
    own = tl.load(order + tl.program_id(0))
    figure, first, found = figure_at(table, count, own), own // length * length, tl.zeros((), tl.int32)
    if shape.size(figure) > 0.0:
        window = search_window(figure, threshold)[0] if BY_IOU else envelope_at(table, count, own, own < count)
        like = tl.zeros((WORD,), tl.float32 if NARROW else tl.float64)
        tree, arguments = (nodes, order, count, pitch), (figure, table, labels, own, count, by_class, threshold, like)
        if own - first < best:
            while (first < own) & (found == 0):
                others = tl.minimum(first + tl.arange(0, WORD), own)
                near = meets_envelope(envelope_at(table, count, others, others < own), window)
                first, found = first + WORD, _any_suppresses(others, near, found, arguments)
        else:
            stop = first + length
            found = search(tree, first, stop, 0, 1, meets_envelope, window, _any_suppresses, arguments, found, True)
    tl.store(keep + own, (found == 0) & (tl.load(labels + own) >= 0))


def fast_by_tree(
    boxes: Tensor, labels: Tensor, class_agnostic: bool,
    fmt: int, shape_code: int, wide: bool, threshold: float, max_keep: int, mode: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """As `nms_padded`, for (B, N, D) boxes that come best first. Their padding has no area, and the label -1."""
    (batch, length), count = labels.shape, labels.numel()
    room = table_room(boxes, count, shape_code, wide)
    table, nodes = workspace(boxes, room, nodes_room(count, room[1]))
    tabulate(table, boxes, count, fmt, shape_code, wide)
    if mode == PROBIOU:
        widen_for_probiou(table, count, shape_code, threshold)
    tree = build(nodes, table, spatial_order(boxes, table, count, batch), shape_code)
    keep = torch.empty_like(labels, dtype=torch.int32)
    compiled(_decide, (shape, SHAPES[shape_code]), *MEASURES[mode])(
        count, table, labels, keep, *tree, length, _BEST, 1 - class_agnostic, threshold,
        warps=1, NARROW=boxes.dtype is torch.float32, BY_IOU=mode == IOU,
    )  # fmt: skip
    so_far = keep.view(-1).cumsum(0).view(batch, length)  # PyTorch is slow to scan a few long rows
    before = so_far[:, :1] - keep[:, :1]
    kept = torch.searchsorted(so_far, before + torch.arange(max_keep, device=boxes.device), right=True)
    return kept.masked_fill_(kept == length, -1), (so_far[:, -1] - before[:, 0]).clamp_(max=max_keep)
