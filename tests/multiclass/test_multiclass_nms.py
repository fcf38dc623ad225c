import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import boxwise
from tests.iou.reference import matrix
from tests.multiclass.heads import head
from tests.multiclass.reference import detections


def transposed(backend, array):
    """As a head gives it: the points are the last axis in memory."""
    return backend.put(np.ascontiguousarray(array.swapaxes(1, -1))).swapaxes(1, -1)


def check(backend, boxes, scores, planes=True, overlaps=None, fmt="obb", mode="iou", **options):
    """Hold every part of the result to the loop. Its overlaps are Boxwise's by default, so that none rounds apart."""
    given = [transposed(backend, array) if planes else backend.put(array) for array in (boxes, scores)]
    found = type(result := boxwise.multiclass_nms(*given, fmt=fmt, mode=mode, **options))(*map(backend.get, result))
    assert (found.boxes.dtype, found.scores.dtype) == (boxes.dtype, scores.dtype)
    overlaps = overlaps or (lambda own: boxwise.iou(own, own, mode=mode, fmt=fmt))
    for image, (own_boxes, own_scores) in enumerate(zip(boxes, scores, strict=True)):
        exact = own_scores.astype(np.promote_types(scores.dtype, np.float32))
        expected = detections(own_boxes, exact, overlaps, **options)
        count, (indices, labels) = len(expected), np.array(expected, int).reshape(-1, 2).T
        spare, values = options.get("max_keep", 300) - count, own_scores[indices, labels]
        assert found.indices[image].tolist() == [*indices, *[-1] * spare], options
        assert found.classes[image].tolist() == [*labels, *[-1] * spare], options
        assert found.counts[image] == count
        assert_array_equal(found.boxes[image, :count], own_boxes[(indices, labels)[: boxes.ndim - 2]])
        if options.get("logits"):
            assert_allclose(found.scores[image, :count], 1 / (1 + np.exp(-values.astype(float))), 1e-6)
        else:
            assert_array_equal(found.scores[image, :count], values)
        assert not found.boxes[image, count:].any()
        assert not found.scores[image, count:].any()
    return found


def random_options(rng, class_count):
    def pick(*values):
        return values[rng.integers(len(values))]

    return {
        "iou_threshold": pick(0.0, 0.3, 0.5, 0.7, 1.0), "min_score": pick(-1.0, 0.0, 0.25, 0.61, 0.9, 1.0),
        "max_keep": pick(1, 7, 300, 1500), "top_k": pick(None, 1, 20, 600, 30000), "multi_label": pick(False, True),
        "class_agnostic": pick(False, False, True), "logits": pick(False, False, True),
        "classes": pick(None, None, rng.integers(class_count + 1, size=class_count).tolist()),
        "method": pick("greedy", "fast"), "planes": pick(False, True),
    }  # fmt: skip


def lower_gpu_limits(monkeypatch, **limits):
    from boxwise.ops.multiclass import gpu

    for name, value in (limits | {"_plan": gpu._plan.__wrapped__}).items():
        monkeypatch.setattr(gpu, name, value)


def spoil(rng, boxes, scores):
    boxes[rng.random(boxes.shape) < 0.01] = np.nan
    boxes[rng.random(boxes.shape[:-1]) < 0.03] = 0
    scores[rng.random(scores.shape) < 0.03] = np.nan


@pytest.mark.parametrize(("fmt", "mode"), [("xyxy", "iou"), ("obb", "probiou")])
def test_equals_a_plain_loop(backend, rng, fmt, mode):
    for _ in range(2 if backend.interpreted else 40):
        count = 12 if backend.interpreted else rng.choice([1, 5, 33, 150, 400])
        class_count = rng.choice([1, 3, 35] if count < 100 else [1, 3, 5])
        boxes, scores = head(rng, count, class_count, fmt, per_class=rng.random() < 0.3)
        spoil(rng, boxes, scores)
        options = random_options(rng, class_count) | ({"top_k": 20} if backend.interpreted else {})
        check(backend, boxes, scores, fmt=fmt, mode=mode, **options)


@pytest.mark.parametrize(
    ("fmt", "mode", "dtype"),
    [
        ("obb", "iou", "f4"), ("obb", "ios", "f4"), ("cxcywh", "probiou", "f4"), ("quad", "iou", "f4"),
        ("obb_deg", "iou", "f8"), ("xyxy", "iou", "f2"),
    ],
)  # fmt: skip
def test_other_shapes_modes_and_types(cuda, rng, fmt, mode, dtype):
    for backend, method in itertools.product((cuda, type(cuda)("numpy")), ("greedy", "fast")):
        boxes, scores = (array.astype(dtype) for array in head(rng, 700, 3, fmt, objects=60))
        check(backend, boxes, scores, fmt=fmt, mode=mode, method=method, multi_label=True, max_keep=900)


def test_with_overlaps_that_share_no_code(backend, rng):
    boxes, scores = head(rng, 30, 2, "xyxy", batch=1)
    found = check(backend, boxes, scores, overlaps=lambda own: matrix(own, own, "xyxy"), fmt="xyxy")
    assert 6 <= found.counts[0] < 25


def test_a_suppressed_box_suppresses_only_in_fast_nms(backend):
    chain, scores = np.float32([[[0, 0, 10, 10], [3, 0, 13, 10], [6, 0, 16, 10]]]), np.float32([[[0.9], [0.8], [0.7]]])
    for method, kept in ("greedy", [0, 2, -1]), ("fast", [0, -1, -1]):
        assert backend.run(boxwise.multiclass_nms, chain, scores, max_keep=3, method=method)[3].tolist() == [kept]


def test_classes_act_after_the_best_is_chosen_and_before_the_limits(backend):
    boxes, scores = np.float32([[[0, 0, 9, 9]] * 3]), np.float32([[[0.9, 0.8], [0.3, 0.7], [0.1, 0.6]]])
    options = {"classes": [1, 99], "class_agnostic": True, "top_k": 1, "max_keep": 1}
    assert backend.run(boxwise.multiclass_nms, boxes, scores, **options)[3].tolist() == [[1]]
    assert backend.run(boxwise.multiclass_nms, boxes, scores, **options, multi_label=True)[3].tolist() == [[0]]
    assert backend.run(boxwise.multiclass_nms, boxes, scores, classes=[])[4].tolist() == [0]


@pytest.mark.parametrize("method", ["greedy", "fast"])
def test_several_chunks(backend, rng, method, monkeypatch):
    if backend.interpreted:
        lower_gpu_limits(monkeypatch, _PROGRAMS=3)
    boxes, scores = head(rng, 280 if backend.interpreted else 1100, 2, "xyxy", batch=1, objects=400)
    found = check(backend, boxes, scores, fmt="xyxy", multi_label=True, min_score=0.0, max_keep=2000, method=method)
    if not backend.interpreted:
        check(backend, boxes, scores, fmt="xyxy", multi_label=True, max_keep=int(found.counts[0]) // 2, method=method)


@pytest.mark.parametrize("levels", [1, 200])
def test_far_more_candidates_than_top_k(backend, rng, levels, monkeypatch):
    if backend.interpreted:
        lower_gpu_limits(monkeypatch, _BUCKETS=16, _BUCKETS_FROM=0)
    boxes, scores = head(rng, 25 if backend.interpreted else 1400, 16, "xyxy", batch=1)
    scores = np.floor(scores * levels) + 1
    for method, top_k in [("greedy", 40)] if backend.interpreted else [("greedy", 40), ("fast", 900)]:
        options = {"fmt": "xyxy", "multi_label": True, "top_k": top_k, "method": method}
        check(backend, boxes, scores, iou_threshold=0.8, **options)
    if not backend.interpreted:  # the best few candidates give enough detections, and then they do not
        for threshold in 0.8, 0.0:
            check(backend, boxes, scores, iou_threshold=threshold, max_keep=15, class_agnostic=True, **options)


@pytest.mark.parametrize("method", ["greedy", "fast"])
def test_a_crowd_between_two_easy_images(method):
    """All the boxes of the crowd meet, and only the copies are suppressed."""
    boxes = np.tile(np.float32([0, 0, 9000, 9000]) + np.arange(4400, dtype="f4")[:, None] / 64, (3, 2, 1))
    scores = np.ones((3, 8800, 1), "f4")
    scores[::2, 5:] = 0
    found = boxwise.multiclass_nms(boxes, scores, iou_threshold=0.999999, max_keep=4500, method=method)
    assert found.counts.tolist() == [5, 4400, 5]
    assert_array_equal(found.indices[1, :4400], np.arange(4400))


def test_any_strides(rng):
    def unaligned(array):
        return np.frombuffer(b" " + array.tobytes(), array.dtype, offset=1).reshape(array.shape)

    views = [
        unaligned, lambda array: array[::-1, ::-1, ::-1], lambda array: array[:, ::2, ::2], lambda array: array[:, :1],
        lambda array: array[:, :, 1:2], lambda array: np.broadcast_to(array[:1, :, :1], array.shape),
        lambda array: np.broadcast_to(array[:, :1], array.shape), np.asfortranarray,
    ]  # fmt: skip
    for view in views:
        boxes, scores = map(view, head(rng, 20, 6, "xyxy", per_class=True))
        expected = boxwise.multiclass_nms(boxes.copy(), scores.copy(), multi_label=True)
        assert expected.counts.any()
        for part, wanted in zip(boxwise.multiclass_nms(boxes, scores, multi_label=True), expected, strict=True):
            assert_array_equal(part, wanted)


def test_very_many_detections_go_by_a_tree(triton, rng, monkeypatch):
    lower_gpu_limits(monkeypatch, _TREE_FROM=4)
    boxes, scores = head(rng, 12, 2, "xyxy", batch=1, objects=2)
    assert 2 < check(triton, boxes, scores, fmt="xyxy", multi_label=True, max_keep=30).counts[0] < 12


@pytest.mark.parametrize(("fmt", "mode"), [("xyxy", "iou"), ("obb", "probiou")])
def test_fast_nms_by_a_tree(triton, rng, fmt, mode, monkeypatch):
    if triton.interpreted and fmt == "obb":
        pytest.skip("the interpreter is slow")
    lower_gpu_limits(monkeypatch, _TREE_FROM=0)
    monkeypatch.setattr("boxwise.ops.multiclass.gpu_fast._BEST", 3 if triton.interpreted else 40)
    for _ in range(1 if triton.interpreted else 40):
        boxes, scores = head(rng, 4 if triton.interpreted else rng.choice([1, 33, 400]), 2, fmt, objects=2)
        spoil(rng, boxes, scores)
        options = {"multi_label": True, "max_keep": 9} if triton.interpreted else random_options(rng, 2)
        check(triton, boxes, scores, fmt=fmt, mode=mode, **options | {"method": "fast"})


@pytest.mark.parametrize(
    ("fmt", "mode", "dtype"), [("obb", "probiou", "f4"), ("obb", "iou", "f4"), ("xyxy", "ios", "f8")]
)
def test_fast_nms_of_very_many_agrees_with_the_cpu(cuda, rng, fmt, mode, dtype):
    boxes, scores = (array.astype(dtype) for array in head(rng, 60_000, 3, fmt, batch=3, objects=9000))
    boxes[1, :30_000], scores[2] = boxes[1, 0], scores[2] * 0.26
    spoil(rng, boxes, scores)
    for max_keep, class_agnostic in (200_000, False), (40_000, True):
        options = {"fmt": fmt, "mode": mode, "max_keep": max_keep, "class_agnostic": class_agnostic}
        options |= {"method": "fast", "multi_label": True, "top_k": None, "iou_threshold": 0.7}
        found = boxwise.multiclass_nms(cuda.put(boxes), cuda.put(scores), **options)
        for part, wanted in zip(found, boxwise.multiclass_nms(boxes, scores, **options), strict=True):
            assert_array_equal(cuda.get(part), wanted)


@pytest.mark.parametrize("last", [127, 149])
def test_hundreds_of_classes(backend, rng, last):
    options = {"fmt": "xyxy", "classes": list(range(1, last + 1, 6)), "min_score": 0.95}
    ways = [(False, last < 128)] if backend.interpreted else itertools.product((False, True), repeat=2)
    for planes, multi_label in ways:
        found = check(backend, *head(rng, 20, 150, "xyxy", batch=1), planes, multi_label=multi_label, **options)
        assert found.counts[0] > 0 or not multi_label


@pytest.mark.parametrize("method", ["greedy", "fast"])
@pytest.mark.parametrize(
    ("batch", "count", "max_keep"),
    [(1, 9000, 30000), (16, 2000, 300), (700, 100, 50), (2000, 300, 900), (2, 40000, 999)],
)
def test_many_programs_agree_with_the_cpu(cuda, rng, method, batch, count, max_keep):
    boxes, scores = head(rng, count, 5, batch=batch, objects=count // 10)
    scores[1::3] *= 0.3
    options = {"multi_label": True, "max_keep": max_keep, "method": method, "fmt": "obb"}
    expected, given = boxwise.multiclass_nms(boxes, scores, **options), (cuda.put(boxes), transposed(cuda, scores))
    for _ in range(10):
        for part, wanted in zip(boxwise.multiclass_nms(*given, **options), expected, strict=True):
            assert_array_equal(cuda.get(part), wanted)


def test_fast_nms_of_piles_agrees_with_the_cpu(cuda, rng):
    """Nearly every box is suppressed by an earlier chunk, and the programs learn that from each other."""
    boxes, scores = head(rng, 60_000, 1, objects=150)
    options = {"method": "fast", "top_k": None, "max_keep": 3000, "iou_threshold": 0.3, "fmt": "obb"}
    expected = boxwise.multiclass_nms(boxes, scores, **options)
    assert 50 < expected.counts.min() <= expected.counts.max() < 3000
    for _ in range(10):
        assert_array_equal(cuda.run(boxwise.multiclass_nms, boxes, scores, **options)[3], expected.indices)


def test_calls_on_several_streams_share_a_busy_card(cuda, rng):
    """Their programs wait for each other, and here the card cannot hold them all at once."""
    boxes, scores = head(rng, 3000, 5, batch=4, objects=300)
    options = {"multi_label": True, "max_keep": 9000, "fmt": "obb"}
    expected, given = boxwise.multiclass_nms(boxes, scores, **options), (cuda.put(boxes), transposed(cuda, scores))
    streams, results = [torch.cuda.Stream(priority=-(k % 2)) for k in range(8)], []
    torch.cuda.synchronize()
    for stream in streams * 3:
        with torch.cuda.stream(stream):
            torch.rand(2**22, device="cuda").sort()
            results.append(boxwise.multiclass_nms(*given, **options))
    torch.cuda.synchronize()
    for found in results:
        assert_array_equal(cuda.get(found.indices), expected.indices)


@pytest.mark.parametrize("sizes", [(0, 4, 2), (2, 0, 2), (2, 4, 0)])
def test_nothing(backend, sizes):
    found = backend.run(boxwise.multiclass_nms, np.ones((*sizes[:2], 4), "f4"), np.ones(sizes, "f4"), max_keep=3)
    assert [part.shape for part in found] == [(sizes[0], 3, 4), *[(sizes[0], 3)] * 3, (sizes[0],)]
    assert [(part == fill).all() for part, fill in zip(found, (0, 0, -1, -1, 0), strict=True)] == [True] * 5


@pytest.mark.parametrize("limit", ["top_k", "max_keep"])
def test_a_limit_of_zero(backend, rng, limit):
    for method in "greedy", "fast":
        check(backend, *head(rng, 5, 2, "xyxy"), fmt="xyxy", method=method, **{limit: 0})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_computes_in_float32(tensors, rng, dtype):
    boxes, scores = (transposed(tensors, array).to(dtype).requires_grad_() for array in head(rng, 20, 3, "xyxy", 1))
    found, expected = boxwise.multiclass_nms(boxes, scores), boxwise.multiclass_nms(boxes.float(), scores.float())
    assert (found.boxes.dtype, found.scores.dtype, found.boxes.requires_grad) == (dtype, dtype, False)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, check_dtype=False)


def test_large_logits_keep_their_order(backend):
    boxes, scores = np.float32([[[0, 0, 9, 9]] * 2]), np.float32([[[30], [40]]])
    _, values, _, indices, _ = backend.run(boxwise.multiclass_nms, boxes, scores, logits=True, max_keep=1)
    assert (values.tolist(), indices.tolist()) == ([[1]], [[1]])


def test_too_many_scores_are_refused():
    boxes, scores = np.broadcast_to(np.float32(1), (1, 2**20, 4)), np.broadcast_to(np.float32(1), (1, 2**20, 2**11))
    with pytest.raises(ValueError, match="scores must hold at most 1,073,741,824"):
        boxwise.multiclass_nms(boxes, scores)


def test_more_padding_than_memory_is_refused():
    with pytest.raises(MemoryError, match=f"max_keep={2**40} would take 36.0 TiB"):
        boxwise.multiclass_nms(np.ones((1, 1, 4), "f4"), np.ones((1, 1, 1), "f4"), max_keep=2**40)
