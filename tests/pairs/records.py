import boxwise
from tests.iou.reference import matrix
from tests.records import OBB, Record, near


def _check(x, found):
    overlaps = matrix(x.boxes, x.others, "obb")
    near(found.values, overlaps[overlaps > 0])


RECORDS = [
    Record(
        "overlapping_pairs",
        thorough=lambda x: boxwise.overlapping_pairs(x.boxes, x.others, **OBB),
        plain=lambda x: boxwise.overlapping_pairs(x.boxes, x.others, fmt="obb"),
        check=_check,
        waits=True,
    ),
]
