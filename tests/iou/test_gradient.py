import numpy as np
import pytest
import torch

import boxwise
from tests.iou import reference
from tests.references.boxes import both, random_boxes, stored
from tests.references.families import FAMILIES, pairs


def overlap(a, b, fmt, **options):
    return boxwise.iou3d(a, b, **options) if fmt == "solid" else boxwise.iou(a, b, fmt=fmt, **options)


def formats(fmt):
    return ("box3d", "box3d") if fmt == "solid" else both(fmt)


def leaves(tensors, *arrays):
    return [tensors.put(array).requires_grad_() for array in arrays]


def check_against_differences(tensors, rng, fmt, mode, scale=1):
    """Each pair depends on its own boxes alone, so one nudge of a column checks every row."""
    boxes = [random_boxes(rng, 60, name, 50, np.float64) for name in formats(fmt)]
    for part in boxes:
        part[:, : {5: 4, 7: 6}.get(part.shape[1])] *= scale  # all but the angle
    inputs = leaves(tensors, *boxes)
    gradients = torch.autograd.grad(overlap(*inputs, fmt, mode=mode, paired=True).sum(), inputs)
    for side, gradient in enumerate(gradients):
        nudges = 1e-6 * np.eye(boxes[side].shape[1])[:, None]
        up, down = (
            overlap(
                *(part + sign * nudges if k == side else part for k, part in enumerate(boxes)),
                fmt,
                mode=mode,
                paired=True,
            )
            for sign in (1, -1)
        )
        np.testing.assert_allclose(tensors.get(gradient), (up - down).T / 2e-6, atol=1e-7, rtol=1e-5)


@pytest.mark.parametrize("mode", reference.MODES)
@pytest.mark.parametrize("fmt", ["xyxy", "obb", "quad", "solid"])
def test_every_mode(tensors, rng, fmt, mode):
    check_against_differences(tensors, rng, fmt, mode)


@pytest.mark.parametrize(
    "fmt", [("yxyx", "xywh"), ("cxcywh", "obb_deg_ccw"), ("box3d", "xyxy"), ("obb_deg", "quad")], ids=str
)
def test_every_format(tensors, rng, fmt):
    check_against_differences(tensors, rng, fmt, "ciou")


def test_gradcheck_of_a_batched_matrix_and_of_the_loss(tensors, rng):
    a, b = random_boxes(rng, 4, span=50, dtype=np.float64), random_boxes(rng, 33, span=90, dtype=np.float64)
    options = {"fast_mode": tensors.interpreted}
    assert torch.autograd.gradcheck(
        lambda a, b: boxwise.iou(a, b, fmt="obb"), leaves(tensors, a.reshape(2, 2, 5), b), **options
    )
    weight = tensors.put(rng.random(4))
    assert torch.autograd.gradcheck(
        lambda a, b: boxwise.iou_loss(a, b, form="log", weight=weight, fmt="obb"),
        leaves(tensors, a, a * 1.1),
        **options,
    )


@pytest.mark.parametrize(
    ("fmt", "mode"),
    [("xyxy", "giou"), ("xyxy", "iou"), ("obb", "iou"), ("obb", "ciou"), ("quad", "iou"), ("solid", "iou")],
)
def test_identical_boxes_get_exactly_zero(tensors, rng, fmt, mode):
    boxes = random_boxes(rng, 100, formats(fmt)[0])
    inputs = leaves(tensors, boxes, boxes)
    for gradient in torch.autograd.grad(overlap(*inputs, fmt, mode=mode, paired=True).sum(), inputs):
        assert not gradient.any()


@pytest.mark.parametrize("mode", ["giou", "ciou"])
@pytest.mark.parametrize("fmt", ["xyxy", "obb", "quad", "solid"])
def test_shared_edges_and_zero_sizes_stay_finite(tensors, rng, fmt, mode):
    grid = rng.integers([0, 0, -1, 0, 0], 3, (2, 150, 5)) * [1, 1, 2, 2, np.pi / 2]
    a, b = np.concatenate([grid, *(pairs(family, 10) for family in FAMILIES)], 1)
    inputs = leaves(tensors, *(stored(boxes, formats(fmt)[0]) for boxes in (a, b)))
    values = overlap(*inputs, fmt, mode=mode, paired=True)
    assert all(part.isfinite().all() for part in (values, *torch.autograd.grad(values.sum(), inputs)))


def test_many_pairs_get_the_gradients_of_the_diagonal(rng):
    a, b = (torch.from_numpy(random_boxes(rng, 555, "obb", 60)).requires_grad_() for _ in range(2))
    weights = torch.from_numpy(rng.random(555, np.float32))
    paired = torch.autograd.grad(boxwise.iou(a, b, paired=True, fmt="obb"), (a, b), weights)
    diagonal = torch.autograd.grad(boxwise.iou(a, b, fmt="obb").diagonal(), (a, b), weights)
    torch.testing.assert_close(paired, diagonal, rtol=0, atol=0)


def test_descent_brings_boxes_together(tensors, rng):
    if tensors.interpreted:
        pytest.skip("hundreds of launches are too slow for the interpreter")
    target = random_boxes(rng, 1000)
    start = target + rng.normal(0, [2, 2, 1.5, 1.5, 0.3], target.shape).astype(np.float32)
    target, start, scale = map(tensors.put, (target, start, [10, 10, 10, 10, 0.5]))
    steps = torch.zeros_like(start, requires_grad=True)
    optimiser = torch.optim.SGD([steps], lr=0.2, momentum=0.8)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.985)
    assert boxwise.iou(start, target, paired=True, fmt="obb").mean() < 0.7
    for _ in range(400):
        optimiser.zero_grad()
        boxwise.iou_loss(start + scale * steps, target, reduction="sum", fmt="obb").backward()
        optimiser.step()
        schedule.step()
    assert boxwise.iou(start + scale * steps, target, paired=True, fmt="obb").mean() > 0.99


def test_loss_forms_and_reductions(backend, rng):
    pred, target, weight = random_boxes(rng, 20), random_boxes(rng, 20), rng.random(20, np.float32)
    iou = reference.paired(pred, target, "obb")
    for options, expected in [
        ({}, np.mean(1 - iou)),
        ({"reduction": "sum", "weight": weight}, np.sum((1 - iou) * weight)),
        ({"reduction": "none", "form": "log", "eps": 0.01}, -np.log(np.maximum(iou, 0.01))),
    ]:
        options = {name: backend.put(value) if name == "weight" else value for name, value in options.items()}
        loss = boxwise.iou_loss(backend.put(pred), backend.put(target), fmt="obb", **options)
        np.testing.assert_allclose(loss.tolist(), expected, rtol=1e-5)
    assert boxwise.iou_loss(backend.put(pred[:0]), backend.put(target[:0]), fmt="obb") == 0


@pytest.mark.parametrize("form", ["linear", "log"])
def test_a_row_of_weight_zero_adds_nothing(tensors, rng, form):
    pred, target = random_boxes(rng, 2, span=5), random_boxes(rng, 2, span=5)
    pred[1] = np.nan
    (pred,) = leaves(tensors, pred)
    options = {"form": form, "reduction": "sum", "fmt": "obb"}
    loss = boxwise.iou_loss(pred, tensors.put(target), weight=tensors.put([1.0, 0.0]), **options)
    loss.backward()
    assert loss == boxwise.iou_loss(pred[:1], tensors.put(target[:1]), **options)
    assert pred.grad[0].any()
    assert not pred.grad[1].any()
    assert boxwise.iou_loss(pred, tensors.put(target), **options).isnan()


def test_half_precision_boxes_get_gradients_of_their_own_type(tensors, rng):
    pred, target = (tensors.put(random_boxes(rng, 5, span=5)) for _ in range(2))
    half = pred.bfloat16().requires_grad_()
    full = half.detach().float().requires_grad_()
    for boxes in (half, full):
        boxwise.iou_loss(boxes, target, fmt="obb").backward()
    assert torch.equal(half.grad, full.grad.bfloat16())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"form": "square"}, "form"),
        ({"reduction": "max"}, "reduction"),
        ({"eps": 0}, "eps"),
        ({"weight": np.ones((2, 1))}, "weight"),
    ],
)
def test_bad_loss_arguments(options, words):
    with pytest.raises(ValueError, match=words):
        boxwise.iou_loss(np.ones((2, 4)), np.ones((2, 4)), **options)
