import functools

import numpy as np
import pytest
import torch
import torchvision

import boxwise
from tests import vectors
from tests.iou import reference
from tests.references.boxes import FORMATS, both, random_boxes, stored
from tests.references.families import FAMILIES, allowed_error, pairs

SHAPES = ["xyxy", "obb", "quad"]


@pytest.fixture
def deep_tiles(monkeypatch):
    """Cut small matrices into tiles as deep as those of large ones on the GPU."""
    monkeypatch.setattr(pytest.importorskip("boxwise.ops.iou.gpu"), "_PROGRAMS", 1)


@functools.cache
def exact_family(family, fmt, dtype):
    a, b = pairs(family, 400 if (fmt, dtype) == ("obb", np.float32) else 40)
    allowed = allowed_error(a, b, dtype) * (2 if fmt == "quad" else 1)
    a, b = stored(a, fmt, dtype), stored(b, fmt, dtype)
    return a, b, reference.paired(a, b, fmt), allowed


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("fmt", ["obb", "obb_deg_ccw", "quad"])
def test_nine_families_are_exact(backend, fmt, dtype):
    a, b, expected, allowed = map(
        np.concatenate, zip(*(exact_family(name, fmt, dtype) for name in FAMILIES), strict=True)
    )
    result = backend.run(boxwise.iou, a, b, paired=True, fmt=fmt)
    assert result.dtype == dtype
    assert (np.abs(result - expected) <= allowed).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_matrix_kernels_are_as_exact(backend, family, deep_tiles):
    a, b, expected, allowed = (
        part[: 4 if backend.interpreted else None] for part in exact_family(family, "obb", np.float32)
    )
    assert (np.abs(backend.run(boxwise.iou, a, b, fmt="obb").diagonal() - expected) <= allowed).all()


@pytest.mark.parametrize("fmt", ["xywh", "obb", "quad"])
def test_any_scale_is_exact(backend, fmt):
    a, b = pairs("jittered", 34)
    scale = np.ones((34, 5))
    scale[:, :4] = 10.0 ** np.r_[-19:17][np.linspace(0, 35, 34).astype(int), None]
    allowed = allowed_error(a, b, np.float32)
    a, b = stored(a * scale, fmt), stored(b * scale, fmt)
    assert (np.abs(backend.run(boxwise.iou, a, b, paired=True, fmt=fmt) - reference.paired(a, b, fmt)) <= allowed).all()


@pytest.mark.parametrize("fmt", ["xywh", ("xyxy", "obb"), ("obb_deg", "quad"), ("cxcywh", "yxyx")], ids=str)
def test_formats_lose_nothing_far_from_the_origin(backend, fmt):
    a_fmt, b_fmt = both(fmt)
    a, b = pairs("far from the origin", 20)
    a, b = stored(a, a_fmt), stored(b, b_fmt)
    result = backend.run(boxwise.iou, a, b, paired=True, fmt=fmt)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, reference.paired(a, b, fmt), atol=2e-6, rtol=0)


@pytest.mark.parametrize("fmt", FORMATS)
def test_a_box_with_itself_is_exactly_one(backend, rng, fmt):
    boxes = random_boxes(rng, 200, fmt, span=5000)
    assert (backend.run(boxwise.iou, boxes, boxes, paired=True, fmt=fmt) == 1).all()


@pytest.mark.parametrize("mode", reference.MODES)
@pytest.mark.parametrize("fmt", SHAPES)
def test_modes(backend, rng, fmt, mode):
    a, b = random_boxes(rng, 3, fmt), random_boxes(rng, 45, fmt)
    expected = reference.matrix(a, b, fmt, mode=mode)
    result = backend.run(boxwise.iou, a, b, mode=mode, fmt=fmt)
    np.testing.assert_allclose(result, expected, atol=2e-6, rtol=0)
    if mode == "iou":
        np.testing.assert_array_equal(result == 0, expected < 1e-12)


@pytest.mark.parametrize("mode", reference.MODES)
def test_volumes(backend, rng, mode):
    a, b = random_boxes(rng, 3, "box3d", 40), random_boxes(rng, 30, "box3d", 40)
    expected = reference.matrix(a, b, "box3d", mode=mode, solid=True)
    np.testing.assert_allclose(backend.run(boxwise.iou3d, a, b, mode=mode), expected, atol=2e-6, rtol=0)


def test_quads_on_a_small_grid(backend, rng):
    """Shared corners and edges, repeated and collinear corners, spikes and crossings, all at once."""
    a, b = rng.integers(0, 4, (2, 500, 8)).astype(np.float64)
    result, expected = backend.run(boxwise.iou, a, b, paired=True), reference.paired(a, b, "quad")
    np.testing.assert_allclose(result, expected, atol=1e-12, rtol=0)
    np.testing.assert_array_equal(result == 0, expected == 0)


def test_devices_give_the_same_bits(cuda, rng):
    """The GPU's reciprocal is a refined estimate, and its clamps are its own."""
    a, b = random_boxes(rng, 1500, "obb_deg", 60), random_boxes(rng, 1500, "obb_deg", 60)
    a[::3, 4], b[::5, 4] = 0, 90
    np.testing.assert_array_equal(cuda.run(boxwise.iou, a, b, fmt="obb_deg"), boxwise.iou(a, b, fmt="obb_deg"))


def test_a_tiny_box_lies_wholly_inside_a_huge_one(backend):
    tiny, huge = np.float32([[300, 200, 1e-4, 2e-4, 1]]), np.float32([[0, 0, 1e4, 2e4, 0.3]])
    assert backend.run(boxwise.iou, tiny, huge, mode="iof", fmt="obb") == 1


@pytest.mark.parametrize("span", [60, 2000])
@pytest.mark.parametrize("fmt", ["obb", "quad"])
def test_skipping_empty_space_changes_nothing(backend, rng, deep_tiles, fmt, span):
    rows, columns = (2 if span < 100 else 35, 70) if backend.interpreted else (70, 1100)
    a, b = (random_boxes(rng, 2 * count, fmt, span).reshape(2, count, -1) for count in (rows, columns))
    a[0, 1, 0], b[1, 5, 3] = np.nan, np.inf
    expected = boxwise.iou(a[:, :, None], b[:, None], paired=True, fmt=fmt)
    np.testing.assert_allclose(backend.run(boxwise.iou, a, b, fmt=fmt), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("fmt", SHAPES)
def test_devices_agree_bit_for_bit(cuda, rng, fmt):
    a, b = random_boxes(rng, 1500, fmt, 500), random_boxes(rng, 1300, fmt, 500)
    np.testing.assert_array_equal(cuda.run(boxwise.iou, a, b, fmt=fmt), boxwise.iou(a, b, fmt=fmt))


def test_upright_boxes_give_torchvisions_very_bits(backend, rng):
    a, b = random_boxes(rng, 5, "xyxy"), random_boxes(rng, 120, "xyxy")
    expected = torchvision.ops.box_iou(torch.from_numpy(a), torch.from_numpy(b)).numpy()
    np.testing.assert_array_equal(backend.run(boxwise.iou, a, b), expected)


@pytest.mark.parametrize("mode", ["iou", "giou"])
def test_a_matrix_in_fresh_pages_is_the_same(rng, monkeypatch, mode):
    a, b = random_boxes(rng, 20, "obb", 400), random_boxes(rng, 600, "obb", 400)
    expected = boxwise.iou(a[:, None], b, mode=mode, paired=True, fmt="obb")
    monkeypatch.setattr("boxwise.ops.iou.cpu._FRESH_PAGES", 0)
    np.testing.assert_array_equal(boxwise.iou(a, b, mode=mode, fmt="obb"), expected)


def test_leading_axes_broadcast(backend, rng):
    a, b = random_boxes(rng, 4, "xyxy").reshape(2, 1, 2, 4), random_boxes(rng, 15, "xyxy").reshape(3, 5, 4)
    expected = [[reference.matrix(p[0], q, "xyxy") for q in b] for p in a]
    np.testing.assert_allclose(backend.run(boxwise.iou, a, b), expected, atol=1e-6)
    assert backend.run(boxwise.iou, a[0, 0, 0], b, paired=True).shape == (3, 5)


@pytest.mark.parametrize(("a", "b", "shape"), [((0,), (3,), (0, 3)), ((3,), (0,), (3, 0)), ((0, 2), (3,), (0, 2, 3))])
def test_empty(backend, a, b, shape):
    a, b = np.zeros((*a, 5), np.float32), np.zeros((*b, 5), np.float32)
    assert backend.run(boxwise.iou, a, b, fmt="obb").shape == shape
    assert backend.run(boxwise.iou, a[..., :0, :], a[..., :0, :], paired=True, fmt="obb").size == 0


@pytest.mark.parametrize("fmt", ["xyxy", "obb", ("obb", "quad")], ids=str)
def test_bad_values(backend, fmt):
    a_fmt, b_fmt = both(fmt)
    flat = stored([[0, 0, 0, 4, 0], [0, 0, -4, 4, 0], [0, 0, -4, -4, 0], [0, 0, 0, 0, 0]], a_fmt)
    broken = np.repeat(stored([[900, 0, 4, 4, 0]], a_fmt), 3, 0)
    broken[0, 0], broken[1, 2], broken[2, -1] = np.nan, np.inf, -np.inf
    result = backend.run(boxwise.iou, np.r_[flat, broken], stored([[0, 0, 9, 9, 0], [0, 0, 0, 0, 0]], b_fmt), fmt=fmt)
    assert (result[:4] == 0).all()
    assert np.isnan(result[4:]).all()


def test_types(backend):
    boxes = np.array([[0, 0, 600, 600], [0, 0, 300, 600]])
    wide = np.float64 if backend.name == "numpy" else np.float32
    for given, expected in [(np.float16, np.float32), (np.float64, np.float64), (np.int32, wide)]:
        result = backend.run(boxwise.iou, boxes.astype(given), boxes.astype(given))
        assert (result.dtype, result.tolist()) == (expected, [[1, 0.5], [0.5, 1]])


def test_any_strides_and_lists(rng):
    boxes = random_boxes(rng, 9, dtype=np.float64)
    expected = boxwise.iou(boxes, boxes, fmt="obb")
    frozen = boxes.copy()
    frozen.flags.writeable = False
    for view in (np.asfortranarray(boxes), boxes[::-1].copy()[::-1], boxes.astype(">f8"), frozen, boxes.tolist()):
        np.testing.assert_array_equal(boxwise.iou(view, boxes, fmt="obb"), expected)


@pytest.mark.parametrize(
    ("a", "options", "error", "words"),
    [
        (np.zeros((1, 5)), {}, ValueError, "a has 5 columns.*mmcv.*OpenCV.*detectron2"),
        (np.zeros((1, 3)), {}, ValueError, r"a must have shape.*\(1, 3\)"),
        (np.zeros((1, 4)), {"fmt": "obb"}, ValueError, r"a must have shape \(\.\.\., 5\)"),
        (np.zeros((1, 4)), {"fmt": "ltrb"}, ValueError, "fmt must be one of 'xyxy'.*'ltrb'"),
        (np.zeros((1, 4)), {"mode": "dice"}, ValueError, "mode must be one of"),
        (np.zeros(4), {}, ValueError, "must have shapes"),
        (np.zeros((3, 4)), {"paired": True}, ValueError, "must broadcast"),
        (np.zeros((1, 4), complex), {}, TypeError, "a must hold real numbers"),
        ([[0, 0, 1, 1], [0]], {}, TypeError, "a must be an array"),
        (torch.zeros(1, 4), {}, TypeError, "both be tensors"),
    ],
)
def test_bad_arguments(a, options, error, words):
    with pytest.raises(error, match=words):
        boxwise.iou(a, np.zeros((2, 4)), **options)


@vectors.cases("reported_iou")
def test_reported_pairs(backend, case):
    result = backend.run(boxwise.iou, np.float32(case["a"]), np.float32(case["b"]), paired=True, fmt=case["fmt"])
    assert result == pytest.approx(case["iou_of_float32_inputs"], abs=2e-6)


@vectors.cases("rbbox_overlaps")
def test_public_vectors(backend, case, request):
    a, b = vectors.floats(case, "boxes1"), vectors.floats(case, "boxes2")
    if len(a) > 20:
        request.getfixturevalue("deep_tiles")
    np.testing.assert_allclose(
        backend.run(boxwise.iou, a, b, fmt="obb_deg_ccw"), case["expected"]["iou"], **case["tolerance"]
    )


def test_pairs_with_angles_of_many_turns_get_the_bits_of_the_matrix(rng):
    """On the CPU, pairs are read in SIMD, and such angles once more."""
    a, b = random_boxes(rng, 43, span=20), random_boxes(rng, 43, span=20)
    a[::3, 4] *= 1e4
    b[::7, 4] += 1e9
    paired = boxwise.iou(a, b, paired=True, fmt="obb")
    assert (paired[::3] > 0).any()
    np.testing.assert_array_equal(paired, boxwise.iou(a, b, fmt="obb").diagonal())
