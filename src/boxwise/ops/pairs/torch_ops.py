"""Pairs as an operator. Their overlaps have no gradient."""

import torch
from torch import Tensor

from boxwise.runtime.torch.library import refuse_gradient, register


@register()
def overlapping_pairs(
    a: Tensor, b: Tensor, a_fmt: int, b_fmt: int, kind: int, wide: bool, min_iou: float
) -> tuple[Tensor, Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    return a.new_empty(count, dtype=torch.int64), a.new_empty(count, dtype=torch.int64), a.new_empty(count)


refuse_gradient(overlapping_pairs, "overlapping_pairs has no gradient; use iou(a[rows], b[cols], paired=True)")
