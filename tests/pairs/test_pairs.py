import numpy as np
import pytest

import boxwise
from tests.iou.reference import matrix
from tests.references.boxes import random_boxes

PAIRINGS = [("xyxy", "xyxy"), ("obb", "obb"), ("quad", "xywh")]


def assert_pairs(result, overlaps, min_iou):
    rows, cols = np.nonzero(overlaps > min_iou)
    np.testing.assert_array_equal(result[:2], (rows, cols))
    np.testing.assert_allclose(result[2], overlaps[rows, cols], atol=2e-6, rtol=0)


@pytest.mark.parametrize("fmt", PAIRINGS, ids=str)
def test_pairs_are_the_entries_of_the_matrix(backend, rng, monkeypatch, fmt):
    if backend.name == "torch":  # through the tree, as many boxes go
        monkeypatch.setattr("boxwise.ops.pairs.cpu._FEW_PAIRS", 0)
    a, b = random_boxes(rng, 3, fmt[0]), random_boxes(rng, 40, fmt[1], 200)
    overlaps = matrix(a, b, fmt).round(12)
    for min_iou in (0.0, 0.1):
        assert_pairs(backend.run(boxwise.overlapping_pairs, a, b, min_iou=min_iou, fmt=fmt), overlaps, min_iou)


def test_pairs_through_every_level_of_the_index(backend, rng, monkeypatch):
    if backend.name == "triton":  # with the rows in spatial order, as for a million columns
        monkeypatch.setattr("boxwise.ops.pairs.gpu._CACHED", 0)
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
