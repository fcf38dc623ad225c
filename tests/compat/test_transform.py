"""Android's and Caffe2's box decoding. Tests named for B1 and B2 pin the bugs of the original."""

import numpy as np
import pytest

from boxwise.compat import _transform, caffe2, nnapi
from tests import vectors

ONES, IMAGE = (1, 1, 1, 1), np.float32([[100, 100, 1]])


def rotated(backend, android, angles, threshold=1.0):
    """Boxes that stick out to the left, unchanged by their deltas."""
    rois = np.float32([[0, 50, 21, 11, angle] for angle in angles])
    if android:
        return backend.run(
            nnapi.rotated_bbox_transform, rois, np.zeros_like(rois), IMAGE, ONES, False, True, -90, 90, threshold
        )[0]
    return backend.run(
        caffe2.bbox_transform, rois, np.zeros_like(rois), IMAGE, rotated=True, clip_angle_thresh=threshold
    )[0]


@vectors.cases("bbox_transform", "bbox_transform")
def test_android_vectors_in_both_flavours(backend, case):
    inputs, params = [vectors.floats(case, name) for name in ("rois", "deltas", "im_info")], case["params"]
    options = [params["weights"], params["apply_scale"]]
    if params["rotated"]:
        options += [
            params[name] for name in ("angle_bound_on", "angle_bound_lo", "angle_bound_hi", "clip_angle_thresh")
        ]
    android = nnapi.rotated_bbox_transform if params["rotated"] else nnapi.axis_aligned_bbox_transform
    keywords = {name: value for name, value in params.items() if name != "flavour"}
    results = backend.run(android, *inputs, *options), backend.run(caffe2.bbox_transform, *inputs, **keywords)
    for (boxes, counts), dtype in zip(results, (np.int32, np.float32), strict=True):
        np.testing.assert_allclose(boxes, case["expected"]["boxes"], **case["tolerance"])
        np.testing.assert_array_equal(counts, np.array(case["expected"]["batch_splits"], dtype), strict=True)


@vectors.cases("bbox_transform", "decode_only")
def test_caffe2_decoding_vectors(backend, case):
    params = case["params"]
    bounds = _transform.angle_bounds(params["angle_bound_on"], params["angle_bound_lo"], params["angle_bound_hi"])
    inputs = vectors.floats(case, "boxes"), vectors.floats(case, "deltas")
    boxes = backend.run(
        _transform.decoded, *inputs, params["weights"], _transform.Rules(params["legacy_plus_one"], bounds)
    )
    np.testing.assert_allclose(boxes, case["expected"]["boxes"], **case["tolerance"])


@vectors.cases("bbox_transform", "clip_only")
def test_caffe2_clipping_vectors(backend, case):
    boxes, params = vectors.floats(case, "boxes"), case["params"]
    inputs = boxes, np.zeros_like(boxes), np.float32([[params["height"], params["width"], 1]])
    options = {"rotated": True, "angle_bound_on": False, "clip_angle_thresh": params["clip_angle_thresh"]}
    result, _ = backend.run(caffe2.bbox_transform, *inputs, **options)
    np.testing.assert_allclose(result, case["expected"]["boxes"], **case["tolerance"])


def test_android_wraps_all_the_way_and_caffe2_one_step(backend):
    angles = [90, -90, 100, 500, -460]
    assert rotated(backend, True, angles)[:, 4].tolist() == [90, -90, -80, -40, 80]
    assert rotated(backend, False, angles)[:, 4].tolist() == [90, -90, -80, 320, -280]


def test_only_caffe2_clips_at_the_threshold(backend):
    assert rotated(backend, True, [0.5, 1, 180])[:, 2].tolist() == [11, 21, 11]
    assert rotated(backend, False, [0.5, 1, 1.5])[:, 2].tolist() == [11, 11, 21]
    assert rotated(backend, False, [0], threshold=-1)[:, 2].tolist() == [21]


def test_image_sizes_round_half_up_and_rois_come_in_any_order(backend):
    rois, im_info = np.float32([[2, 0, 0, 90, 90], [0, 0, 0, 90, 90]]), np.float32([[5, 9, 2], [9, 9, 1], [0, 7, 1]])
    inputs = rois, np.zeros((2, 4), np.float32), im_info
    boxes, counts = backend.run(nnapi.axis_aligned_bbox_transform, *inputs, ONES, False)
    assert (boxes.tolist(), counts.tolist()) == ([[0, -1, 6, -1], [0, 0, 4, 2]], [1, 0, 1])
    assert backend.run(caffe2.bbox_transform, *inputs)[0].tolist() == [[0, 0, 6, 0], [0, 0, 8, 4]]
    assert backend.run(caffe2.bbox_transform, *inputs, legacy_plus_one=False)[0][1].tolist() == [0, 0, 10, 6]


def test_android_moves_a_rotated_box_to_minus_one_in_an_image_of_no_pixels(backend):
    inputs = np.float32([[4, 3, 5, 3, 0]]), np.zeros((1, 5), np.float32), np.float32([[9, 0, 1]])
    boxes, _ = backend.run(nnapi.rotated_bbox_transform, *inputs, ONES, False, False, 0, 0, 1)
    assert boxes.tolist() == [[-1, 3, 1, 3, 0]]


def test_no_rois(backend):
    inputs = np.zeros((0, 5), np.float32), np.zeros((0, 8), np.float32), IMAGE
    boxes, counts = backend.run(nnapi.axis_aligned_bbox_transform, *inputs, ONES, True)
    assert (boxes.shape, counts.tolist()) == ((0, 8), [0])


def test_b1_wrapping_ends_for_any_angle(backend):
    angles = rotated(backend, True, [2.0**33, -1e30, np.inf, np.nan])[:, 4]
    assert (np.abs(angles[:2]) <= 90).all()
    assert not np.isfinite(angles[2:]).any()
    for low, high in [(90, -90), (0, 0), (0, 100)]:
        with pytest.raises(ValueError, match="positive multiple of 180"):
            nnapi.rotated_bbox_transform(np.ones((1, 5)), np.ones((1, 5)), IMAGE, ONES, False, True, low, high, 1)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rois": [[1, 0, 0, 5, 5]]}, r"image numbers in rois must be whole and in \[0, 1\)"),
        ({"rois": [[-1, 0, 0, 5, 5]]}, "image numbers"),
        ({"rois": [[0, 5, 0, 5, 5]]}, "x1 < x2"),
        ({"rois": [[0, 0, 5, 5]], "im_info": [[9, 9, 1]] * 2}, "rois must have shape"),
        ({"deltas": [[0] * 6]}, "deltas must have shape"),
        ({"im_info": [[9, 9]]}, "im_info must have shape"),
        ({"im_info": [[9, 9, 0]]}, "scales"),
        ({"weights": (1, 0, 1, 1)}, "weights"),
    ],
)
def test_b2_arguments_are_checked(changes, words):
    given = {
        "rois": [[0, 0, 0, 5, 5]],
        "deltas": [[0] * 4],
        "im_info": [[9, 9, 1]],
        "weights": ONES,
        "apply_scale": True,
    }
    with pytest.raises(ValueError, match=words):
        nnapi.axis_aligned_bbox_transform(**given | changes)


def test_b2_on_a_gpu_a_bad_image_number_gives_nan(cuda):
    rois = np.float32([[0, 0, 0, 5, 5], [7, 0, 0, 5, 5]])
    boxes, counts = cuda.run(nnapi.axis_aligned_bbox_transform, rois, np.zeros((2, 4), np.float32), IMAGE, ONES, True)
    np.testing.assert_array_equal(boxes, [[0, 0, 5, 5], [np.nan] * 4])
    assert counts.tolist() == [1]
