"""Four launches list the candidates, rank them, suppress, and write the detections, however many there turn out to be.

Three more, before the ranking, sort them into buckets where very many may pass the filter. A small call is bound by
its Python, so each launch starts before the next is prepared, and the results are allocated while the card works.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxwise.core.arrays import beside, dense, take_along, working_dtype
from boxwise.geometry import shape
from boxwise.geometry.overlap import PROBIOU
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.multiclass import gpu_rank, gpu_write
from boxwise.ops.multiclass.formula import FAST, GREEDY
from boxwise.ops.multiclass.gpu_buckets import SPLITTERS, choose_splitters, distribute
from boxwise.ops.multiclass.gpu_filter import list_candidates
from boxwise.ops.multiclass.gpu_scratch import CHUNK, MAX_SEGMENTS, PITCH, SEGMENTS, SIZE, Layout, layout_of
from boxwise.ops.multiclass.gpu_suppress import ROWS, suppress
from boxwise.ops.nms.formula import MEASURES
from boxwise.ops.nms.gpu import nms_padded
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import blocks, compiled
from boxwise.spatial.gpu.warp import WORD

_RANKERS, _SUPPRESSORS, _IMAGE_SUPPRESSORS = 1056, 528, 132  # about eight, four and one for each multiprocessor
_BUCKETS = 1024
_BUCKETS_FROM, _BATCH_BUCKETS_FROM = 40_000, 1 << 20  # slots for candidates, of an image and of a batch
_TREE_FROM = 1 << 17  # detections that there may be; fewer are quicker to compare with each other
_MANY_CLASSES = 128
_WANTED_WORDS = 4  # that go as arguments
_ALL = None, (-1,)

_list_candidates, _write_detections = compiled(list_candidates), compiled(gpu_write.write_detections)


class _Plan(NamedTuple):
    """What follows from the sizes and the options."""

    layout: Layout
    points: int
    """Those of a tile of the filter."""
    span: int
    """The points of a segment."""
    buckets: int
    rank: Callable[..., None]
    rankers: int
    """The programs of an image."""
    suppress: Callable[..., None]
    suppressors: int


@functools.lru_cache(256)
def _plan(
    batch: int, total: int, class_count: int, planes: bool, double_scores: bool, double_table: bool,
    top_k: int, multi_label: bool, shape_code: int, mode: int,
) -> _Plan:  # fmt: skip
    points = 128 if planes or class_count <= _MANY_CLASSES else 16
    span, labels = blocks(blocks(total, points), MAX_SEGMENTS) * points, class_count if multi_label else 1
    room, kind = total * labels, SHAPES[shape_code]
    pitch = min(room, top_k)
    is_large = room > _BUCKETS_FROM or (room > 2 * _BUCKETS and batch * room > _BATCH_BUCKETS_FROM)
    buckets = _BUCKETS if is_large else 0
    words = 1 + double_scores, (4 + kind.FIELDS) * (1 + double_table)
    return _Plan(
        layout_of(room, min(span, total) * labels, pitch, class_count, buckets, *words), points, span, buckets,
        compiled(gpu_rank.rank_candidates, (shape, kind)), min(blocks(_RANKERS, batch), blocks(room, gpu_rank.BLOCK)),
        compiled(suppress, (shape, kind), *MEASURES[mode]),
        min(blocks(_SUPPRESSORS, batch), _IMAGE_SUPPRESSORS, blocks(min(pitch, CHUNK), ROWS) * blocks(pitch, WORD)),
    )  # fmt: skip


def _wanted(classes: list[int], class_count: int, like: Tensor) -> tuple[Any, tuple[int, ...]]:
    """A bit for each class: in a tensor if they are many, and else in a tuple that ends with a zero."""
    words = [0] * max(blocks(class_count, WORD), _WANTED_WORDS)
    for label in classes:
        if label < class_count:
            words[label // WORD] |= 1 << label % WORD
    if any(words[_WANTED_WORDS:]):
        return beside(like, words, "int64"), (0,)
    return None, (*words[:_WANTED_WORDS], 0)


def _written(
    boxes: Tensor, scores: Tensor, scratch: Tensor, layout: Layout, box_steps: tuple[int, ...],
    batch: int, width: int, length: int, logits: bool, suppressed: bool,
) -> tuple[Tensor, ...]:  # fmt: skip
    slots, long = (batch, length), torch.int64
    out_boxes, out_scores = empty(boxes, (batch, length, width)), empty(scores, slots)
    labels, indices, counts = empty(boxes, slots, long), empty(boxes, slots, long), empty(boxes, (batch,), long)
    _write_detections(
        batch * blocks(length, gpu_write.BLOCK), boxes, scratch, out_boxes, out_scores, labels, indices, counts,
        layout, box_steps, length, int(logits), int(suppressed), WIDTH=width,
    )  # fmt: skip
    return out_boxes, out_scores, labels, indices, counts


def _by_tree(
    ranked: tuple[Tensor, ...], class_agnostic: bool,
    fmt: int, shape_code: int, wide: bool, threshold: float, max_keep: int, mode: int,
) -> tuple[Tensor, ...]:  # fmt: skip
    """Suppress with `nms_padded`, which does not compare all pairs. Equal scores keep the candidates in their order."""
    boxes, _, labels, _, _ = ranked
    kept, counts = nms_padded(
        dense(boxes, working_dtype(boxes)), torch.where(labels < 0, math.nan, 0.0).float(),
        None if class_agnostic else labels, fmt, shape_code, wide, threshold, math.nan, labels.shape[1], max_keep, mode,
    )  # fmt: skip
    spare, parts = kept < 0, [take_along(part, kept.clamp(min=0)) for part in ranked[:4]]
    for part, mask, fill in zip(parts, (spare[..., None], spare, spare, spare), (0, 0, -1, -1), strict=True):
        part.masked_fill_(mask, fill)
    return *parts, counts


def multiclass_nms(
    boxes: Tensor, scores: Tensor, classes: list[int] | None, fmt: int, shape_code: int, wide: bool,
    threshold: float, min_score: float, top_k: int, max_keep: int,
    multi_label: bool, class_agnostic: bool, logits: bool, mode: int, method: int,
) -> tuple[Tensor, ...]:  # fmt: skip
    """See `boxwise.ops.multiclass.cpu.multiclass_nms`."""
    (batch, total, class_count), width = scores.shape, boxes.shape[-1]
    if not (batch and total and class_count and top_k and max_keep):
        counts = boxes.new_zeros(batch, dtype=torch.int64)
        labels, indices = counts.new_full((batch, max_keep), -1), counts.new_full((batch, max_keep), -1)
        return boxes.new_zeros(batch, max_keep, width), scores.new_zeros(batch, max_keep), labels, indices, counts
    score_steps, box_steps = scores.stride(), boxes.stride()
    if score_steps[1] != 1 and score_steps[2] != 1 and class_count > 1:
        scores = scores.contiguous()
        score_steps = scores.stride()
    planes, narrow = score_steps[1] == 1, boxes.dtype is not torch.float64
    layout, points, span, buckets, rank, rankers, suppress_ranked, suppressors = _plan(
        batch, total, class_count, planes, scores.dtype is torch.float64, wide or not narrow,
        top_k, multi_label, shape_code, mode,
    )  # fmt: skip
    scratch = empty(boxes, (batch * layout[SIZE],), torch.int32)
    wanted_list, wanted = _ALL if classes is None else _wanted(classes, class_count, boxes)
    _list_candidates(
        batch * layout[SEGMENTS], scores, boxes, scratch, wanted_list, wanted, layout, score_steps, box_steps,
        total, span, min_score, WIDTH=width, PLANES=planes, POINTS=points, MULTI_LABEL=multi_label,
    )  # fmt: skip
    if buckets:
        compiled(choose_splitters)(batch * buckets // SPLITTERS, scores, scratch, layout, BUCKETS=buckets)
        for listing in 0, 1:
            compiled(distribute)(batch * layout[SEGMENTS], scores, scratch, layout, listing, BUCKETS=buckets)
    rank(
        batch * rankers, scores, boxes, scratch, layout, box_steps, rankers, threshold, 1 - class_agnostic,
        FMT=fmt, WIDTH=width, WIDE=wide, GAUSSIAN=mode == PROBIOU, BUCKETS=buckets,
    )  # fmt: skip
    if method == GREEDY and layout[PITCH] > _TREE_FROM and max_keep > _TREE_FROM:
        ranked = _written(boxes, scores, scratch, layout, box_steps, batch, width, layout[PITCH], logits, False)
        return _by_tree(ranked, class_agnostic, fmt, shape_code, wide, threshold, max_keep, mode)
    suppress_ranked(
        batch * suppressors, scratch, layout, suppressors, max_keep, threshold, int(method == FAST),
        DOUBLE=wide or not narrow, NARROW=narrow,
    )  # fmt: skip
    return _written(boxes, scores, scratch, layout, box_steps, batch, width, max_keep, logits, True)
