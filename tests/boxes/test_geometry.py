import itertools

import mpmath
import numpy as np
import pytest
import torch

import boxwise
from tests.iou import reference
from tests.references.boxes import (
    FORMATS,
    UPRIGHT,
    all_corners,
    assert_same_rectangles,
    frame,
    random_boxes,
    stored,
)

RANGES = {"le90": (-90, 90), "le135": (-45, 135), "oc": (0, 90), "half_pi": (0, 90)}


@pytest.mark.parametrize("src", FORMATS)
def test_convert(backend, rng, src):
    boxes = random_boxes(rng, 30, src)
    corners = all_corners(boxes, src)
    targets = [dst for dst in FORMATS if dst != "box3d" or src == dst]
    if backend.name == "triton":  # each pair of formats is a kernel of its own there
        targets = [targets[(FORMATS.index(src) + step) % len(targets)] for step in (0, 3, 7)]
    for dst in targets:
        result = backend.run(boxwise.convert, boxes, src, dst)
        assert result.dtype == np.float32
        if dst == src:
            np.testing.assert_array_equal(result, boxes)
        elif dst in UPRIGHT:
            assert_same_rectangles(result, dst, np.c_[corners.min(1), corners.max(1)], "xyxy", 2e-5)
        elif src != "quad":
            np.testing.assert_allclose(all_corners(result, dst), corners, atol=5e-5)


def test_a_quad_becomes_its_least_rectangle(backend, rng):
    quads = random_boxes(rng, 50, "quad", dtype=np.float64)
    result = backend.run(boxwise.convert, quads, "quad", "obb")
    turned = (quads[:, ::2] + 1j * quads[:, 1::2])[:, None] * np.exp(-1j * np.linspace(0, np.pi / 2, 2000))[:, None]
    assert (result[:, 2] * result[:, 3] <= (np.ptp(turned.real, 2) * np.ptp(turned.imag, 2)).min(1) + 1e-9).all()
    own = (quads[:, ::2] - result[:, :1] + 1j * (quads[:, 1::2] - result[:, 1:2])) * np.exp(-1j * result[:, 4:])
    assert (np.c_[np.abs(own.real).max(1), np.abs(own.imag).max(1)] <= result[:, 2:4] / 2 + 1e-9).all()
    assert ((result[:, 2] >= result[:, 3]) & (-np.pi / 2 <= result[:, 4]) & (result[:, 4] < np.pi / 2)).all()


def test_flat_and_broken_quads(backend):
    quads = np.float64([[1, 2] * 4, [0, 0, 0, 4, 0, 1, 0, 2], [0, 0, 2, 0, 2, 6, 0, 6], [0, 0, 1, 0, 1, np.nan, 0, 1]])
    expected = [[1, 2, 0, 0, 0], [0, 2, 4, 0, -np.pi / 2], [1, 3, 6, 2, -np.pi / 2], [np.nan] * 5]
    np.testing.assert_allclose(backend.run(boxwise.convert, quads, "quad", "obb"), expected, atol=1e-15)


def test_quarter_turns_in_degrees_are_exact(backend):
    boxes = np.float32([[0, 0, 4, 2, angle] for angle in (90, -90, 180, 3600 + 270)])
    expected = [[-1, -2, 1, 2], [-1, -2, 1, 2], [-2, -1, 2, 1], [-1, -2, 1, 2]]
    assert backend.run(boxwise.convert, boxes, "obb_deg", "xyxy").tolist() == expected


@pytest.mark.parametrize("fmt", ["yxyx", "obb", "box3d", "quad"])
def test_area(backend, rng, fmt):
    boxes = random_boxes(rng, 60, fmt)
    expected = [float(reference.area(reference.polygon(box, fmt))) for box in boxes]
    result = backend.run(boxwise.area, boxes.reshape(2, 30, -1), fmt=fmt)
    np.testing.assert_allclose(result, np.reshape(expected, (2, 30)), rtol=1e-6)


def test_area_of_bad_and_half_precision_boxes(backend):
    boxes = np.float16([[0, 0, -2, -2], [0, 0, 0, 3], [np.inf, 0, 1, 1], [0, 0, 1000, 1000]])
    np.testing.assert_array_equal(
        backend.run(boxwise.area, boxes, fmt="xywh"), np.float32([0, 0, np.nan, 1e6]), strict=True
    )


@pytest.mark.parametrize("fmt", UPRIGHT)
def test_clip_upright(backend, rng, fmt):
    boxes, sizes = random_boxes(rng, 200, fmt, 150).reshape(2, 100, 4), np.array([[30, 50], [90, 70]])
    result = backend.run(boxwise.clip, boxes, sizes, fmt=fmt)
    for own, given, (height, width) in zip(result, boxes, sizes, strict=True):
        corners = all_corners(given, fmt)
        expected = corners.clip(0, [width, height])
        np.testing.assert_allclose(all_corners(own, fmt), expected, atol=2e-5)
        fits = (expected == corners).all((1, 2))
        np.testing.assert_array_equal(own[fits], given[fits])


def test_sizes_may_be_pairs_lists_or_arrays(backend):
    boxes = backend.put([[[-1.0, np.nan, 9, 9]]] * 2)
    for size in [(4, 6), [4.0, 6], np.array([4, 6]), backend.put([4, 6]), [(4, 6)] * 2, torch.tensor([[4, 6]] * 2)]:
        np.testing.assert_array_equal(backend.get(boxwise.clip(boxes, size)), [[[0, np.nan, 6, 4]]] * 2)


@pytest.mark.parametrize("fmt", ["obb", "obb_deg_ccw"])
def test_clip_cuts_rotated_boxes_only_near_upright(backend, fmt):
    angles = np.radians([0, 1, -179.5, 90.5, 1.1, 45])
    given = [[0, 5, 8, 4, angle] for angle in angles]
    expected = [[2, 5, 4, 4, angles[k]] for k in range(3)] + [[1, 4.5, 7, 2, angles[3]], *given[4:]]
    np.testing.assert_allclose(backend.run(boxwise.clip, stored(given, fmt), (8, 20), fmt=fmt), stored(expected, fmt))


@pytest.mark.parametrize("fmt", ["obb", "obb_deg_ccw"])
@pytest.mark.parametrize("rule", RANGES)
def test_normalize_angle(backend, rng, rule, fmt):
    obb = random_boxes(rng, 120, dtype=np.float64)
    obb[:51, 4] = np.repeat(np.arange(-8, 9) * np.pi / 4, 3) + [-1e-7, 0, 1e-7] * 17
    boxes = stored(obb, fmt)
    result = backend.run(boxwise.normalize_angle, boxes, rule, fmt=fmt)
    assert_same_rectangles(result, fmt, boxes, fmt, 3e-5)
    _, _, w, h, angle = frame(result.T, fmt)
    low, high = np.float32(RANGES[rule] if "deg" in fmt else np.radians(RANGES[rule]))
    assert ((low < angle) & (angle <= high) if rule == "oc" else (low <= angle) & (angle < high)).all()
    assert (w >= h).all() or not rule.startswith("le")
    np.testing.assert_array_equal(backend.run(boxwise.normalize_angle, result, rule, fmt=fmt), result)


def test_shapes_and_types(backend):
    for lead, dtype in itertools.product([(), (0,), (2, 0), (2, 1, 3)], [np.float16, np.float32]):
        result = backend.run(boxwise.convert, np.ones((*lead, 5), dtype), "obb_deg", "xyxy")
        assert (result.shape, result.dtype) == ((*lead, 4), dtype)


@pytest.mark.parametrize(
    ("fmt", "function"),
    [
        ("obb_deg_ccw", lambda boxes: boxwise.convert(boxes, "obb_deg_ccw", "quad")),
        ("box3d", lambda boxes: boxwise.convert(boxes, "box3d", "xywh")),
        ("quad", lambda boxes: boxwise.convert(boxes, "quad", "cxcywh")),
        ("quad", boxwise.area),
        ("xyxy", boxwise.area),
        ("xywh", lambda boxes: boxwise.clip(boxes, (20, 30), fmt="xywh")),
        ("cxcywh", lambda boxes: boxwise.clip(boxes[None], [(20, 30)], fmt="cxcywh")),
        ("obb", lambda boxes: boxwise.normalize_angle(boxes, "oc", fmt="obb")),
    ],
)
def test_gradients(tensors, rng, fmt, function):
    boxes = tensors.put(random_boxes(rng, 8, fmt, 40, np.float64)).requires_grad_()
    assert torch.autograd.gradcheck(function, boxes, fast_mode=tensors.interpreted)


def test_the_least_rectangle_refuses_a_gradient_only_at_backward(tensors, rng):
    result = boxwise.convert(
        tensors.put(random_boxes(rng, 2, "quad", dtype=np.float64)).requires_grad_(), "quad", "obb"
    )
    with pytest.raises(RuntimeError, match="no gradient from 'quad'"):
        result.sum().backward()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: boxwise.convert(np.ones(4), "xyxy", "box3d"), "no z"),
        (lambda: boxwise.convert(np.ones(4), None, "obb"), "src must be one of"),
        (lambda: boxwise.clip(np.ones(8), (1, 1)), "quad"),
        (lambda: boxwise.clip(np.ones(4), (1, -1)), "size must lie in"),
        (lambda: boxwise.clip(np.ones((3, 1, 4)), [(1, 1)] * 2), r"of shape \(3, 2\)"),
        (lambda: boxwise.normalize_angle(np.ones(4), "le90"), "with an angle"),
        (lambda: boxwise.normalize_angle(np.ones(5), "le45", fmt="obb"), "rule must be one of"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_sine_and_cosine_are_within_one_unit_in_the_last_place(rng):
    sizes = np.concatenate(
        [10 ** rng.uniform(-3, 3, 600), np.arange(1, 700, 3) * np.pi / 4, [0, 1e-9, 512, 1e22, 1e300]]
    )
    boxes = np.zeros((len(sizes), 5))
    boxes[:, 2], boxes[:, 4] = 2, sizes * rng.choice([-1, 1], len(sizes))
    with mpmath.workprec(100):
        for angle, corner in zip(boxes[:, 4], boxwise.convert(boxes, "obb", "quad")[:, 2:4], strict=True):
            for value, exact in zip(corner, mpmath.cos_sin(angle), strict=True):
                assert abs(mpmath.mpf(value) - exact) < np.spacing(abs(value))


@pytest.mark.parametrize("fmt", [fmt for fmt in FORMATS if fmt != "quad"])
def test_an_empty_box_stays_empty_as_a_quad(backend, fmt):
    boxes = stored([[9, 9, -4, 6, 0], [9, 9, 4, -6, 0], [9, 9, -4, -6, 0], [9, 9, -1, 6, 0.7]], fmt)
    np.testing.assert_allclose(boxwise.area(backend.run(boxwise.convert, boxes, fmt, "quad")), 0, atol=1e-5)
    assert not boxwise.area(backend.run(boxwise.convert, boxes[:3], fmt, "xyxy")).any()
