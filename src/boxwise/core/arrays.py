"""The few things that the public functions do to an array, for NumPy and PyTorch alike."""

import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from boxwise.core.memory import LARGE, NO_MATRIX, require

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

Array = Any
"""A NumPy array or a tensor."""
Kind = TypeVar("Kind", Any, "Tensor", "NDArray[Any]")
"""The first array of a public function, and its results. Of the types that fit, a checker takes the last."""

HALVES = ("float16", "bfloat16")

_DTYPE_NAMES: dict[Any, str] = {np.dtype(code): np.dtype(code).name for code in "?bBhHiIlLqQefd"}


def is_tensor(value: Any) -> bool:
    """Tell whether `value` is a tensor, without importing PyTorch."""
    if type(value) is np.ndarray:
        return False
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_compiling() -> bool:
    """Tell whether `torch.compile` or `torch.export` is tracing this call, so that values and caches are off limits."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def namespace(array: Array) -> Any:
    """Return the module, `numpy` or `torch`, whose functions take `array`."""
    return np if type(array) is np.ndarray else sys.modules["torch"]


def on_host(array: Array) -> bool:
    """Tell whether the values of `array` can be read without waiting for a device or breaking a trace."""
    return type(array) is np.ndarray or (array.is_cpu and not is_compiling())


def dtype_name(array: Array) -> str:
    """Return the element type as both libraries spell it, such as "float32"."""
    if type(array) is np.ndarray:
        return _DTYPE_NAMES.get(array.dtype) or str(array.dtype)
    return str(array.dtype)[len("torch.") :]


def as_array(name: str, value: Any) -> Array:
    """Return a tensor as it is, and anything else as a NumPy array in native byte order."""
    if type(value) is np.ndarray and value.dtype in _DTYPE_NAMES:
        return value
    if is_tensor(value):
        if value.is_complex() or value.layout != namespace(value).strided:
            raise TypeError(f"{name} must be a dense tensor of real numbers, got {value.dtype}, {value.layout}")
        return value
    if value is None:
        raise TypeError(f"{name} must be an array, got None")
    if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} must have no masked elements; use {name}.filled(...), or leave them out")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise TypeError(f"{name} must be an array, a tensor or a regular list of numbers: {error}") from None
    if array.dtype not in _DTYPE_NAMES:
        native = array.dtype.newbyteorder("=")
        if native not in _DTYPE_NAMES:
            raise TypeError(f"{name} must hold real numbers of at most 64 bits, got {array.dtype}")
        array = array.astype(native)
    return array


def as_arrays(**named: Any) -> list[Array]:
    """Return the arguments as arrays of one kind on one device."""
    arrays = {name: as_array(name, value) for name, value in named.items()}
    check_together(arrays)
    return list(arrays.values())


def check_together(named: dict[str, Array]) -> None:
    """Raise unless these arrays are of one kind and on one device."""
    items = list(named.items())
    for name, array in items[1:]:
        first_name, first = items[0]
        if is_tensor(first) != is_tensor(array):
            raise TypeError(
                f"{first_name} and {name} must both be tensors or both be NumPy arrays (lists count as NumPy), "
                f"got {type(first).__name__} and {type(array).__name__}"
            )
        if first.device != array.device:
            raise ValueError(f"{first_name} and {name} must be on one device, got {first.device} and {array.device}")


def cast(array: Array, dtype: str) -> Array:
    """Return `array` with the named element type, copying only if it must."""
    if type(array) is np.ndarray:
        return array.astype(dtype, copy=False)
    target = getattr(sys.modules["torch"], dtype)
    return array if array.dtype is target else array.to(target)


def dense(array: Array, dtype: str) -> Array:
    """Return `array` C-contiguous and with the named element type, copying only if it must."""
    if type(array) is np.ndarray:
        if array.size > LARGE and 0 in array.strides:
            _require_copy(array, dtype)
        return np.asarray(array, dtype, "C")
    target = getattr(sys.modules["torch"], dtype)
    return (array if array.dtype is target else array.to(target)).contiguous()


def dense_as(like: Array, dtype: str, *, detach: bool = False) -> Callable[[Array], Array]:
    """Return `dense` for a plan: for arrays of the kind and type of `like`, which it may also `detach`."""
    if type(like) is np.ndarray and like.dtype == dtype:
        return lambda array: array if array.flags.c_contiguous else dense(array, dtype)
    if type(like) is not np.ndarray and like.requires_grad and detach:
        return lambda array: dense(array.detach(), dtype)
    if type(like) is not np.ndarray and dtype_name(like) == dtype:
        return (lambda array: array.contiguous()) if is_compiling() else type(like).contiguous
    return lambda array: dense(array, dtype)


def indices_as(name: str, like: Array | None) -> Callable[[Array], Array]:
    """Return `as_indices` for a plan: for arrays of the kind and type of `like`, or for None."""
    if like is None:
        return lambda array: None
    return dense_as(like, "int64") if "int" in dtype_name(like) else lambda array: as_indices(name, array)


def _require_copy(array: Array, dtype: str) -> None:
    """A broadcast view takes no memory until it is copied."""
    size = math.prod(array.shape) * np.dtype(dtype).itemsize
    require(f"Broadcasting to shape {tuple(array.shape)}", size, array, NO_MATRIX)


def detached(array: Array) -> Array:
    """Return `array` outside the autograd graph."""
    return array if type(array) is np.ndarray or not array.requires_grad else array.detach()


def beside(like: Array, values: Any, dtype: str) -> Array:
    """Return numbers from the host as an array of `like`'s kind and device, without waiting for the device."""
    if type(like) is np.ndarray:
        return np.array(values, dtype)
    torch = namespace(like)
    on_cpu = torch.tensor(values, dtype=getattr(torch, dtype), device="cpu")
    if not like.is_cuda or is_compiling() or not torch.cuda.is_current_stream_capturing():
        return on_cpu.to(like.device, non_blocking=True)
    # A CUDA graph would copy from memory that is long gone, but it keeps the arguments of a fill.
    result = torch.empty_like(on_cpu, device=like.device)
    for element, value in zip(result.view(-1), on_cpu.view(-1).tolist(), strict=True):
        element.fill_(value)
    return result


def take_along(array: Array, indices: Array) -> Array:
    """Return the (B, K) `indices` of each image of a (B, N, ...) array. None may be negative."""
    if type(array) is np.ndarray:
        images = np.arange(len(array))[:, None]
        if not array.flags.c_contiguous:
            return array[images, indices]
        batch, count, *rest = array.shape  # `take` is several times as fast as indexing
        return array.reshape(batch * count, *rest).take(indices + count * images, 0)
    return array.gather(1, indices if array.ndim == 2 else indices[..., None].expand(-1, -1, array.shape[2]))


def result_dtype(*arrays: Array) -> str:
    """Return the type of results that are no coordinates, such as overlaps. Integer tensors give float32."""
    for array in arrays:
        if type(array) is np.ndarray:
            if array.dtype.char not in "ef":
                return "float64"
        elif array.dtype is sys.modules["torch"].float64:
            return "float64"
    return "float32"


def working_dtype(*arrays: Array) -> str:
    """Return the precision in which these boxes or scores are computed. float32 lacks whole numbers past 2²⁴."""
    for array in arrays:
        if is_tensor(array) and not array.is_floating_point() and array.itemsize > 2 and not array.is_mps:
            return "float64"
    return result_dtype(*arrays)


def stored_dtype(*inputs: Array) -> str:
    """Return the type in which boxes come back: half precision if all `inputs` came in that one precision."""
    name = dtype_name(inputs[0])
    return (
        name if name in HALVES and all(array.dtype == inputs[0].dtype for array in inputs) else working_dtype(*inputs)
    )


def then_cast(run: Callable[..., Array], computed: str, wanted: str) -> Callable[..., Array]:
    """Return `run`, whose result has the type `computed`, such that it gives the type `wanted`."""
    return run if computed == wanted else lambda *args: cast(run(*args), wanted)


def as_stored(result: Array, *inputs: Array) -> Array:
    """Return a result in half precision if all `inputs` came in that one precision."""
    return cast(result, dtype) if (dtype := stored_dtype(*inputs)) in HALVES else result


def as_indices(name: str, array: Array) -> Array:
    """Return an integer array as contiguous int64."""
    if "int" not in dtype_name(array) and 0 not in array.shape:
        raise TypeError(f"{name} must hold integers, got {dtype_name(array)}")
    return dense(array, "int64")


def broadcast_shapes(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape to which the leading axes of two named arguments broadcast."""
    first, second = shapes.values()
    if first == second or (len(second) < len(first) and first[len(first) - len(second) :] == second):
        return tuple(first)
    first_name, second_name = shapes
    rank = max(len(first), len(second))
    pairs = list(zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second, strict=True))
    if any(a != b and a != 1 and b != 1 for a, b in pairs):
        raise ValueError(
            f"the leading axes of {first_name} and {second_name} must broadcast, got {tuple(first)} and {tuple(second)}"
        )
    return tuple(b if a == 1 else a for a, b in pairs)


def spread(array: Array, shape: tuple[int, ...], dtype: str) -> Array:
    """Return `array` broadcast to `shape`, as `dense` would."""
    if array.shape != shape:
        array = namespace(array).broadcast_to(array, shape)
        if is_tensor(array) and not is_compiling() and array.numel() > LARGE:
            _require_copy(array, dtype)
    return dense(array, dtype)
