from numpy.testing import assert_array_equal

import boxwise
from tests.assign.reference import match
from tests.iou.reference import matrix
from tests.records import OBB, Record

RECORDS = [
    Record(
        "assign",
        thorough=lambda x: boxwise.assign(x.boxes, x.others[:3], low=0.1, high=0.3, low_quality=0.0, **OBB),
        plain=lambda x: boxwise.assign(x.boxes, x.others, low=0.3, high=0.7, fmt="obb"),
        check=lambda x, found: assert_array_equal(found.matches, match(matrix(x.boxes, x.others, "obb"), 0.3, 0.7)),
    ),
]
