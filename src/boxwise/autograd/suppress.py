"""Greedy suppression as operators."""

import torch
from torch import Tensor

from boxwise.autograd.registry import operator


@operator
def nms_padded(
    boxes: Tensor, scores: Tensor, groups: Tensor | None,
    fmt: int, kind: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    batch = boxes.shape[0]
    return boxes.new_empty((batch, max_keep), dtype=torch.int64), boxes.new_empty(batch, dtype=torch.int64)


@operator
def nms(
    boxes: Tensor, scores: Tensor, groups: Tensor | None,
    fmt: int, kind: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int,
) -> Tensor:  # fmt: skip
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)
