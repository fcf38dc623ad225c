"""Hold a function on tensors to a reference, in its value and its gradients."""

import torch


def assert_agree(function, reference, inputs, device="cpu"):
    """Both are called with the float64 `inputs`, the first on `device`."""
    found = []
    for call, place in (function, device), (reference, "cpu"):
        leaves = [torch.tensor(each, device=place, requires_grad=True) for each in inputs]
        result = call(*leaves)
        factors = torch.arange(result.numel(), device=place).reshape(result.shape).double().cos()
        found.append([each.cpu() for each in (result, *torch.autograd.grad(result, leaves, factors))])
    torch.testing.assert_close(*found, atol=1e-9, rtol=1e-9)
