"""The rotated overlap of `kitti_object_eval_python`, which OpenPCDet and MMDetection3D each have a copy of."""

import boxwise
from boxwise.compat._common import rows
from boxwise.core.arrays import Array, Kind, as_arrays, cast, dense, detached
from boxwise.core.checks import whole

__all__ = ["rotate_iou_gpu_eval"]

_CRITERIA = {-1: "iou", 0: "iof", 1: "iof"}


def rotate_iou_gpu_eval(boxes: Kind, query_boxes: Array, criterion: int = -1, device_id: int = 0) -> Kind:
    """Measure the overlap of each rotated box with each of the queries.

    Args:
        boxes: (N, 5) `obb_ccw` boxes: cx, cy, w, h and radians, where the w side points along (cos a, −sin a).
        query_boxes: (K, 5) likewise.
        criterion: What divides the shared area: -1 the union, 0 the query's area, 1 the box's, and 2 or more nothing.
        device_id: Selects nothing, since the work is done where the arrays are.

    Returns:
        The (N, K) overlaps, in float32.

    Example:
        >>> from boxwise.compat.kitti import rotate_iou_gpu_eval
        >>> rotate_iou_gpu_eval(np.array([[0.0, 0, 4, 2, 0]]), np.array([[2.0, 0, 2, 2, 0]]), criterion=0)
        array([[0.5]], dtype=float32)
    """
    boxes, query_boxes = as_arrays(boxes=boxes, query_boxes=query_boxes)
    a, b = detached(rows("boxes", boxes, 5)), detached(rows("query_boxes", query_boxes, 5))
    mode = _CRITERIA.get(whole("criterion", criterion, -1), "intersection")
    whole("device_id", device_id)
    if criterion == 0:
        return dense(boxwise.iou(b, a, mode=mode, fmt="obb_ccw").T, "float32")
    return cast(boxwise.iou(a, b, mode=mode, fmt="obb_ccw"), "float32")
