"""Integer boxes keep whole pixels where float32 has none."""

import numpy as np
import pytest
import torch

import boxwise

FAR = 20_000_001


@pytest.fixture(params=[np.int32, np.int64])
def boxes(request):
    return np.array([[0, 0, 2, 2], [0, 0, 1, 2]], request.param) + request.param(FAR)


def test_overlaps_far_from_the_origin(backend, boxes):
    wanted = np.float64 if backend.name == "numpy" else np.float32
    a, b, scores = boxes[:1], boxes[1:], np.float32([2, 1])
    for found in (
        backend.run(boxwise.iou, a, b),
        backend.run(boxwise.iou_loss, a, b, reduction="none"),
        backend.run(boxwise.overlapping_pairs, a, b)[2],
        backend.run(boxwise.assign, a, b, low=0.1, high=0.2)[1],
    ):
        assert (found.item(), found.dtype) == (0.5, wanted)
    assert backend.run(boxwise.area, boxes).tolist() == [4, 2]
    assert backend.run(boxwise.encode, b, a)[0, 0] == -0.25
    assert [len(backend.run(boxwise.nms, boxes, scores, threshold)) for threshold in (0.49, 0.51)] == [1, 2]
    assert backend.run(boxwise.soft_nms, boxes, scores, method="linear")[1].tolist() == [2, 0.5]


def test_coordinates_far_from_the_origin(backend, boxes):
    size, deltas = (2 * FAR, 2 * FAR), np.zeros((2, 4), np.float32)
    assert backend.run(boxwise.convert, boxes, "xyxy", "xywh").tolist() == [[FAR, FAR, 2, 2], [FAR, FAR, 1, 2]]
    assert backend.run(boxwise.clip, boxes, size).tolist() == boxes.tolist()
    assert backend.run(boxwise.decode, deltas, boxes).tolist() == boxes.tolist()
    assert backend.run(boxwise.flip, None, boxes, sizes=size)[1][:, 0].tolist() == [FAR - 2, FAR - 1]
    found = backend.run(boxwise.propose, np.float32([[2, 1]]), deltas[None], boxes, size, max_keep=2)
    assert found[0][0].tolist() == boxes.tolist()


def test_narrow_integers_are_exact_in_float32(tensors):
    boxes = tensors.put([[0, 0, 32767, 2]], np.int16)
    assert boxwise.convert(boxes, "xyxy", "cxcywh").dtype == torch.float32
