"""The usual calls, for `boxwise warmup`."""

import numpy as np

from boxwise.ops.matching.api import assign_hungarian, linear_assignment
from boxwise.ops.samples import FEW, Samples

_QUERIES = (FEW, 100, 300, 900)  # a GPU has a solver for each


def warm_up(samples: Samples) -> None:
    classes, valid = samples.index(), samples.put(np.ones(FEW), "bool")
    for queries in _QUERIES:
        for mask in None, valid:
            linear_assignment(samples.put(np.zeros((queries, FEW))), valid=mask)
    linear_assignment(samples.put(np.zeros((100, 100))))  # so many truths take one more launch
    for fmt, like in ("cxcywh", "xyxy"), ("obb", "obb"):
        boxes = samples.boxes(like)
        assign_hungarian(boxes, samples.scores()[:, None], boxes, classes, valid=valid, logits=True, fmt=fmt)
