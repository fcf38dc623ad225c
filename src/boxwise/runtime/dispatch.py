"""The one way from a public function to its kernel."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from boxwise.core.arrays import is_tensor
from boxwise.runtime.devices import is_plain, launcher, operator_of, run_on_tensors


@functools.cache
def _with_gradient(name: str) -> Callable[..., Any]:
    family, *_, function = name.split(".")
    return getattr(importlib.import_module(f"boxwise.ops.{family}.torch_ops"), function)


def _refuse_tangents(forward_ad: Any, args: Any) -> None:
    """PyTorch would take the tangent of an operator that has no forward rule to be zero."""
    for value in args:
        if type(value) is list:
            _refuse_tangents(forward_ad, value)
        elif is_tensor(value) and forward_ad.unpack_dual(value).tangent is not None:
            raise RuntimeError("Boxwise has no forward-mode gradients (jvp, jacfwd); use backward or autograd.grad")


def call(name: str, *args: Any) -> Any:
    """Run "family.function" on the arrays in `args`, which begins with an array or a list of them.

    PyTorch's dispatcher costs as much as a small kernel, so only calls that are being traced go through it.
    """
    first = args[0][0] if type(args[0]) is list else args[0]
    if type(first) is np.ndarray:
        return launcher("cpu", name)(*args)
    torch = sys.modules["torch"]
    if not is_plain(first):
        from boxwise.runtime.torch.constants import outside_the_trace

        outside_the_trace(_register, name)

        if not torch.compiler.is_compiling() and torch.autograd.forward_ad._current_level >= 0:
            _refuse_tangents(torch.autograd.forward_ad, args)
        return operator_of(name)(*args)
    if torch.autograd.forward_ad._current_level >= 0:
        _refuse_tangents(torch.autograd.forward_ad, args)
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*args):
        return _with_gradient(name)(*args)
    if first.is_cuda:  # as `run_on_tensors` would, but two calls sooner
        return launcher("gpu", name)(*args)
    return run_on_tensors(name, *args)


def _register(name: str) -> None:
    _with_gradient(name)
