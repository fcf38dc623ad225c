"""Bring boxes of any shape to the (B, N, D) form of the row kernel."""

import math
from typing import Any

from boxwise.core.arrays import Array, dense, is_compiling, is_tensor, namespace, spread, working_dtype
from boxwise.core.sizes import image_sizes
from boxwise.ops.dispatch import call

_NO_NUMBERS = [0.0]
_NO_SIZE = (None, [0.0, 0.0])


def map_boxes(name: str, boxes: Array, width: int, options: list[int], size: Any = None) -> Array:
    """Apply a formula of `formulas.geometry` to (..., D) boxes, giving (..., width)."""
    dtype, lead = working_dtype(boxes), boxes.shape[:-1]
    sizes, one_size = _sizes("size", size, boxes, lead, dtype)
    batch = 1 if sizes is None or len(lead) < 2 else lead[0]
    rows = dense(boxes, dtype).reshape(batch, math.prod(lead) // max(batch, 1), boxes.shape[-1])
    return call("rows.map_rows", rows, None, sizes, name, width, one_size, _NO_NUMBERS, options).reshape(*lead, width)


def map_with_anchors(
    name: str, rows: Array, anchors: Array, lead: tuple[int, ...], row_width: int, width: int,
    numbers: list[float], options: list[int], clip_to: Any = None,
) -> Array:  # fmt: skip
    """Apply a formula of `formulas.coding` to (..., K · row_width) rows, giving (*lead, K · width)."""
    dtype, classes = working_dtype(rows, anchors), rows.shape[-1] // row_width
    sizes, one_size = _sizes("clip_to", clip_to, rows, lead, dtype)
    batch, inner = (lead[0], lead[1:]) if len(lead) > 1 else (1, lead)
    count, anchor_width = math.prod(inner), anchors.shape[-1]
    # Anchors that all images share are read in place.
    if anchors.ndim <= len(inner) + 1:
        anchors = spread(anchors, (*inner, anchor_width), dtype).reshape(1, count, anchor_width)
    else:
        images = anchors.shape[0]
        anchors = spread(anchors, (images, *inner, anchor_width), dtype).reshape(images, count, anchor_width)
    rows = spread(rows, (*lead, rows.shape[-1]), dtype).reshape(batch, count * classes, row_width)
    result = call("rows.map_rows", rows, anchors, sizes, name, width, one_size, numbers, options)
    return result.reshape(*lead, classes * width)


def _sizes(name: str, size: Any, model: Array, lead: tuple[int, ...], dtype: str) -> tuple[Array, list[float]]:
    if size is None:
        return _NO_SIZE
    batch = lead[0] if len(lead) > 1 else None
    sizes, one_size = image_sizes(name, size, model, batch, dtype)
    if sizes is not None or not is_tensor(model) or not is_compiling():
        return sizes, one_size
    # An operator's floats are constants of the graph, which would be compiled anew for each size of image.
    torch, count = namespace(model), 1 if batch is None else batch
    sides = [model.new_full((count,), side, dtype=getattr(torch, dtype)) for side in one_size]
    return torch.stack(sides, 1), _NO_SIZE[1]
