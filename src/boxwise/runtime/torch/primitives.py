"""The primitives for PyTorch, through which autograd differentiates a formula."""

import torch

from boxwise.runtime.primitives import Flag, Real

absolute, floor, sqrt, exp, log = torch.abs, torch.floor, torch.sqrt, torch.exp, torch.log
sine, cosine, arctan2 = torch.sin, torch.cos, torch.atan2


def where(test: Flag, a: Real, b: Real) -> Real:
    return torch.where(test, a, b) if isinstance(test, torch.Tensor) else a if test else b


def minimum(a: Real, b: Real) -> Real:
    return torch.minimum(*_tensors(a, b))


def maximum(a: Real, b: Real) -> Real:
    return torch.maximum(*_tensors(a, b))


def _tensors(a: Real, b: Real) -> tuple[Real, Real]:
    return (a, cast(b, a)) if isinstance(a, torch.Tensor) else (cast(a, b), b)


def wide(a: Real) -> Real:
    return a if a.device.type == "mps" else a.double()


def cast(a: Real, like: Real) -> Real:
    return a.to(like.dtype) if isinstance(a, torch.Tensor) else torch.full_like(like, a)
