"""Overlap under autograd."""

import math
from typing import Any

from torch import Tensor

from boxwise.geometry.overlap import IOF
from boxwise.ops.iou.formula import IOF_OF_OTHER
from boxwise.runtime.torch.library import differentiable, in_backward, kept_inputs, refuse_gradient, register

_GRADIENT = "iou.backward.iou_gradient"


@register()
def iou_matrix(a: Tensor, b: Tensor, a_fmt: int, b_fmt: int, kind: int, wide: bool, mode: int) -> Tensor:
    return a.new_empty((*a.shape[:-1], b.shape[-2]))


@register()
def iou_paired(a: Tensor, b: Tensor, a_fmt: int, b_fmt: int, kind: int, wide: bool, mode: int) -> Tensor:
    return a.new_empty(a.shape[:-1])


def _backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
    a, b, a_fmt, b_fmt, kind, wide, mode = kept_inputs(ctx)
    a_shape, b_shape = a.shape, b.shape
    if weights.ndim < a.ndim:  # N pairs are N matrices of one entry
        batch, rows, columns = weights.numel(), 1, 1
    else:
        batch, (rows, columns) = math.prod(weights.shape[:-2]), weights.shape[-2:]
    weights = weights.reshape(batch, rows, columns)
    a, b = a.reshape(batch, rows, a.shape[-1]), b.reshape(batch, columns, b.shape[-1])
    of_a = of_b = None
    if ctx.needs_input_grad[0]:
        of_a = in_backward(_GRADIENT, weights, a, b, a_fmt, b_fmt, kind, wide, mode).view(a_shape)
    if ctx.needs_input_grad[1]:
        mirrored = IOF_OF_OTHER if mode == IOF else mode
        of_b = in_backward(_GRADIENT, weights.mT, b, a, b_fmt, a_fmt, kind, wide, mirrored).view(b_shape)
    return of_a, of_b, *[None] * 5


iou_matrix = differentiable("iou.iou_matrix", iou_matrix, _backward)
iou_paired = differentiable("iou.iou_paired", iou_paired, _backward)


@register(part="backward")
def iou_gradient(
    weights: Tensor, a: Tensor, b: Tensor, a_fmt: int, b_fmt: int, kind: int, wide: bool, mode: int
) -> Tensor:
    return a.new_empty(a.shape)


refuse_gradient(iou_gradient, "iou, iou3d and iou_loss have first-order gradients only")
