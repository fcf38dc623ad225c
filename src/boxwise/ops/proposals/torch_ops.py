"""The choice of anchors as an operator."""

import torch
from torch import Tensor

from boxwise.runtime.torch.library import operator


@operator()
def best_of_levels(scores: Tensor, counts: list[int], limit: int) -> tuple[Tensor, Tensor]:
    shape = scores.shape[0], sum(torch.sym_min(count, limit) for count in counts)
    return scores.new_empty(shape, dtype=torch.int64), scores.new_empty(shape, dtype=torch.int64)
