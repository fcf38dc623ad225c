"""torchvision under the patch."""

import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import boxwise
from tests.compat.test_torchvision import faster_rcnn, pyramid, squares, train_and_predict
from tests.integrations.helpers import stock_and_patched
from tests.references.boxes import random_boxes

torchvision = pytest.importorskip("torchvision")
ops = torchvision.ops


@pytest.fixture
def native(tensors, monkeypatch):
    if tensors.interpreted:
        pytest.skip("too slow for the interpreter")
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)  # its TF32 would magnify the last bits
    return tensors


def test_a_model_that_is_already_built_gives_the_same_detections_losses_gradients_and_pickle(native, rng):
    model = faster_rcnn(ops).to(native.device)
    run = train_and_predict(model, native, rng)
    expected, found = stock_and_patched(run, ["batched_nms", "box_iou", "_multiscale_roi_align"])
    assert all(len(each["boxes"]) > 20 for each in expected[0])
    assert_close(found[0], expected[0], rtol=1e-5, atol=1e-4)
    assert_close(found[1], expected[1], rtol=1e-5, atol=0)
    for mine, original in zip(found[2], expected[2], strict=True):
        assert_close(mine, original, rtol=0, atol=1e-5 * original.abs().max().item())
    assert b"boxwise" not in pickle.dumps(model)


@pytest.mark.parametrize("strides", [(4, 8, 16), (4, 16), (8,)], ids=["whole", "with a gap", "one level"])
def test_a_pyramid_is_pooled_on_torchvisions_own_levels(native, rng, strides):
    maps, boxes = pyramid(native, rng, strides), [squares(native, 5, 16, 31.9999, 32, 64, 90), squares(native)]
    pool = ops.MultiScaleRoIAlign(list(maps), 3, 2, canonical_scale=32, canonical_level=3)
    assert_close(*stock_and_patched(lambda: pool(maps, boxes, [(64, 96)] * 2), ["_multiscale_roi_align"]))


def test_the_functions_under_all_their_names(native, rng):
    boxes = native.put(random_boxes(rng, 200, "xyxy", 30) + 50, np.float32)
    scores, maps = native.put(rng.random(200), np.float32), pyramid(native, rng)["p4"]

    def run():
        rois = torch.cat([scores[:, None].round(), boxes], 1)
        pooled = ops.RoIAlign(3, 0.25, -1, aligned=True)(maps, rois), ops.roi_align(maps, boxes.split(100), 2, 0.25)
        return ops.nms(boxes, scores, iou_threshold=0.3), ops.box_iou(boxes.int(), boxes.int()), pooled

    assert_close(*stock_and_patched(run, ["nms", "box_iou", "roi_align"]))


def test_what_boxwise_does_otherwise_stays_torchvisions():
    boxes, scores = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 9]]), torch.tensor([0.5, 0.9])
    boxwise.patch("torchvision")
    assert ops.nms(boxes, scores, 1.5).tolist() == [1, 0]
    assert ops.batched_nms(boxes, scores, torch.tensor([0.1, 0.9]), 0.5).tolist() == [1, 0]
    learned = boxes.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(ops.box_iou(learned[:1], boxes[1:] + 1).sum(), learned, create_graph=True)
    assert torch.autograd.grad(gradient.square().sum(), learned)[0].any()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_pooler_is_still_scripted(rng):
    boxwise.patch("torchvision")
    scripted = torch.jit.script(ops.MultiScaleRoIAlign(["a"], 2, 2))
    assert "torchvision::roi_align" in str(scripted.inlined_graph)
    assert_close(
        scripted({"a": torch.ones(1, 1, 8, 8)}, [torch.tensor([[1.0, 1, 5, 5]])], [(8, 8)]), torch.ones(1, 1, 2, 2)
    )
