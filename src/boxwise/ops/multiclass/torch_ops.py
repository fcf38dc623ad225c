"""`multiclass_nms` as an operator. Its inputs come detached, and with `logits` its `min_score` is a logit."""

import torch
from torch import Tensor

from boxwise.runtime.torch.library import register


@register()
def multiclass_nms(
    boxes: Tensor, scores: Tensor, classes: list[int] | None, fmt: int, shape_code: int, wide: bool,
    threshold: float, min_score: float, top_k: int, max_keep: int,
    multi_label: bool, class_agnostic: bool, logits: bool, mode: int, method: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    slots = boxes.shape[0], max_keep
    labels, indices, counts = (boxes.new_empty(shape, dtype=torch.int64) for shape in (slots, slots, slots[:1]))
    return boxes.new_empty((*slots, boxes.shape[-1])), scores.new_empty(slots), labels, indices, counts
