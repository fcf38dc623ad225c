"""Exact, fast box operators for object detection: upright and rotated, on CPU and GPU."""

from boxwise.core.threads import get_num_threads, set_num_threads
from boxwise.ops.coding import decode, encode
from boxwise.ops.draw import draw
from boxwise.ops.flip import flip, random_flip
from boxwise.ops.geometry import area, clip, convert, normalize_angle
from boxwise.ops.match import assign, overlapping_pairs
from boxwise.ops.overlap import iou, iou3d, iou_loss
from boxwise.ops.propose import propose
from boxwise.ops.roi import roi_align, roi_sample
from boxwise.ops.suppress import nms, nms_padded, soft_nms

__version__ = "0.1.0"

__all__ = [
    "area",
    "assign",
    "clip",
    "convert",
    "decode",
    "draw",
    "encode",
    "flip",
    "get_num_threads",
    "iou",
    "iou3d",
    "iou_loss",
    "nms",
    "nms_padded",
    "normalize_angle",
    "overlapping_pairs",
    "propose",
    "random_flip",
    "roi_align",
    "roi_sample",
    "set_num_threads",
    "soft_nms",
]
