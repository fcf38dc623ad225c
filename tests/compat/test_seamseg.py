"""Each test with a number in its name, such as s1, guards against one bug of seamseg's sampler."""

import numpy as np
import pytest

import boxwise
from boxwise.compat.seamseg import roi_sampling
from tests import vectors
from tests.roi.helpers import FIRST, noise


def sampled(backend, x, boxes, size, *options):
    return backend.run(roi_sampling, x, np.array(boxes, "f4").reshape(-1, 4), np.zeros(len(boxes), int), size, *options)


@vectors.cases("roi_sampling")
def test_vectors(backend, case):
    x, boxes, index = (
        vectors.floats(case, "x"),
        vectors.floats(case, "rois_xyxy"),
        np.array(case["inputs"]["batch_indices"]),
    )
    (h, w), ratio, scale, aligned = map(
        case["params"].get, ("output_size", "sampling_ratio", "spatial_scale", "aligned")
    )
    fine = backend.run(
        roi_sampling, x, boxes[:, [1, 0, 3, 2]] * scale + (0 if aligned else 0.5), index, (h * ratio, w * ratio)
    )
    pooled = fine.reshape(len(boxes), -1, h, ratio, w, ratio).mean((3, 5))
    direct = backend.run(
        boxwise.roi_align, x, boxes, index, (h, w), scale=scale, sampling_ratio=ratio, aligned=aligned, **FIRST
    )
    for found in (pooled, direct):
        np.testing.assert_allclose(found, case["expected"]["y"], **case["tolerance"])


def test_s1_nearest_ignores_its_neighbours(backend):
    x = np.array([[[[np.nan, np.inf, np.nan], [np.inf, 7, -np.inf], [np.nan, np.nan, np.nan]]]], "f4")
    assert (sampled(backend, x, [[1, 1, 2, 2]], (2, 2), "nearest") == 7).all()


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
@pytest.mark.parametrize("padding", ["border", "zero"])
def test_s2_nan_and_huge_coordinates(backend, interpolation, padding):
    x = np.arange(1, 7, dtype="f4").reshape(1, 1, 2, 3)
    boxes = [[np.nan, 0, 1, 1], [0, 0, 1, np.inf], [2**32] * 4, [-3e38, 3e38, -1e20, 1e20], [-3e38, -3e38, 3e38, -1e10]]
    y, mask = sampled(backend, x, boxes, (2, 2), interpolation, padding, True)
    expected = np.array([[0, 0], [0, 0], [6, 6], [3, 3], [1, 4]]) * (padding == "border")
    np.testing.assert_array_equal(y[:, 0], np.stack([expected, expected], -1))
    np.testing.assert_array_equal(mask, np.zeros((5, 2, 2), np.uint8), strict=True)


def test_s3_bad_indices_and_no_boxes(backend):
    x, boxes = np.ones((2, 1, 2, 2), "f4"), np.array([[0, 0, 2, 2]] * 5, "f4")
    y, mask = backend.run(roi_sampling, x, boxes, np.array([1, -1, 2, 2**32, -(2**63)]), (1, 1), valid_mask=True)
    assert y.ravel().tolist() == mask.ravel().tolist() == [1, 0, 0, 0, 0]
    assert sampled(backend, x, [], (3, 4)).shape == (0, 1, 3, 4)


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
def test_s4_samples_sit_at_the_centres_of_cells(backend, rng, interpolation):
    x = noise(rng, 1, 2, 7, 41)
    y = sampled(backend, x, [[0, 0, 7, 41], [7, 41, 0, 0]], (7, 41), interpolation)
    np.testing.assert_array_equal(y, [x[0], x[0, :, ::-1, ::-1]])


def test_a_sample_on_a_boundary_takes_the_higher_pixel(backend):
    x, sides = np.arange(64, dtype="f4").reshape(1, 1, 1, 64), np.arange(2, 64, 2)
    y = sampled(backend, x, [[0, 0, 1, side] for side in sides], (1, 41), "nearest")
    np.testing.assert_array_equal(y[:, 0, 0], (2 * np.arange(41) + 1) * sides[:, None] // 82)


def test_roi_sampling_keeps_float32_coordinates(backend):
    x = np.array([[[[0.0, 1.0]]]])
    y = backend.run(roi_sampling, x, np.array([[0, 0.6, 1, 0.6]]), np.array([0]), (1, 1))
    assert y.dtype == np.float64
    assert y.item() == float(np.float32(0.6)) - 0.5


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"interpolation": "cubic"}, ValueError, "interpolation"),
        ({"padding": "wrap"}, ValueError, "padding"),
        ({"x": np.ones((1, 3, 4, 4), "f2")}, TypeError, "float16"),
        ({"bbx": np.ones(4)}, ValueError, "bbx"),
    ],
)
def test_bad_arguments(changes, error, words):
    given = {"x": np.ones((1, 3, 4, 4), "f4"), "bbx": np.ones((1, 4)), "idx": [0], "roi_size": (2, 2)}
    with pytest.raises(error, match=words):
        roi_sampling(**given | changes)
