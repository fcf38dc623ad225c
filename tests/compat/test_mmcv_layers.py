import functools
import math
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from boxwise.compat import mmcv
from tests.compat import reference
from tests.compat.gradients import assert_agree
from tests.deform import reference as deform
from tests.roi import reference as roi


@pytest.mark.parametrize(
    ("gamma", "weight", "reduction"), [(2, None, "none"), (0.5, [0.5, 2, 3], "mean"), (0, None, "sum")]
)
def test_focal_loss(device, rng, gamma, weight, reduction):
    classes = [0, 2, 3, 1, -1]
    options = device.put(classes), gamma, 0.3, weight and device.put(weight), reduction
    reduce = {"none": torch.clone, "sum": torch.sum, "mean": lambda losses: losses.sum() / 5}[reduction]
    assert_agree(
        lambda logits: mmcv.sigmoid_focal_loss(logits, *options),
        lambda logits: reduce(reference.focal_loss(logits, classes, gamma, 0.3, weight)),
        [rng.normal(0, 3, (5, 3))], device.device,
    )  # fmt: skip


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_focal_loss_of_large_logits(device, dtype):
    logits = torch.tensor([[-200.0, 200], [200, -200]], dtype=dtype, device=device.device, requires_grad=True)
    losses = mmcv.sigmoid_focal_loss(logits, device.put([0, 0]), 0.5, reduction="none")
    losses.sum().backward()
    assert (losses.dtype, losses.tolist()) == (dtype, [[50, 150], [0, 0]])
    assert logits.grad.tolist() == [[-0.25, 0.75], [0, 0]]
    assert mmcv.sigmoid_focal_loss(logits[:0], device.put([0])[:0]) == 0


def test_deformable_attention(device, rng):
    shapes = [(3, 2), (1, 2)]
    values, locations, weights = rng.random((2, 8, 2, 3)), rng.random((2, 3, 2, 2, 2, 2)), rng.random((2, 3, 2, 2, 2))
    arguments = values, np.array(shapes), np.array([0, 6]), locations, weights, 64
    found = device.run(mmcv.MultiScaleDeformableAttnFunction.apply, *arguments)
    assert_allclose(found, deform.attention(values, shapes, locations, weights))


@pytest.mark.parametrize("spread", [0, 1.5])
def test_deformable_convolutions(device, rng, spread):
    """With no offsets, taps lie exactly on the pixels and on the padding."""
    options = (2, 1), (1, 2), (1, 2), 2, 2
    maps, weight, bias = rng.normal(size=(1, 4, 4, 3)), rng.normal(size=(6, 2, 2, 3)), rng.normal(size=6)
    offset, mask = rng.normal(0, spread, (1, 24, 3, 3)), rng.random((1, 12, 3, 3))
    assert_agree(
        lambda *given: mmcv.deform_conv2d(*given, *options),
        lambda maps, offset, weight: reference.deform_conv(maps, offset, None, weight, *options),
        [maps, offset, weight], device.device,
    )  # fmt: skip
    assert_agree(
        lambda *given: mmcv.modulated_deform_conv2d(*given, *options),
        lambda *given: reference.deform_conv(*given[:4], *options) + given[4][:, None, None],
        [maps, offset, mask, weight, bias], device.device,
    )  # fmt: skip


def test_offsets_of_a_finer_level_are_read_as_flat_memory(device, rng):
    def expected(maps, offset, mask, weight):
        offset, mask = (
            torch.stack([each.ravel()[: 4 * len(each)].view(-1, 2, 2) for each in both]) for both in (offset, mask)
        )
        return reference.deform_conv(maps, offset, mask, weight, (1, 1), (0, 0), (1, 1), 1, 1)

    inputs = [rng.normal(size=shape) for shape in [(2, 2, 3, 2), (2, 4, 3, 4), (2, 2, 3, 4), (3, 2, 2, 1)]]
    assert_agree(mmcv.modulated_deform_conv2d, expected, inputs, device.device)


def test_a_deformable_convolution_takes_the_type_of_its_offsets(device):
    ones = functools.partial(torch.ones, device=device.device, requires_grad=True)
    maps, offset = ones(1, 2, 3, 3), ones(1, 2, 3, 3, dtype=torch.bfloat16)
    with torch.autocast(device.device, torch.bfloat16):
        result = mmcv.deform_conv2d(maps, offset, ones(1, 2, 1, 1))
    result.sum().backward()
    assert (result.dtype, result.sum(), maps.grad.sum()) == (torch.bfloat16, 8, 8)


def test_a_tap_with_a_bad_offset_adds_nothing(device):
    maps, weight = device.put(np.ones((1, 1, 1, 4))).requires_grad_(), device.put(np.ones((1, 1, 1, 1)))
    offset = device.put(np.array([[[[np.nan, 0, 1e30, 0]], [[0, -np.inf, 0, 0]]]])).requires_grad_()
    result = mmcv.deform_conv2d(maps, offset, weight)
    result.sum().backward()
    assert result.ravel().tolist() == maps.grad.ravel().tolist() == [0, 0, 0, 1]
    assert not offset.grad[..., :3].any()


def test_what_needs_torchvision_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision.ops", None)
    with pytest.raises(ImportError, match="roi_pool needs torchvision"):
        mmcv.roi_pool(torch.ones(1, 1, 2, 2), torch.zeros(1, 5), 1)


def test_roi_pool(device, rng):
    """The last RoIs are partly off the map, wholly off it, reversed, and of no image."""
    rois = np.array(
        [[1, 1.3, 2.1, 12.2, 9.4], [0, 4.1, 4.2, 4.3, 4.5], [0, -9.1, 5.2, 7.3, 30.1], [1, 40, 1, 50, 5],
         [0, 5.9, 2, 4.5, 6], [2, 1, 1, 5, 5]]
    )  # fmt: skip
    pool, maps = mmcv.RoIPool((2, 3), 0.5), rng.normal(-1, 1, (2, 2, 6, 8))
    assert_agree(
        lambda maps: pool(maps, device.put(rois)), lambda maps: reference.roi_pool(maps, rois, (2, 3), 0.5),
        [maps], device.device,
    )  # fmt: skip
    assert device.run(pool, maps, rois[:0]).shape == (0, 2, 2, 3)
    assert not device.run(pool, maps, np.array([[0, 1, 1, np.inf, 5], [0, np.nan, 1, 4, 5]])).any()


def test_active_rotated_filter(device, rng):
    indices = np.stack([rng.permutation(12) + 1 for _ in range(4)], -1).reshape(2, 2, 3, 4).astype(np.int32)
    assert_agree(
        lambda filters: mmcv.active_rotated_filter(filters, device.put(indices)),
        lambda filters: reference.rotated_filters(filters, indices),
        [rng.normal(size=(2, 3, 2, 2, 3))], device.device,
    )  # fmt: skip


@pytest.mark.parametrize(("points", "shape"), [(1, (-1, 5)), (5, (2, 3, 4, 5))])
def test_rotated_feature_align(device, rng, points, shape):
    boxes = rng.uniform([-4, -4, 0, 0, -3], [8, 10, 6, 6, 3], (2, 3, 4, 5))
    assert_agree(
        lambda maps: mmcv.rotated_feature_align(maps, device.put(boxes.reshape(shape)), 0.5, points),
        lambda maps: reference.feature_align(maps, torch.from_numpy(boxes), 0.5, points),
        [rng.normal(size=(2, 3, 3, 4))], device.device,
    )  # fmt: skip


@pytest.mark.parametrize(("clockwise", "samples"), [(False, 0), (True, 2)])
def test_riroi_align_rotated(device, rng, clockwise, samples):
    rois = np.array([[1, 7.3, 6.2, 9.1, 4.3, 0.6], [0, 4.1, 5.7, 3.2, 7.2, -2.0], [1, 6, 6, 5, 3, 7.7]])

    def expected(maps):
        crops = []
        for image, *box, angle in rois:
            matrix = roi.align_matrix([*box, angle if clockwise else -angle], (2, 3), 6, 7, 0.5, samples, False)
            crop = torch.einsum("ijyx,cyx->cij", torch.from_numpy(matrix), maps[int(image)]).view(2, 4, 2, 3)
            turns, rest = divmod(angle / (math.pi / 2), 1)
            crops.append((1 - rest) * crop.roll(int(turns), 1) + rest * crop.roll(int(turns) - 1, 1))
        return torch.stack(crops).flatten(1, 2)

    pool, maps = mmcv.RiRoIAlignRotated((2, 3), 0.5, samples, 4, clockwise), rng.normal(size=(2, 8, 6, 7))
    assert_agree(lambda maps: pool(maps, device.put(rois)), expected, [maps], device.device)
    assert device.run(pool, maps, rois[:0]).shape == (0, 8, 2, 3)
    assert not device.run(pool, maps, np.array([[0, 4, 4, 2, 2, np.nan]])).any()
