import numpy as np
import pytest
import torch

import boxwise
from tests.generic.arguments import BAD_INDICES, spoiled
from tests.matching import reference
from tests.references.boxes import random_boxes

CASES = {
    "focal of logits": ("cxcywh", {"logits": True, "l1_weights": (0.01, 0.02, 0.005, 0.003)}),
    "softmax of logits": ("xyxy", {"logits": True, "class_cost": "softmax", "weights": (9, 0.03, 2)}),
    "focal": ("obb", {"alpha": 0.6, "gamma": 1.5, "eps": 0.01, "l1_weights": (0.002, 0.002, 0.001, 0.001, 0.03)}),
    "softmax": ("quad", {"class_cost": "softmax", "weights": (1, 0.01, 4), "mode": "probiou"}),
    "no exponent": ("xywh", {"gamma": 0, "weights": (1, 0, 3)}),
}


def batch(rng, images, queries, count, fmt="cxcywh", logits=True, class_count=37):
    boxes, truths = (random_boxes(rng, images * size, fmt).reshape(images, size, -1) for size in (queries, count))
    scores = rng.normal(0, 3, (images, queries, class_count)) if logits else rng.random((images, queries, class_count))
    return boxes, scores.astype(np.float32), truths, rng.integers(0, class_count, (images, count))


@pytest.mark.parametrize("case", CASES)
def test_matches_are_the_optimum_of_detrs_costs(backend, rng, case):
    fmt, options = CASES[case]
    for queries, count in [(5, 4)] if backend.interpreted else [(19, 6), (5, 35)]:
        given, valid = batch(rng, 2, queries, count, fmt, "logits" in options), rng.random((2, count)) < 0.8
        matches = backend.run(boxwise.assign_hungarian, *given, valid=valid, fmt=fmt, **options)
        for k, found in enumerate(matches):
            costs = reference.costs(*(part[k] for part in given), fmt, **options)
            np.testing.assert_array_equal(found, reference.solve(costs, valid[k]))


def test_many_truths_with_few_classes(backend, rng):
    """Each query is a copy of one truth, and only its class tells that truth from its twin."""
    count = 40 if backend.interpreted else 1100
    truths, classes = np.repeat(random_boxes(rng, count // 2, "cxcywh"), 2, 0), np.arange(count) % 3
    wanted = rng.permutation(count)[: count // 4]
    scores = np.float32(0.1 + 0.8 * np.eye(3)[classes[wanted]])
    found = backend.run(boxwise.assign_hungarian, truths[wanted], scores, truths, classes, fmt="cxcywh")
    np.testing.assert_array_equal(found, wanted)


def test_layers_and_groups_share_their_truths(backend, rng):
    boxes, scores, _, _ = batch(rng, 4, 3, 1, class_count=2)
    *_, truths, classes = batch(rng, 2, 1, 2, class_count=2)
    boxes, scores, valid = boxes.reshape(2, 2, 3, 4), scores.reshape(2, 2, 3, 2), np.array([[0, 1], [1, 1]], bool)

    def match(run, boxes, scores, truths, classes, valid):
        return run(boxwise.assign_hungarian, boxes, scores, truths, classes, valid=valid, logits=True, fmt="cxcywh")

    layers = [
        match(lambda f, *args, **k: f(*args, **k), *own, truths, classes, valid)
        for own in zip(boxes, scores, strict=True)
    ]
    np.testing.assert_array_equal(match(backend.run, boxes, scores, truths, classes, valid), layers)
    grouped = boxes.swapaxes(0, 1), scores.swapaxes(0, 1), truths[:, None], classes[:, None], valid[:, None]
    np.testing.assert_array_equal(match(backend.run, *grouped).swapaxes(0, 1), layers)


def test_what_is_never_matched(backend):
    boxes = np.float32([[0, 0, 4, 4], [10, 0, 14, 4], [20, 0, 24, 4]])
    scores, classes, hole = np.full((3, 2), 0.5, np.float32), np.array([0, 1, 0]), np.float32([[1], [np.nan], [1]])

    def match(*given, **options):
        return backend.run(boxwise.assign_hungarian, *given, **options).tolist()

    for given in (boxes * hole, scores, boxes), (boxes, scores * hole, boxes), (boxes, scores, boxes * hole):
        assert match(*given, classes) == [0, -1, 2]
    assert match(boxes * hole, scores, boxes, classes, nan_cost=0) == [0, 1, 2]
    assert match(boxes * hole, scores, boxes[:1], classes[:1], nan_cost=-9) == [-1, 0, -1]
    assert match(boxes, scores, boxes, np.array([-1, 1, 2]), nan_cost=0) == [-1, 1, -1]
    assert match(boxes, scores[:, :0], boxes, classes, logits=True, class_cost="softmax") == [-1] * 3
    assert match(boxes, scores, boxes[:0], classes[:0]) == [-1] * 3
    assert match(boxes[:0], scores[:0], boxes, classes) == []


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("class_cost", ["focal", "softmax"])
def test_with_a_nan_cost_the_count_of_matches_is_known(backend, rng, class_cost):
    queries, count = (7, 5) if backend.interpreted else (131, 60)
    *given, classes = (part[0] for part in batch(rng, 1, queries, count, "obb", class_count=2))
    classes[::2] = rng.choice(BAD_INDICES, len(classes[::2]))
    options = {"logits": True, "class_cost": class_cost, "nan_cost": 0.0, "fmt": "obb"}
    found = backend.run(boxwise.assign_hungarian, *(spoiled(rng, part)[0] for part in given), classes, **options)
    assert sorted(found[found >= 0]) == list(range(1, count, 2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_and_inputs_that_need_a_gradient(tensors, rng, dtype):
    *given, classes = map(tensors.put, batch(rng, 1, 6, 4))
    given = [part.to(dtype).requires_grad_() for part in given]
    found = boxwise.assign_hungarian(*given, classes.int(), logits=True, fmt="cxcywh")
    costs = reference.costs(
        *(tensors.get(part[0].double()) for part in given), tensors.get(classes[0]), "cxcywh", logits=True
    )
    np.testing.assert_array_equal(tensors.get(found[0]), reference.solve(costs))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"fmt": ("xyxy", "xywh")}, "one format"),
        ({"scores": np.ones(3)}, r"scores must have shape \(3, C\)"),
        ({"classes": [0]}, r"classes must have shape \(2,\)"),
        ({"valid": [1, 0]}, "valid must be bool"),
        ({"mode": "intersection"}, "mode must be"),
        ({"weights": (1, 2)}, "weights must be 3 numbers"),
        ({"l1_weights": (1,) * 5}, "l1_weights must be 4 numbers"),
    ],
)
def test_bad_arguments(changes, words):
    given = {"boxes": np.ones((3, 4)), "scores": np.ones((3, 1)), "truths": np.ones((2, 4)), "classes": [0, 0]}
    with pytest.raises(ValueError, match=words):
        boxwise.assign_hungarian(**given | changes)
