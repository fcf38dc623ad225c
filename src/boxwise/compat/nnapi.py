"""Box decoding with the signatures of Android's NNAPI of August 2018. A side counts both of its end pixels."""

from typing import Any

from boxwise.compat import _transform
from boxwise.core.arrays import Array, Kind, as_array, cast, on_host
from boxwise.core.checks import real

__all__ = ["axis_aligned_bbox_transform", "rotated_bbox_transform"]


def axis_aligned_bbox_transform(
    rois: Kind, deltas: Array, im_info: Array, weights: Any, apply_scale: bool
) -> tuple[Kind, Kind]:
    """Apply deltas to upright rois, and clip the boxes to their images.

    Args:
        rois: (R, 5) rows of the image's number, x1, y1, x2 and y2. With one image the number may be left out.
        deltas: (R, K·4) deltas, for each of K classes.
        im_info: (B, 3) rows of height, width and scale. Each roi is first divided by its image's scale.
        weights: What the deltas of x, y, w and h are divided by.
        apply_scale: Whether to multiply the results by the scale again.

    Returns:
        The (R, K·4) clipped boxes, and the int32 count of each image's rois.

    Example:
        >>> from boxwise.compat.nnapi import axis_aligned_bbox_transform
        >>> rois, deltas = np.float32([[0, 10, 10, 29, 29]]), np.float32([[0.5, 0, 0, 0]])
        >>> axis_aligned_bbox_transform(rois, deltas, np.float32([[64, 36, 1]]), (1, 1, 1, 1), True)
        (array([[20., 10., 35., 29.]], dtype=float32), array([1], dtype=int32))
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
    """Apply deltas to rotated rois, and clip the boxes that are nearly upright to their images.

    Args:
        rois: (R, 6) rows of the image's number, cx, cy, w, h and degrees. With one image the number may be left out.
        deltas: (R, K·5) deltas, for each of K classes. The fifth is in radians.
        im_info: As in `axis_aligned_bbox_transform`.
        weights: As in `axis_aligned_bbox_transform`.
        apply_scale: As in `axis_aligned_bbox_transform`.
        angle_bound_on: Whether angles wrap into the bounds, which include both ends.
        angle_bound_low: The lower bound, in degrees.
        angle_bound_high: The upper bound, a positive multiple of 180 above the lower.
        clip_angle_threshold: A box is clipped only if its angle is then less than this many degrees from 0.

    Returns:
        The (R, K·5) boxes, and the int32 count of each image's rois.

    Example:
        >>> from boxwise.compat.nnapi import rotated_bbox_transform
        >>> rois, deltas = np.float32([[0, 20, 20, 10, 4, 120]]), np.float32([[0.5, 0, 0, 0, 0]])
        >>> rotated_bbox_transform(rois, deltas, np.float32([[64, 64, 1]]), (1, 1, 1, 1), True, True, -90, 90, 1)
        (array([[ 25.,  20.,  10.,   4., -60.]], dtype=float32), array([1], dtype=int32))
    """
    bounds = _transform.angle_bounds(angle_bound_on, angle_bound_low, angle_bound_high)
    rules = _transform.Rules(1, bounds, real("clip_angle_threshold", clip_angle_threshold), android=True)
    boxes, counts = _transform.bbox_transform(rois, deltas, im_info, weights, apply_scale, 5, rules)
    return boxes, cast(counts, "int32")
