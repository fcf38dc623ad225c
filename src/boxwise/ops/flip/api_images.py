"""Bring images of any strides and pixel type to the contiguous batch that the flip kernels take."""

from __future__ import annotations

from typing import Any

import numpy as np

from boxwise.core.arrays import Array, dtype_name, is_compiling, is_tensor, namespace
from boxwise.core.images import as_planes, from_planes, store
from boxwise.core.strides import is_interleaved
from boxwise.runtime.declare import Plan
from boxwise.runtime.dispatch import kernel


def _is_contiguous(array: Array) -> bool:
    return array.flags.c_contiguous if type(array) is np.ndarray else array.is_contiguous()


def _in_other_layout(batch: Array, channels_last: bool) -> Array:
    return as_planes(batch, True) if channels_last else from_planes(batch, True)


def _tracked(tensor: Array) -> bool:
    return tensor.requires_grad and namespace(tensor).is_grad_enabled()


def plan_images(batch: Array, channels_last: bool, direction: int) -> Plan[Array]:
    """Plan a flip of images with four axes: a function of them, `out` or None, and the kernel's which, sizes and size.

    The result keeps the order of channels and pixels in memory.
    """
    flip_dense = _plan_dense(batch, direction)

    def run(batch: Array, out: Array | None, *choice: Any) -> Array:
        if _is_contiguous(batch):
            return flip_dense(batch, out, channels_last, choice)
        if is_interleaved(as_planes(batch, channels_last), channels_last) == channels_last:
            return flip_dense(_dense(batch), out, channels_last, choice)
        batch = _dense(_in_other_layout(batch, channels_last))
        out = None if out is None else _in_other_layout(out, channels_last)
        return _in_other_layout(flip_dense(batch, out, not channels_last, choice), not channels_last)

    return run


def _dense(batch: Array) -> Array:
    return np.ascontiguousarray(batch) if type(batch) is np.ndarray else batch.contiguous()


def _plan_dense(batch: Array, direction: int) -> Plan[Array]:
    tensor, dtype = is_tensor(batch), batch.dtype
    tracked, stand_in = tensor and _tracked(batch), _integer_stand_in(batch) if tensor else None
    flip_images, flip_into = kernel("flip.images.flip_images", batch), kernel("flip.images.flip_images_into", batch)
    versioned = tensor and not is_compiling()

    def flipped(batch: Array, interleaved: bool, choice: tuple[Any, ...]) -> Array:
        if stand_in is None:
            return flip_images(batch, *choice, interleaved, direction)
        if tracked:
            return flip_images(batch.float(), *choice, interleaved, direction).to(dtype)
        return flip_images(batch.view(stand_in), *choice, interleaved, direction).view(dtype)

    def run(batch: Array, out: Array | None, interleaved: bool, choice: tuple[Any, ...]) -> Array:
        if out is None:
            return flipped(batch, interleaved, choice)
        if tracked or (tensor and _tracked(out)) or not _is_contiguous(out):
            return store(out, flipped(batch, interleaved, choice))
        target, source = (out, batch) if stand_in is None else (out.view(stand_in), batch.view(stand_in))
        flip_into(target, source, *choice, interleaved, direction)
        if versioned:
            namespace(out).autograd.graph.increment_version(out)  # so that autograd notices a saved tensor changing
        return out

    return run


def _integer_stand_in(tensor: Array) -> Any:
    """The integer type as which a float type must travel, if the tensor's back end does not know it."""
    if tensor.itemsize == 1:
        return namespace(tensor).uint8 if tensor.is_floating_point() else None
    return namespace(tensor).int16 if not tensor.is_cuda and dtype_name(tensor) == "bfloat16" else None
