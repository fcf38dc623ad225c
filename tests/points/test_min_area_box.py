import numpy as np
import pytest

import boxwise
from tests.points import reference
from tests.references.boxes import assert_same_rectangles, random_boxes, stored


def point_sets(rng, count):
    """Clouds, lattices with many repeats, rings, lines, and lines whose points nearly coincide."""
    turns, along = rng.uniform(0, 7, count), rng.integers(0, 4, count)
    yield rng.normal(0, [9, 3], (count, 2))
    yield rng.integers(0, 4, (count, 2)).astype(float)
    yield np.column_stack([9 * np.cos(turns) + 2 * np.sin(turns), 4 * np.sin(turns)])
    yield along[:, None] * rng.choice([0, 1, -0.3, 1 / 3], 2) + 0.1
    yield along[:, None] * rng.normal(0, 1, 2) + rng.normal(0, 1e-15, (count, 2))


@pytest.mark.parametrize("count", [1, 2, 3, 9, 17, 60])
def test_is_the_least(backend, rng, count):
    if backend.interpreted and count not in (2, 9):
        pytest.skip("the interpreter is slow")
    sets = np.stack([points for _ in range(3 if backend.interpreted else 12) for points in point_sets(rng, count)])
    for box, points in zip(backend.run(boxwise.min_area_box, sets), sets, strict=True):
        reference.assert_least_box(box, points, 1e-9)


@pytest.mark.parametrize("count", [3, 40, 700, 5000])
def test_devices_agree_even_on_ties(triton, rng, count):
    if triton.interpreted and count > 40:
        pytest.skip("the interpreter is slow")
    sets = np.float32([points for _ in range(1 if triton.interpreted else 20) for points in point_sets(rng, count)])
    sets = sets[:2] if triton.interpreted else sets
    valid = rng.random(sets.shape[:2]) < 0.9
    boxes = triton.run(boxwise.min_area_box, sets, valid=valid)
    assert_same_rectangles(boxes, "obb", boxwise.min_area_box(sets, valid=valid), "obb", 1e-4)


@pytest.mark.parametrize(("count", "copies"), [(40, 1), (100, 1), (300, 1), (700, 1), (700, 9), (2100, 1)])
def test_hulls_that_are_cut_into_arcs(triton, rng, monkeypatch, count, copies):
    """Ties go as on the CPU. One set has no points, and one a NaN."""
    if triton.interpreted != (count == 40):
        pytest.skip("the interpreter is slow, and a GPU takes its own tiles")
    if triton.interpreted:
        monkeypatch.setattr("boxwise.ops.points.gpu_fit._LARGE", 0)
        monkeypatch.setattr("boxwise.ops.points.gpu_fit._ARCS", 32)
        monkeypatch.setattr("boxwise.ops.points.gpu_fit._TILES", [(count, (32, 64, 1))])
    sets = np.float32([points for _ in range(copies) for points in point_sets(rng, count)])
    valid = rng.random(sets.shape[:2]) < 0.9
    boxes = triton.run(boxwise.min_area_box, sets, valid=valid)
    assert_same_rectangles(boxes, "obb", boxwise.min_area_box(sets, valid=valid), "obb", 1e-4)
    valid[0], valid[1, 7], sets[1, 7] = False, True, np.nan
    np.testing.assert_array_equal(triton.run(boxwise.min_area_box, sets[:2], valid=valid[:2]), [[0] * 5, [np.nan] * 5])


def test_a_filled_rectangle_comes_back(backend, rng):
    boxes = random_boxes(rng, 6)
    corners = stored(boxes, "quad").reshape(6, 4, 2)
    points = np.concatenate([np.float32(rng.dirichlet([3] * 4, (6, 8))) @ corners, corners], 1)
    found = backend.run(boxwise.min_area_box, points.reshape(2, 3, 12, 2))
    assert (found.shape, found.dtype) == ((2, 3, 5), np.float32)
    np.testing.assert_allclose(found.reshape(6, 5), boxwise.normalize_angle(boxes, "le90", fmt="obb"), atol=1e-4)


def test_padding_and_bad_points(backend):
    points = np.tile(np.float32([[0, 0], [2, 8], [0, 8], [2, 0], [np.nan, 0], [0, np.inf]]), (4, 1, 1))
    valid = np.array([[1, 1, 1, 1, 0, 0], [0, 0, 0, 0, 0, 0], [1, 1, 1, 1, 1, 0], [1, 0, 0, 0, 0, 1]], bool)
    expected = np.float32([[1, 4, 8, 2, -np.pi / 2], [0] * 5, [np.nan] * 5, [np.nan] * 5])
    np.testing.assert_array_equal(backend.run(boxwise.min_area_box, points, valid=valid), expected)
    assert backend.run(boxwise.min_area_box, points[:, :0]).tolist() == [[0] * 5] * 4
    assert backend.run(boxwise.min_area_box, points[:0]).shape == (0, 5)


def test_a_million_points_on_a_ring():
    turns = np.linspace(0, 2 * np.pi, 10**6)
    spots = (5 * np.cos(turns) + 2j * np.sin(turns)) * np.exp(0.5j)
    np.testing.assert_allclose(
        boxwise.min_area_box(np.column_stack([spots.real, spots.imag])), [0, 0, 10, 4, 0.5], atol=1e-4
    )


def test_there_is_no_gradient(tensors):
    box = boxwise.min_area_box(tensors.put([[0.0, 0], [2, 0]]).half().requires_grad_())
    assert (box.tolist(), box.element_size()) == ([1, 0, 2, 0, 0], 2)
    with pytest.raises(RuntimeError, match="min_area_box has no gradient"):
        box.sum().backward()
