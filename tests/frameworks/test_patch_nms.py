"""The frameworks' own ways from a head's output to detections, stock and patched."""

import functools
import itertools

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import boxwise
from examples.yolo_obb_postprocess import made_up_output
from tests.integrations.helpers import stock_and_patched
from tests.multiclass.heads import head

NMS = ["non_max_suppression"]


def raw_output(rng, device, extra, dtype=torch.float32):
    """Of four classes, with no equal scores. The last of any extra columns is the angle."""
    boxes, _ = head(rng, 400, 4, batch=3, objects=30)
    scores = rng.permutation(np.linspace(0, 1, 3 * 400 * 4) ** 4).reshape(3, 400, 4) * [[[1]], [[0.1]], [[0.5]]]
    columns = [boxes[..., :4], scores, *([rng.normal(size=(3, 400, extra - 1)), boxes[..., 4:]] if extra else [])]
    return torch.as_tensor(np.concatenate(columns, -1)).mT.contiguous().to(device, dtype)


@pytest.mark.parametrize(("rotated", "extra"), [(False, 0), (False, 32), (True, 1)])
def test_ultralytics_returns_its_stock_detections(ultralytics, device, rng, rotated, extra):
    from ultralytics.utils.nms import non_max_suppression

    raw = raw_output(rng, device, extra)
    raw[:, 2, ::9] *= -1  # a head without DFL can predict a negative side
    choices = {"agnostic": (False, True), "multi_label": (False, True), "classes": (None, 2, [0, 3])}
    for values in itertools.product(*choices.values()):
        options = dict(zip(choices, values, strict=True)) | {"rotated": rotated, "nc": 4 if extra else 0}
        options |= {"return_idxs": True, "max_det": 70, "max_nms": 300} if options["multi_label"] else {}
        expected, found = stock_and_patched(lambda own=options: non_max_suppression([raw, {}], 0.2, 0.6, **own), NMS)
        assert_close(found, expected, rtol=0, atol=0)
        assert len((found[0] if options["multi_label"] else found)[0]) > 10


def test_ultralytics_in_half_precision(ultralytics, device, rng):
    from ultralytics.utils.nms import non_max_suppression

    raw = raw_output(rng, device, 0, torch.float16)[:1]
    raw[0, 4] = torch.as_tensor(np.float16(0.3).view(np.int16) + np.arange(-9, 391, dtype=np.int16)).view(torch.half)
    raw[0, 5:] = 0
    assert raw[0, 4, 9].item() > 0.3  # and yet the original drops it
    assert_close(*stock_and_patched(lambda: non_max_suppression(raw, 0.3, 0.8, max_det=999), NMS), rtol=0, atol=0)


def test_ultralytics_keeps_end_to_end_output_and_its_own_errors(ultralytics):
    from ultralytics.utils.nms import non_max_suppression

    rows = torch.linspace(0, 1, 108).view(2, 9, 6)
    assert_close(*stock_and_patched(lambda: non_max_suppression(rows), []))
    with pytest.raises(AssertionError, match="Invalid Confidence"):
        non_max_suppression(made_up_output([1], 2, 20), 1.5)


@pytest.mark.parametrize("edit", ["greedy", "exact IoU"])
def test_an_edit_to_ultralytics_rotated_nms_stays(ultralytics, rng, monkeypatch, edit):
    from ultralytics.utils import nms

    def greedy(boxes, scores, threshold, iou_func):
        return boxwise.nms(boxes, scores, threshold, mode="probiou", fmt="obb")

    if edit == "greedy":
        monkeypatch.setattr(nms.TorchNMS, "fast_nms", greedy)
    else:
        monkeypatch.setattr(nms, "batch_probiou", lambda a, b: boxwise.iou(a, b, fmt="obb"))
    boxwise.patch("ultralytics")
    with pytest.warns(RuntimeWarning, match="non_max_suppression as it is.*other results"):
        nms.non_max_suppression(raw_output(rng, "cpu", 1), nc=4, rotated=True)


@pytest.mark.parametrize("model", ["yolo11n-obb", "yolo11n-seg", "yolo11n-pose"])
def test_ultralytics_predicts_the_same(ultralytics, device, rng, model):
    torch.manual_seed(0)
    yolo, image = ultralytics.YOLO(f"{model}.yaml"), rng.integers(0, 255, (96, 96, 3), np.uint8)

    def untie(network, inputs, outputs):
        """An untrained network gives all its points the same scores."""
        raw = outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0]
        scores = raw[:, 4 : 4 + network.model[-1].nc]
        order = np.random.default_rng(0).permutation(scores.numel())
        scores[:] = torch.as_tensor(order / len(order)).view_as(scores)

    yolo.model.register_forward_hook(untie)

    def predict():
        (result,) = yolo.predict(image, imgsz=96, iou=0.55, device=device, verbose=False)
        return [part.data for part in (result.boxes, result.obb, result.masks, result.keypoints) if part is not None]

    expected, found = stock_and_patched(predict, NMS)
    assert len(expected[0]) > 3
    assert_close(found, expected)


@pytest.mark.parametrize(("kind", "fmt"), [("nms", "xyxy"), ("nms_rotated", "obb"), ("nms_quadri", "quad")])
def test_mmdetection_returns_its_stock_detections(mmdet, device, rng, kind, fmt):
    from mmdet.models.layers import multiclass_nms

    scores, factors = (torch.as_tensor(rng.random(size, np.float32) ** 3, device=device) for size in ((200, 5), 200))
    cases = [
        (False, 0.05, {}, {}), (True, 0.05, {"split_thr": 50}, {"max_num": 30, "return_inds": True}),
        (True, 0.3, {"class_agnostic": True}, {"score_factors": factors}), (False, 1.0, {}, {"return_inds": True}),
    ]  # fmt: skip
    for per_class, least, config, options in cases:
        boxes = torch.as_tensor(head(rng, 200, 4, fmt, 1, per_class, 20)[0][0], device=device) + 100 * (fmt != "obb")
        given = boxes.flatten(1), scores, least, {"type": kind, "iou_threshold": 0.4, **config}
        options |= {"box_dim": boxes.shape[-1]}
        results = stock_and_patched(lambda a=given, b=options: multiclass_nms(*a, **b), ["multiclass_nms"])
        assert_close(*results, rtol=0, atol=0)


def test_mmdetection_keeps_soft_nms(mmdet, rng):
    from mmdet.models.layers import multiclass_nms

    boxes, scores = (torch.as_tensor(part[0]) for part in head(rng, 20, 3, "xyxy"))
    config = {"type": "soft_nms", "iou_threshold": 0.5}
    assert_close(*stock_and_patched(lambda: multiclass_nms(boxes, scores, 0.1, config), ["batched_nms"]))


def test_an_edit_to_mmdetections_nms_stays(mmdet, rng, monkeypatch):
    from mmdet.models.layers import bbox_nms

    monkeypatch.setattr(bbox_nms, "batched_nms", functools.partial(bbox_nms.batched_nms, class_agnostic=True))
    boxes, scores = (torch.as_tensor(part[0]) for part in head(rng, 20, 3, "xyxy"))
    boxwise.patch("mmdet")
    with pytest.warns(RuntimeWarning, match="multiclass_nms as it is.*other results"):
        bbox_nms.multiclass_nms(boxes, scores, 0.1, {"iou_threshold": 0.5})
