"""Two launches: one lists the candidates, and one ranks and suppresses them, however many there turn out to be.

A third, between them, is needed only where far more than `top_k` may pass the filter.
"""

import torch
from torch import Tensor

from boxwise.geometry import shape
from boxwise.geometry.overlap import PROBIOU
from boxwise.geometry.shapes import SHAPES
from boxwise.ops.multiclass.formula import FAST
from boxwise.ops.multiclass.gpu_filter import POINTS, cut, list_candidates
from boxwise.ops.multiclass.gpu_scratch import layout_of
from boxwise.ops.multiclass.gpu_suppress import LISTS, MATRIX, RANKED, suppress
from boxwise.ops.nms.formula import MEASURES
from boxwise.runtime.triton.compiler import blocks, compiled
from boxwise.spatial.gpu.warp import WORD

_PROGRAMS, _IMAGE_PROGRAMS = 528, 132  # about four, and one, for each multiprocessor
_SPARE = 4096  # candidates beyond `top_k` that are quicker to rank than to cut
_ALL = (0,)


def _bits(classes: list[int], class_count: int) -> tuple[int, ...]:
    words = [0] * blocks(class_count, WORD)
    for label in classes:
        if label < class_count:
            words[label // WORD] |= 1 << label % WORD
    return tuple(words)


def multiclass_nms(
    boxes: Tensor, scores: Tensor, classes: list[int] | None, fmt: int, shape_code: int, wide: bool,
    threshold: float, min_score: float, top_k: int, max_keep: int,
    multi_label: bool, class_agnostic: bool, logits: bool, mode: int, method: int,
) -> tuple[Tensor, ...]:  # fmt: skip
    """See `boxwise.ops.multiclass.cpu.multiclass_nms`."""
    (batch, total, class_count), width = scores.shape, boxes.shape[-1]
    room, counts = total * class_count if multi_label else total, boxes.new_zeros(batch, dtype=torch.int64)
    if not (batch and total and class_count and top_k and max_keep):
        labels, indices = counts.new_full((batch, max_keep), -1), counts.new_full((batch, max_keep), -1)
        return boxes.new_zeros(batch, max_keep, width), scores.new_zeros(batch, max_keep), labels, indices, counts
    score_steps, box_steps = scores.stride(), boxes.stride()
    if score_steps[1] != 1 and score_steps[2] != 1 and class_count > 1:
        scores = scores.contiguous()
        score_steps = scores.stride()
    if len(box_steps) == 3:
        box_steps = box_steps[0], box_steps[1], 0, box_steps[2]
    pitch, narrow = min(room, top_k), boxes.dtype is not torch.float64
    table_words = (4 + SHAPES[shape_code].FIELDS) * pitch * (1 if narrow and not wide else 2)
    layout = layout_of(room, scores.dtype is torch.float64, table_words, LISTS * pitch + MATRIX)
    scratch = boxes.new_empty(batch * layout[0], dtype=torch.int32)
    compiled(list_candidates)(
        batch * blocks(total, POINTS), scores, boxes, scratch, counts, layout,
        score_steps, box_steps, _ALL if classes is None else _bits(classes, class_count), total, class_count,
        min_score, WIDTH=width, PLANES=score_steps[1] == 1, MULTI_LABEL=multi_label, SOME=classes is not None,
    )  # fmt: skip
    if room > top_k + _SPARE:
        compiled(cut)(batch, scores, scratch, counts, layout, top_k, top_k + _SPARE, warps=32)

    # These come late, so that the card filters meanwhile.
    out_boxes, out_scores = boxes.new_empty(batch, max_keep, width), scores.new_empty(batch, max_keep)
    labels, indices = counts.new_empty(batch, max_keep), counts.new_empty(batch, max_keep)
    programs = min(blocks(_PROGRAMS, batch), _IMAGE_PROGRAMS, blocks(pitch, RANKED))
    compiled(suppress, (shape, SHAPES[shape_code]), *MEASURES[mode])(
        batch * programs, boxes, scratch, out_boxes, out_scores, labels, indices, counts,
        layout, box_steps, programs, class_count, pitch, max_keep, threshold,
        int(not class_agnostic), int(method == FAST), int(logits),
        FMT=fmt, WIDTH=width, WIDE=wide, NARROW=narrow, GAUSSIAN=mode == PROBIOU,
    )  # fmt: skip
    return out_boxes, out_scores, labels, indices, counts
