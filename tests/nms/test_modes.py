"""IoS and ProbIoU on every route. Pruning must lose no pair that the matrix of overlaps has above the threshold."""

import numpy as np
import pytest
import torch

import boxwise
from tests.generic.arguments import spoiled
from tests.iou.reference import matrix
from tests.nms import reference
from tests.nms.test_nms import scene, small_chunks  # noqa: F401
from tests.references.boxes import random_boxes, stored

pytestmark = pytest.mark.parametrize("mode", ["ios", "probiou"])


def test_equals_a_greedy_loop(backend, rng, mode):
    boxes, scores = scene(5, 14, "obb", span=80)
    overlaps, groups = matrix(boxes, boxes, "obb", mode=mode), rng.integers(0, 2, 14)
    kept = backend.run(boxwise.nms, boxes, scores, 0.2, mode=mode, fmt="obb")
    assert kept.tolist() == reference.greedy(overlaps, scores, 0.2)
    assert kept.tolist() != boxwise.nms(boxes, scores, 0.2, fmt="obb").tolist()
    batch = boxes[None], scores[None], 0.02, 20
    indices, (count,) = backend.run(boxwise.nms_padded, *batch, groups=groups[None], mode=mode, fmt="obb")
    assert indices[0, :count].tolist() == reference.greedy(overlaps, scores, 0.02, groups)


def awkward(rng, count, fmt, layout):
    """Boxes of very unlike sizes and aspects, a few of which meet each."""
    boxes = random_boxes(rng, count, span=40 * count**0.5, dtype=np.float64)
    boxes[::3, 2:4] = np.exp(rng.uniform(-1, 5.5, boxes[::3, 2:4].shape))
    if layout == "far from the origin":
        boxes[:, :2] += 2**23
    elif layout == "tiny":
        boxes[:, :4] *= 1e-18
    boxes = stored(boxes, fmt)
    if fmt == "quad" and layout == "plain":  # darts, whose area lies far from their middle
        boxes[::2, :2] = 0.05 * boxes[::2, :2] + 0.95 * boxes[::2, 4:6]
    return spoiled(rng, boxes)[0] if layout == "spoiled" else boxes


def expected_of(boxes, scores, fmt, mode, thresholds, groups=None):
    overlaps = boxwise.iou(boxes, boxes, mode=mode, fmt=fmt)
    of_finite = np.where(np.isfinite(boxes).all(1), scores, np.nan)
    return {threshold: reference.greedy(overlaps, of_finite, np.float32(threshold), groups) for threshold in thresholds}


def test_the_cpu_indices_miss_no_candidate(rng, monkeypatch, mode):
    fmt = "obb"
    for layout in "plain", "far from the origin", "tiny", "spoiled":
        boxes, scores, groups = awkward(rng, 1100, fmt, layout), rng.random(1100, np.float32), rng.integers(0, 2, 1100)
        for threshold, expected in expected_of(boxes, scores, fmt, mode, (0, 1e-20, 1e-3, 0.1, 0.4, 1), groups).items():
            for few, max_keep in (1100, None), (0, None), (500, 100):
                monkeypatch.setattr("boxwise.ops.nms.cpu._FEW", few)
                kept = boxwise.nms(boxes, scores, threshold, groups=groups, max_keep=max_keep, mode=mode, fmt=fmt)
                assert kept.tolist() == expected[:max_keep], (layout, threshold, few)


@pytest.mark.parametrize("credit", [0, 1, 4])
def test_regions_that_boxes_reach_beyond(rng, monkeypatch, mode, credit):
    """The credit runs out in one order after another, with boxes still waiting."""
    for name, value in ("cpu._FEW", 0), ("cpu_tree._REGION_BITS", (1, 3)), ("cpu_tree._BOX_CREDIT", credit):
        monkeypatch.setattr(f"boxwise.ops.nms.{name}", value)
    boxes, scores = awkward(rng, 500, "obb", "plain"), rng.random(500, np.float32)
    for threshold, expected in expected_of(boxes, scores, "obb", mode, (0.01, 0.4)).items():
        assert boxwise.nms(boxes, scores, threshold, mode=mode, fmt="obb").tolist() == expected


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("tree", [False, True])
@pytest.mark.parametrize("fmt", ["xyxy", "obb", "quad"])
def test_the_gpu_chunks_miss_no_candidate(triton, rng, monkeypatch, mode, fmt, tree):
    count, thresholds = 5000, (1e-3, 0.1, 0.4)
    monkeypatch.setattr("boxwise.ops.nms.gpu_small._MOST_PAIRS", 0)
    monkeypatch.setattr("boxwise.ops.nms.gpu._TREE_FROM", 0 if tree else count)
    if triton.interpreted:
        if (mode, fmt, tree) != ("probiou", "obb", True):
            pytest.skip("the interpreter is slow")
        monkeypatch.setattr("boxwise.ops.nms.gpu._SEARCHERS", 4)
        count, thresholds = 260, (0.01,)
    boxes, scores = awkward(rng, count, fmt, "plain"), rng.random(count, np.float32)
    if triton.interpreted:  # a few squares in a column, and one beside each in the same chunk and in the next
        boxes[:], scores = (0, 0, 9, 9, 0), -np.arange(count, dtype=np.float32)
        boxes[:, 1], boxes[3:, 0] = 100 * (np.arange(count) % 3), 10
        boxes[256:, 0], boxes[6:256] = -10, (900, 0, 0, 0, 0)
    for threshold, expected in expected_of(boxes, scores, fmt, mode, thresholds).items():
        assert triton.run(boxwise.nms, boxes, scores, threshold, mode=mode, fmt=fmt).tolist() == expected


def test_the_mode_survives_tracing(rng, mode):
    boxes, scores = torch.from_numpy(random_boxes(rng, 40)), torch.from_numpy(rng.random(40, np.float32))

    def kept(boxes, scores):
        return boxwise.nms_padded(boxes[None], scores[None], 0.3, 40, mode=mode, fmt="obb").indices

    torch.compiler.reset()
    assert torch.equal(torch.compile(kept, fullgraph=True, backend="eager")(boxes, scores), kept(boxes, scores))
