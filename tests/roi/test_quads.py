"""`roi_sample` of quads."""

import numpy as np
import pytest

import boxwise
from tests.warp import reference

LAST = {"layout": "channels_last"}
QUADS = np.float32([
    [3, 4, 27, 2, 22, 17, 6, 20], [28, 21, 4, 19, 12, 8, 19, 7],
    [5, 3, 2, 15, 20, 21, 29, 1], [-6, -3, 40, 5, 36, 30, 2, 20],
])  # fmt: skip


def perspective(quad, size):
    """From the image to the crop, by solving for the eight unknowns."""
    corners, rows = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size[::-1], []
    for (x, y), (u, v) in zip(np.float64(quad).reshape(4, 2), corners, strict=True):
        rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    return np.append(np.linalg.solve(rows, corners.ravel()), 1).reshape(3, 3)


def test_crops_and_masks_follow_the_perspective(backend, rng):
    image, size = rng.random((24, 32, 3), np.float32), (6, 9)
    crops, mask = backend.run(
        boxwise.roi_sample, image[None], QUADS, None, size, padding="zero", return_mask=True, **LAST
    )
    for quad, crop, inside in zip(QUADS, crops, mask, strict=True):
        np.testing.assert_allclose(crop, reference.warp(image, perspective(quad, size), size), atol=2e-5)
        np.testing.assert_array_equal(inside, reference.warp(image + 1, perspective(quad, size), size, 0, True).all(-1))
    assert mask.all((1, 2)).tolist() == [True, True, True, False]


def test_the_first_corner_is_at_the_top_left(backend, rng):
    if backend.interpreted:
        pytest.skip("the interpreter is slow")
    image, corners = rng.random((1, 8, 8, 3), np.float32), np.float32([[1, 2], [5, 2], [5, 6], [1, 6]])
    quads = np.stack(
        [*(np.roll(corners, -turns, 0) for turns in range(4)), corners[[0, 1, 3, 2]], corners[[1, 0, 3, 2]]]
    )
    part = image[0, 2:6, 1:5]
    expected = [*(np.rot90(part, turns) for turns in range(4)), part, part[:, ::-1]]
    np.testing.assert_array_equal(backend.run(boxwise.roi_sample, image, quads, None, 4, **LAST), expected)


def test_a_quad_without_a_perspective_gives_zeros(backend):
    quads = np.float32([[0, 0, 8, 0, 2, 2, 0, 8], [0, 0, 8, 0, 8, 8, 8, 8], [1] * 8, [0, 0, 8, 0, 8, np.nan, 0, 8]])
    images = np.ones((1, 8, 8, 3), np.float32)
    crops, mask = backend.run(boxwise.roi_sample, images, quads, None, 2, padding="zero", return_mask=True, **LAST)
    assert not crops.any()
    assert not mask.any()


@pytest.mark.parametrize("deterministic", [False, True])
def test_the_gradient_is_the_adjoint(tensors, rng, deterministic):
    quads, scale = (QUADS[1::2], 0.25) if tensors.interpreted else (QUADS, 3)
    shape, size = (1, int(24 * scale), int(32 * scale), 3), (3, 5) if tensors.interpreted else (20, 45)
    images = tensors.put(rng.random(shape, np.float32)).requires_grad_()
    crops = boxwise.roi_sample(images, tensors.put(quads * scale), None, size, deterministic=deterministic, **LAST)
    weights = tensors.put(rng.random(crops.shape, np.float32))
    crops.backward(weights)
    np.testing.assert_allclose(tensors.get(images.grad).sum(), tensors.get(weights).sum(), 1e-5)
    np.testing.assert_allclose(tensors.get(images.grad * images).sum(), tensors.get(crops * weights).sum(), 1e-5)


def test_roi_align_refuses_quads():
    with pytest.raises(ValueError, match="got quads"):
        boxwise.roi_align(np.ones((1, 8, 8, 1)), QUADS, None, 2)
