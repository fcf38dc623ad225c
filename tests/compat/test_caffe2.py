import numpy as np
import pytest

from boxwise.compat.caffe2 import box_with_nms_limit, generate_proposals
from tests import vectors


@vectors.cases("generate_proposals")
def test_proposal_vectors(backend, case):
    inputs = [vectors.floats(case, name) for name in ("scores", "bbox_deltas", "im_info", "anchors")]
    rois, probs = backend.run(generate_proposals, *inputs, **case["params"])
    results = {"rois": rois, "probs": probs, "count": len(rois), "angles": rois[:, -1]}
    for name, expected in case["expected"].items():
        np.testing.assert_allclose(results[name], expected, **case["tolerance"])


def test_proposals_by_image_with_limits(backend):
    scores = np.float32([[[[1, 3], [2, 4]]], [[[8, 7], [6, 5]]]])
    inputs = (
        scores,
        np.zeros((2, 4, 2, 2), np.float32),
        np.float32([[40, 40, 1], [40, 18, 1]]),
        np.float32([[0, 0, 9, 9]]),
    )
    rois, probs = backend.run(generate_proposals, *inputs, min_size=5, pre_nms_topN=3, post_nms_topN=0)
    assert probs.tolist() == [4, 3, 2, 8, 6]  # the second image clips its right column away
    assert rois[[0, 1, 4]].tolist() == [[0, 16, 16, 25, 25], [0, 16, 0, 25, 9], [1, 0, 16, 9, 25]]
    assert backend.run(generate_proposals, *inputs, min_size=5, pre_nms_topN=-1, post_nms_topN=1)[1].tolist() == [4, 8]


def test_rotated_proposals(backend):
    """Two anchors that cross and one that nearly repeats the first, on two cells."""
    anchors = np.float32([[12, 20, 20, 6, 45], [12, 20, 20, 6, -45], [12, 20, 20, 6, 47]])
    scores, deltas = np.float32([[[[6, 1]], [[5, 2]], [[4, 3]]]]), np.zeros((1, 15, 1, 2), np.float32)
    deltas[0, 9, 0, 1] = np.radians(15)
    rois, probs = backend.run(generate_proposals, scores, deltas, np.float32([[40, 60, 1]]), anchors, min_size=5)
    assert probs.tolist() == [6, 5, 3, 2]
    expected = [[0, 12, 20, 20, 6, 45], [0, 12, 20, 20, 6, -45], [0, 28, 20, 20, 6, 47], [0, 28, 20, 20, 6, -30]]
    np.testing.assert_allclose(rois, expected, atol=1e-4)


@vectors.cases("box_with_nms_limit")
def test_detection_vectors(backend, case):
    options = {"nms" if name == "nms_thresh" else name: value for name, value in case["params"].items()}
    result = backend.run(box_with_nms_limit, *(vectors.floats(case, name) for name in case["inputs"]), **options)
    for name, part in zip(("scores", "boxes", "classes", "batch_splits"), result, strict=False):
        if name in case["expected"]:
            np.testing.assert_allclose(part, case["expected"][name], **case["tolerance"])


SCORES = np.float32([[0.9, 0.5, 0.7], [0.8, 0.6, 0.01], [0.3, 0.4, 0.2]])
BOXES = np.float32([[0, 0, 9, 9], [0, 0, 9, 8], [0, 0, 9, 9]])


def test_keeps_are_rows_within_the_image(backend):
    result = backend.run(box_with_nms_limit, SCORES[..., None, None], BOXES, [2, 0, 1], cls_agnostic_bbox_reg=True)
    scores, _, classes, splits, keeps, sizes = result
    np.testing.assert_array_equal(scores, np.float32([0.6, 0.7, 0.4, 0.2]))
    assert (classes.tolist(), splits.tolist(), keeps.tolist()) == ([1, 2, 1, 2], [2, 0, 2], [1, 0, 0, 0])
    assert sizes.tolist() == [[0, 1, 1], [0, 0, 0], [0, 1, 1]]
    assert [part.dtype for part in result[2:]] == [np.float32, np.float32, np.int32, np.int32]


def test_background_last(backend):
    options = {"input_boxes_include_bg_cls": False, "output_classes_include_bg_cls": False}
    scores, boxes, classes, *_ = backend.run(box_with_nms_limit, SCORES, np.c_[BOXES, BOXES + 20], **options)
    np.testing.assert_array_equal(scores, np.float32([0.9, 0.6]))
    assert (boxes.tolist(), classes.tolist()) == ([[0, 0, 9, 9], [20, 20, 29, 28]], [0, 1])


def test_rotated_boxes_turn_counter_clockwise(backend):
    boxes = np.float32([[3, 3, 8, 2, 45], [6, 0, 8, 2, 45]])
    options = {"rotated": True, "cls_agnostic_bbox_reg": True, "nms": 0.2}
    assert backend.run(box_with_nms_limit, SCORES[:2, :2], boxes, **options)[4].tolist() == [1]


def test_soft_keeps_scores_at_the_minimum_and_the_best_of_each_class(backend):
    scores, boxes = np.float32([[0, 0.9, 0.1], [0, 0.5, 0.2]]), np.float32([[0, 0, 9, 9], [50, 0, 59, 9]])
    options = {"soft_nms_enabled": True, "soft_nms_min_score_thres": 0.5, "cls_agnostic_bbox_reg": True}
    np.testing.assert_array_equal(
        backend.run(box_with_nms_limit, scores, boxes, **options)[0], np.float32([0.9, 0.5, 0.2])
    )


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"boxes must have shape \(3, 12\)"):
        box_with_nms_limit(SCORES, BOXES)
    with pytest.raises(ValueError, match="adding up to 3"):
        box_with_nms_limit(SCORES, BOXES, [1, 1], cls_agnostic_bbox_reg=True)
    with pytest.raises(ValueError, match="bbox_deltas must have shape"):
        generate_proposals(np.ones((1, 1, 2, 2)), np.ones((1, 5, 2, 2)), np.ones((1, 3)), np.ones((1, 4)))
