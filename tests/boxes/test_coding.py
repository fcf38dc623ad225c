import numpy as np
import pytest
import torch

import boxwise
from tests.boxes import reference
from tests.references.boxes import assert_same_rectangles, random_boxes, stored

# The coder, and the formats of boxes and anchors.
SETUPS = [
    ("image", ("xyxy", "xyxy")),
    ("image", ("obb", "obb")),
    ("local", ("obb", "obb")),
    ("local", ("obb_deg_ccw", "obb")),
    ("image", ("obb_deg", "xywh")),
    ("midpoint", ("obb", "xyxy")),
]


def scene(rng, coder, fmt, count=40):
    """Boxes and anchors as `obb`, and weights."""
    boxes, anchors = (random_boxes(rng, count, dtype=np.float64) * [1, 1, 1, 1, "obb" in name] for name in fmt)
    return boxes, anchors, [10, 8, 5, 4, 2, 3][: 6 if coder == "midpoint" else 5 if "obb" in fmt[0] else 4]


def in_own_direction(deltas, coder, fmt):
    return deltas * [1, 1, 1, 1, -1] if "ccw" in fmt[0] and coder != "midpoint" else deltas


@pytest.mark.parametrize(("coder", "fmt"), SETUPS, ids=str)
def test_encode(backend, rng, coder, fmt):
    boxes, anchors, weights = scene(rng, coder, fmt)
    expected = np.array([reference.encode(box, anchor, coder) for box, anchor in zip(boxes, anchors, strict=True)])
    if coder != "midpoint":
        expected[:, 4] = (expected[:, 4] + np.pi / 2) % np.pi - np.pi / 2
    result = backend.run(
        boxwise.encode, stored(boxes, fmt[0]), stored(anchors, fmt[1]), weights=weights, coder=coder, fmt=fmt
    )
    np.testing.assert_allclose(result / weights, in_own_direction(expected, coder, fmt)[:, : len(weights)], atol=1e-5)


@pytest.mark.parametrize(("coder", "fmt"), SETUPS, ids=str)
def test_decode(backend, rng, coder, fmt):
    _, anchors, weights = scene(rng, coder, fmt)
    deltas = rng.normal(0, 0.6, (len(anchors), max(len(weights), 5)))
    deltas[:, len(weights) :] = 0
    expected = [reference.decode(row, anchor, coder, most=2) for row, anchor in zip(deltas, anchors, strict=True)]
    given = np.float32(in_own_direction(deltas, coder, fmt)[:, : len(weights)] * weights)
    options = {"weights": weights, "coder": coder, "max_log_scale": np.log(2), "fmt": fmt}
    assert_same_rectangles(
        backend.run(boxwise.decode, given, stored(anchors, fmt[1]), **options), fmt[0], expected, "obb", 1e-4
    )


@pytest.mark.parametrize(
    ("coder", "edge_swap", "rule"),
    [
        ("image", False, "le135"),
        ("image", False, "oc"),
        ("local", True, "le90"),
        ("local", True, "half_pi"),
        ("midpoint", False, "le90"),
        ("image", False, None),
    ],
)
def test_decode_undoes_encode(backend, rng, coder, edge_swap, rule):
    boxes, anchors = random_boxes(rng, 60), random_boxes(rng, 60, "xyxy" if coder == "midpoint" else "obb")
    boxes[:9, 4] = np.arange(-4, 5) * np.pi / 4
    options = {"coder": coder, "edge_swap": edge_swap, "angle_rule": rule, "fmt": "obb"}
    deltas = backend.run(boxwise.encode, boxes, anchors, **options)
    result = backend.run(boxwise.decode, deltas, anchors, **options)
    assert_same_rectangles(result, "obb", boxes, "obb", 1e-4)
    if edge_swap:
        assert np.abs(deltas[:, 4]).max() <= np.float32(np.pi / 4)
    if edge_swap or rule == "oc" or coder == "midpoint":
        np.testing.assert_array_equal(boxwise.normalize_angle(result, rule, fmt="obb"), result)
    else:
        np.testing.assert_allclose(result[:, 2:4], boxes[:, 2:4], rtol=1e-5)


def test_classes_batches_and_clipping(backend, rng):
    anchors, sizes = random_boxes(rng, 14, "xyxy").reshape(2, 7, 4), [(20, 40), (50, 30)]
    deltas = rng.normal(0, 0.3, (2, 7, 3, 4)).astype(np.float32)
    for given in (anchors, anchors[0], anchors[:1], anchors[:, :1]):
        each = np.broadcast_to(given[..., None, :], deltas.shape)
        expected = boxwise.decode(deltas.reshape(-1, 4), each.reshape(-1, 4)).reshape(2, 21, 4)
        result = backend.run(boxwise.decode, deltas.reshape(2, 7, 12), given, clip_to=sizes)
        np.testing.assert_allclose(result, boxwise.clip(expected, sizes).reshape(2, 7, 12), atol=2e-5)


def test_one_size_serves_every_image_of_a_batch(backend):
    deltas, anchors = np.zeros((12, 1, 4), np.float32), np.float32([[1, 2, 30, 40]])
    assert not backend.run(boxwise.decode, deltas, anchors, clip_to=(0, 0)).any()


def test_only_growth_is_clamped_and_nan_shows(backend):
    deltas = np.float32([[0, 0, 1000, -20, 0], [0, 0, np.nan, 0, np.inf]])
    result = backend.run(boxwise.decode, deltas, np.float32([0, 0, 2, 2, 0]), fmt="obb")
    np.testing.assert_allclose(result, [[0, 0, 125, 2 * np.exp(-20), 0], [0, 0, np.nan, 2, np.nan]], rtol=1e-6)


def test_empty(backend):
    assert backend.run(boxwise.decode, np.ones((2, 0, 8), np.float32), np.ones((0, 4), np.float32)).shape == (2, 0, 8)
    assert backend.run(boxwise.encode, np.ones((0, 4), np.float32), np.ones(4, np.float32)).shape == (0, 4)


@pytest.mark.parametrize(("coder", "fmt"), [SETUPS[0], SETUPS[3], SETUPS[5]], ids=str)
def test_gradients(tensors, rng, coder, fmt):
    boxes, anchors, weights = scene(rng, coder, fmt, 3)
    arrays = (
        stored(boxes, fmt[0], np.float64),
        stored(anchors, fmt[1], np.float64),
        rng.normal(0, 1, (2, 3, 2 * len(weights))),
    )
    boxes, anchors, deltas = (tensors.put(array).requires_grad_() for array in arrays)
    options, fast = {"weights": weights, "coder": coder, "edge_swap": True, "fmt": fmt}, tensors.interpreted
    assert torch.autograd.gradcheck(lambda *args: boxwise.encode(*args, **options), (boxes, anchors), fast_mode=fast)
    assert torch.autograd.gradcheck(
        lambda *args: boxwise.decode(*args, clip_to=(40, 40), **options), (deltas, anchors), fast_mode=fast
    )


def test_a_row_left_out_of_the_loss_gets_no_gradient(tensors):
    deltas = tensors.put([[0.1] * 5, [np.nan] * 5]).requires_grad_()
    boxwise.decode(deltas, tensors.put([[0.0, 0, 2, 2, 0]] * 2), fmt="obb")[0].sum().backward()
    assert deltas.grad.bool().tolist() == [[True] * 5, [False] * 5]


@pytest.mark.parametrize(
    ("width", "options", "words"),
    [
        (5, {}, "fmt must name the convention"),
        (8, {}, "rectangles"),
        (4, {"weights": (1, 1, 1)}, "weights must be 4 numbers"),
        (4, {"weights": (1, 1, 0, 1)}, "not zero"),
        (4, {"coder": "midpoint"}, "rotated boxes and upright anchors"),
        (4, {"fmt": ("obb", "xyxy")}, "K·5"),
        (5, {"fmt": ("xyxy", "obb")}, "rotated boxes for rotated anchors"),
    ],
)
def test_bad_arguments(width, options, words):
    with pytest.raises(ValueError, match=words):
        boxwise.decode(np.ones((2, width)), np.ones((2, width)), **options)


def test_exp_is_rounded_all_but_correctly(rng):
    deltas = np.zeros((5000, 4), np.float32)
    deltas[:, 2] = [*rng.uniform(-104, 88, 4995), 0, -np.inf, 1e38, np.nan, 88.8]
    widths = boxwise.decode(deltas, np.float32([0, 0, 1, 1]), max_log_scale=np.inf, fmt="cxcywh")[:, 2]
    with np.errstate(over="ignore"):
        expected = np.exp(deltas[:, 2].astype(np.float64)).astype(np.float32)
    np.testing.assert_array_equal(widths[-5:], expected[-5:])
    np.testing.assert_array_max_ulp(widths[:-5], expected[:-5], 1)
    assert (widths != expected).mean() < 0.002


@pytest.mark.parametrize("shared", [True, False])
def test_the_kernel_for_many_rows_gives_the_same_numbers(rng, monkeypatch, shared):
    deltas, anchors = np.float32([rng.normal(0, 1, (3, 500, 5)), rng.uniform(1, 50, (3, 500, 5))])
    deltas[0, :3], anchors = [[np.nan], [np.inf], [-1e38]], anchors[0] if shared else anchors

    def results():
        boxes = boxwise.decode(deltas, anchors, clip_to=[(30, 40), (9, 9), (50, 20)], fmt="obb")
        return boxes, boxwise.convert(anchors, "obb", "quad")

    expected = results()
    monkeypatch.setattr("boxwise.ops.boxes.cpu._MANY", 0)
    for result, wanted in zip(results(), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)
