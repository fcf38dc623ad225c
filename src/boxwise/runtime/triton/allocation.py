"""New tensors for a kernel to fill, from the allocator that PyTorch's compiled programs call.

That skips the dispatcher and the parser of arguments, which take most of the time of `new_empty`.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from boxwise.runtime.status import EAGER_CALLS, give_up

Sizes = tuple[int, ...]
"""A plain tuple, and not a `torch.Size`."""


@functools.lru_cache(1024)
def _dense_strides(shape: Sizes) -> Sizes:
    strides, step = [], 1
    for side in reversed(shape):
        strides.append(step)
        step *= max(side, 1)
    return tuple(reversed(strides))


def _allocator() -> tuple[Any, Any]:
    """The way to the current device, and the allocator, which serves only that one."""
    try:
        if torch.version.cuda:
            return torch._C._cuda_getDevice, torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
    except AttributeError as error:
        give_up(EAGER_CALLS, error)
    return None, None


_current_device, _allocate = _allocator()


def empty(like: Tensor, shape: Sizes, dtype: torch.dtype | None = None, strides: Sizes | None = None) -> Tensor:
    """Return a new tensor on the device of `like`. By default it has the type of `like`, and is contiguous."""
    device, strides = like.get_device(), strides or _dense_strides(shape)
    if device >= 0 and _allocate is not None and device == _current_device():
        try:
            return _allocate(shape, strides, dtype or like.dtype)
        except torch.OutOfMemoryError:
            raise
        except (TypeError, RuntimeError) as error:
            result = like.new_empty_strided(shape, strides, dtype=dtype)  # this raises if the sizes are at fault
            give_up(EAGER_CALLS, error)
            return result
    return like.new_empty_strided(shape, strides, dtype=dtype)


def summing_dtype(dtype: torch.dtype) -> torch.dtype:
    """The type in which kernels sum floats of this type."""
    return dtype if dtype is torch.float64 else torch.float32
