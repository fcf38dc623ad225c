"""The primitives for PyTorch, through which autograd differentiates a formula."""

import torch

from boxwise.formulas.primitives import Real

where, absolute, floor, sqrt, exp, log = torch.where, torch.abs, torch.floor, torch.sqrt, torch.exp, torch.log
sine, cosine, arctan2 = torch.sin, torch.cos, torch.atan2


def minimum(a: Real, b: Real) -> Real:
    return torch.minimum(a, like(b, a))


def maximum(a: Real, b: Real) -> Real:
    return torch.maximum(a, like(b, a))


def wide(a: Real) -> Real:
    return a if a.device.type == "mps" else a.double()


def like(a: Real, model: Real) -> Real:
    return a.to(model.dtype) if isinstance(a, torch.Tensor) else torch.full_like(model, a)
