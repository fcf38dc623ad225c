from numpy.testing import assert_array_equal

import boxwise
from benchmarks.inputs import THRESHOLD
from tests.iou.reference import matrix
from tests.nms.reference import greedy, soft
from tests.records import OBB, Record, near


def _kept(x):
    return greedy(matrix(x.boxes, x.boxes, "obb"), x.scores, THRESHOLD)


RECORDS = [
    Record(
        "nms",
        thorough=lambda x: boxwise.nms(x.boxes, x.scores, 0.1, groups=x.index, max_keep=7, **OBB),
        plain=lambda x: boxwise.nms(x.boxes, x.scores, THRESHOLD, fmt="obb"),
        check=lambda x, found: assert_array_equal(found, _kept(x)),
        waits=True,
    ),
    Record(
        "nms_padded",
        thorough=lambda x: boxwise.nms_padded(x.boxes[None], x.scores[None], 0.1, 6, **OBB),
        plain=lambda x: boxwise.nms_padded(x.batch_boxes, x.batch_scores, THRESHOLD, 10, fmt="obb"),
        check=lambda x, found: assert_array_equal(found.indices[0, : found.counts[0]], _kept(x)),
    ),
    Record(
        "soft_nms",
        thorough=lambda x: boxwise.soft_nms(x.boxes, x.scores, max_keep=3, **OBB),
        plain=lambda x: boxwise.soft_nms(x.boxes, x.scores, fmt="obb"),
        check=lambda x, found: near(found, soft(matrix(x.boxes, x.boxes, "obb"), x.scores)),
        waits=True,
    ),
]
