import numpy as np

import boxwise
from tests.boxes import reference
from tests.records import OBB, SIDE, Record, near
from tests.references.boxes import all_corners, assert_same_rectangles


def _check_clip(x, found):
    turned = (abs(x.boxes[:, 4]) > 0.02) & (abs(x.boxes[:, 4]) < np.pi - 0.02)
    near(found[turned], x.boxes[turned])


def _rows(function, rows, anchors):
    return np.array([function(*pair) for pair in zip(rows, anchors, strict=True)])[:, :4]


RECORDS = [
    Record(
        "convert",
        thorough=lambda x: boxwise.convert(x.boxes, "obb", "quad"),
        plain=lambda x: boxwise.convert(x.boxes, "obb", "quad"),
        check=lambda x, found: near(found, all_corners(x.boxes, "obb").reshape(-1, 8)),
        gradient="boxes",
    ),
    Record(
        "area",
        thorough=lambda x: boxwise.area(x.anchors),
        plain=lambda x: boxwise.area(x.boxes, fmt="obb"),
        check=lambda x, found: near(found, x.boxes[:, 2] * x.boxes[:, 3]),
        gradient="anchors",
    ),
    Record(
        "clip",
        thorough=lambda x: boxwise.clip(x.anchors[None], [(20, 25)]),
        plain=lambda x: boxwise.clip(x.boxes, (SIDE, SIDE), fmt="obb"),
        check=_check_clip,
        gradient="anchors",
    ),
    Record(
        "normalize_angle",
        thorough=lambda x: boxwise.normalize_angle(x.boxes, "le90", **OBB),
        plain=lambda x: boxwise.normalize_angle(x.boxes, "le90", fmt="obb"),
        check=lambda x, found: assert_same_rectangles(found, "obb", x.boxes, "obb", 1e-3),
    ),
    Record(
        "encode",
        thorough=lambda x: boxwise.encode(x.boxes, x.others, weights=(10, 10, 5, 5, 1), **OBB),
        plain=lambda x: boxwise.encode(x.boxes, x.others, fmt="obb"),
        check=lambda x, found: near(found[:, :4], _rows(reference.encode, x.boxes, x.others)),
        gradient="others",
    ),
    Record(
        "decode",
        thorough=lambda x: boxwise.decode(x.deltas, x.anchors, coder="midpoint", clip_to=(24, 32), **OBB),
        plain=lambda x: boxwise.decode(x.deltas, x.boxes, fmt="obb"),
        check=lambda x, found: near(found[:, :4], _rows(reference.decode, x.deltas, x.boxes)),
        gradient="deltas",
    ),
]
