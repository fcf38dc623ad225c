"""The GPU's kernel for a few boxes, and its route for many, give the greedy answer at the same sizes."""

import numpy as np
import pytest
import torch

import boxwise
from tests.backends import with_peak_bytes
from tests.nms import reference
from tests.nms.test_nms import scene


@pytest.mark.parametrize("one_launch", [True, False])
@pytest.mark.parametrize("count", [1, 33, 512, 513, 1024])
def test_both_routes_at_every_size(triton, monkeypatch, count, one_launch):
    if triton.interpreted and count > 33:
        pytest.skip("too slow for the interpreter")
    monkeypatch.setattr("boxwise.ops.nms.gpu_small._MOST_PAIRS", 2 * count**2 if one_launch else 0)
    boxes, scores = (
        part.reshape(2, count, *part.shape[1:]) for part in scene(count, 2 * count, "obb", span=8 * count**0.5)
    )
    boxes[:, 3::17, 0], groups = np.nan, np.random.default_rng(0).integers(0, 2, (2, count))
    for options in {}, {"groups": groups, "min_score": -0.5, "top_k": count // 2 + 1}:
        expected = boxwise.nms_padded(boxes, scores, 0.3, 1500, fmt="obb", **options)
        np.testing.assert_array_equal(
            triton.run(boxwise.nms_padded, boxes, scores, 0.3, 1500, fmt="obb", **options)[0], expected.indices
        )
    overlaps, finite = boxwise.iou(boxes[0], boxes[0], fmt="obb"), np.where(np.isnan(boxes[0, :, 0]), np.nan, scores[0])
    kept = triton.run(boxwise.nms, boxes[0], scores[0], 0.3, max_keep=20, fmt="obb")
    assert kept.tolist() == reference.greedy(overlaps, finite, np.float32(0.3))[:20]


def test_a_chain_in_which_each_box_frees_the_next_but_one(triton):
    count = 12 if triton.interpreted else 1000
    boxes = np.float32([0, 0, 4, 1]) + np.arange(count, dtype=np.float32)[:, None] * np.float32([1, 0, 1, 0])
    kept = triton.run(boxwise.nms, boxes, -np.arange(count, dtype=np.float32), 0.5)
    assert kept.tolist() == list(range(0, count, 2))


def test_very_many_images_of_a_few_boxes_take_little_memory(cuda):
    boxes, scores = (part.reshape(20_000, 4, *part.shape[1:]) for part in scene(0, 80_000, "obb"))
    expected, given = boxwise.nms_padded(boxes, scores, 0.3, 4, fmt="obb"), (cuda.put(boxes), cuda.put(scores))
    kept, peak = with_peak_bytes(lambda: boxwise.nms_padded(*given, 0.3, 4, fmt="obb"))
    np.testing.assert_array_equal(cuda.get(kept.indices), expected.indices)
    assert peak < 16_000 * len(boxes)


def test_whatever_the_workspace_held_before(cuda):
    boxes, scores = map(cuda.put, scene(0, 300, "obb"))
    expected = boxwise.nms(boxes.cpu(), scores.cpu(), 0.3, fmt="obb").tolist()
    for turn in range(300):
        litter = [torch.randint(-(2**62), 2**62, (size,), device="cuda") * (turn % 3) for size in (300, 4610, 5000)]
        del litter
        if turn % 50 == 0:
            torch.cuda._sleep(5_000_000)  # longer than the host polls for the count
        assert boxwise.nms(boxes, scores, 0.3, fmt="obb").tolist() == expected
