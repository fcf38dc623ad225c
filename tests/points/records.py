from numpy.testing import assert_array_equal

import boxwise
from tests.points import reference
from tests.records import OBB, Record

RECORDS = [
    Record(
        "points_in_boxes",
        thorough=lambda x: boxwise.points_in_boxes(x.others[1:, :2], x.boxes, margin=0.5, **OBB),
        plain=lambda x: boxwise.points_in_boxes(x.points, x.others, fmt="obb"),
        check=lambda x, found: assert_array_equal(found, reference.matrix(x.points, x.others, "obb")),
    ),
    Record(
        "locate_points",
        thorough=lambda x: boxwise.locate_points(x.others[1:, :2], x.boxes, margin=0.5, **OBB),
        plain=lambda x: boxwise.locate_points(x.points, x.others, fmt="obb"),
        check=lambda x, found: assert_array_equal(
            found, reference.first_of(reference.matrix(x.points, x.others, "obb"))
        ),
    ),
    Record(
        "min_area_box",
        thorough=lambda x: boxwise.min_area_box(x.boxes[:, :2], valid=x.scores > 0.2),
        plain=lambda x: boxwise.min_area_box(x.points),
        check=lambda x, found: reference.assert_least_box(found, x.points, 1e-4),
    ),
]
