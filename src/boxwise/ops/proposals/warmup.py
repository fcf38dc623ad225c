"""The usual calls, for `boxwise warmup`."""

from boxwise.ops.proposals.api import propose
from boxwise.ops.samples import Samples


def warm_up(samples: Samples) -> None:
    for fmt in "xyxy", "obb":
        anchors, scores = samples.boxes(fmt), samples.scores()[None]
        propose([scores] * 2, [0 * anchors[None]] * 2, [anchors] * 2, (8, 64), fmt=fmt)
