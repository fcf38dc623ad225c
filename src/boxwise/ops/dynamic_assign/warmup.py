"""The usual calls, for `boxwise warmup`."""

import numpy as np

from boxwise.ops.dynamic_assign.api import assign_simota, assign_task_aligned
from boxwise.ops.samples import FEW, MANY, Samples

_TRUTHS = 100


def warm_up(samples: Samples) -> None:
    points, strides = samples.put(np.ones((FEW, 2))), samples.put(np.ones(FEW))
    scores, classes, valid = samples.scores()[:, None], samples.index(), samples.put(np.ones(FEW), "bool")
    for fmt, mode, outline in ("xyxy", "ciou", "outside"), ("obb", "probiou", "inside"):
        given = samples.boxes(fmt), scores, samples.boxes(fmt), classes
        assign_task_aligned(points, *given, valid=valid, mode=mode, outline=outline, fmt=fmt)
        assign_simota(points, strides, *given, valid=valid, logits=True, fmt=fmt)
    if samples.device == "cpu":  # a large call first asks whether its points are shuffled
        head = samples.put(np.zeros((MANY, 2))), samples.boxes("xyxy", MANY), samples.scores(MANY)[:, None]
        assign_task_aligned(*head, samples.boxes("xyxy", _TRUTHS), samples.index(_TRUTHS) - 1)
