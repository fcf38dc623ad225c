import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import boxwise
from tests import vectors
from tests.backends import with_peak_bytes
from tests.iou.reference import matrix
from tests.nms import reference
from tests.references.boxes import random_boxes, stored


@pytest.fixture
def small_chunks(monkeypatch):
    """Let a few hundred boxes span chunks, steps and leaves, and go through the sort, as large inputs do."""
    suppress = pytest.importorskip("boxwise.ops.nms.gpu")
    if not torch.cuda.is_available():
        monkeypatch.setattr(suppress, "_CHUNK", 256)
    monkeypatch.setattr("boxwise.ops.nms.gpu_ranking._COUNTED_PAIRS", 0)
    monkeypatch.setattr("boxwise.ops.nms.gpu_small._MOST_PAIRS", 0)


@pytest.fixture(autouse=True)
def both_cpu_routes(request, monkeypatch):
    """CPU tensors always go through the tree, and NumPy arrays only when there are many."""
    if "backend" in request.fixturenames and request.getfixturevalue("backend").name == "torch":
        monkeypatch.setattr("boxwise.ops.nms.cpu._FEW", 0)
        monkeypatch.setattr("boxwise.ops.nms.cpu_soft._FEW", 0)


def scene(seed, count, fmt, dtype=np.float32, span=150):
    """Boxes on both sides of the origin, some repeated, and scores with many ties and a few odd values."""
    rng = np.random.default_rng(seed)
    boxes = random_boxes(rng, count, fmt, span)[rng.integers(0, max(count, 1), count)].astype(dtype)
    scores = rng.choice([*np.linspace(-1, 1, 21), -0.0, np.nan, np.inf, -np.inf], count).astype(dtype)
    return boxes, scores


@pytest.mark.parametrize(("fmt", "dtype"), [("xyxy", np.float16), ("obb", np.float32), ("quad", np.float64)])
@settings(max_examples=12)
@given(
    seed=st.integers(0, 2**32),
    count=st.integers(0, 30),
    threshold=st.sampled_from([0.0, 0.1, 0.3, 0.7, 1.0]),
    group_count=st.sampled_from([None, 2, 20]),
    min_score=st.sampled_from([None, 0.0, -0.5]),
    top_k=st.none() | st.integers(0, 40),
    max_keep=st.none() | st.integers(0, 40),
)
def test_equals_a_greedy_loop(backend, fmt, dtype, seed, count, threshold, group_count, min_score, top_k, max_keep):
    boxes, scores = scene(seed, count, fmt, dtype, span=80)
    groups = group_count and (np.random.default_rng(seed).integers(0, group_count, count) - 1) * 2**40
    options = {"groups": groups, "min_score": min_score, "top_k": top_k, "max_keep": max_keep}
    kept = backend.run(boxwise.nms, boxes, scores, threshold, fmt=fmt, **options)
    assert kept.dtype == np.int64
    overlaps = matrix(boxes, boxes, fmt).round(12)
    assert kept.tolist() == reference.greedy(overlaps, scores, threshold, **options)


@pytest.mark.parametrize("group_count", [None, 7, 5000])
def test_a_crowd_across_chunks(backend, rng, small_chunks, group_count):
    count, fmt = (540, "xyxy") if backend.interpreted else (5000, "obb")
    if backend.interpreted and group_count == 5000:
        pytest.skip("groups take no other way here")
    boxes, scores = scene(1, count, fmt, span=20 * count**0.5)
    groups = group_count and rng.integers(0, group_count, count)
    overlaps = boxwise.iou(boxes, boxes, fmt=fmt)
    expected = reference.greedy(overlaps, scores, np.float32(0.2), groups)
    assert backend.run(boxwise.nms, boxes, scores, 0.2, groups=groups, fmt=fmt).tolist() == expected


@pytest.mark.parametrize("group_count", [None, 3])
def test_kept_boxes_suppress_through_the_tree(triton, rng, small_chunks, monkeypatch, group_count):
    monkeypatch.setattr("boxwise.ops.nms.gpu._TREE_FROM", 0)
    if triton.interpreted:
        monkeypatch.setattr("boxwise.ops.nms.gpu._SEARCHERS", 64)
    batch, count = (1, 290) if triton.interpreted else (2, 9000)
    boxes, scores = (part.reshape(batch, count, *part.shape[1:]) for part in scene(4, batch * count, "xyxy", span=40))
    boxes *= 1 if triton.interpreted else rng.choice([1, 30], (batch, count, 1))
    scores, groups = np.nan_to_num(scores), group_count and rng.integers(0, group_count, (batch, count))
    expected = boxwise.nms_padded(boxes, scores, 0.2, count, groups=groups)
    result = triton.run(boxwise.nms_padded, boxes, scores, 0.2, count, groups=groups)
    for part, wanted in zip(result, expected, strict=True):
        np.testing.assert_array_equal(part, wanted)


AWKWARD = ["mixed sizes", "far from the origin", "outliers", "tiny"]


def awkward(rng, layout, count, fmt):
    """Boxes, scores and groups."""
    boxes = np.repeat(rng.uniform([0, 0, 2, 2, -3], [300, 300, 9, 9, 3], (count // 6, 5)), 6, 0)
    if layout == "mixed sizes":
        boxes[:, 2:4] = np.repeat(np.exp(rng.uniform(0, 7, (count // 6, 2))), 6, 0)
    boxes += rng.normal(0, [0.5, 0.5, 0, 0, 0.05], boxes.shape)
    boxes[:, 2:4] *= rng.uniform(0.7, 1.3, (count, 2))
    if layout == "far from the origin":
        boxes[:, :2] += 2**23
    elif layout == "outliers":
        boxes[::7, :2], boxes[::11, 2:4] = 3e38, 1e30
    elif layout == "tiny":
        boxes[:, :4] *= 1e-18
    with np.errstate(over="ignore"):
        boxes = stored(boxes, fmt, np.float32)
    return boxes, rng.random(count, np.float32).round(2), rng.integers(0, 2, count)


@pytest.mark.parametrize("fmt", ["xyxy", "obb"])
@pytest.mark.parametrize("layout", AWKWARD)
def test_the_gpu_tree_misses_no_candidate(cuda, rng, small_chunks, monkeypatch, fmt, layout):
    """Without the tree, each box is compared with all that are kept."""
    boxes, scores, groups = awkward(rng, layout, 9000, fmt)
    for threshold in (0.0, 0.3, 0.7):
        kept = []
        for tree_from in 0, len(boxes):
            monkeypatch.setattr("boxwise.ops.nms.gpu._TREE_FROM", tree_from)
            kept.append(cuda.run(boxwise.nms, boxes, scores, threshold, groups=groups, fmt=fmt))
        np.testing.assert_array_equal(*kept)


@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "obb", "quad"])
@pytest.mark.parametrize("layout", AWKWARD)
def test_the_cpu_indices_miss_no_candidate(rng, monkeypatch, fmt, layout):
    count = 1200
    boxes, scores, groups = awkward(rng, layout, count, fmt)
    overlaps, of_finite = boxwise.iou(boxes, boxes, fmt=fmt), np.where(np.isfinite(boxes).all(1), scores, np.nan)
    for threshold in (0.0, 0.3, 0.7):
        expected = reference.greedy(overlaps, of_finite, threshold, groups)
        for few, max_keep in ((count, None), (0, None), (count // 2, 100)):
            monkeypatch.setattr("boxwise.ops.nms.cpu._FEW", few)
            kept = boxwise.nms(boxes, scores, threshold, groups=groups, max_keep=max_keep, fmt=fmt)
            assert kept.tolist() == expected[:max_keep]


def test_scores_that_differ_only_in_float64(backend):
    boxes = stored([[0, 0, 4, 4, 0]] * 3, "quad", np.float64)
    assert backend.run(boxwise.nms, boxes, np.array([1, 1 + 1e-12, 1]), 0.5).tolist() == [1]
    scores = np.arange(50) % 3 - 1 + np.arange(50) % 7 * 1e-12
    kept = backend.run(boxwise.nms, np.repeat(boxes[:1], 50, 0), scores, 1.0)
    np.testing.assert_array_equal(kept, np.argsort(-scores, kind="stable"))


def test_a_group_whose_number_rounds_twice():
    boxes, groups = np.tile(np.float64([0, 0, 1, 1]), (100, 1)), np.full(100, 2**60 + 2**36 + 1)
    assert boxwise.nms(boxes, np.arange(100.0), 0.5, groups=groups).tolist() == [99]


def test_padded_batches(backend):
    boxes, scores = scene(2, 60, "obb")
    boxes, scores = boxes.reshape(3, 20, 5), scores.reshape(3, 20)
    scores[1], groups = np.nan, np.arange(60).reshape(3, 20) // 7 % 2
    for max_keep in (0, 5, 200):
        indices, counts = backend.run(boxwise.nms_padded, boxes, scores, 0.1, max_keep, groups=groups, fmt="obb")
        for image in range(3):
            overlaps = matrix(boxes[image], boxes[image], "obb")
            kept = reference.greedy(overlaps, scores[image], 0.1, groups[image], max_keep=max_keep)
            assert (indices[image].tolist(), counts[image]) == (kept + [-1] * (max_keep - len(kept)), len(kept))
    indices, counts = backend.run(boxwise.nms_padded, boxes[:, :0], scores[:, :0], 0.1, 2, fmt="obb")
    assert (indices.tolist(), counts.tolist()) == ([[-1, -1]] * 3, [0] * 3)


def test_half_precision_rotated_boxes(backend):
    boxes = [
        [233.25, 276, 160, 50.625, -3.0371],
        [233.625, 276.75, 160.875, 52.6562, -2.998],
        [261, 326.25, 146.625, 46.4062, -2.9844],
        [261, 326.75, 147.375, 47.9062, -2.9648],
    ]
    scores = np.float16([0.9858, 0.6021, 0.9854, 0.9453])
    assert backend.run(boxwise.nms, np.float16(boxes), scores, 0.5, fmt="obb").tolist() == [0, 2]


def test_a_small_box_inside_a_large_one_survives(backend):
    boxes = np.float32([[50, 50, 100, 100, 0.3], [50, 50, 4, 4, 0.3]])
    assert backend.run(boxwise.nms, boxes, np.float32([0.9, 0.8]), 0.5, fmt="obb").tolist() == [0, 1]


def test_boxes_that_are_not_finite_are_dropped_and_empty_ones_kept(backend):
    boxes = np.float32([[np.nan, 0, 1, 1], [0, 0, np.inf, 1], [0, 0, 1, 1], [0, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 1]])
    scores = np.float32([6, 5, 4, 3, 2, 1])
    assert backend.run(boxwise.nms, boxes, scores, 0.5, top_k=3).tolist() == [2, 3, 4]
    assert backend.run(boxwise.soft_nms, boxes, scores, method="linear")[0].tolist() == [2, 3, 4]


def hard_input(name, count):
    """`obb` boxes in falling score order, and the indices that survive at 0.2."""
    boxes, every = np.tile(np.float32([0, 0, 4, 4, 0]), (count, 1)), np.arange(count)
    if name == "coincident":
        return boxes, every[:1]
    if name == "padding":
        return 0 * boxes, every
    if name == "chain":
        boxes[:, 0] = 2 * every
        return boxes, every[::2]
    side = int(count**0.5)
    if name == "one huge box":
        boxes[:, 0], boxes[:, 1] = 5 * (every % side), 5 * (every // side)
        boxes[0, 2:4] = 20 * side
        return boxes, every
    cell = np.random.default_rng(0).integers(0, count // 4, count)  # a scene: about four boxes on each object
    boxes[:, 0], boxes[:, 1], boxes[:, 4] = 9 * (cell % side), 9 * (cell // side), every % 7
    return boxes, np.sort(np.unique(cell, return_index=True)[1])


@pytest.mark.parametrize("fmt", ["cxcywh", "obb", "quad"])
@pytest.mark.parametrize("name", ["coincident", "padding", "chain", "one huge box", "scene"])
def test_hard_inputs(backend, small_chunks, name, fmt):
    if backend.name == "torch" or (backend.interpreted and fmt != "cxcywh"):
        pytest.skip("the same kernels run in another case")
    boxes, expected = hard_input(name, 300 if backend.interpreted else 1_000_000 if name == "scene" else 100_000)
    boxes = boxes[:, :4] if fmt == "cxcywh" else boxwise.convert(boxes, "obb", fmt)
    scores = np.linspace(1, 0.5, len(boxes), dtype=np.float32)
    np.testing.assert_array_equal(backend.run(boxwise.nms, boxes, scores, 0.2, fmt=fmt), expected)
    if not backend.interpreted and fmt == "obb":
        options = {"method": "linear", "iou_threshold": 0.2, "min_score": 0.9, "fmt": fmt}
        kept, _ = backend.run(boxwise.soft_nms, boxes, scores, **options)
        np.testing.assert_array_equal(kept, expected[scores[expected] > np.float32(0.9)])


def test_gpu_memory_grows_in_step(cuda):
    boxes, scores = cuda.put(hard_input("coincident", 1_000_000)[0]), cuda.put(np.ones(1_000_000, np.float32))
    kept, peak = with_peak_bytes(lambda: boxwise.nms(boxes, scores, 0.5, fmt="obb"))
    assert kept.tolist() == [0]
    assert peak < 100 * len(boxes)


@pytest.mark.parametrize("fmt", ["xyxy", "obb", "quad"])
def test_devices_keep_the_same_boxes(cuda, rng, fmt):
    boxes, scores = random_boxes(rng, 30_000, fmt, 2000), rng.random(30_000, np.float32)
    for count in (30_000, 9000):
        own = boxes[:count], scores[:count]
        np.testing.assert_array_equal(cuda.run(boxwise.nms, *own, 0.3, fmt=fmt), boxwise.nms(*own, 0.3, fmt=fmt))
    np.testing.assert_array_equal(cuda.run(boxwise.soft_nms, *own, fmt=fmt), boxwise.soft_nms(*own, fmt=fmt))


@pytest.mark.parametrize(
    ("fmt", "options"),
    [
        ("obb", {"sigma": 0.2, "min_score": 0.2}),
        ("xyxy", {"method": "linear", "iou_threshold": 0.1, "groups": 3}),
        ("quad", {"max_keep": 3}),
    ],
)
def test_soft_equals_a_plain_loop(backend, rng, fmt, options):
    count = 20 if backend.interpreted else 700
    boxes, scores = scene(3, count, fmt, span=12 * count**0.5)[0], rng.integers(0, 50, count) / 50
    options = options | {"groups": rng.integers(0, 3, count)} if "groups" in options else options
    indices, final = backend.run(boxwise.soft_nms, boxes, scores, fmt=fmt, **options)
    expected, expected_scores = reference.soft(boxwise.iou(boxes, boxes, fmt=fmt).astype(float), scores, **options)
    assert indices.tolist() == expected
    np.testing.assert_allclose(final, expected_scores, rtol=1e-12)


@pytest.mark.parametrize("few_leaves", [64, 0], ids=["in slabs", "along the curve"])
def test_soft_across_leaves(triton, rng, monkeypatch, few_leaves):
    monkeypatch.setattr("boxwise.ops.nms.gpu_soft._FEW_LEAVES", few_leaves)
    boxes, scores = random_boxes(rng, 600, "xyxy", 100), rng.random(600, np.float32)
    expected = boxwise.soft_nms(boxes, scores, max_keep=12)
    np.testing.assert_array_equal(triton.run(boxwise.soft_nms, boxes, scores, max_keep=12), expected)


def test_soft_on_nothing(backend):
    boxes, scores = np.ones((2, 4), np.float32), np.zeros(2, np.float32)
    for count in (0, 2):
        assert [part.shape for part in backend.run(boxwise.soft_nms, boxes[:count], scores[:count])] == [(0,), (0,)]


def test_inputs_may_need_gradients(tensors):
    boxes, scores = tensors.put([[0.0, 0, 1, 1]]).requires_grad_(), tensors.put([0.5]).requires_grad_()
    assert boxwise.nms(boxes, scores, 0.5).tolist() == [0]
    with pytest.raises(RuntimeError, match="soft_nms has no gradient"):
        boxwise.soft_nms(boxes, scores).scores.sum().backward()


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"boxes": np.ones((1, 2, 4))}, ValueError, "nms_padded"),
        ({"scores": np.ones(3)}, ValueError, r"scores must have shape \(2,\)"),
        ({"groups": np.ones(2)}, TypeError, "groups must hold integers"),
        ({"iou_threshold": 50}, ValueError, r"iou_threshold must lie in \[0, 1\]"),
        ({"min_score": np.nan}, ValueError, "min_score"),
        ({"top_k": -1}, ValueError, "top_k must be at least 0"),
        ({"max_keep": 2.5}, TypeError, "max_keep must be an integer"),
    ],
)
def test_bad_arguments(changes, error, words):
    with pytest.raises(error, match=words):
        boxwise.nms(**{"boxes": np.ones((2, 4)), "scores": np.ones(2), "iou_threshold": 0.5} | changes)


def caffe2_boxes(case):
    boxes = vectors.floats(case, "boxes")
    if boxes.shape[1] == 5:
        return boxes, "obb_deg_ccw"
    boxes[:, 2:] += case["params"]["legacy_plus_one"]
    return boxes, "xyxy"


@vectors.cases("nms", "nms")
def test_caffe2_vectors(backend, case):
    (boxes, fmt), params = caffe2_boxes(case), case["params"]
    limit = params["top_n"] if params["top_n"] >= 0 else None
    kept = backend.run(
        boxwise.nms, boxes, vectors.floats(case, "scores"), params["iou_threshold"], max_keep=limit, fmt=fmt
    )
    assert {"keep": kept.tolist(), "keep_sorted": sorted(kept)}.items() >= case["expected"].items()


@vectors.cases("nms", "soft_nms")
def test_caffe2_soft_vectors(backend, case):
    boxes, fmt = caffe2_boxes(case)
    options = {name: value for name, value in case["params"].items() if name != "legacy_plus_one"}
    kept, scores = backend.run(boxwise.soft_nms, boxes, vectors.floats(case, "scores"), fmt=fmt, **options)
    assert kept.tolist() == case["expected"]["keep"]
    np.testing.assert_allclose(scores, np.array(case["expected"]["scores"])[kept], **case["tolerance"])


@vectors.cases("nms", "onnx_nms")
def test_onnx_vectors(backend, case):
    boxes, scores, params = vectors.floats(case, "boxes"), vectors.floats(case, "scores"), case["params"]
    if not params["center_point_box"]:
        boxes = np.sort(boxes.reshape(len(boxes), -1, 2, 2), 2).reshape(boxes.shape)
    classes = scores.shape[1]
    indices, counts = backend.run(
        boxwise.nms_padded,
        np.repeat(boxes, classes, 0),
        scores.reshape(-1, scores.shape[2]),
        params["iou_threshold"],
        params["max_output_boxes_per_class"],
        min_score=params["score_threshold"],
        fmt="cxcywh" if params["center_point_box"] else "yxyx",
    )
    selected = [[*divmod(row, classes), i] for row, count in enumerate(counts) for i in indices[row, :count]]
    assert selected == case["expected"]["selected_indices"]
