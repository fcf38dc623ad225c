"""Four launches list the candidates, rank them, suppress, and write the detections, however many there turn out to be.

Three more, before the ranking, sort them into buckets where very many may pass the filter. A small call is bound by
its Python, so all that follows from its sizes and options is kept, and the results are allocated while the card works.
"""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from boxwise.core.arrays import beside, dense, take_along, working_dtype
from boxwise.core.formats import WIDTHS
from boxwise.geometry import shape
from boxwise.geometry.overlap import PROBIOU
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.multiclass import gpu_rank, gpu_write
from boxwise.ops.multiclass.formula import FAST
from boxwise.ops.multiclass.gpu_buckets import SPLITTERS, choose_splitters, distribute
from boxwise.ops.multiclass.gpu_fast import fast_by_tree
from boxwise.ops.multiclass.gpu_filter import list_candidates
from boxwise.ops.multiclass.gpu_scratch import CHUNK, MAX_SEGMENTS, SEGMENTS, SIZE, layout_of
from boxwise.ops.multiclass.gpu_suppress import ROWS, suppress
from boxwise.ops.nms.formula import MEASURES
from boxwise.ops.nms.gpu import nms_padded
from boxwise.runtime.triton.allocation import empty
from boxwise.runtime.triton.compiler import blocks, compiled
from boxwise.runtime.triton.sequence import Sequence
from boxwise.spatial.gpu.warp import WORD

_PROGRAMS, _IMAGE_SUPPRESSORS = 1056, 132  # about eight, and one, for each multiprocessor
_MANY_KEPT = 4096  # detections from which three times as many suppressors repay their waiting
_BUCKETS = 1024
_BUCKETS_FROM, _BATCH_BUCKETS_FROM = 24_000, 1 << 20  # slots for candidates, of an image and of a batch
_TREE_FROM = 1 << 15  # detections that there may be; fewer are quicker to compare with each other
_MANY_CLASSES, _MANY_POINTS = 128, 4096
_WANTED_WORDS = 4  # that go as arguments


class _Plan(NamedTuple):
    scratch_size: int
    wanted_list: list[int] | None
    find: Sequence
    write: Sequence
    written: tuple[int, int, int]
    """The shape of the boxes."""
    by_tree: bool
    """Whether all the ranked candidates are written, and are still to be suppressed."""


def _wanted(classes: tuple[int, ...] | None, class_count: int) -> tuple[list[int] | None, tuple[int, ...]]:
    """A bit for each class, as `list_candidates` takes them: in a list if they are many, and else in a tuple."""
    if classes is None:
        return None, (-1,)
    words = [0] * max(blocks(class_count, WORD), _WANTED_WORDS)
    for label in classes:
        if label < class_count:
            words[label // WORD] |= 1 << label % WORD
    return (words, (0,)) if any(words[_WANTED_WORDS:]) else (None, (*words[:_WANTED_WORDS], 0))


@functools.lru_cache(256)
def _plan(
    sizes: torch.Size, score_steps: tuple[int, ...], score_type: torch.dtype,
    box_steps: tuple[int, ...], box_type: torch.dtype, classes: tuple[int, ...] | None,
    fmt: int, shape_code: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
    multi_label: bool, class_agnostic: bool, logits: bool, mode: int, method: int,
) -> _Plan:  # fmt: skip
    (batch, total, class_count), width, kind = sizes, WIDTHS[fmt], SHAPES[shape_code]
    planes, narrow = score_steps[1] == 1, box_type is not torch.float64
    points = 16 if class_count > _MANY_CLASSES and (total < _MANY_POINTS or not planes) else 128
    span, labels = blocks(blocks(total, points), MAX_SEGMENTS) * points, class_count if multi_label else 1
    room, double = total * labels, wide or not narrow
    pitch = min(room, top_k)
    is_large = room > _BUCKETS_FROM or (room > 2 * _BUCKETS and batch * room > _BATCH_BUCKETS_FROM)
    buckets = _BUCKETS if is_large else 0
    words = 1 + (score_type is torch.float64), (4 + kind.FIELDS) * (1 + double)
    layout = layout_of(room, min(span, total) * labels, pitch, class_count, buckets, *words)

    find, write, segments = Sequence(), Sequence(), batch * layout[SEGMENTS]
    wanted_list, wanted = _wanted(classes, class_count)
    find.add(
        compiled(list_candidates), segments, *((4,) if wanted_list else (3, None)), wanted, layout,
        score_steps, box_steps, total, span, min_score,
        WIDTH=width, PLANES=planes, POINTS=points, MULTI_LABEL=multi_label,
    )  # fmt: skip
    if buckets:
        find.add(compiled(choose_splitters), batch * buckets // SPLITTERS, 2, layout, BUCKETS=buckets)
        for listing in 0, 1:
            find.add(compiled(distribute), segments, 2, layout, listing, BUCKETS=buckets)
    programs = min(blocks(_PROGRAMS, batch), blocks(room, gpu_rank.BLOCK))
    find.add(
        compiled(gpu_rank.rank_candidates, (shape, kind)), batch * programs, 3, layout, box_steps, programs, threshold,
        1 - class_agnostic, FMT=fmt, WIDTH=width, WIDE=wide, GAUSSIAN=mode == PROBIOU, BUCKETS=buckets,
    )  # fmt: skip
    by_tree = min(pitch, max_keep) > _TREE_FROM
    if not by_tree:
        tasks = blocks(min(pitch, CHUNK), ROWS) * blocks(pitch, WORD)
        programs = min(blocks(_PROGRAMS, batch), _IMAGE_SUPPRESSORS * (3 if max_keep > _MANY_KEPT else 1), tasks)
        find.add(
            compiled(suppress, (shape, kind), *MEASURES[mode]), batch * programs, 1, layout, programs, max_keep,
            threshold, int(method == FAST), DOUBLE=double, NARROW=narrow,
        )  # fmt: skip
    length = pitch if by_tree else max_keep
    write.add(
        compiled(gpu_write.write_detections), batch * blocks(length, gpu_write.BLOCK), 7, layout, box_steps, length,
        int(logits), int(not by_tree), WIDTH=width,
    )  # fmt: skip
    return _Plan(batch * layout[SIZE], wanted_list, find, write, (batch, length, width), by_tree)


def _by_tree(
    ranked: tuple[Tensor, ...], class_agnostic: bool,
    fmt: int, shape_code: int, wide: bool, threshold: float, max_keep: int, mode: int, method: int,
) -> tuple[Tensor, ...]:  # fmt: skip
    """Suppress the ranked candidates without comparing all their pairs."""
    boxes, labels, options = dense(ranked[0], working_dtype(ranked[0])), ranked[2], (fmt, shape_code, wide, threshold)
    if method == FAST:
        kept, counts = fast_by_tree(boxes, labels, class_agnostic, *options, max_keep, mode)
    else:  # equal scores keep the candidates in their order
        scores, groups = torch.where(labels < 0, math.nan, 0.0).float(), None if class_agnostic else labels
        kept, counts = nms_padded(boxes, scores, groups, *options, math.nan, labels.shape[1], max_keep, mode)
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
    sizes, steps, score_type, box_type, long = scores.shape, scores.stride(), scores.dtype, boxes.dtype, torch.int64
    if 0 in sizes or not (top_k and max_keep):
        slots, counts = (sizes[0], max_keep), boxes.new_zeros(sizes[0], dtype=long)
        labels, indices = counts.new_full(slots, -1), counts.new_full(slots, -1)
        return boxes.new_zeros(*slots, boxes.shape[-1]), scores.new_zeros(slots), labels, indices, counts
    if steps[1] != 1 and steps[2] != 1 and sizes[2] > 1:
        scores = scores.contiguous()
        steps = scores.stride()
    plan = _plan(
        sizes, steps, score_type, boxes.stride(), box_type, None if classes is None else tuple(classes),
        fmt, shape_code, wide, threshold, min_score, top_k, max_keep, multi_label, class_agnostic, logits, mode, method,
    )  # fmt: skip
    scratch = empty(boxes, (plan.scratch_size,), torch.int32, (1,))
    if plan.wanted_list:
        plan.find.run(scratch, scores, boxes, beside(boxes, plan.wanted_list, "int64"))
    else:
        plan.find.run(scratch, scores, boxes)

    batch, length, width = plan.written
    slots, steps = (batch, length), (length, 1)
    found = (
        empty(boxes, plan.written, box_type, (length * width, width, 1)), empty(boxes, slots, score_type, steps),
        empty(boxes, slots, long, steps), empty(boxes, slots, long, steps), empty(boxes, (batch,), long, (1,)),
    )  # fmt: skip
    plan.write.run(boxes, scratch, *found)
    if plan.by_tree:
        return _by_tree(found, class_agnostic, fmt, shape_code, wide, threshold, max_keep, mode, method)
    return found
