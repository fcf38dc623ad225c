"""The detection operators of `mmcv.ops`, version 2. Rotated boxes are cx, cy, w, h and radians."""

from boxwise.compat.mmcv._attention import MultiScaleDeformableAttnFunction, ms_deform_attn
from boxwise.compat.mmcv._deform_conv import deform_conv2d, modulated_deform_conv2d
from boxwise.compat.mmcv._focal_loss import sigmoid_focal_loss
from boxwise.compat.mmcv._iou import (
    bbox_overlaps,
    box_iou_quadri,
    box_iou_rotated,
    diff_iou_rotated_2d,
    diff_iou_rotated_3d,
)
from boxwise.compat.mmcv._lidar import (
    boxes_iou3d,
    boxes_overlap_bev,
    nms3d,
    nms3d_normal,
    points_in_boxes_all,
    points_in_boxes_cpu,
    points_in_boxes_part,
)
from boxwise.compat.mmcv._nms import batched_nms, nms, nms_match, nms_quadri, nms_rotated, soft_nms
from boxwise.compat.mmcv._point_sets import (
    chamfer_distance,
    convex_giou,
    convex_iou,
    min_area_polygons,
    points_in_polygons,
)
from boxwise.compat.mmcv._roi_align import (
    RiRoIAlignRotated,
    RoIAlign,
    RoIAlignRotated,
    riroi_align_rotated,
    roi_align,
    roi_align_rotated,
)
from boxwise.compat.mmcv._roi_pool import RoIPool, roi_pool
from boxwise.compat.mmcv._rotated_features import active_rotated_filter, rotated_feature_align

__all__ = [
    "MultiScaleDeformableAttnFunction",
    "RiRoIAlignRotated",
    "RoIAlign",
    "RoIAlignRotated",
    "RoIPool",
    "active_rotated_filter",
    "batched_nms",
    "bbox_overlaps",
    "box_iou_quadri",
    "box_iou_rotated",
    "boxes_iou3d",
    "boxes_overlap_bev",
    "chamfer_distance",
    "convex_giou",
    "convex_iou",
    "deform_conv2d",
    "diff_iou_rotated_2d",
    "diff_iou_rotated_3d",
    "min_area_polygons",
    "modulated_deform_conv2d",
    "ms_deform_attn",
    "nms",
    "nms3d",
    "nms3d_normal",
    "nms_match",
    "nms_quadri",
    "nms_rotated",
    "points_in_boxes_all",
    "points_in_boxes_cpu",
    "points_in_boxes_part",
    "points_in_polygons",
    "riroi_align_rotated",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
    "rotated_feature_align",
    "sigmoid_focal_loss",
    "soft_nms",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # a pickle stores this, so it must be the public name
