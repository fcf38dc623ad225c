"""Greedy and soft suppression."""

from functools import partial

import numpy as np

import boxwise
from benchmarks import inputs, peers
from benchmarks.harness.rows import Row, Target, deferred, get, put
from benchmarks.inputs import THRESHOLD

PEER_BOXES = {"cpu": 10_000, "cuda": 100_000}  # beyond which the peers take too much time or memory
TARGETS = {
    ("cuda", "obb", 300): Target(micros=55),
    ("cuda", "obb", 2000): Target(micros=180),
    ("cuda", "obb", 10_000): Target(micros=450),
    ("cuda", "obb", 100_000): Target(micros=5000, megabytes=100),
    ("cuda", "xyxy", 2000): Target(micros=160),
    ("cuda", "xyxy", 10_000): Target(micros=350),
    ("cuda", "xyxy", 100_000): Target(micros=4000),
    ("cpu", "obb", 10_000): Target(speedup=8),
    ("cpu", "xyxy", 10_000): Target(speedup=5),
}


def _check(boxes, scores, groups, fmt):
    """The greedy answer is the one in which a box is kept just if no better kept box suppresses it."""

    def check(result):
        kept, rank = get(result), np.argsort(np.argsort(-scores, kind="stable"))
        winners, losers, _ = boxwise.overlapping_pairs(boxes[kept], boxes, min_iou=THRESHOLD, fmt=fmt)
        winners = kept[winners]
        beaten = (rank[winners] < rank[losers]) & (True if groups is None else groups[winners] == groups[losers])
        survivors = np.setdiff1d(np.arange(len(boxes)), losers[beaten])
        np.testing.assert_array_equal(kept, survivors[np.argsort(rank[survivors])])

    return check


@deferred
def _nms(name, make, device, fmt, target, group_count):
    boxes, scores = make()
    boxes = inputs.as_format(boxes, fmt)
    groups = np.random.default_rng(0).integers(0, group_count, len(boxes)) if group_count else None
    ours, own_groups = (put(boxes, device), put(scores, device)), put(groups, device) if group_count else None
    return Row(
        name,
        lambda: boxwise.nms(*ours, THRESHOLD, groups=own_groups, fmt=fmt),
        _check(boxes, scores, groups, fmt),
        peers.ready(peers.nms(*ours, THRESHOLD, own_groups, fmt)) if len(boxes) <= PEER_BOXES[device] else {},
        target=target,
    )


@deferred
def _mode(name, device, count, span, mode):
    boxes, scores = inputs.clusters(count, span)
    ours = put(boxes, device), put(scores, device)

    def check(result):
        """On a sample, since these overlaps have no sparse form."""
        kept, sample = get(result), np.arange(0, count, count // 300)
        beats = boxwise.iou(boxes[kept], boxes[sample], mode=mode, fmt="obb") > THRESHOLD
        rank = np.argsort(np.argsort(-scores, kind="stable"))
        beaten = (beats & (rank[kept, None] < rank[sample])).any(0)
        np.testing.assert_array_equal(np.isin(sample, kept), ~beaten)

    return Row(name, lambda: boxwise.nms(*ours, THRESHOLD, mode=mode, fmt="obb"), check)


@deferred
def _soft(name, device, max_keep):
    boxes, scores = inputs.clusters(2000, 1024)
    ours = put(boxes, device), put(scores, device)

    def check(result):
        kept, final = get(result.indices), get(result.scores)
        earlier = np.triu(boxwise.iou(boxes[kept], boxes[kept], fmt="obb"), 1)
        np.testing.assert_allclose(final, scores[kept] * np.exp(-(earlier**2).sum(0) / 0.5), rtol=1e-4)
        assert (np.diff(final) <= 0).all()

    return Row(name, lambda: boxwise.soft_nms(*ours, max_keep=max_keep, fmt="obb"), check)


def _scored(boxes):
    return lambda: (boxes, np.random.default_rng(0).random(len(boxes), np.float32))


def rows(device):
    def row(name, make, fmt="obb", target=None, group_count=0):
        return _nms(f"{inputs.KINDS[fmt]} NMS, {name}", make, device, fmt, target, group_count)

    for fmt in "obb", "xyxy":
        for count, span in [*((count, 1024) for count in (300, 1000, 2000, 5000, 10_000)), (100_000, 8000)]:
            target = TARGETS.get((device, fmt, count))
            yield row(f"clusters({count:,}, {span})", partial(inputs.clusters, count, span), fmt, target)
        yield row("clusters(10,000, 1024) in 80 groups", partial(inputs.clusters, 10_000, 1024), fmt, group_count=80)
    yield row("clusters(1,000,000, 25000)", partial(inputs.clusters, 1_000_000, 25_000))
    yield row("20,000 of mixed sizes", _scored(inputs.mixed_sizes(20_000, 4000)))
    yield row("100,000 coincident", _scored(inputs.coincident(100_000)))
    if (harbour := inputs.harbour()) is not None:
        yield row("DOTA P0706", _scored(harbour))
    for mode, title in ("ios", "IoS"), ("probiou", "ProbIoU"):
        for count, span in (300, 1024), (10_000, 1024), (100_000, 8000):
            yield _mode(f"rotated NMS by {title}, clusters({count:,}, {span})", device, count, span, mode)
    for max_keep in 100, None:
        yield _soft(f"rotated soft NMS, clusters(2,000, 1024), max_keep {max_keep}", device, max_keep)
