"""Matching as operators. Their results are indices, which have no gradient."""

import torch
from torch import Tensor

from boxwise.runtime.torch.library import register


@register()
def linear_assignment(cost: Tensor, valid: Tensor | None, limit: float) -> Tensor:
    return cost.new_empty(cost.shape[:-1], dtype=torch.int64)


@register(part="hungarian")
def assign_hungarian(
    boxes: Tensor, scores: Tensor, truths: Tensor, classes: Tensor, valid: Tensor | None,
    fmt: int, kind: int, wide: bool, mode: int, class_cost: int, logits: bool,
    weights: list[float], l1_weights: list[float], focal: list[float], nan_cost: float,
) -> Tensor:  # fmt: skip
    return boxes.new_empty(boxes.shape[:-1], dtype=torch.int64)
