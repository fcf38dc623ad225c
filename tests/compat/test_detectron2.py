import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from boxwise.compat import detectron2
from tests.iou import reference as overlap
from tests.nms import reference as slow_nms
from tests.references.boxes import random_boxes, stored
from tests.roi import reference as roi

BOXES, INDEX = np.array([[11.3, 8.2, 13.1, 6.3, 0.6], [4.1, 12.7, 9.4, 11.2, -2.0]]), [1, 0]


def test_iou(tensors, rng):
    a, b = random_boxes(rng, 5, "obb_deg_ccw"), random_boxes(rng, 7, "obb_deg_ccw")
    found = detectron2.pairwise_iou_rotated(tensors.put(a).requires_grad_(), tensors.put(b))
    assert not found.requires_grad
    assert_allclose(tensors.get(found), overlap.matrix(a, b, "obb_deg_ccw"), atol=2e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_a_positive_angle_points_up_and_to_the_right(dtype):
    bar, spots = torch.tensor([[0, 0, 20, 2, 45]]), torch.tensor([[5, -5, 1, 1, 0], [5, 5, 1, 1, 0]])
    found = detectron2.pairwise_iou_rotated(bar.to(dtype), spots.to(dtype))
    torch.testing.assert_close(found, torch.tensor([[1 / 40, 0]]))


@pytest.mark.parametrize("count", [0, 30])
def test_nms(tensors, rng, count):
    boxes, scores = random_boxes(rng, count, "obb_deg_ccw", 60), rng.random(count, np.float32)
    overlaps, idxs = overlap.matrix(boxes, boxes, "obb_deg_ccw"), rng.integers(0, 3, count)
    kept = tensors.run(detectron2.nms_rotated, boxes, scores, 0.2)
    assert (kept.dtype, kept.tolist()) == (np.int64, slow_nms.greedy(overlaps, scores, 0.2))
    kept = tensors.run(detectron2.batched_nms_rotated, boxes, scores, idxs, 0.2)
    assert (kept.dtype, kept.tolist()) == (np.int64, slow_nms.greedy(overlaps, scores, 0.2, idxs))


@pytest.mark.parametrize(
    ("module", "fmt", "aligned"),
    [
        (detectron2.ROIAlign((2, 3), 0.5, 0), "xyxy", True),
        (detectron2.ROIAlign((2, 3), 0.5, 0, aligned=False), "xyxy", False),
        (detectron2.ROIAlignRotated((2, 3), 0.5, 0), "obb_deg_ccw", True),
    ],
)
def test_roi_align_and_its_gradient(tensors, rng, module, fmt, aligned):
    maps, gradient = rng.normal(size=(2, 3, 9, 10)), rng.normal(size=(2, 3, 2, 3))
    boxes = BOXES * [1, 1, 1, 1, fmt != "xyxy"]
    matrices = [roi.align_matrix(box, (2, 3), 9, 10, 0.5, 0, aligned) for box in boxes]
    leaf = tensors.put(maps, np.float32).requires_grad_()
    rois = tensors.put(np.column_stack([INDEX, stored(boxes, fmt)]), np.float32).requires_grad_()
    found = module(input=leaf, rois=rois)
    found.backward(tensors.put(gradient, np.float32))
    assert rois.grad is None
    assert_allclose(tensors.get(found), roi.forward(matrices, maps, INDEX), atol=1e-5)
    assert_allclose(tensors.get(leaf.grad), roi.backward(matrices, gradient, INDEX, maps.shape), atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
@pytest.mark.parametrize("count", [0, 2])
def test_the_result_has_the_type_of_the_input(dtype, count):
    found = detectron2.ROIAlignRotated(2, 1.0, 2)(torch.ones(2, 3, 4, 4, dtype=dtype), torch.ones(count, 6))
    torch.testing.assert_close(found, torch.ones(count, 3, 2, 2, dtype=dtype))


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"boxes2 must have shape \(N, 5\), got \(2, 4\)"):
        detectron2.pairwise_iou_rotated(torch.zeros(2, 5), torch.zeros(2, 4))
    with pytest.raises(ValueError, match=r"rois must have shape \(N, 6\), got \(2, 5\)"):
        detectron2.ROIAlignRotated(2, 1.0, 0)(torch.zeros(1, 1, 4, 4), torch.zeros(2, 5))
