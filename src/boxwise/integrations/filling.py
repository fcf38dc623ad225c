"""Write results and gradients into the caller's tensors, as compiled extensions do."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def fill(output: Tensor, result: Tensor) -> None:
    """Copy a result, which `output` may hold flattened and in another type."""
    output.copy_(result.detach().reshape(output.shape))


def add_grads(
    grads: Sequence[Tensor], function: Callable[..., Tensor], inputs: Sequence[Tensor], gradient: Tensor
) -> None:
    """Add the gradient of each of `inputs` to its tensor in `grads`. No graph was kept, so `function` runs again."""
    with torch.enable_grad():
        leaves = [each.detach().requires_grad_() for each in inputs]
        found = torch.autograd.grad(function(*leaves), leaves, gradient)
    for total, grad in zip(grads, found, strict=True):
        total.add_(grad)


def add_linear_grad(grad: Tensor, function: Callable[[Tensor], Tensor], gradient: Tensor) -> None:
    """Do so for a linear function, whose input is not kept: any of the shape of `grad` has the same gradient."""
    add_grads([grad], function, [gradient.new_zeros(grad.shape)], gradient)
