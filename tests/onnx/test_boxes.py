import numpy as np

import boxwise
from tests.onnx.helpers import Exported, spoilt
from tests.references.boxes import random_boxes, stored
from tests.references.families import FAMILIES, pairs

ROWS = {
    "to quad": lambda boxes: boxwise.convert(boxes, "obb_deg", "quad"),
    "to xyxy": lambda boxes: boxwise.convert(boxes[0], "obb", "xyxy"),
    "from quad": lambda quads: boxwise.convert(quads, "quad", "obb"),
    "half precision": lambda anchors: boxwise.convert(anchors.half(), "xyxy", "xywh"),
    "clip": lambda anchors: boxwise.clip(anchors, (60, 70)),
    "clip rotated": lambda boxes, sizes: boxwise.clip(boxes, sizes, fmt="obb_deg"),
    "area": lambda quads: boxwise.area(quads),
    "normalize": lambda boxes: boxwise.normalize_angle(boxes, "oc", fmt="obb"),
    "encode": lambda boxes, anchors: boxwise.encode(boxes, anchors, fmt=("obb", "xyxy")),
    "decode for each class": lambda deltas, anchors, sizes: boxwise.decode(deltas, anchors, clip_to=sizes),
    "decode midpoints": lambda deltas, anchors: boxwise.decode(
        deltas[..., :6], anchors, coder="midpoint", fmt=("obb", "xyxy")
    ),
}


def _rows(rng, batch, count):
    boxes = random_boxes(rng, batch * count).reshape(batch, count, 5)
    return {
        "boxes": boxes,
        "quads": rng.uniform(0, 100, (count, 8)),
        "anchors": random_boxes(rng, count, "xyxy"),
        "deltas": rng.normal(0, 1, (batch, count, 8)).astype(np.float32),
        "sizes": rng.integers(20, 90, (batch, 2)),
    }


def test_row_formulas(rng):
    axes = {"boxes": (0, 1), "quads": (0,), "anchors": (0,), "deltas": (0, 1), "sizes": (0,)}
    model = Exported(ROWS, _rows(rng, 2, 7), axes, ["encode", "decode midpoints"], optimize=False)
    for batch, count in (3, 200), (1, 1), (2, 0):
        model.check(_rows(rng, batch, count))
    model.check({name: x if name == "sizes" else spoilt(rng, x) for name, x in _rows(rng, 2, 100).items()})


OVERLAPS = {
    "upright": lambda a, b: boxwise.iou(a[..., :4], b[..., :4], mode="ciou", fmt="cxcywh"),
    "rotated": lambda a, b: boxwise.iou(a, b, fmt="obb"),
    "ProbIoU": lambda a, b: boxwise.iou(a, b[0], mode="probiou", fmt="obb"),
    "quads": lambda quads: boxwise.iou(quads, quads.flip(0), mode="iof"),
    "solids": lambda solids: boxwise.iou3d(solids, solids.flip(0), mode="giou", paired=True),
}


def _overlaps(a, b, batch=1):
    a, b = (np.float32(each).reshape(batch, len(each) // batch, 5) for each in (a, b))
    return {"a": a, "b": b, "quads": stored(a[0], "quad"), "solids": stored(a[0], "box3d")}


def test_overlaps(rng):
    def scattered(batch, rows, columns):
        return _overlaps(random_boxes(rng, batch * rows), random_boxes(rng, batch * columns), batch)

    axes = {"a": (0, 1), "b": (0, 1), "quads": (0,), "solids": (0,)}
    model = Exported(OVERLAPS, scattered(2, 5, 7), axes, ["upright"], optimize=False)
    assert 0.05 < (model.check(scattered(3, 40, 50))["rotated"][0] > 0).mean() < 0.95
    for sizes in (1, 1, 1), (2, 0, 3), (2, 3, 0):
        model.check(scattered(*sizes))
    model.check({name: spoilt(rng, x) for name, x in scattered(2, 40, 30).items()})
    for family in FAMILIES:
        model.check(_overlaps(*pairs(family, 30)))
