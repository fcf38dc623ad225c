"""The usual calls, for `boxwise warmup`."""

from boxwise.ops.assign.api import assign
from boxwise.ops.samples import Samples


def warm_up(samples: Samples) -> None:
    for fmt, _, boxes in samples.sets():
        for low_quality in None, 0.0:
            assign(boxes, boxes, low=0.3, high=0.7, low_quality=low_quality, fmt=fmt)
