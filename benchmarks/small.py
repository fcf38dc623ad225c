"""Every public function on 10 NumPy boxes, where Python is the whole cost. CPU only."""

from functools import partial

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import boxwise
from benchmarks import checks, inputs, peers
from benchmarks.calls import CALLS, SIDE, given
from benchmarks.harness.rows import Row, Target, deferred
from benchmarks.inputs import RED, THRESHOLD
from tests.assign.reference import match
from tests.boxes import reference as coding
from tests.iou import reference as overlap
from tests.nms import reference as suppress
from tests.references.boxes import all_corners, assert_same_rectangles
from tests.roi import reference as roi

COUNT, TARGET = 10, Target(micros=15)


def _checks(x):
    """For each call, a comparison of its result with the references."""
    near = partial(assert_allclose, rtol=1e-4, atol=1e-4)
    across, within = overlap.matrix(x.boxes, x.others, "obb"), overlap.matrix(x.boxes, x.boxes, "obb")
    kept = suppress.greedy(within, x.scores, THRESHOLD)
    turned = (abs(x.boxes[:, 4]) > 0.02) & (abs(x.boxes[:, 4]) < np.pi - 0.02)
    decoded = np.array([coding.decode(*pair) for pair in zip(x.deltas, x.boxes, strict=True)])
    proposed = decoded[suppress.greedy(overlap.matrix(decoded, decoded, "obb"), x.scores, 0.7)]
    encoded = np.array([coding.encode(*pair) for pair in zip(x.boxes, x.others, strict=True)])

    def pooled(weights, **options):
        matrices = [weights(box, (2, 2), SIDE, SIDE, **options) for box in x.boxes]
        return np.einsum("kijyx,yxc->kijc", matrices, x.maps[0])

    def flipped(boxes, which):
        near(boxes[:, 0], np.where(which, SIDE - x.boxes[:, 0], x.boxes[:, 0]))

    return {
        "convert": lambda found: near(found, all_corners(x.boxes, "obb").reshape(-1, 8)),
        "area": lambda found: near(found, x.boxes[:, 2] * x.boxes[:, 3]),
        "clip": lambda found: near(found[turned], x.boxes[turned]),
        "normalize_angle": lambda found: assert_same_rectangles(found, "obb", x.boxes, "obb", 1e-3),
        "iou": lambda found: near(found, across),
        "iou3d": lambda found: near(found, within),
        "iou_loss": lambda found: near(found, 1 - across.diagonal().mean()),
        "overlapping_pairs": lambda found: near(found.values, across[across > 0]),
        "assign": lambda found: assert_array_equal(found.matches, match(across, 0.3, 0.7)),
        "nms": lambda found: assert_array_equal(found, kept),
        "nms_padded": lambda found: assert_array_equal(found.indices[0, : found.counts[0]], kept),
        "soft_nms": lambda found: near(found, suppress.soft(within, x.scores)),
        "encode": lambda found: near(found[:, :4], encoded[:, :4]),
        "decode": lambda found: near(found[:, :4], decoded[:, :4]),
        "propose": lambda found: near(found.boxes[0, : found.counts[0], :4], proposed[:, :4]),
        "roi_sample": lambda found: near(found, pooled(roi.sample_matrix)),
        "roi_align": lambda found: near(found, pooled(roi.align_matrix, sampling_ratio=2)),
        "flip": lambda found: flipped(found.boxes, True),
        "random_flip": lambda found: flipped(found.boxes, found.which),
        "draw": lambda found: checks.draw(x.boxes, found[..., 0] > 0),
    }


def _upright_rows(x):
    a, b = inputs.upright(x.boxes), inputs.upright(x.others)
    pair, scored = (a, b, "xyxy"), (a, x.scores, THRESHOLD, None, "xyxy")
    for name, ours, check, others in [
        ("iou", partial(boxwise.iou, a, b), partial(checks.iou, *pair), peers.iou(*pair)),
        ("nms", partial(boxwise.nms, a, x.scores, THRESHOLD), partial(checks.nms, *scored), peers.nms(*scored)),
    ]:
        yield Row(f"{name}, {COUNT} upright boxes", ours, check, peers.ready(others), target=TARGET)


@deferred
def _rotated(name, x, function, check):
    others = {
        "iou": peers.iou(x.boxes, x.others, "obb"),
        "nms": peers.nms(x.boxes, x.scores, THRESHOLD, None, "obb"),
        "decode": peers.decode(x.deltas, x.boxes, "obb"),
        "draw": peers.draw(x.picture, x.boxes, RED),
    }
    return Row(name, partial(CALLS[function], x), check, peers.ready(others.get(function, {})), target=TARGET)


def rows(device):
    x = given(COUNT)
    for function, check in _checks(x).items():
        yield _rotated(f"{function}, {COUNT} rotated boxes", x, function, check)
    yield from _upright_rows(x)
