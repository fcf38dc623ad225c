"""The focal loss of independent classes."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import softplus

from boxwise.compat._common import shaped
from boxwise.core.arrays import as_indices, cast, check_together, working_dtype
from boxwise.core.checks import choice, real

_REDUCTIONS = dict.fromkeys(("none", "mean", "sum"))
_LINEAR = 40  # from here on, softplus(x) rounds to x in float64


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Compute the focal loss of each class's logit. Only `input` gets a gradient.

    Args:
        input: (N, C) logits.
        target: (N,) integers, the class of each row. Any number outside [0, C) is the background.
        gamma: The exponent that turns down the loss of easy cases.
        alpha: The factor of a row's own class. The others have 1 − `alpha`.
        weight: (C,) factors, of which each row takes that of its class. The background has 1.
        reduction: `mean` (the sum, over N), `sum` or `none`.

    Returns:
        One number, or the (N, C) losses for `none`.

    Example:
        >>> from boxwise.compat.mmcv import sigmoid_focal_loss
        >>> sigmoid_focal_loss(torch.zeros(1, 2), torch.tensor([0]), reduction="none")
        tensor([[0.0433, 0.1300]])
    """
    choice("reduction", reduction, _REDUCTIONS)
    count, classes = shaped("input", input, "N", "C").shape
    if not input.is_floating_point():
        raise TypeError(f"input must be floating-point, got {input.dtype}")
    target = as_indices("target", shaped("target", target, count))
    check_together({"input": input, "target": target})
    if weight is not None:
        check_together({"input": input, "weight": shaped("weight", weight, classes)})
    loss = _FocalLoss.apply(input, target, weight, real("gamma", gamma, 0), real("alpha", alpha))
    if reduction != "none":
        loss = loss.sum() / (max(count, 1) if reduction == "mean" else 1)
    return loss.to(input.dtype)


def focal_losses(input: Tensor, target: Tensor, weight: Tensor | None, gamma: float, alpha: float) -> Tensor:
    """Return the (N, C) losses, in at least float32."""
    own, against = _against(input, target)
    loss = softplus(against, threshold=_LINEAR).mul_(against.sigmoid_().pow_(gamma))
    return _weighted(torch.where(own, loss * alpha, loss * (1 - alpha)), target, weight)


def focal_grads(input: Tensor, target: Tensor, weight: Tensor | None, gamma: float, alpha: float) -> Tensor:
    """Return the derivative of each of those losses by its logit."""
    own, against = _against(input, target)
    wrong = against.sigmoid()
    grad = softplus(against, threshold=_LINEAR).mul_(against.neg_().sigmoid_())
    grad = torch.add(wrong, grad, alpha=gamma, out=grad).mul_(wrong.pow_(gamma))
    return _weighted(torch.where(own, grad * -alpha, grad * (1 - alpha)), target, weight)


def _against(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return where each row's own class is, and the logits of the wrong answers, in a new tensor."""
    logits = cast(input.detach(), working_dtype(input))
    own = target[:, None] == torch.arange(input.shape[1], device=input.device)
    return own, torch.where(own, -logits, logits)


def _weighted(values: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return values
    with_background = torch.cat([weight.detach(), weight.new_ones(1)])
    return values.mul_(with_background[target.clamp(-1, len(weight)), None])


class _FocalLoss(torch.autograd.Function):
    """Keeps only the logits, where autograd would keep several tensors of their size."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, target: Tensor, weight: Tensor | None, gamma: float, alpha: float) -> Tensor:
        ctx.save_for_backward(input, target, weight)
        ctx.options = gamma, alpha
        return focal_losses(input, target, weight, gamma, alpha)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return focal_grads(*ctx.saved_tensors, *ctx.options).mul_(gradient), None, None, None, None
