"""One typical call of each public function, for the tests that hold for them all."""

from typing import NamedTuple

import numpy as np
import torch

import boxwise
from tests.references.boxes import random_boxes, stored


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


OBB, FIRST = {"fmt": "obb"}, {"fmt": "obb", "layout": "channels_first"}

NEVER_WAIT = {
    "convert": lambda x: boxwise.convert(x.boxes, "obb", "quad"),
    "area": lambda x: boxwise.area(x.anchors),
    "clip": lambda x: boxwise.clip(x.anchors[None], [(20, 25)]),
    "normalize_angle": lambda x: boxwise.normalize_angle(x.boxes, "le90", **OBB),
    "iou": lambda x: boxwise.iou(x.boxes, x.others[1:], **OBB),
    "iou3d": lambda x: boxwise.iou3d(x.solids[1:], x.solids[:-1], paired=True),
    "iou_loss": lambda x: boxwise.iou_loss(x.boxes, x.others, weight=x.scores, **OBB),
    "assign": lambda x: boxwise.assign(x.boxes, x.others[:3], low=0.1, high=0.3, low_quality=0.0, **OBB),
    "nms_padded": lambda x: boxwise.nms_padded(x.boxes[None], x.scores[None], 0.1, 6, **OBB),
    "encode": lambda x: boxwise.encode(x.boxes, x.others, weights=(10, 10, 5, 5, 1), **OBB),
    "decode": lambda x: boxwise.decode(x.deltas, x.anchors, coder="midpoint", clip_to=(24, 32), **OBB),
    "propose": lambda x: boxwise.propose(
        [x.scores[None, :4], x.scores[None, 4:]],
        [x.deltas[None, :4], x.deltas[None, 4:]],
        [x.anchors[:4], x.anchors[4:]],
        (24, 32),
        pre_nms=3,
        max_keep=5,
        coder="midpoint",
        **OBB,
    ),
    "roi_sample": lambda x: boxwise.roi_sample(
        x.images, x.boxes, x.index, (2, 3), return_mask=True, deterministic=True, **FIRST
    ),
    "roi_align": lambda x: boxwise.roi_align(
        [x.images, x.images[..., ::2, ::2]],
        x.boxes,
        x.index,
        2,
        scale=[1, 0.5],
        canonical_size=100,
        deterministic=True,
        **FIRST,
    ),
    "flip": lambda x: boxwise.flip(
        x.images, x.boxes, x.index, which=[True, False], sizes=[(20, 30), (24, 32)], **FIRST
    ),
    "random_flip": lambda x: boxwise.random_flip(x.images, x.boxes, x.index, p=1.0, **FIRST),
    "draw": lambda x: boxwise.draw(x.images, x.boxes, x.index, colors="red", fill=0.5, **FIRST),
}
CALLS = NEVER_WAIT | {
    "overlapping_pairs": lambda x: boxwise.overlapping_pairs(x.boxes, x.others, **OBB),
    "nms": lambda x: boxwise.nms(x.boxes, x.scores, 0.1, groups=x.index, max_keep=7, **OBB),
    "soft_nms": lambda x: boxwise.soft_nms(x.boxes, x.scores, max_keep=3, **OBB),
}

DIFFERENTIABLE = {
    "convert": "boxes", "area": "anchors", "clip": "anchors", "iou": "boxes", "iou3d": "solids", "iou_loss": "boxes",
    "encode": "others", "decode": "deltas", "roi_sample": "images", "roi_align": "images", "flip": "images",
}  # fmt: skip


def parts(result):
    return list(result) if isinstance(result, (tuple, list)) else [result]


def assert_same(result, expected):
    for part, wanted in zip(parts(result), parts(expected), strict=True):
        torch.testing.assert_close(torch.as_tensor(part), torch.as_tensor(wanted), check_device=False)
