"""The pairs that overlap."""

import numpy as np

import boxwise
from benchmarks import inputs
from benchmarks.harness.rows import Row, deferred, get, put


@deferred
def _pairs(name, device, count, span):
    a, b = put(inputs.scatter(count, span), device), put(inputs.scatter(count, span, 1), device)

    def check(pairs):
        expected = get(boxwise.iou(a[:100], b, fmt="obb"))
        np.testing.assert_array_equal(get(pairs.values[pairs.rows < 100]), expected[expected > 0])

    return Row(name, lambda: boxwise.overlapping_pairs(a, b, fmt="obb"), check)


def rows(device):
    yield _pairs("rotated overlapping_pairs, scatter(100000, 16000)²", device, 100_000, 16_000)
