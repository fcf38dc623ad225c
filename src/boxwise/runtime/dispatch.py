"""From the name of a kernel to the function that runs it on the arrays of a call.

The kernel "family.function" has a launcher of that name and of one signature in `cpu.py` and `gpu.py` of its family,
and its PyTorch operator in `torch_ops.py`. That of "family.part.function" is in `cpu_part.py` and `gpu_part.py`.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from boxwise.core.arrays import Array, is_compiling, is_tensor
from boxwise.core.loading import load
from boxwise.runtime.devices import runs_on_gpu, warn_of_copies
from boxwise.runtime.torch.state import is_plain, untraced

Launch = Callable[..., Any]


def kernel(name: str, *arrays: Array, differentiable: bool = True) -> Launch:
    """Return the way to run a kernel on arrays like these, in the present state of PyTorch.

    That is its launcher; or an `autograd.Function` if a gradient is wanted, unless the caller detaches the arrays and
    so the kernel is not `differentiable`; or its operator, if something is tracing. An array may be None.
    """
    given = [array for array in arrays if array is not None]
    if type(given[0]) is np.ndarray:
        return _launcher("cpu", name)
    if not all(is_plain(array) for array in given):
        return _traced(name)
    if differentiable and sys.modules["torch"].is_grad_enabled() and any(array.requires_grad for array in given):
        return _torch_op(name)
    return on_device(name, given[0].device)


@functools.cache
def _launcher(side: str, name: str) -> Launch:
    family, *part, function = name.split(".")
    return getattr(load("_".join([f"boxwise.ops.{family}.{side}", *part])), function)


def _torch_op(name: str) -> Launch:
    family, *_, function = name.split(".")
    return getattr(load(f"boxwise.ops.{family}.torch_ops"), function)


def _register(name: str) -> None:
    _torch_op(name)


def operator_of(name: str) -> Any:
    """Return a kernel as it goes through PyTorch's dispatcher, once it is registered."""
    return getattr(sys.modules["torch"].ops.boxwise, name.split(".")[-1])


def _traced(name: str) -> Launch:
    untraced(_register, name)
    return operator_of(name) if is_compiling() else functools.partial(_without_tangents, operator_of(name))


def _without_tangents(operator: Any, *args: Any) -> Any:
    """PyTorch would take the tangent of an operator that has no forward rule to be zero."""
    for value in args:
        for array in value if type(value) is list else [value]:
            if is_tensor(array) and sys.modules["torch"].autograd.forward_ad.unpack_dual(array).tangent is not None:
                raise RuntimeError("Boxwise has no forward-mode gradients (jvp, jacfwd); use backward or autograd.grad")
    return operator(*args)


@functools.cache
def on_device(name: str, device: Any) -> Launch:
    """Return a kernel for the plain tensors of `device`. It gives new tensors; or None, if it fills the first."""
    if runs_on_gpu(device):
        return _launcher("gpu", name)
    if device.type != "cpu":
        warn_of_copies(device)
    return functools.partial(_on_host, _launcher("cpu", name), device)


def run_on_tensors(name: str, *args: Any) -> Any:
    """Run a kernel on the device of its first argument, which may be a list."""
    return on_device(name, (args[0][0] if type(args[0]) is list else args[0]).device)(*args)


def _on_host(launcher: Launch, device: Any, *args: Any) -> Any:
    torch = sys.modules["torch"]
    arrays = _to_numpy(args, torch.Tensor)
    result = launcher(*arrays)
    if result is not None:
        return _to_tensors(result, torch, None if device.type == "cpu" else device)
    if device.type != "cpu":
        args[0].copy_(torch.from_numpy(arrays[0]))
    return None


def _to_numpy(values: Any, tensor: type) -> list[Any]:
    return [
        value.numpy(force=True) if isinstance(value, tensor)  # type: ignore[attr-defined]
        else _to_numpy(value, tensor) if type(value) is list and value and isinstance(value[0], tensor)
        else value
        for value in values
    ]  # fmt: skip


def _to_tensors(result: Any, torch: Any, device: Any) -> Any:
    if type(result) is not np.ndarray:
        return type(result)([_to_tensors(part, torch, device) for part in result])
    return torch.from_numpy(result) if device is None else torch.from_numpy(result).to(device)
