"""Rotated overlap with the signature of RRPN for TensorFlow."""

import boxwise
from boxwise.compat._common import rows
from boxwise.core.arrays import Array, Kind, as_arrays, cast
from boxwise.core.checks import whole

__all__ = ["rbbx_overlaps"]


def rbbx_overlaps(boxes: Kind, query_boxes: Array, device_id: int = 0) -> Kind:
    """Measure the IoU of each rotated box of one set with each of another.

    Args:
        boxes: (N, 5) boxes: cx, cy, w, h and degrees, clockwise on screen.
        query_boxes: (K, 5) likewise.
        device_id: Selects nothing, since the work is done where the arrays are.

    Returns:
        The (N, K) IoU, in float32.

    Example:
        >>> from boxwise.compat.rrpn import rbbx_overlaps
        >>> rbbx_overlaps(np.float32([[0, 0, 4, 2, 0]]), np.float32([[0, 0, 2, 2, 90]]))
        array([[0.5]], dtype=float32)
    """
    boxes, query_boxes = as_arrays(boxes=boxes, query_boxes=query_boxes)
    whole("device_id", device_id)
    overlaps = boxwise.iou(rows("boxes", boxes, 5), rows("query_boxes", query_boxes, 5), fmt="obb_deg")
    return cast(overlaps, "float32")
