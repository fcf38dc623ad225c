"""Arguments that several of the originals spell alike."""

import reprlib
from typing import Any

import boxwise
from boxwise.core.arrays import Array, as_array, as_arrays, cast, detached, is_tensor, namespace, working_dtype
from boxwise.core.checks import real, several, whole

_MAX_SIDE = 4096


def rows(name: str, value: Any, width: int) -> Array:
    """Return the argument `name` as an (N, `width`) array."""
    array = as_array(name, value)
    if getattr(array, "is_quantized", False):
        raise TypeError(f"{name} must not be quantized, got {array.dtype}; call dequantize() first")
    if array.ndim != 2 or array.shape[1] != width:
        raise ValueError(f"{name} must have shape (N, {width}), got {tuple(array.shape)}")
    return array


def shaped(name: str, value: Any, *shape: int | str) -> Any:
    """Return the argument `name`, a tensor of this shape. A word stands for an axis of any length."""
    if not is_tensor(value):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    lengths = zip(shape, value.shape, strict=True)
    if value.ndim != len(shape) or any(not isinstance(wanted, str) and wanted != got for wanted, got in lengths):
        wanted = ", ".join(map(str, shape)) + "," * (len(shape) == 1)
        raise ValueError(f"{name} must have shape ({wanted}), got {tuple(value.shape)}")
    return as_array(name, value)


def grown(boxes: Array, amount: int) -> Array:
    """Add `amount` to columns 2 and 3: the far corner of upright boxes, or the sides of rotated ones."""
    if not amount:
        return boxes
    return namespace(boxes).concatenate([boxes[..., :2], boxes[..., 2:4] + amount, boxes[..., 4:]], -1)


def one_each(name: str, value: Any, boxes: Array) -> Array:
    """Return the argument `name` as an array of one number a box."""
    array = as_array(name, value)
    if array.shape != boxes.shape[:1]:
        raise ValueError(f"{name} must have shape {tuple(boxes.shape[:1])}, one for each box, got {tuple(array.shape)}")
    return array


def categories(name: str, value: Any, boxes: Array) -> Array:
    """Return one int64 group a box. The originals take any type, and callers often slice theirs from a float table."""
    return cast(detached(one_each(name, value, boxes)), "int64")


def split_rois(name: str, rois: Any, width: int, maps: Array) -> tuple[Array, Array]:
    """Return the boxes and the index of (K, 1 + `width`) RoIs, whose first column numbers the image."""
    maps, rois = as_arrays(**{"input": maps, name: rows(name, rois, 1 + width)})
    rois = detached(rois)
    return cast(rois[:, 1:], working_dtype(maps, rois)), cast(rois[:, 0], "int64")


def pooled(maps: Any, boxes: Array, index: Array, output_size: Any, sampling_ratio: Any, **options: Any) -> Array:
    """`roi_align` where any ratio below 1 is adaptive, and the result is contiguous, so that callers may `view` it."""
    ratio = sampling_ratio if real("sampling_ratio", sampling_ratio) > 0 else 0
    result = boxwise.roi_align(
        maps, boxes, index, output_size, sampling_ratio=ratio, layout="channels_first", **options
    )
    return result.contiguous() if hasattr(result, "contiguous") else result


def pair(size: Any) -> tuple[Any, ...]:
    """Return an `output_size` as the originals' modules store it."""
    return tuple(size) if isinstance(size, (tuple, list)) else (size, size)


def sides(name: str, value: Any, low: int) -> tuple[int, int]:
    """Return a height and a width of at least `low`, given as a pair or as one number for both."""
    height, width = several(name, pair(value), 2, "a height and a width")
    height, width = whole(name, height, low), whole(name, width, low)
    if max(height, width) > _MAX_SIDE:
        raise ValueError(f"{name} must be at most {_MAX_SIDE}, got {reprlib.repr(value)}")
    return height, width


def torchvision_ops(purpose: str) -> Any:
    """Return `torchvision.ops`, which only a few stand-ins need."""
    try:
        import torchvision.ops
    except ImportError as error:
        raise ImportError(f"{purpose} needs torchvision: pip install torchvision") from error
    return torchvision.ops
