"""Flips of images under autograd. A flip is its own inverse, and so its own gradient."""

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


def _keep_all_but_images(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    keep_inputs(ctx, inputs[1:], output)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return flip_images(gradient.contiguous(), *kept_inputs(ctx)), *[None] * 5


flip_images.register_autograd(_backward, setup_context=_keep_all_but_images)
