"""Soft suppression as an operator. Its scores have no gradient."""

import torch
from torch import Tensor

from boxwise.autograd.registry import operator, refuse_gradient


@operator
def soft_nms(
    boxes: Tensor, scores: Tensor, groups: Tensor | None,
    fmt: int, kind: int, wide: bool, method: int, sigma: float, threshold: float, min_score: float, max_keep: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    count = torch.library.get_ctx().new_dynamic_size()
    return scores.new_empty(count, dtype=torch.int64), scores.new_empty(count)


refuse_gradient(soft_nms, "soft_nms has no gradient; index the original scores with its indices")
