import numpy as np
import pytest

import boxwise
from tests.boxes import reference as coding
from tests.iou import reference as overlap
from tests.nms import reference as slow_nms
from tests.references.boxes import all_corners, assert_same_rectangles, random_boxes, stored

SIZES = [(60, 80), (90, 50)]


def network_output(rng, width, counts=(30, 12, 0, 4)):
    """Per level: scores with ties, deltas, and upright anchors as `obb`."""
    scores = [np.float32(rng.integers(0, 12, (2, count)) / 12) for count in counts]
    scores[0][0, :2] = np.nan
    deltas = [np.float32(rng.normal(0, 0.25, (2, count, width))) for count in counts]
    return (
        scores,
        deltas,
        [(random_boxes(rng, count) + np.array([30, 30, 0, 0, 0])) * [1, 1, 1, 1, 0] for count in counts],
    )


def expected_proposals(image, scores, deltas, anchors, coder, on_envelope, min_size):
    boxes, kept_scores, levels = [], [], []
    for level, (own_scores, own_deltas, own_anchors) in enumerate(zip(scores, deltas, anchors, strict=True)):
        ranked = sorted(np.flatnonzero(~np.isnan(own_scores[image])), key=lambda i: -own_scores[image, i])
        for i in ranked[:10]:
            box = coding.decode(
                [*own_deltas[image, i].tolist(), 0][: 6 if coder == "midpoint" else 5], own_anchors[i], coder
            )
            if coder == "image":
                corners = all_corners([box], "obb")[0].clip(0, SIZES[image][::-1])
                box = [*corners.mean(0), *np.ptp(corners, 0), 0]
            if min(box[2:4]) >= min_size:
                boxes.append(box)
                kept_scores.append(own_scores[image, i])
                levels.append(level)
    corners = all_corners(boxes, "obb")
    compared, fmt = (np.c_[corners.min(1), corners.max(1)], "xyxy") if on_envelope else (boxes, "obb")
    kept_scores, levels = np.array(kept_scores), np.array(levels)
    kept = slow_nms.greedy(overlap.matrix(compared, compared, fmt), kept_scores, 0.2, levels, min_score=0.25)
    return np.array(boxes)[kept], kept_scores[kept]


@pytest.mark.parametrize(("coder", "nms_on"), [("image", "box"), ("midpoint", "box"), ("midpoint", "envelope")])
def test_equals_a_plain_loop(backend, rng, coder, nms_on):
    fmt = "obb" if coder == "midpoint" else "xyxy"
    scores, deltas, anchors = network_output(rng, 6 if coder == "midpoint" else 4)
    given = [
        [backend.put(level) for level in levels] for levels in (scores, deltas, [stored(a, "xyxy") for a in anchors])
    ]
    options = {"pre_nms": 10, "iou_threshold": 0.2, "min_size": 9, "min_score": 0.25}
    for max_keep in (3, 40):
        result = backend.run(
            boxwise.propose, *given, SIZES, max_keep=max_keep, nms_on=nms_on, coder=coder, fmt=fmt, **options
        )
        for image, (boxes, final, count) in enumerate(zip(*result, strict=True)):
            expected, expected_scores = expected_proposals(
                image, scores, deltas, anchors, coder, nms_on == "envelope", 9
            )
            assert (len(boxes), count) == (max_keep, min(len(expected), max_keep))
            assert_same_rectangles(boxes[:count], fmt, expected[:count], "obb", 1e-3)
            assert final.tolist() == expected_scores[:count].tolist() + [0] * (max_keep - count)
            assert not boxes[count:].any()


def test_boxes_that_clipping_empties_are_dropped(backend):
    anchors, scores = np.float32([[0, 0, 10, 10], [50, 0, 60, 10]]), np.float32([[0.1, 0.9]])
    boxes, _, counts = backend.run(boxwise.propose, scores, np.zeros((1, 2, 4), np.float32), anchors, (32, 40))
    assert (boxes[0, 0].tolist(), counts.tolist()) == ([0, 0, 10, 10], [1])


def test_one_level_needs_no_list_and_results_are_detached(tensors, rng):
    scores, deltas, anchors = (tensors.put(levels[0], np.float32).requires_grad_() for levels in network_output(rng, 5))
    result = boxwise.propose(scores, deltas, anchors, (60, 60), max_keep=4, fmt="obb")
    assert [(tuple(part.shape), part.requires_grad) for part in result] == [
        ((2, 4, 5), False),
        ((2, 4), False),
        ((2,), False),
    ]


@pytest.mark.parametrize(("batch", "count"), [(2, 0), (0, 3)])
def test_empty(backend, batch, count):
    inputs = (np.ones(shape, np.float32) for shape in [(batch, count), (batch, count, 4), (count, 4)])
    boxes, scores, counts = backend.run(boxwise.propose, *inputs, (9, 9), max_keep=5)
    assert (boxes.shape, scores.shape, counts.tolist(), boxes.any()) == ((batch, 5, 4), (batch, 5), [0] * batch, False)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"scores": [np.ones((2, 3))] * 2}, "same number of levels"),
        ({"anchors": np.ones((4, 4))}, "on level 0"),
        ({"deltas": np.ones((2, 3, 8))}, "deltas must have shape"),
        ({"image_sizes": [(9, 9)] * 3}, "image_sizes must be"),
        ({"nms_on": "corners"}, "nms_on must be one of"),
    ],
)
def test_bad_arguments(changes, words):
    given = {"scores": np.ones((2, 3)), "deltas": np.ones((2, 3, 4)), "anchors": np.ones((3, 4)), "image_sizes": (9, 9)}
    with pytest.raises(ValueError, match=words):
        boxwise.propose(**given | changes)
