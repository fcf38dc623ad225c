import numpy as np
import pytest
import torch
from torchvision.models.detection._utils import Matcher
from torchvision.ops import box_iou

import boxwise
from tests.references import suppress as reference
from tests.references.boxes import random_boxes
from tests.references.overlap import matrix

PAIRINGS = [("xyxy", "xyxy"), ("obb", "obb"), ("quad", "xywh")]


def assert_pairs(result, overlaps, min_iou):
    rows, cols = np.nonzero(overlaps > min_iou)
    np.testing.assert_array_equal(result[:2], (rows, cols))
    np.testing.assert_allclose(result[2], overlaps[rows, cols], atol=2e-6, rtol=0)


@pytest.mark.parametrize("fmt", PAIRINGS, ids=str)
def test_pairs_are_the_entries_of_the_matrix(backend, rng, monkeypatch, fmt):
    if backend.name == "torch":  # through the tree, as many boxes go
        monkeypatch.setattr("boxwise.cpu.match._FEW_PAIRS", 0)
    a, b = random_boxes(rng, 3, fmt[0]), random_boxes(rng, 40, fmt[1], 200)
    overlaps = matrix(a, b, fmt).round(12)
    for min_iou in (0.0, 0.1):
        assert_pairs(backend.run(boxwise.overlapping_pairs, a, b, min_iou=min_iou, fmt=fmt), overlaps, min_iou)


def test_pairs_through_every_level_of_the_index(backend, rng):
    rows, columns = (4, 1100) if backend.interpreted else (700, 40_000)
    a, b = random_boxes(rng, rows, span=columns / 5), random_boxes(rng, columns, span=columns / 5)
    a[0, 0], b[1, 4], b[2, 2], b[3, :2] = np.nan, np.inf, 0, 1e30
    b[4, 2:4] = 1e5
    if not backend.interpreted:
        a[1:4, 2:4] = 1e5
    assert_pairs(backend.run(boxwise.overlapping_pairs, a, b, fmt="obb"), boxwise.iou(a, b, fmt="obb"), 0)


def test_no_pairs(backend):
    boxes = np.float32([[0, 0, 1, 1], [1, 0, 2, 1]])
    for a, b in [(boxes[:0], boxes), (boxes, boxes[:0]), (boxes[:1], boxes[1:])]:
        result = backend.run(boxwise.overlapping_pairs, a, b)
        assert [(part.shape, part.dtype) for part in result] == [((0,), np.int64), ((0,), np.int64), ((0,), np.float32)]


@pytest.mark.parametrize("low_quality", [None, 0.0])
@pytest.mark.parametrize(("low", "high"), [(0.3, 0.7), (0.5, 0.5), (0.0, 0.0)])
def test_assign_equals_torchvisions_matcher_with_ties(backend, rng, low, high, low_quality):
    count = 100 if backend.interpreted else 3000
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
def test_assign_in_a_padded_batch(backend, rng, fmt):
    anchors, truths = random_boxes(rng, 40, fmt[0]), random_boxes(rng, 12, fmt[1]).reshape(3, 4, -1)
    valid = np.array([[0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1]], bool)
    truths[2, 1, :2], truths[2, 2, 0] = 1e6, np.nan
    options = {"low": 0.2, "high": 0.6, "low_quality": 0.35}
    matches, iou = backend.run(boxwise.assign, anchors, truths, valid=valid, fmt=fmt, **options)
    for image, real in enumerate([[1, 3], [], [0, 1, 3]]):
        overlaps = matrix(anchors, truths[image, real], fmt).round(12)
        assert matches[image].tolist() == [real[k] if k >= 0 else k for k in reference.match(overlaps, **options)]
        np.testing.assert_allclose(iou[image], overlaps.max(1, initial=0), atol=2e-6)


def test_assign_many_anchors_of_each_image(backend, rng):
    count, truth_count = (130, 3) if backend.interpreted else (3000, 70)
    anchors = random_boxes(rng, 2 * count, span=500).reshape(2, count, 5)
    truths = random_boxes(rng, 2 * truth_count, span=500).reshape(2, truth_count, 5)
    matches, _ = backend.run(boxwise.assign, anchors, truths, low=0.3, high=0.7, low_quality=0.0, fmt="obb")
    expected = [reference.match(overlaps, 0.3, 0.7, 0.0) for overlaps in boxwise.iou(anchors, truths, fmt="obb")]
    np.testing.assert_array_equal(matches, expected)


def test_assign_edges(backend):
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
