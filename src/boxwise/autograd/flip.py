"""The flip of boxes as an operator. It has no gradient."""

import torch
from torch import Tensor

from boxwise.autograd.registry import operator, refuse_gradient


@operator
def flip_boxes(
    boxes: Tensor, index: Tensor | None, which: Tensor | None, sizes: Tensor | None,
    size: list[float], count: int, batch: int, direction: int, fmt: int,
) -> Tensor:  # fmt: skip
    return torch.empty_like(boxes)


refuse_gradient(flip_boxes, "flip has no gradient for boxes; detach them")
