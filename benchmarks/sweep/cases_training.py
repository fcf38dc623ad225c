"""The calls of the sweep that a training step makes: assignment, matching and attention, each for one image."""

import functools
from functools import partial

import numpy as np
import torch

import boxwise
from benchmarks.harness.rows import get, put
from benchmarks.sweep import layouts
from benchmarks.sweep.cases import FULLY_CHECKED, SIDE, Case
from benchmarks.training_inputs import Batch
from tests.deform.reference import with_grid_sample
from tests.dynamic_assign import reference as assigners
from tests.matching import reference as matching

CLASSES = 4
LEVELS, HEADS, CHANNELS, POINTS = [(64, 64), (32, 32), (16, 16), (8, 8)], 8, 32, 4

COSTS = {
    "uniform": lambda rows, columns: np.random.default_rng(0).random((rows, columns), np.float32),
    "all equal": lambda rows, columns: np.ones((rows, columns), np.float32),
    "1 − IoU of a crowd": lambda rows, columns: (
        1 - boxwise.iou(layouts.boxes("clusters", rows), layouts.boxes("scatter", columns), fmt="obb")
    ),
    "four distinct rows": lambda rows, columns: COSTS["uniform"](4, columns)[np.arange(rows) % 4],
    "row + column": lambda rows, columns: COSTS["uniform"](rows, 1) + COSTS["uniform"](2, columns)[1],
    "row × column": lambda rows, columns: np.outer(np.arange(rows), np.arange(columns)).astype(np.float32),
}
"""The last is Machol and Wien's, on which every shortest path is long."""


@functools.lru_cache(64)
def _head(layout, count, most_truths):
    """The layout's boxes as predictions at their own centres, and a tenth of them as truths."""
    rng, boxes = np.random.default_rng(0), layouts.boxes(layout, count)
    truths = layouts.truths_of(boxes)[:most_truths]
    scores, classes = rng.random((count, CLASSES), np.float32), rng.integers(0, CLASSES, len(truths))
    return Batch(boxes[:, :2].copy(), np.full(count, 8, np.float32), boxes, scores, truths, classes, None)


def _last_positives(matches, count=8):
    """Some of the points that have a truth, and those truths."""
    matches = get(matches)
    points = np.flatnonzero(matches >= 0)[-count:]
    assert len(points)
    return points, matches[points]


def task_aligned(layout, count, device, most_truths=None):
    x = _head(layout, count, most_truths)

    def check(found):
        points, truths = _last_positives(found.matches)
        assert assigners.inside(x.points[points], x.truths[truths], "obb", "inside").diagonal().all()
        if count <= FULLY_CHECKED:
            ious = boxwise.iou(x.truths, x.boxes, fmt="obb")
            expected, _ = assigners.task_aligned(ious, x.points, x.scores, x.truths, x.classes, "obb")
            np.testing.assert_array_equal(get(found.matches), expected)

    arrays = (put(part, device) for part in (x.points, x.boxes, x.scores, x.truths, x.classes))
    return Case(partial(boxwise.assign_task_aligned, *arrays, fmt="obb"), check, {}, lambda found: count)


def simota(layout, count, device, most_truths=None):
    x = _head(layout, count, most_truths)

    def check(found):
        points, truths = _last_positives(found.matches)
        ious = boxwise.iou(x.boxes[points], x.truths[truths], paired=True, fmt="obb")
        np.testing.assert_allclose(get(found.iou)[points], ious, atol=1e-5)
        if count <= FULLY_CHECKED:
            ious = boxwise.iou(x.truths, x.boxes, fmt="obb")
            expected, _ = assigners.simota(ious, x.points, x.strides, x.scores, x.truths, x.classes, "obb")
            np.testing.assert_array_equal(get(found.matches), expected)

    arrays = (put(part, device) for part in x[:-1])
    return Case(partial(boxwise.assign_simota, *arrays, fmt="obb"), check, {}, lambda found: count)


def hungarian(layout, count, device, most_truths=None):
    x = _head(layout, count, most_truths)
    arrays = x.boxes, x.scores, x.truths, x.classes

    def check(matches):
        matches = get(matches)
        assert sorted(matches[matches >= 0]) == list(range(len(x.truths)))
        if count <= 30:  # the reference clips each pair in Python
            cost = matching.costs(*arrays, "obb")
            np.testing.assert_allclose(matching.total(cost, matches), matching.optimum(cost), 1e-5)

    ours = partial(boxwise.assign_hungarian, *(put(part, device) for part in arrays), fmt="obb")
    return Case(ours, check, {}, lambda matches: count * len(x.truths))


def linear_assignment(kind, count, device, columns=None):
    cost = COSTS[kind](count, columns or count)

    def check(matches):
        found = matching.total(cost, get(matches))
        assert found[0] == min(cost.shape)
        if cost.size <= FULLY_CHECKED**2:
            np.testing.assert_allclose(found, matching.optimum(cost), 1e-12)

    return Case(partial(boxwise.linear_assignment, put(cost, device)), check, {}, lambda matches: cost.size)


@functools.cache
def _values(device):
    shape = 1, sum(h * w for h, w in LEVELS), HEADS, CHANNELS
    return torch.randn(shape, device=device, generator=torch.Generator(device).manual_seed(0))


def deform_attention(layout, count, device, backward=False, deterministic=False):
    """A query samples within a pixel or so of the centre of a box."""
    seeded = {"device": device, "generator": torch.Generator(device).manual_seed(0)}
    centres = torch.from_numpy(layouts.on_image(layout, count, SIDE)[:, :2] / SIDE).to(device)
    shape = 1, count, HEADS, len(LEVELS), POINTS
    locations = centres[:, None, None, None] + torch.rand(*shape, 2, **seeded) / 64
    arrays = _values(device), locations, torch.rand(shape, **seeded)
    values, locations, weights = leaves = [part.detach().requires_grad_(backward) for part in arrays]

    def ours():
        result = boxwise.deform_attention(values, LEVELS, locations, weights, deterministic=deterministic)
        return result.detach(), torch.autograd.grad(result, leaves, result.detach()) if backward else None

    @torch.no_grad()
    def check(found):
        """Attention is linear in the values and in the weights, so its backward is its adjoint in each."""
        result, gradients = found
        expected = with_grid_sample(values, LEVELS, locations[:, -4:], weights[:, -4:])
        torch.testing.assert_close(result[:, -4:], expected, atol=1e-3, rtol=0)
        for k in (0, 2) if backward else ():
            torch.testing.assert_close((leaves[k] * gradients[k]).sum(), result.square().sum(), rtol=1e-2, atol=0)

    return Case(ours, check, {}, lambda found: count)
