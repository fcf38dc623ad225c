"""Each test with a number in its name, such as d1, guards against one bug of TensorFlow's drawing."""

import numpy as np
import pytest

from boxwise.compat.tensorflow import draw_bounding_boxes
from tests import vectors
from tests.draw import reference

DEFAULT = [
    (1, 1, 0, 1), (0, 0, 1, 1), (1, 0, 0, 1), (0, 1, 0, 1), (0.5, 0, 0.5, 1),
    (0.5, 0.5, 0, 1), (0.5, 0, 0, 1), (0, 0, 0.5, 1), (0, 1, 1, 1), (1, 0, 1, 1),
]  # fmt: skip


def painted(backend, *boxes, size=(11, 11)):
    return backend.run(draw_bounding_boxes, np.zeros((1, *size, 1), np.float32), np.float32([boxes]))[0, ..., 0] > 0


@vectors.cases("draw_bounding_boxes")
def test_public_vectors(backend, case):
    images = np.array(case["inputs"]["images"], case["params"]["dtype"])
    colors = None if case["inputs"]["colors"] is None else vectors.floats(case, "colors")
    result = backend.run(draw_bounding_boxes, images, vectors.floats(case, "boxes"), colors)
    assert result.dtype == images.dtype
    np.testing.assert_allclose(result, case["expected"]["images"], **case["tolerance"])


@pytest.mark.parametrize(("channels", "dtype"), [(1, np.float32), (3, np.float32), (4, np.float16), (3, np.uint8)])
def test_matches_the_reference(backend, rng, channels, dtype):
    images, colors = (9 * rng.random((2, 21, 32, channels))).astype(dtype), 250 * rng.random((3, 5), np.float32)
    boxes = rng.uniform([-0.3, -0.3, 0.2, 0.2], [0.8, 0.8, 1.3, 1.3], (2, 8, 4)).astype(np.float32)
    boxes[:, 1, 2], boxes[:, 2, 2:] = boxes[:, 1, 0], boxes[:, 2, :2]
    result = backend.run(draw_bounding_boxes, images, boxes, colors)
    np.testing.assert_array_equal(result, reference.draw_bounding_boxes(images, boxes, colors))


def test_the_product_is_float32(backend):
    assert float(np.float32(0.7)) * 10 < 7
    assert np.argwhere(painted(backend, [0.7, 0.7, 0.7, 0.7])).tolist() == [[7, 7]]


def test_inversion_is_judged_after_truncation(backend):
    assert np.argwhere(painted(backend, [0.39, 0.39, 0.31, 0.31])).tolist() == [[3, 3]]
    assert not painted(backend, [0.41, 0.1, 0.39, 0.9], [1.2, 0, 1.5, 1]).any()


@pytest.mark.parametrize("colors", [None, [], np.zeros((0, 4), np.float32), [[9, 8, 7, 6], [5, 4, 3, 2], [1, 1, 1, 1]]])
def test_d1_colors_cycle_by_rows(backend, colors):
    boxes = np.float32([[[0, (k + 0.5) / 15, 0, (k + 0.5) / 15] for k in range(13)]] * 2)
    boxes[:, 4] = np.nan  # a skipped box still counts
    result = backend.run(draw_bounding_boxes, np.zeros((2, 1, 16, 4), np.float32), boxes, colors)
    table = DEFAULT if colors is None or len(colors) == 0 else colors
    expected = [(0, 0, 0, 0) if k == 4 else table[k % len(table)] for k in range(13)]
    np.testing.assert_array_equal(result[:, 0, :13], [expected] * 2)


def test_d2_the_latest_box_wins_at_every_crossing(backend, rng):
    lines = [[at, 0, at, 1] if across else [0, at, 1, at] for at in np.arange(0.5, 12) / 11.9 for across in (0, 1)]
    boxes, colors = rng.permutation(np.float32(lines))[None], np.arange(1, 25, dtype=np.float32)[:, None]
    images = np.zeros((1, 12, 12, 1), np.float32)
    alone = [reference.draw_bounding_boxes(images, boxes[:, [k]], colors[[k]]) for k in range(24)]
    np.testing.assert_array_equal(backend.run(draw_bounding_boxes, images, boxes, colors), np.max(alone, 0))


@pytest.mark.parametrize("channels", [2, 5])
def test_d3_other_channel_counts_are_refused(backend, channels):
    with pytest.raises(ValueError, match=f"1, 3 or 4 channels, got {channels}"):
        backend.run(draw_bounding_boxes, np.zeros((1, 4, 4, channels), np.float32), np.zeros((1, 1, 4), np.float32))


def test_d4_rounding_is_towards_zero(backend):
    np.testing.assert_array_equal(painted(backend, [-0.09, -0.09, 0.59, 0.59]), painted(backend, [0, 0, 0.5, 0.5]))
    assert np.argwhere(painted(backend, [-0.11, -0.11, 0.1, 0.1])).tolist() == [[0, 1], [1, 0], [1, 1]]


def test_d5_nan_is_skipped_and_huge_values_are_clamped(backend):
    assert not painted(backend, *np.where(np.eye(4), np.nan, [0.1, 0.1, 0.9, 0.9])).any()
    for huge in (1e10, 3e38, np.inf):
        rows = painted(backend, [0.2, -huge, 0.6, huge], [huge, 0, huge, 1], [-huge, -huge, huge, huge])
        np.testing.assert_array_equal(rows, np.isin(np.indices((11, 11))[0], (2, 6)))


def test_the_result_is_a_copy(backend):
    images = backend.put(np.zeros((1, 4, 4, 3), np.float32))
    for count in (0, 1):
        draw_bounding_boxes(images, backend.put(np.zeros((1, count, 4), np.float32)))[0, 3] = 1
    assert not backend.get(images).any()


@pytest.mark.parametrize(
    ("message", "images", "boxes", "colors"),
    [
        ("images must have shape", (4, 4, 3), (1, 1, 4), (1, 3)),
        ("boxes must have shape", (1, 4, 4, 3), (1, 4), (1, 3)),
        ("boxes must have shape", (2, 4, 4, 3), (1, 1, 4), (1, 3)),
        ("boxes must have shape", (1, 4, 4, 3), (1, 1, 5), (1, 3)),
        ("colors must have shape", (1, 4, 4, 3), (1, 1, 4), (1, 2)),
        ("colors must have shape", (1, 4, 4, 3), (1, 1, 4), (3,)),
    ],
)
def test_bad_shapes(message, images, boxes, colors):
    with pytest.raises(ValueError, match=message):
        draw_bounding_boxes(np.zeros(images), np.zeros(boxes), np.zeros(colors))
