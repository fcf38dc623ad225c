import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from boxwise.compat import mmcv
from tests.iou import reference as overlap
from tests.nms import reference as slow_nms
from tests.references.boxes import random_boxes, stored
from tests.roi import reference as roi

BOXES, INDEX = np.array([[11.3, 8.2, 13.1, 6.3, 0.6], [4.1, 12.7, 1.2, 11.2, -2.0]]), [1, 0]


def scene(rng, fmt, offset=0, count=24):
    """Boxes, scores of either sign, categories and all overlaps."""
    boxes = random_boxes(rng, count, fmt, 40) / np.float32(8 if offset else 1)
    grown = boxes + np.array([0, 0, 1, 1]) if offset else boxes
    scores = rng.uniform(-0.3, 1, count).astype(np.float32)
    return boxes, scores, rng.integers(0, 3, count), overlap.matrix(grown, grown, fmt)


def assert_detections(found, boxes, keep, kept_scores):
    dets, indices = found
    assert (dets.dtype, indices.dtype, indices.tolist()) == (np.float32, np.int64, list(keep))
    assert_array_equal(dets[:, :-1], boxes[keep])
    assert_allclose(dets[:, -1], kept_scores, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "fmt", "options"),
    [
        (mmcv.box_iou_rotated, "obb", {}),
        (mmcv.box_iou_rotated, "obb_ccw", {"clockwise": False, "mode": "iof"}),
        (mmcv.box_iou_quadri, "quad", {"mode": "iof"}),
    ],
)
def test_iou(tensors, rng, function, fmt, options):
    a, b = random_boxes(rng, 6, fmt, 30), random_boxes(rng, 6, fmt, 30)
    expected = overlap.matrix(a, b, fmt, mode=options.get("mode", "iou"))
    found = function(tensors.put(a).requires_grad_(), tensors.put(b), **options)
    assert not found.requires_grad
    assert_allclose(tensors.get(found), expected, atol=1e-5)
    assert_allclose(tensors.run(function, a, b, aligned=True, **options), expected.diagonal(), atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_overlaps_keep_their_type_and_turn_clockwise(dtype):
    bars = torch.tensor([[0, 0, 20, 2, math.pi / 4]] * 2, dtype=dtype)
    spots = torch.tensor([[5, 5, 1, 1, 0], [5, -5, 1, 1, 0]], dtype=dtype)
    expected = torch.tensor([1 / 40, 0], dtype=dtype)
    torch.testing.assert_close(mmcv.box_iou_rotated(bars, spots, aligned=True), expected)
    torch.testing.assert_close(mmcv.diff_iou_rotated_2d(bars[None], spots[None]), expected[None])


@pytest.mark.parametrize(("function", "fmt"), [(mmcv.diff_iou_rotated_2d, "obb"), (mmcv.diff_iou_rotated_3d, "box3d")])
def test_differentiable_iou(rng, function, fmt):
    a, b = (random_boxes(rng, 4, fmt, 10, np.float64) for _ in range(2))
    leaves = [torch.from_numpy(each).reshape(2, 2, -1).requires_grad_() for each in (a, b)]
    expected = overlap.paired(a, b, fmt, solid=fmt == "box3d").reshape(2, 2)
    assert expected.any()
    assert_allclose(function(*leaves).detach().numpy(), expected, atol=1e-12)
    assert torch.autograd.gradcheck(function, leaves)


@pytest.mark.parametrize(
    ("options", "meaning"),
    [({}, {}), ({"offset": 1}, {}), ({"score_threshold": 0.5}, {"min_score": 0.5}), ({"max_num": 3}, {"max_keep": 3})],
)
def test_nms(backend, rng, options, meaning):
    boxes, scores, _, overlaps = scene(rng, "xyxy", options.get("offset", 0))
    keep = slow_nms.greedy(overlaps, scores, 0.4, **meaning)
    assert_detections(backend.run(mmcv.nms, boxes, scores, 0.4, **options), boxes, keep, scores[keep])


@pytest.mark.parametrize("options", [{}, {"method": "gaussian", "sigma": 0.2, "min_score": 0.1, "offset": 1}])
def test_soft_nms(backend, rng, options):
    meaning = {"method": "linear"} | options
    boxes, scores, _, overlaps = scene(rng, "xyxy", meaning.pop("offset", 0))
    found = backend.run(mmcv.soft_nms, boxes, scores, **options)
    assert_detections(found, boxes, *slow_nms.soft(overlaps, scores, **meaning))


def test_naive_soft_nms_is_hard(rng):
    boxes, scores, _, overlaps = scene(rng, "xyxy")
    keep = slow_nms.greedy(overlaps, scores, 0.4, min_score=0.2)
    found = mmcv.soft_nms(boxes, scores, iou_thr=0.4, min_score=0.2, method="naive")
    assert_detections(found, boxes, keep, scores[keep])


@pytest.mark.parametrize(
    ("function", "fmt", "options"),
    [(mmcv.nms_rotated, "obb", {}), (mmcv.nms_rotated, "obb_ccw", {"clockwise": False}), (mmcv.nms_quadri, "quad", {})],
)
def test_rotated_nms_respects_labels(tensors, rng, function, fmt, options):
    boxes, scores, labels, overlaps = scene(rng, fmt)
    for groups in (None, labels.astype(np.float32)):
        keep = slow_nms.greedy(overlaps, scores, 0.2, groups)
        assert_detections(tensors.run(function, boxes, scores, 0.2, groups, **options), boxes, keep, scores[keep])


@pytest.mark.parametrize(
    ("fmt", "config", "meaning"),
    [
        ("xyxy", {"iou_threshold": 0.2, "split_thr": 5}, {}),
        ("xyxy", {"type": "nms", "iou_thr": 0.2, "score_threshold": 0.5}, {"min_score": 0.5}),
        ("xyxy", {"type": mmcv.nms, "iou_threshold": 0.2, "max_num": 4}, {"max_keep": 4}),
        ("xyxy", {"iou_threshold": 0.2, "class_agnostic": True}, {"groups": None}),
        ("obb", {"type": "nms_rotated", "iou_threshold": 0.2}, {}),
        ("obb_ccw", {"type": "nms_rotated", "iou_threshold": 0.2, "clockwise": False, "max_num": 9}, {"max_keep": 9}),
        ("quad", {"type": "nms_quadri", "iou_threshold": 0.2}, {}),
    ],
)
def test_batched_nms(tensors, rng, fmt, config, meaning):
    boxes, scores, idxs, overlaps = scene(rng, fmt)
    keep, before = slow_nms.greedy(overlaps, scores, 0.2, **{"groups": idxs} | meaning), dict(config)
    assert_detections(tensors.run(mmcv.batched_nms, boxes, scores, idxs, config), boxes, keep, scores[keep])
    assert config == before


@pytest.mark.parametrize("agnostic", [False, True])
def test_batched_soft_nms_returns_the_lowered_scores(tensors, rng, agnostic):
    boxes, scores, idxs, overlaps = scene(rng, "xyxy")
    found = tensors.run(mmcv.batched_nms, boxes, scores, idxs, {"type": "soft_nms", "max_num": 14}, agnostic)
    expected = slow_nms.soft(overlaps, scores, "linear", groups=None if agnostic else idxs, max_keep=14)
    assert_detections(found, boxes, *expected)


def test_no_configuration_only_sorts(backend, rng):
    boxes, scores, idxs, _ = scene(rng, "xyxy")
    scores[:3] = np.nan, scores[5], scores[5]
    order = np.argsort(-scores, kind="stable")
    assert_detections(backend.run(mmcv.batched_nms, boxes, scores, idxs, None), boxes, order, scores[order])


def test_lists_and_numpy_arrays_work_as_tensors_do():
    box = [2.0, 2, 0.5, 3, 1]
    assert mmcv.nms_rotated([box], [0.5], 0.5)[0].tolist() == [[*box, 0.5]]
    assert mmcv.diff_iou_rotated_2d([[box]], [[box]]).tolist() == [[1]]
    assert mmcv.roi_align_rotated(np.ones((1, 1, 5, 5)), [[0, *box]], 1, 1.0, aligned=False) == pytest.approx(1)


def test_kept_boxes_and_scores_carry_gradients():
    boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2]], requires_grad=True)
    scores = torch.tensor([0.1, 0.9], requires_grad=True)
    mmcv.nms(boxes, scores, 0.5)[0].sum().backward()
    assert (boxes.grad.tolist(), scores.grad.tolist()) == ([[0] * 4, [1] * 4], [0, 1])


def test_no_boxes():
    none = torch.zeros(0)
    for function, width in ((mmcv.nms_rotated, 5), (mmcv.nms_quadri, 8)):
        dets, keep = function(torch.zeros(0, width), none, 0.5)
        assert (dets.shape, keep) == ((0, width), None)
    for function in (mmcv.nms, mmcv.soft_nms):
        dets, keep = function(torch.zeros(0, 4), none, 0.5)
        assert (dets.shape, keep.shape, keep.dtype) == ((0, 5), (0,), torch.int64)
    dets, keep = mmcv.batched_nms(torch.zeros(0, 5), none, none, {"type": "nms_rotated", "iou_threshold": 0.5})
    assert (dets.shape, keep.shape) == ((0, 6), (0,))


@pytest.mark.parametrize(
    ("module", "fmt", "ratio", "aligned"),
    [
        (mmcv.RoIAlign((2, 3), 0.5), "xyxy", 0, True),
        (mmcv.RoIAlign((2, 3), 0.5, -1, aligned=False, use_torchvision=True), "xyxy", 0, False),
        (mmcv.RoIAlignRotated((2, 3), 0.5), "obb_ccw", 0, True),
        (mmcv.RoIAlignRotated(out_size=(2, 3), spatial_scale=0.5, sample_num=2, clockwise=True), "obb", 2, True),
        (mmcv.RoIAlignRotated((2, 3), 0.5, 2, aligned=False), "obb_ccw", 2, False),
    ],
)
def test_roi_align_and_its_gradient(tensors, rng, module, fmt, ratio, aligned):
    maps, gradient = rng.normal(size=(2, 3, 9, 10)), rng.normal(size=(2, 3, 2, 3))
    boxes = BOXES * [1, 1, 1, 1, fmt != "xyxy"]
    rois = tensors.put(np.column_stack([INDEX, stored(boxes, fmt)]), np.float32).requires_grad_()
    if fmt != "xyxy" and not aligned:
        boxes[1, 2] = 2  # one pixel of the map, about the same centre
    matrices = [roi.align_matrix(box, (2, 3), 9, 10, 0.5, ratio, aligned) for box in boxes]
    leaf = tensors.put(maps, np.float32).requires_grad_()
    found = module(input=leaf, rois=rois)
    found.backward(tensors.put(gradient, np.float32))
    assert_allclose(tensors.get(found), roi.forward(matrices, maps, INDEX), atol=1e-5)
    assert_allclose(tensors.get(leaf.grad), roi.backward(matrices, gradient, INDEX, maps.shape), atol=1e-5)


def test_rotated_roi_align_turns_counter_clockwise_by_default():
    image, rois = torch.tensor([[[[1.0, 2], [3, 4]]]]), torch.tensor([[0, 1, 1, 2, 2, math.pi / 2]])
    assert_allclose(mmcv.roi_align_rotated(image, rois, 2, 1.0, 1)[0, 0].numpy(), [[3, 1], [4, 2]], atol=1e-6)
    assert mmcv.RoIAlignRotated(7, 1).output_size == (7, 7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda z: mmcv.RoIAlign(2, pool_mode="max"), "pool_mode must be one of 'avg', got 'max'"),
        (lambda z: mmcv.roi_align(z(1, 1, 4, 4), z(1, 5), 2, 1.0, 0, "max"), "pool_mode"),
        (lambda z: mmcv.roi_align_rotated(z(1, 1, 4, 4), z(1, 5), 2, 1.0), r"rois must have shape \(N, 6\)"),
        (lambda z: mmcv.box_iou_rotated(z(1, 5), z(1, 5), "giou"), "mode must be one of 'iou', 'iof'"),
        (lambda z: mmcv.box_iou_quadri(z(1, 8), z(1, 5)), r"bboxes2 must have shape \(N, 8\)"),
        (lambda z: mmcv.nms(z(1, 4), z(1), 0.5, 2), "offset must be one of 0, 1"),
        (lambda z: mmcv.soft_nms(z(1, 4), z(1), method="matrix"), "method must be one of"),
        (lambda z: mmcv.nms_rotated(z(2, 5), z(2), 0.5, z(3)), r"labels must have shape \(2,\)"),
        (lambda z: mmcv.batched_nms(z(1, 4), z(1), z(1), {"type": "nms_match"}), "'type'.* must be one of"),
        (lambda z: mmcv.batched_nms(z(3, 4), z(2), z(3), None), r"scores must have shape \(3,\)"),
        (lambda z: mmcv.batched_nms(z(1, 4), z(1), z(1), {}), "need iou_threshold; got nothing"),
        (lambda z: mmcv.batched_nms(z(1, 4), z(1), z(1), {"iou_threshold": 0.5, "sigma": 1}), "takes .* got .*sigma"),
    ],
)
def test_options_not_offered_and_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.zeros)


def test_an_old_name_cannot_come_with_the_new():
    with pytest.raises(TypeError, match="either iou_threshold or its old name iou_thr"):
        mmcv.nms(torch.zeros(1, 4), torch.zeros(1), iou_threshold=0.5, iou_thr=0.5)


@pytest.mark.parametrize(("function", "fmt"), [(mmcv.box_iou_rotated, "obb"), (mmcv.box_iou_quadri, "quad")])
def test_overlaps_ignore_a_column_of_scores_and_take_no_boxes(tensors, rng, function, fmt):
    boxes, scores, _, overlaps = scene(rng, fmt, count=6)
    scored, plain = tensors.put(np.column_stack([boxes, scores])), tensors.put(boxes)
    for a, b in (scored, plain), (plain, scored):
        assert_allclose(tensors.get(function(a, b)), overlaps, atol=1e-5)
    none = tensors.put([])
    assert (function(none, scored).shape, function(plain, none).shape) == ((0, 6), (6, 0))


@pytest.mark.parametrize("agnostic", [False, True])
@pytest.mark.parametrize("kind", ["nms", "soft_nms", "nms_rotated"])
def test_batched_nms_takes_any_callable(rng, kind, agnostic):
    def own(boxes, scores, strictness):
        return getattr(mmcv, kind)(boxes, scores, strictness)

    given = [torch.from_numpy(part) for part in scene(rng, "obb" if kind == "nms_rotated" else "xyxy")[:3]]
    expected = mmcv.batched_nms(*given, {"type": kind, "iou_threshold": 0.2, "max_num": 7}, agnostic)
    config = {"type": own, "strictness": 0.2, "max_num": 7, "split_thr": 5}
    torch.testing.assert_close(mmcv.batched_nms(*given, config, agnostic), expected)
    assert len(mmcv.batched_nms(*(part[:0] for part in given), config)[1]) == 0


@pytest.mark.parametrize(("mode", "offset"), [("iou", 0), ("iof", 1)])
def test_bbox_overlaps(device, rng, mode, offset):
    a, b = random_boxes(rng, 5, "xyxy", 40), random_boxes(rng, 5, "xyxy", 40)
    growth = np.array([0, 0, offset, offset])
    expected = overlap.matrix(a + growth, b + growth, "xyxy", mode=mode)
    assert_allclose(device.run(mmcv.bbox_overlaps, a, b, mode, False, offset), expected, atol=1e-6)
    assert_allclose(device.run(mmcv.bbox_overlaps, a, b, mode, True, offset), np.diag(expected), atol=1e-6)


def test_nms_match(device, rng):
    boxes, scores, _, overlaps = scene(rng, "xyxy")
    expected = {leader: [] for leader in slow_nms.greedy(overlaps, scores, 0.3)}
    for box in np.argsort(-scores):
        expected[next(leader for leader in expected if overlaps[leader, box] > 0.3)].append(box)
    dets = np.column_stack([boxes, scores])
    for groups in device.run(mmcv.nms_match, dets, 0.3), mmcv.nms_match(dets, 0.3):
        assert [group.tolist() for group in groups] == list(expected.values())
    halves = np.float32([[0, 0, 4, 4, 0.9], [0, 0, 4, 2, 0.8], [1, 1, 1, 1, 0.7]])
    assert [group.tolist() for group in device.run(mmcv.nms_match, halves, 0.5)] == [[0, 1], [2]]
    assert mmcv.nms_match(dets[:0], 0.3) == []
