"""Plans that bring boxes, anchors and image sizes to the form that the row kernel takes."""

from __future__ import annotations

from typing import Any

from boxwise.core.arrays import Array, broadcast_shapes, dense_as, spread, working_dtype
from boxwise.core.sizes import NO_SIZES, image_sizes, traceable
from boxwise.runtime.declare import Plan
from boxwise.runtime.dispatch import kernel

_NO_NUMBERS = [0.0]


def plan_boxes(formula: str, boxes: Array, width: int, options: list[int]) -> Plan[Array]:
    """Plan a formula of `formula.py`, from (..., D) boxes and perhaps an image size to (..., width)."""
    dtype, row_width = working_dtype(boxes), boxes.shape[-1]
    prepare, map_rows = dense_as(boxes, dtype), kernel("boxes.map_rows", boxes)

    def run(boxes: Array, size: Any = None) -> Array:
        sizes, one_size = NO_SIZES if size is None else _sizes("size", size, boxes, dtype)
        return map_rows(prepare(boxes), None, sizes, formula, row_width, width, one_size, _NO_NUMBERS, options)

    return run


def plan_with_anchors(
    formula: str, names: tuple[str, str], rows: Array, anchors: Array, row_width: int, width: int,
    numbers: list[float], options: list[int],
) -> Plan[Array]:  # fmt: skip
    """Plan a formula of `formula_coding.py`, from (..., K · row_width) rows and anchors to (..., K · width).

    `names` are those of the rows and of the image sizes, for errors.
    """
    dtype, (rows_name, sizes_name) = working_dtype(rows, anchors), names
    prepare_rows, prepare_anchors = dense_as(rows, dtype), dense_as(anchors, dtype)
    map_rows = kernel("boxes.map_rows", rows, anchors)
    own_axes = int(rows.ndim > 2 and anchors.ndim == rows.ndim - 1)  # anchors that all images share are read in place

    def run(rows: Array, anchors: Array, clip_to: Any = None) -> Array:
        if tuple(rows.shape)[own_axes:-1] != tuple(anchors.shape)[:-1]:
            rows, anchors = _broadcast(rows_name, rows, anchors, dtype)
        sizes, one_size = NO_SIZES if clip_to is None else _sizes(sizes_name, clip_to, rows, dtype)
        rows, anchors = prepare_rows(rows), prepare_anchors(anchors)
        return map_rows(rows, anchors, sizes, formula, row_width, width, one_size, numbers, options)

    return run


def _broadcast(rows_name: str, rows: Array, anchors: Array, dtype: str) -> tuple[Array, Array]:
    lead = broadcast_shapes(**{rows_name: tuple(rows.shape)[:-1], "anchors": tuple(anchors.shape)[:-1]})
    if anchors.ndim - 1 == len(lead) > 1 and anchors.shape[0] == 1:
        anchors = anchors[0]
    anchor_lead = lead[1:] if len(lead) > 1 and anchors.ndim <= len(lead) else lead
    return spread(rows, (*lead, rows.shape[-1]), dtype), spread(anchors, (*anchor_lead, anchors.shape[-1]), dtype)


def _sizes(name: str, size: Any, like: Array, dtype: str) -> tuple[Array, list[float]]:
    batch = like.shape[0] if like.ndim > 2 else None
    return traceable(*image_sizes(name, size, like, batch, dtype), like, 1 if batch is None else batch, dtype)
