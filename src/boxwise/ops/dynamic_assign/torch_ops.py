"""The assigners as operators. Their results are targets, so their inputs come detached."""

import torch
from torch import Tensor

from boxwise.runtime.torch.library import register


def _results(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return boxes.new_empty(boxes.shape[:2], dtype=torch.int64), boxes.new_empty(boxes.shape[:2])


@register("aligned")
def assign_task_aligned(
    points: Tensor, boxes: Tensor, scores: Tensor, truths: Tensor, classes: Tensor, valid: Tensor | None,
    box_fmt: int, truth_fmt: int, shape_code: int, mode: int, logits: bool, closed: bool, top_k: int, max_matches: int,
    alpha: float, beta: float, min_side: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    return _results(boxes)


@register("simota")
def assign_simota(
    points: Tensor, strides: Tensor, boxes: Tensor, scores: Tensor, truths: Tensor, classes: Tensor,
    valid: Tensor | None, box_fmt: int, truth_fmt: int, shape_code: int, cost: int, logits: bool, closed: bool,
    top_k: int, radius: float, iou_weight: float, class_weight: float, margin: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    return _results(boxes)
