"""Flips under autograd. A flip is its own inverse, and so its own gradient."""

import functools
from typing import Any

import torch
from torch import Tensor

from boxwise.autograd.registry import keep_inputs, kept_inputs, operator


@operator
def flip_images(
    images: Tensor, which: Tensor | None, sizes: Tensor | None, size: list[float], interleaved: bool, direction: int
) -> Tensor:
    return torch.empty_like(images)


@functools.partial(operator, mutates=["out"])
def flip_images_into(
    out: Tensor, images: Tensor, which: Tensor | None, sizes: Tensor | None,
    size: list[float], interleaved: bool, direction: int,
) -> None:  # fmt: skip
    return None


@operator
def flip_boxes(
    boxes: Tensor, index: Tensor | None, which: Tensor | None, sizes: Tensor | None,
    size: list[float], count: int, batch: int, direction: int, fmt: int,
) -> Tensor:  # fmt: skip
    return torch.empty_like(boxes)


def _keep_all_but_images(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    keep_inputs(ctx, inputs[1:], output)


def _images_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return flip_images(gradient.contiguous(), *kept_inputs(ctx)), *[None] * 5


def _boxes_backward(ctx: Any, gradient: Tensor) -> None:
    raise RuntimeError("flip has no gradient for boxes; detach them")


flip_images.register_autograd(_images_backward, setup_context=_keep_all_but_images)
flip_boxes.register_autograd(_boxes_backward)
