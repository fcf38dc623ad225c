"""What the image operators share: layouts, unbatched images, the image of each box, and `out=`."""

from typing import Any

import numpy as np

from boxwise.core.arrays import Array, dtype_name, is_tensor, namespace
from boxwise.core.checks import choice

_LAYOUTS = {"channels_first": False, "channels_last": True}


def is_channels_last(images: Array, layout: str | None) -> bool:
    """Resolve `layout`. None means channels last for NumPy, and first for tensors."""
    return type(images) is np.ndarray if layout is None else choice("layout", layout, _LAYOUTS)


def as_batch(name: str, images: Array, channels_last: bool, *, unbatched: bool = False) -> Array:
    """Return `images`, or a view of them, with four axes in their own layout.

    With `unbatched`, one image will do, with or without its channel axis. `from_batch` undoes this.
    """
    rank = images.ndim
    if rank == 4:
        return images
    if unbatched and rank == 3:
        return images[None]
    if unbatched and rank == 2:
        return images[None, :, :, None] if channels_last else images[None, None]
    axes = "H, W, C" if channels_last else "C, H, W"
    allowed = f"(B, {axes}), ({axes}) or (H, W)" if unbatched else f"(B, {axes})"
    raise ValueError(f"{name} must have shape {allowed}, got {tuple(images.shape)}")


def from_batch(batch: Array, like: Array) -> Array:
    """Return a result with four axes in the shape of `like`, the images that were given to `as_batch`."""
    return batch if like.ndim == 4 else batch.reshape(like.shape)


def in_plane_order(sides: Any, channels_last: bool, missing: int) -> tuple[int, int, int, int]:
    """Return the shape or the strides of images that `as_batch` would take, as (B, C, H, W), at no cost of a view."""
    rank = len(sides)
    if rank == 2:
        return missing, missing, sides[0], sides[1]
    batch, a, b, c = sides if rank == 4 else (missing, *sides)
    return (batch, c, a, b) if channels_last else (batch, a, b, c)


def as_planes(batch: Array, channels_last: bool) -> Array:
    """Return a batch, or a view of it, with the axes (B, C, H, W). Its strides still tell the order in memory."""
    if not channels_last:
        return batch
    return batch.transpose(0, 3, 1, 2) if type(batch) is np.ndarray else batch.permute(0, 3, 1, 2)


def from_planes(planes: Array, channels_last: bool) -> Array:
    """Undo `as_planes`."""
    if not channels_last:
        return planes
    return planes.transpose(0, 2, 3, 1) if type(planes) is np.ndarray else planes.permute(0, 2, 3, 1)


def boxes_an_image(boxes: Array, index: Array | None, batch: int) -> int:
    """Check the shapes of (..., D) boxes and their index, and return a count of boxes an image, at least 1.

    Without an index, box k of them all belongs to image k // count. The values of an index are not read here:
    a kernel must skip a box whose image is not in [0, batch).
    """
    shape = boxes.shape
    rank = len(shape)
    if rank < 2:
        raise ValueError(f"boxes must have shape (N, D) or (B, N, D), got {tuple(shape)}")
    if index is not None:
        if index.shape != ((shape[0],) if rank == 2 else shape[:-1]):  # to slice a tensor's shape is slow
            raise ValueError(f"index must have shape {tuple(shape[:-1])}, one image a box, got {tuple(index.shape)}")
        return 1
    if (rank == 2 and (batch == 1 or shape[0] == 0)) or (rank == 3 and shape[0] == batch):
        return max(shape[-2], 1)
    allowed = "(N, D) or (1, N, D) for one image" if batch == 1 else f"({batch}, N, D) for {batch} images"
    raise ValueError(f"without an index, boxes must have shape {allowed}, got {tuple(shape)}")


def explicit_index(boxes: Array, index: Array | None, count: int) -> Array:
    """Return the index of (K, D) boxes, making one from the result of `boxes_an_image` if there is none."""
    if index is not None:
        return index
    if type(boxes) is np.ndarray:
        return np.arange(len(boxes), dtype=np.int64) // count
    return namespace(boxes).arange(len(boxes), device=boxes.device) // count


def image_of_each(boxes: Array, index: Array | None) -> Array:
    """Return the index of (N, D) or (B, N, D) boxes, making one of their shape if there is none."""
    if index is not None:
        return index
    xp, shape = namespace(boxes), boxes.shape[:-1]
    zeros = xp.zeros(shape, dtype=xp.int64, device=boxes.device)
    return zeros if len(shape) == 1 else zeros + xp.arange(shape[0], device=boxes.device)[:, None]


def store(out: Array, result: Array) -> Array:
    """Copy `result` into `out`, and return that."""
    if isinstance(out, np.ndarray):
        np.copyto(out, result, casting="unsafe")
        return out
    return out.copy_(result)


def check_out(name: str, out: Any, like: Array, shape: Any = None, dtype: str | None = None) -> None:
    """Check that `out` can be written, and has the kind and device of `like`, and by default its shape and type."""
    tensor, shape = is_tensor(like), like.shape if shape is None else shape
    if not (is_tensor(out) if tensor else isinstance(out, np.ndarray)):
        raise TypeError(f"{name} must be {'a tensor' if tensor else 'a NumPy array'}, got {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"{name} must have shape {tuple(shape)}, got {tuple(out.shape)}")
    if out.dtype != (like.dtype if dtype is None else getattr(namespace(like), dtype)):
        came = str(out.dtype).removeprefix("torch.")
        raise TypeError(f"{name} must have type {dtype or dtype_name(like)}, got {came}")
    if tensor and out.device != like.device:
        raise ValueError(f"{name} must be on {like.device}, got {out.device}")
    if not tensor and not out.flags.writeable:
        raise ValueError(f"{name} must be writeable, got a read-only array")
    steps = out.stride() if tensor else out.strides
    if 0 in steps and 0 not in out.shape and any(n > 1 and not step for n, step in zip(out.shape, steps, strict=True)):
        raise ValueError(f"{name} must not be a broadcast view, got strides {tuple(steps)}")
