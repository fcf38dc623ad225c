"""Pairs and assignment as operators. Their overlaps have no gradient."""

import torch
from torch import Tensor

from boxwise.autograd.registry import operator, refuse_gradient


@operator
def overlapping_pairs(
    a: Tensor, b: Tensor, a_fmt: int, b_fmt: int, kind: int, wide: bool, min_iou: float
) -> tuple[Tensor, Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    return a.new_empty(count, dtype=torch.int64), a.new_empty(count, dtype=torch.int64), a.new_empty(count)


@operator
def assign(
    anchors: Tensor, truths: Tensor, valid: Tensor | None,
    anchor_fmt: int, truth_fmt: int, kind: int, wide: bool, low: float, high: float, least: float,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    shape = *truths.shape[:-2], anchors.shape[-2]
    return anchors.new_empty(shape, dtype=torch.int64), anchors.new_empty(shape)


refuse_gradient(overlapping_pairs, "overlapping_pairs has no gradient; use iou(a[rows], b[cols], paired=True)")
refuse_gradient(assign, "assign has no gradient; use iou(..., paired=True) on the matched boxes")
