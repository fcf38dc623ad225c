"""The backward kernel of overlap, as an operator."""

from torch import Tensor

from boxwise.autograd.registry import operator, refuse_gradient


@operator
def iou_gradient(
    weights: Tensor, a: Tensor, b: Tensor, a_fmt: int, b_fmt: int, kind: int, wide: bool, mode: int
) -> Tensor:
    return a.new_empty(a.shape)


refuse_gradient(iou_gradient, "iou, iou3d and iou_loss have first-order gradients only")
