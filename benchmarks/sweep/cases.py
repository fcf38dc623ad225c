"""The calls of the sweep: one operator on so many boxes of one layout.

Those on points are in `cases_points.py`, and those of a training step in `cases_training.py`.
"""

import functools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torchvision

import boxwise
from benchmarks import checks, inputs, peers
from benchmarks.harness.rows import get, put
from benchmarks.inputs import RED, THRESHOLD
from benchmarks.sweep import layouts
from tests.draw.reference import check_outlines
from tests.iou import reference as overlap
from tests.multiclass.reference import detections
from tests.points import reference as containment
from tests.warp.reference import through, turn

SIDE, STRIDE, CLASSES = 1024, 8, 15
MATRIX = 200 * 10**6  # the most pairs that a peer is asked to store
FULLY_CHECKED = 300  # boxes; of more, a sample of the result is checked


class Case(NamedTuple):
    """`check` and `units` get what `ours` returned. The peers are as `peers.py` gives them."""

    ours: Callable
    check: Callable
    peers: dict[str, Callable]
    units: Callable


def _boxes(layout, count, fmt, device):
    return put(layouts.boxes(layout, count, fmt), device)


def _truths(layout, count, fmt, device, rows=200):
    """Some of the boxes, moved a little unless they all coincide."""
    rng = np.random.default_rng(0)
    truths = layouts.boxes(layout, count)[rng.integers(0, count, rows)]
    if layout != "coincident":
        truths[:, :2] += rng.normal(0, 4, (rows, 2))
    return put(inputs.as_format(truths, fmt), device)


def nms(layout, count, device, fmt):
    boxes, rng = _boxes(layout, count, fmt, device), np.random.default_rng(0)
    scores = put(rng.random(count, np.float32), device)
    groups = put(rng.integers(0, 80, count), device) if layout == "80 groups" else None
    arguments = boxes, scores, THRESHOLD, groups, fmt
    ours = partial(boxwise.nms, boxes, scores, THRESHOLD, groups=groups, fmt=fmt)
    return Case(ours, partial(checks.nms, *arguments), peers.nms(*arguments), lambda kept: count)


def nms_by_mode(layout, count, device, mode):
    boxes = _boxes(layout, count, "obb", device)
    scores = put(np.float32(np.random.default_rng(0).permutation(count)), device)

    def check(kept):
        """A box is kept just if no better kept box suppresses it."""
        for i in count - 1, count // 2, int(kept[-1]):
            better = kept[scores[kept] > scores[i]]
            beaten = boxwise.iou(boxes[better], boxes[i : i + 1], mode=mode, fmt="obb") > THRESHOLD
            assert bool(beaten.any()) != bool((kept == i).any())

    return Case(partial(boxwise.nms, boxes, scores, THRESHOLD, mode=mode, fmt="obb"), check, {}, lambda kept: count)


def multiclass_nms(layout, count, device, no_limits=False, mode="iou", method="greedy"):
    """One image, in which nearly every box is a candidate."""
    boxes = _boxes(layout, count, "obb", device)
    scores = put(np.random.default_rng(0).random((count, CLASSES), np.float32), device)
    limits = {"max_keep": count, "top_k": count} if no_limits else {"max_keep": 300, "top_k": 30_000}
    options, overlaps = {"iou_threshold": THRESHOLD, "method": method, **limits}, {"mode": mode, "fmt": "obb"}

    def check(found):
        """What `fast` keeps, `greedy` keeps too."""
        kept, (best, classes) = get(found.indices[0, : found.counts[0]]), torch.as_tensor(scores).max(1)
        if count <= FULLY_CHECKED:
            expected = detections(get(boxes), get(scores), lambda own: boxwise.iou(own, own, **overlaps), **options)
            assert kept.tolist() == [index for index, _ in expected]
        rules = limits | overlaps | {"groups": classes, "min_score": 0.25}
        if method == "greedy":
            np.testing.assert_array_equal(kept, get(boxwise.nms(torch.as_tensor(boxes), best, THRESHOLD, **rules)))
        else:
            greedy = boxwise.nms(torch.as_tensor(boxes), best, THRESHOLD, **rules | {"max_keep": None})
            assert kept[0] == int(greedy[0])
            assert np.isin(kept, get(greedy)).all()

    ours = partial(boxwise.multiclass_nms, boxes[None], scores[None], **options, **overlaps)
    return Case(ours, check, {}, lambda found: count)


def iou_by_mode(layout, count, device, mode, rows=30):
    a, b = _truths(layout, count, "obb", device, rows), _boxes(layout, count, "obb", device)

    def check(matrix):
        for j in int(matrix[-1].argmax()), count - 1:
            expected = overlap.overlap(get(a[-1]), get(b[j]), "obb", mode=mode, exact=False)
            np.testing.assert_allclose(float(matrix[-1, j]), expected, rtol=1e-4, atol=1e-4)

    return Case(partial(boxwise.iou, a, b, mode=mode, fmt="obb"), check, {}, lambda matrix: rows * count)


def iou(layout, count, device, fmt, rows=None):
    b = _boxes(layout, count, fmt, device)
    a = b if rows is None else _truths(layout, count, fmt, device, rows)
    ours = partial(boxwise.iou, a, b, fmt=fmt)
    return Case(ours, partial(checks.iou, a, b, fmt), peers.iou(a, b, fmt), lambda matrix: len(a) * count)


def assign(layout, count, device, fmt, many=False):
    """To 200 truths, or to `many`: a tenth of the anchors."""
    anchors, truths = _boxes(layout, count, fmt, device), _truths(layout, count, fmt, device)
    if many:
        truths = put(inputs.as_format(layouts.truths_of(layouts.boxes(layout, count)), fmt), device)
    return Case(
        partial(boxwise.assign, anchors, truths, low=0.3, high=0.7, low_quality=0.0, fmt=fmt),
        partial(checks.assign, anchors, truths, 0.3, 0.7, fmt),
        peers.assign(anchors, truths, fmt) if count * len(truths) <= MATRIX else {},
        lambda assignment: count,
    )


def pairs(layout, count, device):
    boxes = _boxes(layout, count, "obb", device)
    ours = partial(boxwise.overlapping_pairs, boxes, boxes, fmt="obb")
    return Case(ours, partial(checks.overlapping_pairs, boxes, boxes, "obb"), {}, lambda found: count + len(found.rows))


def decode(layout, count, device, fmt):
    anchors = _boxes(layout, count, fmt, device)
    deltas = put(np.random.default_rng(0).random(anchors.shape, np.float32) - 0.5, device)
    ours = partial(boxwise.decode, deltas, anchors, fmt=fmt)
    return Case(ours, partial(checks.decode, deltas, anchors, fmt), peers.decode(deltas, anchors, fmt), len)


def transform(layout, count, device, tilted=False, many=False):
    """By a turn, or by a `tilted` view. With `many`, there is a matrix for every ten boxes, which come in no order."""
    boxes = layouts.on_image(layout, count, SIDE)
    matrix = np.vstack([turn(30, 1.5), [1e-4, 2e-5, 1]]) if tilted else turn(30, 1.5)
    matrices = np.tile(matrix, (count // 10 if many else 1, 1, 1))
    index = put(np.random.default_rng(0).integers(0, len(matrices), count), device) if many else None

    def check(moved):
        corners = through(matrix, np.float64(overlap.polygon(boxes[-1], "obb")))
        least = get(boxwise.normalize_angle(moved[-1:], "le90", fmt="obb"))[0]
        containment.assert_least_box(least, corners, 1e-2)

    arrays = put(boxes, device), put(np.float32(matrices if many else matrix), device), index
    return Case(partial(boxwise.transform, *arrays, fmt="obb"), check, {}, len)


@functools.cache
def _maps(channels, device):
    generator = torch.Generator(device).manual_seed(0)
    return torch.randn((1, channels, SIDE // STRIDE, SIDE // STRIDE), device=device, generator=generator)


def _pooling(layout, count, device, fmt):
    """Boxwise's RoIAlign and torchvision's, as functions of the maps, and the last box as `obb`."""
    frames = layouts.on_image(layout, count, SIDE)
    frames[:, 4] *= fmt == "obb"
    boxes = torch.from_numpy(inputs.as_format(frames, fmt)).to(device)
    rois = torch.nn.functional.pad(boxes, (1, 0))
    return (
        lambda maps: boxwise.roi_align(maps, boxes, None, 7, scale=1 / STRIDE, sampling_ratio=2, fmt=fmt),
        lambda maps: torchvision.ops.roi_align(maps, rois, 7, 1 / STRIDE, 2, True),
        frames[-1],
    )


def roi_align(layout, count, device, fmt, channels=256):
    maps, (ours, theirs, last) = _maps(channels, device), _pooling(layout, count, device, fmt)
    others = {"torchvision": lambda: partial(theirs, maps)} if fmt == "xyxy" else {}
    return Case(partial(ours, maps), partial(checks.roi_align, maps, last, 1 / STRIDE), others, len)


def _pooling_backward(maps, count, ours, peers):
    """`ours` and the `peers` are functions of the maps."""
    maps = maps.detach().requires_grad_()
    pooled = ours(maps)
    gradient = pooled.detach()

    def backward(result):
        return partial(torch.autograd.grad, result, maps, gradient, retain_graph=True)

    def check(found):
        """Pooling is linear, so its backward is its adjoint."""
        before, after = maps.detach()[:, -1] * found[0][:, -1], gradient[:, -1] ** 2
        torch.testing.assert_close(before.double().sum(), after.double().sum(), rtol=1e-3, atol=0)

    others = {name: lambda peer=peer: backward(peer(maps)) for name, peer in peers.items()}
    return Case(backward(pooled), check, others, lambda found: count)


def roi_backward(layout, count, device):
    ours, theirs, _ = _pooling(layout, count, device, "xyxy")
    return _pooling_backward(_maps(256, device), count, ours, {"torchvision": theirs})


def quads_backward(layout, count, device, deterministic):
    quads = put(inputs.as_format(layouts.on_image(layout, count, SIDE), "quad") / STRIDE, device)
    ours = partial(boxwise.roi_sample, boxes=quads, index=None, output_size=7, deterministic=deterministic)
    return _pooling_backward(_maps(32, device), count, ours, {})


def draw(layout, count, device):
    """On an image in the usual layout of its kind of array."""
    frames, shape = layouts.on_image(layout, count, SIDE), (SIDE, SIDE, 3) if device == "cpu" else (3, SIDE, SIDE)
    image, boxes = put(np.ones(shape, np.uint8), device), put(frames, device)
    return Case(
        partial(boxwise.draw, image, boxes, colors=RED, fmt="obb"),
        lambda picture: check_outlines(frames, get(picture[..., 0] if device == "cpu" else picture[0]) == RED[0]),
        peers.draw(image, boxes, RED),
        lambda picture: count,
    )
