"""What the generic tests and the benchmarks know of a public function, and the inputs of its calls.

Each family's folder has a `records.py` with its `RECORDS`. `tests/calls.py` gathers them.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.inputs import scatter
from tests.references.boxes import random_boxes, stored

SIDE = 128
OBB, FIRST, LAST = {"fmt": "obb"}, {"fmt": "obb", "layout": "channels_first"}, {"fmt": "obb", "layout": "channels_last"}

near = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)


class Record(NamedTuple):
    name: str
    thorough: Callable
    """A call on `Inputs` that takes many options."""
    plain: Callable
    """A call on a `Scene` that takes few. The benchmarks time it."""
    check: Callable
    """Given the scene as NumPy arrays and the result of `plain` likewise, this holds them to a slow reference."""
    waits: bool = False
    """Whether the call waits for the GPU."""
    gradient: str | None = None
    """The field of `Inputs` by which `thorough` has a gradient."""


class Inputs(NamedTuple):
    """Boxes are `obb`, and lie on two images of 24 × 32."""

    boxes: object
    others: object
    solids: object
    anchors: object
    deltas: object
    scores: object
    index: object
    images: object


def inputs(put, count=9, seed=0):
    rng = np.random.default_rng(seed)
    boxes, others = (
        random_boxes(rng, count, span=40) * np.float32([0.5, 0.5, 0.3, 0.3, 1]) + np.float32([16, 12, 0, 0, 0])
        for _ in range(2)
    )
    deltas, scores = rng.normal(0, 0.2, (count, 6)).astype(np.float32), rng.random(count, np.float32)
    index, images = rng.integers(0, 2, count), rng.random((2, 3, 24, 32), np.float32)
    return Inputs(
        *map(put, (boxes, others, stored(boxes, "box3d"), stored(others, "xyxy"), deltas, scores, index, images))
    )


class Scene(NamedTuple):
    """Boxes are `obb`, and solids `box3d`. A batch is of one image."""

    boxes: object
    others: object
    solids: object
    deltas: object
    scores: object
    batch_boxes: object
    batch_deltas: object
    batch_scores: object
    maps: object
    picture: object
    points: object
    strides: object
    class_scores: object
    classes: object


def scene(count):
    """Making it needs only NumPy, and compiles nothing."""
    rng, boxes, others = np.random.default_rng(0), scatter(count, SIDE), scatter(count, SIDE, 1)
    solids = np.insert(boxes, [2, 4], [0, 1], 1)
    deltas, scores = rng.normal(0, 0.2, (count, 5)).astype(np.float32), rng.random(count, np.float32)
    maps, picture = rng.random((1, SIDE, SIDE, 3), np.float32), np.zeros((SIDE, SIDE, 3), np.uint8)
    head = boxes[:, :2].copy(), np.full(count, 8, np.float32), rng.random((count, 3), np.float32), np.arange(count) % 3
    return Scene(boxes, others, solids, deltas, scores, boxes[None], deltas[None], scores[None], maps, picture, *head)
