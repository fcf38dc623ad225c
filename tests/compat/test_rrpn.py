"""Each test with a number in its name, such as r1, guards against one bug of RRPN's overlap."""

import numpy as np
import pytest

from boxwise.compat.rrpn import rbbx_overlaps
from tests import vectors
from tests.iou.reference import overlap


def one(backend, a, b):
    result = backend.run(rbbx_overlaps, np.float32([a]), np.float32([b]))
    assert result.item() == pytest.approx(overlap(np.float32(a), np.float32(b), "obb_deg"), abs=2e-6)
    return result.item()


@vectors.cases("rbbox_overlaps")
def test_public_vectors(backend, case):
    a, b = (vectors.floats(case, name) * np.float32([1, 1, 1, 1, -1]) for name in ("boxes1", "boxes2"))
    rows = slice(4 if backend.interpreted else None)  # test_overlap takes these cases whole
    np.testing.assert_allclose(
        backend.run(rbbx_overlaps, a[rows], b), case["expected"]["iou"][rows], **case["tolerance"]
    )


def test_angles_run_clockwise(backend):
    assert one(backend, [3, 3, 8, 2, -45], [6, 0, 8, 2, -45]) == pytest.approx(0.3069, abs=1e-4)


def test_r1_no_slack_around_small_boxes(backend):
    assert one(backend, [0, 0, 1, 1, 0], [0, 0, 1, 1, 45]) == pytest.approx(0.5**0.5)
    assert one(backend, [0, 0, 2, 2, 0], [2.4, 0, 2, 2, 0]) == 0


def test_r2_nearly_equal_boxes(backend):
    assert one(backend, [100, 100, 50, 20, 30], [100, 100, 50, 20, 30.05]) == pytest.approx(0.99874, abs=1e-5)


def test_r3_small_boxes_cross(backend):
    assert one(backend, [0, 0, 3e-3, 1e-3, 10], [0, 0, 3e-3, 1e-3, 100]) == pytest.approx(0.2)


def test_r4_no_shortcut_for_boxes_that_look_equal(backend):
    assert one(backend, [1, 1, 0, 0, 0], [1, 1, 0, 0, 0]) == 0
    assert one(backend, [0, 0, 1e-6, 1e-6, 0], [5e-6, 0, 1e-6, 1e-6, 0]) == 0


def test_r5_a_box_of_no_area_overlaps_nothing(backend):
    assert one(backend, [2, 2, 0, 3, 20], [2, 2, 4, 4, 0]) == 0
    assert one(backend, [2, 2, 4, 3, 20], [2, 2, 3, 4, 110]) <= 1


def test_r6_far_from_the_origin(backend):
    assert one(backend, [565, 565, 10, 10, 0], [565, 565, 10, 8.3, 0]) == pytest.approx(0.83)
    assert one(backend, [3e6, 3e6, 4, 2, 30], [3e6 + 1, 3e6, 4, 2, 40]) == pytest.approx(0.3987, abs=1e-4)


def test_r7_more_than_two_to_the_31_pairs_and_more_columns_than_a_grid_has_rows(roomy):
    a, b = (roomy.put([[0.0, 0, 2, 2, 0]]).repeat(count, 1) for count in (500, 65535 * 64 + 200_000))
    a[:-1, 0], b[:-1, 0] = 50, 100
    result = rbbx_overlaps(a, b)
    assert result.numel() > 2**31
    assert (result[-1, -1].item(), result.sum().item()) == (1, 1)


def test_r8_shapes_strides_and_empty_input(backend):
    boxes = backend.put(np.float32([[0, 0, 2, 2, 0, 9], [1, 0, 2, 2, 0, 9]]))
    np.testing.assert_allclose(backend.get(rbbx_overlaps(boxes[:, :5], boxes[1:, :5])), [[1 / 3], [1]])
    assert rbbx_overlaps(boxes[:0, :5], boxes[:, :5]).shape == (0, 2)
    with pytest.raises(ValueError, match=r"query_boxes must have shape \(N, 5\)"):
        rbbx_overlaps(boxes[:, :5], boxes)
