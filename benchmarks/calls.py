"""One plain call of each public function, on rotated boxes. Making its input needs only NumPy, and compiles nothing."""

from typing import NamedTuple

import numpy as np

import boxwise
from benchmarks import inputs
from benchmarks.inputs import RED, THRESHOLD

SIDE = 128


class Given(NamedTuple):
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


def given(count):
    rng, boxes, others = np.random.default_rng(0), inputs.scatter(count, SIDE), inputs.scatter(count, SIDE, 1)
    solids = np.insert(boxes, [2, 4], [0, 1], 1)
    deltas, scores = rng.normal(0, 0.2, (count, 5)).astype(np.float32), rng.random(count, np.float32)
    maps, picture = rng.random((1, SIDE, SIDE, 3), np.float32), np.zeros((SIDE, SIDE, 3), np.uint8)
    return Given(boxes, others, solids, deltas, scores, boxes[None], deltas[None], scores[None], maps, picture)


CALLS = {
    "convert": lambda x: boxwise.convert(x.boxes, "obb", "quad"),
    "area": lambda x: boxwise.area(x.boxes, fmt="obb"),
    "clip": lambda x: boxwise.clip(x.boxes, (SIDE, SIDE), fmt="obb"),
    "normalize_angle": lambda x: boxwise.normalize_angle(x.boxes, "le90", fmt="obb"),
    "iou": lambda x: boxwise.iou(x.boxes, x.others, fmt="obb"),
    "iou3d": lambda x: boxwise.iou3d(x.solids, x.solids),
    "iou_loss": lambda x: boxwise.iou_loss(x.boxes, x.others, fmt="obb"),
    "overlapping_pairs": lambda x: boxwise.overlapping_pairs(x.boxes, x.others, fmt="obb"),
    "assign": lambda x: boxwise.assign(x.boxes, x.others, low=0.3, high=0.7, fmt="obb"),
    "nms": lambda x: boxwise.nms(x.boxes, x.scores, THRESHOLD, fmt="obb"),
    "nms_padded": lambda x: boxwise.nms_padded(x.batch_boxes, x.batch_scores, THRESHOLD, 10, fmt="obb"),
    "soft_nms": lambda x: boxwise.soft_nms(x.boxes, x.scores, fmt="obb"),
    "encode": lambda x: boxwise.encode(x.boxes, x.others, fmt="obb"),
    "decode": lambda x: boxwise.decode(x.deltas, x.boxes, fmt="obb"),
    "propose": lambda x: boxwise.propose(x.batch_scores, x.batch_deltas, x.boxes, (SIDE, SIDE), max_keep=10, fmt="obb"),
    "roi_sample": lambda x: boxwise.roi_sample(x.maps, x.boxes, None, 2, layout="channels_last", fmt="obb"),
    "roi_align": lambda x: boxwise.roi_align(
        x.maps, x.boxes, None, 2, sampling_ratio=2, layout="channels_last", fmt="obb"
    ),
    "flip": lambda x: boxwise.flip(None, x.boxes, sizes=(SIDE, SIDE), fmt="obb"),
    "random_flip": lambda x: boxwise.random_flip(None, x.boxes, sizes=(SIDE, SIDE), fmt="obb"),
    "draw": lambda x: boxwise.draw(x.picture, x.boxes, colors=RED, layout="channels_last", fmt="obb"),
}
