"""Run a kernel on the back end that suits its arrays."""

import functools
import importlib
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from boxwise.core.arrays import Array, is_tensor, namespace

TRITON_DEVICES = {"cuda"}
"""Tests add "cpu", to send tensors through Triton's interpreter."""


def is_plain(tensor: Array) -> bool:
    """Tell whether `tensor` holds real data, and nothing is tracing or transforming it."""
    torch = sys.modules["torch"]
    if torch.compiler.is_compiling() or type(tensor) is not torch.Tensor or tensor.is_meta:
        return False
    state = torch._C
    watched = state._len_torch_dispatch_stack() or state._are_functorch_transforms_active() or state._is_tracing()
    return not watched and state._has_storage(tensor)


def runs_on_gpu(array: Array) -> bool:
    """Tell whether the Triton kernels, rather than the Numba ones, will get `array`."""
    if type(array) is np.ndarray:
        return False
    return array.is_cuda or array.device.type in TRITON_DEVICES


@functools.cache
def launcher(side: str, name: str) -> Callable[..., Any]:
    """Return the function "family.function" of the package `cpu` or `gpu`, importing it at first use."""
    family, *part, function = name.split(".")
    try:
        return getattr(importlib.import_module("_".join([f"boxwise.ops.{family}.{side}", *part])), function)
    except ModuleNotFoundError as error:
        if error.name != "triton":
            raise
        raise RuntimeError(
            "CUDA tensors need Triton, which is not installed. PyTorch's Linux wheels bring it; "
            "otherwise run `pip install triton`, or move the tensors to the CPU."
        ) from error


def operator_of(name: str) -> Any:
    """Return the operator of "family.function", which goes through PyTorch's dispatcher."""
    return getattr(sys.modules["torch"].ops.boxwise, name.split(".")[-1])


def run_on_tensors(name: str, *args: Any) -> Any:
    """Run "family.function" on the device of the first argument. Results are new tensors, or None."""
    first = args[0][0] if type(args[0]) is list else args[0]
    if runs_on_gpu(first):
        return launcher("gpu", name)(*args)
    if not first.is_cpu:
        _warn_of_copies(first.device.type)
    result = launcher("cpu", name)(*map(_to_numpy, args))
    return _to_tensors(result, first)


@functools.cache
def _warn_of_copies(device_type: str) -> None:
    warnings.warn(f"Boxwise has no {device_type} kernels: it computes on the CPU and copies back", stacklevel=2)


def _to_numpy(value: Any) -> Any:
    if type(value) is list:
        return [_to_numpy(item) for item in value]
    return value.numpy(force=True) if is_tensor(value) else value


def _to_tensors(result: Any, like: Array) -> Any:
    if isinstance(result, (tuple, list)):
        return type(result)(_to_tensors(part, like) for part in result)
    if result is None:
        return None
    tensor = namespace(like).from_numpy(result)
    return tensor if like.is_cpu else tensor.to(like.device)
