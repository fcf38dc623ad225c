"""mmcv's and OpenPCDet's boxes in space, and the overlap of the KITTI evaluation."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from boxwise.compat import kitti, mmcv, openpcdet
from tests.iou import reference as overlap
from tests.nms import reference as slow_nms
from tests.points import reference as points_reference
from tests.references.boxes import random_boxes

BOX = np.float32([[0, 0, 0, 4, 2, 2, 0]])


@pytest.mark.parametrize(
    ("function", "options", "part"),
    [
        (mmcv.boxes_overlap_bev, {"mode": "intersection"}, np.array),
        (mmcv.boxes_iou3d, {"solid": True}, np.array),
        (openpcdet.boxes_iou_bev, {}, np.array),
        (openpcdet.boxes_bev_iou_cpu, {}, np.array),
        (openpcdet.boxes_iou3d_gpu, {"solid": True}, np.array),
        (openpcdet.paired_boxes_iou3d_gpu, {"solid": True}, np.diag),
        (openpcdet.boxes_aligned_iou3d_gpu, {"solid": True}, lambda matrix: np.diag(matrix)[:, None]),
    ],
)
def test_overlaps(device, rng, function, options, part):
    a, b = random_boxes(rng, 5, "box3d", 30), random_boxes(rng, 5, "box3d", 30)
    expected = np.float32(part(overlap.matrix(a, b, "box3d", **options)))
    assert_allclose(device.run(function, a, b), expected, rtol=1e-5, atol=1e-5, strict=True)


def test_nms(device, rng):
    boxes, scores = random_boxes(rng, 24, "box3d", 60), rng.normal(size=24).astype(np.float32)
    turned, unturned = (overlap.matrix(each, each, "box3d") for each in (boxes, boxes * [1, 1, 1, 1, 1, 1, 0]))
    for overlaps, ours, theirs in [
        (turned, mmcv.nms3d, openpcdet.nms_gpu), (unturned, mmcv.nms3d_normal, openpcdet.nms_normal_gpu),
    ]:  # fmt: skip
        expected = list(slow_nms.greedy(overlaps, scores, 0.3))
        assert device.run(ours, boxes, scores, 0.3).tolist() == expected
        keep, nothing = device.run(theirs, boxes, scores, 0.3, NMS_TYPE="any")
        assert (keep.tolist(), nothing) == (expected, None)
    keep = device.run(openpcdet.nms_gpu, boxes, scores, 0.3, 5)[0]
    assert keep.tolist() == list(slow_nms.greedy(turned, scores, 0.3, top_k=5))


def test_points_in_boxes(device, rng):
    points, boxes = np.float32(rng.uniform(-30, 30, (2, 40, 3))), random_boxes(rng, 8, "box3d", 30).reshape(2, 4, 7)
    inside = np.int32([points_reference.matrix(*scene, "box3d") for scene in zip(points, boxes, strict=True)])
    first, standing = np.int32(points_reference.first_of(inside == 1)), boxes.copy()
    standing[..., 2] -= boxes[..., 5] / 2
    assert_array_equal(device.run(mmcv.points_in_boxes_all, points, standing), inside, strict=True)
    assert_array_equal(device.run(mmcv.points_in_boxes_cpu, points, standing), inside, strict=True)
    assert_array_equal(device.run(mmcv.points_in_boxes_part, points, standing), first, strict=True)
    assert_array_equal(device.run(openpcdet.points_in_boxes_gpu, points, boxes), first, strict=True)
    assert_array_equal(device.run(openpcdet.points_in_boxes_cpu, points[0], boxes[0]), inside[0].T, strict=True)


def test_each_has_its_own_rule_for_the_walls(device):
    points = np.float32(
        [[1.99999, 0, 1], [2, 0, 0], [0, -1.005, 0], [2.02, 0, 0], [0, 0, 1.005], [0, 0, 2], [0, 0, -1]]
    )
    assert device.run(mmcv.points_in_boxes_all, points[None], BOX[None]).ravel().tolist() == [1, 0, 0, 0, 1, 1, 0]
    assert device.run(openpcdet.points_in_boxes_gpu, points[None], BOX[None]).tolist() == [[0, 0, -1, -1, -1, -1, 0]]
    assert device.run(openpcdet.points_in_boxes_cpu, points, BOX).tolist() == [[1, 1, 1, 0, 0, 0, 1]]


def test_the_cpu_functions_mix_arrays_and_tensors():
    assert openpcdet.boxes_bev_iou_cpu(torch.from_numpy(BOX), np.float64(BOX)).dtype == np.float32
    assert openpcdet.points_in_boxes_cpu(np.zeros((2, 4))[:, :3], torch.from_numpy(BOX)).dtype == torch.int32


def test_kitti(rng):
    boxes, queries = (random_boxes(rng, count, "obb_ccw", 30, np.float64) for count in (4, 3))
    shared = overlap.matrix(boxes, queries, "obb_ccw", mode="intersection")
    of_boxes, of_queries = boxes[:, 2:4].prod(1)[:, None], queries[:, 2:4].prod(1)
    for criterion, whole in (-1, of_boxes + of_queries - shared), (0, of_queries), (1, of_boxes), (2, 1):
        found = kitti.rotate_iou_gpu_eval(boxes, queries, criterion)
        assert_allclose(found, np.float32(shared / whole), rtol=1e-6, strict=True)
        assert kitti.rotate_iou_gpu_eval(boxes[:0], queries, criterion).shape == (0, 3)
