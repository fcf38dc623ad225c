"""CuPy, JAX and other arrays that share their memory through DLPack."""

import functools
import sys
from typing import Any

import numpy as np

from boxwise.core.arrays import is_tensor
from boxwise.core.foreign import Restore, each, is_a, unchanged

_OPTIONS = ("size", "sizes", "clip_to", "image_sizes", "which", "colors", "labels", "weights", "scale", "output_size")
_DLPACK_CPU = 1


def speaks_dlpack(kind: type) -> bool:
    return not is_a(kind, "torch", "Tensor") and not issubclass(kind, np.ndarray) and hasattr(kind, "__dlpack__")


def take_dlpack(given: dict[str, Any]) -> Restore:
    """Replace DLPack arrays in `given` with NumPy arrays or tensors on the same memory."""
    libraries: dict[str, str] = {}
    like = None

    def take(name: str, array: Any) -> Any:
        nonlocal like
        foreign = speaks_dlpack(type(array))
        is_data = name not in _OPTIONS and getattr(array, "ndim", 1) > 0
        if is_data and (foreign or is_tensor(array) or isinstance(array, (np.ndarray, list))):
            libraries.setdefault(type(array).__module__.partition(".")[0].replace("builtins", "numpy"), name)
            like = array if foreign else like
        if foreign and name == "out" and not hasattr(array, "fill"):
            raise TypeError(f"out must be an array that can be written, got {type(array).__name__}")
        return _borrowed(name, array) if foreign else array

    for name, value in given.items():
        given[name] = each(functools.partial(take, name), value)
    if like is None:
        return unchanged
    if len(libraries) > 1:
        came = " and ".join(f"{name} from {library}" for library, name in libraries.items())
        raise TypeError(f"arrays must be of one kind (lists count as NumPy), got {came}")
    module = like.__array_namespace__() if hasattr(like, "__array_namespace__") else sys.modules[next(iter(libraries))]
    return lambda result: module.from_dlpack(
        result.contiguous() if is_tensor(result) else np.array(result, copy=None, order="C")
    )


def _borrowed(name: str, array: Any) -> Any:
    try:
        on_cpu = array.__dlpack_device__()[0] == _DLPACK_CPU
        if on_cpu and "bfloat16" not in str(array.dtype):
            return np.from_dlpack(array)
        import torch

        if min(getattr(array, "strides", None) or (0,)) < 0:  # PyTorch has no negative strides
            if name == "out":
                raise BufferError("its strides are negative")
            array = array.copy()
        return torch.from_dlpack(array)
    except ModuleNotFoundError:
        raise RuntimeError(
            f"{name} is on a GPU or in bfloat16, which needs PyTorch: install the extra 'torch'"
        ) from None
    except (AttributeError, BufferError, TypeError) as error:
        raise TypeError(f"{name} must be an eager array that DLPack can share: {error}") from None
