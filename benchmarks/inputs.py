"""Seeded float32 workloads. Rotated boxes are in the format `obb`."""

import math
import os
from pathlib import Path

import numpy as np

import boxwise

KINDS = {"obb": "rotated", "xyxy": "upright", "quad": "quad"}
THRESHOLD = 0.3  # of suppression
RED = (255, 0, 0)


def scatter(count, span, seed=0):
    """Centres uniform in [0, span]², sides in [10, 100], any angle."""
    low, high = [0, 0, 10, 10, -np.pi], [span, span, 100, 100, np.pi]
    return np.random.default_rng(seed).uniform(low, high, (count, 5)).astype(np.float32)


def mixed_sizes(count, span, seed=0):
    """`scatter` with sides from 2 to 2,000, uniform in their logarithm."""
    rng, boxes = np.random.default_rng(seed + 1), scatter(count, span, seed)
    boxes[:, 2:4] = np.exp(rng.uniform(np.log(2), np.log(2000), (count, 2)))
    return boxes


def clusters(count, span, seed=0):
    """Twenty jittered copies of each box of a `scatter`, and uniform scores."""
    rng = np.random.default_rng(seed + 1)
    boxes = np.repeat(scatter(-(-count // 20), span, seed), 20, axis=0)[:count]
    boxes[:, :2] += rng.normal(0, 4, (count, 2))
    boxes[:, 2:4] *= np.exp(rng.normal(0, 0.1, (count, 2)))
    boxes[:, 4] += rng.normal(0, 0.1, count)
    return boxes, rng.random(count, np.float32)


def coincident(count):
    return np.repeat(scatter(1, 1024), count, 0)


def all_kept(count):
    """A grid of boxes that touch their neighbours, with an IoU below 0.2."""
    boxes, across = scatter(count, 1), math.isqrt(count - 1) + 1
    boxes[:, 1], boxes[:, 0] = np.multiply(np.divmod(np.arange(count), across), 38)
    boxes[:, 2:4] = 40, 30
    return boxes


def tiled(boxes, count):
    """The first `count` boxes of a square mosaic of one scene."""
    copies = -(-count // len(boxes))
    shifts = np.zeros((copies, 1, 5), np.float32)
    shifts[:, 0, 1], shifts[:, 0, 0] = np.divmod(np.arange(copies), math.isqrt(copies - 1) + 1)
    return (boxes[:count] + shifts * np.ceil(boxes[:, :2].max())).reshape(-1, 5)[:count]


def anchors():
    """The 196,416 RetinaNet anchors of a 1024² image, in their natural order."""
    shapes = [(2 ** (k / 3) / ratio**0.5, 2 ** (k / 3) * ratio**0.5) for ratio in (0.5, 1, 2) for k in range(3)]
    levels = []
    for stride in (8, 16, 32, 64, 128):
        centres = np.arange(stride / 2, 1024, stride)
        level = np.zeros((len(centres), len(centres), 9, 5), np.float32)
        level[..., 0], level[..., 1] = centres[:, None], centres[:, None, None]
        level[..., 2:4] = 4 * stride * np.array(shapes)
        levels.append(level.reshape(-1, 5))
    return np.concatenate(levels)


def harbour():
    """The labelled boxes of DOTA's P0706, or None unless BOXWISE_TEST_DATA names the folder above data/."""
    path = Path(os.environ.get("BOXWISE_TEST_DATA", ""), "data", "dota", "P0706.txt")
    if not path.is_file():
        return None
    return boxwise.convert(np.loadtxt(path, np.float32, skiprows=2, usecols=range(8)), "quad", "obb")


def upright(boxes):
    """The same centres and sides with no turn, as `xyxy`."""
    return boxwise.convert(boxes[..., :4], "cxcywh", "xyxy")


def as_format(boxes, fmt):
    """The boxes as one of `KINDS`."""
    if fmt == "quad":
        return boxwise.convert(boxes, "obb", "quad")
    return upright(boxes) if fmt == "xyxy" else boxes


def in_degrees(boxes):
    return boxwise.convert(boxes, "obb", "obb_deg")
