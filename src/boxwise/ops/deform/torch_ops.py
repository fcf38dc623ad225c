"""Deformable attention under autograd."""

from typing import Any

import torch
from torch import Tensor

from boxwise.runtime.torch.library import differentiable, in_backward, refuse_gradient, register


@register()
def attend_backward(
    gradient: Tensor, values: Tensor, locations: Tensor, weights: Tensor, shapes: Tensor | None,
    sides: list[int], points: list[int], of_values: bool, deterministic: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    grad_values = values.new_empty(values.shape if of_values else (0,))
    return grad_values, locations.new_empty(locations.shape), weights.new_empty(weights.shape)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None) -> None:
    *arrays, ctx.sides, ctx.points, ctx.deterministic = inputs
    ctx.save_for_backward(*arrays)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    deterministic = torch.are_deterministic_algorithms_enabled() if ctx.deterministic is None else ctx.deterministic
    of_values = ctx.needs_input_grad[0]
    grad_values, grad_locations, grad_weights = in_backward(
        "deform.attend_backward", gradient, *ctx.saved_tensors, ctx.sides, ctx.points, of_values, deterministic
    )
    return grad_values if of_values else None, grad_locations, grad_weights, None, None, None, None


@register()
def attend(
    values: Tensor, locations: Tensor, weights: Tensor, shapes: Tensor | None,
    sides: list[int], points: list[int], deterministic: bool | None,
) -> Tensor:  # fmt: skip
    return values.new_empty((values.shape[0], locations.shape[1], values.shape[2] * values.shape[3]))


attend = differentiable("deform.attend", attend, _backward, _keep)
refuse_gradient(attend_backward, "deform_attention has first-order gradients only")
