"""How many images there are, and which of them flip."""

from typing import Any

import numpy as np

from boxwise.core.arrays import Array, as_array, as_arrays, beside, dense, dtype_name, is_tensor, namespace, on_host
from boxwise.core.draws import NoDraw, uniform
from boxwise.core.sizes import listed_sizes

ANY_BATCH = 2**62
"""An index may name any image, when no argument says how many there are."""


def batch_size(images: Array, boxes: Array, index: Array, sizes: Any, which: Any) -> int:
    if images is not None:
        return images.shape[0] if images.ndim == 4 else 1
    if index is None and boxes.ndim == 3:
        return boxes.shape[0]
    # Lists are measured as they are: `torch.compile` cannot trace their way into NumPy.
    if (pairs := listed_sizes(sizes)) is not None:
        if pairs[0] is not sizes:
            return len(pairs)
        sizes = None
    if sizes is not None and (array := as_array("sizes", sizes)).ndim == 2:
        return array.shape[0]
    if sizes is None and type(which) in (list, tuple):
        return len(which)
    if which is not None and (array := as_array("which", which)).ndim == 1:
        return array.shape[0]
    return 1 if index is None else ANY_BATCH


def as_which(which: Any, like: Array, batch: int) -> Array:
    """Like sizes, `which` is an option rather than data, so values from the host serve on any device."""
    if type(which) in (list, tuple) and len(which) == batch and all(type(each) is bool for each in which):
        return beside(like, which, "bool")
    alike = type(which) is type(like) and which.device == like.device
    if alike and which.shape == (batch,) and which.dtype == namespace(which).bool:
        return np.ascontiguousarray(which) if type(which) is np.ndarray else which.contiguous()
    which = as_array("which", which)
    if which.shape != (batch,):
        if which.ndim or batch != 1:
            count = "B" if batch == ANY_BATCH else batch
            raise ValueError(f"which must have shape ({count},), one boolean an image, got {tuple(which.shape)}")
        which = which.reshape(1)
    if batch and dtype_name(which) != "bool":
        raise TypeError(f"which must hold booleans, one an image, got {dtype_name(which)}")
    if not on_host(which):
        as_arrays(images=like, which=which)
    elif is_tensor(which) != is_tensor(like) or not on_host(like):
        return beside(like, which.tolist(), "bool")
    return dense(which, "bool")


def draw_which(like: Array, batch: int, p: float, generator: Any) -> Array:
    if type(generator) is NoDraw:
        return namespace(like).zeros(batch, dtype=namespace(like).bool, device=like.device)
    if type(like) is np.ndarray and batch == 1:  # as in a data loader; NumPy is slow to compare so small an array
        return np.array([uniform(like, None, generator) < p])
    return uniform(like, (batch,), generator) < p
