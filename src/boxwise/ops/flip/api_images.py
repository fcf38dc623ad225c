"""Bring images of any strides and pixel type to the contiguous batch that the flip kernels take."""

from typing import Any

import numpy as np

from boxwise.core.arrays import Array, dtype_name, is_compiling, namespace
from boxwise.core.images import as_planes, from_planes
from boxwise.core.strides import is_interleaved
from boxwise.runtime.dispatch import call


def _is_contiguous(array: Array) -> bool:
    return array.flags.c_contiguous if type(array) is np.ndarray else array.is_contiguous()


def _in_other_layout(batch: Array, channels_last: bool) -> Array:
    return as_planes(batch, True) if channels_last else from_planes(batch, True)


def _tracked(tensor: Array) -> bool:
    return tensor.requires_grad and namespace(tensor).is_grad_enabled()


def store(out: Array, result: Array) -> Array:
    """Copy `result` into `out`, and return that."""
    if isinstance(out, np.ndarray):
        np.copyto(out, result, casting="unsafe")
        return out
    return out.copy_(result)


def flip_batch(batch: Array, out: Array | None, channels_last: bool, choice: tuple[Any, ...], direction: int) -> Array:
    """Flip images with four axes, into `out` if there is one. `choice` is the kernel's `which`, `sizes` and `size`.

    The result keeps the order of channels and pixels in memory.
    """
    if _is_contiguous(batch):
        return _flip_dense(batch, out, channels_last, choice, direction)
    if is_interleaved(as_planes(batch, channels_last), channels_last) == channels_last:
        return _flip_dense(_dense(batch), out, channels_last, choice, direction)
    batch, out = _in_other_layout(batch, channels_last), None if out is None else _in_other_layout(out, channels_last)
    return _in_other_layout(_flip_dense(_dense(batch), out, not channels_last, choice, direction), not channels_last)


def _dense(batch: Array) -> Array:
    return np.ascontiguousarray(batch) if type(batch) is np.ndarray else batch.contiguous()


def _flip_dense(batch: Array, out: Array | None, channels_last: bool, choice: tuple[Any, ...], direction: int) -> Array:
    tensor = type(batch) is not np.ndarray
    if out is not None:
        direct = _is_contiguous(out)
        if tensor:
            direct = direct and (out.is_cuda or out.is_cpu) and not (_tracked(batch) or _tracked(out))
        if not direct:
            return store(out, _flip_dense(batch, None, channels_last, choice, direction))
    if tensor and (stand_in := _integer_stand_in(batch)):
        if _tracked(batch):
            return _flip_dense(batch.float(), None, channels_last, choice, direction).to(batch.dtype)
        bits = None if out is None else out.view(stand_in)
        return _flip_dense(batch.view(stand_in), bits, channels_last, choice, direction).view(batch.dtype)
    if out is None:
        return call("flip.images.flip_images", batch, *choice, channels_last, direction)
    call("flip.images.flip_images_into", out, batch, *choice, channels_last, direction)
    if tensor and not is_compiling():
        namespace(out).autograd.graph.increment_version(out)  # so that autograd notices a saved tensor changing
    return out


def _integer_stand_in(tensor: Array) -> Any:
    """The integer type as which a float type must travel, if the tensor's back end does not know it."""
    if tensor.itemsize == 1:
        return namespace(tensor).uint8 if tensor.is_floating_point() else None
    return namespace(tensor).int16 if not tensor.is_cuda and dtype_name(tensor) == "bfloat16" else None
