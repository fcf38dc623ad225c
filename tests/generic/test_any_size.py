"""Large inputs full of bad values, which take the CPU's other routes, give the same result however threads cut them up.

`make test` repeats these with bounds checks. `test_any_value.py` does as much for the remaining families.
"""

import numpy as np
import pytest
import torch

import boxwise
from tests.generic.arguments import BAD_INDICES, assert_identical, spoiled
from tests.references.boxes import random_boxes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COUNT = 1061  # more than a tile of any kernel, and no whole number of vectors
OBB = {"fmt": "obb"}


@pytest.fixture
def cut_up(monkeypatch, set_threads):
    """Call a function in one thread, then in many small chunks among three, and return the result that both give."""

    def run(function, *args, **options):
        set_threads(1)
        expected = function(*args, **options)
        with monkeypatch.context() as patched:
            patched.setattr("boxwise.core.threads._MIN_SHARE_NS", 1)
            set_threads(3)
            assert_identical(function(*args, **options), expected)
        return expected

    return run


def bad(rng, array):
    """Extremes in about half of the rows of the last axis."""
    return spoiled(rng, np.float32(array).reshape(-1, array.shape[-1]))[0].reshape(array.shape)


def bad_boxes(rng, *shape):
    return bad(rng, random_boxes(rng, np.prod(shape), span=400).reshape(*shape, 5))


def bad_indices(rng, count, *shape):
    return np.where(rng.random(shape) < 0.2, rng.choice(BAD_INDICES, shape), rng.integers(0, count, shape))


@pytest.mark.parametrize(("points", "boxes"), [(COUNT, 3), (3, 6 * COUNT), (COUNT, COUNT), (3 * COUNT, 33)])
def test_points_in_boxes(cut_up, rng, points, boxes):
    """All pairs, twice; then the grid; then its split cells."""
    arrays = bad_boxes(rng, 2, points)[..., :2], bad_boxes(rng, 2, boxes)
    inside, first = cut_up(boxwise.points_in_boxes, *arrays, **OBB), cut_up(boxwise.locate_points, *arrays, **OBB)
    np.testing.assert_array_equal(first, np.where(inside.any(2), inside.argmax(2), -1))


@pytest.mark.parametrize(("sets", "count"), [(COUNT, 5), (5, COUNT)])
def test_least_boxes(cut_up, rng, sets, count):
    points = bad_boxes(rng, sets, count)[..., :2]
    valid = np.isfinite(points).all(2) | (np.arange(sets) % 2 == 0)[:, None]
    boxes = cut_up(boxwise.min_area_box, points, valid=valid)
    assert np.isnan(boxes[(valid & ~np.isfinite(points).all(2)).any(1)]).all()


@pytest.mark.parametrize("truth_count", [1, 131])
def test_dynamic_assigners(cut_up, rng, truth_count):
    boxes, scores = bad_boxes(rng, 3, COUNT), bad(rng, rng.random((3, COUNT, 3)))
    points, strides = boxes[0, :, :2], bad(rng, np.full((COUNT, 1), 8))[:, 0]
    truths, classes = bad_boxes(rng, 3, truth_count), bad_indices(rng, 3, 3, truth_count)
    head, valid = (boxes, scores, truths, classes), rng.random(classes.shape) < 0.9
    usable = valid & np.isfinite(truths).all(2) & (classes >= 0) & (classes < 3)
    for matches, _ in (
        cut_up(boxwise.assign_task_aligned, points, *head, valid=valid, top_k=128, max_matches=2, **OBB),
        cut_up(boxwise.assign_task_aligned, points, *head, valid=valid, min_side=50.0, **OBB),
        cut_up(boxwise.assign_simota, points, strides, *head, valid=valid, **OBB),
        cut_up(boxwise.assign_simota, points, strides, *head, valid=valid, cost="yolox", top_k=128, **OBB),
    ):
        assert np.take_along_axis(usable, matches.clip(0), 1)[matches >= 0].all()


def assert_one_to_one(matches):
    assert all(len(set(own[own >= 0])) == (own >= 0).sum() for own in matches)


@pytest.mark.parametrize(("rows", "columns"), [(COUNT, 33), (33, COUNT), (131, 131)])
def test_matching(cut_up, rng, rows, columns):
    cost, valid = bad(rng, rng.integers(0, 9, (3, rows, columns))), rng.random((3, columns)) < 0.9
    for max_cost in None, 3.0:
        assert_one_to_one(cut_up(boxwise.linear_assignment, cost, valid=valid, max_cost=max_cost))
    queries = bad_boxes(rng, 3, rows), bad(rng, rng.random((3, rows, 5)))
    truths = bad_boxes(rng, 3, columns), bad_indices(rng, 5, 3, columns)
    for class_cost in "focal", "softmax":
        options = {"valid": valid, "logits": True, "class_cost": class_cost}
        assert_one_to_one(cut_up(boxwise.assign_hungarian, *queries, *truths, **options, **OBB))


@pytest.mark.parametrize(("queries", "channels"), [(3, 8), (COUNT, 19)])
def test_attention(cut_up, rng, queries, channels):
    """Many queries read a copy of the values that lies head by head."""
    shapes, points = [(9, 7), (1, 5), (1, 1)], (2, queries, 3, 3, 2)
    arrays = rng.random((2, 69, 3, channels)), bad(rng, rng.uniform(-0.2, 1.2, (*points, 2))), rng.random(points)
    values, locations, weights = leaves = [torch.tensor(np.float32(part), requires_grad=True) for part in arrays]

    def attend():
        result = boxwise.deform_attention(values, shapes, locations, weights)
        return result.detach(), *torch.autograd.grad(result.sum(), leaves)

    result, of_values, _, _ = cut_up(attend)
    torch.testing.assert_close((of_values * values).sum(), result.sum(), rtol=1e-4, atol=0)


@pytest.mark.parametrize("route", ["greedy", "tree", "fast"])
def test_detections(cut_up, rng, monkeypatch, route):
    if route == "tree":
        monkeypatch.setattr("boxwise.ops.nms.cpu._FEW", 0)
    boxes, scores = bad_boxes(rng, 3, COUNT), bad(rng, rng.random((3, COUNT, 5)))
    method = "fast" if route == "fast" else "greedy"
    for limits in {"top_k": 100}, {"multi_label": True, "classes": [0, 4], "max_keep": 3 * COUNT}:
        found = cut_up(boxwise.multiclass_nms, boxes, scores, method=method, **limits, **OBB)
        assert np.isfinite(found.boxes).all()
        assert_identical(boxwise.multiclass_nms(boxes, scores.mT.copy().mT, method=method, **limits, **OBB), found)


def test_boxes_through_matrices(cut_up, rng):
    boxes, index = bad_boxes(rng, COUNT), bad_indices(rng, 33, COUNT)
    moved = cut_up(boxwise.transform, boxes, bad(rng, rng.random((33, 9))).reshape(33, 3, 3), index, **OBB)
    assert_identical(moved[index == -1], boxes[index == -1])


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
def test_warps(cut_up, rng, interpolation):
    """Pixels go by address, and `test_bounds_checks.py` fences those in. Their scratch is checked here."""
    images, options = rng.integers(1, 256, (8, 75, 131, 3), np.uint8), {"interpolation": interpolation, "fill": 1}
    matrices = bad(rng, np.eye(3).ravel() + rng.normal(0, 0.01, (8, 9))).reshape(8, 3, 3)
    assert cut_up(boxwise.warp, images, matrices, (67, 150), **options).images.all()
    for side in 9, 200:
        assert cut_up(boxwise.letterbox, images, side, **options).images.all()
    draws = {"degrees": (30, 30), "scale": (0.3, 0.3)}
    assert cut_up(boxwise.mosaic, images, output_size=131, **draws, **options).images.all()
