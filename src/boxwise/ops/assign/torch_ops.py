"""Assignment as an operator. Its overlaps have no gradient."""

import torch
from torch import Tensor

from boxwise.runtime.torch.library import refuse_gradient, register


@register()
def assign(
    anchors: Tensor, truths: Tensor, valid: Tensor | None,
    anchor_fmt: int, truth_fmt: int, kind: int, wide: bool, low: float, high: float, least: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    shape = *truths.shape[:-2], anchors.shape[-2]
    return anchors.new_empty(shape, dtype=torch.int64), anchors.new_empty(shape)


refuse_gradient(assign, "assign has no gradient; use iou(..., paired=True) on the matched boxes")
