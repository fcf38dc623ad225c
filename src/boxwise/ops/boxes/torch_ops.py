"""Row formulas under autograd. Backward runs the very formula in PyTorch and differentiates that."""

import functools
from typing import Any

import torch
from torch import Tensor

from boxwise.core.formats import OBB, QUAD
from boxwise.ops.boxes.rows import FORMULAS, row_counts
from boxwise.runtime import primitives
from boxwise.runtime.binding import Binder
from boxwise.runtime.torch import primitives as torch_primitives
from boxwise.runtime.torch.library import differentiable, kept_inputs, register
from boxwise.runtime.torch.state import is_plain


@register()
def map_rows(
    rows: Tensor, anchors: Tensor | None, sizes: Tensor | None,
    name: str, row_width: int, width: int, size: list[float], numbers: list[float], options: list[int],
) -> Tensor:  # fmt: skip
    # A plain 1 keeps the width a constant. After NMS, PyTorch 2.8 cannot tell if rows of symbolic width are contiguous.
    repeats = 1 if rows.shape[-1] == row_width else rows.shape[-1] // row_width
    return rows.new_empty((*rows.shape[:-1], repeats * width))


@functools.cache
def in_torch(formula: Any, *substitutes: tuple[Any, Any]) -> Any:
    """Return `formula` as eager operations on tensors."""
    chosen = {primitives: torch_primitives, **dict(substitutes)}
    return Binder(lambda function: function, lambda value: value, chosen).copy(formula)


def columns_of(rows: Tensor) -> tuple[Tensor, ...]:
    columns = rows.unbind(-1)
    return columns + (torch.zeros_like(columns[0]),) * (8 - len(columns))


def _vjp(forward: Any, gradient: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    if torch.is_grad_enabled() or not is_plain(gradient):
        return torch.func.vjp(forward, *inputs)[1](gradient)
    # `torch.func` refuses to run under hooks on saved tensors, such as `save_on_cpu`.
    with torch.enable_grad():
        leaves = [each.detach().requires_grad_() for each in inputs]
        return torch.autograd.grad(forward(*leaves), leaves, gradient, materialize_grads=True)


def _fits_a_rectangle(src: int, dst: int) -> bool:
    return src == QUAD and OBB <= dst < QUAD


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    rows, anchors, sizes, name, row_width, width, size, numbers, options = kept_inputs(ctx)
    if name == "convert" and _fits_a_rectangle(*options):
        raise RuntimeError("convert has no gradient from 'quad' to a rotated format; detach the boxes")
    limits = tuple(size) if sizes is None else sizes[:, None].unbind(-1)
    shape, (batch, count, repeats) = rows.shape, row_counts(rows.shape, row_width)
    each = rows = rows.reshape(batch, count, row_width)
    if anchors is not None:
        each_shape = *shape[:-1], repeats, anchors.shape[-1]
        each = anchors[..., None, :].expand(each_shape).reshape(batch, count, anchors.shape[-1])
    gradient = gradient.reshape(batch, count, width)

    def forward(rows: Tensor, anchors: Tensor) -> Tensor:
        result = in_torch(FORMULAS[name])(columns_of(rows), columns_of(anchors), limits, numbers, *options)
        return torch.stack(result[:width], -1)

    of_rows, of_each = _vjp(forward, gradient, rows, each)
    # A row that the loss leaves out gets no gradient, even if it is NaN.
    used = (gradient != 0).any(-1, keepdim=True)
    of_anchors = None
    if ctx.needs_input_grad[1]:
        of_anchors = torch.where(used, of_each, 0).reshape(each_shape).sum(-2).sum_to_size(anchors.shape)
    return torch.where(used, of_rows, 0).reshape(shape), of_anchors, *[None] * 7


map_rows = differentiable("boxes.map_rows", map_rows, _backward)
