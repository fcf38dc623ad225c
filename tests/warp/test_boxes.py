import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import boxwise
from boxwise.core.formats import NAMES
from tests.references.boxes import random_boxes, stored
from tests.warp import reference
from tests.warp.reference import square, through, turn

SHEARED = np.array([[1.2, 0.4, -3], [-0.1, 0.7, 5]])
TILTED = np.array([[1.1, 0.2, -4], [-0.2, 1.2, 3], [0.004, -0.002, 1]])
MIRRORED = turn(40, 1.5, target=(30, 0)) @ np.diag([-1, 1, 1])
MATRICES = np.array([square(each) for each in (turn(-100, 0.8, (16, 12), (16, 12)), MIRRORED, SHEARED, TILTED)])
LAST = {"layout": "channels_last"}


def corners(boxes, fmt):
    return boxwise.convert(np.float64(boxes), fmt, "quad").reshape(-1, 4, 2)


def scene(rng, count, fmt):
    boxes = random_boxes(rng, count, span=40) * np.float32([0.6, 0.6, 0.3, 0.3, 1]) + np.float32([16, 12, 1, 1, 0])
    return stored(boxes, fmt), np.arange(count) % len(MATRICES)


@pytest.fixture(params=NAMES)
def fmt(request, backend):
    if backend.interpreted and request.param != "obb":
        pytest.skip("the interpreter is slow")
    return request.param


def test_boxes_and_their_visible_shares(backend, rng, fmt):
    boxes, index = scene(rng, 60, fmt)
    images, sizes = np.zeros((4, 24, 32, 3), np.uint8), [(24, 32), (20, 30), (24, 17), (10, 32)]
    _, found, visible = backend.run(
        boxwise.warp, images, MATRICES, (28, 32), boxes, index, sizes=sizes, fmt=fmt, **LAST
    )
    assert (found.dtype, visible.dtype) == (np.float32, np.float32)
    for before, after, image, share in zip(corners(boxes, fmt), corners(found, fmt), index, visible, strict=True):
        exact = through(MATRICES[image], before)
        assert share == pytest.approx(reference.visible(before, MATRICES[image], sizes[image], (28, 32)), abs=1e-6)
        if NAMES.index(fmt) < 4:
            np.testing.assert_allclose(after[::2], [exact.min(0), exact.max(0)], atol=1e-4)
        elif fmt == "quad" or image < 2:
            np.testing.assert_allclose(after[::-1] if image == 1 and fmt != "quad" else after, exact, atol=1e-4)
        else:
            least = boxwise.min_area_box(exact)
            assert reference.area(after) == pytest.approx(least[2] * least[3], rel=1e-5)
            assert boxwise.points_in_boxes(exact, after.reshape(1, 8), margin=1e-3).all()
            heading, wanted = after[1] - after[0], exact[1] - exact[0] + exact[2] - exact[3]
            assert heading @ wanted > 0.7 * np.linalg.norm(heading) * np.linalg.norm(wanted)
    assert {0, 1} < set(visible.tolist())
    if fmt == "box3d":
        np.testing.assert_array_equal(found[:, [2, 5]], boxes[:, [2, 5]])


def test_the_inverse_takes_boxes_back(backend, rng, fmt):
    boxes, index = scene(rng, 12, fmt)
    matrices = np.array([[[2.0, 0, 3], [0, 0.5, 1]]] * 4) if NAMES.index(fmt) < 4 else MATRICES
    index = index if fmt == "quad" else index % 2
    there = boxwise.transform(boxes, matrices, index, fmt=fmt)
    back = backend.run(boxwise.transform, there, matrices, index, inverse=True, fmt=fmt)
    np.testing.assert_allclose(corners(back, fmt), corners(boxes, fmt), atol=1e-4)


@pytest.mark.parametrize("fmt", NAMES)
@given(seed=st.integers(0, 2**32), kind=st.sampled_from(["similar", "affine", "perspective"]))
def test_a_filled_box_that_is_warped_covers_the_transformed_box(fmt, seed, kind):
    rng = np.random.default_rng(seed)
    box = stored(np.float32([[*rng.uniform(40, 56, 2), *rng.uniform(20, 40, 2), rng.uniform(-3, 3)]]), fmt)
    bend = np.diag([rng.choice([-1.0, 1]), 1, 1])
    if kind != "similar":
        bend[:2, :2] += rng.uniform(-0.2, 0.2, (2, 2))
        bend[2, :2] = rng.uniform(-0.003, 0.003, 2) * (kind == "perspective")
    matrix = (
        square(turn(rng.uniform(0, 360), rng.uniform(0.7, 1.3), target=(64, 64))) @ bend @ square(turn(0, 1, (48, 48)))
    )

    def filled(side, boxes, margin=0.0):
        centres = np.stack(np.meshgrid(*[np.arange(side) + 0.5] * 2), -1).reshape(-1, 2)
        quads = corners(boxes, fmt).reshape(-1, 8)
        return boxwise.points_in_boxes(centres, quads, margin=margin).reshape(side, side)

    image, moved, visible = boxwise.warp(255 * filled(96, box).astype(np.uint8), matrix, 128, box, fmt=fmt)
    covered, is_upright = image > 127, NAMES.index(fmt) < 4
    assert visible == 1
    assert not (covered & ~filled(128, moved, 1.2)).any()
    if fmt == "quad" or (kind == "similar" and not is_upright):
        assert (covered ^ filled(128, moved)).sum() < 0.08 * covered.sum()
    else:  # the box is larger than the shape, but each of its sides touches that
        points, quad = np.argwhere(covered)[:, ::-1] + 0.5, corners(moved, fmt)[0]
        for start, edge in zip(quad, np.roll(quad, -1, 0) - quad, strict=True):
            assert abs((points - start) @ [edge[1], -edge[0]]).min() < 2.5 * np.linalg.norm(edge)


def test_padding_and_boxes_of_no_image(backend):
    boxes = np.float32([[0, 0, 0, 0, 0], [5, 5, 4, 0, 1], [5, 5, -4, -2, 1], [5, 5, 4, 2, 1], [5, 5, 4, 2, np.nan]])
    boxes, index = np.vstack([boxes, boxes[[3, 3]]]), np.array([0] * 5 + [-1, 2**32])
    images = np.zeros((1, 16, 16, 3), np.uint8)
    _, found, visible = backend.run(boxwise.warp, images, SHEARED[None], 16, boxes, index, fmt="obb", **LAST)
    assert visible.tolist() == [0, 0, 0, 1, 0, 0, 0]
    assert (boxwise.area(found[:3], fmt="obb") < 1e-9).all()
    assert np.isnan(found[4]).all()
    np.testing.assert_array_equal(found[5:], boxes[5:])


def test_a_box_across_the_horizon_and_a_singular_inverse_give_nan():
    matrix = [[1, 0, 0], [0, 1, 0], [0, -0.1, 1]]
    assert np.isnan(boxwise.transform([[0, 0, 4, 4], [0, 8, 4, 12]], matrix)).all(1).tolist() == [False, True]
    assert np.isnan(boxwise.transform([[0, 0, 4, 4]], [[1, 2, 0], [2, 4, 0]], inverse=True)).all()


def test_shapes_and_types():
    quads = np.arange(48, dtype=np.float16).reshape(2, 3, 4, 2)
    np.testing.assert_array_equal(boxwise.transform(quads, np.eye(2, 3) * 2), 2 * quads, strict=True)
    found = boxwise.transform(quads, [np.eye(2, 3), 2 * np.eye(2, 3)])
    np.testing.assert_array_equal(found, [quads[0], 2 * quads[1]])
    assert boxwise.transform([1, 2, 3, 4], np.eye(3)).tolist() == [1, 2, 3, 4]
    with pytest.raises(RuntimeError, match="no gradient"):
        boxwise.transform(torch.ones(1, 4, requires_grad=True), torch.eye(3)).sum().backward()


def test_one_matrix_serves_every_image_of_an_index(backend):
    boxes, shift = np.tile(np.float32([0, 0, 2, 2]), (3, 1)), np.float32([[1, 0, 5], [0, 1, 0]])
    assert backend.run(boxwise.transform, boxes, shift, np.array([0, 7, -1]))[:, 0].tolist() == [5, 5, 0]
