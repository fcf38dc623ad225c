"""The usual calls, for `boxwise warmup`."""

from boxwise.geometry.overlap import MODES
from boxwise.geometry.shapes import pairing
from boxwise.ops.iou.api import iou, iou3d
from boxwise.ops.samples import Samples
from boxwise.runtime.dispatch import kernel

_LOSSES = "iou", "giou", "diou", "ciou", "probiou"


def warm_up(samples: Samples) -> None:
    for fmt in "xyxy", "obb", "quad":
        boxes = samples.boxes(fmt)
        iou(boxes, boxes, fmt=fmt)
        iou(boxes, boxes, mode="iof", fmt=fmt)
        for mode in _LOSSES if samples.dtype == "float32" and fmt != "quad" else ("iou",):
            weights, pairs = iou(boxes, boxes, mode=mode, paired=True, fmt=fmt)[:, None, None], boxes[:, None]
            if samples.dtype == "float32":  # the backward pass of `iou_loss`, with no need of PyTorch
                kernel("iou.backward.iou_gradient", boxes)(weights, pairs, pairs, *pairing(fmt, a=boxes), MODES[mode])
    iou3d(samples.boxes("box3d"), samples.boxes("box3d"))
