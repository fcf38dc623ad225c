"""Drawing as an operator. It has no gradient, and says so at backward."""

from typing import Any

import torch
from torch import Tensor

from boxwise.runtime.torch.library import register


@register(mutates=["out"])
def paint(
    out: Tensor, source: Tensor | None, boxes: Tensor, index: Tensor | None, colors: Tensor | None,
    channels_last: bool, count: int, period: int, palette: list[float], numbers: list[float], options: list[int],
) -> None:  # fmt: skip
    return None


class _Drawn(torch.autograd.Function):
    """An operator that writes in place cannot have a backward rule, so this joins its result to the graph."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, images: Tensor, boxes: Tensor) -> Tensor:
        return result.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        raise RuntimeError("draw has no gradient; detach the images and the boxes")


def without_gradient(result: Tensor, images: Tensor, boxes: Tensor) -> Tensor:
    """Return `result`, which was drawn from `images` and `boxes`, such that a backward pass through it raises."""
    return _Drawn.apply(result, images, boxes)
