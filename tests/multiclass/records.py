import boxwise
from benchmarks.inputs import THRESHOLD
from tests.iou.reference import matrix
from tests.multiclass.reference import detections
from tests.records import OBB, Record


def _check(x, found):
    expected = detections(x.boxes, x.class_scores, lambda own: matrix(own, own, "obb"), iou_threshold=THRESHOLD)
    assert list(zip(found.indices[0], found.classes[0], strict=True))[: found.counts[0]] == expected


RECORDS = [
    Record(
        "multiclass_nms",
        thorough=lambda x: boxwise.multiclass_nms(
            x.boxes[None], x.deltas[None], iou_threshold=0.1, min_score=0.1, max_keep=6, classes=[0, 2, 3], **OBB
        ),
        plain=lambda x: boxwise.multiclass_nms(x.batch_boxes, x.class_scores[None], iou_threshold=THRESHOLD, fmt="obb"),
        check=_check,
    ),
]
