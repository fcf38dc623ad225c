"""Decoding."""

import numpy as np

import boxwise
from benchmarks import inputs, peers
from benchmarks.harness.rows import Row, Target, copy_of, deferred, get, put


@deferred
def _decode(name, device):
    anchors = inputs.anchors()
    deltas = np.random.default_rng(0).normal(0, 0.2, (8, *anchors.shape)).astype(np.float32)
    ours = put(deltas, device), put(anchors, device)
    return Row(
        name,
        lambda: boxwise.decode(*ours, fmt="obb"),
        lambda boxes: np.testing.assert_allclose(get(boxes), peers.eager_decode(np, deltas, anchors), atol=1e-3),
        peers.ready(peers.decode(*ours, "obb")),
        copy_of(ours[0]),
        Target(floors=1.5) if device == "cuda" else Target(speedup=3),
    )


def rows(device):
    yield _decode("decode 8 × 196,416 rotated boxes", device)
