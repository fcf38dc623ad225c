"""Flips as operators. That of images is its own inverse, and so its own gradient; that of boxes has none."""

from typing import Any

import torch
from torch import Tensor

from boxwise.runtime.torch.library import keep_inputs, kept_inputs, refuse_gradient, register


@register()
def flip_boxes(
    boxes: Tensor, index: Tensor | None, which: Tensor | None, sizes: Tensor | None,
    size: list[float], count: int, batch: int, direction: int, fmt: int,
) -> Tensor:  # fmt: skip
    return torch.empty_like(boxes)


refuse_gradient(flip_boxes, "flip has no gradient for boxes; detach them")


@register(part="images")
def flip_images(
    images: Tensor, which: Tensor | None, sizes: Tensor | None, size: list[float], interleaved: bool, direction: int
) -> Tensor:
    return torch.empty_like(images)


@register(part="images", mutates=["out"])
def flip_images_into(
    out: Tensor, images: Tensor, which: Tensor | None, sizes: Tensor | None,
    size: list[float], interleaved: bool, direction: int,
) -> None:  # fmt: skip
    return None


def _keep_all_but_images(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    keep_inputs(ctx, inputs[1:], output)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return flip_images(gradient.contiguous(), *kept_inputs(ctx)), *[None] * 5


flip_images.register_autograd(_backward, setup_context=_keep_all_but_images)
