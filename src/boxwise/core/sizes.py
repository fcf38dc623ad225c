"""Image sizes: one (height, width), or one for each image of a batch."""

import math
from typing import Any

from boxwise.core.arrays import Array, as_array, as_arrays, beside, dense, is_tensor


def image_sizes(name: str, sizes: Any, model: Array, batch: int | None, dtype: str) -> tuple[Array, list[float]]:
    """Return (B, 2) sizes on `model`'s device, or else None and the one size of every image as plain numbers.

    Sizes are options rather than data, so a list serves with tensors too. `batch` is None if there is none.
    """
    if type(sizes) is tuple and len(sizes) == 2 and type(sizes[0]) is type(sizes[1]) is int and min(sizes) >= 0:
        return None, [float(sizes[0]), float(sizes[1])]
    sizes = as_array(name, sizes)
    if tuple(sizes.shape) not in ((2,), (batch, 2)):
        allowed = "(height, width)" if batch is None else f"(height, width) or {batch} such pairs"
        raise ValueError(f"{name} must be {allowed}, got shape {tuple(sizes.shape)}")
    if is_tensor(sizes) and not sizes.is_cpu:
        as_arrays(**{"boxes": model, name: sizes})
        return dense(sizes.detach().expand(1 if batch is None else batch, 2), dtype), [0.0, 0.0]
    if not ((sizes >= 0) & (sizes <= math.inf)).all():
        raise ValueError(f"{name} must not be negative or NaN, got {sizes.tolist()}")
    if sizes.ndim == 1:
        return None, [float(side) for side in sizes.tolist()]
    return beside(model, sizes.tolist(), dtype).reshape(-1, 2), [0.0, 0.0]
