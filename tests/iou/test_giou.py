"""GIoU of turned boxes, whose enclosure turns with them."""

import functools

import numpy as np
import pytest
import torch
import torchvision

import boxwise
from tests.iou import reference
from tests.iou.test_gradient import check_against_differences, formats, leaves, overlap
from tests.references.boxes import random_boxes, stored
from tests.references.families import FAMILIES, allowed_error, pairs

TURNED = ["obb", "quad", "solid"]


def giou(a, b, fmt):
    return overlap(a, b, fmt, mode="giou", paired=True)


def exact(a, b, fmt):
    return reference.paired(a, b, formats(fmt), mode="giou", solid=fmt == "solid")


def as_format(fmt, a, b, dtype=np.float32):
    return [stored(boxes, name, dtype) for boxes, name in zip((a, b), formats(fmt), strict=True)]


def gradients(tensors, a, b, fmt):
    inputs = leaves(tensors, a, b)
    return [tensors.get(part) for part in torch.autograd.grad(giou(*inputs, fmt).sum(), inputs)]


@pytest.mark.parametrize("fmt", ["obb", "quad"])
def test_the_perfect_prediction_beats_its_envelope(backend, fmt):
    side = 110 / np.sqrt(2)
    target = stored([[0, 0, 100, 10, np.pi / 4]] * 2, fmt)
    pred = stored([[0, 0, 100, 10, np.pi / 4], [0, 0, side, side, 0]], fmt)
    loss = backend.run(boxwise.iou_loss, pred, target, mode="giou", reduction="none", fmt=fmt)
    assert loss.tolist() == [0, pytest.approx(1 - 1000 / side**2, abs=1e-6)]


@functools.cache
def exact_families(fmt, dtype):
    a, b = np.concatenate([pairs(family, 12) for family in FAMILIES], 1)
    allowed = 2 * allowed_error(a, b, dtype)
    a, b = as_format(fmt, a, b, dtype)
    return a, b, exact(a, b, fmt), allowed


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("fmt", [*TURNED, ("xyxy", "obb_deg_ccw")], ids=str)
def test_nine_families_are_exact_in_either_order(backend, fmt, dtype):
    a, b, expected, allowed = exact_families(fmt, dtype)
    assert (np.abs(backend.run(giou, a, b, fmt) - expected) <= allowed).all()
    assert (np.abs(backend.run(giou, b, a, fmt[::-1] if isinstance(fmt, tuple) else fmt) - expected) <= allowed).all()


def test_a_rectangle_and_a_quad_are_enclosed_in_their_hull(backend, rng):
    a, b, fmt = random_boxes(rng, 40, "obb_deg"), random_boxes(rng, 40, "quad"), ("obb_deg", "quad")
    np.testing.assert_allclose(backend.run(giou, a, b, fmt), exact(a, b, fmt), atol=2e-7, rtol=0)


def test_quads_on_a_small_grid(backend, rng):
    """Repeated and collinear corners, shared and upright edges, and quads that are mere lines or points."""
    a, b = rng.integers(0, 4, (2, 250, 8)).astype(np.float64)
    a[:20, 1::2], b[:10, 1::2] = a[:20, ::2], b[:10, ::2]
    a[20:30], b[25:35] = 1, 1
    np.testing.assert_allclose(backend.run(giou, a, b, "quad"), exact(a, b, "quad"), atol=1e-12, rtol=0)


def test_corners_that_all_but_coincide(backend, rng):
    a, b = rng.integers(0, 3, (2, 120, 8)) + rng.integers(-2, 3, (2, 120, 8)) * 2.0**-51
    a[:, :6] += [0, 0, 8, 0, 0, 8]  # so that the union is more than rounding
    np.testing.assert_allclose(backend.run(giou, a, b, "quad"), exact(a, b, "quad"), atol=1e-12, rtol=0)


@pytest.mark.parametrize("fmt", TURNED)
def test_empty_boxes_are_enclosed_and_nan_stays_nan(backend, fmt):
    a = [[0, 0, 0, 4, 1], [3, 1, 4, 0, 0.5], [5, 5, 0, 0, 2], [0, 0, 4, 4, 1], [0, 0, 4, 4, 1]]
    a, b = as_format(fmt, a, [[1, 0, 6, 2, 0.3]] * 5)
    a[3, 0], a[4, -1] = np.nan, np.inf
    result = backend.run(giou, a, b, fmt)
    np.testing.assert_allclose(result[:3], exact(a[:3], b[:3], fmt), atol=2e-6, rtol=0)
    assert np.isnan(result[3:]).all()
    assert np.isnan(backend.run(giou, b, a, fmt)[3:]).all()
    assert backend.run(giou, a[2:3], a[2:3], fmt) == 0


@pytest.mark.parametrize("fmt", TURNED)
def test_a_box_with_itself_is_exactly_one_and_stays_put(tensors, rng, fmt):
    boxes = stored(random_boxes(rng, 100, span=5000), formats(fmt)[0])
    if fmt == "quad":
        boxes[0], boxes[1], boxes[2] = [0, 0, 5, 1, 5, 1, 2, 7], [0, 0, 2, 1, 4, 2, 1, 5], [0, 0, 1, 5, 4, 1, 6, 7]
    assert (tensors.run(giou, boxes, boxes, fmt) == 1).all()
    assert not np.any(gradients(tensors, boxes, boxes, fmt))


def test_a_hollow_quad_with_itself_is_its_share_of_its_hull(backend):
    dart = np.float32([[0, 0, 4, 0, 1, 1, 0, 4]])
    assert backend.run(giou, dart, dart, "quad") == 0.5


@pytest.mark.parametrize("angle", [0.7, np.pi / 2, -2.9])
@pytest.mark.parametrize("fmt", TURNED)
def test_turning_the_scene_changes_nothing(backend, rng, fmt, angle):
    scene = random_boxes(rng, 80, dtype=np.float64).reshape(2, 40, 5)
    turned = scene + np.array([0, 0, 0, 0, angle])
    turned[..., :2] = scene[..., :2] @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    before, after = as_format(fmt, *scene, np.float64), as_format(fmt, *turned, np.float64)
    if fmt == "solid":
        after[0][:, 2], after[1][:, 2] = before[0][:, 2], before[1][:, 2]
    np.testing.assert_allclose(backend.run(giou, *after, fmt), backend.run(giou, *before, fmt), atol=1e-12, rtol=0)


@pytest.mark.parametrize("angle", [0, 0.7])
def test_parallel_boxes_give_torchvisions_value_in_their_own_frame(backend, rng, angle):
    scene = random_boxes(rng, 40, dtype=np.float64) * [1, 1, 1, 1, 0]
    upright = torch.from_numpy(stored(scene, "xyxy", np.float64))
    scene[:, :2], scene[:, 4] = scene[:, :2] @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]], angle
    result = backend.run(boxwise.iou, scene[:4], scene, mode="giou", fmt="obb")
    np.testing.assert_allclose(result, torchvision.ops.generalized_box_iou(upright[:4], upright), atol=1e-12, rtol=0)


@pytest.mark.parametrize("fmt", [("xywh", "obb_deg_ccw"), ("obb_deg", "quad")], ids=str)
def test_gradients_of_mixed_formats(tensors, rng, fmt):
    check_against_differences(tensors, rng, fmt, "giou")


@pytest.mark.parametrize("fmt", [*TURNED, ("obb_deg", "quad")], ids=str)
def test_values_and_gradcheck_of_a_matrix(tensors, rng, fmt):
    if tensors.interpreted:
        pytest.skip("dozens of launches are too slow for the interpreter")
    a, b = (random_boxes(rng, 2, name, 50, np.float64) for name in formats(fmt))
    matrix = functools.partial(overlap, fmt=fmt, mode="giou")
    expected = reference.matrix(a, b, formats(fmt), mode="giou", solid=fmt == "solid")
    np.testing.assert_allclose(tensors.run(matrix, a, b), expected, atol=1e-12, rtol=0)
    assert torch.autograd.gradcheck(matrix, leaves(tensors, a, b))


@pytest.mark.parametrize("fmt", TURNED)
def test_a_matrix_has_the_gradients_of_its_pairs(triton, rng, fmt):
    a, b = (random_boxes(rng, count, formats(fmt)[0], 50, np.float64) for count in (1, 33))
    inputs = leaves(triton, a, b)
    of_matrix = torch.autograd.grad(overlap(*inputs, fmt, mode="giou").sum(), inputs)
    for result, expected in zip(of_matrix, gradients(triton, a, b, fmt), strict=True):
        np.testing.assert_allclose(triton.get(result), expected, atol=1e-13, rtol=0)


def test_corners_that_tie_share_the_gradient_of_the_hull(tensors, rng):
    """No affine map of the scene changes a GIoU. A vertex that counted twice, or not at all, would break that."""
    a, b = rng.integers(0, 4, (2, 120, 4, 2)).astype(np.float64)
    a[..., 0] += [0, 3, 3, 0]
    b[..., 0] += [7, 10, 10, 7]  # the quads do not touch
    a[..., 1], b[..., 1] = a[..., 1] // 2 + [0, 0, 2, 2], b[..., 1] // 2 + [0, 0, 2, 2]
    a[::3, 1], b[::2, 2] = a[::3, 0], b[::2, 1]
    grads = np.concatenate(gradients(tensors, a.reshape(-1, 8), b.reshape(-1, 8), "quad"), 1).reshape(-1, 8, 2)
    corners = np.concatenate([np.concatenate([a, b], 1), np.ones((120, 8, 1))], 2)
    np.testing.assert_allclose(grads.transpose(0, 2, 1) @ corners, 0, atol=1e-12)
    assert grads.any((1, 2)).all()


@pytest.mark.parametrize("fmt", ["obb", ("obb", "quad"), "solid"], ids=str)
def test_descent_takes_upright_anchors_to_turned_targets(tensors, rng, fmt):
    if tensors.interpreted:
        pytest.skip("hundreds of launches are too slow for the interpreter")
    target = rng.uniform([-20, -20, 40, 8, -np.pi / 2], [20, 20, 100, 30, np.pi / 2], (200, 5))
    anchors, target = map(tensors.put, as_format(fmt, np.tile([0, 0, 50, 25, 0], (200, 1)), target))
    is_side = tensors.put([0, 0, 0, 1, 1, 1, 0] if fmt == "solid" else [0, 0, 1, 1, 0]) == 1
    scale = tensors.put([20.0] * (anchors.shape[1] - 1) + [1.0])
    steps = torch.zeros_like(anchors, requires_grad=True)
    optimiser = torch.optim.Adam([steps], lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 500)
    for _ in range(500):
        optimiser.zero_grad()
        pred = torch.where(is_side, anchors * steps.exp(), anchors + scale * steps)
        (1 - giou(pred, target, fmt)).sum().backward()
        optimiser.step()
        schedule.step()
    assert overlap(pred, target, fmt, paired=True).mean() > 0.99


@pytest.mark.parametrize("fmt", ["obb", "quad"])
def test_devices_agree_bit_for_bit(cuda, rng, fmt):
    a, b = random_boxes(rng, 300, fmt), random_boxes(rng, 200, fmt)
    expected = boxwise.iou(a, b, mode="giou", fmt=fmt)
    np.testing.assert_array_equal(cuda.run(boxwise.iou, a, b, mode="giou", fmt=fmt), expected)
