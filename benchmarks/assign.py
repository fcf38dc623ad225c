"""Anchors to truths."""

import numpy as np

import boxwise
from benchmarks import inputs, peers
from benchmarks.harness.rows import Row, deferred, get, put


@deferred
def _assign(name, device, fmt):
    anchors, truths = (put(inputs.as_format(x, fmt), device) for x in (inputs.anchors(), inputs.scatter(200, 1024)))
    others = peers.ready(peers.assign(anchors, truths, fmt))
    return Row(
        name,
        lambda: boxwise.assign(anchors, truths, low=0.3, high=0.7, low_quality=0.0, fmt=fmt),
        lambda result: np.testing.assert_array_equal(get(result.matches), get(others["iou + Matcher"]())),
        others,
    )


def rows(device):
    for fmt in "obb", "xyxy":
        yield _assign(f"{inputs.KINDS[fmt]} assign, anchors to 200", device, fmt)
