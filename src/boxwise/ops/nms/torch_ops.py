"""Suppression as operators. Soft scores have no gradient."""

import torch
from torch import Tensor

from boxwise.geometry.overlap import IOU
from boxwise.runtime.torch.library import refuse_gradient, register


@register()
def nms_padded(
    boxes: Tensor, scores: Tensor, groups: Tensor | None,
    fmt: int, kind: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int, mode: int = IOU,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    batch = boxes.shape[0]
    return boxes.new_empty((batch, max_keep), dtype=torch.int64), boxes.new_empty(batch, dtype=torch.int64)


@register()
def nms(
    boxes: Tensor, scores: Tensor, groups: Tensor | None,
    fmt: int, kind: int, wide: bool, threshold: float, min_score: float, top_k: int, max_keep: int, mode: int = IOU,
) -> Tensor:  # fmt: skip
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@register(part="soft")
def soft_nms(
    boxes: Tensor, scores: Tensor, groups: Tensor | None,
    fmt: int, kind: int, wide: bool, method: int, sigma: float, threshold: float, min_score: float, max_keep: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    count = torch.library.get_ctx().new_dynamic_size()
    return scores.new_empty(count, dtype=torch.int64), scores.new_empty(count)


refuse_gradient(soft_nms, "soft_nms has no gradient; index the original scores with its indices")
