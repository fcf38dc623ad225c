import numpy as np

import boxwise
from tests.boxes.reference import decode
from tests.iou.reference import matrix
from tests.nms.reference import greedy
from tests.records import OBB, SIDE, Record, near


def _check(x, found):
    decoded = np.array([decode(*pair) for pair in zip(x.deltas, x.boxes, strict=True)])
    near(found.boxes[0, : found.counts[0], :4], decoded[greedy(matrix(decoded, decoded, "obb"), x.scores, 0.7), :4])


RECORDS = [
    Record(
        "propose",
        thorough=lambda x: boxwise.propose(
            [x.scores[None, :4], x.scores[None, 4:]],
            [x.deltas[None, :4], x.deltas[None, 4:]],
            [x.anchors[:4], x.anchors[4:]],
            (24, 32),
            pre_nms=3,
            max_keep=5,
            coder="midpoint",
            **OBB,
        ),
        plain=lambda x: boxwise.propose(x.batch_scores, x.batch_deltas, x.boxes, (SIDE, SIDE), max_keep=10, fmt="obb"),
        check=_check,
    ),
]
