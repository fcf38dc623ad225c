import numpy as np
import pytest

import boxwise
from benchmarks.inputs import harbour
from tests.backends import with_peak_bytes
from tests.generic.arguments import spoiled
from tests.points import reference
from tests.references.boxes import FORMATS, random_boxes, stored

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def both_cpu_routes(request, monkeypatch):
    """CPU tensors always go through the grid, and NumPy arrays only when there are many."""
    if "backend" in request.fixturenames and request.getfixturevalue("backend").name == "torch":
        for name in "_FEW_BOXES", "_FEW_POINTS", "_FEW_PAIRS":
            monkeypatch.setattr(f"boxwise.ops.points.cpu_locate.{name}", 0)


def check(backend, points, boxes, fmt, margin=0.0, locate=True):
    expected = reference.matrix(points, boxes, fmt, margin)
    inside = backend.run(boxwise.points_in_boxes, points, boxes, margin=margin, fmt=fmt)
    np.testing.assert_array_equal(inside, expected, strict=True)
    if locate:
        first = backend.run(boxwise.locate_points, points, boxes, margin=margin, fmt=fmt)
        np.testing.assert_array_equal(first, reference.first_of(expected), strict=True)
    return expected


@pytest.mark.parametrize("fmt", FORMATS)
def test_every_format(backend, rng, fmt):
    points, boxes = rng.uniform(-40, 40, (40, 2)).astype(np.float32), random_boxes(rng, 7, fmt, 50)
    counts = [check(backend, points, boxes, fmt, margin, backend.name == "numpy").sum() for margin in (-2, 0, 3)]
    assert 0 < counts[0] < counts[1] < counts[2]


def test_height_counts_for_points_in_space(backend, rng):
    points, boxes = rng.uniform(-25, 25, (60, 3)).astype(np.float32), random_boxes(rng, 7, "box3d", 30)
    in_plan = reference.matrix(points[:, :2], boxes, "box3d", 0.5)
    assert 0 < check(backend, points, boxes, "box3d", 0.5).sum() < in_plan.sum()


@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "obb_deg", "quad"])
def test_whole_numbers_on_the_outline_are_inside(backend, rng, fmt):
    """Among these are boxes with sides of zero or less, and quads that are flat, crossed or not convex."""
    points = np.float32(np.mgrid[-1:6, -1:6].reshape(2, -1).T)
    boxes = np.float32(rng.integers(0, 5, (24, {"obb_deg": 5, "quad": 8}.get(fmt, 4))))
    if fmt == "obb_deg":
        boxes[:, 2] -= 1
        boxes[:, 4] *= 90
    check(backend, points, boxes, fmt, locate=backend.name == "numpy" or fmt == "obb_deg")
    if fmt != "quad":
        check(backend, points, boxes, fmt, 1.0, locate=False)


def test_a_rectangle_grows_alike_as_a_quad(rng):
    points, boxes = rng.uniform(-60, 60, (500, 2)).astype(np.float32), random_boxes(rng, 20)
    for margin in -3, 7:
        inside = boxwise.points_in_boxes(points, stored(boxes, "quad"), margin=margin)
        np.testing.assert_array_equal(inside, boxwise.points_in_boxes(points, boxes, margin=margin, fmt="obb"))


def test_what_is_not_finite_holds_and_is_held_by_nothing(backend):
    boxes = np.float32([[np.nan, 0, 9, 9, 0], [0, 0, np.inf, 9, 0], [0, 0, 9, 9, np.inf], [0, 0, 9, 9, 0]])
    points = np.float32([[0, 0], [np.nan, 0], [0, -np.inf], [3e38, 3e38]])
    assert reference.first_of(check(backend, points, boxes, "obb", 1e30)).tolist() == [3, -1, -1, -1]


def layouts(rng, count, fmt):
    """Boxes that would upset a grid, and points of which many lie on their corners."""
    for layout in "mixed sizes", "lines", "far from the origin", "tiny", "coincident", "spoiled":
        boxes = random_boxes(rng, count, span=40 * count**0.5, dtype=np.float64)
        if layout == "mixed sizes":
            boxes[:, 2:4] = np.exp(rng.uniform(-3, 6, (count, 2)))
        elif layout == "lines":
            boxes[:, 2:] = 3000, 1, 0
        elif layout == "far from the origin":
            boxes[:, :2] -= 2**23
        elif layout == "tiny":
            boxes[:, :4] *= 1e-30
        elif layout == "coincident":
            boxes[count // 3 :] = boxes[-1]
        points = np.concatenate([stored(boxes, "quad").reshape(-1, 2), np.float32(boxes[:, :2])])
        boxes = stored(boxes, fmt)
        if fmt == "box3d":
            points = np.column_stack([points, rng.uniform(-9, 9, len(points)).astype(np.float32)])
        yield layout, *((spoiled(rng, points)[0], spoiled(rng, boxes)[0]) if layout == "spoiled" else (points, boxes))


@pytest.mark.parametrize("fmt", ["xyxy", "obb", "quad", "box3d"])
def test_the_cpu_grid_misses_no_box(rng, monkeypatch, fmt):
    for layout, points, boxes in layouts(rng, 700, fmt):
        for margin, split_from in (0, 0), (0, 99), (2.5, 0), (-1, 99):
            monkeypatch.setattr("boxwise.ops.points.cpu_locate._SPLIT_FROM", split_from)
            expected = reference.first_of(boxwise.points_in_boxes(points, boxes, margin=margin, fmt=fmt))
            found = boxwise.locate_points(points, boxes, margin=margin, fmt=fmt)
            np.testing.assert_array_equal(found, expected, layout)


@pytest.mark.parametrize("fmt", ["xyxy", "obb", "quad", "box3d"])
@pytest.mark.parametrize(
    ("count", "few_pairs"), [(36, 0), (512, 0), (1024, 0), (1026, 0), (20_000, 0), (1026, 1 << 62), (20_000, 1 << 62)]
)
def test_the_gpu_indices_miss_no_box(triton, rng, monkeypatch, count, few_pairs, fmt):
    """Past 1,024 boxes, both through the grid and by testing all pairs."""
    monkeypatch.setattr("boxwise.ops.points.gpu_locate._FEW_POINTS", 0)
    monkeypatch.setattr("boxwise.ops.points.gpu_locate._FEW_BOXES", 0)
    monkeypatch.setattr("boxwise.ops.points.gpu_locate._FEW_PAIRS", few_pairs)
    if triton.interpreted and (fmt != "obb" or count not in (36, 1026)):
        pytest.skip("the interpreter is slow")
    if triton.interpreted and count == 1026:
        monkeypatch.setattr("boxwise.ops.points.gpu_bins._SMALL_BATCH", 0)
        count = 12
    for layout, points, boxes in layouts(rng, count, fmt):
        if not triton.interpreted:
            points, boxes = np.stack([points, points[::-1]]), np.stack([boxes, boxes[::-1]])
        elif layout not in ("mixed sizes", "spoiled"):
            continue
        for margin in (0.5,) if triton.interpreted else (0, 2.5):
            found = triton.run(boxwise.locate_points, points, boxes, margin=margin, fmt=fmt)
            np.testing.assert_array_equal(found, boxwise.locate_points(points, boxes, margin=margin, fmt=fmt), layout)


def test_a_million_boxes(backend):
    if backend.name == "torch" or backend.interpreted:
        pytest.skip("the same kernels run in another case")
    centres = 3 * np.float32(np.mgrid[:1000, :1000].reshape(2, -1).T)
    boxes = np.concatenate(
        [np.column_stack([centres, np.tile(np.float32([2, 2, 1]), (10**6, 1))]), [[0, 0, 1e9, 1e9, 0]]]
    )
    found = backend.run(boxwise.locate_points, np.concatenate([centres, centres + 1.5]), np.float32(boxes), fmt="obb")
    np.testing.assert_array_equal(found, np.minimum(np.arange(2 * 10**6), 10**6))


def test_gpu_memory_grows_in_step(cuda, rng):
    points, boxes = cuda.put(rng.random((10**5, 2), np.float32)), cuda.put(random_boxes(rng, 10**5, span=10**4))
    assert with_peak_bytes(lambda: boxwise.locate_points(points, boxes, fmt="obb"))[1] < 400 * len(boxes)


def test_the_centres_of_real_boxes(backend):
    if (boxes := harbour()) is None or backend.interpreted:
        pytest.skip("needs BOXWISE_TEST_DATA, and more speed than the interpreter has")
    inside = backend.run(boxwise.points_in_boxes, boxes[:, :2], boxes, fmt="obb")
    assert inside.diagonal().all()
    found = backend.run(boxwise.locate_points, boxes[:, :2], boxes, fmt="obb")
    np.testing.assert_array_equal(found, reference.first_of(inside))


def test_leading_axes_broadcast_and_any_may_be_empty(backend, rng):
    points, boxes = rng.uniform(-30, 30, (2, 5, 2)).astype(np.float32), random_boxes(rng, 52, span=150)
    expected = np.stack([reference.matrix(own, boxes, "obb") for own in points])
    np.testing.assert_array_equal(backend.run(boxwise.points_in_boxes, points, boxes, fmt="obb"), expected)
    found = backend.run(boxwise.locate_points, points[0], boxes.reshape(2, 26, 5), fmt="obb")
    np.testing.assert_array_equal(found, reference.first_of(np.stack([expected[0, :, :26], expected[0, :, 26:]])))
    for own, others in (points[:0], boxes), (points[:, :0], boxes), (points, boxes[:0]):
        assert backend.run(boxwise.points_in_boxes, own, others, fmt="obb").shape == (*own.shape[:2], len(others))
        found = backend.run(boxwise.locate_points, own, others, fmt="obb")
        np.testing.assert_array_equal(found, np.full(own.shape[:2], -1), strict=True)


def test_inputs_may_be_halves_and_need_gradients(tensors):
    points, boxes = tensors.put([[1.0, 1], [3, 1]]).half().requires_grad_(), tensors.put([[0.0, 0, 2, 2]])
    assert boxwise.points_in_boxes(points, boxes.requires_grad_()).tolist() == [[True], [False]]


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"points": np.ones((1, 3))}, "only 'box3d'"), ({"boxes": np.ones(4)}, "boxes"), ({"margin": np.inf}, "margin")],
)
def test_bad_arguments(changes, words):
    with pytest.raises(ValueError, match=words):
        boxwise.locate_points(**{"points": np.ones((1, 2)), "boxes": np.ones((1, 4))} | changes)


def test_a_matrix_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match="locate_points"):
        boxwise.points_in_boxes(np.zeros((10**7, 2), np.float32), np.zeros((10**7, 4), np.float32))
