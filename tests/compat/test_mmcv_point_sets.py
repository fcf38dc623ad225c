import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from boxwise.compat import mmcv
from boxwise.compat.mmcv import _point_sets
from tests.backends import with_peak_bytes
from tests.compat import reference
from tests.compat.gradients import assert_agree
from tests.points import reference as points_reference
from tests.references.boxes import random_boxes, stored


def point_sets(rng, count):
    """Scattered sets, then one with all nine points on its hull, and one whose hull is a triangle."""
    sets = rng.uniform(-20, 20, (count, 1, 2)) + rng.normal(0, 15, (count, 9, 2))
    ring = rng.permutation(np.exp(2j * np.pi * np.arange(9) / 9 + 0.1j)) * 20
    sets[-2], sets[-1] = np.stack([ring.real, ring.imag], -1), sets[-1] / 20
    sets[-1, :3] = [[-31, -12], [32, -17], [3, 28]]
    return sets.reshape(count, 18)


def degenerate_sets(rng):
    """Points of a small grid repeat and line up. Then a turned grid, a line and a single point."""
    grid = (np.mgrid[:3, :3].reshape(2, 9).T @ [1, 1j]) * np.exp(0.7j)
    odd = [np.stack([grid.real, grid.imag], -1), np.arange(9.0).repeat(2) / 3, np.ones(18)]
    return np.concatenate([rng.integers(0, 4, (20, 18)), [each.ravel() for each in odd]])


def test_convex_iou(device, rng):
    sets, quads = point_sets(rng, 8), random_boxes(rng, 6, "quad", 40, np.float64)
    expected = [[reference.convex_overlap(points, quad) for quad in quads] for points in sets]
    assert_allclose(device.run(mmcv.convex_iou, sets, quads), expected, atol=1e-12)
    assert_allclose(device.run(mmcv.convex_iou, np.float32(sets), np.float32(quads)), expected, atol=1e-6)
    assert not device.run(mmcv.convex_iou, sets, quads + 500).any()


def test_points_that_repeat_or_line_up(device, rng):
    sets, quads = degenerate_sets(rng), np.array([[1.0, 0, 1, 2, 3, 2, 3, 0], [0, 1, 1, 0, 3, 2, 2, 3]])
    expected = [[reference.convex_overlap(points, quad) for quad in quads] for points in sets]
    assert_allclose(device.run(mmcv.convex_iou, sets, quads), expected, atol=1e-12)
    giou, grads = device.run(mmcv.convex_giou, sets, quads[[0] * len(sets)])
    assert_allclose(giou, [reference.convex_overlap(points, quads[0], True) for points in sets], atol=1e-12)
    assert np.isfinite(grads).all()
    assert device.run(mmcv.convex_iou, sets[-1:], sets[-1:, :8]) == 0


def test_convex_giou_and_its_derivatives(device, rng):
    sets, quads = point_sets(rng, 5), random_boxes(rng, 5, "quad", 40, np.float64)
    quads[0] += 200
    with torch.inference_mode():
        giou, grads = device.run(mmcv.convex_giou, sets, quads)
    for points, quad, value, grad in zip(sets, quads, giou, grads, strict=True):
        moved = [reference.convex_overlap(points + step, quad, True) for step in np.eye(18) * 1e-6]
        assert value == pytest.approx(reference.convex_overlap(points, quad, True), abs=1e-12)
        assert_allclose(grad, (moved - value) / 1e-6, atol=1e-8)


def test_only_the_first_of_equal_points_gets_the_derivative(device):
    points, quad = np.array([[1.0, 1, 3, 1, 1, 3] * 3]), np.array([[0.0, 0, 4, 0, 4, 4, 0, 4]])
    grads = device.run(mmcv.convex_giou, points, quad)[1]
    assert_allclose(grads[0] * 16, [-1, -1, 1, 0, 0, 1] + [0] * 12, atol=1e-12)


def test_a_set_with_nan_spoils_only_its_own_row(device, rng):
    sets, quads = point_sets(rng, 3), random_boxes(rng, 3, "quad", 40, np.float64)
    sets[1, 7] = np.nan
    for result in device.run(mmcv.convex_iou, sets, quads)[:, 0], device.run(mmcv.convex_giou, sets, quads)[0]:
        assert np.isnan(result).tolist() == [False, True, False]


def test_min_area_polygons_start_where_mmcv_does(device, rng):
    boxes = np.array([[5, 6, 8, 3, 0], [5, 6, 3, 8, 0], [5, 6, 8, 3, 0.4], [5, 6, 3, 8, 0.4], [1, 2, 7, 2, 1.5]])
    corners = stored(boxes, "quad", np.float64).reshape(-1, 4, 2)
    inner = rng.dirichlet(np.ones(4), (5, 5)) @ corners
    sets = np.concatenate([corners, inner], 1)[:, rng.permutation(9)].reshape(-1, 18)
    assert_allclose(device.run(mmcv.min_area_polygons, sets), corners[:, [1, 0, 3, 2]].reshape(-1, 8), atol=1e-12)


def test_points_in_polygons(device, rng):
    points, quads = np.float32(rng.uniform(-40, 40, (30, 2))), random_boxes(rng, 5, "quad", 40)
    expected = np.float32(points_reference.matrix(points, quads, "quad"))
    assert_array_equal(device.run(mmcv.points_in_polygons, points, quads), expected, strict=True)
    grid = np.float32(np.mgrid[:5, :5].reshape(2, -1).T)
    inside = device.run(mmcv.points_in_polygons, grid, np.float32([[2, 0, 4, 2, 2, 4, 0, 2], [0, 0, 0, 2, 2, 2, 2, 0]]))
    assert inside.sum(0).tolist() == [5, 1]


def test_chamfer_distance(device, rng, monkeypatch):
    monkeypatch.setattr(_point_sets, "_DISTANCES_AT_ONCE", 50)
    a, b = rng.normal(size=(2, 7, 2)), rng.normal(size=(2, 4, 2))
    assert_agree(
        lambda a, b: torch.cat(mmcv.chamfer_distance(a, b)[:2], 1),
        lambda a, b: torch.cat([torch.cdist(a, b).amin(2), torch.cdist(a, b).amin(1)], 1) ** 2,
        [a, b], device.device,
    )  # fmt: skip
    b[:, 3] = b[:, 0]
    distances = np.linalg.norm(a[:, :, None] - b[:, None], axis=-1)
    for found, axis in zip(device.run(mmcv.chamfer_distance, a, b)[2:], (2, 1), strict=True):
        assert_array_equal(found, np.int32(distances.argmin(axis)), strict=True)


def test_no_sets_or_no_quads(device):
    sets, quads = np.ones((2, 18)), np.ones((3, 8))
    assert device.run(mmcv.convex_iou, sets[:0], quads).shape == (0, 3)
    assert device.run(mmcv.convex_iou, sets, quads[:0]).shape == (2, 0)
    assert [part.shape for part in device.run(mmcv.convex_giou, sets[:0], quads[:0])] == [(0,), (0, 18)]
    assert device.run(mmcv.min_area_polygons, sets[:0]).shape == (0, 8)
    assert [part.shape for part in device.run(mmcv.chamfer_distance, *[np.ones((0, 3, 2))] * 2)] == [(0, 3)] * 4


def test_memory_is_a_few_times_that_of_the_result(cuda, rng):
    sets, quads = cuda.put(point_sets(rng, 20_000), np.float32), cuda.put(random_boxes(rng, 500, "quad", 1000))
    for call in lambda: mmcv.convex_iou(sets, quads), lambda: mmcv.points_in_polygons(sets[:, :2], quads):
        result, peak = with_peak_bytes(call)
        assert peak < 4.5 * result.nbytes
