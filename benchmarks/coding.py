"""Decoding."""

import math

import numpy as np
import torch

import boxwise
from benchmarks import inputs
from benchmarks.harness import Row, Target, get, put


def _eager(xp, deltas, anchors):
    centres = anchors[..., :2] + anchors[..., 2:4] * deltas[..., :2]
    sides = anchors[..., 2:4] * xp.exp(deltas[..., 2:4].clip(max=math.log(62.5)))
    angles = (anchors[..., 4:] + deltas[..., 4:] + math.pi / 2) % math.pi - math.pi / 2
    return xp.concatenate([centres, sides, angles], -1)


def _decode(name, deltas, anchors, device, target):
    ours = put(deltas, device), put(anchors, device)
    tensors = [torch.as_tensor(array) for array in ours]
    return Row(
        f"decode {name} rotated boxes",
        lambda: boxwise.decode(*ours, fmt="obb"),
        lambda boxes: np.testing.assert_allclose(get(boxes), _eager(np, deltas, anchors), atol=1e-3),
        {
            "eager PyTorch": lambda: _eager(torch, *tensors),
            "NumPy": (lambda: _eager(np, deltas, anchors)) if device == "cpu" else None,
        },
        ours[0].copy if device == "cpu" else ours[0].clone,
        target,
    )


def rows(device):
    anchors = inputs.anchors()
    deltas = np.random.default_rng(0).normal(0, 0.2, (8, *anchors.shape)).astype(np.float32)
    yield _decode("8 × 196,416", deltas, anchors, device, Target(floors=1.5) if device == "cuda" else Target(speedup=3))
    if device == "cpu":
        yield _decode("10", deltas[0, :10], anchors[:10], device, Target(micros=15))
