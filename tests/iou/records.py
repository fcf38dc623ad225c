import boxwise
from tests.iou.reference import matrix
from tests.records import OBB, Record, near

RECORDS = [
    Record(
        "iou",
        thorough=lambda x: boxwise.iou(x.boxes, x.others[1:], **OBB),
        plain=lambda x: boxwise.iou(x.boxes, x.others, fmt="obb"),
        check=lambda x, found: near(found, matrix(x.boxes, x.others, "obb")),
        gradient="boxes",
    ),
    Record(
        "iou3d",
        thorough=lambda x: boxwise.iou3d(x.solids[1:], x.solids[:-1], paired=True),
        plain=lambda x: boxwise.iou3d(x.solids, x.solids),
        check=lambda x, found: near(found, matrix(x.boxes, x.boxes, "obb")),
        gradient="solids",
    ),
    Record(
        "iou_loss",
        thorough=lambda x: boxwise.iou_loss(x.boxes, x.others, weight=x.scores, **OBB),
        plain=lambda x: boxwise.iou_loss(x.boxes, x.others, fmt="obb"),
        check=lambda x, found: near(found, 1 - matrix(x.boxes, x.others, "obb").diagonal().mean()),
        gradient="boxes",
    ),
]
