from numpy.testing import assert_array_equal

import boxwise
from tests.dynamic_assign import reference
from tests.iou.reference import matrix
from tests.records import OBB, Record, near


def _head(x):
    """The points, which are the centres of the boxes; those; scores; and three truths, with their classes."""
    return x.boxes[:, :2], x.boxes[None], abs(x.deltas[None]), x.boxes[None, :3] + 0.25, x.index[None, :3]


def _thorough_aligned(x):
    options = {"top_k": 3, "min_side": 12.0, "max_matches": 2, "mode": "diou", "outline": "outside"}
    return boxwise.assign_task_aligned(*_head(x), valid=x.scores[None, :3] > 0.1, **options, **OBB)


def _thorough_simota(x):
    points, *others = _head(x)
    return boxwise.assign_simota(points, 4 + x.scores, *others, valid=x.scores[None, :3] > 0.1, margin=4.0, **OBB)


def _check(expected, found):
    assert (expected[0] >= 0).any()
    assert_array_equal(found[0], expected[0])
    near(found[1], expected[1])


def _check_aligned(x, found):
    overlaps = matrix(x.boxes, x.boxes, "obb")
    _check(reference.task_aligned(overlaps, x.points, x.class_scores, x.boxes, x.classes, "obb"), found)


def _check_simota(x, found):
    overlaps = matrix(x.boxes, x.boxes, "obb")
    _check(reference.simota(overlaps, x.points, x.strides, x.class_scores, x.boxes, x.classes, "obb"), found)


RECORDS = [
    Record(
        "assign_task_aligned",
        thorough=_thorough_aligned,
        plain=lambda x: boxwise.assign_task_aligned(x.points, x.boxes, x.class_scores, x.boxes, x.classes, **OBB),
        check=_check_aligned,
    ),
    Record(
        "assign_simota",
        thorough=_thorough_simota,
        plain=lambda x: boxwise.assign_simota(x.points, x.strides, x.boxes, x.class_scores, x.boxes, x.classes, **OBB),
        check=_check_simota,
    ),
]
