"""Rotated overlap with the signature of RRPN for TensorFlow."""

import boxwise
from boxwise.compat._common import rows
from boxwise.core.arrays import Array, Kind, as_arrays, cast
from boxwise.core.checks import whole

__all__ = ["rbbx_overlaps"]


def rbbx_overlaps(boxes: Kind, query_boxes: Array, device_id: int = 0) -> Kind:
    """Return the float32 IoU (N, K) of boxes (N, 5) and (K, 5): cx, cy, w, h and degrees, clockwise on screen.

    The work is done where the arrays are, so `device_id` selects nothing.
    """
    boxes, query_boxes = as_arrays(boxes=boxes, query_boxes=query_boxes)
    whole("device_id", device_id)
    overlaps = boxwise.iou(rows("boxes", boxes, 5), rows("query_boxes", query_boxes, 5), fmt="obb_deg")
    return cast(overlaps, "float32")
