"""Put boxes into a table in score order."""

import torch
import triton.language as tl
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.boxes import NAN
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.nms.formula import probiou_envelope, takes_part
from boxwise.runtime.triton.compiler import Block, Float, Int, Int32, Pointer, blocks, compiled
from boxwise.spatial.gpu.boxes import read_row
from boxwise.spatial.gpu.table import figure_at, put_envelope, put_figure, read_figure

_BOXES = 128
_COUNTED_PAIRS = 1 << 28  # up to here, counting the better boxes is quicker than sorting
_RANKED, _COMPARED = 16, 512


def _score_keys(
    boxes: Pointer, scores: Pointer, keys: Pointer, total: Int, min_score: Float, WIDTH: tl.constexpr
) -> None:
    i = tl.program_id(0).to(tl.int64) * _BOXES + tl.arange(0, _BOXES)
    score = tl.load(scores + i, i < total, 0.0)
    wanted = takes_part(read_row(boxes, i, i < total, WIDTH), score, min_score)
    tl.store(keys + i, tl.where(wanted, 0.0 - score, NAN), i < total)


def _keys(boxes: Tensor, scores: Tensor, min_score: float) -> Tensor:
    """A key sorts the best box first, and is NaN for one that takes no part."""
    keys, total = torch.empty_like(scores), scores.numel()
    compiled(_score_keys)(blocks(total, _BOXES), boxes, scores, keys, total, min_score, WIDTH=boxes.shape[-1])
    return keys


def _sortable(scores: Pointer, keys: Pointer, i: Block, mask: Block) -> Block:
    """Integers in the order of the keys, NaN last. Without keys, every box with a score takes its place."""
    if keys is None:
        key = 0.0 - tl.load(scores + i, mask, NAN)
    else:
        key = tl.load(keys + i, mask, NAN)
    if key.dtype == tl.float32:
        bits, most = key.to(tl.int32, bitcast=True), tl.full((), 2**31 - 1, tl.int32)
    else:
        bits, most = key.to(tl.int64, bitcast=True), tl.full((), 2**63 - 1, tl.int64)
    return tl.where(key != key, most, tl.where(bits < 0, bits ^ most, bits))


def _count_better(scores: Pointer, keys: Pointer, first: Int32, total: Int32) -> Block:
    """The ranks of the boxes from `first`. On equal keys the lower index wins."""
    i = first + tl.arange(0, _RANKED)
    key = _sortable(scores, keys, i, i < total)
    better = tl.zeros((_RANKED, _COMPARED), tl.int32)
    for start in range(0, total, _COMPARED):
        j = start + tl.arange(0, _COMPARED)
        other = _sortable(scores, keys, j, j < total) - (j < first).to(tl.int32)
        better += (other[None, :] < key[:, None]).to(tl.int32)
    tied = (key[None, :] == key[:, None]) & (i[None, :] < i[:, None])
    return tl.sum(better, 1) + tl.sum(tied.to(tl.int32), 1)


def _tabulate(
    boxes: Pointer, scores: Pointer, groups: Pointer, keys: Pointer, order: Pointer,
    table: Pointer, live: Pointer, ranked_groups: Pointer, total: Int32, count: Int32, pitch: Int, min_score: Float,
    FMT: tl.constexpr, WIDTH: tl.constexpr, WIDE: tl.constexpr,
) -> None:  # fmt: skip
    """With an `order`, a program has a run of ranks; without one it has a run of boxes, and finds their ranks."""
    per_image = tl.cdiv(total, _RANKED) if order is None else (count - 1) // _BOXES + 1
    image, block = (tl.program_id(0) // per_image).to(tl.int64), tl.program_id(0) % per_image
    boxes, scores = boxes + image * total * WIDTH, scores + image * total
    if order is None:
        if keys is not None:
            keys += image * total
        i, rank = block * _RANKED + tl.arange(0, _RANKED), _count_better(scores, keys, block * _RANKED, total)
        mine = (i < total) & (rank < count)
    else:
        rank = block * _BOXES + tl.arange(0, _BOXES)
        i, mine = tl.load(order + image * total + rank, rank < count, 0), rank < count
    i, place = i.to(tl.int64), image * count + rank
    wanted = mine & takes_part(read_row(boxes, i, mine, WIDTH), tl.load(scores + i, mine, NAN), min_score)
    put_figure(table, pitch, place, mine, read_figure(boxes, i, wanted, FMT, WIDTH, WIDE))
    tl.store(live + place, tl.where(wanted, i, -1), mine)
    if groups is not None:
        tl.store(ranked_groups + place, tl.load(groups + image * total + i, mine, 0), mine)


def rank_into(
    table: Pointer, live: Pointer, ranked_groups: Pointer, boxes: Tensor, scores: Tensor, groups: Tensor | None,
    batch: int, count: int, fmt: int, shape_code: int, wide: bool, min_score: float,
) -> None:  # fmt: skip
    """List the best `count` of each image's boxes: their table, their indices (-1 if they take no part) and groups."""
    *_, total, width = boxes.shape
    counted = batch * total * total <= _COUNTED_PAIRS
    keys = None if counted and count == total else _keys(boxes, scores, min_score)
    order = None if keys is None or counted else keys.argsort(stable=True)
    compiled(_tabulate, (shape, SHAPES[shape_code]))(
        batch * (blocks(total, _RANKED) if counted else blocks(count, _BOXES)),
        boxes, scores, groups, keys, order, table, live, ranked_groups, total, count, batch * count, min_score,
        FMT=fmt, WIDTH=width, WIDE=wide,
    )  # fmt: skip


def _widen(table: Pointer, pitch: Int, threshold: Float) -> None:
    j = tl.program_id(0).to(tl.int64) * _BOXES + tl.arange(0, _BOXES)
    figure = figure_at(table, pitch, tl.minimum(j, pitch - 1))
    put_envelope(table, pitch, j, j < pitch, probiou_envelope(figure, threshold))


def widen_for_probiou(table: Pointer, pitch: int, shape_code: int, threshold: float) -> None:
    """Give a table the envelopes by which ProbIoU is pruned."""
    compiled(_widen, (shape, SHAPES[shape_code]))(blocks(pitch, _BOXES), table, pitch, threshold)
