"""The intersection, IoS and ProbIoU."""

import numpy as np
import pytest
import torch

import boxwise
from tests.iou import reference
from tests.iou.test_gradient import check_against_differences, formats, leaves, overlap
from tests.references.boxes import random_boxes, stored
from tests.references.families import FAMILIES, allowed_error, pairs

MODES = ["intersection", "ios", "probiou"]


@pytest.fixture(params=["xywh", "obb", "quad", "solid"])
def fmt(request):
    """Each shape and mode is a kernel to compile. Triton runs the same formulas, and so takes the other shapes."""
    (backend,) = map(request.getfixturevalue, {"backend", "tensors"} & set(request.fixturenames))
    if backend.name != "triton" and request.param != "obb":
        pytest.skip("Triton covers this shape")
    return request.param


@pytest.mark.parametrize("mode", MODES)
def test_values(backend, rng, fmt, mode):
    name = formats(fmt)[0]
    a, b = random_boxes(rng, 3, name, 60), random_boxes(rng, 21, name, 60)
    expected = reference.matrix(a, b, name, mode=mode, solid=fmt == "solid")
    unit = expected.max() if mode == "intersection" else 1
    np.testing.assert_allclose(backend.run(overlap, a, b, fmt, mode=mode) / unit, expected / unit, atol=2e-6, rtol=0)


@pytest.mark.parametrize("mode", MODES)
def test_gradients(tensors, rng, fmt, mode):
    if mode != "probiou" and fmt != "obb":
        pytest.skip("its chain rule through a shape is that of IoU")
    check_against_differences(tensors, rng, fmt, mode, scale=1 / 32 if mode == "intersection" else 1)  # areas near 1


def test_probiou_is_accurate_for_thin_tiny_far_and_nearly_equal_boxes(backend, fmt):
    fmt = formats(fmt)[0]
    a, b = np.concatenate([pairs(family, 12) for family in FAMILIES], 1)
    allowed = allowed_error(a, b, np.float32)
    a, b = stored(a, fmt), stored(b, fmt)
    result = backend.run(boxwise.iou, a, b, mode="probiou", paired=True, fmt=fmt)
    assert (abs(result - reference.paired(a, b, fmt, mode="probiou")) <= allowed).all()


def test_probiou_is_the_same_at_any_scale(backend):
    a, b = (np.float32(part) for part in pairs("jittered", 20))
    scales = np.float32([[[2.0**power] * 4 + [1]] for power in (0, -50, 50)])
    usual, *scaled = backend.run(boxwise.iou, a * scales, b * scales, mode="probiou", paired=True, fmt="obb")
    np.testing.assert_array_equal(scaled, [usual, usual])


@pytest.mark.parametrize("mode", MODES)
def test_bad_boxes(backend, mode):
    boxes = np.float32(
        [[1, 1, 4, 2, 1], [1, 1, 0, 2, 1], [1, 1, -4, -2, 1], [1, np.nan, 4, 2, 1], [1, 1, np.inf, 2, 1]]
    )
    expected = np.zeros((5, 5))
    expected[0, 0] = 8 if mode == "intersection" else 1
    expected[3:] = expected[:, 3:] = np.nan
    np.testing.assert_array_equal(backend.run(boxwise.iou, boxes, boxes, mode=mode, fmt="obb"), expected)


@pytest.mark.parametrize("mode", ["ios", "probiou"])
def test_a_box_with_itself_is_exactly_one_and_stays(tensors, rng, fmt, mode):
    boxes = random_boxes(rng, 50, formats(fmt)[0], dtype=np.float64)
    inputs = leaves(tensors, boxes, boxes)
    values = overlap(*inputs, fmt, mode=mode, paired=True)
    assert (values == 1).all()
    for gradient in torch.autograd.grad(values.sum(), inputs):
        assert gradient.abs().max() < (1e-300 if mode == "probiou" else 1e-14)


def test_the_gradient_of_probiou_in_other_formats(triton, rng):
    check_against_differences(triton, rng, ("obb_deg_ccw", "quad"), "probiou")


def test_the_gradient_of_probiou_is_finite_and_accurate_in_float32(triton, rng):
    a, b = np.concatenate([pairs(family, 6) for family in FAMILIES], 1).astype(np.float32)
    a[0, 2], a[1, 0], a[2, 2:4] = 0, 1e30, 1e-15
    target = random_boxes(rng, 50)
    near = target + rng.normal(0, 1e-2, target.shape).astype(np.float32)
    gradients = []
    for dtype in np.float32, np.float64:
        pred, other = leaves(triton, np.concatenate([near, a], dtype=dtype), np.concatenate([target, b], dtype=dtype))
        boxwise.iou_loss(pred, other, mode="probiou", reduction="sum", fmt="obb").backward()
        gradients.append(triton.get(pred.grad))
    assert np.isfinite(gradients).all()
    np.testing.assert_allclose(gradients[0][:50], gradients[1][:50], atol=1e-3)


@pytest.mark.parametrize("mode", ["ios", "probiou"])
def test_the_gradient_of_a_matrix_sums_that_of_its_pairs(tensors, rng, mode):
    if tensors.name == "torch" and mode == "ios":
        pytest.skip("on the CPU, only ProbIoU takes another way than IoU")
    a, b = leaves(tensors, *(random_boxes(rng, count, span=120, dtype=np.float64) for count in (3, 34)))
    weights = tensors.put(rng.random((3, 34)))
    whole = torch.autograd.grad(boxwise.iou(a, b, mode=mode, fmt="obb"), (a, b), weights)
    paired = torch.autograd.grad(boxwise.iou(a[:, None], b, mode=mode, paired=True, fmt="obb"), (a, b), weights)
    torch.testing.assert_close(whole, paired)


def test_a_matrix_of_many_tiles_holds_its_pairs(backend, rng):
    a, b = (
        random_boxes(rng, 6, span=300).reshape(2, 3, 5),
        random_boxes(rng, 70 if backend.interpreted else 1100, span=300),
    )
    paired = backend.run(boxwise.iou, a[:, :, None], b, mode="probiou", paired=True, fmt="obb")
    np.testing.assert_array_equal(backend.run(boxwise.iou, a, b, mode="probiou", fmt="obb"), paired)


def test_the_intersection_is_no_loss():
    with pytest.raises(ValueError, match="mode must be one of"):
        boxwise.iou_loss(np.ones((2, 4)), np.ones((2, 4)), mode="intersection")
