"""Box decoding with the signatures of Android's NNAPI of August 2018. A side counts both of its end pixels."""

from typing import Any

from boxwise.compat import _transform
from boxwise.core.arrays import Array, Kind, as_array, cast, on_host
from boxwise.core.checks import real

__all__ = ["axis_aligned_bbox_transform", "rotated_bbox_transform"]


def axis_aligned_bbox_transform(
    rois: Kind, deltas: Array, im_info: Array, weights: Any, apply_scale: bool
) -> tuple[Kind, Kind]:
    """Apply deltas (R, K·4) to rois (R, 5): image number, x1, y1, x2, y2. With one image the number may be left out.

    `im_info` is (B, 3): height, width and scale. Returns the clipped boxes (R, K·4), and the int32 count of each
    image's rois.
    """
    rules = _transform.Rules(extra=1, android=True)
    boxes, counts = _transform.bbox_transform(rois, deltas, im_info, weights, apply_scale, 4, rules)
    corners = as_array("rois", rois)[:, -4:]
    if on_host(corners) and (inverted := (corners[:, :2] >= corners[:, 2:]).any(1)).any():
        raise ValueError(f"rois must have x1 < x2 and y1 < y2, got {corners[inverted][0].tolist()}")
    return boxes, cast(counts, "int32")


def rotated_bbox_transform(
    rois: Kind, deltas: Array, im_info: Array, weights: Any, apply_scale: bool,
    angle_bound_on: bool, angle_bound_low: float, angle_bound_high: float, clip_angle_threshold: float,
) -> tuple[Kind, Kind]:  # fmt: skip
    """`axis_aligned_bbox_transform` for boxes of cx, cy, w, h and degrees; the fifth delta is in radians.

    Angles wrap into the closed bounds. A box is clipped only if its angle is then below `clip_angle_threshold`.
    """
    bounds = _transform.angle_bounds(angle_bound_on, angle_bound_low, angle_bound_high)
    rules = _transform.Rules(1, bounds, real("clip_angle_threshold", clip_angle_threshold), android=True)
    boxes, counts = _transform.bbox_transform(rois, deltas, im_info, weights, apply_scale, 5, rules)
    return boxes, cast(counts, "int32")
