"""The usual calls, for `boxwise warmup`."""

import numpy as np

from boxwise.ops.multiclass.api import multiclass_nms
from boxwise.ops.samples import FEW, MANY, Samples

_HEADS = ("xyxy", "iou", "greedy"), ("obb", "iou", "greedy"), ("obb", "probiou", "fast")


def warm_up(samples: Samples) -> None:
    for fmt, mode, method in _HEADS if samples.dtype == "float32" else ():
        for count, multi_label in (FEW, False), (MANY, True):
            boxes, scores = samples.boxes(fmt, count)[None], samples.put(np.zeros((1, 2, count))).swapaxes(1, 2)
            multiclass_nms(boxes, scores, multi_label=multi_label, mode=mode, method=method, fmt=fmt)
