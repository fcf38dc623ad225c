"""Warps as operators. None has a gradient."""

import torch
from torch import Tensor

from boxwise.runtime.torch.library import refuse_gradient, register


@register(mutates=["out"])
def place_images(
    out: Tensor, draws: Tensor | None, sizes: Tensor | None,
    size: list[int], output: list[int], ranges: list[float], way: int,
) -> None:  # fmt: skip
    return None


@register()
def transform_boxes(
    boxes: Tensor, index: Tensor | None, matrices: Tensor, sizes: Tensor | None,
    size: list[int], output: list[int], count: int, batch: int, inverse: bool, measured: bool, fmt: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    return torch.empty_like(boxes), boxes.new_empty(boxes.shape[:-1] if measured else 0)


refuse_gradient(transform_boxes, "transform and warp have no gradient for boxes or matrices; detach them")


@register(part="images", mutates=["out"])
def warp_images_into(
    out: Tensor, images: list[Tensor], matrices: Tensor, sizes: Tensor | None, size: list[int],
    fills: list[float], gains: list[float], biases: list[float], group: int, rule: int, antialias: bool,
) -> None:  # fmt: skip
    return None
