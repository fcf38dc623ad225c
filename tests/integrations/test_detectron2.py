"""The patch of detectron2, on a stand-in for its package."""

import importlib
import sys

import pytest
import torch
from torch.testing import assert_close

import boxwise
from boxwise.compat import detectron2

BOXES = torch.tensor([[4.0, 3, 5, 2, 30], [4, 3, 5, 2, 40], [3, 3, 4, 2, -70]])
ROIS = torch.column_stack([torch.tensor([1.0, 0, 1]), BOXES])


@pytest.fixture
def ops(tmp_path, monkeypatch):
    (tmp_path / "detectron2").mkdir()
    for name in "__init__", "layers":
        (tmp_path / "detectron2" / f"{name}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    boxwise.patch("detectron2")
    importlib.import_module("detectron2.layers")
    yield torch.ops.detectron2
    del sys.modules["detectron2"], sys.modules["detectron2.layers"]


@pytest.mark.parametrize("device", ["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def test_the_four_operators(ops, device):
    boxes, rois, scores = BOXES.to(device), ROIS.to(device), torch.tensor([0.8, 0.9, 0.7], device=device)
    assert_close(ops.box_iou_rotated(boxes, boxes[1:]), detectron2.pairwise_iou_rotated(boxes, boxes[1:]))
    assert ops.nms_rotated(boxes, scores, 0.5).tolist() == [1, 2]
    maps = torch.arange(120.0, device=device).view(2, 3, 4, 5).cos().requires_grad_()
    expected = detectron2.ROIAlignRotated((2, 3), 0.5, 2)(maps, rois)
    (grad,) = torch.autograd.grad(expected, maps, expected)
    with torch.no_grad():
        assert_close(ops.roi_align_rotated_forward(maps, rois, 0.5, 2, 3, 2), expected)
        assert_close(ops.roi_align_rotated_backward(expected, rois, 0.5, 2, 3, *maps.shape, 2), grad)


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_trace_holds_the_operator_itself(ops):
    traced = torch.jit.trace(lambda a, b: ops.box_iou_rotated(a, b), (BOXES, BOXES))
    assert "detectron2::box_iou_rotated" in str(traced.graph)
    assert_close(traced(BOXES[1:], BOXES), detectron2.pairwise_iou_rotated(BOXES[1:], BOXES))


def test_operators_that_exist_are_left_alone_and_the_compiled_module_stays_missing(ops):
    importlib.reload(sys.modules["detectron2.layers"])  # to define one again would raise
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("detectron2._C")
