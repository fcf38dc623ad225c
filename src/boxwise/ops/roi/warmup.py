"""The usual calls, for `boxwise warmup`."""

import itertools
from typing import Any

import numpy as np

from boxwise.ops.roi.api import roi_align, roi_sample
from boxwise.ops.samples import FEW, Samples

_BOXES = 512


def warm_up(samples: Samples) -> None:
    for fmt in "xyxy", "obb":
        boxes, index = samples.boxes(fmt, _BOXES), samples.index(_BOXES)
        for layout, images in samples.images(samples.dtype):
            roi_sample(images, boxes, index, 2, return_mask=True, layout=layout, fmt=fmt)
            roi_sample(images, boxes, None, 2, padding="zero", layout=layout, fmt=fmt)
        for layout, images in samples.images("uint8"):
            roi_sample(images, boxes, index, 2, interpolation="nearest", layout=layout, fmt=fmt)
        for levels, count, ratio in itertools.product((1, 4), (FEW, _BOXES), (0, 2)):
            maps = [samples.put(np.zeros((1, 256, 64 >> level, 64 >> level))) for level in range(levels)]
            options: dict[str, Any] = {"scale": [2.0**-level for level in range(levels)], "sampling_ratio": ratio}
            if samples.device != "cpu":
                maps = [each.requires_grad_() for each in maps]
            pooled = roi_align(maps, boxes[:count], index[:count], 7, layout="channels_first", fmt=fmt, **options)
            if samples.device != "cpu":
                pooled.backward(pooled.detach())
