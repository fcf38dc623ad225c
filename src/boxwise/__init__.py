"""Exact, fast box operators for object detection: upright and rotated, on CPU and GPU."""

from boxwise.core.threads import get_num_threads, set_num_threads
from boxwise.ops.coding import decode, encode
from boxwise.ops.geometry import area, clip, convert, normalize_angle
from boxwise.ops.overlap import iou, iou3d

__version__ = "0.1.0"

__all__ = [
    "area",
    "clip",
    "convert",
    "decode",
    "encode",
    "get_num_threads",
    "iou",
    "iou3d",
    "normalize_angle",
    "set_num_threads",
]
