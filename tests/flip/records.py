import numpy as np

import boxwise
from tests.records import FIRST, SIDE, Record, near


def _check(x, found):
    near(found.boxes[:, 0], np.where(getattr(found, "which", True), SIDE - x.boxes[:, 0], x.boxes[:, 0]))


RECORDS = [
    Record(
        "flip",
        thorough=lambda x: boxwise.flip(
            x.images, x.boxes, x.index, which=[True, False], sizes=[(20, 30), (24, 32)], **FIRST
        ),
        plain=lambda x: boxwise.flip(None, x.boxes, sizes=(SIDE, SIDE), fmt="obb"),
        check=_check,
        gradient="images",
    ),
    Record(
        "random_flip",
        thorough=lambda x: boxwise.random_flip(x.images, x.boxes, x.index, p=1.0, **FIRST),
        plain=lambda x: boxwise.random_flip(None, x.boxes, sizes=(SIDE, SIDE), fmt="obb"),
        check=_check,
    ),
]
