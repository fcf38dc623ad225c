"""The boxes, scores and classes of one image, from any device, as checked NumPy arrays."""

from typing import Any

import numpy as np

from boxwise.core.arrays import Array, as_array, as_indices, cast, is_tensor
from boxwise.core.foreign.corners import as_rows, has_corners
from boxwise.core.foreign.tv_tensors import take_bounding_boxes
from boxwise.core.formats import NAMES, format_of
from boxwise.core.roles import Boxes

PADDING = -1


def host_array(name: str, value: Any) -> np.ndarray:
    array = as_array(name, value)
    if not is_tensor(array):
        return array
    array = array.detach().cpu()
    return (cast(array, "float64") if array.is_floating_point() else array).numpy()


def _with_own_format(boxes: Array, fmt: str | None) -> tuple[Array, str | None]:
    """Turn a `BoundingBoxes` into a plain tensor and its format."""
    given = {"boxes": boxes, "fmt": fmt}
    take_bounding_boxes({"boxes": Boxes()}, given)
    return given["boxes"], given["fmt"]


def host_boxes(name: str, value: Any, fmt: str | None) -> tuple[np.ndarray, str | None]:
    if is_tensor(value):
        value, fmt = _with_own_format(value, fmt)
    boxes = host_array(name, value)
    if boxes.ndim == 3 and has_corners(boxes) and fmt in (None, "quad"):
        boxes = as_rows(name, boxes)
    if boxes.ndim in (1, 2) and len(boxes) == 0:
        return boxes, fmt
    if boxes.ndim != 2:
        raise ValueError(f"{name} must have shape (N, D) for each image, got {boxes.shape}")
    return boxes, NAMES[format_of(name, boxes, fmt)]


def host_column(name: str, value: Any, count: int) -> np.ndarray:
    column = host_array(name, value)
    if column.shape != (count,):
        raise ValueError(f"{name} must have shape ({count},), one for each box of the image, got {column.shape}")
    return column


def host_classes(name: str, value: Any, count: int) -> np.ndarray:
    classes = as_indices(name, host_column(name, value, count))
    if count and classes.min() < PADDING:
        raise ValueError(f"{name} must be at least 0, or {PADDING} for padding, got {classes.min()}")
    return classes
