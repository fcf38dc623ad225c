import numpy as np
import pytest
import torch
from torchvision.models.detection._utils import Matcher
from torchvision.ops import box_iou

import boxwise
from tests.assign import reference
from tests.iou.reference import matrix
from tests.references.boxes import random_boxes

PAIRINGS = [("xyxy", "xyxy"), ("obb", "obb"), ("quad", "xywh")]


@pytest.fixture(params=["scan", "tree"])
def route(request, backend, monkeypatch):
    """Both ways to find the truths near an anchor, however few there are."""
    if request.param == "scan":
        return request.param
    if backend.name == "torch":
        pytest.skip("the same kernels run in another case")
    cpu_limits = "cpu._FEW_TRUTHS", "cpu._FEW_ANCHORS", "cpu._BRIEF"
    for limit in cpu_limits if backend.name == "numpy" else ("gpu._FEW_TRUTHS", "gpu._FEW_PAIRS"):
        monkeypatch.setattr(f"boxwise.ops.assign.{limit}", 0)
    return request.param


@pytest.mark.parametrize(
    ("low", "high", "low_quality"), [(0.3, 0.7, None), (0.3, 0.7, 0.0), (0.5, 0.5, 0.0), (0.0, 0.0, None)]
)
def test_assign_equals_torchvisions_matcher_with_ties(backend, route, rng, low, high, low_quality):
    count = 64 if backend.interpreted else 3000
    corners = rng.integers(0, 12, (count + 36, 2)) * np.float32(0.1)
    boxes = np.concatenate(
        [corners, corners + rng.integers(1, 5, corners.shape) * np.float32(0.1)], 1, dtype=np.float32
    )
    anchors, truths = boxes[:count], boxes[count:]
    overlaps = box_iou(torch.from_numpy(truths), torch.from_numpy(anchors))
    assert overlaps.amax(1).all()  # the Matcher promotes every anchor for a truth that overlaps nothing
    matches, iou = backend.run(boxwise.assign, anchors, truths, low=low, high=high, low_quality=low_quality)
    np.testing.assert_array_equal(matches, Matcher(high, low, low_quality is not None)(overlaps))
    np.testing.assert_array_equal(iou, overlaps.amax(0))


@pytest.mark.parametrize("fmt", PAIRINGS, ids=str)
def test_assign_in_a_padded_batch(backend, route, rng, fmt):
    anchors, truths = random_boxes(rng, 40, fmt[0]), random_boxes(rng, 12, fmt[1]).reshape(3, 4, -1)
    valid = np.array([[0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1]], bool)
    truths[2, 1, :2], truths[2, 2, 0] = 1e6, np.nan
    options = {"low": 0.2, "high": 0.6, "low_quality": 0.35}
    matches, iou = backend.run(boxwise.assign, anchors, truths, valid=valid, fmt=fmt, **options)
    for image, real in enumerate([[1, 3], [], [0, 1, 3]]):
        overlaps = matrix(anchors, truths[image, real], fmt).round(12)
        assert matches[image].tolist() == [real[k] if k >= 0 else k for k in reference.match(overlaps, **options)]
        np.testing.assert_allclose(iou[image], overlaps.max(1, initial=0), atol=2e-6)


def test_an_anchor_that_meets_nothing_ties_for_the_first_real_truth(backend, route):
    """However much padding comes before it."""
    if backend.interpreted and route == "scan":
        pytest.skip("the interpreter is slow")
    truths, valid = np.tile(np.float32([5, 5, 6, 6]), (2, 1100, 1)), np.arange(1100) >= np.array([[1050], [1100]])
    truths[0, 1050, 0] = np.nan
    matches, _ = backend.run(boxwise.assign, np.float32([[0, 0, 1, 1]]), truths, valid=valid, low=0.0, high=0.0)
    assert matches.tolist() == [[1051], [-1]]


def test_assign_many_anchors_of_each_image(backend, route, rng):
    count, truth_count = (130, 3) if backend.interpreted else (3000, 70)
    anchors = random_boxes(rng, 2 * count, span=500).reshape(2, count, 5)
    truths = random_boxes(rng, 2 * truth_count, span=500).reshape(2, truth_count, 5)
    matches, _ = backend.run(boxwise.assign, anchors, truths, low=0.3, high=0.7, low_quality=0.0, fmt="obb")
    expected = [reference.match(overlaps, 0.3, 0.7, 0.0) for overlaps in boxwise.iou(anchors, truths, fmt="obb")]
    np.testing.assert_array_equal(matches, expected)


def test_assign_edges(backend, route):
    anchors = np.float32([[0, 0, 1, 1], [np.nan, 0, 1, 1], [5, 5, 6, 6]])
    options = {"low": 0.3, "high": 0.7, "low_quality": 0.0}
    matches, iou = backend.run(boxwise.assign, anchors, np.float32([[9, 9, 10, 10], [0, 0, 2, 2]]), **options)
    np.testing.assert_array_equal((matches, iou), ([1, -2, -1], [0.25, np.nan, 0]))
    assert backend.run(boxwise.assign, anchors, anchors[:0], **options)[0].tolist() == [-1, -2, -1]
    assert backend.run(boxwise.assign, anchors[:0], anchors, **options)[0].shape == (0,)


def test_neither_has_a_gradient(tensors):
    boxes = tensors.put([[0.0, 0, 1, 1]]).requires_grad_()
    for values in (boxwise.overlapping_pairs(boxes, boxes).values, boxwise.assign(boxes, boxes, low=0, high=1).iou):
        with pytest.raises(RuntimeError, match="has no gradient"):
            values.sum().backward()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"low": 0.8}, ValueError, r"high must lie in \[0.8, 1\]"),
        ({"low_quality": True}, TypeError, "low_quality must be None or"),
        ({"valid": np.ones(3, bool)}, ValueError, r"valid must be bool of shape \(2,\)"),
    ],
)
def test_bad_arguments(options, error, words):
    with pytest.raises(error, match=words):
        boxwise.assign(np.ones((2, 4)), np.ones((2, 4)), **{"low": 0.3, "high": 0.7} | options)
