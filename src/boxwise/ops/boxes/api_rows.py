"""Bring boxes, anchors and image sizes to the form that the row kernel takes."""

from typing import Any

from boxwise.core.arrays import Array, broadcast_shapes, dense, spread, working_dtype
from boxwise.core.sizes import image_sizes, traceable
from boxwise.runtime.dispatch import call

_NO_NUMBERS = [0.0]
_NO_SIZE = (None, [0.0, 0.0])


def map_boxes(name: str, boxes: Array, width: int, options: list[int], size: Any = None) -> Array:
    """Apply a formula of `formulas.geometry` to (..., D) boxes, giving (..., width)."""
    dtype = working_dtype(boxes)
    sizes, one_size = _NO_SIZE if size is None else _sizes("size", size, boxes, dtype)
    rows = dense(boxes, dtype)
    return call("boxes.map_rows", rows, None, sizes, name, rows.shape[-1], width, one_size, _NO_NUMBERS, options)


def map_with_anchors(
    name: str, rows_name: str, rows: Array, anchors: Array, row_width: int, width: int,
    numbers: list[float], options: list[int], clip_to: Any = None,
) -> Array:  # fmt: skip
    """Apply a formula of `formulas.coding` to (..., K · row_width) rows, giving (..., K · width)."""
    dtype, lead, anchor_lead = working_dtype(rows, anchors), tuple(rows.shape)[:-1], tuple(anchors.shape)[:-1]
    # Anchors that all images share are read in place.
    if not (len(lead) > 1 and anchor_lead == lead[1:]) and anchor_lead != lead:
        lead = broadcast_shapes(**{rows_name: lead, "anchors": anchor_lead})
        if len(anchor_lead) == len(lead) > 1 and anchor_lead[0] == 1:
            anchors = anchors[0]
        shared = len(lead) > 1 and anchors.ndim <= len(lead)
        anchors = spread(anchors, (*(lead[1:] if shared else lead), anchors.shape[-1]), dtype)
        rows = spread(rows, (*lead, rows.shape[-1]), dtype)
    sizes, one_size = _NO_SIZE if clip_to is None else _sizes("clip_to", clip_to, rows, dtype)
    rows, anchors = dense(rows, dtype), dense(anchors, dtype)
    return call("boxes.map_rows", rows, anchors, sizes, name, row_width, width, one_size, numbers, options)


def _sizes(name: str, size: Any, like: Array, dtype: str) -> tuple[Array, list[float]]:
    batch = like.shape[0] if like.ndim > 2 else None
    return traceable(*image_sizes(name, size, like, batch, dtype), like, 1 if batch is None else batch, dtype)
