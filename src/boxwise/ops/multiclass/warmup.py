"""The usual calls, for `boxwise warmup`."""

import numpy as np

from boxwise.ops.multiclass.api import multiclass_nms
from boxwise.ops.samples import FEW, Samples

_HEADS = ("xyxy", "iou", "greedy"), ("obb", "iou", "greedy"), ("obb", "probiou", "fast")


def warm_up(samples: Samples) -> None:
    scores = samples.put(np.full((1, 2, FEW), 0.5)).swapaxes(1, 2)
    for fmt, mode, method in _HEADS if samples.dtype == "float32" else ():
        for multi_label in False, True:
            multiclass_nms(samples.boxes(fmt)[None], scores, multi_label=multi_label, mode=mode, method=method, fmt=fmt)
