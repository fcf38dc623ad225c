"""The usual calls, for `boxwise warmup`."""

from boxwise.ops.pairs.api import overlapping_pairs
from boxwise.ops.samples import Samples


def warm_up(samples: Samples) -> None:
    for fmt, _, boxes in samples.sets():
        overlapping_pairs(boxes, boxes, fmt=fmt)
