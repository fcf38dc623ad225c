"""Exact, fast box operators for object detection: upright and rotated, on CPU and GPU."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from boxwise.core.threads import get_num_threads, set_num_threads
    from boxwise.ops.assign.api import assign
    from boxwise.ops.boxes.api import area, clip, convert, normalize_angle
    from boxwise.ops.boxes.api_coding import decode, encode
    from boxwise.ops.draw.api import draw
    from boxwise.ops.flip.api import flip, random_flip
    from boxwise.ops.iou.api import iou, iou3d, iou_loss
    from boxwise.ops.nms.api import nms, nms_padded, soft_nms
    from boxwise.ops.pairs.api import overlapping_pairs
    from boxwise.ops.proposals.api import propose
    from boxwise.ops.roi.api import roi_align, roi_sample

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

_HOMES = {
    "core.threads": ("get_num_threads", "set_num_threads"),
    "ops.boxes.api_coding": ("decode", "encode"),
    "ops.draw.api": ("draw",),
    "ops.flip.api": ("flip", "random_flip"),
    "ops.boxes.api": ("area", "clip", "convert", "normalize_angle"),
    "ops.assign.api": ("assign",),
    "ops.pairs.api": ("overlapping_pairs",),
    "ops.iou.api": ("iou", "iou3d", "iou_loss"),
    "ops.proposals.api": ("propose",),
    "ops.roi.api": ("roi_align", "roi_sample"),
    "ops.nms.api": ("nms", "nms_padded", "soft_nms"),
}

if not TYPE_CHECKING:  # a checker would take any misspelt name to exist

    def __getattr__(name: str) -> object:
        """Import a function at its first use."""
        for home, names in _HOMES.items():
            if name in names:
                function = globals()[name] = getattr(import_module(f"boxwise.{home}"), name)
                return function
        hint = f"; `import boxwise.{name}` first" if name in ("compat", "labels", "nn", "scenes") else ""
        raise AttributeError(f"module 'boxwise' has no attribute {name!r}{hint}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
