"""The usual calls, for `boxwise warmup`."""

import itertools

from boxwise.ops.nms.api import nms, nms_padded, soft_nms
from boxwise.ops.samples import FEW, MANY, Samples

_SOME = 3000


def warm_up(samples: Samples) -> None:
    for fmt, count in itertools.product(("xyxy", "obb", "quad"), (FEW, _SOME, MANY)):
        boxes, scores = samples.boxes(fmt, count), samples.scores(count)
        for groups in None, samples.index(count):
            nms(boxes, scores, 0.5, groups=groups, fmt=fmt)
            nms(boxes, scores, 0.5, groups=groups, max_keep=FEW, fmt=fmt)
            nms_padded(boxes[None], scores[None], 0.5, FEW, groups=None if groups is None else groups[None], fmt=fmt)
    for fmt in ("xyxy", "obb") if samples.dtype == "float32" else ():
        soft_nms(samples.boxes(fmt), samples.scores(), fmt=fmt)
