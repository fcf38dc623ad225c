"""The steps of `propose` as operators."""

import torch
from torch import Tensor

from boxwise.runtime.torch.library import register


@register()
def best_of_levels(scores: Tensor, counts: list[int], limit: int) -> tuple[Tensor, Tensor]:
    shape = scores.shape[0], sum(torch.sym_min(count, limit) for count in counts)
    return scores.new_empty(shape, dtype=torch.int64), scores.new_empty(shape, dtype=torch.int64)


@register()
def screen(boxes: Tensor, scores: Tensor, fmt: int, min_size: float) -> Tensor:
    return torch.empty_like(scores)


@register()
def take_kept(boxes: Tensor, scores: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    return boxes.new_empty((*kept.shape, boxes.shape[2])), scores.new_empty(kept.shape)
