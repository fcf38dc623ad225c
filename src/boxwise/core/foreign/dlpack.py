"""CuPy, JAX and other arrays that share their memory through DLPack."""

import contextlib
import functools
import sys
from typing import Any

import numpy as np

from boxwise.core.arrays import is_tensor
from boxwise.core.foreign import Restore, Roles, each, is_a, unchanged
from boxwise.core.roles import Arguments, Data, Out, Role

_DLPACK_CPU = 1


def speaks_dlpack(kind: type) -> bool:
    return not is_a(kind, "torch", "Tensor") and not issubclass(kind, np.ndarray) and hasattr(kind, "__dlpack__")


def take_dlpack(roles: Roles, given: Arguments) -> Restore:
    """Replace DLPack arrays in `given` with NumPy arrays or tensors on the same memory."""
    libraries: dict[str, str] = {}
    like = None

    def take(name: str, array: Any) -> Any:
        nonlocal like
        foreign, written = speaks_dlpack(type(array)), isinstance(roles.get(name), Out)
        is_data = (written or isinstance(roles.get(name), Data)) and getattr(array, "ndim", 1) > 0
        if is_data and (foreign or is_tensor(array) or isinstance(array, (np.ndarray, list))):
            libraries.setdefault(type(array).__module__.partition(".")[0].replace("builtins", "numpy"), name)
            like = array if foreign else like
        if foreign and written and not hasattr(array, "fill"):
            raise TypeError(f"{name} must be an array that can be written, got {type(array).__name__}")
        return _borrowed(name, array, written) if foreign else array

    for name, value in given.items():
        given[name] = each(functools.partial(take, name), value)
    if like is None:
        return unchanged
    if len(libraries) > 1:
        came = " and ".join(f"{name} from {library}" for library, name in libraries.items())
        raise TypeError(f"arrays must be of one kind (lists count as NumPy), got {came}")
    module = like.__array_namespace__() if hasattr(like, "__array_namespace__") else sys.modules[next(iter(libraries))]
    return functools.partial(_exported, module, getattr(like, "device", None))


def _exported(module: Any, device: Any, part: Any, role: Role) -> Any:
    """An export also makes the other library's stream wait for ours. So `out` goes this way too."""
    if not is_tensor(part):
        return part if isinstance(role, Out) else module.from_dlpack(np.array(part, copy=None, order="C"))
    with contextlib.ExitStack() as current:  # each library speaks of the stream of its current device
        if part.is_cuda:
            current.enter_context(sys.modules["torch"].cuda.device(part.device))
            if hasattr(device, "__enter__"):
                current.enter_context(device)
        return module.from_dlpack(part if isinstance(role, Out) else part.contiguous())


def _borrowed(name: str, array: Any, written: bool) -> Any:
    try:
        on_cpu = array.__dlpack_device__()[0] == _DLPACK_CPU
        if on_cpu and "bfloat16" not in str(array.dtype):
            return np.from_dlpack(array)
        import torch

        if min(getattr(array, "strides", None) or (0,)) < 0:  # PyTorch has no negative strides
            if written:
                raise BufferError("its strides are negative")
            array = array.copy()
        return torch.from_dlpack(array)
    except ModuleNotFoundError:
        raise RuntimeError(
            f"{name} is on a GPU or in bfloat16, which needs PyTorch: install the extra 'torch'"
        ) from None
    except (AttributeError, BufferError, TypeError) as error:
        raise TypeError(f"{name} must be an eager array that DLPack can share: {error}") from None
