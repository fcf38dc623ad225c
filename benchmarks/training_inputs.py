"""Seeded float32 batches for label assignment: what a dense head predicts, and padded truths. They need only NumPy."""

from typing import NamedTuple

import numpy as np

STRIDES = 8, 16, 32


class Workload(NamedTuple):
    batch: int
    side: int
    """Of an image, which is square."""
    classes: int
    most: int
    """The truths of the first image."""
    longest: int
    """The longest side of a truth."""


WORKLOADS = {
    "everyday": Workload(64, 640, 80, 100, 200),
    "aerial": Workload(16, 1024, 15, 1000, 60),
    "crowded": Workload(32, 640, 60, 5000, 30),
}


class Batch(NamedTuple):
    """The arguments of `assign_simota`, in their order."""

    points: np.ndarray
    strides: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    truths: np.ndarray
    classes: np.ndarray
    valid: np.ndarray


def cell_centres(side):
    """The (A, 2) points of a square image, row by row and level by level, and their (A,) strides."""
    levels = []
    for stride in STRIDES:
        centres = np.arange(stride / 2, side, stride)
        levels.append(np.stack(np.broadcast_arrays(centres, centres[:, None], stride), 2).reshape(-1, 3))
    rows = np.concatenate(levels).astype(np.float32)
    return rows[:, :2].copy(), rows[:, 2].copy()


def as_format(boxes, fmt):
    """`obb` boxes as they are, or for `xyxy` with the same centres and sides and no turn."""
    if fmt == "obb":
        return boxes
    return np.concatenate([boxes[..., :2] - boxes[..., 2:4] / 2, boxes[..., :2] + boxes[..., 2:4] / 2], -1)


def labels(workload, fmt="obb", seed=0):
    """Truths (B, M, D), classes and `valid` (B, M). The first image has M, the others M × u³; padding is zeros."""
    rng, (batch, side, class_count, most, longest) = np.random.default_rng(seed), workload
    counts = np.r_[most, most * rng.random(batch - 1) ** 3].astype(int)
    valid = np.arange(most) < counts[:, None]
    low, high = [0, 0, 8, 8, -np.pi / 4], [side, side, longest, longest, 3 * np.pi / 4]
    truths = rng.uniform(low, high, (batch, most, 5)).astype(np.float32) * valid[..., None]
    return as_format(truths, fmt), rng.integers(0, class_count, (batch, most)) * valid, valid


def predictions(workload, fmt="obb", seed=0):
    """Points and strides; boxes on them + N(0, 4), with sides of 2 to 6 strides; and uniform scores."""
    rng, (points, strides) = np.random.default_rng(seed + 1), cell_centres(workload.side)
    shape = workload.batch, len(points)
    centres, sides = points + rng.normal(0, 4, (*shape, 2)), rng.uniform(2, 6, (*shape, 2)) * strides[:, None]
    boxes = np.concatenate([centres, sides, rng.uniform(-np.pi / 4, 3 * np.pi / 4, (*shape, 1))], 2, dtype=np.float32)
    return points, strides, as_format(boxes, fmt), rng.random((*shape, workload.classes), np.float32)


def batch(workload, fmt="obb", seed=0):
    """A whole `Batch` of a `Workload`, as `obb` or `xyxy`."""
    return Batch(*predictions(workload, fmt, seed), *labels(workload, fmt, seed))
