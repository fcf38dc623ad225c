"""The boxes of a warp: their checks and types, and the kernel that moves them."""

from __future__ import annotations

from boxwise.core.arrays import Array, cast, dense_as, indices_as, result_dtype, stored_dtype, working_dtype
from boxwise.core.formats import format_of
from boxwise.core.images import boxes_an_image
from boxwise.ops.warp.api_images import Batch
from boxwise.runtime.declare import Plan
from boxwise.runtime.dispatch import kernel


def plan_boxes(
    boxes: Array, index: Array, matrices: Array, fmt: str | None, inverse: bool = False, measured: bool = True
) -> Plan[tuple[Array, Array]]:
    """The plan gives the boxes, and their visible shares if those are `measured`."""
    if boxes is None:
        if index is not None:
            raise ValueError("index must be None when there are no boxes")
        return lambda boxes, index, matrices, batch: (None, None)
    code, working = format_of("boxes", boxes, fmt), working_dtype(boxes)
    stored, shares = stored_dtype(boxes), result_dtype(boxes)
    prepare_boxes, prepare_index = dense_as(boxes, working), indices_as("index", index)
    transform_boxes = kernel("warp.transform_boxes", boxes, matrices)

    def run(boxes: Array, index: Array, matrices: Array, batch: Batch) -> tuple[Array, Array]:
        _, length, sizes, size, output = batch
        count = boxes_an_image(boxes, index, length)
        rows, visible = transform_boxes(
            prepare_boxes(boxes), prepare_index(index), matrices, sizes, size, output,
            count, length, inverse, measured, code,
        )  # fmt: skip
        if stored != working or shares != working:
            rows, visible = cast(rows, stored), cast(visible, shares)
        return rows, visible if measured else None

    return run
