"""Against torchvision itself."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from boxwise.compat import torchvision as ours
from tests.references.boxes import random_boxes
from tests.references.signatures import written

torchvision = pytest.importorskip("torchvision")
theirs = torchvision.ops
HAS_ROTATED = hasattr(torch.ops.torchvision, "box_iou_rotated")


def pyramid(tensors, rng, strides=(4, 8, 16)):
    shapes = {f"p{stride}": (2, 3, 64 // stride, 96 // stride) for stride in strides}
    return {name: tensors.put(rng.normal(size=shape), np.float32).requires_grad_() for name, shape in shapes.items()}


def squares(tensors, *sides):
    return tensors.put([[3.3, 1.6, 3.3 + side, 1.6 + side] for side in sides], np.float32).reshape(-1, 4)


def assert_same_pooling(found, expected, maps):
    assert found.is_contiguous()
    assert_close(found, expected, rtol=0, atol=1e-5)
    weights = torch.randn(found.shape, generator=torch.Generator().manual_seed(0)).to(found.device)
    assert_close(*(torch.autograd.grad(each, maps, weights) for each in (found, expected)), rtol=0, atol=2e-5)


@pytest.mark.parametrize("name", ours.__all__)
def test_signatures(name):
    mine, original = getattr(ours, name), getattr(theirs, name)
    assert written(mine) == written(original)
    if isinstance(mine, type):
        assert written(mine.forward) == written(original.forward)


def test_works_without_torchvision():
    script = (
        "import sys, torch; sys.modules['torchvision'] = None\n"
        "from boxwise.compat.torchvision import MultiScaleRoIAlign\n"
        "pool = MultiScaleRoIAlign(['a'], 1, 2)\n"
        "print(pool({'a': torch.ones(1, 1, 4, 4)}, [torch.tensor([[1.0, 1, 5, 5]])], [(8, 8)]).item())"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "1.0\n"


@pytest.mark.parametrize("count", [0, 60])
def test_nms(tensors, rng, count):
    boxes, scores = tensors.put(random_boxes(rng, count, "xyxy") + 100), tensors.put(rng.random(count), np.float32)
    assert_close(ours.nms(boxes, scores, 0.3), theirs.nms(boxes, scores, 0.3))
    for dtype in (np.int64, np.int32, np.float32):
        idxs = tensors.put(rng.integers(0, 3, count), dtype)
        assert_close(ours.batched_nms(boxes, scores, idxs, 0.3), theirs.batched_nms(boxes, scores, idxs, 0.3))


def test_categories_never_meet_at_negative_coordinates(tensors):
    boxes, scores = tensors.put([[-1.0, -1, 9, 9], [-11, -11, -1, -1]]), tensors.put([0.9, 0.8])
    assert ours.batched_nms(boxes, scores, tensors.put([0, 1]), 0.5).tolist() == [0, 1]


@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "cxcywh"])
def test_upright_iou_and_its_gradient(rng, fmt):
    a, b = (torch.from_numpy(random_boxes(rng, 12, fmt)).reshape(2, 6, 4).requires_grad_() for _ in range(2))
    found, expected = ours.box_iou(a, b, fmt), theirs.box_iou(a, b, fmt)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(each.square().sum(), (a, b)) for each in (found, expected)))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16, torch.int64])
def test_iou_types(rng, dtype):
    boxes = torch.from_numpy(random_boxes(rng, 9, "xyxy")).round().to(dtype)
    assert_close(ours.box_iou(boxes, boxes[:4]), theirs.box_iou(boxes, boxes[:4]))


def test_the_same_anchors_tie_for_a_truth(tensors, rng):
    """The matcher promotes each anchor whose IoU equals a truth's best, so the last bit counts."""
    corners = np.stack(np.meshgrid(range(-64, 32, 8), range(-64, 32, 8)), -1).reshape(-1, 2)
    anchors = tensors.put(np.concatenate([np.hstack([corners, corners + side]) for side in ([64, 64], [46, 90])]), "f")
    truths = tensors.put(random_boxes(rng, 30, "xyxy", span=40))
    found, expected = ours.box_iou(truths, anchors), theirs.box_iou(truths, anchors)
    ties = expected == expected.amax(1, keepdim=True)
    assert ties.sum() > 2 * len(truths)
    assert torch.equal(found == found.amax(1, keepdim=True), ties)


@pytest.mark.skipif(not HAS_ROTATED, reason="this torchvision has no rotated IoU")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("fmt", ["cxcywhr", "xywhr", "xyxyxyxy"])
def test_rotated_iou(rng, fmt, dtype):
    boxes = theirs.box_convert(torch.from_numpy(random_boxes(rng, 20, "obb_deg_ccw", dtype=dtype)), "cxcywhr", fmt)
    expected = theirs.box_iou(boxes[:8], boxes[8:], fmt)
    found = ours.box_iou(boxes[:8].requires_grad_(), boxes[8:], fmt)
    assert not found.requires_grad
    assert_close(found, expected)
    assert_close(ours.box_iou(boxes[:8].numpy(), boxes[8:].numpy(), fmt), expected.numpy())


@pytest.mark.parametrize("options", [{}, {"spatial_scale": 0.25, "sampling_ratio": 2, "aligned": True}])
@pytest.mark.parametrize("listed", [False, True])
def test_roi_align(tensors, rng, options, listed):
    maps = pyramid(tensors, rng)["p4"]
    boxes = [squares(tensors, 0.4, 4.5), squares(tensors, 7)]
    if not listed:
        boxes = torch.cat([tensors.put([[1.0], [0], [1]]), torch.cat(boxes)], 1).requires_grad_()
    found, expected = (each.roi_align(maps, boxes, (2, 3), **options) for each in (ours, theirs))
    assert_same_pooling(found, expected, [maps])


def test_roi_align_module_on_channels_last(tensors, rng):
    maps = pyramid(tensors, rng)["p4"].contiguous(memory_format=torch.channels_last)
    boxes = [squares(tensors), squares(tensors, 5, 31)]
    mine, original = ours.RoIAlign(3, 0.25, 2), theirs.RoIAlign(3, 0.25, 2)
    assert repr(mine) == repr(original)
    assert_same_pooling(mine(maps, boxes), original(maps, boxes), [maps])


@pytest.mark.parametrize("names", [["p16", "p4", "p8", "absent"], ["p8"]])
def test_multi_scale(tensors, rng, names):
    maps = pyramid(tensors, rng, (2, 4, 8, 16))
    boxes = [squares(tensors, 2, 23.9, 24.1), tensors.put([[0.0, 0, 24, 24], [0, 0, 48, 48], [5, 5, 5, 9]])]
    mine, original = (
        each.MultiScaleRoIAlign(names, 3, 2, canonical_scale=24, canonical_level=3) for each in (ours, theirs)
    )
    found, expected = (pool(maps, boxes, [(50, 90), (60, 70)]) for pool in (mine, original))
    assert (mine.scales, mine.output_size, repr(mine)) == (original.scales, original.output_size, repr(original))
    assert_same_pooling(found, expected, [level for name, level in maps.items() if name in names])


def test_a_gap_in_the_pyramid_gives_no_zeros():
    maps = {"fine": torch.ones(1, 1, 64, 64), "coarse": torch.full((1, 1, 16, 16), 2.0, dtype=torch.bfloat16)}
    boxes = torch.tensor([[0.0, 0, side, side] for side in (120, 240, 480)])
    assert ours.MultiScaleRoIAlign(list(maps), 1, 2)(maps, [boxes], [(512, 512)]).flatten().tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda z: ours.nms(z(3, 5), z(3), 0.5), r"boxes must have shape \(N, 4\), got \(3, 5\)"),
        (lambda z: ours.batched_nms(z(3, 4), z(3), z(2), 0.5), r"idxs must have shape \(3,\)"),
        (lambda z: ours.box_iou(z(3, 4), z(3, 4), "yxyx"), "fmt must be one of"),
        (lambda z: ours.box_iou(z(3, 5), z(3, 4), "xywhr"), "boxes2 must have shape"),
        (lambda z: ours.roi_align(z(1, 1, 4, 4), z(3, 4), 2), r"boxes must have shape \(N, 5\)"),
        (lambda z: ours.roi_align(z(1, 1, 4, 4), [z(3, 5)], 2), r"boxes\[0\] must have shape \(N, 4\)"),
        (lambda z: ours.roi_align(z(1, 1, 4, 4), [], 2), "boxes must list"),
        (lambda z: ours.MultiScaleRoIAlign(["a"], 2, 2)({"b": z(1, 1, 4, 4)}, [z(1, 4)], [(8, 8)]), "x must hold"),
        (lambda z: ours.MultiScaleRoIAlign(["a"], 2, 2)({"a": z(1, 1, 4, 4)}, [z(1, 4)], []), "image_shapes must"),
        (
            lambda z: ours.MultiScaleRoIAlign(["a"], 2, 2)({"a": z(1, 1, 4, 4)}, [z(1, 4)], [(0, 0)]),
            "image_shapes must",
        ),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.zeros)


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_quantized_tensors_are_refused():
    def quantized(*shape):
        return torch.quantize_per_tensor(torch.ones(shape), 1.0, 0, torch.quint8)

    with pytest.raises(TypeError, match="quantized"):
        ours.nms(quantized(2, 4), quantized(2), 0.5)
    with pytest.raises(TypeError, match="quantized"):
        ours.roi_align(quantized(1, 1, 4, 4), quantized(1, 5), 2)


class Backbone(torch.nn.Module):
    """Three levels, of strides 4, 8 and 16."""

    out_channels = 8

    def __init__(self):
        super().__init__()
        self.stages = torch.nn.ModuleList(torch.nn.Conv2d(c, 8, step, step) for c, step in ((3, 4), (8, 2), (8, 2)))

    def forward(self, x):
        return {str(level): (x := torch.tanh(3 * stage(x))) for level, stage in enumerate(self.stages)}


def faster_rcnn(library):
    detection = torchvision.models.detection
    torch.manual_seed(0)
    model = detection.FasterRCNN(
        Backbone(),
        min_size=256, max_size=384, rpn_pre_nms_top_n_train=200, rpn_pre_nms_top_n_test=200,
        rpn_post_nms_top_n_train=100, rpn_post_nms_top_n_test=100, box_batch_size_per_image=64,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((48,), (128,), (256,)), ((0.5, 1, 2),) * 3),
        box_roi_pool=library.MultiScaleRoIAlign(["0", "1", "2"], 3, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(8 * 3 * 3, 32),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(32, 5),
    )  # fmt: skip
    torch.nn.init.normal_(model.rpn.head.cls_logits.weight, std=5)  # or scores tie, in no defined order
    torch.nn.init.normal_(model.roi_heads.box_predictor.cls_score.weight)
    return model


def test_torchvision_accepts_the_pooler():
    assert type(faster_rcnn(ours).roi_heads.box_roi_pool) is ours.MultiScaleRoIAlign


def train_and_predict(model, tensors, rng):
    """A function that gives the detections, losses and gradients of `model` on two images."""
    images = [tensors.put(rng.random((3, *size)), np.float32) for size in ((256, 320), (300, 256))]
    targets = [
        {"boxes": tensors.put(random_boxes(rng, 5, "xyxy", 30) * 2.5 + 125), "labels": tensors.put([1, 2, 3, 4, 1])}
        for _ in images
    ]

    def run():
        torch.manual_seed(1)
        losses = model.train()(images, targets)
        gradients = torch.autograd.grad(sum(losses.values()), list(model.parameters()))
        with torch.no_grad():
            return model.eval()(images), losses, gradients

    return run


def test_faster_rcnn_gives_the_same_detections_losses_and_gradients(tensors, rng, monkeypatch):
    if tensors.interpreted:
        pytest.skip("too slow for the interpreter")
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)  # its TF32 would magnify the last bits
    model = faster_rcnn(theirs).to(tensors.device)
    run = train_and_predict(model, tensors, rng)
    detections, losses, gradients = run()
    assert all(len(each["boxes"]) > 20 for each in detections)
    assert all(each.abs().max() > 0 for each in (*losses.values(), *gradients))
    pool = model.roi_heads.box_roi_pool
    model.roi_heads.box_roi_pool = ours.MultiScaleRoIAlign(pool.featmap_names, pool.output_size, pool.sampling_ratio)
    model.rpn.box_similarity = ours.box_iou
    with monkeypatch.context() as patch:
        patch.setattr(theirs.boxes, "batched_nms", ours.batched_nms)
        patch.setattr(theirs.boxes, "box_iou", ours.box_iou)
        patch.setattr(torch.ops.torchvision, "nms", None)
        patch.setattr(torch.ops.torchvision, "roi_align", None)
        patch.setattr(theirs.boxes, "_box_inter_union", None)
        found = run()
    assert_close(found[0], detections, rtol=1e-5, atol=1e-4)
    assert_close(found[1], losses, rtol=1e-5, atol=0)
    for mine, original in zip(found[2], gradients, strict=True):
        assert_close(mine, original, rtol=0, atol=1e-5 * original.abs().max().item())
