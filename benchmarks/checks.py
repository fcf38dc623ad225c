"""Checks of a result that cost little at any size, because they look at a sample of it."""

import numpy as np
import torch

import boxwise
from benchmarks.harness.rows import get
from tests.boxes import reference as coding
from tests.iou import reference as overlap
from tests.references.boxes import frame
from tests.roi import reference as sampling

ROUNDING = 1e-5  # an IoU this near a threshold may fall either way


def _sample(count, size):
    """The last index, and others at random."""
    return [count - 1, *np.random.default_rng(count).choice(count - 1, min(size, count) - 1, replace=False).tolist()]


def iou(a, b, fmt, result, rows=3):
    """Compare the largest entry of some rows, and one at random, with polygon clipping."""
    rng = np.random.default_rng(0)
    for i in _sample(len(a), rows):
        for j in (int(result[i].argmax()), int(rng.integers(len(b)))):
            assert abs(float(result[i, j]) - overlap.overlap(get(a[i]), get(b[j]), fmt, exact=False)) < 2e-5


def nms(boxes, scores, threshold, groups, fmt, kept):
    """The greedy answer is the one in which a box is kept just if no better kept box suppresses it."""
    scores, chosen = torch.as_tensor(scores), torch.as_tensor(kept)
    best = scores[chosen]
    assert ((best[:-1] > best[1:]) | ((best[:-1] == best[1:]) & (chosen[:-1] < chosen[1:]))).all()
    picks = [*_sample(len(boxes), 6), *chosen[_sample(len(chosen), 4)].tolist()]
    overlaps = torch.as_tensor(boxwise.iou(boxes[picks], boxes[kept], fmt=fmt))
    picks = torch.tensor(picks, device=chosen.device)[:, None]
    better = (best > scores[picks]) | ((best == scores[picks]) & (chosen < picks))
    if groups is not None:
        better &= torch.as_tensor(groups[kept]) == torch.as_tensor(groups)[picks]
    worst, is_kept = get((overlaps * better).amax(1)), get((chosen == picks).any(1))
    assert np.where(is_kept, worst < threshold + ROUNDING, worst > threshold - ROUNDING).all()


def overlapping_pairs(a, b, fmt, pairs, min_iou=0.0):
    for i in _sample(len(a), 2):
        expected, found = get(boxwise.iou(a[i : i + 1], b, fmt=fmt))[0], np.zeros(len(b))
        own = pairs.rows == i
        found[get(pairs.cols[own])] = get(pairs.values[own])
        sure = (abs(expected - min_iou) > ROUNDING) | (expected == 0)
        np.testing.assert_allclose(found[sure], (expected * (expected > min_iou))[sure], atol=ROUNDING)


def assign(anchors, truths, low, high, fmt, result):
    """An anchor below `high` may have been promoted."""
    picks = _sample(len(anchors), 32)
    overlaps, matches = get(boxwise.iou(anchors[picks], truths, fmt=fmt)), get(result.matches[picks])
    best = overlaps.max(1)
    np.testing.assert_allclose(get(result.iou[picks]), best, atol=ROUNDING)
    assert (overlaps[np.arange(len(picks)), matches.clip(0)] > best - ROUNDING)[matches >= 0].all()
    assert (best[matches == -1] < low + ROUNDING).all()
    assert (abs(best[matches == -2] - (low + high) / 2) < (high - low) / 2 + ROUNDING).all()


def decode(deltas, anchors, fmt, boxes):
    for i in _sample(len(boxes), 4):
        expected = coding.decode([*deltas[i].tolist(), 0], frame(get(anchors[i]), fmt))
        found = frame(get(boxes[i]), fmt)
        np.testing.assert_allclose(found[:4], expected[:4], atol=1e-6 * max(map(abs, expected)))
        assert abs(np.sin(found[4] - expected[4])) < 1e-5


def roi_align(maps, box, scale, pooled):
    """The last channel of the last box, which is `obb`, from (1, C, H, W) maps at a sampling ratio of 2."""
    weights = sampling.align_matrix(box, pooled.shape[-2:], *maps.shape[-2:], scale, 2)
    np.testing.assert_allclose(get(pooled[-1, -1]), np.einsum("ijyx,yx", weights, get(maps[0, -1])), atol=1e-3)
